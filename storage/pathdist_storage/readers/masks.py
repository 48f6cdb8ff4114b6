"""The masks that go with scans: label maps, Slicer's segmentations, and DICOM structures."""

import io
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from pathdist.errors import CaseError
from pathdist.organs import Scan
from pathdist_storage.readers import dicom, pictures, structures
from pathdist_storage.readers.names import ClassNames, class_values
from pathdist_storage.readers.volume_files import MAGIC_BYTES, is_volume_file, open_volume
from pathdist_storage.readers.volumes import VolumeHeader
from pathdist_storage.sources import locations
from pathdist_storage.sources.source import reason_for

MAX_LABEL = 2**16 - 1

# A mask is on the scan's grid if none of its voxels is further than this, in voxels, from one of the scan's.
_SAME_GRID = 0.25


def volume_mask(data: bytes, scan: VolumeHeader, classes: ClassNames) -> NDArray[Any]:
    """Return a mask's values on a scan's own grid.

    A label map may have its axes in another order or cover only part of the scan. Of a file that names
    its structures, those in ``classes`` are drawn, with the classes' values.
    """
    with _about_mask():
        header = _label_map_header(io.BytesIO(data))
        if header is None:
            return structures.read_structures(data, scan, classes)
        wanted, offset = _segment_values(header, classes), _offset(header, scan)
        values = _whole_numbers(header.read())
        return _placed(_drawn(values, header, wanted) if wanted else values, offset, header, scan)


def picture_mask(data: bytes, shape: Sequence[int]) -> NDArray[Any]:
    """Return the values of the label map of a 2D image of this (rows, columns) shape."""
    with _about_mask():
        _check_picture(io.BytesIO(data), shape)
        return picture_labels(data)


def picture_labels(data: bytes) -> NDArray[Any]:
    """Return the (rows, columns) values of a 2D label map. A palette only colours them, and is ignored."""
    if _lossless_info(io.BytesIO(data)).mode == "P":
        return pictures.palette_indices(data)
    return _whole_numbers(pictures.decode_grey(data))


def inspect_mask(location: str, scan: VolumeHeader | pictures.ImageInfo, classes: ClassNames) -> None:
    """Read only a mask's header, and raise what it shows that reading the mask would."""
    with _about_mask(), locations.open_file(location) as file:
        if isinstance(scan, pictures.ImageInfo):
            _check_picture(file, (scan.height, scan.width))
        elif header := _label_map_header(file):
            _segment_values(header, classes)
            _offset(header, scan)
        else:
            structures.check_structures(file, scan, classes)


@contextmanager
def _about_mask() -> Iterator[None]:
    """A case with a sound scan and an unusable mask has failed, and is not merely skipped."""
    try:
        yield
    except (CaseError, OSError) as error:
        raise CaseError(f"mask: {reason_for(error) if isinstance(error, OSError) else error}") from None


def _label_map_header(file: BinaryIO) -> VolumeHeader | None:
    """Return None for DICOM structures."""
    start = file.read(MAGIC_BYTES)
    file.seek(0)
    if is_volume_file(start):
        return open_volume(file)
    if not dicom.is_dicom(start):
        raise CaseError("unsupported: a volume's mask must be NIfTI, NRRD, RTSTRUCT or DICOM SEG")
    return None


def _segment_values(mask: VolumeHeader, classes: ClassNames) -> dict[int, int]:
    """Return the class of each of the header's segments that has one, or nothing if values are classes.

    Slicer numbers segments in the order that they were drawn, from 1 in each layer, so names come first.
    """
    if any(segment.name.organ for segment in mask.segments) or (mask.segments and mask.layers > 1):
        return class_values({index: segment.name for index, segment in enumerate(mask.segments)}, classes)
    if mask.layers > 1:
        raise CaseError(
            f"it has {mask.layers} layers, and its header does not name their segments; "
            "save it from Slicer as .seg.nrrd, or merge the layers into one label map"
        )
    return {}


def _drawn(values: NDArray[Any], mask: VolumeHeader, wanted: dict[int, int]) -> NDArray[Any]:
    layers, voxels = values.reshape(mask.layers, *mask.shape), defaultdict(list)
    for index, value in wanted.items():
        segment = mask.segments[index]
        voxels[value].append(np.flatnonzero(layers[segment.layer] == segment.value))
    return structures.smaller_on_top(voxels, mask.shape)


def _lossless_info(file: BinaryIO) -> pictures.ImageInfo:
    info = pictures.inspect_image(file)
    if info.format == "JPEG":
        raise CaseError("unsupported: JPEG changes the values of a label map; save it as PNG")
    return info


def _check_picture(file: BinaryIO, shape: Sequence[int]) -> None:
    info = _lossless_info(file)
    if (info.height, info.width) != tuple(shape):
        raise CaseError(f"it is {info.width} x {info.height} pixels, and the image {shape[1]} x {shape[0]}")


def _offset(mask: VolumeHeader, scan: VolumeHeader) -> NDArray[np.int64]:
    """Return where the upright mask starts in the upright scan, or refuse one on another grid."""
    own, target = (Scan(np.broadcast_to(0, h.shape), h.affine).grid for h in (mask, scan))
    mapping = np.linalg.solve(target.affine, own.affine)
    offset = np.rint(mapping[:3, 3]).astype(np.int64)
    drift = np.abs(mapping[:3, :3] - np.eye(3)) @ own.shape + np.abs(mapping[:3, 3] - offset)
    if drift.max() > _SAME_GRID or (offset >= target.shape).any() or (offset + own.shape <= 0).any():
        grids = [
            f"{' x '.join(map(str, grid.shape[::-1]))} voxels of {grid.spacing[::-1].round(2).tolist()} mm "
            f"from {grid.affine[:3, 3].round(1).tolist()}"
            for grid in (own, target)
        ]
        raise CaseError(f"it is not on the scan's grid: {grids[0]}, against {grids[1]}; resample it")
    return offset


def _placed(
    values: NDArray[Any], offset: NDArray[np.int64], mask: VolumeHeader, scan: VolumeHeader
) -> NDArray[Any]:
    upright = Scan(values, mask.affine).upright(values)
    placed = np.zeros(scan.shape, values.dtype, order="F")
    view = Scan(placed, scan.affine).upright(placed)
    low, high = np.maximum(offset, 0), np.minimum(offset + upright.shape, view.shape)
    view[*map(slice, low, high)] = upright[*map(slice, low - offset, high - offset)]
    if lost := np.count_nonzero(values) - np.count_nonzero(placed):
        raise CaseError(f"{lost:,} of its labelled voxels lie outside the scan; is it this scan's mask?")
    return placed


def _whole_numbers(values: NDArray[Any]) -> NDArray[Any]:
    low, high = values.min(), values.max()
    if not 0 <= low <= high <= MAX_LABEL:
        raise CaseError(f"its values run from {low} to {high}; labels are from 0 to {MAX_LABEL}")
    whole = np.rint(values) if values.dtype.kind == "f" else values
    if whole is not values and np.abs(whole - values).max() > 0.01:
        raise CaseError("its values are not whole numbers, so it is not a label map")
    return whole.astype(np.uint8 if high < 256 else np.uint16, copy=False)
