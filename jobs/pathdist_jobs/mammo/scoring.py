"""From held-out spots to FROC curves with intervals."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from pathdist.mammo.froc import Sweep, threshold_for
from pathdist.mammo.settings import MammoSettings
from pathdist_jobs.answers import Answer, Sheet
from pathdist_jobs.evaluating import BOUNDS, Figure, add_figures, with_bounds
from pathdist_jobs.mammo import page
from pathdist_jobs.mammo.cohort import Marked, sweep_all
from pathdist_jobs.mammo.findings import answer_for, outputs_for
from pathdist_jobs.mammo.learning import LINKS_MM, RATES, REPLICATES, Block
from pathdist_jobs.mammo.score_page import score_sections
from pathdist_jobs.mammo.stages import GEOMETRY, SPOTS, clustered, spots_of
from pathdist_jobs.report.content import Section
from pathdist_jobs.run import Run
from pathdist_storage.encoding.schema import Variable
from pathdist_storage.results.datasets import declared_dataset
from pathdist_storage.store.handles import Result, load_all

if TYPE_CHECKING:
    import xarray as xr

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
    "sensitivity": Variable(
        ("learner", "curve", "rate", "bound"), "float32", "at most that many false positives"
    ),
    "difference": Variable(
        ("pair", "curve", "rate", "bound"), "float32", "in sensitivity, on the same patients"
    ),
    "outcome": Variable(("learner", "figure", "bound"), "float32", "at a saved model's own operating point"),
    "resampled": Variable(
        ("learner", "curve", "rate", "statistic"), "float32", "over the paper's draws of images"
    ),
}


@dataclass(frozen=True)
class Learner:
    name: str
    rounds: list[list[Result]]
    """The spots in each scored image, for each repeat."""
    link_mm: float
    threshold: float | None
    """A saved model's operating point."""


@dataclass(frozen=True)
class HeldOut:
    results: list[Result]
    """For every case of the manifest: its status."""
    views: list[Result]
    """For every case: its geometry and thumbnail."""
    rows: list[int]
    """The cases that are scored."""
    learners: list[Learner]
    protocol: str
    tables: Sequence[Section] = ()


def finish_with_scores(
    run: Run, marked: Marked, held_out: HeldOut, settings: MammoSettings, seed: int
) -> "xr.Dataset":
    evaluation, learners = settings.evaluation, held_out.learners
    truths = [(marked.marks[row], marked.size_mm[row]) for row in held_out.rows]
    swept = [
        sweep_all(run, learner.rounds, truths, LINKS_MM, strict=evaluation.strict) for learner in learners
    ]
    groups = marked.groups(held_out.rows)

    def replicates(rounds: Sequence[list[list[Result]]], *, by_image: bool = False) -> list[NDArray[Any]]:
        """Return the sensitivities and outcomes as (replicates, learners, ...); replicate 0 is the data."""
        starts = range(0, evaluation.replicates, BLOCK_REPLICATES)
        blocks = [
            Block(own, learner.threshold or 0.0, number, min(BLOCK_REPLICATES, evaluation.replicates - start))
            for learner, own in zip(learners, rounds, strict=True)
            for number, start in enumerate(starts)
        ]
        records = [
            each.load() for each in run.map(REPLICATES, blocks, groups=groups, by_image=by_image, seed=seed)
        ]
        joined = [np.concatenate([record[name] for record in records]) for name in REPLICATES.variables]
        return [np.stack(np.split(values, len(learners)), axis=1) for values in joined]

    curves, outcomes = replicates(swept)
    pairs = list(itertools.combinations(range(len(learners)), 2))
    first, second = np.reshape(pairs, (-1, 2)).astype(np.intp).T
    values = {
        "sensitivity": with_bounds(curves),
        "difference": with_bounds(curves[:, first] - curves[:, second]),
    }
    # An operating point belongs to the model's own linking distance.
    own = [
        rounds
        if each.link_mm == LINKS_MM[-1]
        else sweep_all(run, each.rounds, truths, (each.link_mm,), strict=evaluation.strict)
        for each, rounds in zip(learners, swept, strict=True)
    ]
    if learners[0].threshold is not None:
        values["outcome"] = with_bounds(outcomes if own == swept else replicates(own)[1])
    if evaluation.paper_tables:
        drawn = np.ma.masked_invalid(replicates(swept, by_image=True)[0][1:])
        values["resampled"] = np.ma.stack([drawn.mean(axis=0), drawn.std(axis=0)], axis=-1).filled(np.nan)
    names = [learner.name for learner in learners]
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

    sweeps = [record["image"][-1][0] for record in load_all(own[0][0], "image")]
    threshold = learners[0].threshold
    if threshold is None:
        threshold = threshold_for(sweeps, settings.training.false_positives_per_image)
    records = load_all(held_out.views, *GEOMETRY)
    by_content = {
        marked.inputs[row].source.digest: (clustered(spots_of(record), threshold, learners[0].link_mm), sweep)
        for row, record, sweep in zip(
            held_out.rows, load_all(learners[0].rounds[0], *SPOTS), sweeps, strict=True
        )
    }
    answers = []
    for row, (case, result) in enumerate(zip(marked.cases, held_out.results, strict=True)):
        detections, sweep = by_content[case.source.digest] if result.ok else ({}, None)
        records[row] = records[row] | detections if result.ok else {}
        answers.append(_judged(answer_for(case, result, records[row], threshold), sweep, threshold))

    outputs = outputs_for(marked.cases, records, threshold)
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
    run.note(counts)
    outputs.sections = [*score_sections(scores, f"{held_out.protocol} {counts}"), *held_out.tables]
    outputs.pictures = page.painter(run, marked.inputs, held_out.views, records, marked.marks)
    return run.finish(answers, outputs, settings=settings, seed=seed)


def _judged(answer: Answer, sweep: Sweep | None, threshold: float) -> Answer:
    if sweep is None:
        return answer
    happened = {
        "cluster found": sweep.hits >= threshold,
        "cluster missed": sweep.hits < threshold,
        "false positive": sweep.false_positives >= threshold,
    }
    return replace(answer, found=[name for name, each in happened.items() if each.any()])


def _by_name(scores: "xr.Dataset") -> Iterator[tuple[str, "xr.DataArray"]]:
    for variable, dimension in (("sensitivity", "learner"), ("difference", "pair")):
        for index, name in enumerate(scores[dimension].values.tolist()):
            yield name, scores[variable][index]


def _figures(scores: "xr.Dataset") -> Iterator[Figure]:
    for name, curves in _by_name(scores):
        for metric in OUTCOMES if "outcome" in scores and name in scores["learner"] else ():
            yield name, "", metric, scores["outcome"].sel(learner=name, figure=metric).values
        for metric, (curve, rate) in HEADLINES.items():
            yield name, "", metric, curves.sel(curve=curve, rate=rate).values


def _curve_rows(scores: "xr.Dataset") -> Iterator[tuple[Any, ...]]:
    for name, curves in _by_name(scores):
        for curve, points in zip(CURVES, curves.values.astype(float).round(4).tolist(), strict=True):
            yield from (
                (name, curve, rate, *point) for rate, point in zip(RATES.round(4), points, strict=True)
            )
