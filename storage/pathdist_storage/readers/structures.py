"""Training masks from DICOM RTSTRUCT and SEG, drawn on their scan's grid."""

import functools
import io
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, BinaryIO, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from pathdist.errors import CaseError
from pathdist_storage.readers import deflated, dicom, slabs
from pathdist_storage.readers.names import ClassNames, StructureName, class_values, coded_side
from pathdist_storage.readers.names import name_key as name_key
from pathdist_storage.readers.volumes import LPS_TO_RAS, MAX_VOXELS, VolumeHeader
from pathdist_storage.sources.source import OverLimitError

VERSION = 2

# Planning systems round positions to 0.1 mm or so. A plane that strays further, in slices, is at an angle.
_OFF_PLANE = 0.3
_OTHER_SERIES = "give the series that it was drawn on"
_OUTSIDE = f"its structures are empty or lie outside the scan; {_OTHER_SERIES}"


class _Piece(NamedTuple):
    """A contour or a frame of a structure, across one ``axis`` of the scan at a fractional index.

    ``spacing`` and ``thickness`` are in mm, or 0 if unstated. ``draw`` gives what is inside it on a slice.
    """

    number: int
    axis: int
    position: float
    draw: Callable[[], NDArray[np.bool_]]
    spacing: float = 0
    thickness: float = 0


class _Slab(NamedTuple):
    """The pieces of a structure in one plane, and the scan's slices that they stand for."""

    value: int
    pieces: list[_Piece]
    slices: NDArray[np.intp]


def check_size(header: Dataset) -> None:
    """Refuse a SEG whose frames would have to be decoded at once, and are too many."""
    with dicom.parsing():
        if "SegmentSequence" not in header:
            return
        at_once = header.Rows * header.Columns * (1 if _is_packed(header) else int(header.NumberOfFrames))
    if at_once > MAX_VOXELS:
        raise OverLimitError(
            f"unsupported: its frames hold {at_once:,} pixels, over the limit of {MAX_VOXELS:,}; "
            "save it as an uncompressed binary SEG, or as a label map"
        )


def check_structures(data: bytes | BinaryIO, scan: VolumeHeader, classes: ClassNames) -> None:
    """Raise what `read_structures` would, as far as that needs no pixels."""
    with dicom.parsing():
        _slabs(dicom.read_dataset(data, header_only=True), scan, classes)


def read_structures(data: bytes, scan: VolumeHeader, classes: ClassNames) -> NDArray[np.unsignedinteger[Any]]:
    """Draw the structures that ``classes`` names; others are ignored.

    A voxel is inside if its centre is, in the nearest plane that was drawn. Structures of one class are
    joined, and where classes overlap the smaller one shows.
    """
    voxels = defaultdict(list)
    with dicom.parsing():
        if deflated.is_deflated(io.BytesIO(data)):
            check_size(dicom.read_dataset(data, header_only=True))
        dataset = dicom.read_dataset(data)
        # A contour inside another is a hole.
        combine = np.logical_or if "SegmentSequence" in dataset else np.logical_xor
        for value, pieces, slices in _slabs(dataset, scan, classes):
            inside = np.nonzero(functools.reduce(combine, (piece.draw() for piece in pieces)))
            for index in slices if len(inside[0]) else ():
                where = list(inside)
                where.insert(pieces[0].axis, np.full_like(inside[0], index))
                voxels[value].append(np.ravel_multi_index(where, scan.shape))
    if not voxels:
        raise CaseError(_OUTSIDE)
    return smaller_on_top(voxels, scan.shape)


def smaller_on_top(
    voxels: Mapping[int, Sequence[NDArray[np.intp]]], shape: Sequence[int]
) -> NDArray[np.unsignedinteger[Any]]:
    """Return the label map of each value's flat indices, which may overlap."""
    labels = np.zeros(shape, np.min_scalar_type(max(voxels)))
    for value in sorted(voxels, key=lambda value: (-sum(map(len, voxels[value])), value)):
        for indices in voxels[value]:
            labels.flat[indices] = value
    return labels


def _slabs(dataset: Dataset, scan: VolumeHeader, classes: ClassNames) -> list[_Slab]:
    wanted = class_values(_names(dataset), classes)
    frames = {
        item.get("ReferencedFrameOfReferenceUID") for item in dataset.get("StructureSetROISequence", ())
    }
    frames.add(dataset.get("FrameOfReferenceUID"))
    if scan.frame_of_reference and any(frames) and scan.frame_of_reference not in frames:
        raise CaseError(f"it is in another frame of reference than the scan; {_OTHER_SERIES}")
    to_index = np.linalg.inv(LPS_TO_RAS @ scan.affine)
    find_pieces = _frames if "SegmentSequence" in dataset else _contours
    stacks = defaultdict(list)
    for piece in find_pieces(dataset, wanted, scan.shape, to_index):
        stacks[piece.number, piece.axis].append(piece)
    found = []
    for (number, axis), pieces in stacks.items():
        slice_mm = 1 / np.linalg.norm(to_index[axis, :3])
        planes, plane_of_piece = slabs.distinct([piece.position * slice_mm for piece in pieces], slice_mm)
        covering = slabs.plane_of_each_slice(
            planes,
            _slice_positions(scan, axis) * slice_mm,
            spacing=max(piece.spacing for piece in pieces),
            thickness=max(piece.thickness for piece in pieces),
        )
        for plane in np.unique(covering[covering >= 0]):
            in_plane = [pieces[index] for index in np.flatnonzero(plane_of_piece == plane)]
            found.append(_Slab(wanted[number], in_plane, np.flatnonzero(covering == plane)))
    if not found:
        raise CaseError(_OUTSIDE)
    return found


def _slice_positions(scan: VolumeHeader, axis: int) -> NDArray[np.float64]:
    """A slice that resampling made takes the place of the nearest one that could be drawn on."""
    indices = np.arange(scan.shape[axis], dtype=np.float64)
    if axis != 2 or scan.acquired is None:
        return indices
    return scan.acquired[np.searchsorted((scan.acquired[:-1] + scan.acquired[1:]) / 2, indices)]


def _names(dataset: Dataset) -> dict[int, StructureName]:
    if "SegmentSequence" in dataset:
        return {
            int(item.SegmentNumber): _name(
                item.get("SegmentLabel"), item, "SegmentedPropertyTypeCodeSequence"
            )
            for item in dataset.SegmentSequence
        }
    if "StructureSetROISequence" in dataset:
        coded = {
            item.get("ReferencedROINumber"): item for item in dataset.get("RTROIObservationsSequence", ())
        }
        return {
            int(item.ROINumber): _name(
                item.get("ROIName"), coded.get(item.ROINumber, Dataset()), "RTROIIdentificationCodeSequence"
            )
            for item in dataset.StructureSetROISequence
        }
    raise CaseError("unsupported: a DICOM mask must be an RTSTRUCT or a SEG")


def _name(label: str | None, coded: Dataset, type_tag: str) -> StructureName:
    """Writers put the side under the type, under the anatomic region, or beside them."""
    side = coded_side(element.value for element in coded.iterall() if element.keyword == "CodeValue")
    return StructureName(str(label or ""), str(_first(coded, type_tag).get("CodeMeaning") or ""), side)


def _first(dataset: Dataset, sequence: str) -> Dataset:
    return (dataset.get(sequence) or [Dataset()])[0]


def _plane_of(indices: NDArray[np.float64]) -> tuple[int, float]:
    """Return the scan's axis that (points, 3) lie across, and their index along it."""
    axis = int(np.ptp(indices, axis=0).argmin())
    if (crossed := np.ptp(indices[:, axis])) > 2 * _OFF_PLANE:
        raise CaseError(
            f"it is drawn at an angle, across {crossed:.1f} of the scan's slices; {_OTHER_SERIES}"
        )
    return axis, float(indices[:, axis].mean())


def _contours(
    dataset: Dataset, wanted: Collection[int], shape: tuple[int, ...], to_index: NDArray[Any]
) -> Iterator[_Piece]:
    for roi in dataset.get("ROIContourSequence", ()):
        if (number := int(roi.ReferencedROINumber)) not in wanted:
            continue
        for contour in roi.get("ContourSequence", ()):
            points = (
                np.asarray(contour.ContourData, float).reshape(-1, 3) @ to_index[:3, :3].T + to_index[:3, 3]
            )
            has_area = np.sort(np.ptp(points, axis=0))[1] > _OFF_PLANE
            if contour.ContourGeometricType.startswith("CLOSED") and has_area:
                axis, position = _plane_of(points)
                draw = functools.partial(_filled, np.delete(points, axis, axis=1), _without(shape, axis))
                yield _Piece(number, axis, position, draw, 0, float(contour.get("ContourSlabThickness") or 0))


def _filled(ring: NDArray[np.float64], shape: tuple[int, ...]) -> NDArray[np.bool_]:
    """The even-odd rule at pixel centres."""
    start, end = ring, np.roll(ring, -1, axis=0)
    low, high = np.sort([start[:, 0], end[:, 0]], axis=0)
    rows = np.arange(shape[0])[:, None]
    row, edge = np.nonzero((low <= rows) & (rows < high))
    step = end[edge] - start[edge]
    column = start[edge, 1] + (row - start[edge, 0]) * step[:, 1] / step[:, 0]
    crossings = np.zeros((shape[0], shape[1] + 1), bool)
    np.logical_xor.at(crossings, (row, np.ceil(column).clip(0, shape[1]).astype(np.intp)), True)
    return np.logical_xor.accumulate(crossings, axis=1)[:, :-1]


def _frames(
    dataset: Dataset, wanted: Collection[int], shape: tuple[int, ...], to_index: NDArray[Any]
) -> Iterator[_Piece]:
    from highdicom.spatial import PixelToReferenceTransformer

    # highdicom only places the frames. Its readers refuse sound masks whose other tags are missing or empty.
    shared = _first(dataset, "SharedFunctionalGroupsSequence")
    if len(dataset.PerFrameFunctionalGroupsSequence) != int(dataset.NumberOfFrames):
        raise ValueError("not every frame is placed")
    corners = np.array([[0, 0, dataset.Columns], [0, dataset.Rows, 0], [1, 1, 1]])
    pixels_of, is_label_map = _frame_reader(dataset), dataset.SegmentationType == "LABELMAP"

    def draw(frame: int, number: int, mapping: NDArray[np.float64], axis: int) -> NDArray[np.bool_]:
        pixels = pixels_of(frame)
        inside = pixels == number if is_label_map else pixels >= dataset.get("MaximumFractionalValue", 1) / 2
        to_xy, size = np.delete(mapping, axis, axis=0)[::-1], _without(shape, axis)[::-1]
        if not inside.any():  # as for most segments in a label map's frame
            return np.zeros(size[::-1], bool)
        return cv2.warpAffine(inside.view(np.uint8), to_xy, size, flags=cv2.INTER_NEAREST) > 0

    for frame, groups in enumerate(dataset.PerFrameFunctionalGroupsSequence):
        names = "SegmentIdentification", "PixelMeasures", "PlanePosition", "PlaneOrientation"
        segment, measures, at, turned = (
            _first(groups, f"{name}Sequence") or _first(shared, f"{name}Sequence") for name in names
        )
        if numbers := set(wanted) if is_label_map else {segment.ReferencedSegmentNumber} & set(wanted):
            plane = at.ImagePositionPatient, turned.ImageOrientationPatient, measures.PixelSpacing
            to_patient = PixelToReferenceTransformer(*plane).affine
            mapping = to_index[:3] @ to_patient[:, [0, 1, 3]]  # from (column, row, 1)
            axis, position = _plane_of((mapping @ corners).T)
            stated = [
                abs(float(measures.get(tag) or 0)) for tag in ("SpacingBetweenSlices", "SliceThickness")
            ]
            for number in numbers:
                yield _Piece(
                    number, axis, position, functools.partial(draw, frame, number, mapping, axis), *stated
                )


def _is_packed(dataset: Dataset) -> bool:
    return dataset.BitsAllocated == 1 and not dataset.file_meta.TransferSyntaxUID.is_compressed


def _frame_reader(dataset: Dataset) -> Callable[[int], NDArray[Any]]:
    """Bit-packed frames come one at a time: unpacked, a whole-body SEG takes gigabytes."""
    shape, size = (dataset.Rows, dataset.Columns), dataset.Rows * dataset.Columns
    is_packed = _is_packed(dataset)
    dicom.check_decodable(dataset)
    check_size(dataset)
    decoded = functools.cache(lambda: dicom.stored_pixels(dataset).reshape(-1, *shape))

    def pixels_of(frame: int) -> NDArray[Any]:
        if not is_packed:
            return decoded()[frame]
        first, packed = frame * size, np.frombuffer(dataset.PixelData, np.uint8)
        bits = np.unpackbits(packed[first // 8 : (first + size + 7) // 8], bitorder="little")
        return bits[first % 8 :][:size].reshape(shape)

    return pixels_of


def _without(shape: tuple[int, ...], axis: int) -> tuple[int, ...]:
    return shape[:axis] + shape[axis + 1 :]
