"""Per-term scores of predicted probabilities, under many weightings of the rows at once."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray

from pathdist.evaluation.intervals import (
    Estimate,
    Floats,
    effective_patients,
    ratio,
    shares_of,
    sum_by_patient,
)
from pathdist.evaluation.splits import bootstrap_weights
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
_AUC, _PRECISION, _CALIBRATION = map(TERM_METRICS.index, ("auc", "average_precision", "calibration_error"))
CALIBRATION_BINS = 10
REPLICATES_AT_ONCE = 128
# A bootstrap weight is 2/e from 1 on average, so a bin with one patient shows only that share of its noise.
_SPARSE_BIN_NOISE = np.e / 2
# Replicates show only part of average precision's bias. This many times that part covers it in simulation.
_PRECISION_BIASES = 4
_BISECTIONS = 12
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


def estimate_terms(
    truth: Floats,
    probability: Floats,
    patients: ArrayLike,
    replicates: int,
    *,
    rng: Generator,
    folds: ArrayLike | None = None,
) -> Estimate:
    """Estimate (terms, `TERM_METRICS`). ``folds`` says which model predicted each row, if several did."""
    folds = np.zeros(len(truth)) if folds is None else np.asarray(folds)
    truth = np.where(np.isnan(probability), np.nan, truth)
    scores, errors = [], []
    observed = _calibration_gaps(truth, probability, np.ones((1, len(truth))))
    for weights in _weightings(patients, replicates, rng):
        scores.append(score_terms(truth, probability, weights))
        if (folds != folds[0]).any():
            scores[-1][..., _AUC] = _auc_within_folds(truth, probability, weights, folds)
        noise = _calibration_gaps(truth, probability, weights) - observed
        errors.append([_error_before_noise(observed[0], each) for each in (_SPARSE_BIN_NOISE * noise, noise)])
    drawn = np.concatenate(scores)
    # With nothing to rank against, any order has a precision of 1.
    drawn[:, ~(truth == 0).any(axis=0), _PRECISION] = np.nan
    estimate = Estimate.of(drawn, _rows_behind(truth, patients, folds))

    # Two scores are too high on average, and their replicates more so. Their intervals allow for it.
    value, low, high = estimate.value[0], estimate.low.copy(), estimate.high.copy()
    low[..., _CALIBRATION], high[..., _CALIBRATION] = np.concatenate(errors, axis=1)[:, 1:]
    # Each positive counts towards the precision at its own rank.
    bias = low[..., _PRECISION].mean(axis=0) - value[:, _PRECISION]
    low[..., _PRECISION] -= _PRECISION_BIASES * np.maximum(bias, 0)
    return replace(estimate, low=low, high=high)


def term_differences(first: Estimate, second: Estimate) -> Estimate:
    """Return the paired differences of (..., `TERM_METRICS`) scores, or of their means over terms.

    What a lower end allows for is the same in both, and cancels. Noise in a calibration error does not: it
    adds most where the error is least, so each method's may be all that was taken off, or none.
    """

    def paired(each: Estimate) -> Estimate:
        apart = np.arange(len(TERM_METRICS)) == _CALIBRATION
        taken_off = apart * (each.value - each.high.mean(axis=0))
        return replace(each, low=np.where(apart, each.low, each.high), high=each.high + taken_off)

    return paired(first).less(paired(second))


def calibration_sums(truth: ArrayLike, probability: ArrayLike) -> Floats:
    """Return (rows, bins, 3): in each bin of probability, the count of terms, the predicted positives and the
    true ones."""
    truth, probability = np.asarray(truth, float), np.asarray(probability, float)
    sums = np.zeros((len(truth), CALIBRATION_BINS, 3))
    rows, terms = np.nonzero(~np.isnan(truth + probability))
    y, p = truth[rows, terms], probability[rows, terms]
    np.add.at(sums, (rows, _bins(p)), np.column_stack([np.ones_like(p), p, y]))
    return sums


def estimate_bins(sums: Floats, patients: ArrayLike, replicates: int, *, rng: Generator) -> Estimate:
    """Estimate the share of terms that are present in each bin, from `calibration_sums`."""
    drawn = np.concatenate([np.tensordot(each, sums, 1) for each in _weightings(patients, replicates, rng)])
    return Estimate.of(ratio(drawn[..., 2], drawn[..., 0]), sum_by_patient(sums[..., 0], patients))


def mean_defined(values: ArrayLike, axis: int) -> NDArray[np.float64]:
    """Average over the values that are not NaN, as a macro score does over its terms."""
    values = np.asarray(values, float)
    with np.errstate(invalid="ignore"):
        return np.nansum(values, axis=axis) / (~np.isnan(values)).sum(axis=axis)


def _weightings(patients: ArrayLike, replicates: int, rng: Generator) -> Iterator[Floats]:
    """Yield the data as they are, then the replicates: a few at a time, to bound the memory."""
    yield np.ones((1, np.size(patients)))
    for done in range(0, replicates, REPLICATES_AT_ONCE):
        yield bootstrap_weights(patients, min(REPLICATES_AT_ONCE, replicates - done), rng=rng)


def _auc_within_folds(truth: Floats, probability: Floats, weights: Floats, folds: NDArray) -> Floats:
    """Compare only rows that one model scored.

    A fold with more of a term leaves less of it to train on, so its model says less of it: ranked against
    the other folds, noise would score under a half.
    """
    ordered, pairs = np.zeros((2, len(weights), truth.shape[1]))
    for fold in np.unique(folds):
        rows = folds == fold
        own = (weights[:, rows] @ (truth[rows] == 1)) * (weights[:, rows] @ (truth[rows] == 0))
        auc = score_terms(truth[rows], probability[rows], weights[:, rows])[..., _AUC]
        ordered += own * np.nan_to_num(auc)
        pairs += own
    return ratio(ordered, pairs)


def _calibration_gaps(truth: Floats, probability: Floats, weights: Floats) -> Floats:
    """Return (weightings, terms, bins): predicted less true positives, as a share of the rows."""
    gaps = []
    for y, p in zip(truth.T, probability.T, strict=True):
        count, predicted, present = calibration_sums(y[:, None], p[:, None]).transpose(2, 0, 1)
        gaps.append(ratio(weights @ (predicted - present), weights @ count.sum(axis=1, keepdims=True)))
    return np.stack(gaps, axis=1)


def _error_before_noise(gaps: Floats, noise: Floats) -> Floats:
    """Return (replicates, terms): the calibration error that each draw of noise would raise to the one seen.

    That is t sum|gaps|, where sum|t gaps + noise| = sum|gaps|. Noise that is more by itself gives its excess,
    as a negative error, so that a mean over terms is not too high.
    """
    seen, alone = np.abs(gaps).sum(axis=-1), np.abs(noise).sum(axis=-1)
    t, step = np.zeros_like(alone), 2.0
    for _ in range(_BISECTIONS):
        step /= 2
        t += step * (np.abs((t + step)[..., None] * gaps + noise).sum(axis=-1) <= seen)
    return np.where(alone > seen, seen - alone, t * seen)


def _rows_behind(truth: Floats, patients: ArrayLike, folds: NDArray) -> Floats:
    """Return (patients, terms, metrics): how many of each patient's rows a score rests on."""

    def counts(among: NDArray[np.bool_] | bool) -> list[Floats]:
        return [sum_by_patient((truth == value) & among, patients) for value in (1, 0)]

    def rarer(positive: Floats, negative: Floats) -> Floats:
        with_it, without = (effective_patients(shares_of(rows)) for rows in (positive, negative))
        return np.where(with_it <= without, positive, negative)

    ranked = np.zeros(truth.shape, bool)
    for fold in np.unique(folds):
        own = truth[folds == fold]
        ranked[folds == fold] = (own == 1).any(axis=0) & (own == 0).any(axis=0)
    positive, negative = counts(True)
    some = {
        "auc": rarer(*counts(ranked)),
        "average_precision": rarer(positive, negative),
        "sensitivity": positive,
        "specificity": negative,
    }
    return np.stack([some.get(metric, positive + negative) for metric in TERM_METRICS], axis=-1)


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
