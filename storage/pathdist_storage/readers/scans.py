"""Scans for organ segmentation, in any of their formats."""

import dataclasses
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, PngImagePlugin

from pathdist.errors import CaseError
from pathdist.organs import Scan
from pathdist_storage.readers import deflated, dicom, pictures
from pathdist_storage.readers.masks import MAX_LABEL as MAX_LABEL
from pathdist_storage.readers.masks import picture_labels as picture_labels
from pathdist_storage.readers.masks import picture_mask, volume_mask
from pathdist_storage.readers.names import ClassNames
from pathdist_storage.readers.nifti import encode_labels
from pathdist_storage.readers.series import files_of_series, is_slice, open_series
from pathdist_storage.readers.volume_files import MAGIC_BYTES as MAGIC_BYTES
from pathdist_storage.readers.volume_files import is_volume_file, open_volume
from pathdist_storage.readers.volumes import VolumeHeader
from pathdist_storage.sources import locations

VERSION = 2
SUFFIXES = (".nii", ".nii.gz", ".nrrd", *pictures.SUFFIXES)


@dataclass(frozen=True)
class ReadScan:
    """A scan, and for a volume the header that its masks are checked against and written with."""

    scan: Scan
    header: VolumeHeader | None = None

    def encode_mask(self, labels: NDArray[Any], warnings: str = "") -> bytes:
        """Return a label map of the scan's shape as .nii.gz, or as PNG for a 2D image.

        With ``warnings``, its header says that the case is flagged, and why.
        """
        notice = f"flagged: {warnings}" if warnings else ""
        if self.header:
            return encode_labels(labels, self.header, notice)
        return _png_with_notice(labels, notice) if notice else pictures.encode_png(labels)


def read_scan(files: Sequence[bytes], series: str = "") -> ReadScan:
    """Decode one NIfTI, NRRD or 2D image file, or the DICOM ``series`` among a folder's files."""
    if len(files) == 1 and is_volume_file(files[0]):
        header = open_volume(io.BytesIO(files[0])).as_scan()
    elif len(files) == 1 and not dicom.is_dicom(files[0]):
        return ReadScan(Scan(pictures.decode_rgb(files[0])))
    else:
        header = _opened_series([data for data in files if dicom.is_dicom(data)], series)
    values = header.unquantised(header.read()) if header.unquantised else header.read()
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
            start = file.read(MAGIC_BYTES)
            file.seek(0)
            if len(files) == 1 and is_volume_file(start):
                return open_volume(file).as_scan()
            if dicom.is_dicom(start):
                datasets.append(dicom.read_dataset(file, header_only=True))
            elif len(files) == 1:
                pictures.inspect_colours(file)
                file.seek(0)
                return pictures.inspect_image(file)
    return open_series(datasets, series)


def slice_identity(location: str) -> tuple[str, str] | None:
    """Return the series UID and patient of a DICOM image, or None for any other file."""
    with locations.open_file(location) as file:
        if not (dicom.is_dicom(file.read(MAGIC_BYTES)) or location.lower().endswith(".dcm")):
            return None
        file.seek(0)
        dataset = dicom.read_dataset(file, header_only=True)
    with dicom.parsing():
        if not is_slice(dataset):
            return None
        return str(dataset.get("SeriesInstanceUID", "")), str(dataset.get("PatientID") or "")


def read_mask(data: bytes, on: ReadScan, classes: ClassNames) -> NDArray[Any]:
    """Return a mask's values on a scan's own grid."""
    return volume_mask(data, on.header, classes) if on.header else picture_mask(data, on.scan.shape)


def _opened_series(files: Sequence[bytes], series: str) -> VolumeHeader:
    with dicom.parsing():
        if any(deflated.is_deflated(io.BytesIO(data)) for data in files):
            # Parsing inflates their pixels, so the headers are checked first, and other series left out.
            headers = [dicom.read_dataset(data, header_only=True) for data in files]
            open_series(headers, series)
            files = files_of_series(headers, files, series)
    return open_series(map(dicom.read_dataset, files), series)


def _png_with_notice(labels: NDArray[Any], notice: str) -> bytes:
    text, file = PngImagePlugin.PngInfo(), io.BytesIO()
    text.add_text("Description", notice)
    Image.fromarray(labels).save(file, "PNG", pnginfo=text)
    return file.getvalue()
