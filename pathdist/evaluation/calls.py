"""Scores of calls: of terms said to be present or not, each at its own threshold."""

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from pathdist.evaluation.intervals import Estimate, Floats, ratio, sum_by_patient, with_data_first
from pathdist.evaluation.splits import bootstrap_weights

CALL_METRICS = (
    "accuracy",
    "sensitivity",
    "specificity",
    "positive_predictive_value",
    "negative_predictive_value",
    "f1",
)
# Each metric is a ratio of sums of true positives, false negatives, false positives and true negatives.
_RIGHT = np.array([[1, 0, 0, 1], [1, 0, 0, 0], [0, 0, 0, 1], [1, 0, 0, 0], [0, 0, 0, 1], [2, 0, 0, 0]]).T
_AMONG = np.array([[1, 1, 1, 1], [1, 1, 0, 0], [0, 0, 1, 1], [1, 0, 1, 0], [0, 1, 0, 1], [2, 1, 1, 0]]).T


def score_calls(truth: Floats, called: Floats) -> Floats:
    """Return (terms, `CALL_METRICS`) for (rows, terms) of 1, 0, or NaN where a row does not count.

    >>> score_calls(np.array([[1], [1], [0], [0]]), np.array([[1], [0], [0], [0]])).round(2).tolist()
    [[0.75, 0.5, 1.0, 1.0, 0.67, 0.67]]
    """
    return _scores(_outcomes(truth, called).sum(axis=0))


def estimate_calls(
    truth: Floats, called: Floats, patients: ArrayLike, replicates: int, *, rng: Generator
) -> Estimate:
    """Estimate `score_calls`. With the same generator, the patients are drawn as in `estimate_terms`."""
    outcomes = sum_by_patient(_outcomes(truth, called), patients)
    weights = with_data_first(bootstrap_weights(np.arange(len(outcomes)), replicates, rng=rng))
    return Estimate.of(_scores(np.tensordot(weights, outcomes, 1)), outcomes @ _AMONG)


def _outcomes(truth: Floats, called: Floats) -> Floats:
    return np.stack(
        [(truth == y) & (called == said) for y in (1, 0) for said in (1, 0)], axis=-1, dtype=float
    )


def _scores(counts: Floats) -> Floats:
    return ratio(counts @ _RIGHT, counts @ _AMONG)
