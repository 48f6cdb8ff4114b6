"""Scans for organ segmentation in any of their formats, and the masks that go with them."""

import dataclasses
import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from pathdist.errors import CaseError
from pathdist.organs import Scan
from pathdist_storage.readers import dicom, pictures, structures
from pathdist_storage.readers.series import is_slice, open_series
from pathdist_storage.readers.volumes import VolumeHeader, encode_labels, is_volume_file, open_volume
from pathdist_storage.sources import locations
from pathdist_storage.sources.source import reason_for

VERSION = 1
SUFFIXES = (".nii", ".nii.gz", ".nrrd", *pictures.SUFFIXES)
MAX_LABEL = 2**16 - 1

_MAGIC_BYTES = 348
# A mask is on the scan's grid if none of its voxels is further than this, in voxels, from one of the scan's.
_SAME_GRID = 0.25


@dataclass(frozen=True)
class ReadScan:
    """A scan, and for a volume the header that its masks are checked against and written with."""

    scan: Scan
    header: VolumeHeader | None = None

    def encode_mask(self, labels: NDArray[Any]) -> bytes:
        """Return a label map of the scan's shape as .nii.gz, or as PNG for a 2D image."""
        return encode_labels(labels, self.header) if self.header else pictures.encode_png(labels)


def read_scan(files: Sequence[bytes], series: str = "") -> ReadScan:
    """Decode one NIfTI, NRRD or 2D image file, or the DICOM ``series`` among a folder's files."""
    if len(files) == 1 and is_volume_file(files[0]):
        header = open_volume(io.BytesIO(files[0]))
    elif len(files) == 1 and not dicom.is_dicom(files[0]):
        return ReadScan(Scan(pictures.decode_rgb(files[0])))
    else:
        header = open_series((dicom.read_dataset(data) for data in files if dicom.is_dicom(data)), series)
    values = header.read()
    values = values.astype(values.dtype.newbyteorder("="), copy=False)
    if values.dtype.kind == "f" and not np.isfinite([values.min(), values.max()]).all():
        # Tools that mask out the background write NaN there.
        finite = np.isfinite(values)
        if not finite.any():
            raise CaseError("unreadable: no voxel holds a number")
        values = np.where(finite, values, values[finite].min())
    # The header would otherwise keep the encoded voxels alive.
    return ReadScan(Scan(values, header.affine), dataclasses.replace(header, read=lambda: values))


def inspect_scan(files: Sequence[str], series: str = "") -> VolumeHeader | pictures.ImageInfo:
    """Read only the headers at these locations, and raise what they show that `read_scan` would."""
    datasets = []
    for location in files:
        with locations.open_file(location) as file:
            start = file.read(_MAGIC_BYTES)
            file.seek(0)
            if len(files) == 1 and is_volume_file(start):
                return open_volume(file)
            if dicom.is_dicom(start):
                datasets.append(dicom.read_dataset(file, header_only=True))
            elif len(files) == 1:
                return pictures.inspect_image(file)
    return open_series(datasets, series)


def slice_identity(location: str) -> tuple[str, str] | None:
    """Return the series UID and patient of a DICOM image, or None for any other file."""
    with locations.open_file(location) as file:
        if not (dicom.is_dicom(file.read(_MAGIC_BYTES)) or location.lower().endswith(".dcm")):
            return None
        file.seek(0)
        dataset = dicom.read_dataset(file, header_only=True)
    with dicom.parsing():
        if not is_slice(dataset):
            return None
        return str(dataset.get("SeriesInstanceUID", "")), str(dataset.get("PatientID") or "")


def read_mask(data: bytes, on: ReadScan, classes: Mapping[int, Sequence[str]]) -> NDArray[Any]:
    """Return a mask's values on a scan's own grid.

    A label map may have its axes in another order or cover only part of the scan. From an RTSTRUCT or a
    DICOM SEG, the structures that ``classes`` names (value: name and aliases) are drawn.
    """
    with _about_mask():
        if on.header is None:
            _check_picture_size(io.BytesIO(data), on.scan.shape)
            return picture_labels(data)
        if header := _volume_header(io.BytesIO(data), classes):
            return _placed(_whole_numbers(header.read()), header, on.header)
        shape, affine, frame = on.header.shape, on.header.affine, on.header.frame_of_reference
        return structures.read_structures(data, shape, affine, classes, frame_of_reference=frame)


def picture_labels(data: bytes) -> NDArray[Any]:
    """Return the (rows, columns) values of a 2D label map. A palette only colours them, and is ignored."""
    info = pictures.inspect_image(io.BytesIO(data))
    if info.format == "JPEG":
        raise CaseError("unsupported: JPEG changes the values of a label map; save it as PNG")
    if info.mode == "P":
        return pictures.palette_indices(data)
    return _whole_numbers(pictures.decode_grey(data))


def inspect_mask(
    location: str, scan: VolumeHeader | pictures.ImageInfo, classes: Mapping[int, Sequence[str]]
) -> None:
    """Read only a mask's header, and raise what it shows that `read_mask` would."""
    with _about_mask(), locations.open_file(location) as file:
        if isinstance(scan, pictures.ImageInfo):
            _check_picture_size(file, (scan.height, scan.width))
        elif header := _volume_header(file, classes):
            _offset(header, scan)
        else:
            held = structures.structure_names(file.read())
            wanted = {structures.name_key(name) for names in classes.values() for name in names}
            if wanted.isdisjoint(map(structures.name_key, held)):
                raise CaseError(f"none of its structures ({', '.join(held)}) is in the classes file")


@contextmanager
def _about_mask() -> Iterator[None]:
    """A case with a sound scan and an unusable mask has failed, and is not merely skipped."""
    try:
        yield
    except (CaseError, OSError) as error:
        raise CaseError(f"mask: {reason_for(error) if isinstance(error, OSError) else error}") from None


def _volume_header(file: BinaryIO, classes: Mapping[int, Sequence[str]]) -> VolumeHeader | None:
    """Return a label map's header, or None for DICOM structures."""
    start = file.read(_MAGIC_BYTES)
    file.seek(0)
    if is_volume_file(start):
        return open_volume(file)
    if not dicom.is_dicom(start):
        raise CaseError("unsupported: a volume's mask must be NIfTI, NRRD, RTSTRUCT or DICOM SEG")
    if not classes:
        raise CaseError("its structures have names but no values; give --classes")
    return None


def _check_picture_size(file: BinaryIO, shape: Sequence[int]) -> None:
    info = pictures.inspect_image(file)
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


def _placed(values: NDArray[Any], mask: VolumeHeader, scan: VolumeHeader) -> NDArray[Any]:
    offset, upright = _offset(mask, scan), Scan(values, mask.affine).upright(values)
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
