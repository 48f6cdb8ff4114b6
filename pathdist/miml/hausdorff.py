"""Hausdorff distances between bags."""

from dataclasses import replace

import numpy as np

from pathdist.miml.bags import Bags, Floats
from pathdist.miml.views import SAMPLE_INSTANCES, Scaling, principal_axes

DIMENSIONS = 64
ROWS_AT_ONCE = 32


def leading_axes(bags: Bags, rng: np.random.Generator) -> Scaling:
    """Standardise, and keep the leading principal axes: all pairs of instances are too many for more."""
    sample = bags.take(bags.sample(SAMPLE_INSTANCES, rng)).instances
    scaling = Scaling.fit(sample)
    return replace(scaling, rotation=principal_axes(scaling(sample))[1][:, -DIMENSIONS:])


def scaled(bags: Bags, scaling: Scaling) -> Bags:
    """Scale in double precision, so that the result does not depend on which bags come together."""
    parts = [scaling(chunk.instances.astype(float)) for chunk in bags.chunks()]
    return Bags(np.concatenate(parts, dtype=np.float32), bags.starts)


def hausdorff(bags: Bags, others: Bags, *, average: bool) -> Floats:
    """Return (bags, others): the mean, or else the greatest, distance of an instance from the other bag.

    The mean is over the instances of both bags, as in the paper's equation 2.
    """
    # |a - b|^2 = [a, |a|^2, 1] . [-2b, 1, |b|^2]
    right = np.ascontiguousarray(_extended(others.instances, -2, 1).T)
    distances = np.empty((len(bags), len(others)), np.float32)
    gather = np.add if average else np.maximum
    for row, bag in enumerate(bags.split(_extended(bags.instances, 1, 0))):
        outward, inward = np.zeros(len(others), np.float32), np.full(right.shape[1], np.inf, np.float32)
        for first in range(0, len(bag), ROWS_AT_ONCE):
            squares = bag[first : first + ROWS_AT_ONCE] @ right
            np.minimum(inward, squares.min(axis=0), out=inward)
            nearest = np.minimum.reduceat(squares, others.starts[:-1], axis=1)
            gather(outward, gather.reduce(np.sqrt(nearest.clip(0))), out=outward)
        total = gather(outward, others.reduce(gather, np.sqrt(inward.clip(0))))
        distances[row] = total / (len(bag) + others.sizes) if average else total
    return distances


def _extended(points: Floats, factor: int, norm_column: int) -> Floats:
    tail = np.ones((len(points), 2), points.dtype)
    tail[:, norm_column] = np.einsum("if,if->i", points, points)
    return np.hstack([factor * points, tail])
