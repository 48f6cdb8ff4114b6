"""What workers run to train and to score."""

import functools
import time
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pathdist import evaluation, miml
from pathdist.biopsy.settings import FIT_VERSION, PREDICTION_VERSION
from pathdist_jobs.runner.stage import Stage
from pathdist_storage.encoding.schema import Record, Variable
from pathdist_storage.store.handles import Result, Shared, load_all

REPLICATES_AT_ONCE = 128
SECONDS = Variable((), "float64", "processor time that it took", "seconds")


@dataclass(frozen=True)
class Fit:
    """An unfitted estimator, and the rows and terms of the cohort that it learns from."""

    estimator: "miml.base.BagClassifier"
    rows: NDArray[np.intp]
    terms: NDArray[np.intp]


@functools.lru_cache(maxsize=1)
def _training_set(cohort: Shared, rows: tuple[int, ...], terms: tuple[int, ...]) -> "miml.bags.TrainingSet":
    # A worker holds one copy of the features: neither the last training set, nor the cohort beside this one.
    _training_set.cache_clear()
    return cohort.read().subset(np.array(rows), np.array(terms))


def fit_member(item: tuple[Fit, "miml.base.MemberSpec"], *, cohort: Shared) -> Record:
    fit, spec = item
    data, started = _training_set(cohort, tuple(fit.rows), tuple(fit.terms)), time.thread_time()
    return {"member": fit.estimator.fit_member(data, spec), "seconds": time.thread_time() - started}


MEMBERS = Stage(
    "biopsy-members",
    FIT_VERSION,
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
    FIT_VERSION,
    {"predictor": Variable((), "object", "the fitted learner"), "seconds": SECONDS},
    combine_members,
)


def predict_held_out(item: tuple[Result, NDArray[np.intp]], *, cohort: Shared, locate: bool) -> Record:
    predictor, tested = item[0].load("predictor")["predictor"], cohort.load().bags.take(item[1])
    bags = tested.split(tested.instances)
    started = time.thread_time()
    probability, located = predictor.located(bags) if locate else (predictor.probabilities(bags), [])
    return {
        "probability": probability,
        "region_probability": np.concatenate([probability[:0], *located]),
        "seconds": time.thread_time() - started,
    }


HELD_OUT = Stage(
    "biopsy-held-out",
    PREDICTION_VERSION,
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
        calibration.append(evaluation.multilabel.calibration_sums(truth, probability, weights))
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
