"""Free-response ROC: a sweep of the threshold for each image, then curves over any weighting of images."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import PositiveFloat

from pathdist.evaluation.intervals import Estimate, assumed_most, estimate_means, ratio, sum_by_patient
from pathdist.mammo import _linking
from pathdist.mammo.clusters import true_clusters
from pathdist.mammo.marks import Floats, Marks, Spots
from pathdist.settings import Array, Checked, check_arguments

CROP_MM = 40.0
FEWEST_FALSE_POSITIVES = 3
_WEIGHTS = Array("replicates, sweeps", low=0)
Weights = Annotated[ArrayLike | None, _WEIGHTS]
Rates = Annotated[ArrayLike, Array("rates", low=0, high=np.inf)]
_EVERY_SPOT = -1e30  # JSON has no infinity


@dataclass(frozen=True)
class Sweep(Checked):
    """What one image adds to a FROC curve at every threshold. `sweep_clusters` makes it.

    Parameters
    ----------
    hits : (truths,)
        The highest threshold at which each true cluster is found, or -inf if it never is.
    false_positives : (steps,)
        The thresholds at which the count of false positives rises by one, falling.
    complete
        Whether the image counts towards the false-positive rate.

    Examples
    --------
    >>> sensitivity_at([Sweep([3.0, 1.0], [2.0], True)], [0, 1]).tolist()
    [[0.5, 1.0]]
    """

    hits: Annotated[Floats, Array("truths", low=-np.inf, high=np.inf)]
    false_positives: Annotated[Floats, Array("steps", low=-np.inf, high=np.inf)]
    complete: bool


@check_arguments
def sweep_clusters(spots: Spots, marks: Marks, link_mm: PositiveFloat, *, strict: bool = False) -> Sweep:
    """Score the clusters of a whole image, at every threshold.

    A detected cluster hits a true one if it holds three of its matches within a 10 mm square. Clusters merge
    as the threshold falls, so the count of false positives is the highest reached so far. A cluster with 50
    unmatched spots is a flood: it hits nothing, and counts as a false positive for every 50.

    Parameters
    ----------
    spots
        What a detector found.
    marks
        The truth.
    link_mm
        Spots nearer than this are linked.
    strict
        A cluster is a false positive if it holds no match; with this, if it holds under three.

    Returns
    -------
    Sweep
        For `sensitivity_at`.

    References
    ----------
    Kallergi, Carney and Gaviria, Medical Physics 26, 267, 1999.

    Examples
    --------
    >>> spots = Spots.ranked([[10, 10], [12, 10], [11, 11], [40, 40]], [3, 2, 1, 5])
    >>> marks = Marks([[10, 10], [12, 10], [11, 11]], [0, 0, 0])
    >>> sweep_clusters(spots, marks, link_mm=4.0).hits.tolist()
    [1.0]
    """
    return _sweep(spots, marks, true_clusters(marks), link_mm, strict)


def sweep_crops(
    spots: Spots, marks: Marks, link_mm: float, size_mm: ArrayLike, *, strict: bool = False
) -> list[Sweep]:
    """Score a 40 mm square round each true cluster, moved to lie within the image's (width, height)."""
    cluster_of_mark = true_clusters(marks)
    sweeps = []
    for cluster in range(cluster_of_mark.max(initial=-1) + 1):
        own = cluster_of_mark == cluster
        corner = np.minimum(marks.xy_mm[own].mean(axis=0) - CROP_MM / 2, np.asarray(size_mm) - CROP_MM)
        offset = spots.xy_mm - np.maximum(corner, 0)
        inside = ((offset >= 0) & (offset < CROP_MM)).all(axis=1)
        sweeps.append(_sweep(spots.where(inside), marks, np.where(own, 0, -1), link_mm, strict))
    return sweeps


def sweep_calcifications(spots: Spots, marks: Marks) -> Sweep:
    """Score single calcifications: matched point marks against unmatched spots outside every circle."""
    mark_of_spot = match(spots, marks)
    hits = np.full(len(marks.xy_mm), -np.inf)
    hits[mark_of_spot[mark_of_spot >= 0]] = spots.scores[mark_of_spot >= 0]
    return Sweep(hits[~marks.circled], spots.scores[(mark_of_spot < 0) & marks.complete], marks.complete)


def match(spots: Spots, marks: Marks) -> NDArray[np.intp]:
    """Return the mark that each spot matches, or -1: a point's best spot, and every spot in a circle."""
    owners = marks.owners(spots.xy_mm)
    matched = np.isin(owners, np.flatnonzero(marks.circled))
    matched[np.unique(owners, return_index=True)[1]] = True
    return np.where(matched, owners, -1)


@check_arguments
def sensitivity_at(sweeps: Sequence[Sweep], rates: Rates, weights: Weights = None) -> Floats:
    """Read a FROC curve, which is a step function, at some rates of false positives.

    Parameters
    ----------
    sweeps
        One for each image.
    rates : (rates,)
        False positives an image.
    weights : (replicates, sweeps)
        Each sweep's weight, such as `bootstrap_weights`. The default is one row of ones.

    Returns
    -------
    (replicates, rates)
        The best sensitivity at no more than each rate. NaN for a replicate with no truth or no complete
        image.

    Examples
    --------
    >>> sweeps = [Sweep([3.0, 1.0], [2.0], True), Sweep([], [], True)]
    >>> sensitivity_at(sweeps, [0.25, 0.5]).tolist()
    [[0.5, 1.0]]
    """
    weights = np.ones((1, len(sweeps))) if weights is None else np.asarray(weights, np.float64)
    _WEIGHTS.checked("sensitivity_at", "weights", weights, {"sweeps": len(sweeps)})
    rates = np.asarray(rates, np.float64)
    # Sensitivity changes only where a truth is hit, so no other threshold matters.
    thresholds = np.unique(np.concatenate([[np.inf], *(sweep.hits for sweep in sweeps)]))[::-1]
    thresholds = thresholds[thresholds > -np.inf]
    shape = len(sweeps), len(thresholds)
    found = np.reshape([_at_least(np.sort(sweep.hits)[::-1], thresholds) for sweep in sweeps], shape)
    wrong = np.reshape([_at_least(sweep.false_positives, thresholds) for sweep in sweeps], shape)
    found, wrong = weights @ found, weights @ wrong
    truths = weights @ np.array([len(sweep.hits) for sweep in sweeps])
    images = weights @ np.array([sweep.complete for sweep in sweeps])
    sensitivity = np.full((len(weights), len(rates)), np.nan)
    for row in np.flatnonzero((truths > 0) & (images > 0)):
        lowest = np.searchsorted(wrong[row] / images[row], rates, side="right") - 1
        sensitivity[row] = found[row, lowest] / truths[row]
    return sensitivity


def estimate_curve(
    by_image: Sequence[Sequence[Sweep]], patients: ArrayLike, rates: ArrayLike, replicates: Floats
) -> Estimate:
    """Estimate a curve from its `sensitivity_at`, first for the data as they are and then for replicates.

    Each image has one sweep, or one for each of its crops.
    """
    truths = sum_by_patient([sum(len(sweep.hits) for sweep in own) for own in by_image], patients)
    complete = sum(sweep.complete for own in by_image for sweep in own)
    estimate = Estimate.of(replicates, truths[:, None])
    # No replicate has a false positive above the highest seen, so the very start of a curve has no interval.
    placed = np.multiply(rates, complete) >= FEWEST_FALSE_POSITIVES
    low, high = (np.where(placed, end, np.nan) for end in (estimate.low, estimate.high))
    return replace(estimate, low=low, high=high)


def outcome_at(sweeps: Sequence[Sweep], threshold: float, weights: ArrayLike | None = None) -> Floats:
    """Return (replicates, 2): the sensitivity and the false positives an image at one threshold."""
    weights = np.ones((1, len(sweeps))) if weights is None else np.asarray(weights, np.float64)
    events, chances = _outcome_counts(sweeps, threshold)
    return ratio(weights @ events, weights @ chances)


def estimate_outcome(
    sweeps: Sequence[Sweep], threshold: float, patients: ArrayLike, weights: Floats
) -> Estimate:
    """Estimate the two figures of `outcome_at`."""
    events, chances = _outcome_counts(sweeps, threshold)
    most = 1, assumed_most(np.maximum(events[:, 1], 1))
    return estimate_means(events, chances, patients, weights, np.array(most))


def threshold_for(sweeps: Sequence[Sweep], rate: float) -> float:
    """Return the lowest threshold with at most ``rate`` false positives an image."""
    steps = np.sort(np.concatenate([sweep.false_positives for sweep in sweeps]))[::-1]
    allowed = int(rate * sum(sweep.complete for sweep in sweeps))
    return float(np.nextafter(steps[allowed], np.inf)) if allowed < len(steps) else _EVERY_SPOT


def _outcome_counts(sweeps: Sequence[Sweep], threshold: float) -> tuple[Floats, Floats]:
    """Return each sweep's (hits, false positives), and its (truths, complete images)."""
    events = [[(one.hits >= threshold).sum(), (one.false_positives >= threshold).sum()] for one in sweeps]
    chances = [[len(one.hits), one.complete] for one in sweeps]
    return np.array(events, float).reshape(-1, 2), np.array(chances, float).reshape(-1, 2)


def _sweep(
    spots: Spots, marks: Marks, cluster_of_mark: NDArray[np.intp], link_mm: float, strict: bool
) -> Sweep:
    mark_of_spot = match(spots, marks)
    xy_mm, scores = np.ascontiguousarray(spots.xy_mm), np.ascontiguousarray(spots.scores)
    truth, truths = np.append(cluster_of_mark, -1)[mark_of_spot], cluster_of_mark.max(initial=-1) + 1
    needed = _linking.MEMBERS if strict else 1
    hits, counts = _linking.sweep(xy_mm, scores, mark_of_spot >= 0, truth, truths, float(link_mm), needed)
    rises = np.diff(np.maximum.accumulate(counts), prepend=0) * marks.complete
    return Sweep(hits, np.repeat(spots.scores, rises), marks.complete)


def _at_least(falling: Floats, thresholds: Floats) -> NDArray[np.intp]:
    return np.searchsorted(-falling, -thresholds, side="right")
