"""From votes to one site for each organ: the layout chooses among the votes' connected components."""

import dataclasses
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from pathdist.organs.geometry import Box, Grid, clipped, origin, widened
from pathdist.organs.layout import Organs
from pathdist.organs.planning import Plan
from pathdist.organs.voting import Votes

CONNECTED = np.ones((3, 3, 3), bool)
# Shares of 255: what joins a component, and what a candidate must reach somewhere.
_JOINING_SHARE, _PEAK_SHARE = 25, 64
_CANDIDATES = 6
# A candidate takes in other components of at least this much of its own weight, while all fit within
# this multiple of the organ's largest extent in training.
_PIECE_WEIGHT, _EXTENT_SLACK = 0.1, 1.1
_EVIDENCE = 3.0


@dataclass(frozen=True)
class Site:
    """The box of a working image round one organ, from index ``start`` on.

    ``image`` is (channels, z, y, x). ``own`` and ``others`` are (z, y, x) shares of 255: the votes for this
    organ and for all the others. ``truth`` is the organ's mask, in training.
    """

    label: int
    start: NDArray[np.int64]
    image: NDArray[np.uint8]
    own: NDArray[np.uint8]
    others: NDArray[np.uint8]
    truth: NDArray[np.bool_] | None = None

    @property
    def box(self) -> Box:
        return tuple(slice(int(at), int(at) + n) for at, n in zip(self.start, self.own.shape, strict=True))

    def mirrored(self) -> "Site":
        truth = None if self.truth is None else self.truth[..., ::-1]
        flipped = self.image[..., ::-1], self.own[..., ::-1], self.others[..., ::-1]
        return Site(self.label, self.start, *flipped, truth)

    def with_truth(self, labels: NDArray[np.uint8]) -> "Site":
        return dataclasses.replace(self, truth=labels[self.box] == self.label)


def find_sites(votes: Votes, image: NDArray[np.uint8], grid: Grid, plan: Plan) -> list[Site]:
    """Return a site for each organ that has a candidate, in the order of their labels."""
    points = np.column_stack(np.unravel_index(votes.voxels, grid.shape))
    members, candidates, evidence = {}, {}, {}
    for organ in range(len(plan.organ_voxels)):
        voted = np.flatnonzero((votes.labels == organ + 1) & (votes.shares > _JOINING_SHARE))
        room = _EXTENT_SLACK * plan.layout.largest_extents[organ] / grid.spacing + plan.radius
        groups = [voted[group] for group in _candidates(points[voted], votes.shares[voted], room)]
        if groups:
            shares = [votes.shares[group] / 255 for group in groups]
            members[organ] = groups
            candidates[organ] = _measure_candidates([points[group] for group in groups], shares, grid)
            evidence[organ] = _EVIDENCE * np.log([np.square(share).sum() for share in shares])
    chosen = {organ: members[organ][i] for organ, i in plan.layout.choose(candidates, evidence).items()}
    sites = []
    for organ in sorted(chosen):
        box = widened(_bounds(points[chosen[organ]], grid.shape), 2 * plan.radius + plan.spatial, grid.shape)
        own, others = np.zeros((2, *grid.cropped(box).shape), np.uint8)
        for other, group in chosen.items():
            local = points[group] - origin(box)
            inside = ((local >= 0) & (local < own.shape)).all(axis=1)
            layer, at = own if other == organ else others, tuple(local[inside].T)
            layer[at] += np.minimum(votes.shares[group][inside], 255 - layer[at])
        sites.append(Site(organ + 1, origin(box), image[:, *box].copy(), own, others))
    return sites


def agreements(sites: list[Site], organs: int) -> NDArray[np.float64]:
    """Return (organs,): the mean share that a vote finds itself in. Unanimity is 1, and no site 0."""
    agreed = np.zeros(organs)
    for site in sites:
        agreed[site.label - 1] = np.average(site.own, weights=site.own) / 255
    return agreed


def _candidates(points: NDArray, shares: NDArray[np.uint8], room: NDArray) -> list[NDArray[np.bool_]]:
    """Each of the heaviest components, with the pieces that could belong to the same organ."""
    if not (shares >= _PEAK_SHARE).any():
        return []
    local = points - points.min(axis=0)
    voted = np.zeros(local.max(axis=0) + 1, bool)
    voted[tuple(local.T)] = True
    numbered, _ = ndimage.label(voted, CONNECTED)
    component = numbered[tuple(local.T)] - 1
    ends = np.array([[(s.start, s.stop) for s in box] for box in ndimage.find_objects(numbered)])
    weights = np.bincount(component, np.square(shares / 255))
    weights *= np.bincount(component, shares >= _PEAK_SHARE) > 0
    ranked = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
    groups = []
    for seed in ranked[:_CANDIDATES]:
        group = {seed}
        for piece in ranked[weights[ranked] >= _PIECE_WEIGHT * weights[seed]]:
            if (np.ptp(ends[[*group, piece]], axis=(0, 2)) <= room).all():
                group.add(piece)
        if group not in groups:
            groups.append(group)
    return [np.isin(component, list(group)) for group in groups]


def _measure_candidates(groups: list[NDArray], shares: list[NDArray], grid: Grid) -> Organs:
    boxes = [_bounds(points, grid.shape) for points in groups]
    centres = [np.average(points, axis=0, weights=w) for points, w in zip(groups, shares, strict=True)]
    return Organs(
        centres=grid.to_patient(centres)[:, ::-1],
        extents=np.array([grid.cropped(box).shape for box in boxes]) * grid.spacing,
        sizes=np.array([share.sum() for share in shares]) * grid.voxel_size,
        truncated=np.array([grid.cuts(box) for box in boxes]),
    )


def _bounds(points: NDArray, shape: tuple[int, ...]) -> Box:
    return clipped(points.min(axis=0), points.max(axis=0) + 1, shape)
