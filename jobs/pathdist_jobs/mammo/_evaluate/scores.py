"""From held-out spots to FROC curves with intervals."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pathdist.evaluation import bootstrap_weights
from pathdist.evaluation.intervals import FEWEST_PATIENTS, Estimate
from pathdist.mammo.froc import FEWEST_FALSE_POSITIVES, Sweep, estimate_curve, estimate_outcome, threshold_for
from pathdist.mammo.settings import MammoSettings
from pathdist_jobs.mammo._evaluate.held_out import Comparison
from pathdist_jobs.mammo._evaluate.report import TABLE_RATES, score_sections
from pathdist_jobs.mammo.cohort import Marked, sweep_all
from pathdist_jobs.mammo.outputs import answer_for, outputs_for
from pathdist_jobs.mammo.report import painter
from pathdist_jobs.mammo.stages.detection import Detections, ScoredSpots, clustered
from pathdist_jobs.mammo.stages.reading import Geometry
from pathdist_jobs.mammo.stages.scoring import LINKS_MM, RATES, Block, Sweeps, bootstrap, by_curves
from pathdist_jobs.workflow import Answer, Dataset, Executor, Outputs, RunRecord, Sheet
from pathdist_jobs.workflow.evaluating import BOUNDS, TOO_FEW, Figure, add_figures
from pathdist_storage.encoding.schema import variable
from pathdist_storage.results.datasets import declared_dataset
from pathdist_storage.store.handles import load_all, load_any

BLOCK_REPLICATES = 1000
CURVES = (
    *(f"{protocol}, {link:g} mm" for protocol in ("image", "crop") for link in LINKS_MM),
    "calcification",
)
HEADLINES = {
    "sensitivity_at_1_fp": ("image, 4 mm", 1),
    "sensitivity_at_0.5_fp": ("image, 4 mm", 0.5),
    "crop_sensitivity_at_0.5_fp": ("crop, 4 mm", 0.5),
    "sensitivity_at_2_fp": ("image, 4 mm", 2),
    "sensitivity_at_1_fp_3_mm": ("image, 3 mm", 1),
    "sensitivity_at_1_fp_2_mm": ("image, 2 mm", 1),
    "calcification_sensitivity_at_16_fp": ("calcification", 16),
}
OUTCOMES = ("sensitivity", "false_positives_per_image")
VARIABLES = {
    "sensitivity": variable("learner curve rate bound", "float32", "at most that many false positives"),
    "difference": variable("pair curve rate bound", "float32", "in sensitivity, on the same patients"),
    "outcome": variable("learner figure bound", "float32", "at a saved model's own operating point"),
    "resampled": variable("learner curve rate statistic", "float32", "over the paper's draws of images"),
}


def score(
    executor: Executor,
    record: RunRecord,
    marked: Marked,
    comparison: Comparison,
    settings: MammoSettings,
    seed: int,
) -> tuple[list[Answer], Outputs]:
    evaluation, predictions = settings.evaluation, comparison.predictions
    truths = [(marked.marks[row], marked.size_mm[row]) for row in comparison.rows]
    swept = [
        sweep_all(executor, each.rounds, truths, LINKS_MM, strict=evaluation.strict) for each in predictions
    ]
    groups = marked.groups(comparison.rows)

    def replicates(*, by_image: bool = False) -> NDArray[Any]:
        """Return the sensitivities as (replicates, methods, curves, rates); replicate 0 is the data."""
        starts = range(0, evaluation.replicates, BLOCK_REPLICATES)
        blocks = [
            Block(own, number, min(BLOCK_REPLICATES, evaluation.replicates - start))
            for own in swept
            for number, start in enumerate(starts)
        ]
        drawn = load_all(executor.map(bootstrap, blocks, groups=groups, by_image=by_image, seed=seed))
        joined = np.concatenate([block.sensitivity for block in drawn], dtype=float)
        return np.stack(np.split(joined, len(predictions)), axis=1)

    curves = _estimated_curves(replicates(), load_all(swept[0][0]), groups)
    pairs = list(itertools.combinations(range(len(predictions)), 2))
    first, second = np.reshape(pairs, (-1, 2)).astype(np.intp).T
    values = {
        "sensitivity": curves.bounds(),
        "difference": curves.take(first).less(curves.take(second)).bounds(),
    }
    # An operating point belongs to the model's own linking distance.
    own = [
        rounds
        if each.link_mm == LINKS_MM[-1]
        else sweep_all(executor, each.rounds, truths, (each.link_mm,), strict=evaluation.strict)
        for each, rounds in zip(predictions, swept, strict=True)
    ]
    whole_images = [[each.image[-1][0] for each in load_all(rounds[0], "image")] for rounds in own]
    if predictions[0].threshold is not None:
        weights = bootstrap_weights(groups, evaluation.replicates, rng=np.random.default_rng(seed))
        outcomes = [
            estimate_outcome(sweeps, each.threshold or 0.0, groups, weights)
            for each, sweeps in zip(predictions, whole_images, strict=True)
        ]
        values["outcome"] = Estimate.stack(outcomes).bounds()
    if evaluation.paper_tables:
        drawn = np.ma.masked_invalid(replicates(by_image=True)[1:])
        values["resampled"] = np.ma.stack([drawn.mean(axis=0), drawn.std(axis=0)], axis=-1).filled(np.nan)
    names = [each.name for each in predictions]
    scores = declared_dataset(
        VARIABLES,
        values,
        learner=names,
        pair=np.array([f"{names[a]} - {names[b]}" for a, b in pairs], object),
        curve=list(CURVES),
        rate=RATES,
        bound=list(BOUNDS),
        figure=list(OUTCOMES),
        statistic=["mean", "sd"],
    )

    sweeps, threshold = whole_images[0], predictions[0].threshold
    if threshold is None:
        threshold = threshold_for(sweeps, settings.training.false_positives_per_image)
    first_round = load_all(predictions[0].rounds[0], *ScoredSpots.fields)
    scored = zip(comparison.rows, first_round, sweeps, strict=True)
    by_content = {marked.images[row].source.digest: (each.spots, sweep) for row, each, sweep in scored}
    cases, geometries = marked.inputs.cases, load_any(comparison.views, *Geometry.fields)
    found: list[Detections | None] = [None] * len(cases)
    answers = list(map(Answer, cases, comparison.results))
    for row, (case, result, geometry) in enumerate(zip(cases, comparison.results, geometries, strict=True)):
        if result.ok and geometry:
            spots, sweep = by_content[case.source.digest]
            found[row] = clustered(geometry, spots, threshold, predictions[0].link_mm)
            answers[row] = _judged(answer_for(case, result, found[row], threshold), sweep, threshold)

    outputs = outputs_for(cases, found, threshold)
    assert outputs.dataset is not None
    outputs.dataset = outputs.dataset.merge(scores, compat="no_conflicts")
    add_figures(outputs, _figures(scores))
    columns = ("method", "curve", "false_positives", "sensitivity", "low", "high")
    outputs.sheets["froc.csv"] = Sheet(columns, _curve_rows(scores))
    clusters, complete = sum(len(sweep.hits) for sweep in sweeps), sum(sweep.complete for sweep in sweeps)
    counts = (
        f"{clusters} true clusters in {len(sweeps)} images of {len(set(groups))} patients; "
        f"false positives are counted on the {complete} complete images."
    )
    record.note(counts)
    _note_undefined(record, sweeps, groups)
    outputs.sections = [*score_sections(scores, f"{comparison.protocol} {counts}"), *comparison.tables]
    if record.out:
        outputs.pictures = painter(executor, marked.images, comparison.views, found, marked.marks)
    return answers, outputs


def _estimated_curves(replicates: NDArray[Any], swept: Sequence[Sweeps], groups: NDArray[Any]) -> Estimate:
    """Estimate (methods, curves, rates). Any method's ``swept`` will do: only their truths are counted."""
    by_curve = list(by_curves(swept))
    by_method = [
        [estimate_curve(sweeps, groups, RATES, drawn) for sweeps, drawn in zip(by_curve, own, strict=True)]
        for own in replicates.transpose(1, 2, 0, 3)
    ]
    return Estimate.stack(list(map(Estimate.stack, by_method)))


def _note_undefined(record: RunRecord, sweeps: Sequence[Sweep], groups: NDArray[Any]) -> None:
    with_clusters = len(set(groups[[len(sweep.hits) > 0 for sweep in sweeps]]))
    if not with_clusters:
        record.note("Sensitivity to clusters is undefined, as none is marked.")
    elif with_clusters < FEWEST_PATIENTS:
        record.note(f"{TOO_FEW}: sensitivity to clusters.")
    elif sum(sweep.complete for sweep in sweeps) * min(TABLE_RATES) < FEWEST_FALSE_POSITIVES:
        record.note(
            f"No interval at a rate that allows under {FEWEST_FALSE_POSITIVES} false positives in all."
        )


def _judged(answer: Answer, sweep: Sweep, threshold: float) -> Answer:
    happened = {
        "cluster found": sweep.hits >= threshold,
        "cluster missed": sweep.hits < threshold,
        "false positive": sweep.false_positives >= threshold,
    }
    return replace(answer, found=[name for name, each in happened.items() if each.any()])


def _by_name(scores: Dataset) -> Iterator[tuple[str, Any]]:
    for figures, dimension in (("sensitivity", "learner"), ("difference", "pair")):
        for index, name in enumerate(scores[dimension].values.tolist()):
            yield name, scores[figures][index]


def _figures(scores: Dataset) -> Iterator[Figure]:
    for name, curves in _by_name(scores):
        for metric in OUTCOMES if "outcome" in scores and name in scores["learner"] else ():
            yield name, "", metric, scores["outcome"].sel(learner=name, figure=metric).values
        for metric, (curve, rate) in HEADLINES.items():
            yield name, "", metric, curves.sel(curve=curve, rate=rate).values


def _curve_rows(scores: Dataset) -> Iterator[tuple[Any, ...]]:
    for name, curves in _by_name(scores):
        for curve, points in zip(CURVES, curves.values.astype(float).round(4).tolist(), strict=True):
            for rate, point in zip(RATES.round(4), points, strict=True):
                yield name, curve, rate, *point
