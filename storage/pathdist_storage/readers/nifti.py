"""NIfTI volumes, and label maps written on a scan's grid."""

import gzip
import io
import logging
import math
from typing import Any

import nibabel
import numpy as np
from numpy.typing import NDArray

from pathdist.errors import CaseError
from pathdist_storage.readers.quiet import decoding
from pathdist_storage.readers.volumes import NO_ORIENTATION, VolumeHeader

_MILLIMETRES = {0: 1.0, 1: 1000.0, 2: 1.0, 3: 0.001}  # by code: unstated, metres, millimetres, microns
_QUATERNION = ("quatern_b", "quatern_c", "quatern_d")
_GEOMETRY = (
    *("pixdim", "xyzt_units", "qform_code", "sform_code", "srow_x", "srow_y", "srow_z"),
    *(*_QUATERNION, "qoffset_x", "qoffset_y", "qoffset_z"),
)
_SAME_SIZE = 0.01
# An sform may be turned from the qform, to align the scan. Past 60 degrees it names another direction.
_LEAST_COSINE = 0.5
_DESCRIPTION_BYTES = 79
_CONVERT_AGAIN = "correct the header, or convert it again from the DICOM files"


def open_nifti(file: Any) -> VolumeHeader:
    """Read the header of an uncompressed stream. Extensions are passed over."""
    kind = nibabel.Nifti2Header if file.read(7)[4:] == b"n+2" else nibabel.Nifti1Header
    file.seek(0)
    header = kind(file.read(kind.sizeof_hdr), check=False)
    # nifti1.h: an offset within the header means the first byte after it.
    header.set_data_offset(max(header.get_data_offset(), kind.single_vox_offset))
    pixdim = np.abs(header["pixdim"][1:4])  # taken first, as the repairs turn 0 into 1
    header.check_fix(logging.Logger("silent", logging.CRITICAL))  # nibabel's own logger prints each repair
    _shorten_quaternion(header)
    if header.get_data_dtype().kind not in "iuf":
        raise CaseError(f"unsupported: the voxels are {header.get_value_label('datatype')}, not grey values")
    shape = header.get_data_shape()
    shape = shape[:3] if math.prod(shape[3:]) == 1 else shape
    if (unit := int(header["xyzt_units"]) % 8) not in _MILLIMETRES:
        raise CaseError(f"no geometry: xyzt_units has the unknown code {unit}; {_CONVERT_AGAIN}")
    affine = _affine(header, pixdim).astype(np.float64)
    affine[:3] *= _MILLIMETRES[unit]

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


def encode_labels(labels: NDArray[np.uint8] | NDArray[np.uint16], scan: VolumeHeader, notice: str) -> bytes:
    """Return a .nii.gz on the scan's grid. Of a NIfTI scan's header it copies the geometry, and no text.

    A ``notice`` starts in ``descrip``, which viewers show, and is whole in a comment extension.
    """
    header = nibabel.Nifti1Header()
    header.set_data_shape(labels.shape)
    header.set_data_dtype(labels.dtype)
    header.set_intent("label")
    if scan.nifti is not None:
        for field in _GEOMETRY:
            header[field] = scan.nifti[field]
    else:
        axes = scan.affine[:3, :3] / np.linalg.norm(scan.affine[:3, :3], axis=0)
        # A qform cannot hold the shear of a tilted gantry, so it is then marked as unset.
        header.set_qform(scan.affine, "scanner" if np.allclose(axes.T @ axes, np.eye(3), atol=1e-3) else 0)
        header.set_sform(scan.affine, "scanner")
        header.set_xyzt_units("mm")
    if notice:
        header["descrip"] = notice.encode()[:_DESCRIPTION_BYTES].decode(errors="ignore").encode()
        header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", notice.encode()))
    file = io.BytesIO()
    with gzip.GzipFile(fileobj=file, mode="wb", compresslevel=2, mtime=0) as stream:
        nibabel.Nifti1Image(labels, None, header).to_stream(stream)
    return file.getvalue()


def _shorten_quaternion(header: Any) -> None:
    """Rounding leaves that of a half turn a little too long, which nibabel refuses."""
    length = math.hypot(*(header[field] for field in _QUATERNION))
    if length > 1:
        for field in _QUATERNION:
            header[field] = header[field] / length


def _affine(header: Any, pixdim: NDArray[Any]) -> NDArray[Any]:
    """Reconcile the sform, the qform and ``pixdim``. Steps of exactly 1 are a writer's default, and yield."""
    has_size = bool((pixdim > 0).all())
    if not header["sform_code"]:
        if not header["qform_code"]:
            raise CaseError(NO_ORIENTATION.format("the NIfTI file has neither an sform nor a qform"))
        if not has_size:
            raise CaseError(f"no geometry: pixdim gives voxels of {_size(pixdim)}; {_CONVERT_AGAIN}")
        return header.get_qform()
    sform = header.get_sform()
    steps = np.linalg.norm(sform[:3, :3], axis=0)
    if has_size and not np.allclose(pixdim, 1) and not _has_voxels_of(sform, pixdim):
        if not np.allclose(steps, 1):
            raise CaseError(
                f"contradictory geometry: the sform gives voxels of {_size(steps)}, and pixdim "
                f"{_size(pixdim)}; {_CONVERT_AGAIN}"
            )
        if header["qform_code"] and np.array_equal(sform, np.eye(4)):
            return header.get_qform()
        sform = sform @ np.diag([*pixdim, 1])
        return _agreeing_qform(header, sform) if header["qform_code"] else sform
    if header["qform_code"] and not np.array_equal(header.get_qform(), np.eye(4)):
        _agreeing_qform(header, sform)
    return sform


def _has_voxels_of(sform: NDArray[Any], pixdim: NDArray[Any]) -> bool:
    """With a tilted gantry, some writers give the distance between the slices' planes."""
    steps = np.linalg.norm(sform[:3, :3], axis=0)
    between_planes = abs(np.linalg.det(sform)) / steps[:2].prod()
    return any(np.allclose(pixdim, [*steps[:2], last], _SAME_SIZE) for last in (steps[2], between_planes))


def _agreeing_qform(header: Any, sform: NDArray[Any]) -> NDArray[Any]:
    """Return the qform, unless its axes point elsewhere than the sform's."""
    qform = header.get_qform()
    ours, theirs = (form[:3, :3] / np.linalg.norm(form[:3, :3], axis=0) for form in (sform, qform))
    if (ours * theirs).sum(axis=0).min() < _LEAST_COSINE:
        codes = ["".join(nibabel.aff2axcodes(form)) for form in (sform, qform)]
        raise CaseError(
            f"contradictory geometry: the axes point to {codes[0]} in the sform, and to {codes[1]} in the "
            f"qform; {_CONVERT_AGAIN}"
        )
    return qform


def _size(steps: NDArray[Any]) -> str:
    return " x ".join(f"{step:.4g}" for step in steps)
