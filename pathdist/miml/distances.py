"""Distances between points, and k-means."""

import numpy as np

from pathdist.miml.bags import Bags, Floats, Indices

KMEANS_ROUNDS = 3


class Targets:
    """(targets, features), laid out so that |a - b|^2 = [a, |a|^2, 1] . [-2b, 1, |b|^2] is one product."""

    def __init__(self, points: Floats) -> None:
        ones = np.ones(len(points), points.dtype)
        self._operand = np.vstack([-2 * points.T, ones, np.vecdot(points, points)])

    def squared_distances(self, points: Floats) -> Floats:
        """Return (points, targets). Rounding may leave a value a little below 0."""
        extended = np.ones((len(points), points.shape[1] + 2), points.dtype)
        extended[:, :-2], extended[:, -2] = points, np.vecdot(points, points)
        return extended @ self._operand

    def nearest(self, points: Floats) -> Indices:
        return self.squared_distances(points).argmin(axis=1)


def kmeans(points: Floats, count: int, rng: np.random.Generator, rounds: int = KMEANS_ROUNDS) -> Floats:
    """Return centres after a few of Lloyd's rounds: at most ``count``, and the same on any thread count."""
    # SciPy's and scikit-learn's are no quicker on wide points, and keep or move a centre that has lost its
    # points. That would change the k-means regions, and so the answers, of saved models.
    centres = points[rng.permutation(len(points))[:count]]
    for _ in range(rounds if len(points) > count else 0):
        nearest = Targets(centres).nearest(points)
        sizes = np.bincount(nearest)
        clusters = Bags(points[nearest.argsort(kind="stable")], np.append(0, sizes[sizes > 0].cumsum()))
        centres = clusters.means(clusters.instances)
    return centres
