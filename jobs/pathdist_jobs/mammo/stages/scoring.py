"""Sweeping the threshold against the marks, FROC curves under the bootstrap, and the papers' costs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pathdist import evaluation, mammo
from pathdist.mammo.marks import Floats, Marks
from pathdist.mammo.settings import DETECTOR_VERSION
from pathdist_jobs.mammo.stages.detection import ScoredSpots
from pathdist_jobs.mammo.stages.reading import READING, Input
from pathdist_jobs.mammo.stages.training import Fit, SharedCases
from pathdist_jobs.runtime.stage import stage
from pathdist_storage.encoding.schema import Array, Record, stored
from pathdist_storage.store.handles import Result, load_all

SCORING_VERSION = 1
BOOTSTRAP_VERSION = 2
LINKS_MM = (2.0, 3.0, 4.0)
RATES = 2 ** (np.arange(-16, 21) / 4)
PAPER_DRAW_SHARE = 30 / 70

ByLink = list[list["mammo.Sweep"]]


class ScoredImage(NamedTuple):
    spots: Result
    marks: Marks
    size_mm: Floats


class Sweeps(Record):
    image: ByLink = stored("", "object", "for each linking distance, a sweep of each image")
    crop: ByLink = stored("", "object", "for each linking distance, a sweep of each crop")
    calcification: ByLink = stored("", "object", "for each linking distance, a sweep of each calcification")


@stage("mammo-sweeps", SCORING_VERSION, batch=256, limit_s=300)
def sweep_image(item: ScoredImage, *, links_mm: tuple[float, ...], strict: bool) -> Sweeps:
    spots, marks = item.spots.load(*ScoredSpots.fields).spots, item.marks
    return Sweeps(
        image=[[mammo.sweep_clusters(spots, marks, link, strict=strict)] for link in links_mm],
        crop=[mammo.froc.sweep_crops(spots, marks, link, item.size_mm, strict=strict) for link in links_mm],
        calcification=[[mammo.froc.sweep_calcifications(spots, marks)]],
    )


def by_curves(images: Sequence[Sweeps]) -> Iterator[list[list["mammo.Sweep"]]]:
    """Yield, for each curve, the sweeps of each image."""
    for protocol in Sweeps.fields:
        for link in range(len(getattr(images[0], protocol))):
            yield [getattr(image, protocol)[link] for image in images]


@dataclass(frozen=True)
class Block:
    """Replicates of one method's curves, averaged over its rounds. Block 0 is the data as they are."""

    rounds: list[list[Result[Sweeps]]]
    number: int
    replicates: int


class Replicates(Record):
    sensitivity: Array = stored("replicate curve rate", "float32", "at each false-positive rate")


@stage("mammo-replicates", (SCORING_VERSION, BOOTSTRAP_VERSION))
def bootstrap(block: Block, *, groups: NDArray[np.str_], by_image: bool, seed: int) -> Replicates:
    """Every method's block of one number draws the same patients, so differences are paired."""
    rng = np.random.default_rng([seed, block.number])
    if by_image:
        drawn = max(round(PAPER_DRAW_SHARE * len(groups)), 1)
        weights = rng.multinomial(drawn, np.full(len(groups), 1 / len(groups)), block.replicates).astype(
            float
        )
    else:
        weights = evaluation.bootstrap_weights(groups, block.replicates, rng=rng)
    if block.number == 0:
        weights = evaluation.intervals.with_data_first(weights)
    curves = []
    for results in block.rounds:
        for per_image in by_curves(load_all(results)):
            sweeps = [sweep for own in per_image for sweep in own]
            curves.append(
                mammo.sensitivity_at(sweeps, RATES, weights.repeat(list(map(len, per_image)), axis=1))
            )
    curves = np.reshape(curves, (len(block.rounds), -1, len(weights), len(RATES))).mean(axis=0)
    return Replicates(sensitivity=np.swapaxes(curves, 0, 1))


class Trial(NamedTuple):
    fit: Fit
    test_rows: Array
    image: Input
    """The first of the test rows, on which detection is timed."""


class Costs(Record):
    costs: Array = stored("cost", "float64", "bases, and CPU seconds to fit and to detect")


@stage("mammo-costs", (*READING, DETECTOR_VERSION))
def measure_costs(trial: Trial, *, cohort: SharedCases) -> Costs:
    fit, (mammogram, _) = trial.fit, trial.image.decode()
    return Costs(
        costs=np.array(mammo.comparison.method_costs(fit.cases(cohort), mammogram, fit.settings, fit.seed))
    )


class UpdateFigures(Record):
    figures: Array = stored("scheme figure", "float64", "an SVM's update against its retrain")


@stage("mammo-updates", DETECTOR_VERSION)
def compare_updates(trial: Trial, *, cohort: SharedCases) -> UpdateFigures:
    fit, held_out = trial.fit, [cohort.load()[row] for row in trial.test_rows]
    figures = mammo.comparison.update_against_retrain(fit.cases(cohort), held_out, fit.settings, fit.seed)
    return UpdateFigures(figures=np.array(figures))
