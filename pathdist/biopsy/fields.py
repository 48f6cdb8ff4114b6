"""Where to cut fields from a whole slide."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

MIN_TISSUE_SHARE = 0.02
GOLDEN_RATIO = (5**0.5 - 1) / 2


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
