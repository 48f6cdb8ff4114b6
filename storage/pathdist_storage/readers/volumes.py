"""NIfTI and NRRD volumes with their geometry, and label maps written on the same grid."""

import gzip
import io
import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, BinaryIO

import nibabel
import nrrd
import numpy as np
from numpy.typing import NDArray

from pathdist.errors import CaseError, SkippedCase
from pathdist_storage.readers.quiet import decoding

MAX_VOXELS = 600_000_000

_GZIP, _NRRD = b"\x1f\x8b", b"NRRD"
_MILLIMETRES = {1: 1000.0, 3: 0.001}  # NIfTI's codes for metres and microns
_NIFTI_GEOMETRY = (
    *("pixdim", "xyzt_units", "qform_code", "sform_code", "srow_x", "srow_y", "srow_z"),
    *("quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
)
_NRRD_SPACES = {
    **dict.fromkeys(("right-anterior-superior", "ras"), (1, 1, 1, 1)),
    **dict.fromkeys(("left-anterior-superior", "las"), (-1, 1, 1, 1)),
    **dict.fromkeys(("left-posterior-superior", "lps"), (-1, -1, 1, 1)),
}
# Axes that span less than this share of the volume that they would at right angles lie in one plane.
_FLATTEST = 0.3
_NO_ORIENTATION = (
    "no orientation: {}, so left cannot be told from right; export it again from the DICOM files"
)


@dataclass(frozen=True)
class VolumeHeader:
    """A volume whose voxels are not read yet. ``affine`` maps an index to RAS+ millimetres."""

    shape: tuple[int, ...]
    affine: NDArray[np.float64]
    read: Callable[[], NDArray[Any]]
    nifti: Any = None
    frame_of_reference: str = ""

    def __post_init__(self) -> None:
        size = " x ".join(map(str, self.shape))
        if len(self.shape) != 3 or min(self.shape) < 2:
            raise SkippedCase(f"not a 3D volume: its shape is {size}")
        if math.prod(self.shape) > MAX_VOXELS:
            raise CaseError(f"unsupported: {size} voxels is over the limit of {MAX_VOXELS:,}; crop the scan")
        axes = self.affine[:3, :3]
        lengths = np.linalg.norm(axes, axis=0)
        if not (np.isfinite(self.affine).all() and abs(np.linalg.det(axes)) > _FLATTEST * lengths.prod()):
            raise CaseError(
                f"no geometry: the voxel's edges, {np.round(axes.T, 3).tolist()} mm, do not span a volume"
            )


def is_volume_file(start: bytes) -> bool:
    """Tell NIfTI, compressed or not, and NRRD by the first 348 bytes."""
    return start.startswith((_GZIP, _NRRD)) or start[344:347] == b"n+1" or start[4:7] == b"n+2"


def open_volume(file: BinaryIO) -> VolumeHeader:
    """Read a header. ``file`` must stay open for as long as the voxels may be wanted."""
    start = file.read(4)
    file.seek(0)
    with decoding("the volume"):
        if start == _NRRD:
            return _open_nrrd(file)
        return _open_nifti(gzip.GzipFile(fileobj=file) if start[:2] == _GZIP else file)


def encode_labels(labels: NDArray[np.uint8] | NDArray[np.uint16], scan: VolumeHeader) -> bytes:
    """Return a .nii.gz on the scan's grid. Of a NIfTI scan's header it copies the geometry, and no text."""
    header = nibabel.Nifti1Header()
    header.set_data_shape(labels.shape)
    header.set_data_dtype(labels.dtype)
    header.set_intent("label")
    if scan.nifti is not None:
        for field in _NIFTI_GEOMETRY:
            header[field] = scan.nifti[field]
    else:
        axes = scan.affine[:3, :3] / np.linalg.norm(scan.affine[:3, :3], axis=0)
        # A qform cannot hold the shear of a tilted gantry, so it is then marked as unset.
        header.set_qform(scan.affine, "scanner" if np.allclose(axes.T @ axes, np.eye(3), atol=1e-3) else 0)
        header.set_sform(scan.affine, "scanner")
        header.set_xyzt_units("mm")
    file = io.BytesIO()
    with gzip.GzipFile(fileobj=file, mode="wb", compresslevel=2, mtime=0) as stream:
        nibabel.Nifti1Image(labels, None, header).to_stream(stream)
    return file.getvalue()


def _open_nifti(file: Any) -> VolumeHeader:
    kind = nibabel.Nifti2Header if file.read(7)[4:] == b"n+2" else nibabel.Nifti1Header
    file.seek(0)
    header = kind.from_fileobj(file, check=False)
    header.check_fix(logging.Logger("silent", logging.CRITICAL))  # nibabel's own logger prints each repair
    if not (header["sform_code"] or header["qform_code"]):
        raise CaseError(_NO_ORIENTATION.format("the NIfTI file has neither an sform nor a qform"))
    if header.get_data_dtype().kind not in "iuf":
        raise CaseError(f"unsupported: the voxels are {header.get_value_label('datatype')}, not grey values")
    shape = header.get_data_shape()
    shape = shape[:3] if math.prod(shape[3:]) == 1 else shape
    affine = header.get_best_affine().astype(np.float64)
    affine[:3] *= _MILLIMETRES.get(int(header["xyzt_units"]) % 8, 1.0)

    def read() -> NDArray[Any]:
        with decoding("the volume"):
            file.seek(header.get_data_offset())
            stored = np.empty(shape[::-1], header.get_data_dtype())
            for plane in stored:
                plane[:] = np.frombuffer(file.read(plane.nbytes), stored.dtype).reshape(plane.shape)
            file.read(1)  # gzip compares its checksum only on reaching the end
            slope, intercept = header.get_slope_inter()
        if slope in (None, 1) and not intercept:
            return stored.T
        values = stored.astype(np.float32)
        values *= slope
        values += intercept
        return values.T

    return VolumeHeader(shape, affine, read, nifti=header)


def _open_nrrd(file: BinaryIO) -> VolumeHeader:
    header = nrrd.read_header(file)
    if "data file" in header or "datafile" in header:
        raise CaseError("unsupported: the NRRD header is detached from its voxels; save it as one .nrrd file")
    shape, affine = tuple(header["sizes"].tolist()), np.eye(4)
    if len(shape) == 3:
        signs = _NRRD_SPACES.get(header.get("space", "").lower())
        if not signs or "space directions" not in header:
            raise CaseError(_NO_ORIENTATION.format("the NRRD file names no anatomical space and directions"))
        affine[:3] = np.column_stack([*header["space directions"], header.get("space origin", np.zeros(3))])
        affine = np.diag(signs) @ affine

    def read() -> NDArray[Any]:
        with decoding("the volume"):
            return nrrd.read_data(header, file)

    return VolumeHeader(shape, affine, read)
