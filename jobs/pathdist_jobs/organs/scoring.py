"""From held-out masks to scores with patient-bootstrap intervals."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from pathdist.evaluation import MASK_METRICS, bootstrap_weights, mean_defined, percentile_interval
from pathdist.organs.settings import OrgansSettings
from pathdist_jobs.admission import patient_groups
from pathdist_jobs.answers import Sheet
from pathdist_jobs.organs.annotation import Findings
from pathdist_jobs.organs.inputs import input_of
from pathdist_jobs.organs.page import plane_pictures, score_sections
from pathdist_jobs.organs.stages import SCORES
from pathdist_jobs.run import Run
from pathdist_storage.classes import Classes
from pathdist_storage.datasets import declared_dataset
from pathdist_storage.manifest import Case
from pathdist_storage.schema import Variable
from pathdist_storage.store import Result, load_all

if TYPE_CHECKING:
    import xarray as xr

BOUNDS = ("value", "low", "high")
VARIABLES = {
    "score": Variable(
        ("learner", "image", "class", "metric"), "float64", "held-out score; NaN if it was not contoured"
    ),
    "true_volume_ml": Variable(("image", "class"), "float64", "volume of the contoured organ", "ml"),
    "per_class": Variable(("learner", "class", "metric", "bound"), "float64", "mean and its 95% interval"),
    "macro": Variable(("learner", "metric", "bound"), "float64", "mean over classes and its 95% interval"),
}


@dataclass(frozen=True)
class Round:
    """Each case's mask, and the classes of the model behind it. ``match`` maps true values to its values."""

    segmented: list[Result]
    learnt: list[Classes]
    match: dict[int, int]


@dataclass(frozen=True)
class HeldOut:
    """``named`` says how to read the true masks, whose ``classes`` are scored. ``rounds`` are by learner."""

    named: Classes
    classes: Classes
    rounds: dict[str, list[Round]]
    protocol: str


def finish_with_scores(
    run: Run, cases: Sequence[Case], held_out: HeldOut, settings: OrgansSettings, seed: int
) -> "xr.Dataset":
    """Score every round. The masks, volumes and pictures shown are those of the first."""
    learners, names = list(held_out.rounds), [names[0] for names in held_out.classes.values()]
    scored = [
        [_score(run, cases, held_out, one, settings) for one in own] for own in held_out.rounds.values()
    ]
    # Learners are compared on the same cases, so one that fails for any of them counts for none.
    everything = [results for own in scored for results in own]
    outcomes = [min(own, key=lambda result: result.ok) for own in zip(*everything, strict=True)]
    rows = [row for row, outcome in enumerate(outcomes) if outcome.ok]
    score = np.full((len(learners), len(cases), len(names), len(MASK_METRICS)), np.nan)
    true_volume = np.full(score.shape[1:3], np.nan)
    if rows:
        for learner, own in enumerate(scored):
            score[learner, rows] = mean_defined(
                [_stacked(results, rows, "scores") for results in own], axis=0
            )
        true_volume[rows] = _stacked(outcomes, rows, "true_volume")
    per_class = _resampled(score[:, rows], [cases[row] for row in rows], settings.evaluation.replicates, seed)
    values = {
        "score": score,
        "true_volume_ml": true_volume,
        "per_class": _with_bounds(per_class),
        "macro": _with_bounds(mean_defined(per_class, axis=2)),
    }
    coordinates = {"learner": learners, "class": names, "metric": list(MASK_METRICS), "bound": list(BOUNDS)}
    dataset = declared_dataset(VARIABLES, values, **coordinates)

    first = held_out.rounds[learners[0]][0]
    renamed = {
        own: held_out.classes[value][0] for value, own in first.match.items() if value in held_out.classes
    }
    learnt = [[renamed.get(value, "") for value in classes] for classes in first.learnt]
    shown = [mask if outcome.ok else outcome for mask, outcome in zip(first.segmented, outcomes, strict=True)]
    findings = Findings.of(cases, shown, learnt, names)
    answers = [
        dataclasses.replace(answer, details=_with_dice(answer.details, score[0, row, :, 0]))
        for row, answer in enumerate(findings.answers())
    ]
    outputs = findings.outputs()
    assert outputs.dataset is not None
    figures, metrics = _figures(dataset)
    each = (
        (cases[row].image, cases[row].patient, learner, name, *score[i, row, column].round(6).tolist())
        for i, learner in enumerate(learners)
        for row in rows
        for column, name in enumerate(names)
    )
    outputs = dataclasses.replace(
        outputs,
        dataset=outputs.dataset.assign(dataset.data_vars),
        sheets={
            **outputs.sheets,
            "metrics.csv": Sheet(("method", "class", "metric", *BOUNDS), figures),
            "scores.csv": Sheet(("image", "patient", "method", "class", *MASK_METRICS), each),
        },
        sections=[*score_sections(dataset, held_out.protocol, settings.evaluation), *outputs.sections],
        pictures=lambda row: plane_pictures(shown[row], learnt[row], truth=outcomes[row]),
        metrics=metrics,
    )
    return run.finish(answers, outputs, settings=settings, seed=seed)


def _score(
    run: Run, cases: Sequence[Case], held_out: HeldOut, one: Round, settings: OrgansSettings
) -> list[Result]:
    pairs = [(value, one.match[value]) for value in held_out.classes]
    return run.map(
        SCORES,
        [(input_of(case), mask) for case, mask in zip(cases, one.segmented, strict=True)],
        pairs=pairs,
        named=held_out.named,
        absent=settings.patches.absent,
        tolerance_mm=settings.evaluation.tolerance_mm,
    )


def _stacked(results: Sequence[Result], rows: Sequence[int], name: str) -> NDArray[np.float64]:
    return np.array([record[name] for record in load_all([results[row] for row in rows], name)])


def _resampled(score: NDArray[Any], cases: Sequence[Case], replicates: int, seed: int) -> NDArray[np.float64]:
    """Return (1 + replicates, learners, classes, metrics) means: the cases as they are, then each draw."""
    weights = np.ones((1 + replicates, len(cases)))
    if cases:
        weights[1:] = bootstrap_weights(patient_groups(cases), replicates, rng=np.random.default_rng(seed))
    sums, counts = (np.tensordot(weights, part, (1, 1)) for part in (np.nan_to_num(score), ~np.isnan(score)))
    return sums / np.where(counts > 0, counts, np.nan)


def _with_bounds(replicates: NDArray[Any]) -> NDArray[Any]:
    return np.stack([replicates[0], *percentile_interval(replicates[1:])], axis=-1)


def _with_dice(details: Sequence[str], dice: NDArray[np.float64]) -> list[str]:
    return [
        f"{line}, " + ("not contoured" if np.isnan(value) else f"Dice {value:.2f}")
        for line, value in zip(details, dice, strict=False)
    ]


def _figures(dataset: "xr.Dataset") -> tuple[list[tuple[Any, ...]], dict[str, Any]]:
    """Return the rows of metrics.csv, and the same figures for run.json."""
    rows, metrics = [], {}
    for learner in dataset["learner"].values.tolist():
        own = dataset.sel(learner=learner)
        groups = {}
        tables = zip(dataset["class"].values.tolist(), own["per_class"].values, strict=True)
        for name, table in [("", own["macro"].values), *tables]:
            figures = dict(zip(MASK_METRICS, table.round(6).tolist(), strict=True))
            rows += [(learner, name, metric, *figure) for metric, figure in figures.items()]
            groups[name] = {
                metric: dict(zip(BOUNDS, figure, strict=True)) for metric, figure in figures.items()
            }
        metrics[learner] = groups.pop("") | {"classes": groups}
    return rows, metrics
