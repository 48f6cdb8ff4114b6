"""Organ label maps as a DICOM segmentation of their series."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from typing import Any

import highdicom as hd
import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from pathdist.errors import CaseError
from pathdist_storage.readers.names import name_key, side_of
from pathdist_storage.readers.volumes import LPS_TO_RAS
from pathdist_storage.results.exports import _derived

_SERIES_NUMBER = 9002
_SAME_VOXEL = 0.5
_LABEL_BYTES, _TEXT_BYTES = 64, 1024
_SIDES = {"left": codes.SCT.Left, "right": codes.SCT.Right}
_ANATOMY = codes.SCT.AnatomicalStructure


def labels_seg(
    sources: Iterable[bytes],
    labels: NDArray[Any],
    affine: NDArray[np.float64],
    names: Mapping[int, str],
    *,
    model: str,
    warnings: str = "",
) -> bytes:
    """Return a binary SEG with a segment for each of ``names`` (label value: name), found or not.

    ``sources`` are the files of one series, in any order; each may end after its header. ``labels`` is on
    their grid in any axis order, and ``affine`` maps its indices to RAS+ millimetres. Each image takes the
    nearest slice. With ``warnings``, the series and its segments say that the case is flagged, and why.
    """
    by_uid = {image.SOPInstanceUID: image for image in map(_derived.source_header, sources)}
    images = [by_uid[uid] for uid in sorted(by_uid)]
    segment_of = np.zeros(max(names) + 1, np.min_scalar_type(len(names)))
    segment_of[list(names)] = np.arange(1, len(names) + 1)
    with _derived.exporting():
        to_index = np.linalg.inv(LPS_TO_RAS @ affine)[:3]
        frames = np.stack([segment_of[_frame(labels, to_index, image)] for image in images])
        between_slices = round(abs(np.linalg.det(affine)) / np.prod(images[0].PixelSpacing), 4)
        for image in images:
            image.SliceThickness = image.get("SliceThickness") or between_slices
        digest = hashlib.sha256(frames.tobytes()).hexdigest()
        content = repr(([image.SOPInstanceUID for image in images], model, dict(names), digest, warnings))
        algorithm = hd.AlgorithmIdentificationSequence(
            _derived.MANUFACTURER,
            codes.DCM.ArtificialIntelligence,
            _derived.SOFTWARE_VERSION,
            parameters={"model": model},
        )
        segments = [_segment(number, name, algorithm) for number, name in enumerate(names.values(), 1)]
        identity = _derived.identity(content, "organs, FLAGGED" if warnings else "organs", _SERIES_NUMBER)
        seg = hd.seg.Segmentation(
            images,
            frames,
            "BINARY",
            segments,
            content_label="PATHDIST",
            omit_empty_frames=bool(frames.any()),
            **identity,
        )
        if warnings:
            notice = f"flagged: {warnings}"
            seg.ContentDescription = _text(notice, _LABEL_BYTES)
            seg.ImageComments = _text(notice, _TEXT_BYTES)
            for segment in seg.SegmentSequence:
                segment.SegmentDescription = seg.ImageComments
        return _derived.encoded(seg, images[0])


def _frame(labels: NDArray[Any], to_index: NDArray[Any], image: Dataset) -> NDArray[Any]:
    """View the slice of ``labels`` that lies on ``image``. ``to_index`` (3, 4) maps LPS millimetres to it."""
    plane = image.ImagePositionPatient, image.ImageOrientationPatient, image.PixelSpacing
    to_patient = hd.spatial.PixelToReferenceTransformer(*plane).affine
    mapping = to_index @ to_patient[:, [1, 0, 3]]  # from (row, column, 1)
    shape = image.Rows, image.Columns
    steps = np.rint(mapping).astype(int)
    down, across = np.abs(steps[:, :2]).argmax(axis=0)
    (through,) = {0, 1, 2} - {down, across}
    index = steps[through, 2]
    errors = np.abs(mapping - steps)
    errors[through, 2] = 0  # the images of a resampled series lie between the slices
    drift = errors @ (*shape, 1)
    fits = (labels.shape[down], labels.shape[across]) == shape and 0 <= index < labels.shape[through]
    if not fits or drift.max() > _SAME_VOXEL:
        raise CaseError("the label map is not on the series' own grid, so it cannot refer to its images")
    return labels.transpose(through, down, across)[index, :: steps[down, 0], :: steps[across, 1]]


def _segment(
    number: int, name: str, algorithm: hd.AlgorithmIdentificationSequence
) -> hd.seg.SegmentDescription:
    """Code the standard's organ of the same name, if it has one. The label names the organ anyway."""
    key, side = name_key(name), side_of(name)
    with_side = _organ(key) if side else None  # such as the left ventricle
    organ = with_side or _organ(key.removeprefix(side)) or codes.SCT.Tissue
    segment = hd.seg.SegmentDescription(
        number, _text(name, _LABEL_BYTES), _ANATOMY, organ, "AUTOMATIC", algorithm
    )
    if side and not with_side:
        modifier = hd.sr.CodedConcept.from_code(_SIDES[side])
        segment.SegmentedPropertyTypeCodeSequence[0].SegmentedPropertyTypeModifierCodeSequence = [modifier]
    return segment


def _organ(key: str) -> Code | None:
    known = codes.cid7151.concepts.values()
    return next((code for code in known if name_key(code.meaning) in (key, f"{key}gland")), None)


def _text(text: str, most_bytes: int) -> str:
    """A backslash would split the value in two."""
    return re.sub(r"[\\\x00-\x1f]", " ", text).encode()[:most_bytes].decode(errors="ignore")
