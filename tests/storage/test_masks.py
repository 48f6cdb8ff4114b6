"""Masks that name their structures, or were drawn on other slices than the scan's."""

import io

import numpy as np
import pydicom
import pytest
from pydicom import Dataset, FileMetaDataset, uid

from pathdist.errors import CaseError
from pathdist_storage.readers.masks import inspect_mask
from pathdist_storage.readers.scans import read_mask, read_scan
from pathdist_storage.results.exports.dicom_seg import labels_seg
from tests.volumes import dicom_series, nifti, nrrd_file, saved

SHAPE = (8, 8, 20)
AFFINE = np.diag([-1.0, -1, 2, 1])  # slice k is at 2k mm
SCAN = read_scan([nifti(np.zeros(SHAPE, np.int16), AFFINE)])
CLASSES = {1: ["liver", "肝"], 2: ["spleen"], 3: ["kidney_right"], 4: ["kidney_left"]}
LEFT, RIGHT = "7771000", "24028007"


@pytest.fixture
def read(tmp_path):
    """Read a mask, and require that checking its header refuses it if and as reading does."""

    def outcome(function, *arguments):
        try:
            return function(*arguments)
        except CaseError as error:
            return error

    def read(data, classes=CLASSES, scan=SCAN):
        (tmp_path / "mask").write_bytes(data)
        checked = outcome(inspect_mask, str(tmp_path / "mask"), scan.header, classes)
        labels = outcome(read_mask, data, scan, classes)
        if isinstance(labels, CaseError):
            assert str(checked) == str(labels)
            raise labels
        assert checked is None
        return labels

    return read


def item(**tags):
    dataset = Dataset()
    dataset.update(tags)
    return dataset


def dicom_file(sop_class, **tags):
    dataset = item(SOPClassUID=sop_class, SOPInstanceUID="1.2.3", **tags)
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return saved(dataset)


def coded(meaning, side):
    modifiers = [item(CodeValue=side)] if side else []
    return [item(CodeMeaning=meaning, SegmentedPropertyTypeModifierCodeSequence=modifiers)]


def seg(*segments, side=8, **measures):
    """Each segment is a label, a coded organ, a coded side, and the heights of the frames that it fills."""
    frames = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=[0, 0, height])],
            SegmentIdentificationSequence=[item(ReferencedSegmentNumber=number)],
        )
        for number, (*_, heights) in enumerate(segments, 1)
        for height in heights
    ]
    shared = item(
        PixelMeasuresSequence=[item(PixelSpacing=[1, 1], **measures)],
        PlaneOrientationSequence=[item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])],
    )
    return dicom_file(
        uid.SegmentationStorage,
        SegmentationType="BINARY",
        SegmentSequence=[
            item(
                SegmentNumber=number, SegmentLabel=label, SegmentedPropertyTypeCodeSequence=coded(organ, code)
            )
            for number, (label, organ, code, _) in enumerate(segments, 1)
        ],
        SharedFunctionalGroupsSequence=[shared],
        PerFrameFunctionalGroupsSequence=frames,
        Rows=side,
        Columns=side,
        NumberOfFrames=len(frames),
        BitsAllocated=1,
        PixelData=b"\xff" * 8 * len(frames),
    )


def rtstruct(heights, *, name="liver", side="", rise=0):
    corners = [(-0.5, -0.5, 0), (7.5, -0.5, 0), (7.5, 7.5, rise), (-0.5, 7.5, rise)]
    contours = [
        item(ContourGeometricType="CLOSED_PLANAR", ContourData=np.add(corners, [0, 0, z]).ravel().tolist())
        for z in heights
    ]
    return dicom_file(
        uid.RTStructureSetStorage,
        StructureSetROISequence=[item(ROINumber=1, ROIName=name)],
        ROIContourSequence=[item(ReferencedROINumber=1, ContourSequence=contours)],
        RTROIObservationsSequence=[
            item(ReferencedROINumber=1, RTROIIdentificationCodeSequence=coded("", side))
        ],
    )


def filled_slices(labels):
    assert (labels == labels[:1, :1]).all()
    return np.flatnonzero(labels[0, 0]).tolist()


@pytest.mark.parametrize(
    ("heights", "spacing", "expected"),
    [
        ([8, 12, 16, 20], 4, range(3, 11)),
        ([7, 12, 17, 22], 5, range(3, 13)),
        ([8, 12], 4, range(3, 7)),
        ([4, 8, 12, 24, 28, 32], 4, [*range(1, 7), *range(11, 17)]),
        ([3.5, 4.5, 5.5, 6.5, 7.5, 8.5], 1, range(2, 5)),
        ([4, 6, 8, 12, 14], 2, [2, 3, 4, 6, 7]),
        ([0, 12, 24], 2, [0, 6, 12]),
        ([0, 2, 10, 18, 20], 2, [0, 1, 5, 9, 10]),
    ],
)
def test_each_slice_takes_the_nearest_plane_and_real_gaps_stay(read, heights, spacing, expected):
    liver = ("liver", "", "", heights)
    for data in (
        rtstruct(heights),
        seg(liver, SliceThickness=spacing),
        seg(liver, SpacingBetweenSlices=spacing),
    ):
        assert filled_slices(read(data)) == list(expected)


@pytest.mark.parametrize(
    ("heights", "thickness", "spacing", "expected"),
    [
        ([10], 6, 6, [4, 5, 6]),
        ([4, 8, 12], 2, 2, [2, 4, 6]),
        ([4, 6, 10], 5, 2, [2, 3, 5]),
        ([2, 10, 18], 2, None, [1, 5, 9]),
    ],
)
def test_a_segs_stated_spacing_is_believed(read, heights, thickness, spacing, expected):
    data = seg(("liver", "", "", heights), SliceThickness=thickness, SpacingBetweenSlices=spacing)
    assert filled_slices(read(data)) == expected


def test_contours_and_the_export_of_a_resampled_series_lie_on_its_own_slices(read):
    kept = [0, 1, 2, 3, 4, 7, 10, 13, 16]
    slices = dicom_series(np.zeros(SHAPE), AFFINE)
    files = [saved(slices[index]) for index in kept]
    scan = read_scan(files)
    labels = read(rtstruct([6, 8, 14, 20]), scan=scan)
    assert filled_slices(labels) == list(range(3, 12))
    exported = labels_seg(files, labels, scan.scan.affine, {1: "liver"}, model="m")
    np.testing.assert_array_equal(read(exported, scan=scan), labels)


@pytest.mark.parametrize("shared", [[], [item(ImagePositionPatient=[3, 3, 0])]])
def test_a_frames_own_position_wins_over_a_shared_one(read, shared):
    data = seg(("liver", "", "", [4, 6]))
    changed, file = pydicom.dcmread(io.BytesIO(data)), io.BytesIO()
    changed.SharedFunctionalGroupsSequence[0].PlanePositionSequence = shared
    changed.save_as(file)
    assert read(data).any() and np.array_equal(read(file.getvalue()), read(data))


def test_the_side_and_an_unlabelled_organ_come_from_the_codes(read):
    data = seg(
        ("Kidney", "Kidney", RIGHT, [0]),
        ("Kidney", "Kidney", LEFT, [2]),
        ("Segment_3", "Spleen", "", [4]),
        ("tumour", "Liver", "", [6]),
    )
    assert read(data)[0, 0, :4].tolist() == [3, 4, 2, 0]
    assert read(data, {9: ["kidney"]})[0, 0, :4].tolist() == [9, 9, 0, 0]
    assert read(rtstruct([0], name="Kidney", side=LEFT))[0, 0, 0] == 4


def slicer(layers, *segments):
    """Each segment is a name, a layer, a value and its tags; a field that is None is left out."""
    fields = {
        f"Segment{number}_{field}": str(value)
        for number, segment in enumerate(segments)
        for field, value in zip(("Name", "Layer", "LabelValue", "Tags"), segment, strict=False)
        if value is not None
    }
    return nrrd_file(np.asarray(layers, np.uint8), AFFINE, **fields)


BANDS = np.broadcast_to(np.arange(20) // 5, SHAPE)  # 0 to 3


def test_slicers_segments_go_by_name_and_not_by_value(read):
    codes = f"SCT^123037004^Anatomy~SCT^64033007^Kidney~SCT^{LEFT}^Left"
    tags = f"Status:done|TerminologyEntry:a list~{codes}~another list~^^~^^|"
    data = slicer(BANDS, ("Spleen", 0, 1), ("ABC", 0, 2), ("Segment_3", 0, 3, tags))
    in_chinese = data.replace(b"ABC", "肝".encode())
    np.testing.assert_array_equal(read(in_chinese), np.array([0, 2, 1, 4])[BANDS])
    np.testing.assert_array_equal(read(data), np.array([0, 2, 0, 4])[BANDS])


def test_segments_that_nobody_named_keep_their_values(read):
    data = slicer(BANDS, *((f"Segment_{value}", 0, value) for value in (1, 2, 3)))
    for classes in (CLASSES, {}):
        np.testing.assert_array_equal(read(data, classes), BANDS)


@pytest.mark.parametrize("segments", [[("liver", 1, 1), ("spleen", 0, 1)], [("spleen",), ("liver",)]])
def test_where_layers_overlap_the_smaller_segment_shows(read, segments):
    data = slicer([BANDS == 2, BANDS > 0], *segments)
    np.testing.assert_array_equal(read(data), np.array([0, 1, 2, 1])[BANDS])


def test_a_label_map_may_be_one_slice_thick(read):
    assert filled_slices(read(nrrd_file(np.ones((8, 8, 1), np.uint8), AFFINE))) == [0]


@pytest.mark.parametrize(
    ("data", "classes", "message"),
    [
        (slicer([BANDS, BANDS]), CLASSES, "2 layers, and its header does not name"),
        (slicer(BANDS, ("Leber", 0, 1)), CLASSES, r"\(Leber\).*aliases"),
        (slicer(BANDS, ("liver", 0, 1)), {}, "give --classes"),
        (slicer(BANDS, ("liver", 1, 1)), CLASSES, "in layer 1 of 1"),
        (seg(("Kidney_L", "Kidney", RIGHT, [0])), CLASSES, "'Kidney_L' is coded as right"),
        (seg(("liver", "", "", [0]), side=60_000), CLASSES, "over the limit"),
        (rtstruct([4], rise=3), CLASSES, "at an angle, across 1.5"),
        (rtstruct([90]), CLASSES, "outside the scan"),
    ],
    ids=range(8),
)
def test_an_ambiguous_mask_is_refused(read, data, classes, message):
    with pytest.raises(CaseError, match=f"^mask: .*{message}"):
        read(data, classes)
