"""Where to cut fields from a whole slide."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

MIN_TISSUE_SHARE = 0.02
GOLDEN_RATIO = (5**0.5 - 1) / 2


def field_size(
    size: ArrayLike, own_mpp: ArrayLike, shape: Sequence[int], mpp: float
) -> tuple[list[int], list[int]]:
    """Return a model's field, ``shape`` pixels of ``mpp``, in a slide's own pixels and as it is read."""
    field = np.rint(np.multiply(shape, mpp) / own_mpp).astype(int).clip(1, size)
    return field.tolist(), np.rint(field * own_mpp / mpp).astype(int).clip(1, shape).tolist()


def tissue_fields(mask: NDArray[np.bool_], size: Sequence[int], field: Sequence[int]) -> NDArray[np.int64]:
    """Return (fields, 4): left, top, right and bottom of the fields of a grid that touch tissue.

    ``mask`` shows the slide's tissue at any resolution. ``size`` and ``field``, which is no larger, are
    (height, width) in the slide's own pixels. Fields overlap a little where they do not divide the slide.
    However many of the first are taken, they are spread over all the tissue.
    """
    starts, tissue = [], mask.astype(np.float32)
    for axis, (length, step) in enumerate(zip(size, field, strict=True)):
        starts.append(np.linspace(0, length - step, -(-length // step)).round().astype(np.int64))
        cells = mask.shape[axis]
        spans = zip(starts[axis] * cells // length, -(-(starts[axis] + step) * cells // length), strict=True)
        tissue = np.stack([tissue.take(range(*span), axis).mean(axis) for span in spans], axis)
    rows, columns = np.nonzero(tissue >= MIN_TISSUE_SHARE)
    top, left = starts[0][rows], starts[1][columns]
    boxes = np.column_stack([left, top, left + field[1], top + field[0]])
    return boxes[np.argsort(np.arange(len(boxes)) * GOLDEN_RATIO % 1)]


def grid_cells(boxes: NDArray[np.integer]) -> NDArray[np.int64]:
    """Return (fields, 2): rows and columns, in which fields that touch are neighbours, and no others."""
    cells = []
    for first, last in ((1, 3), (0, 2)):
        starts, place = np.unique(boxes[:, first], return_inverse=True)
        is_gap = np.diff(starts) > boxes[0, last] - boxes[0, first]
        cells.append(np.append(0, (1 + is_gap).cumsum())[place])
    return np.column_stack(cells)


def own_areas(boxes: NDArray[np.integer]) -> NDArray[np.float64]:
    """Return each field's area in pixels, with what two of them share halved between them."""
    areas = np.ones(len(boxes))
    for first, last in ((1, 3), (0, 2)):
        starts, place = np.unique(boxes[:, first], return_inverse=True)
        side = boxes[0, last] - boxes[0, first]
        shared = np.pad((side - np.diff(starts)).clip(0) / 2, 1)
        areas *= (side - shared[:-1] - shared[1:])[place]
    return areas
