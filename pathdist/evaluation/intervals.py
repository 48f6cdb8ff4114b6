"""95% intervals that hold for few patients, rare findings and perfect scores.

Reweighting a cohort shows only the kinds of patient that are in it: ten organs found of ten give ten of ten
in every replicate. So each end also gives a random weight, half a patient's on average, to an unseen patient
with the least or the greatest possible score. For a proportion, that is close to Jeffreys's interval.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pathdist.evaluation.splits import percentile_interval

Floats = NDArray[np.float64]
FEWEST_PATIENTS = 3
UNSEEN_PATIENTS = 0.5
UNSEEN_DEVIATIONS = 3
_ROUNDING = 1e-9
# Where each of two patients helps to predict the other, their chance likeness counts twice, and reweighting
# the held-out predictions sees it once. On random labels, that doubles the variance.
CROSS_VALIDATION_SPREAD = np.sqrt(2)


@dataclass(frozen=True)
class Estimate:
    """Figures, with what their intervals are made from. After its first axis, each field has their shape."""

    value: Floats
    """(1, ...): the data as they are, NaN where a figure is undefined."""
    low: Floats
    """(replicates, ...): the replicates behind the lower end, and ``high`` those behind the upper."""
    high: Floats
    shares: Floats
    """(patients, ...): each patient's share of the figure."""
    limits: Floats
    """(2, ...): the least and the greatest score that an unseen patient could have."""

    @classmethod
    def of(cls, replicates: Floats, counts: Floats, most: ArrayLike = 1) -> "Estimate":
        """Replicate 0 is the data as they are. ``counts`` say how much each patient adds to each figure."""
        shape = replicates.shape[1:]
        shares = np.broadcast_to(shares_of(counts), (len(counts), *shape))
        limits = np.stack([np.zeros(shape), np.broadcast_to(most, shape)])
        return cls(replicates[:1], replicates[1:], replicates[1:], shares, limits)

    @classmethod
    def stack(cls, estimates: Sequence["Estimate"]) -> "Estimate":
        """Join estimates from the same patients and replicates along a new first axis of figures."""
        return cls(*(np.stack([getattr(each, f.name) for each in estimates], axis=1) for f in fields(cls)))

    def take(self, indices: ArrayLike, axis: int = 0) -> "Estimate":
        return self._each(lambda part: np.take(part, np.asarray(indices, np.intp), axis + 1))

    def mean(self, axis: int = 0) -> "Estimate":
        """Average over the figures that the data define: the same ones in every replicate."""
        defined = ~np.isnan(self.value)
        count = defined.sum(axis=axis + 1)
        return self._each(lambda part: ratio(np.where(defined, part, 0).sum(axis=axis + 1), count))

    def macro(self, axis: int = 0) -> "Estimate":
        """Average over findings, such as terms or organs.

        One unseen patient makes up for the narrow replicates of one rare finding, but not for those of many.
        """
        patients = effective_patients(self.shares)
        # The replicates of n patients have (n - 1) / (n + 1) of the true variance.
        enough = np.maximum(patients, FEWEST_PATIENTS)
        widened = self.widened(np.sqrt((enough + 1) / (enough - 1)))
        # Those of one or two have next to none, so such a finding gets an unseen patient of its own.
        weight = np.random.default_rng(0).gamma(UNSEEN_PATIENTS, size=self.low.shape) * ~self._informed
        return widened._with_unseen(weight).mean(axis)

    def less(self, other: "Estimate") -> "Estimate":
        """Return the paired difference.

        Methods err on the same patients, so the unseen one differs as much as those seen suggest: by anything
        only if none of them does.
        """
        value, shares = self.value - other.value, (self.shares + other.shares) / 2
        low, high = self.low - other.high, self.high - other.low
        deviation = np.std(self.high - other.high, axis=0) * np.sqrt(effective_patients(shares))
        reach = np.where(deviation > _ROUNDING, UNSEEN_DEVIATIONS * deviation, np.inf)
        reached = np.fmin(value[0] - reach, low.min(axis=0)), np.fmax(value[0] + reach, high.max(axis=0))
        return Estimate(value, low, high, shares, np.clip(reached, *self.limits - other.limits[::-1]))

    def widened(self, factor: float | Floats) -> "Estimate":
        low, high = (self.value + factor * (end - self.value) for end in (self.low, self.high))
        return replace(self, low=low, high=high)

    def bounds(self) -> Floats:
        """Return (..., 3): the value and its interval, whose ends are NaN if too few patients inform it."""
        from scipy.special import gammaincinv

        value, (least, most), replicates = self.value[0], self.limits, len(self.low)
        if not value.size:
            return np.empty((*value.shape, 3))
        # The replicates are in random order, so even quantiles serve as draws of the unseen patient's weight.
        drawn = gammaincinv(UNSEEN_PATIENTS, (np.arange(replicates) + 0.5) / replicates)
        mixed = self._with_unseen(np.multiply.outer(drawn, np.ones(value.shape)))
        low = np.minimum(np.maximum(percentile_interval(mixed.low)[0], least), value)
        high = np.maximum(np.minimum(percentile_interval(mixed.high)[1], most), value)
        return np.stack([value, *np.where(self._informed & (least < most), [low, high], np.nan)], axis=-1)

    @property
    def _informed(self) -> NDArray[np.bool_]:
        return (self.shares > 0).sum(axis=0) >= FEWEST_PATIENTS

    def _with_unseen(self, weight: Floats) -> "Estimate":
        """Move each end towards its limit, as would a patient there with (replicates, ...) weight."""
        share, (least, most) = -np.expm1(-weight / effective_patients(self.shares)), self.limits
        low, high = self.low + share * (least - self.low), self.high + share * (most - self.high)
        return replace(self, low=low, high=high)

    def _each(self, change: Callable[[Floats], Floats]) -> "Estimate":
        return Estimate(*(change(getattr(self, field.name)) for field in fields(self)))


def estimate_means(
    totals: Floats, counts: Floats, patients: ArrayLike, weights: Floats, most: ArrayLike = 1
) -> Estimate:
    """Estimate sum(totals) / sum(counts), both (rows, ...), under (replicates, rows) bootstrap weights."""
    weights = with_data_first(weights)
    replicates = ratio(np.tensordot(weights, totals, 1), np.tensordot(weights, counts, 1))
    return Estimate.of(replicates, sum_by_patient(counts, patients), most)


def assumed_most(scores: Floats) -> Floats:
    """Return a limit for (rows, ...) distances or counts, which have none: twice the greatest seen."""
    return 2 * np.nan_to_num(scores).max(axis=0, initial=0)


def with_data_first(weights: Floats) -> Floats:
    return np.vstack([np.ones(weights.shape[1]), weights])


def sum_by_patient(values: ArrayLike, patients: ArrayLike) -> Floats:
    names, patient_of_row = np.unique(np.asarray(patients), return_inverse=True)
    values = np.asarray(values, float)
    sums = np.zeros((len(names), *values.shape[1:]))
    np.add.at(sums, patient_of_row, values)
    return sums


def shares_of(counts: Floats) -> Floats:
    return ratio(counts, counts.sum(axis=0))


def effective_patients(shares: Floats) -> Floats:
    """Return Kish's effective number: fewer than there are, if some patients have much larger shares."""
    return ratio(1, (shares**2).sum(axis=0))


def ratio(numerator: ArrayLike, denominator: ArrayLike) -> Floats:
    """Divide, with NaN where the denominator is 0."""
    return np.divide(numerator, np.where(np.greater(denominator, 0), denominator, np.nan))
