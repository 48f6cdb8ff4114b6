"""Single linkage as the threshold falls. Spots come best first, so a link appears with its weaker end."""

import numpy as np
from numpy.typing import NDArray

from pathdist._numba import kernel

MEMBERS = 3
SQUARE_MM = 10.0
FLOOD = 50


@kernel()
def _root(parent: NDArray, spot: int) -> int:
    while parent[spot] != spot:
        parent[spot] = parent[parent[spot]]
        spot = parent[spot]
    return spot


@kernel()
def _next_link(xy: NDArray, spot: int, start: int, link: float) -> int:
    """Return the first spot from ``start`` that is linked to ``spot``: at the latest, itself."""
    x, y = xy[spot, 0], xy[spot, 1]
    for other in range(start, spot):
        if (xy[other, 0] - x) ** 2 + (xy[other, 1] - y) ** 2 < link * link:
            return other
    return spot


@kernel()
def founders_of(xy: NDArray, link: float) -> NDArray:
    """Return for each spot the spot with which its component first held a cluster, or len(xy)."""
    count = len(xy)
    parent, size, founder = np.arange(count), np.ones(count, np.int64), np.full(count, count)
    for spot in range(count):
        other = _next_link(xy, spot, 0, link)
        while other < spot:
            root = _root(parent, other)
            if root != spot:
                parent[root] = spot
                size[spot] += size[root]
                founder[spot] = min(founder[spot], founder[root])
            other = _next_link(xy, spot, other + 1, link)
        if size[spot] >= MEMBERS:
            founder[spot] = min(founder[spot], spot)
    for spot in range(count):
        founder[spot] = founder[_root(parent, spot)]
    return founder


@kernel()
def _charge(size: int, matches: int, needed: int) -> int:
    """Return how many false positives a component counts as."""
    return max(int(size >= MEMBERS and matches < needed), (size - matches) // FLOOD)


@kernel()
def _fit_a_square(xy: NDArray, spots: NDArray) -> bool:
    """Tell whether MEMBERS of the spots lie in one axis-parallel square."""
    for left in spots:
        for top in spots:
            inside = 0
            for spot in spots:
                across, down = xy[spot, 0] - xy[left, 0], xy[spot, 1] - xy[top, 1]
                inside += 0 <= across <= SQUARE_MM and 0 <= down <= SQUARE_MM
            if inside >= MEMBERS:
                return True
    return False


@kernel()
def sweep(
    xy: NDArray, scores: NDArray, matched: NDArray, truth: NDArray, truths: int, link: float, needed: int
) -> tuple[NDArray, NDArray]:
    """Return the score at which each truth is first hit, and the false positives once each spot is in.

    ``truth`` is the true cluster of each matched spot, else -1. Tied scores are one step, whose count
    stands at its last spot.
    """
    count = len(xy)
    parent, size, matches = np.arange(count), np.ones(count, np.int64), matched.astype(np.int64)
    hits, false_positives = np.full(truths, -np.inf), np.zeros(count, np.int64)
    pending, group = np.empty(count, np.int64), np.empty(count, np.int64)
    waiting, running, step_start = 0, 0, 0
    for spot in range(count):
        other = _next_link(xy, spot, 0, link)
        while other < spot:
            root = _root(parent, other)
            if root != spot:
                running -= _charge(size[root], matches[root], needed)
                parent[root] = spot
                size[spot] += size[root]
                matches[spot] += matches[root]
            other = _next_link(xy, spot, other + 1, link)
        running += _charge(size[spot], matches[spot], needed)
        if truth[spot] >= 0:
            pending[waiting] = spot
            waiting += 1
        if spot + 1 < count and scores[spot + 1] == scores[spot]:
            continue
        false_positives[spot] = running
        for first in pending[:waiting]:
            root = _root(parent, first)
            # A component's root is its newest spot, so an older root means that nothing changed.
            if root < step_start or hits[truth[first]] > -np.inf or size[root] - matches[root] >= FLOOD:
                continue
            members = 0
            for second in pending[:waiting]:
                if truth[second] == truth[first] and _root(parent, second) == root:
                    group[members] = second
                    members += 1
            if _fit_a_square(xy, group[:members]):
                hits[truth[first]] = scores[spot]
        step_start = spot + 1
    return hits, false_positives
