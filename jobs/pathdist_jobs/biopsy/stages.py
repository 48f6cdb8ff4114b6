"""The biopsy stages that learn, predict and score. Those that read pixels are in `image_stages`."""

import functools
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pathdist import biopsy, evaluation, miml
from pathdist_jobs.biopsy.image_stages import BOX
from pathdist_jobs.runner.stage import Stage
from pathdist_storage.schema import Record, Variable
from pathdist_storage.store import Result, Shared, load_all

LEARNER_VERSION = 5
REPLICATES_AT_ONCE = 128
SECONDS = Variable((), "float64", "processor time that it took", "seconds")

Piece = tuple[Result, ...]
"""The features of an image or of a batch of a slide's fields, then each encoder's."""


def bag_of(records: Sequence[Record]) -> NDArray[np.float32]:
    """Join a piece's features side by side, for the regions that hold tissue."""
    return np.hstack([record["features"] for record in records])[biopsy.in_bag(records[0]["tissue"])]


@dataclass(frozen=True)
class Fit:
    """An unfitted estimator, and the rows and terms of the cohort that it learns from."""

    estimator: "miml.BagClassifier"
    rows: NDArray[np.intp]
    terms: NDArray[np.intp]


def training_set(
    cohort: dict[str, Any], rows: NDArray[np.intp], terms: NDArray[np.intp]
) -> "miml.TrainingSet":
    targets = cohort["targets"][np.ix_(rows, terms)]
    return miml.TrainingSet.of(bags_of(cohort, rows), targets, cohort["groups"][rows])


def bags_of(cohort: dict[str, Any], rows: NDArray[np.intp]) -> list[NDArray[np.float32]]:
    instances, starts = cohort["bags"].instances, cohort["bags"].starts
    return [instances[starts[row] : starts[row + 1]] for row in rows]


@functools.lru_cache(maxsize=1)
def _training_set(cohort: Shared, rows: tuple[int, ...], terms: tuple[int, ...]) -> "miml.TrainingSet":
    return training_set(cohort.load(), np.array(rows), np.array(terms))


def fit_member(item: tuple[Fit, "miml.MemberSpec"], *, cohort: Shared) -> Record:
    fit, spec = item
    data, started = _training_set(cohort, tuple(fit.rows), tuple(fit.terms)), time.thread_time()
    return {"member": fit.estimator.fit_member(data, spec), "seconds": time.thread_time() - started}


MEMBERS = Stage(
    "biopsy-members",
    LEARNER_VERSION,
    {"member": Variable((), "object", "one independent piece of a fit"), "seconds": SECONDS},
    fit_member,
)


def combine_members(item: tuple[Fit, list[Result]], *, cohort: Shared) -> Record:
    fit, records = item[0], load_all(item[1])
    data, started = _training_set(cohort, tuple(fit.rows), tuple(fit.terms)), time.thread_time()
    predictor = fit.estimator.combine(data, [record["member"] for record in records]).predictor_
    seconds = time.thread_time() - started + sum(record["seconds"] for record in records)
    return {"predictor": predictor, "seconds": seconds}


ESTIMATORS = Stage(
    "biopsy-estimators",
    LEARNER_VERSION,
    {"predictor": Variable((), "object", "the fitted learner"), "seconds": SECONDS},
    combine_members,
)


def predict_fields(piece: Piece, *, model: Shared) -> Record:
    predictor: miml.Predictor = model.load()["predictor"]
    record = piece[0].load("features", "tissue", "field", "box")
    kept = biopsy.in_bag(record["tissue"])
    instances = bag_of([record, *load_all(piece[1:])])
    bags = np.split(instances, np.bincount(record["field"][kept]).cumsum()[:-1])
    probability, located = predictor.located(bags)
    regions = np.full((len(kept), predictor.terms), np.nan)
    regions[kept] = np.concatenate(located)
    return {
        "probability": probability,
        "novelty": predictor.novelties(bags) / predictor.novelty.threshold,
        "tissue": np.bincount(record["field"], record["tissue"]) / np.bincount(record["field"]),
        "region_probability": regions,
        "box": record["box"],
    }


PREDICTIONS = Stage(
    "biopsy-predictions",
    LEARNER_VERSION,
    {
        "probability": Variable(("field", "term"), "float32", "probability that the field shows the term"),
        "novelty": Variable(("field",), "float32", "distance from the training data; above 1 is flagged"),
        "tissue": Variable(("field",), "float32", "mean share of tissue in the field's regions"),
        "region_probability": Variable(
            ("region", "term"), "float32", "probability that the region shows the term; NaN for glass"
        ),
        "box": BOX,
    },
    predict_fields,
    batch=1024,
    limit_s=600,
)


def predict_slide(pieces: Sequence[Piece], *, model: Shared) -> Record:
    bag = np.concatenate([bag_of(load_all(piece)) for piece in pieces])
    return {"probability": model.load()["predictor"].probabilities([bag])[0]}


SLIDE_PREDICTIONS = Stage(
    "biopsy-slide-predictions",
    LEARNER_VERSION,
    {
        "probability": Variable(
            ("term",), "float32", "for a slide as one bag, as in a model trained on slides"
        )
    },
    predict_slide,
    batch=64,
)


def predict_held_out(item: tuple[Result, NDArray[np.intp]], *, cohort: Shared, locate: bool) -> Record:
    predictor, bags = item[0].load("predictor")["predictor"], bags_of(cohort.load(), item[1])
    started = time.thread_time()
    probability, located = predictor.located(bags) if locate else (predictor.probabilities(bags), [])
    return {
        "probability": probability,
        "region_probability": np.concatenate([probability[:0], *located]),
        "seconds": time.thread_time() - started,
    }


HELD_OUT = Stage(
    "biopsy-held-out",
    LEARNER_VERSION,
    {
        "probability": Variable(("image", "term"), "float32", "probabilities for a split's test images"),
        "region_probability": Variable(
            ("region", "term"), "float32", "for their regions, if there are masks"
        ),
        "seconds": SECONDS,
    },
    predict_held_out,
)


def score_round(index: tuple[int, ...], *, scored: Shared, replicates: int, seed: int) -> Record:
    """Score one round of one method. Every unit draws the same patients, so differences are paired."""
    data = scored.load()
    probability, truth = data["probability"][index], data["truth"]
    patients, patient_of_row = np.unique(data["groups"], return_inverse=True)
    drawn = evaluation.bootstrap_weights(patients, replicates, rng=np.random.default_rng(seed))
    draws = np.vstack([np.ones_like(drawn[:1]), drawn])
    scores, calibration = [], []
    for first in range(0, len(draws), REPLICATES_AT_ONCE):
        weights = draws[first : first + REPLICATES_AT_ONCE, patient_of_row]
        scores.append(evaluation.score_terms(truth, probability, weights))
        calibration.append(evaluation.calibration_sums(truth, probability, weights))
    return {"scores": np.concatenate(scores), "calibration": np.concatenate(calibration)}


SCORES = Stage(
    "biopsy-scores",
    1,
    {
        "scores": Variable(("replicate", "term", "metric"), "float32", "replicate 0 is the data as they are"),
        "calibration": Variable(
            ("replicate", "bin", "sum"), "float32", "weight, predicted and true positives"
        ),
    },
    score_round,
    batch=4,
)
