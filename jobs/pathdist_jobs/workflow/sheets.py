"""The CSV files of a run, in which each answer has its case's status and the manifest's own columns."""

from collections.abc import Iterator, Sequence
from typing import Any

from pathdist_jobs.workflow import changes
from pathdist_jobs.workflow.answers import Answer, Outputs, Sheet
from pathdist_jobs.workflow.inputs import Inputs
from pathdist_storage.tables.manifest import Case
from pathdist_storage.tables.table import csv_bytes

WITH_STATUS = ("results.csv", "calcifications.csv", "scores.csv")


def csv_files(
    carried: list[str],
    answers: Sequence[Answer],
    outputs: Outputs,
    changed: list[tuple[str, changes.Change]] | None,
) -> Iterator[tuple[str, bytes]]:
    by_image, statuses = {a.case.image: a for a in answers}, patient_statuses(answers)
    by_key = {a.case.key: a for a in answers}

    def about_cases(sheet: Sheet, own: Sequence[str], cells: Sequence[str]) -> Sheet:
        """Spell each row's first cell, and append the answer's ``own`` fields and the manifest's cells."""

        def spelt(row: Sequence[Any]) -> list[Any]:
            answer = by_key[row[0].key] if isinstance(row[0], Case) else by_image[row[0]]
            extra = [*(getattr(answer, name) for name in own), *(answer.case.row[name] for name in cells)]
            return [answer.case.image, *row[1:], *extra]

        columns = [*sheet.columns, *own]
        names = [f"{name} (manifest)" if name in columns else name for name in cells]
        return Sheet([*columns, *names], map(spelt, sheet.rows))

    cases = Sheet(("image", "patient"), ((a.case, a.case.patient) for a in answers))
    yield "cases.csv", csv_bytes(*about_cases(cases, ["status", "reason"], carried))
    for name, sheet in outputs.sheets.items():
        if name in WITH_STATUS:
            sheet = about_cases(sheet, ["status"], carried if name == "results.csv" else [])
        elif name == "patients.csv":
            sheet = Sheet([*sheet.columns, "status"], ((*row, statuses[str(row[0])]) for row in sheet.rows))
        yield name, csv_bytes(*sheet)
    if changed is not None:
        yield "changes.csv", csv_bytes(changes.Change._fields, (change for _, change in changed))


def carried_columns(inputs: Inputs, answers: Sequence[Answer]) -> list[str]:
    """Return the user's own columns, after ``series`` if that is needed to tell cases apart."""
    repeated = len({answer.case.image for answer in answers}) < len(answers)
    return list(dict.fromkeys(["series"] * repeated + inputs.manifest.carried))


def patient_statuses(answers: Sequence[Answer]) -> dict[str, str]:
    """A patient's answer is no sounder than their cases', and one that failed may hide a finding."""
    doubted = {answer.case.patient for answer in answers if answer.status in ("flagged", "failed")}
    return {a.case.patient: "flagged" if a.case.patient in doubted else "ok" for a in answers}
