"""NRRD volumes, and the segments that 3D Slicer lists in their headers."""

import bz2
import gzip
import io
import math
import re
from collections.abc import Callable
from typing import Any, BinaryIO

import nrrd
import numpy as np
from numpy.typing import NDArray

from pathdist.errors import CaseError
from pathdist_storage.readers.names import StructureName, coded_side
from pathdist_storage.readers.quiet import decoding
from pathdist_storage.readers.volumes import NO_ORIENTATION, Segment, VolumeHeader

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

    return VolumeHeader(shape, affine, read, layers=layers, segments=_segments(header, layers))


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
    inflate = _INFLATERS.get(header["encoding"])
    if not inflate or any(header.get(field) for field in ("line skip", "lineskip", "byte skip", "byteskip")):
        return nrrd.read_data(header, file)
    data = inflate(file).read(_WIDEST_VOXEL_BYTES * math.prod(header["sizes"].tolist()) + 1)
    values = nrrd.read_data(header | {"encoding": "raw"}, io.BytesIO(data))
    if values.nbytes != len(data):
        raise ValueError("there are more voxels than the header declares")
    return values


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
