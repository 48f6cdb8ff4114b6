"""Which of a scan's slices each drawn plane of a structure stands for. Lengths are in millimetres."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

# Positions are rounded to 0.1 mm or so, unless slices are about that thin.
_ROUNDING_MM, _ROUNDING_SLICES = 0.15, 0.3
_SLACK = 1.2
# No scan has thicker slices, so planes further apart belong to separate pieces.
THICKEST_MM = 10.5
# Two planes alone show no pattern, and are joined only across a usual slice.
_USUAL_MM = 5.25
# Beside its neighbours, a gap that lacks one plane is twice as wide.
_BREAK = 1.6
# A slice midway between two planes goes to the later, however their positions were rounded.
_NUDGE = 0.04


def distinct(places: Sequence[float], step: float) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """Return the planes at these places, in rising order, and the plane of each. ``step`` is the scan's."""
    ordered = np.sort(places)
    planes = ordered[np.diff(ordered, prepend=-np.inf) > _rounding(step)]
    return planes, np.searchsorted(planes, places, side="right") - 1


def plane_of_each_slice(
    planes: NDArray[np.float64], slices: NDArray[np.float64], spacing: float, thickness: float
) -> NDArray[np.intp]:
    """Return the index of the plane that covers each of ``slices``, or -1. Both are in rising order.

    Consecutive planes meet halfway, and the last reaches as far outwards as it does inwards. ``spacing``
    and ``thickness`` are what the file states, or 0. Without a spacing, the planes' own gaps show it.
    """
    own = np.unique(slices)
    step = float(np.diff(own).min())
    gaps = np.diff(planes)
    if spacing and (gaps <= _SLACK * spacing).any():
        thickness = spacing  # slices may overlap, and the spacing is then what a plane stands for
    consecutive = gaps <= _SLACK * max(step, spacing, thickness)
    nearest = np.abs(planes[:, None] - own).argmin(axis=1)
    on_own_slices = np.abs(planes - own[nearest]).max() <= _rounding(step) and (
        (np.diff(nearest) == 1).any() or abs(thickness - step) <= _rounding(step)
    )
    if not (spacing or on_own_slices):
        beside = np.pad(gaps, 1)
        consecutive |= gaps <= np.minimum(_BREAK * np.maximum(beside[:-2], beside[2:]), THICKEST_MM)
    if len(gaps) == 1 and not (spacing or thickness):
        consecutive |= gaps <= _USUAL_MM
    halves = np.where(consecutive, gaps / 2, np.nan)
    below, above = np.append(np.nan, halves), np.append(halves, np.nan)
    if on_own_slices:
        outwards = np.full(len(planes), step / 2)
    else:
        outwards = np.nan_to_num(np.fmin(below, above), nan=max(spacing or thickness, step) / 2)
    starts = planes - np.where(np.isnan(below), outwards, below)
    ends = planes + np.where(np.isnan(above), outwards, above)
    places = slices + _NUDGE * step
    covering = np.searchsorted(starts, places, side="right") - 1
    return np.where(places < ends[covering], covering, -1)


def _rounding(step: float) -> float:
    return min(_ROUNDING_MM, _ROUNDING_SLICES * step)
