"""Pooling a pretrained network's feature maps over regions, tile by tile."""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from pathdist.biopsy.pixels import Image, resample_labels, resize

Network = Callable[[Image], Sequence[NDArray[np.float32]]]
"""Maps (tiles, side, side, 3) to feature maps, each (tiles, rows, columns, channels)."""

TILES_AT_ONCE = 16
SHRINK_TO_FIT = 0.85  # an image is shrunk this far if that saves a row and a column of tiles


def encode_regions(
    rgb: Image, label_map: Image, network: Network, *, side: int, max_tiles: int
) -> NDArray[np.float32]:
    """Return (regions, channels): each feature map's mean over each region, weighted by area."""
    rgb = resize(rgb, *tiled_shape(rgb.shape[0], rgb.shape[1], side, max_tiles))
    labels, regions = resample_labels(label_map, rgb.shape), int(label_map.max()) + 1
    corners = (np.linspace(0, length - side, math.ceil(length / side)).astype(int) for length in labels.shape)
    windows = [np.s_[top : top + side, left : left + side] for top, left in itertools.product(*corners)]
    # Tiles overlap where they do not divide the image; a pixel still counts once.
    cover = np.zeros(labels.shape, np.float32)
    for window in windows:
        cover[window] += 1
    sums, areas = [], np.bincount(labels.ravel(), minlength=regions)
    for first in range(0, len(windows), TILES_AT_ONCE):
        batch = windows[first : first + TILES_AT_ONCE]
        maps = network(np.stack([rgb[window] for window in batch]))
        for tile, window in enumerate(batch):
            pooled = [_sums(each[tile], labels[window], 1 / cover[window], regions) for each in maps]
            sums.append(np.hstack(pooled))
    return (np.sum(sums, axis=0) / np.maximum(areas, 1)[:, None]).astype(np.float32)


def tiled_shape(rows: int, columns: int, side: int, max_tiles: int) -> tuple[int, int]:
    """Return the size at which to tile an image. Both sides scale alike, and by as little as will do.

    >>> tiled_shape(256, 256, 224, 20), tiled_shape(1536, 2048, 224, 20), tiled_shape(1536, 2048, 224, 99)
    ((224, 224), (840, 1120), (1344, 1792))
    """

    def tiles(scale: float) -> int:
        return math.ceil(round(rows * scale) / side) * math.ceil(round(columns * scale) / side)

    least = side / min(rows, columns)
    exact = {count * side / length for length in (rows, columns) for count in range(1, length // side + 1)}
    scales = sorted({max(scale, least) for scale in (1, *exact)}, reverse=True)
    allowed = [scale for scale in scales if tiles(scale) <= max_tiles] or [least]
    scale = min([scale for scale in allowed if scale >= SHRINK_TO_FIT] or allowed[:1], key=tiles)
    return round(rows * scale), round(columns * scale)


def _sums(values: NDArray[np.float32], labels: Image, weights: NDArray, regions: int) -> NDArray[np.floating]:
    cells = values.shape[0] * values.shape[1]
    cell = resample_labels(np.arange(cells).reshape(values.shape[:2]), labels.shape)
    overlap = np.bincount((labels.astype(np.intp) * cells + cell).ravel(), weights.ravel(), regions * cells)
    return overlap.reshape(regions, cells) @ values.reshape(cells, -1)
