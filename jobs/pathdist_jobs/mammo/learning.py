"""What workers run to train and to score."""

import functools
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pathdist import evaluation, mammo
from pathdist.mammo.marks import Floats, Marks
from pathdist.mammo.settings import DETECTOR_VERSION, MammoSettings
from pathdist_jobs.mammo.stages import CANDIDATE_ROWS, READING, SPOTS, Input, spots_of
from pathdist_jobs.runner.stage import Stage
from pathdist_storage.encoding.schema import Record, Variable
from pathdist_storage.store.handles import Result, Shared, load_all

Rows = NDArray[np.intp]

SCORING_VERSION = 1
LINKS_MM = (2.0, 3.0, 4.0)
PROTOCOLS = ("image", "crop", "calcification")
RATES = 2 ** (np.arange(-16, 21) / 4)
PAPER_DRAW_SHARE = 30 / 70


@dataclass(frozen=True)
class Fit:
    """Settings, and the rows of the cohort that they learn from."""

    settings: MammoSettings
    rows: Rows
    seed: int

    def cases(self, cohort: Shared) -> list["mammo.training.TrainingCase"]:
        return [cohort.load()[row] for row in self.rows]


def window_error(fit: Fit, *, cohort: Shared) -> Record:
    return {"error": mammo.training.window_error(fit.cases(cohort), fit.settings, fit.seed)}


WINDOW_ERRORS = Stage(
    "mammo-window-errors",
    DETECTOR_VERSION,
    {"error": Variable((), "float64", "cross-validated share of misclassified windows")},
    window_error,
    batch=2,
)


def fit_detector(fit: Fit, *, cohort: Shared) -> Record:
    return {"detector": mammo.training.fit_detector(fit.cases(cohort), fit.settings, fit.seed)}


DETECTOR = {"detector": Variable((), "object", "the fitted detector, with no operating point")}
DETECTORS = Stage("mammo-detectors", DETECTOR_VERSION, DETECTOR, fit_detector)


def fit_svm(item: tuple[Fit, Shared | None, list[str]], *, cohort: Shared) -> Record:
    """Add the fit's rows to an earlier SVM, less the withdrawn images, or fit them afresh."""
    fit, earlier, withdrawn = item
    if earlier:
        svm = mammo.training.updated_svm(earlier.load(), fit.cases(cohort), fit.settings.svm.exact, withdrawn)
    else:
        svm = mammo.training.fit_machine(fit.cases(cohort), fit.settings, fit.seed)
    return {"detector": mammo.training.detector_of(svm, cohort.load(), fit.settings), "svm": svm}


SVMS = Stage(
    "mammo-svms",
    DETECTOR_VERSION,
    DETECTOR | {"svm": Variable((), "object", "the solver's state, from which an update goes on")},
    fit_svm,
)


@functools.lru_cache(maxsize=1)
def _detector(fitted: Result) -> "mammo.detector.Detector":
    return fitted.load("detector")["detector"]


def score_held_out(item: tuple[Result, int | Input], *, cohort: Shared) -> Record:
    """Score the stored candidates of a row of the cohort, or scan an image that has none."""
    fitted, case = item
    detector = _detector(fitted)
    if not isinstance(case, Input):
        return vars(detector.score(cohort.load()[case].candidates)) | {"candidates": None}
    tissue, _ = case.tissue(detector.settings.spacing_mm)
    spots = detector.scan(tissue)
    return vars(spots) | {"candidates": mammo.detector.scanned_candidates(tissue, spots, detector.settings)}


HELD_OUT = Stage(
    "mammo-held-out",
    (*READING, DETECTOR_VERSION),
    SPOTS | CANDIDATE_ROWS,
    score_held_out,
    batch=32,
    limit_s=900,
)


def sweep_image(item: tuple[Result, Marks, Floats], *, links_mm: tuple[float, ...], strict: bool) -> Record:
    scored, marks, size_mm = item
    spots = spots_of(scored.load(*SPOTS))
    return {
        "image": [[mammo.sweep_clusters(spots, marks, link, strict=strict)] for link in links_mm],
        "crop": [mammo.froc.sweep_crops(spots, marks, link, size_mm, strict=strict) for link in links_mm],
        "calcification": [[mammo.froc.sweep_calcifications(spots, marks)]],
    }


SWEEPS = Stage(
    "mammo-sweeps",
    SCORING_VERSION,
    {
        name: Variable((), "object", f"for each linking distance, a sweep of each {name}")
        for name in PROTOCOLS
    },
    sweep_image,
    batch=256,
    limit_s=300,
)


@dataclass(frozen=True)
class Block:
    """Replicates of one learner's curves, averaged over its rounds. Block 0 is the data as they are."""

    rounds: list[list[Result]]
    threshold: float
    number: int
    replicates: int


def bootstrap(block: Block, *, groups: NDArray[np.str_], by_image: bool, seed: int) -> Record:
    """Every learner's block of one number draws the same patients, so differences are paired."""
    rng = np.random.default_rng([seed, block.number])
    if by_image:
        drawn = max(round(PAPER_DRAW_SHARE * len(groups)), 1)
        weights = rng.multinomial(drawn, np.full(len(groups), 1 / len(groups)), block.replicates)
    else:
        weights = evaluation.bootstrap_weights(groups, block.replicates, rng=rng)  # type: ignore[assignment]
    if block.number == 0:
        weights = np.vstack([np.ones_like(weights[:1]), weights])
    curves, outcomes = [], []
    for results in block.rounds:
        records = load_all(results)
        for protocol in PROTOCOLS:
            for link in range(len(records[0][protocol])):
                parts = [record[protocol][link] for record in records]
                sweeps = [sweep for part in parts for sweep in part]
                curves.append(
                    mammo.sensitivity_at(sweeps, RATES, weights.repeat(list(map(len, parts)), axis=1))
                )
        outcomes.append(
            mammo.froc.outcome_at([record["image"][-1][0] for record in records], block.threshold, weights)
        )
    curves = np.reshape(curves, (len(block.rounds), -1, len(weights), len(RATES))).mean(axis=0)
    return {"sensitivity": np.swapaxes(curves, 0, 1), "outcome": np.mean(outcomes, axis=0)}


REPLICATES = Stage(
    "mammo-replicates",
    SCORING_VERSION,
    {
        "sensitivity": Variable(("replicate", "curve", "rate"), "float32", "at each false-positive rate"),
        "outcome": Variable(("replicate", "figure"), "float32", "sensitivity and rate at the threshold"),
    },
    bootstrap,
)


def measure_costs(item: tuple[Fit, Input], *, cohort: Shared) -> Record:
    fit, image = item
    return {
        "costs": mammo.comparison.method_costs(fit.cases(cohort), image.decode()[0], fit.settings, fit.seed)
    }


COSTS = Stage(
    "mammo-costs",
    (*READING, DETECTOR_VERSION),
    {"costs": Variable(("cost",), "float64", "bases, and CPU seconds to fit and to detect")},
    measure_costs,
)


def compare_updates(item: tuple[Fit, Rows], *, cohort: Shared) -> Record:
    fit, test = item
    held_out = [cohort.load()[row] for row in test]
    return {
        "figures": mammo.comparison.update_against_retrain(
            fit.cases(cohort), held_out, fit.settings, fit.seed
        )
    }


UPDATES = Stage(
    "mammo-updates",
    DETECTOR_VERSION,
    {"figures": Variable(("scheme", "figure"), "float64", "an SVM's update against its retrain")},
    compare_updates,
)
