"""DICOM masks in and out, and GeoJSON. Readers here are independent of ours: pydicom, highdicom, shapely."""

import io
import itertools
import json
import shutil
import subprocess

import highdicom as hd
import numpy as np
import pydicom
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pydicom import Dataset, FileMetaDataset, uid
from scipy.spatial.transform import Rotation

from pathdist.errors import CaseError
from pathdist_storage.readers import structures
from pathdist_storage.readers.names import name_key
from pathdist_storage.readers.pictures import as_displayed
from pathdist_storage.readers.volumes import VolumeHeader
from pathdist_storage.results.exports.dicom_seg import labels_seg
from pathdist_storage.results.exports.dicom_sr import Cluster, clusters_sr
from pathdist_storage.results.exports.geojson import Finding, Frame, Regions, regions_geojson

FLIP = np.diag([-1.0, -1, 1, 1])
AXIAL = np.array(
    [[0, 0, 0.7, -12], [0, 1.1, 0, 30], [2.5, 0, 0, -80], [0, 0, 0, 1]]
)  # (slice, row, column) to LPS
LABELS = np.zeros((4, 7, 9), np.uint8)
LABELS[0:2, 1:4, 2:8], LABELS[1:3, 5, 0:3] = 3, 8
NAMES = {3: "liver", 8: "左腮腺", 9: "never found"}
WARNINGS = "左腮腺 is far from its usual place; the votes agree 31%, where 60% is the least expected"
CLASSES = {value: [name] for value, name in NAMES.items()}
ORDERS = list(itertools.product(itertools.permutations(range(3)), itertools.product((1, -1), repeat=3)))
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=40)


def read_structures(data, shape, affine, classes, **header):
    return structures.read_structures(data, VolumeHeader(shape, affine, None, **header), classes)


def file_of(sop_class, number=1, **tags):
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.update({
        "SpecificCharacterSet": "GB18030", "PatientName": "张^三", "PatientID": "007",
        "SOPClassUID": sop_class,
        "SOPInstanceUID": f"1.2.840.99.3.{number}", "SeriesInstanceUID": "1.2.840.99.2",
        "StudyInstanceUID": "1.2.840.99.1", "FrameOfReferenceUID": "1.2.840.99.4",
    } | tags)  # fmt: skip
    buffer = io.BytesIO()
    dataset.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()


def series(shape, to_lps):
    spacing = np.linalg.norm(to_lps[:3, :3], axis=0)
    return [
        file_of(
            uid.CTImageStorage, 50 - index, Modality="CT", Rows=shape[1], Columns=shape[2],
            PixelSpacing=spacing[1:].round(6).tolist(),
            ImagePositionPatient=(to_lps @ [index, 0, 0, 1])[:3].round(6).tolist(),
            ImageOrientationPatient=(to_lps[:3, :3] / spacing).T[[2, 1]].ravel().round(8).tolist(),
        )
        for index in range(shape[0])
    ]  # fmt: skip


def turned(labels, affine, order, signs):
    """The same voxels at the same places in the patient, in another axis order."""
    labels = labels.transpose(order)[:: signs[0], :: signs[1], :: signs[2]]
    steps = np.diag([*signs, 1.0])
    steps[:3, 3] = np.where(np.array(signs) < 0, np.array(labels.shape) - 1, 0)
    return labels, affine[:, [*order, 3]] @ steps


def item(**tags):
    dataset = Dataset()
    dataset.update(tags)
    return dataset


def rtstruct(rois, to_lps=AXIAL):
    """``rois`` maps a name to its boxes: slice, first and last row, first and last column."""

    def contour(index, top, bottom, left, right):
        rows, columns = (top - 0.4, bottom + 0.4), (left - 0.4, right + 0.4)
        corners = np.array([[index, rows[r], columns[c], 1] for r, c in ((0, 0), (0, 1), (1, 1), (1, 0))])
        points = (corners @ to_lps.T)[:, :3].round(3).ravel().tolist()
        return item(ContourGeometricType="CLOSED_PLANAR", ContourData=points)

    return file_of(
        uid.RTStructureSetStorage,
        StructureSetROISequence=[item(ROINumber=number, ROIName=name) for number, name in enumerate(rois)],
        ROIContourSequence=[
            item(ReferencedROINumber=number, ContourSequence=[contour(*box) for box in boxes])
            for number, boxes in enumerate(rois.values())
        ],
    )


ROIS = {
    "BODY": [(0, 0, 6, 0, 8)],
    "LIVER": [(0, 1, 3, 2, 7), (1, 1, 3, 2, 7)],
    "Parotid_L": [(1, 5, 5, 0, 2), (2, 5, 5, 0, 2)],
    "Cord": [],
}


def test_contours_by_alias_and_an_undrawn_organ_has_no_voxel():
    classes = {3: ["liver"], 8: ["gland", "left parotid"], 5: ["cord"], 6: ["mandible"]}
    labels = read_structures(rtstruct(ROIS), LABELS.shape, FLIP @ AXIAL, classes)
    assert np.array_equal(labels, LABELS)


def test_holes_and_the_smaller_organ_show():
    data = rtstruct({"small": [(0, 0, 0, 0, 1)], "big": [(0, 0, 4, 0, 4), (0, 2, 2, 2, 3)]})
    expected = np.zeros_like(LABELS)
    expected[0, :5, :5], expected[0, 2, 2:4], expected[0, 0, :2] = 2, 0, 1
    assert np.array_equal(
        read_structures(data, LABELS.shape, FLIP @ AXIAL, {1: ["small"], 2: ["big"]}), expected
    )


@pytest.mark.parametrize(
    ("rois", "frame", "message"),
    [
        ({"Leber": [(0, 1, 3, 2, 7)]}, "", r"\(Leber\).*aliases"),
        ({"liver": [(40, 1, 3, 2, 7)]}, "", "outside the scan"),
        (ROIS, "1.2.3", "another frame of reference"),
    ],
)
def test_contours_of_another_scan_are_refused(rois, frame, message):
    with pytest.raises(CaseError, match=message):
        read_structures(rtstruct(rois), LABELS.shape, FLIP @ AXIAL, CLASSES, frame_of_reference=frame)


def test_names_match_whatever_their_style_but_sides_stay_apart():
    assert len({name_key(name) for name in ("Parotid_L", "lt parotid", "LeftParotid", "PAROTID (L)")}) == 1
    assert name_key("Parotid_R") != name_key("Parotid_L")
    assert name_key("左侧腮腺") == name_key("腮腺_L")


@pytest.mark.parametrize(("order", "signs"), ORDERS)
def test_seg_lies_at_the_same_patient_coordinates_for_every_axis_order(order, signs):
    scanned, to_lps = turned(LABELS, AXIAL, order, signs)
    data = labels_seg(series(scanned.shape, to_lps), LABELS, FLIP @ AXIAL, NAMES, model="m")
    seg, found = pydicom.dcmread(io.BytesIO(data)), set()
    shared = seg.SharedFunctionalGroupsSequence[0]
    across, down = np.reshape(shared.PlaneOrientationSequence[0].ImageOrientationPatient, (2, 3))
    steps = np.array([down, across]) * np.reshape(shared.PixelMeasuresSequence[0].PixelSpacing, (2, 1))
    bits = np.unpackbits(np.frombuffer(seg.PixelData, np.uint8), bitorder="little")
    frames = bits[: seg.NumberOfFrames * seg.Rows * seg.Columns].reshape(-1, seg.Rows, seg.Columns)
    for frame, pixels in zip(seg.PerFrameFunctionalGroupsSequence, frames, strict=True):
        name = seg.SegmentSequence[
            frame.SegmentIdentificationSequence[0].ReferencedSegmentNumber - 1
        ].SegmentLabel
        points = np.argwhere(pixels) @ steps + np.array(frame.PlanePositionSequence[0].ImagePositionPatient)
        found |= {(name, *point) for point in points.round(2).tolist()}
    assert found == {
        (NAMES[LABELS[tuple(index)]], *(AXIAL @ [*index, 1])[:3].round(2).tolist())
        for index in np.argwhere(LABELS)
    }


@seeded
@given(st.sampled_from(ORDERS), st.tuples(*[st.floats(-40, 40)] * 3), st.floats(-0.3, 0.3))
def test_geometry_round_trip_for_oblique_and_tilted_scans(axes, degrees, shear):
    to_lps = AXIAL.copy()
    to_lps[1, 0] = shear * to_lps[2, 0]
    to_lps[:3] = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix() @ to_lps[:3]
    labels, affine = turned(LABELS, FLIP @ to_lps, *axes)
    classes = CLASSES | {8: [NAMES[8], "parotid l"]}
    for data in (
        labels_seg(series(LABELS.shape, to_lps), labels, affine, NAMES, model="m"),
        rtstruct(ROIS, to_lps),
    ):
        assert np.array_equal(read_structures(data, labels.shape, affine, classes), labels)


def test_a_seg_that_has_lost_tags_that_do_not_place_it_is_read():
    data = labels_seg(series(LABELS.shape, AXIAL), LABELS, FLIP @ AXIAL, NAMES, model="m")
    seg, buffer = pydicom.dcmread(io.BytesIO(data)), io.BytesIO()
    for groups in seg.PerFrameFunctionalGroupsSequence:
        groups.update(seg.SharedFunctionalGroupsSequence[0])
        del groups.FrameContentSequence
    del seg.FrameOfReferenceUID, seg.SharedFunctionalGroupsSequence
    del seg.SegmentSequence[0].SegmentedPropertyCategoryCodeSequence
    seg.save_as(buffer)
    assert np.array_equal(read_structures(buffer.getvalue(), LABELS.shape, FLIP @ AXIAL, CLASSES), LABELS)


def test_seg_refers_to_its_sources_and_keeps_the_patient():
    data = labels_seg(series(LABELS.shape, AXIAL), LABELS, FLIP @ AXIAL, NAMES, model="m")
    seg = pydicom.dcmread(io.BytesIO(data))
    first = seg.PerFrameFunctionalGroupsSequence[0]
    index = round((first.PlanePositionSequence[0].ImagePositionPatient[2] + 80) / 2.5)
    source = first.DerivationImageSequence[0].SourceImageSequence[0]
    assert source.ReferencedSOPInstanceUID == f"1.2.840.99.3.{50 - index}"
    assert (seg.PatientName, seg.PatientID, seg.StudyInstanceUID) == ("张^三", "007", "1.2.840.99.1")
    assert seg.SegmentSequence[0].SegmentedPropertyTypeCodeSequence[0].CodeMeaning == "Liver"


def test_seg_codes_the_side_and_says_that_a_case_is_flagged():
    def export(warnings):
        names, files = {3: "Kidney_R", 8: "left ventricle", 9: "liver"}, series(LABELS.shape, AXIAL)
        return pydicom.dcmread(
            io.BytesIO(labels_seg(files, LABELS, FLIP @ AXIAL, names, model="m", warnings=warnings))
        )

    plain, flagged = export(""), export(WARNINGS)
    types = [segment.SegmentedPropertyTypeCodeSequence[0] for segment in plain.SegmentSequence]
    assert [
        [code.CodeMeaning for code in (one, *one.get("SegmentedPropertyTypeModifierCodeSequence", ()))]
        for one in types
    ] == [["Kidney", "Right"], ["Left ventricle"], ["Liver"]]
    assert "flagged" not in str(plain).lower()
    assert "FLAGGED" in flagged.SeriesDescription
    assert flagged.ContentDescription.startswith("flagged: 左腮腺 is far")
    assert {one.SegmentDescription for one in flagged.SegmentSequence} == {f"flagged: {WARNINGS}"}
    assert flagged.SOPInstanceUID != plain.SOPInstanceUID


def test_seg_of_another_grid_is_refused():
    with pytest.raises(CaseError, match="own grid"):
        labels_seg(series(LABELS.shape, AXIAL), LABELS[:, 1:], FLIP @ AXIAL, NAMES, model="m")


MAMMOGRAM = file_of(
    uid.DigitalMammographyXRayImageStorageForPresentation, Modality="MG", Rows=300, Columns=200
)
CLUSTERS = [Cluster(20, 250, 15, 4, 0.75), Cluster(195, 30, 10, 3, 0.5)]


def test_sr_gives_each_circle_and_its_measurements():
    data = clusters_sr(MAMMOGRAM, CLUSTERS, spacing_mm=0.1, model="m")
    groups = hd.sr.srread(io.BytesIO(data)).content.get_planar_roi_measurement_groups()
    assert [group.roi.value.tolist() for group in groups] == [
        [[20.5, 250.5], [35.5, 250.5]],
        [[195.5, 30.5], [185.5, 30.5]],
    ]
    assert [[one.value for one in group.get_measurements()] for group in groups] == [
        [4, 0.75, 3],
        [3, 0.5, 2],
    ]
    assert groups[0].roi.ContentSequence[0].referenced_sop_instance_uid == "1.2.840.99.3.1"


def test_the_same_answer_is_the_same_bytes():
    files = series(LABELS.shape, AXIAL)
    assert (
        len({labels_seg(order, LABELS, FLIP @ AXIAL, NAMES, model="m") for order in (files, files[::-1])})
        == 1
    )
    assert len({clusters_sr(MAMMOGRAM, CLUSTERS, spacing_mm=0.1, model="m") for _ in range(2)}) == 1


def test_uids_follow_the_content():
    first, again, other = (
        pydicom.dcmread(
            io.BytesIO(clusters_sr(MAMMOGRAM, clusters, spacing_mm=0.1, model="m"))
        ).SOPInstanceUID
        for clusters in (CLUSTERS, CLUSTERS, CLUSTERS[:1])
    )
    assert first == again != other


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="needs dicom3tools")
@pytest.mark.parametrize("found", [True, False])
@pytest.mark.parametrize("kind", ["ComprehensiveSR", "Segmentation"])
def test_dciodvfy_finds_no_error(tmp_path, kind, found):
    if kind == "Segmentation":
        data = labels_seg(
            series(LABELS.shape, AXIAL),
            LABELS * found,
            FLIP @ AXIAL,
            NAMES,
            model="0" * 64,
            warnings=WARNINGS * found,
        )
    else:
        data = clusters_sr(MAMMOGRAM, CLUSTERS * found, spacing_mm=0.1, model="0" * 64)
    (tmp_path / "export.dcm").write_bytes(data)
    lines = subprocess.run(
        ["dciodvfy", tmp_path / "export.dcm"], capture_output=True, text=True
    ).stderr.splitlines()
    assert kind in lines
    assert not [line for line in lines if "Error" in line]


@seeded
@given(arrays(np.uint8, (6, 8), elements=st.integers(0, 2), fill=st.nothing()), st.integers(1, 8))
def test_geojson_polygons_are_valid_and_cover_exactly_their_stored_pixels(stored, orientation):
    displayed = as_displayed(stored, orientation)
    probabilities = np.array([[0.9, 0.6], [0.2, 0.1], [np.nan, np.nan]])
    box = (0, 0, 10 * displayed.shape[1], 10 * displayed.shape[0])
    probabilities, findings = probabilities[: stored.max() + 1], [Finding(0, np.array([0]), {})]
    frame = Frame(box[:1:-1], orientation)
    written = regions_geojson([Regions(displayed, box)], probabilities, findings, ["角囊肿", "b"], frame)
    features = json.loads(written)["features"]
    if 0 in stored:
        annotation = features.pop(0)
        assert annotation["properties"]["objectType"] == "annotation"
        assert annotation["geometry"] == features[0]["geometry"]
    y, x = 10 * np.indices(stored.shape) + 5
    for region, feature in zip([region for region in (0, 1) if region in stored], features, strict=True):
        outline = shapely.from_geojson(json.dumps(feature))
        assert outline.is_valid and feature["properties"]["objectType"] == "detection"
        assert outline.area == 100 * (stored == region).sum()
        assert np.array_equal(shapely.contains_xy(outline, x, y), stored == region)
        assert feature["properties"].get("classification", {}).get("name") == ("角囊肿", None)[region]
        assert list(feature["properties"]["measurements"].values()) == probabilities[region].tolist()
