"""The pixels that a DICOM header says are not part of the image."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

_AIR_HU = -1000


def blank_padding(values: NDArray[np.float32], stored: NDArray[Any], dataset: Dataset) -> None:
    """Make the padding in ``values`` look like empty space: air in CT, and otherwise the darkest pixel.

    Padding that is darker already stays so, except that it makes no other image go below zero.
    """
    padding = _padding(stored, dataset)
    if padding is None:
        return
    if dataset.get("Modality") == "CT":
        np.minimum(values, _AIR_HU, out=values, where=padding)
    else:
        darkest = 0 if padding.all() else values.min(where=~padding, initial=np.inf)
        np.clip(values, min(darkest, 0), darkest, out=values, where=padding)


def _padding(stored: NDArray[Any], dataset: Dataset) -> NDArray[np.bool_] | None:
    ends = [dataset.get(tag) for tag in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    if ends[0] is None:
        return None
    given = [_as_pixel(end, dataset, stored.flat[0]) for end in ends if end is not None]
    low, high = min(given), max(given)
    padding = (low <= stored) & (stored <= high)
    if not padding.any():
        return None
    if stored.min() < low and high < stored.max():
        # Against the standard, the image uses these values too, as when padding is 0 and so is water.
        return _reaching_the_edge(padding)
    return padding


def _as_pixel(value: int | bytes, dataset: Dataset, corner: int) -> int:
    """Writers confuse signed and unsigned here, so the bits are read as the pixels' are."""
    number = int.from_bytes(value, "little") if isinstance(value, bytes) else value
    span = 2**dataset.BitsStored
    lowest = -span // 2 if dataset.PixelRepresentation else 0
    wrapped = (number - lowest) % span + lowest
    # A value too wide for the stored bits marks nothing, unless the corner holds it, cut short.
    return wrapped if (wrapped - number) % 2**16 == 0 or wrapped == corner else number


def _reaching_the_edge(region: NDArray[np.bool_]) -> NDArray[np.bool_]:
    from scipy import ndimage

    edge = region.copy()
    edge[..., 1:-1, 1:-1] = False
    return ndimage.binary_propagation(edge, mask=region)
