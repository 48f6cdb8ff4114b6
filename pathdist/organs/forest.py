"""The neighbourhood approximation forest as a scikit-learn estimator."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from pathdist.organs.distances import Distance
from pathdist.organs.settings import ForestSettings
from pathdist.organs.trees import grow_tree, join_trees, tree_data
from pathdist.settings import Array, RandomState, require

_DEFAULT = ForestSettings()


@dataclass(kw_only=True, eq=False, repr=False)
class NeighbourhoodForest(RegressorMixin, BaseEstimator):
    """Find a sample's neighbours under a distance that can be measured only between training samples.

    Parameters
    ----------
    trees
        Trees in the forest.
    tree_features
        Features that one tree may use.
    candidates
        Features tried at each node.
    depth
        Most splits between the root and a leaf.
    leaf
        Fewest training samples in a leaf.
    bins
        Quantiles of each feature between which a node may split.
    landmarks
        Training samples to which the distance of every other is measured.
    axes
        Axes kept of the embedding of those distances; none keeps them all.
    neighbours
        Training samples retrieved for a query.
    random_state
        A seed or a generator. The same seed gives the same fit.

    Attributes
    ----------
    targets_ : (samples, ...)
        The training ``y``, which `kneighbors` indexes.
    n_features_in_
        The features of a sample.

    References
    ----------
    Konukoglu and others, Medical Image Analysis 17(7), 2013.

    Examples
    --------
    The distance here is a difference in age, which a new sample does not have.

    >>> rng = np.random.default_rng(0)
    >>> age = rng.uniform(20, 80, 500)
    >>> X = np.column_stack([age + rng.normal(0, 1, 500), rng.normal(0, 100, 500)])
    >>> forest = NeighbourhoodForest(random_state=0).fit(X, age, distance="absolute")
    >>> distances, neighbours = forest.kneighbors([[50, 0]], n_neighbors=5)
    >>> bool(np.abs(age[neighbours] - 50).max() < 4)
    True
    """

    trees: int = _DEFAULT.trees
    tree_features: int = _DEFAULT.tree_features
    candidates: int = _DEFAULT.candidates
    depth: int = _DEFAULT.depth
    leaf: int = _DEFAULT.leaf
    bins: int = _DEFAULT.bins
    landmarks: int = _DEFAULT.landmarks
    axes: int | None = _DEFAULT.axes
    neighbours: int = _DEFAULT.neighbours
    random_state: RandomState = None

    def fit(self, X: ArrayLike, y: ArrayLike, distance: Distance = "absolute") -> Self:
        """Grow trees that keep samples together if their targets are close.

        Parameters
        ----------
        X : (samples, features)
            Finite numbers.
        y : (samples, ...)
            The targets, between whose rows the distance is measured.
        distance
            ``absolute``, ``euclidean``, ``squared``, ``hamming`` (the places that differ), ``dice``
            (1 - Dice of the labels other than 0), or a symmetric function of two rows of ``y``.

        Returns
        -------
        self
            The fitted forest.
        """
        settings = ForestSettings.of_estimator(self)
        rows = validate_data(self, X, dtype=np.float32)
        targets = Array("rows, ...", kinds=None).checked("fit", "y", y, {"rows": len(rows)}).copy()
        rng = np.random.default_rng(self.random_state)
        data = tree_data(rows.T, targets, distance, settings, rng)
        self.trees_ = join_trees([grow_tree(data, settings, rng) for _ in range(settings.trees)])
        self.targets_ = targets
        return self

    def kneighbors(self, X: ArrayLike, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """Find the training samples that share most leaves with each query.

        Where too few share any, the rest are the first other samples, at distance 1.

        Parameters
        ----------
        X : (queries, features)
            Finite numbers.
        n_neighbors
            How many; by default ``neighbours``.
        return_distance
            If false, return the indices alone.

        Returns
        -------
        distances : (queries, neighbours)
            The share of the trees in which the two do not share a leaf.
        indices : (queries, neighbours)
            Rows of the training data, nearest first.
        """
        check_is_fitted(self)
        count = min(self.neighbours, len(self.targets_)) if n_neighbors is None else n_neighbors
        allowed = isinstance(count, int | np.integer) and 1 <= count <= len(self.targets_)
        require(allowed, "kneighbors", "n_neighbors", f"be an integer from 1 to {len(self.targets_)}", count)
        leaves = self.trees_.leaves(validate_data(self, X, dtype=np.float32, order="C", reset=False))
        indices, shared = self.trees_.neighbours(leaves, count)
        for row in np.flatnonzero(indices[:, -1] < 0):
            empty = indices[row] < 0
            indices[row, empty] = np.setdiff1d(np.arange(count), indices[row])[: empty.sum()]
        return (1 - shared / len(self.trees_.roots), indices) if return_distance else indices

    def predict(self, X: ArrayLike) -> NDArray[np.float64]:
        """Estimate the targets.

        Parameters
        ----------
        X : (queries, features)
            Finite numbers.

        Returns
        -------
        (queries, ...)
            The mean ``y`` of each query's neighbours, weighted by the leaves that they share.
        """
        distances, indices = self.kneighbors(X)
        weights = (1 - distances) / (1 - distances).sum(axis=1, keepdims=True)
        return np.einsum("qn,qn...->q...", weights, self.targets_[indices])
