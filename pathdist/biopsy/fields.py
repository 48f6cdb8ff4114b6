"""Where to cut fields from a whole slide."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

MIN_TISSUE_SHARE = 0.02
GOLDEN_RATIO = (5**0.5 - 1) / 2


def tissue_fields(mask: NDArray[np.bool_], size: Sequence[int], field: Sequence[int]) -> NDArray[np.int64]:
    """Return (fields, 4): left, top, right and bottom of the fields of a grid that touch tissue.

    ``mask`` shows the slide's tissue at any resolution. ``size`` and ``field`` are (height, width) in the
    slide's own pixels. The grid is centred, and may overhang. However many of the first fields are taken,
    they are spread over all the tissue.
    """
    starts = []
    for length, step in zip(size, field, strict=True):
        count = -(-length // step)
        starts.append(np.arange(count) * step - (count * step - length) // 2)
    tissue, area = mask.astype(np.float32), np.ones(mask.shape, np.float32)
    for axis in (0, 1):
        edges = starts[axis].clip(0) * mask.shape[axis] // size[axis]
        tissue, area = (np.add.reduceat(values, edges, axis=axis) for values in (tissue, area))
    rows, columns = np.nonzero(tissue >= MIN_TISSUE_SHARE * area)
    top, left = starts[0][rows], starts[1][columns]
    boxes = np.column_stack([left, top, left + field[1], top + field[0]])
    return boxes[np.argsort(np.arange(len(boxes)) * GOLDEN_RATIO % 1)]
