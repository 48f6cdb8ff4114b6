"""Training masks from DICOM RTSTRUCT and SEG, drawn on their scan's grid."""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from pathdist.errors import CaseError
from pathdist_storage.readers import dicom

VERSION = 1

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
# Planning systems round positions to 0.1 mm or so. Further off than this, in slices, is another series.
_OFF_SLICE = 0.3
_SIDES = {
    **dict.fromkeys(("l", "lt", "left", "左"), "left"),
    **dict.fromkeys(("r", "rt", "right", "右"), "right"),
}
_OTHER_SERIES = "give the series that it was drawn on"

# A structure's number, an axis of the scan, an index along it, and what is inside it on that slice.
Slice = tuple[int, int, int, NDArray[np.bool_]]


def structure_names(data: bytes) -> list[str]:
    """Return the names of the contours or segments, from the header alone."""
    dataset = dicom.read_dataset(data, header_only=True)
    with dicom.parsing():
        return list(_names(dataset).values())


def read_structures(
    data: bytes,
    shape: Sequence[int],
    affine: NDArray[np.float64],
    classes: Mapping[int, Sequence[str]],
    *,
    frame_of_reference: str = "",
) -> NDArray[np.unsignedinteger[Any]]:
    """Draw the structures that ``classes`` names (value: its name and aliases); others are ignored.

    ``affine`` maps an index of the scan to RAS+ millimetres, in any axis order. A voxel is inside if its
    centre is. Structures of one class are joined, and where classes overlap the smaller one shows.
    """
    dataset = dicom.read_dataset(data)
    value_of = {name_key(name): value for value, names in classes.items() for name in names}
    to_index = np.linalg.inv(LPS_TO_RAS @ affine)
    with dicom.parsing():
        names = _names(dataset)
        wanted = {
            number: value_of[key] for number, name in names.items() if (key := name_key(name)) in value_of
        }
        if not wanted:
            raise CaseError(
                f"none of the mask's structures ({', '.join(names.values())}) is one of the classes; "
                "add its name to the 'aliases' column of the classes file"
            )
        items = dataset.get("StructureSetROISequence", ())
        frames = {item.get("ReferencedFrameOfReferenceUID") for item in items} | {
            dataset.get("FrameOfReferenceUID")
        }
        if frame_of_reference and any(frames) and frame_of_reference not in frames:
            raise CaseError(f"the mask is in another frame of reference than the scan; {_OTHER_SERIES}")
        slices = _segment_slices if "SegmentSequence" in dataset else _contour_slices
        voxels: dict[int, list[NDArray[np.intp]]] = {}
        for number, axis, index, inside in slices(dataset, set(wanted), tuple(shape), to_index):
            where = list(np.nonzero(inside))
            if len(where[0]):
                where.insert(axis, np.full_like(where[0], index))
                voxels.setdefault(wanted[number], []).append(np.ravel_multi_index(where, shape))
    if not voxels:
        raise CaseError(f"the mask's structures are empty or lie outside the scan; {_OTHER_SERIES}")
    labels = np.zeros(shape, np.min_scalar_type(max(classes)))
    for value in sorted(voxels, key=lambda value: (-sum(map(len, voxels[value])), value)):
        for indices in voxels[value]:
            labels.flat[indices] = value
    return labels


def name_key(name: str) -> str:
    """Return what is the same for ``Parotid_L``, ``Lt parotid`` and ``LeftParotid``."""
    spaced = re.sub(
        r"(?<=[a-z])(?=[A-Z])|^(?=[左右])|(?<=[左右])侧?", " ", unicodedata.normalize("NFKC", name)
    )
    words = re.findall(r"[^\W_]+", spaced.casefold())
    return "".join(
        [*(_SIDES[word] for word in words if word in _SIDES), *(w for w in words if w not in _SIDES)]
    )


def _names(dataset: Dataset) -> dict[int, str]:
    if "SegmentSequence" in dataset:
        return {int(item.SegmentNumber): str(item.SegmentLabel) for item in dataset.SegmentSequence}
    if "StructureSetROISequence" in dataset:
        return {int(item.ROINumber): str(item.get("ROIName", "")) for item in dataset.StructureSetROISequence}
    raise CaseError("unsupported: a DICOM mask must be an RTSTRUCT or a SEG")


def _slice_of(indices: NDArray[np.float64]) -> tuple[int, int]:
    """Return the axis and index of the scan's slice that (points, 3) lie in."""
    axis = int(np.ptp(indices, axis=0).argmin())
    index = round(float(indices[:, axis].mean()))
    if (off := np.abs(indices[:, axis] - index).max()) > _OFF_SLICE:
        raise CaseError(f"the mask is drawn {off:.1f} slices off the scan's own slices; {_OTHER_SERIES}")
    return axis, index


def _contour_slices(
    dataset: Dataset, wanted: set[int], shape: tuple[int, ...], to_index: NDArray[Any]
) -> Iterator[Slice]:
    for roi in dataset.get("ROIContourSequence", ()):
        if int(roi.ReferencedROINumber) not in wanted:
            continue
        rings: dict[tuple[int, int], list[NDArray[np.float64]]] = {}
        for contour in roi.get("ContourSequence", ()):
            points = (
                np.asarray(contour.ContourData, float).reshape(-1, 3) @ to_index[:3, :3].T + to_index[:3, 3]
            )
            has_area = np.sort(np.ptp(points, axis=0))[1] > _OFF_SLICE
            if contour.ContourGeometricType.startswith("CLOSED") and has_area:
                axis, index = _slice_of(points)
                rings.setdefault((axis, index), []).append(np.delete(points, axis, axis=1))
        for (axis, index), outlines in rings.items():
            if 0 <= index < shape[axis]:
                yield int(roi.ReferencedROINumber), axis, index, _filled(outlines, _without(shape, axis))


def _filled(rings: list[NDArray[np.float64]], shape: tuple[int, ...]) -> NDArray[np.bool_]:
    """The even-odd rule at pixel centres, so that a ring inside another is a hole."""
    start, end = np.concatenate(rings), np.concatenate([np.roll(ring, -1, axis=0) for ring in rings])
    low, high = np.sort([start[:, 0], end[:, 0]], axis=0)
    rows = np.arange(shape[0])[:, None]
    row, edge = np.nonzero((low <= rows) & (rows < high))
    step = end[edge] - start[edge]
    column = start[edge, 1] + (row - start[edge, 0]) * step[:, 1] / step[:, 0]
    crossings = np.zeros((shape[0], shape[1] + 1), bool)
    np.logical_xor.at(crossings, (row, np.ceil(column).clip(0, shape[1]).astype(np.intp)), True)
    return np.logical_xor.accumulate(crossings, axis=1)[:, :-1]


def _segment_slices(
    dataset: Dataset, wanted: set[int], shape: tuple[int, ...], to_index: NDArray[Any]
) -> Iterator[Slice]:
    from highdicom.spatial import PixelToReferenceTransformer

    # highdicom only places the frames. Its readers refuse sound masks whose other tags are missing or empty.
    dataset.setdefault("FrameOfReferenceUID", "")
    dataset.SharedFunctionalGroupsSequence = dataset.get("SharedFunctionalGroupsSequence") or [Dataset()]
    shared = dataset.SharedFunctionalGroupsSequence[0]
    corners = np.array([[0, 0, dataset.Columns], [0, dataset.Rows, 0], [1, 1, 1]])
    frames = zip(dataset.PerFrameFunctionalGroupsSequence, _frames(dataset), strict=True)
    for frame, (groups, pixels) in enumerate(frames, 1):
        if dataset.SegmentationType == "LABELMAP":
            masks = {number: pixels == number for number in wanted.intersection(np.unique(pixels).tolist())}
        else:
            segment = (groups.get("SegmentIdentificationSequence") or shared.SegmentIdentificationSequence)[0]
            number, half = segment.ReferencedSegmentNumber, dataset.get("MaximumFractionalValue", 1) / 2
            masks = {number: pixels >= half} if number in wanted else {}
        for number, mask in masks.items():
            to_patient = PixelToReferenceTransformer.for_image(dataset, frame).affine
            mapping = to_index[:3] @ to_patient[:, [0, 1, 3]]  # from (column, row, 1)
            axis, index = _slice_of((mapping @ corners).T)
            if 0 <= index < shape[axis]:
                to_xy, size = np.delete(mapping, axis, axis=0)[::-1], _without(shape, axis)[::-1]
                placed = cv2.warpAffine(mask.view(np.uint8), to_xy, size, flags=cv2.INTER_NEAREST)
                yield number, axis, index, placed > 0


def _frames(dataset: Dataset) -> Iterator[NDArray[Any]]:
    """Bit-packed frames come one at a time: unpacked, a whole-body SEG takes gigabytes."""
    shape = (dataset.Rows, dataset.Columns)
    if dataset.BitsAllocated != 1 or dataset.file_meta.TransferSyntaxUID.is_compressed:
        yield from dicom.stored_pixels(dataset).reshape(-1, *shape)
        return
    packed, size = np.frombuffer(dataset.PixelData, np.uint8), shape[0] * shape[1]
    for first in range(0, int(dataset.NumberOfFrames) * size, size):
        bits = np.unpackbits(packed[first // 8 : (first + size + 7) // 8], bitorder="little")
        yield bits[first % 8 :][:size].reshape(shape)


def _without(shape: tuple[int, ...], axis: int) -> tuple[int, ...]:
    return shape[:axis] + shape[axis + 1 :]
