"""Per-term scores of predicted probabilities, under many weightings of the rows at once."""

from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pathdist.settings import Array, check_arguments, require

TERM_METRICS = (
    "accuracy",
    "auc",
    "average_precision",
    "brier",
    "calibration_error",
    "sensitivity",
    "specificity",
)
CALIBRATION_BINS = 10
THRESHOLD = 0.5
ByTerm = Annotated[ArrayLike, Array("rows, terms", low=0, high=1, nan=True)]
Weights = Annotated[ArrayLike | None, Array("weightings, rows", low=0)]


@check_arguments
def score_terms(truth: ByTerm, probability: ByTerm, weights: Weights = None) -> NDArray[np.float64]:
    """Score predicted probabilities, term by term, under many weightings of the rows at once.

    Parameters
    ----------
    truth : (rows, terms)
        1, 0 or NaN. A row counts for a term only where neither this nor its probability is NaN.
    probability : (rows, terms)
        From 0 to 1, or NaN. Above a half, the term is predicted.
    weights : (weightings, rows)
        Such as `bootstrap_weights`. By default there is one weighting, in which each row counts once.

    Returns
    -------
    (weightings, terms, 7)
        The `TERM_METRICS`, NaN where undefined.

    Examples
    --------
    >>> scores = score_terms([[0], [0], [1], [1]], [[0.1], [0.6], [0.4], [0.9]])
    >>> float(scores[0, 0, TERM_METRICS.index("auc")])
    0.75
    """
    truth, probability = np.asarray(truth, float), np.asarray(probability, float)
    between = truth[(truth > 0) & (truth < 1)]
    require(not between.size, "score_terms", "truth", "hold only 0, 1 and NaN", between[:1])
    by_row = _by_row(weights, len(truth))
    scores = np.full((by_row.shape[1], truth.shape[1], len(TERM_METRICS)), np.nan)
    for term, (y, p) in enumerate(zip(truth.T, probability.T, strict=True)):
        rows = np.flatnonzero(~np.isnan(y + p))
        rows = rows[np.argsort(-p[rows], kind="stable")]
        if len(rows):
            scores[:, term] = _score_ranked(y[rows], p[rows], by_row[rows]).T
    return scores


def calibration_sums(
    truth: ArrayLike, probability: ArrayLike, weights: ArrayLike | None = None
) -> NDArray[np.float64]:
    """Return (weightings, bins, 3): in each bin of probability, over all terms, the total weight, the
    predicted positives and the true ones."""
    truth, probability = np.asarray(truth, float), np.asarray(probability, float)
    by_row = _by_row(weights, len(truth))
    sums = np.zeros((len(truth), CALIBRATION_BINS, 3))
    rows, terms = np.nonzero(~np.isnan(truth + probability))
    y, p = truth[rows, terms], probability[rows, terms]
    np.add.at(sums, (rows, _bins(p)), np.column_stack([np.ones_like(p), p, y]))
    return np.tensordot(by_row.T, sums, axes=1)


def mean_defined(values: ArrayLike, axis: int) -> NDArray[np.float64]:
    """Average over the values that are not NaN, as a macro score does over its terms."""
    values = np.asarray(values, float)
    with np.errstate(invalid="ignore"):
        return np.nansum(values, axis=axis) / (~np.isnan(values)).sum(axis=axis)


def _by_row(weights: ArrayLike | None, rows: int) -> NDArray[np.float64]:
    return np.ones((rows, 1)) if weights is None else np.ascontiguousarray(np.transpose(weights), float)


def _bins(probability: NDArray[np.float64]) -> NDArray[np.intp]:
    return np.minimum((probability * CALIBRATION_BINS).astype(np.intp), CALIBRATION_BINS - 1)


def _score_ranked(
    y: NDArray[np.float64], p: NDArray[np.float64], weights: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Score rows sorted by falling probability, with (rows, weightings) weights."""
    said = p > THRESHOLD
    by_row = np.stack([np.ones_like(y), y, said == y, said * y, (p - y) ** 2])
    total, positives, right, found, squared = by_row @ weights
    negatives = total - positives
    gaps = (np.eye(CALIBRATION_BINS)[_bins(p)].T * (p - y)) @ weights
    # Both ranking scores are sums over the positives, of the weight ranked above each and tied with it.
    above = np.vstack([np.zeros_like(total), weights.cumsum(axis=0)])
    hits = weights[y == 1]
    hits_above = np.vstack([np.zeros_like(total), hits.cumsum(axis=0)])
    at = -p[y == 1]
    before, through = (np.searchsorted(-p, at, side) for side in ("left", "right"))
    hits_before, hits_through = (hits_above[np.searchsorted(at, at, side)] for side in ("left", "right"))
    misranked = (above[before] - hits_before + above[through] - hits_through) / 2
    precision = hits_through / np.maximum(above[through], np.finfo(float).tiny)
    with np.errstate(invalid="ignore", divide="ignore"):
        auc = 1 - (hits * misranked).sum(axis=0) / (positives * negatives)
        average_precision = (hits * precision).sum(axis=0) / positives
        accuracy, brier, calibration = right / total, squared / total, np.abs(gaps).sum(axis=0) / total
        sensitivity, specificity = found / positives, (right - found) / negatives
    return np.stack([accuracy, auc, average_precision, brier, calibration, sensitivity, specificity])
