"""Hausdorff distances between bags."""

import numpy as np

from pathdist.miml.bags import Bags, Floats
from pathdist.miml.distances import Targets
from pathdist.miml.views import SAMPLE_INSTANCES, Scaling, principal_axes

DIMENSIONS = 64
ROWS_AT_ONCE = 32


def leading_axes(bags: Bags, rng: np.random.Generator) -> Scaling:
    """Standardise, and keep the leading principal axes: all pairs of instances are too many for more."""
    sample = bags.sample(SAMPLE_INSTANCES, rng).instances
    scaling = Scaling.fit(sample)
    return scaling.rotated(principal_axes(scaling(sample))[1][:, -DIMENSIONS:])


def scaled(bags: Bags, scaling: Scaling) -> Bags:
    return Bags(np.concatenate([scaling(chunk.instances) for chunk in bags.chunks()]), bags.starts)


class Hausdorff:
    """The mean, or else the greatest, distance of an instance from the other bag of a pair.

    The mean is over the instances of both bags, as in the paper's equation 2.
    """

    def __init__(self, others: Bags, *, average: bool) -> None:
        self._others, self._targets, self._average = others, Targets(others.instances), average

    def __call__(self, bags: Bags) -> Floats:
        """Return (bags, others)."""
        others, gather = self._others, np.add if self._average else np.maximum
        distances = np.empty((len(bags), len(others)), np.float32)
        for row, bag in enumerate(bags.split(bags.instances)):
            outward = np.zeros(len(others), np.float32)
            inward = np.full(len(others.instances), np.inf, np.float32)
            for first in range(0, len(bag), ROWS_AT_ONCE):
                squares = self._targets.squared_distances(bag[first : first + ROWS_AT_ONCE])
                np.minimum(inward, squares.min(axis=0), out=inward)
                nearest = np.minimum.reduceat(squares, others.starts[:-1], axis=1)
                gather(outward, gather.reduce(np.sqrt(nearest.clip(0))), out=outward)
            total = gather(outward, others.reduce(gather, np.sqrt(inward.clip(0))))
            distances[row] = total / (len(bag) + others.sizes) if self._average else total
        return distances
