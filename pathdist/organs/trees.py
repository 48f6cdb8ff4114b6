"""Trees that keep samples together if they are close under an embedded distance (Konukoglu et al., 2013).

With C(A) the mean distance between members of A, a node takes the split of largest gain
G = C(S) - nL/n C(L) - nR/n C(R), and stays a leaf if none is positive.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from pathdist.organs import _trees
from pathdist.organs.distances import Distance, Embedding, embed
from pathdist.organs.settings import ForestSettings

_QUANTILE_SAMPLES = 2048


@dataclass(frozen=True)
class TreeData:
    """What every tree reads: (features, samples) ``bins``, their (features, bins - 1) upper ``edges``."""

    bins: NDArray[np.uint8]
    edges: NDArray[np.float32]
    embedding: Embedding


@dataclass(frozen=True)
class Trees:
    """One tree or several, with their nodes numbered throughout.

    ``splits`` is (nodes, 2): the feature, or -1 at a leaf, and the left child. A value above the node's
    threshold goes to the node after that child. ``spans`` is (nodes, 2): where the node's training samples
    start and stop in ``members``.
    """

    roots: NDArray[np.int32]
    splits: NDArray[np.int32]
    thresholds: NDArray[np.float32]
    spans: NDArray[np.int32]
    members: NDArray[np.int32]

    def leaves(self, rows: NDArray) -> NDArray[np.int32]:
        """Return the (rows, trees) leaves that (rows, features) reach."""
        return _trees.descend(rows, self.roots, self.splits, self.thresholds)

    def neighbours(
        self, leaves: NDArray[np.int32], count: int
    ) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
        """Return the (queries, count) samples that share most ``leaves``, and how many; -1 and 0 fill up."""
        found, shared = np.full((len(leaves), count), -1, np.int32), np.zeros((len(leaves), count), np.int32)
        scratch = np.zeros(self.members.max() + 1)
        _trees.rank_neighbours(leaves, self.spans, self.members, scratch, found, shared)
        return found, shared

    def node_means(self, values: NDArray) -> NDArray[np.float64]:
        """Return (nodes,): the mean of (samples,) ``values`` over each node's training samples."""
        running = np.concatenate([[0], np.cumsum(values[self.members], dtype=np.float64)])
        starts, stops = self.spans.T
        return (running[stops] - running[starts]) / (stops - starts)


def tree_data(
    features: NDArray, targets: NDArray, distance: Distance, settings: ForestSettings, rng: Generator
) -> TreeData:
    """Bin (features, samples) ``features`` and embed the distances between (samples, ...) ``targets``."""
    drawn = np.sort(rng.permutation(features.shape[1])[:_QUANTILE_SAMPLES])
    ordered = np.sort(features.take(drawn, axis=1).astype(np.float32), axis=1)
    edges = np.ascontiguousarray(ordered[:, np.arange(1, settings.bins) * (len(drawn) - 1) // settings.bins])
    # A rare low value would otherwise share the first bin with a common one, and never be split off.
    edges[:, 0] = np.where(edges[:, 0] == edges[:, min(1, settings.bins - 2)], ordered[:, 0], edges[:, 0])
    bins = _trees.count_edges_below(np.ascontiguousarray(features), edges.astype(features.dtype))
    embedding = embed(targets, distance, landmarks=settings.landmarks, axes=settings.axes, rng=rng)
    return TreeData(bins, edges, embedding)


def grow_tree(
    data: TreeData, settings: ForestSettings, rng: Generator, samples: NDArray[np.intp] | None = None
) -> Trees:
    """Grow one tree on ``samples``, or on all, and a random subset of the features."""
    features, count = data.bins.shape
    allowed = rng.permutation(features)[: settings.tree_features].astype(np.int32)
    members = rng.permutation(count if samples is None else samples).astype(np.int32)
    limits, seed = (settings.candidates, settings.depth, settings.leaf), int(rng.integers(2**31))
    coordinates, signs = data.embedding.coordinates, data.embedding.signs
    scratch = np.zeros((settings.bins + 1, len(signs)), np.float32), np.zeros(settings.bins, np.int32)
    nodes = _trees.grow(data.bins, (coordinates, signs), allowed, members, limits, scratch, seed)
    splits, thresholds = np.ascontiguousarray(nodes[:, [0, 2]]), data.edges[nodes[:, 0], nodes[:, 1]]
    return Trees(np.zeros(1, np.int32), splits, thresholds, nodes[:, 3:5].copy(), members)


def join_trees(trees: Sequence[Trees]) -> Trees:
    """Gather trees grown on the same samples into a forest."""
    nodes = np.cumsum([0, *(len(tree.splits) for tree in trees)])
    places = np.cumsum([0, *(len(tree.members) for tree in trees)])
    roots = np.concatenate([tree.roots + nodes[i] for i, tree in enumerate(trees)], dtype=np.int32)
    splits = np.vstack([np.add(tree.splits, [0, nodes[i]]) for i, tree in enumerate(trees)], dtype=np.int32)
    spans = np.concatenate([tree.spans + places[i] for i, tree in enumerate(trees)], dtype=np.int32)
    thresholds = np.concatenate([tree.thresholds for tree in trees])
    return Trees(roots, splits, thresholds, spans, np.concatenate([tree.members for tree in trees]))
