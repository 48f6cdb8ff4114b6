"""Redraw an organ's edge with boosted trees that see the image beside the votes.

They learn from votes that the forest cast on scans it had not seen, so they correct its real mistakes.
Each organ has its own, trained only on the scans in which it was contoured.
"""

import dataclasses
import itertools
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from pathdist.classifiers.trees import BoostedTrees, boost_trees
from pathdist.organs._features import smooth
from pathdist.organs.features import FULL_SCALE, draw_probes, image_channels, measure, smooth_stack
from pathdist.organs.planning import Plan
from pathdist.organs.sites import CONNECTED, Site

# After the image's own channels: its gradient, two windows on the organ's grey, the organ's share of each
# grey or colour, and the votes. Each has a weight in the draw of the random features.
_DERIVED = {"gradient": 1, "window": 3, "likeness": 1, "appearance": 1, "others": 1, "own": 2}
# Voxels are redrawn where the smoothed votes are above this, and not all but unanimous.
_BAND = 0.04
_FEWEST_VOXELS = 100
_ALL_VOXELS, _ORGAN_VOXELS = 350_000, (30_000, 150_000)
_VOXELS_AT_ONCE = 2048
# Most voxels are settled after the first trees, and are spared the rest.
_FIRST_TREES, _SURE_LOGIT = 32, 3.2
# The trees' weight against the votes, and a gain: Dice is highest if borderline voxels count as organ.
_TRUST, _GAIN = 0.75, 1.1
_SMALLEST_PIECE = 0.1
# Contouring habits differ more between patients than voxels do within one, so the trees are held back.
_BOOSTING = {
    "learning_rate": 0.08,
    "extra_trees": True,
    "feature_fraction": 0.07,
    "min_data_in_leaf": 50,
    "lambda_l2": 10,
    "max_bin": 31,
    "bin_construct_sample_cnt": 5000,
    "enable_bundle": False,
}


@dataclass(frozen=True)
class Refiner:
    """One organ's trees, over ``probes`` and the voxel's place in the organ."""

    probes: NDArray[np.int32]
    trees: BoostedTrees

    def probabilities(self, site: Site) -> NDArray[np.float32]:
        """Return the (z, y, x) probability of the organ."""
        stack, points, places = _surroundings(site)
        probability = np.divide(site.own, 255, dtype=np.float32)
        halves = np.split(self.trees.roots, [_FIRST_TREES])
        first, rest = (dataclasses.replace(self.trees, roots=roots) for roots in halves)
        for start in range(0, len(points), _VOXELS_AT_ONCE):
            some = slice(start, start + _VOXELS_AT_ONCE)
            columns = _columns(stack, self.probes, points[some], places[some])
            logits = first.logits(columns.T)
            unsure = np.abs(logits) < _SURE_LOGIT
            logits[unsure] += rest.logits(columns.compress(unsure, axis=1).T)
            probability[tuple(points[some].T)] = 0.5 + 0.5 * np.tanh(logits / 2)
        return probability


def fit_refiner(
    label: int, out_of_fold: Iterable[list[Site]], plan: Plan, rng: np.random.Generator
) -> Refiner | None:
    """Fit one organ's trees from each scan's out-of-fold sites, or return None if there is too little."""
    settings = plan.settings.refine
    probes = _draw_probes(plan, rng)
    sources = [label] if plan.mirror is None else [label, plan.mirror[label]]
    voxels = settings.voxels or np.clip(_ALL_VOXELS / len(plan.organ_voxels), *_ORGAN_VOXELS)
    share = voxels / sum(plan.organ_scans[source - 1] for source in sources)
    rows, truths = [], []
    for sites in out_of_fold:
        views = [site for site in sites if site.label == label]
        if plan.mirror is not None:
            views += [site.mirrored() for site in sites if site.label == plan.mirror[label]]
        for site in views:
            assert site.truth is not None
            stack, points, places = _surroundings(site)
            drawn = np.sort(rng.permutation(len(points))[: int(np.ceil(share))])
            rows.append(_columns(stack, probes, points[drawn], places[drawn]).T)
            truths.append(site.truth[tuple(points[drawn].T)])
    inside = sum(truth.sum() for truth in truths)
    if min(inside, sum(map(len, truths)) - inside) < _FEWEST_VOXELS:
        return None
    features, seed = np.concatenate(rows, dtype=np.float32), int(rng.integers(2**31))
    options = {"num_leaves": settings.leaves, **_BOOSTING}
    trees = boost_trees(features, np.concatenate(truths), rounds=settings.rounds, seed=seed, **options)
    return Refiner(probes, trees)


def redraw(site: Site, refiners: list[Refiner | None], plan: Plan) -> NDArray[np.float32]:
    """Return the organ's final (z, y, x) probabilities: votes and refiners combined, without specks."""
    probability = np.divide(site.own, 255, dtype=np.float32)
    opinions = []
    if refiner := refiners[site.label - 1]:
        opinions.append(refiner.probabilities(site))
    if plan.mirror is not None and (partner := refiners[plan.mirror[site.label] - 1]):
        opinions.append(partner.probabilities(site.mirrored())[..., ::-1])
    if opinions:
        probability = np.minimum(_GAIN * (_TRUST * np.mean(opinions, axis=0) + (1 - _TRUST) * probability), 1)
    pieces, count = ndimage.label(probability > 0.4, CONNECTED)
    if count > 1:
        sizes = np.bincount(pieces.ravel())
        probability[(sizes < _SMALLEST_PIECE * sizes[1:].max())[pieces] & (pieces > 0)] = 0
    return probability


def _levels(colours: int) -> int:
    return 5 if colours == 3 else 4


def _draw_probes(plan: Plan, rng: np.random.Generator) -> NDArray[np.int32]:
    """Every channel at the voxel, the neighbouring greys, slopes along each axis, then random ones."""
    colours = 3 if plan.kind == "image" else 1
    levels, weights = _levels(colours), [4] + [2] * (colours - 1) + list(_DERIVED.values())
    none, own = (-1, 0, 0, 0), (len(weights) - 1) * levels
    fixed: list[tuple[int, ...]] = [(channel, 0, 0, 0, *none) for channel in range(len(weights) * levels)]
    steps = itertools.product(*((-1, 0, 1) if spatial else (0,) for spatial in plan.spatial))
    fixed += [(0, *step, *none) for step in steps if any(step)]
    for axis in np.eye(3, dtype=int)[plan.spatial]:
        for channel, step in ((0, 1), (1, 1), (2, 2), (own + 1, 1), (own + 2, 2)):
            fixed.append((channel, *(step * axis), channel, *(-step * axis)))
    channels = np.repeat(np.arange(len(weights)), weights)
    drawn = draw_probes(plan.settings.refine.features, channels, 3 * plan.radius, rng, levels)
    return np.vstack([fixed, drawn], dtype=np.int32)


def _surroundings(site: Site) -> tuple[NDArray[np.int16], NDArray[np.intp], NDArray[np.float32]]:
    """Return the smoothed channels, the (voxels, 3) voxels to redraw, and their places in the organ."""
    colours = image_channels(site.image)
    grey, own = colours[0].astype(np.float32), site.own.astype(np.int16, order="C") * 32
    low, usual, high = np.percentile(grey[site.own > 0.6 * site.own.max()], [16, 50, 84]).astype(np.float32)
    scores = (grey - usual) / max((high - low) / 2, 64)
    slopes = [np.gradient(grey, axis=axis) for axis in range(3) if grey.shape[axis] > 1]
    derived = {
        "gradient": np.minimum(np.sqrt(sum(np.square(slope) for slope in slopes)) * (2 / FULL_SCALE), 1),
        "window": 0.5 + 0.5 * np.tanh(scores / 3),
        "likeness": 1 / np.square(1 + np.square(scores) / 8),
        "appearance": _appearance(site, own),
        "others": site.others / np.float32(255),
        "own": site.own / np.float32(255),
    }
    levels = _levels(len(colours))
    stack = smooth_stack([*colours, *((FULL_SCALE * derived[n]).astype(np.int16) for n in _DERIVED)], levels)
    band = (stack[-2] > _BAND * FULL_SCALE) | (site.own > 127)
    band &= stack[-1] < (1 - _BAND / 2) * FULL_SCALE
    points, voted = np.argwhere(band), np.argwhere(site.own)
    weights = np.square(site.own[site.own > 0], dtype=float)
    centre = np.average(voted, axis=0, weights=weights)
    scaled = (points - centre) / (np.sqrt(np.average((voted - centre) ** 2, axis=0, weights=weights)) + 0.5)
    places = [points - centre, scaled, np.linalg.norm(scaled, axis=1), grey[band] - usual]
    return stack, points, np.column_stack(places).astype(np.float32)


def _appearance(site: Site, own: NDArray[np.int16]) -> NDArray[np.float32]:
    """How much commoner each voxel's grey or colour is in the organ than round it, in this very scan."""
    if len(site.image) == 3:
        kinds = np.ravel_multi_index(tuple(site.image >> 5), (8, 8, 8))
    else:
        kinds = (site.image[0] >> 2).astype(np.intp)
    share, near = site.own / 255, smooth(smooth(smooth(own, 1), 2), 4) > 8
    inside, outside = (np.bincount(kinds.ravel(), w.ravel()) for w in (share**2, near * (1 - share) ** 2))
    inside, outside = (inside + 0.5) / max(inside.sum(), 1), (outside + 0.5) / max(outside.sum(), 1)
    return (inside / (inside + outside)).astype(np.float32)[kinds]


def _columns(
    stack: NDArray[np.int16], probes: NDArray[np.int32], points: NDArray, places: NDArray
) -> NDArray:
    """Return what the trees see, as (features, voxels)."""
    return np.vstack([measure(stack, probes, points), places.T], dtype=np.float32)
