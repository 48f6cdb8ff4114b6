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
from pathdist_jobs.runtime.stage import StoreChangedError
from pathdist_jobs.workflow import changes
from pathdist_jobs.workflow.answers import ANSWERED, Answer, Dataset, Outputs, reasons_listed
from pathdist_jobs.workflow.inputs import Inputs, guard_answers
from pathdist_jobs.workflow.record import RunRecord
from pathdist_jobs.workflow.report_data import page_data
from pathdist_jobs.workflow.sheets import carried_columns, csv_files, patient_statuses
from pathdist_storage.encoding.digests import digest_of
from pathdist_storage.encoding.schema import variable
from pathdist_storage.results.datasets import declared_dataset, with_unwritten_attrs, zarr_files
from pathdist_storage.results.folder import FORMAT, VERSION

CASE_VARIABLES = {
    "patient": variable("image", "str", "the patient's id; empty if the input gives none"),
    "status": variable("image", "str", "ok, flagged, skipped or failed"),
    "reason": variable("image", "str", "why the status is not ok"),
    "patient_status": variable(
        "subject", "str", "flagged if any of the patient's cases is flagged or failed"
    ),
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
    _check_nobody_forgotten(executor, record)
    for note in sorted(executor.notes):
        record.note(note)
    before = record.last_decisions(executor.tombstones)
    read = inputs.manifest.layout.columns
    decided = {answer.case.key: changes.Decided.of(answer, read) for answer in answers}
    models, point = " ".join(record.models.values()), outputs.operating_point
    after = changes.Decisions(record.command, inputs.digest, models, decided, operating_point=point)
    if after.answered and executor.counts:
        guard_answers(executor, record, inputs, after)
    changed = None
    if before:
        after.left.update(changes.departed(before, after))
        changed = list(changes.changes_between(before, after, outputs.margin))
        if uncompared := changes.uncompared(before, after):
            record.note(
                f"Not compared, as only one of this model and the last has them: {'; '.join(uncompared)}."
            )
    new_failures = sum(
        case.status == "failed" and not (before and before.already_lists(key, case))
        for key, case in decided.items()
    )
    carried = carried_columns(inputs, answers)
    dataset = _dataset(record, carried, answers, outputs)
    summary = _summary(executor, record, inputs, answers) | {
        "seed": seed,
        "settings": settings,
        **({"metrics": outputs.metrics} if outputs.metrics else {}),
        "new_failures": new_failures,
        "changed_cases": len({key for key, _ in changed or ()}),
        "exit_status": 1 if not after.answered else 3 if new_failures else 0,
    }
    summary = to_jsonable_python(summary, inf_nan_mode="null", fallback=lambda array: array.tolist())
    if executor.usage.used:
        executor.usage.save(executor.store)

    def files() -> Iterator[tuple[str, bytes]]:
        yield from ((f"results.zarr/{name}", data) for name, data in zarr_files(dataset).items())
        yield from csv_files(carried, answers, outputs, changed)
        for file in outputs.files:
            after.owners[file.name] = file.case.key
            after.written[file.name] = digest_of(file.data)
            yield file.name, file.data
        yield changes.FILE, after.to_bytes()
        yield "report.html", render(page_data(summary, answers, outputs, changed or []))
        summary["timings"]["total"] = time.perf_counter() - record.clock
        yield "run.json", json.dumps(summary, indent=2, ensure_ascii=False).encode(errors="backslashreplace")

    keeps_earlier = not after.answered and before and before.answered
    if record.out and not keeps_earlier:
        record.out.remember(executor.tombstones)
        record.out.publish(record.name, files())
        _check_nobody_forgotten(executor, record)
    dataset = with_unwritten_attrs(dataset, summary=summary)
    if not after.answered:
        kept = ", so the earlier results are kept" if keeps_earlier else ""
        error = NoAnswerError(f"no case was answered{kept}.\n{reasons_listed(answers)}")
        error.dataset = dataset
        raise error
    return dataset


def _check_nobody_forgotten(executor: Executor, record: RunRecord) -> None:
    executor.check_nobody_forgotten()
    if record.out and not record.out.tombstones().names <= executor.tombstones.names:
        raise StoreChangedError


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
    if outputs.dataset is not None and "subject" in outputs.dataset.dims:
        statuses = patient_statuses(answers)
        values["patient_status"] = [statuses[patient] for patient in outputs.dataset["subject"].values]
    dataset = declared_dataset(CASE_VARIABLES, values, **coordinates).set_coords("patient")
    if outputs.dataset is not None:
        dataset = dataset.assign(outputs.dataset.data_vars).assign_coords(outputs.dataset.coords)
        dataset.attrs = dict(outputs.dataset.attrs)
    return dataset.assign_attrs(format=FORMAT, version=VERSION, command=record.command)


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
        "format": FORMAT,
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
