"""Retrieve each query's neighbours, match them by cross-correlation, and let the best vote."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pathdist.organs._features import descend_probing
from pathdist.organs._voting import best_matches, paste_labels
from pathdist.organs.features import SMOOTHING_REACH, image_channels, smooth_stack
from pathdist.organs.geometry import Box, clipped, origin, widened
from pathdist.organs.patches import Patches, shifts
from pathdist.organs.planning import BODY_GREY, Plan
from pathdist.organs.trees import Trees, join_trees

# A query votes for background, unmatched, if its leaves hold less organ than this share of a patch (or of
# the smallest organ). Most queries are dropped after a few trees, by a limit that much lower.
_LIVE_SHARE = 0.02
_FIRST_TREES, _FIRST_LIMIT = 4, 0.25
_BLOCK_COUNTS = 80_000_000


@dataclass(frozen=True)
class PatchForest:
    """A forest over ``patches``; ``organ_share`` is (nodes,): how much of their patches is organ."""

    plan: Plan
    trees: Trees
    patches: Patches
    organ_share: NDArray[np.float32]


@dataclass(frozen=True)
class Votes:
    """Every vote above zero: flat indices of working ``voxels``, their ``labels``, and ``shares`` of 255."""

    voxels: NDArray[np.int64]
    labels: NDArray[np.uint8]
    shares: NDArray[np.uint8]


def patch_forest(plan: Plan, patches: Patches, trees: Sequence[Trees]) -> PatchForest:
    """Gather the trees grown on ``patches``."""
    forest = join_trees(trees)
    organ_share = (patches.centre_labels(plan) > 0).mean(axis=(1, 2, 3))
    return PatchForest(plan, forest, patches, forest.node_means(organ_share).astype(np.float32))


def blocks(shape: Sequence[int], plan: Plan) -> list[Box]:
    """Cut a working volume into nearly cubic blocks, which are smaller if there are many organs."""
    counts = np.ones(3, int)
    limit = min(plan.settings.vote.block_voxels, _BLOCK_COUNTS // len(plan.organ_voxels))
    while np.ceil(shape / counts).prod() > limit:
        counts[np.argmax(shape / counts)] += 1
    edges = [np.linspace(0, shape[axis], counts[axis] + 1).astype(int).tolist() for axis in range(3)]
    return list(itertools.product(*(list(itertools.starmap(slice, itertools.pairwise(e))) for e in edges)))


def vote(forest: PatchForest, image: NDArray[np.uint8]) -> Votes:
    """Vote on a whole (channels, z, y, x) working image, block by block."""
    return join_votes([vote_block(forest, image, box) for box in blocks(image.shape[1:], forest.plan)])


def join_votes(by_block: Sequence[Votes]) -> Votes:
    """Gather the votes of a volume's blocks, in an order that does not depend on the blocks."""
    voxels = np.concatenate([votes.voxels for votes in by_block])
    labels = np.concatenate([votes.labels for votes in by_block])
    order = np.lexsort((voxels, labels))
    return Votes(voxels[order], labels[order], np.concatenate([votes.shares for votes in by_block])[order])


def vote_block(forest: PatchForest, image: NDArray[np.uint8], block: Box) -> Votes:
    """Return the votes within ``block``, which depend only on the image within a halo round it."""
    plan, shape = forest.plan, image.shape[1:]
    settings, width = plan.settings.vote, 2 * plan.radius + 1
    stride = np.clip(settings.stride or plan.radius, 1, width)
    # Queries lie on one lattice for the whole volume, whatever the block.
    lattice = [np.arange((n - 1) % step // 2, n, step) for n, step in zip(shape, stride, strict=True)]
    reached = widened(block, plan.radius, shape)
    lattice = [at[(at >= side.start) & (at < side.stop)] for at, side in zip(lattice, reached, strict=True)]
    points = np.stack(np.meshgrid(*lattice, indexing="ij"), axis=-1).reshape(-1, 3)
    points, leaves = _live_queries(forest, image, points, reached)

    neighbours, _ = forest.trees.neighbours(leaves, plan.settings.forest.neighbours)
    patches, starts = forest.patches, shifts(plan)
    flat = np.ravel_multi_index(tuple(starts.T), patches.labels.shape[1:])
    windows = patches.images, patches.moments
    scores, shift = best_matches(image, points.astype(np.int32), plan.radius, neighbours, windows, flat)
    best = np.argsort(-scores, axis=1, kind="stable")[:, : settings.voters]
    query, rank = np.nonzero(np.take_along_axis(neighbours, best, axis=1) >= 0)
    voter = (query, best[query, rank])

    box = block
    if len(points):
        low = np.maximum(points.min(axis=0) - plan.radius, origin(block))
        box = clipped(low, points.max(axis=0) + plan.radius + 1, [side.stop for side in block])
    tallies = np.zeros((2, len(plan.organ_voxels), *(side.stop - side.start for side in box)), np.int32)
    corners = points[query] - plan.radius - origin(box)
    chosen, offsets = neighbours[voter], starts[shift[voter]]
    paste_labels(tallies, corners, width, chosen, offsets, (patches.labels, patches.known))
    counts, abstentions = tallies
    voted = np.unravel_index(np.flatnonzero(counts != 0), counts.shape)
    at = [index + side.start for index, side in zip(voted[1:], box, strict=True)]
    # Queries that were not matched count too: they vote for background.
    covering = [
        np.searchsorted(queries, np.arange(n) + r, "right") - np.searchsorted(queries, np.arange(n) - r)
        for queries, n, r in zip(lattice, shape, plan.radius, strict=True)
    ]
    queries = covering[0][at[0]] * covering[1][at[1]] * covering[2][at[2]]
    ballots = best.shape[1] * queries - abstentions[voted]
    shares = (255 * counts[voted] + ballots // 2) // ballots
    return Votes(np.ravel_multi_index(at, shape), (voted[0] + 1).astype(np.uint8), shares.astype(np.uint8))


def _live_queries(
    forest: PatchForest, image: NDArray[np.uint8], points: NDArray[np.int64], within: Box
) -> tuple[NDArray[np.int64], NDArray[np.int32]]:
    """Return the queries that may see an organ, and their (queries, trees) leaves."""
    plan, trees = forest.plan, forest.trees
    reach = np.abs(plan.probes.reshape(-1, 4)[:, 1:]).max(axis=0)
    halo = widened(within, reach + SMOOTHING_REACH, image.shape[1:])
    stack = smooth_stack(image_channels(image[:, *halo]))
    local = (points - origin(halo)).astype(np.int32)
    if plan.kind == "ct":
        # Smoothed, so that the air in a lung or the trachea, which may be an organ, is not left out.
        local = local[stack[-1][tuple(local.T)] > 32 * BODY_GREY // 8]
    limit = _LIVE_SHARE * min(1, plan.organ_voxels.min() / np.prod(2 * plan.radius + 1))
    leaves = np.empty((len(local), 0), np.int32)
    first, rest = np.split(trees.roots, [_FIRST_TREES])
    for roots, share in ((first, _FIRST_LIMIT * limit), (rest, limit)):
        more = descend_probing(stack, plan.probes, local, roots, trees.splits, trees.thresholds)
        leaves = np.hstack([leaves, more])
        live = forest.organ_share[leaves].mean(axis=1) >= share
        local, leaves = local[live], leaves[live]
    return local + origin(halo), leaves
