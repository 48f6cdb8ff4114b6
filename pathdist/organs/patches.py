"""Training patches: where they are drawn, and what is kept of each."""

import dataclasses
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import ndimage

from pathdist.organs.features import image_channels, measure, smooth_stack
from pathdist.organs.geometry import Scan, origin, widened
from pathdist.organs.planning import BODY_GREY, Plan, Truth

_INSIDE, _NEAR = 0.25, 0.5


@dataclass(frozen=True)
class Patches:
    """The search window round each patch: all of the training scans that a model keeps.

    ``images`` is (patches, channels, z, y, x) and ``labels`` (patches, z, y, x). ``known`` is
    (patches, labels): whether the patch's scan says where that label is. ``moments`` is
    (patches, shifts, 2): the mean of the patch at each shift, and its root sum of squares about that mean.
    """

    images: NDArray[np.uint8]
    labels: NDArray[np.uint8]
    known: NDArray[np.bool_]
    moments: NDArray[np.float32]

    def centre_labels(self, plan: Plan) -> NDArray[np.uint8]:
        """Return the (patches, z, y, x) label patches, without the search margin."""
        return self.labels[:, *map(slice, plan.search, plan.search + 2 * plan.radius + 1)]


def sample_patches(
    scan: Scan, truth: Truth, plan: Plan, rng: np.random.Generator
) -> tuple[Patches, NDArray[np.int16]]:
    """Draw one scan's share of the patches, and return them with their (features, patches) features."""
    views = plan.views(scan, truth)
    count = -(-plan.settings.patches.count // (plan.scans * len(views)))
    patches, features = [], []
    for image, labels, known in views:
        points = _draw_centres(image, labels, count, plan, rng)
        images = np.stack([_windows(channel, points, plan.radius + plan.search) for channel in image], axis=1)
        windows = _windows(labels, points, plan.radius + plan.search)
        patches.append(Patches(images, windows, np.tile(known, (len(points), 1)), _moments(images, plan)))
        features.append(measure(smooth_stack(image_channels(image)), plan.probes, points))
    return join_patches(patches), np.concatenate(features, axis=1)


def join_patches(sampled: Sequence[Patches]) -> Patches:
    """Put the patches of several scans one after another."""
    names = [field.name for field in dataclasses.fields(Patches)]
    return Patches(*(np.concatenate([getattr(one, name) for one in sampled]) for name in names))


def shifts(plan: Plan) -> NDArray[np.int64]:
    """Return (shifts, 3): where a patch may start in its window, from the middle outwards."""
    starts = np.array(list(itertools.product(*(range(2 * s + 1) for s in plan.search))))
    return starts[np.argsort(np.square(starts - plan.search).sum(axis=1), kind="stable")]


def _draw_centres(
    image: NDArray[np.uint8], labels: NDArray[np.uint8], count: int, plan: Plan, rng: np.random.Generator
) -> NDArray[np.intp]:
    """Every organ gets as many patches as any other, inside it and near it; the rest lie in the body."""
    boxes = {label: box for label, box in enumerate(ndimage.find_objects(labels), 1) if box}
    near_margin = plan.radius + plan.spatial
    drawn = []
    for label, tight in boxes.items():
        box = widened(tight, near_margin, labels.shape)
        inside = labels[box] == label
        near = ndimage.maximum_filter(inside, 2 * near_margin + 1) & ~inside
        for region, share in ((inside, _INSIDE), (near, _NEAR)):
            # Rounded at random, as a scan among thousands has less than one patch for each organ.
            wanted = int(share * count / len(boxes) + rng.random())
            drawn.append(_draw(region, wanted, rng) + origin(box))
    body = image[0] > BODY_GREY if plan.kind == "ct" else np.ones(labels.shape, bool)
    points = np.concatenate([*drawn, _draw(body, max(count - sum(map(len, drawn)), 0), rng)])
    return points[np.lexsort(points.T[::-1])]


def _draw(region: NDArray[np.bool_], count: int, rng: np.random.Generator) -> NDArray[np.intp]:
    voxels = np.flatnonzero(region)
    chosen = rng.choice(voxels, min(count, len(voxels)), replace=False)
    return np.column_stack(np.unravel_index(chosen, region.shape))


def _windows(
    volume: NDArray[np.uint8], points: NDArray[np.intp], half: NDArray[np.int64]
) -> NDArray[np.uint8]:
    padded = np.pad(volume, np.column_stack([half, half]), mode="edge")
    return sliding_window_view(padded, tuple(2 * half + 1))[tuple(points.T)]


def _moments(images: NDArray[np.uint8], plan: Plan) -> NDArray[np.float32]:
    masks = np.zeros((len(shifts(plan)), *images.shape[1:]))
    for mask, start in zip(masks, shifts(plan), strict=True):
        mask[:, *map(slice, start, start + 2 * plan.radius + 1)] = 1
    weights = masks.reshape(len(masks), -1).T
    flat, size = images.reshape(-1, len(weights)).astype(np.float64), masks[0].sum()
    sums, squares = flat @ weights, np.square(flat) @ weights
    return np.stack([sums / size, np.sqrt((size * squares - sums**2) / size)], axis=2, dtype=np.float32)
