"""What every task's `evaluate` shares: the rules of a fair comparison, and how its figures are reported."""

from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pathdist.errors import RefusedError
from pathdist.evaluation.intervals import FEWEST_PATIENTS
from pathdist_jobs.runtime.options import StrPath
from pathdist_jobs.workflow.answers import Outputs, Sheet
from pathdist_jobs.workflow.record import RunRecord
from pathdist_jobs.workflow.settings import several
from pathdist_storage.models.model import Model
from pathdist_storage.store.handles import Result
from pathdist_storage.store.tombstones import patient_digests
from pathdist_storage.tables.manifest import Case

BOUNDS = ("value", "low", "high")
SAVED_MODELS = "Saved models, on patients that they were not trained on."
TOO_FEW = f"No interval for a score that rests on fewer than {FEWEST_PATIENTS} patients"
PATIENTS_NAMED = 5

Figure = tuple[str, str, str, NDArray[Any]]
"""A method or model, a finding (empty for all of them), a metric, and its `BOUNDS`."""


def models_to_score(model: StrPath | Sequence[StrPath] | None, *methods: object) -> list[StrPath]:
    """Return the models' paths. ``methods`` are the arguments that only a cross-validation can follow."""
    if model and any(methods):
        raise RefusedError("give models to score or methods to cross-validate, not both")
    return several(model)


def refuse_training_patients(models: Sequence[Model], cases: Sequence[Case]) -> None:
    """Refuse to score a model on a patient, or an image under another name, that it was trained on."""
    for model in models:
        seen = dict.fromkeys(
            case.patient
            for case in cases
            if any(map(model.was_trained_on, {*patient_digests(case.patient), case.source.digest}))
        )
        if seen:
            named = ", ".join(map(repr, list(seen)[:PATIENTS_NAMED])) + ", ..." * (len(seen) > PATIENTS_NAMED)
            raise RefusedError(
                f"{model.path} was trained on {len(seen)} of these patients or their images ({named}), so "
                "its score would flatter it. Leave them out, or evaluate without --model to cross-validate."
            )


def note_unscored(record: RunRecord, findings: Sequence[str]) -> None:
    if findings:
        record.note(f"Not scored, as a model has not learnt them: {'; '.join(findings)}.")


def ok_for_all(results: Iterable[Sequence[Result]]) -> list[Result]:
    """Return each case's first result, or why one method has none: methods share their cases."""
    return [min(own, key=lambda result: result.ok) for own in zip(*results, strict=True)]


def note_undefined(record: RunRecord, findings: Sequence[str], bounds: NDArray[Any], why: str) -> None:
    """Name the findings whose (findings, `BOUNDS`) have no value, as ``why`` explains, or no interval."""
    no_value, no_interval = np.isnan(bounds[:, :2]).T
    if no_value.any():
        record.note(f"{why}, and left out of its mean: {'; '.join(compress(findings, no_value))}.")
    if (few := no_interval & ~no_value).any():
        record.note(f"{TOO_FEW}: {'; '.join(compress(findings, few))}.")


def add_figures(outputs: Outputs, figures: Iterable[Figure], column: str = "", group: str = "") -> None:
    """Write the figures to metrics.csv, findings in ``column``, and to run.json, findings in ``group``."""
    rows, metrics = [], dict[str, Any]()
    for method, finding, metric, bounds in figures:
        rounded = np.asarray(bounds, float).round(6).tolist()
        rows.append((method, *[finding] * bool(column), metric, *rounded))
        own = metrics.setdefault(method, {})
        own = own.setdefault(group, {}).setdefault(finding, {}) if finding else own
        own[metric] = dict(zip(BOUNDS, rounded, strict=True))
    outputs.sheets["metrics.csv"] = Sheet(("method", *[column] * bool(column), "metric", *BOUNDS), rows)
    outputs.metrics = metrics
