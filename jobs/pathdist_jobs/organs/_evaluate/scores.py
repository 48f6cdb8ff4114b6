"""From held-out masks to scores with patient-bootstrap intervals."""

import dataclasses
from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pathdist.evaluation import MASK_METRICS, bootstrap_weights
from pathdist.evaluation.intervals import Estimate
from pathdist.evaluation.multilabel import mean_defined
from pathdist.evaluation.segmentation import estimate_masks
from pathdist.organs.settings import OrgansSettings
from pathdist_jobs.organs._evaluate.held_out import Comparison, HeldOutPredictions
from pathdist_jobs.organs._evaluate.report import score_sections
from pathdist_jobs.organs.inputs import input_of
from pathdist_jobs.organs.outputs import Findings
from pathdist_jobs.organs.report import plane_pictures
from pathdist_jobs.organs.stages.scoring import SegmentedScan, score_scan
from pathdist_jobs.workflow import Answer, Executor, Outputs, RunRecord, Sheet
from pathdist_jobs.workflow.evaluating import BOUNDS, Figure, add_figures, note_undefined, ok_for_all
from pathdist_jobs.workflow.patients import patient_groups
from pathdist_storage.encoding.schema import variable
from pathdist_storage.results.datasets import declared_dataset
from pathdist_storage.store.handles import Result, load_all
from pathdist_storage.tables.manifest import Case

VARIABLES = {
    "score": variable("learner image class metric", "float64", "held-out score; NaN if it was not contoured"),
    "true_volume_ml": variable("image class", "float64", "volume of the contoured organ", "ml"),
    "per_class": variable("learner class metric bound", "float64", "mean and its 95% interval"),
    "macro": variable("learner metric bound", "float64", "mean over classes and its 95% interval"),
}


def score(
    executor: Executor,
    record: RunRecord,
    cases: Sequence[Case],
    comparison: Comparison,
    settings: OrgansSettings,
    seed: int,
) -> tuple[list[Answer], Outputs]:
    """Score every round. The masks, volumes and pictures shown are those of the first."""
    learners, names = list(comparison.rounds), [names[0] for names in comparison.classes.values()]
    scored = [
        [_score(executor, cases, comparison, one, settings) for one in own]
        for own in comparison.rounds.values()
    ]
    outcomes = ok_for_all(results for own in scored for results in own)
    rows = [row for row, outcome in enumerate(outcomes) if outcome.ok]
    by_scan = np.full((len(learners), len(cases), len(names), len(MASK_METRICS)), np.nan)
    true_volume = np.full(by_scan.shape[1:3], np.nan)
    if rows:
        for learner, own in enumerate(scored):
            by_round = [_stacked(results, rows, "scores") for results in own]
            by_scan[learner, rows] = mean_defined(by_round, axis=0)
        true_volume[rows] = _stacked(outcomes, rows, "true_volume")
    usable = [cases[row] for row in rows]
    per_class = _estimated(by_scan[:, rows], usable, settings.evaluation.replicates, seed)
    values = {
        "score": by_scan,
        "true_volume_ml": true_volume,
        "per_class": per_class.bounds(),
        "macro": per_class.macro(axis=1).bounds(),
    }
    for own in values["per_class"]:
        _note_undefined(record, names, own)
    coordinates = {"learner": learners, "class": names, "metric": list(MASK_METRICS), "bound": list(BOUNDS)}
    dataset = declared_dataset(VARIABLES, values, **coordinates)

    first = comparison.rounds[learners[0]][0]
    renamed = {
        own: comparison.classes[value][0] for value, own in first.match.items() if value in comparison.classes
    }
    learnt = [[renamed.get(value, "") for value in classes] for classes in first.learnt]
    shown = [mask if outcome.ok else outcome for mask, outcome in zip(first.segmented, outcomes, strict=True)]
    findings = Findings.of(cases, shown, learnt, names)
    answers = [
        dataclasses.replace(answer, details=_with_dice(answer.details, by_scan[0, row, :, 0]))
        for row, answer in enumerate(findings.answers())
    ]
    outputs = findings.outputs()
    assert outputs.dataset is not None
    each = (
        (cases[row].image, cases[row].patient, learner, name, *by_scan[i, row, column].round(6).tolist())
        for i, learner in enumerate(learners)
        for row in rows
        for column, name in enumerate(names)
    )
    outputs.dataset = outputs.dataset.assign(dataset.data_vars)
    outputs.sheets["scores.csv"] = Sheet(("image", "patient", "method", "class", *MASK_METRICS), each)
    outputs.sections = [*score_sections(dataset, comparison.protocol, settings.evaluation), *outputs.sections]
    outputs.pictures = lambda row: plane_pictures(shown[row], learnt[row], truth=outcomes[row])
    add_figures(outputs, _figures(values, learners, names), "class", "classes")
    return answers, outputs


def _score(
    executor: Executor,
    cases: Sequence[Case],
    comparison: Comparison,
    one: HeldOutPredictions,
    settings: OrgansSettings,
) -> list[Result]:
    pairs = [(value, one.match[value]) for value in comparison.classes]
    return executor.map(
        score_scan,
        map(SegmentedScan, map(input_of, cases), one.segmented),
        pairs=pairs,
        named=comparison.named,
        absent=settings.patches.absent,
        tolerance_mm=settings.evaluation.tolerance_mm,
    )


def _stacked(results: Sequence[Result], rows: Sequence[int], name: str) -> NDArray[np.float64]:
    return np.array([getattr(record, name) for record in load_all([results[row] for row in rows], name)])


def _estimated(score: NDArray[Any], cases: Sequence[Case], replicates: int, seed: int) -> Estimate:
    """Estimate the (learners, classes, metrics) means over the cases."""
    patients, rng = patient_groups(cases), np.random.default_rng(seed)
    weights = bootstrap_weights(patients, replicates, rng=rng) if cases else np.empty((replicates, 0))
    return estimate_masks(score.swapaxes(0, 1), patients, weights)


def _note_undefined(record: RunRecord, names: Sequence[str], per_class: NDArray[Any]) -> None:
    dice, distance = (per_class[:, MASK_METRICS.index(name)] for name in ("dice", "hausdorff_95_mm"))
    note_undefined(record, names, dice, "Every score is undefined for an organ that no scan has contoured")
    contoured = ~np.isnan(dice[:, 0])
    why = "The Hausdorff distance is undefined for an organ that was always missed"
    note_undefined(record, list(compress(names, contoured)), distance[contoured], why)


def _with_dice(details: Sequence[str], dice: NDArray[np.float64]) -> list[str]:
    return [
        f"{line}, " + ("not contoured" if np.isnan(value) else f"Dice {value:.2f}")
        for line, value in zip(details, dice, strict=False)
    ]


def _figures(
    values: dict[str, NDArray[Any]], learners: Sequence[str], names: Sequence[str]
) -> Iterator[Figure]:
    for learner, macro, per_class in zip(learners, values["macro"], values["per_class"], strict=True):
        for name, table in zip(["", *names], [macro, *per_class], strict=True):
            yield from ((learner, name, *figure) for figure in zip(MASK_METRICS, table, strict=True))
