"""NRRD volumes, and the segments that 3D Slicer lists in their headers."""

import bz2
import functools
import gzip
import io
import math
import re
from collections.abc import Callable
from itertools import islice
from typing import Any, BinaryIO

import nrrd
import numpy as np
from numpy.typing import NDArray

from pathdist.errors import CaseError
from pathdist_storage.readers.names import StructureName, coded_side
from pathdist_storage.readers.quiet import decoding
from pathdist_storage.readers.volumes import NO_ORIENTATION, Segment, VolumeHeader
from pathdist_storage.sources.source import OverLimitError

_SPACES = {
    **dict.fromkeys(("right-anterior-superior", "ras"), (1, 1, 1)),
    **dict.fromkeys(("left-anterior-superior", "las"), (-1, 1, 1)),
    **dict.fromkeys(("left-posterior-superior", "lps"), (-1, -1, 1)),
}
_MILLIMETRES = {
    **dict.fromkeys(("", "mm", "millimeter", "millimetre"), 1.0),
    **dict.fromkeys(("cm", "centimeter", "centimetre"), 10.0),
    **dict.fromkeys(("m", "meter", "metre"), 1000.0),
    **dict.fromkeys(("um", "\N{GREEK SMALL LETTER MU}m", "micron", "micrometer", "micrometre"), 0.001),
}
_INFLATERS: dict[str, Callable[[BinaryIO], Any]] = {
    **dict.fromkeys(("gzip", "gz"), gzip.open),
    **dict.fromkeys(("bzip2", "bz2"), bz2.open),
}
_WIDEST_VOXEL_BYTES = 8
_MAX_SKIPPED_BYTES = 64 * 2**20


def open_nrrd(file: BinaryIO) -> VolumeHeader:
    """Read a header. One axis without a direction holds the layers."""
    # pynrrd itself would drop every letter outside ASCII from the segments' names.
    header = nrrd.read_header(line.decode(errors="replace") for line in iter(file.readline, b""))
    if "data file" in header or "datafile" in header:
        raise CaseError("unsupported: the NRRD header is detached from its voxels; save it as one .nrrd file")
    sizes = header["sizes"].tolist()
    directions = np.asarray(header.get("space directions", np.zeros((len(sizes), 3))), np.float64)
    listed = np.flatnonzero(np.isnan(directions).all(axis=1)).tolist()
    shape = tuple(size for axis, size in enumerate(sizes) if axis not in listed)
    layers = math.prod(sizes[axis] for axis in listed)
    affine = _affine(header, np.delete(directions, listed, axis=0)) if len(shape) == 3 else np.eye(4)

    def read() -> NDArray[Any]:
        with decoding("the volume"):
            values = np.moveaxis(_voxels(header, file), listed, range(len(listed)))
            return values.reshape((layers, *shape) if layers > 1 else shape)

    segments, unquantised = _segments(header, layers), functools.partial(_unquantised, header)
    return VolumeHeader(shape, affine, read, layers=layers, segments=segments, unquantised=unquantised)


def _affine(header: dict[str, Any], directions: NDArray[np.float64]) -> NDArray[np.float64]:
    signs = _SPACES.get(header.get("space", "").lower())
    if not signs or "space directions" not in header:
        raise CaseError(NO_ORIENTATION.format("the NRRD file names no anatomical space and directions"))
    units = [unit.casefold().removesuffix("s") or unit for unit in header.get("space units", ["mm"] * 3)]
    if unknown := [unit for unit in units if unit not in _MILLIMETRES]:
        raise CaseError(f"no geometry: the NRRD file's space units are {unknown[0]!r}; save it in mm")
    to_ras_mm = np.diag(signs) * [_MILLIMETRES[unit] for unit in units]
    affine = np.eye(4)
    affine[:3] = to_ras_mm @ np.column_stack([*directions, header.get("space origin", np.zeros(3))])
    return affine


def _voxels(header: dict[str, Any], file: BinaryIO) -> NDArray[Any]:
    """pynrrd would inflate all that the file holds, however few voxels the header declares."""
    if not (inflate := _INFLATERS.get(header["encoding"])):
        return nrrd.read_data(header, file)
    raw = header | {"encoding": "raw", "lineskip": 0, "byteskip": 0}
    one = nrrd.read_data(
        raw | {"dimension": 1, "sizes": np.ones(1, int)}, io.BytesIO(bytes(_WIDEST_VOXEL_BYTES))
    )
    size, skip = one.nbytes * math.prod(header["sizes"].tolist()), _field(header, "byte skip", 0)
    # Lines are skipped in the file, and bytes in what it inflates to. -1 means that the voxels come last.
    for _ in islice(file, _field(header, "line skip", 0)):
        pass
    most = _MAX_SKIPPED_BYTES if skip == -1 else min(skip, _MAX_SKIPPED_BYTES)
    data = inflate(file).read(max(most, 0) + size + 1)
    if (skipped := len(data) - size) > _MAX_SKIPPED_BYTES:
        raise OverLimitError(
            f"unsupported: its byte skip is over the limit of {_MAX_SKIPPED_BYTES >> 20} MB; save it again"
        )
    if skipped < 0 or skip not in (-1, skipped):
        raise ValueError("there are more or fewer voxels than the header declares")
    return nrrd.read_data(raw | {"byteskip": skipped}, io.BytesIO(data))


def _unquantised(header: dict[str, Any], values: NDArray[Any]) -> NDArray[Any]:
    """The whole range of an integer type stands for ``old min`` to ``old max``, in equal steps."""
    low, high = (_field(header, name, math.nan) for name in ("old min", "old max"))
    if values.dtype.kind == "f" or (math.isnan(low) and math.isnan(high)):
        return values
    if not math.isfinite(high - low):
        raise CaseError("unsupported: the NRRD file gives only one of 'old min' and 'old max'; save it again")
    stored = np.iinfo(values.dtype)
    step = (high - low) / 2**stored.bits
    scaled = values.astype(np.float32)
    scaled *= step
    scaled += low + (0.5 - stored.min) * step
    return scaled


def _field(header: dict[str, Any], name: str, default: Any) -> Any:
    return header.get(name.replace(" ", ""), header.get(name, default))


def _segments(header: dict[str, Any], layers: int) -> tuple[Segment, ...]:
    segments = []
    for field, label in header.items():
        if match := re.fullmatch(r"Segment(\d+)_Name", field):
            prefix = f"Segment{match[1]}_"
            # Before Slicer 4.11 each segment had a layer of its own, and neither field.
            layer = int(header.get(f"{prefix}Layer", int(match[1]) if layers > 1 else 0))
            if not 0 <= layer < layers:
                raise CaseError(f"unreadable: a segment is in layer {layer} of {layers}; save it again")
            name = _segment_name(label, header.get(f"{prefix}Tags", ""))
            segments.append(Segment(name, layer, int(header.get(f"{prefix}LabelValue", 1))))
    return tuple(segments)


def _segment_name(label: str, tags: str) -> StructureName:
    """A terminology entry is list~category~type~modifier~..., and each code is scheme^value^meaning."""
    entry = re.search(r"TerminologyEntry:[^|]*", tags)
    codes = re.findall(r"~[^~^]*\^([^~^]*)\^([^~]*)", entry[0]) if entry else []
    coded_type = codes[1][1] if len(codes) > 1 else ""
    return StructureName(label, coded_type, coded_side(value for value, _ in codes))
