"""Checking and resizing images and label maps, and finding the cells of a grid that a region owns."""

from collections.abc import Sequence
from typing import Annotated, TypeVar

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from pathdist.errors import RefusedError
from pathdist.settings import Array

Image = NDArray[np.uint8]
Picture = Annotated[Image, Array("rows, columns, ...")]
Label = TypeVar("Label", bound=np.generic)

PREVIEW_PIXELS = 200_000


def as_rgb(image: ArrayLike) -> Image:
    """Return an 8-bit grey or RGB image as contiguous (rows, columns, 3)."""
    image = np.asarray(image)
    if image.ndim == 2:
        image = np.dstack([image] * 3)
    if image.dtype != np.uint8 or image.shape[2:] != (3,) or not image.size:
        raise RefusedError(f"an image must be uint8 (rows, columns, 3), got {image.dtype} {image.shape}")
    return np.ascontiguousarray(image)


def halve(rgb: Image) -> Image:
    """Average 2 x 2 pixels. An odd last row or column is dropped, which keeps OpenCV on its fast path."""
    rows, columns = max(rgb.shape[0] // 2, 1), max(rgb.shape[1] // 2, 1)
    return resize(rgb[: 2 * rows, : 2 * columns], rows, columns)


def resize(rgb: Image, rows: int, columns: int) -> Image:
    method = cv2.INTER_AREA if rows <= rgb.shape[0] else cv2.INTER_CUBIC
    return np.asarray(cv2.resize(rgb, (columns, rows), interpolation=method), np.uint8)


def preview(rgb: Image, least_pixels: int = 0) -> Image:
    """Halve an image until it is small enough to show in a report, but not below ``least_pixels``."""
    while rgb.size // 3 > max(PREVIEW_PIXELS, 4 * least_pixels) and min(rgb.shape[:2]) > 1:
        rgb = halve(rgb)
    return rgb


def shrink_to_area(rgb: Image, pixels: int) -> Image:
    """Shrink an image to about ``pixels`` in area, keeping its shape. A smaller one is left as it is."""
    scale = min((pixels / (rgb.shape[0] * rgb.shape[1])) ** 0.5, 1)
    rows, columns = (max(round(scale * side), 1) for side in rgb.shape[:2])
    while rgb.shape[0] >= 2 * rows and rgb.shape[1] >= 2 * columns:
        rgb = halve(rgb)
    return resize(rgb, rows, columns)


def resample_labels(label_map: NDArray[Label], shape: Sequence[int]) -> NDArray[Label]:
    """Return the label under the centre of each cell of a (rows, columns) grid laid over the map."""
    rows, columns = (_cell_under(shape[axis], label_map.shape[axis]) for axis in (0, 1))
    return label_map.take(columns, axis=1).take(rows, axis=0)


def region_cells(label_map: Image, shape: Sequence[int]) -> tuple[NDArray[np.intp], ...]:
    """Return the flat cells of a (rows, columns) grid, sorted by region, and where each region starts.

    A cell belongs to the region under its centre. A region too thin to own any borrows those it touches.
    """
    owner = resample_labels(label_map, shape).ravel()
    cells = owner.argsort(kind="stable")
    regions = np.arange(int(label_map.max()) + 1, dtype=np.uint8)
    starts = np.append(owner.take(cells).searchsorted(regions), len(cells))
    for region in np.flatnonzero(np.diff(starts) == 0):
        rows, columns = (_cell_under(label_map.shape[axis], shape[axis]) for axis in (0, 1))
        touched = np.unique((rows[:, None] * shape[1] + columns)[label_map == region])
        cells = np.insert(cells, starts[region], touched)
        starts[region + 1 :] += len(touched)
    return cells, starts


def _cell_under(cells: int, other_cells: int) -> NDArray[np.intp]:
    return (2 * np.arange(cells) + 1) * other_cells // (2 * cells)
