"""A run's answers as a Dataset, a summary and the files of its results folder."""

import importlib.metadata
import json
import platform
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from pydantic_core import to_jsonable_python

from pathdist.errors import NoAnswerError
from pathdist.settings import Settings
from pathdist_jobs.report.page import render
from pathdist_jobs.runtime.executor import Executor
from pathdist_jobs.workflow import changes
from pathdist_jobs.workflow.answers import ANSWERED, Answer, Dataset, Outputs, Sheet, reasons_listed
from pathdist_jobs.workflow.inputs import Inputs
from pathdist_jobs.workflow.record import RunRecord
from pathdist_jobs.workflow.report_data import page_data
from pathdist_storage.encoding.schema import variable
from pathdist_storage.results.datasets import declared_dataset, zarr_files
from pathdist_storage.results.folder import VERSION
from pathdist_storage.tables.manifest import Case
from pathdist_storage.tables.table import csv_bytes

CASE_VARIABLES = {
    "patient": variable("image", "str", "the patient's id; empty if the input gives none"),
    "status": variable("image", "str", "ok, flagged, skipped or failed"),
    "reason": variable("image", "str", "why the status is not ok"),
    "manifest": variable("image column", "str", "the manifest's other columns, if it has any"),
}
LIBRARIES = ("pathdist", "numpy", "numba", "distributed", "zarr", "xarray")


def publish(
    executor: Executor,
    record: RunRecord,
    inputs: Inputs,
    answers: Sequence[Answer],
    outputs: Outputs,
    settings: Settings | Mapping[str, Any],
    seed: int | None = None,
) -> Dataset:
    """Write the results folder, if there is one. The Dataset's ``summary`` attribute is run.json."""
    executor.check_nobody_forgotten()
    for note in sorted(executor.notes):
        record.note(note)
    before = record.last_decisions(executor.tombstones)
    read = inputs.manifest.layout.columns
    decided = {answer.case.key: changes.Decided.of(answer, read) for answer in answers}
    after = changes.Decisions(record.command, inputs.digest, " ".join(record.models.values()), decided, {})
    changed = list(changes.changed_rows(before, after, outputs.margin)) if before else None
    new_failures = sum(
        case.status == "failed" and not (before and before.already_lists(key, case))
        for key, case in decided.items()
    )
    carried = _carried(inputs, answers)
    dataset = _dataset(record, carried, answers, outputs)
    summary = _summary(executor, record, inputs, answers) | {
        "seed": seed,
        "settings": settings,
        **({"metrics": outputs.metrics} if outputs.metrics else {}),
        "new_failures": new_failures,
        "changed_cases": len({row[0] for row in changed or ()}),
        "exit_status": 1 if not after.answered else 3 if new_failures else 0,
    }
    summary = to_jsonable_python(summary, inf_nan_mode="null", fallback=lambda array: array.tolist())
    if executor.usage.used:
        executor.usage.save(executor.store)

    def files() -> Iterator[tuple[str, bytes]]:
        yield from ((f"results.zarr/{name}", data) for name, data in zarr_files(dataset).items())
        yield from _tables(carried, answers, outputs, changed)
        for file in outputs.files:
            after.owners[file.name] = file.case.key
            yield file.name, file.data
        yield changes.FILE, after.to_bytes()
        yield "report.html", render(page_data(summary, answers, outputs, changed or []))
        summary["timings"]["total"] = time.perf_counter() - record.clock
        yield "run.json", json.dumps(summary, indent=2, ensure_ascii=False).encode(errors="backslashreplace")

    keeps_earlier = not after.answered and before and before.answered
    if record.out and not keeps_earlier:
        record.out.publish(record.name, files())
        executor.check_nobody_forgotten()
    dataset = dataset.assign_attrs(summary=summary)
    if not after.answered:
        kept = ", so the earlier results are kept" if keeps_earlier else ""
        error = NoAnswerError(f"no case was answered{kept}.\n{reasons_listed(answers)}")
        error.dataset = dataset
        raise error
    return dataset


def _dataset(record: RunRecord, carried: list[str], answers: Sequence[Answer], outputs: Outputs) -> Dataset:
    values: dict[str, Any] = {
        "patient": [answer.case.patient for answer in answers],
        "status": [answer.status for answer in answers],
        "reason": [answer.reason for answer in answers],
    }
    coordinates = {"image": np.array([answer.case.image for answer in answers], object)}
    if carried:
        values["manifest"] = [[answer.case.row[column] for column in carried] for answer in answers]
        coordinates["column"] = np.array(carried, object)
    dataset = declared_dataset(CASE_VARIABLES, values, **coordinates).set_coords("patient")
    if outputs.dataset is not None:
        dataset = dataset.assign(outputs.dataset.data_vars).assign_coords(outputs.dataset.coords)
        dataset.attrs = dict(outputs.dataset.attrs)
    return dataset.assign_attrs(format="pathdist-results", version=VERSION, command=record.command)


def _summary(
    executor: Executor, record: RunRecord, inputs: Inputs, answers: Sequence[Answer]
) -> dict[str, Any]:
    def counted(counts: Counter[str]) -> dict[str, int]:
        return {kind: counts[kind] for kind in ("total", "computed", "reused", "failed")}

    kinds = [
        "failed" if a.status == "failed" else "computed" if a.result.fresh else "reused" for a in answers
    ]
    statuses = Counter(answer.status for answer in answers)
    return {
        "format": "pathdist-results",
        "version": VERSION,
        "command": record.command,
        "run": record.name,
        "started": record.started.isoformat(timespec="seconds"),
        # The name of a folder or an image may be a patient's.
        "input": inputs.manifest.table.path.name if inputs.manifest.is_table else "a folder or an image",
        "cases": counted(Counter(kinds + ["total"] * len(answers))),
        "statuses": {status: statuses[status] for status in (*ANSWERED, "skipped", "failed")},
        "forgotten": len(inputs.manifest.cases) - len(inputs.cases),
        "stages": {name: counted(counts) for name, counts in executor.counts.items()},
        "notes": record.notes,
        "digests": {"models": record.models, "recipes": sorted(executor.usage.used)},
        "versions": {name: importlib.metadata.version(name) for name in LIBRARIES}
        | {"python": platform.python_version()},
        "timings": {"total": time.perf_counter() - record.clock, **executor.seconds},
    }


def _tables(
    carried: list[str], answers: Sequence[Answer], outputs: Outputs, changed: list[tuple[Any, ...]] | None
) -> Iterator[tuple[str, bytes]]:
    cases = ((a.case, a.case.patient, a.status, a.reason) for a in answers)
    sheets = {"cases.csv": Sheet(("image", "patient", "status", "reason"), cases), **outputs.sheets}
    if changed is not None:
        sheets["changes.csv"] = Sheet(changes.COLUMNS, changed)
    for name, sheet in sheets.items():
        spelt = _spelt(sheet, carried, answers) if name in ("cases.csv", "results.csv") else sheet
        yield name, csv_bytes(*spelt)


def _spelt(sheet: Sheet, carried: list[str], answers: Sequence[Answer]) -> Sheet:
    """Spell the first cell of each row, and append the manifest's ``carried`` columns."""
    by_image = {answer.case.image: answer.case for answer in answers}

    def spelt(row: Sequence[Any]) -> list[Any]:
        case = row[0] if isinstance(row[0], Case) else by_image[row[0]]
        return [case.image, *row[1:], *(case.row[column] for column in carried)]

    names = [f"{column} (manifest)" if column in sheet.columns else column for column in carried]
    return Sheet([*sheet.columns, *names], map(spelt, sheet.rows))


def _carried(inputs: Inputs, answers: Sequence[Answer]) -> list[str]:
    """Return the user's own columns, after ``series`` if that is needed to tell cases apart."""
    repeated = len({answer.case.image for answer in answers}) < len(answers)
    return list(dict.fromkeys(["series"] * repeated + inputs.manifest.carried))
