import copy
import gzip
import io
import itertools

import nibabel
import numpy as np
import pytest
from nibabel.orientations import apply_orientation, inv_ornt_aff
from PIL import Image
from pydicom import uid

from pathdist.errors import CaseError, RefusedError, SkippedCase
from pathdist_storage.readers import scans, volumes
from pathdist_storage.readers.pictures import encode_jpeg, encode_png
from pathdist_storage.readers.scans import read_mask, read_scan
from pathdist_storage.tables.classes import read_classes
from tests.support import allocating_under
from tests.volumes import dicom_series, nifti, nrrd_file, saved

VALUES = np.random.default_rng(0).integers(-1000, 2000, (5, 6, 7)).astype(np.int16)
LABELS = (VALUES > 500).astype(np.uint8) + (VALUES > 1500)
AFFINE = np.array([[0.7, 0, 0, -31.5], [0, 1.1, 0, 12.25], [0, 0, 2.5, 140], [0, 0, 0, 1]])
TURNS = [
    np.column_stack(turn)
    for turn in itertools.product(itertools.permutations(range(3)), itertools.product((1, -1), repeat=3))
]


WRITERS = {
    "nifti": lambda values, affine: [nifti(values, affine)],
    "nrrd": lambda values, affine: [nrrd_file(values, affine)],
    "dicom": lambda values, affine: list(map(saved, dicom_series(values, affine))),
}


def assert_is_the_volume(values, affine, expected=VALUES, expected_affine=AFFINE):
    """Compare in patient coordinates, by nibabel's own reorientation."""
    upright = nibabel.as_closest_canonical(nibabel.Nifti1Image(np.asarray(values, np.float32), affine))
    np.testing.assert_array_equal(upright.dataobj, expected)
    np.testing.assert_allclose(upright.affine, expected_affine, atol=1e-4)


def read_series(slices, series=""):
    return read_scan(list(map(saved, slices)), series).scan


def decoded(data):
    return nibabel.Nifti1Image.from_bytes(gzip.decompress(data))


@pytest.mark.parametrize("kind", WRITERS)
def test_all_48_orientations_are_read_and_masks_come_back_on_their_grid(kind):
    for turn in TURNS:
        affine = AFFINE @ inv_ornt_aff(turn, VALUES.shape)
        read = read_scan(WRITERS[kind](apply_orientation(VALUES, turn), affine))
        assert_is_the_volume(read.scan.values, read.scan.affine)
        labels = read_mask(nifti(LABELS, AFFINE), read, {})
        written = decoded(read.encode_mask(labels))
        assert_is_the_volume(written.dataobj, written.affine, LABELS)
        assert written.shape == read.scan.shape
        np.testing.assert_allclose(written.affine, affine if kind != "dicom" else read.scan.affine, atol=1e-4)


def test_slices_are_sorted_by_position_and_strays_are_ignored():
    slices = dicom_series(VALUES, AFFINE)
    for one, number in zip(slices, [4, 1, 7, 2, 2, 9, 0], strict=True):
        one.InstanceNumber, one.SliceThickness = number, 9
    scout, dose = dicom_series(VALUES, AFFINE)[:2]
    scout.ImageType, dose.Modality = ["ORIGINAL", "PRIMARY", "LOCALIZER"], "RTDOSE"
    files = [saved(slices[i]) for i in (3, 0, 6, 3, 2, 5, 1, 4)] + [b"notes", saved(scout), saved(dose)]
    scan = read_scan(files).scan
    assert_is_the_volume(scan.values, scan.affine)


def test_a_compressed_series_and_an_inverted_one_read_the_same():
    compressed, inverted = dicom_series(VALUES, AFFINE), dicom_series(VALUES, AFFINE)
    for one in compressed:
        one.compress(uid.RLELossless)
    for one in inverted:
        one.PixelData, one.PhotometricInterpretation = (4095 - one.pixel_array).tobytes(), "MONOCHROME1"
    for scan in map(read_series, (compressed, inverted)):
        assert_is_the_volume(scan.values, scan.affine)


def test_one_of_several_series_is_chosen_by_number_name_or_uid():
    first, second = dicom_series(VALUES, AFFINE), dicom_series(VALUES[..., :4] + 1, AFFINE, number=8)
    with pytest.raises(CaseError, match=r"2 series \(number 1 with 7 slices; number 8 with 4 slices\)"):
        read_series(first + second)
    with pytest.raises(CaseError, match="0 match"):
        read_series(first + second, "3")
    for wanted in ("8", "series 8", second[0].SeriesInstanceUID):
        np.testing.assert_array_equal(read_series(first + second, wanted).values, VALUES[..., :4] + 1)


@pytest.mark.parametrize("degrees", [2, 15, -30])
def test_a_tilted_gantry_is_kept_as_shear_whatever_the_tag_says(degrees):
    tilted, angle = AFFINE.copy(), np.radians(degrees)
    tilted[:3, 1] = 1.1 * np.array([0, np.cos(angle), np.sin(angle)])
    slices = dicom_series(VALUES, tilted)
    for one in slices:
        one.GantryDetectorTilt = 0
    read = read_scan(list(map(saved, slices)))
    written = decoded(read.encode_mask(LABELS))
    np.testing.assert_allclose([read.scan.affine, written.affine], [tilted] * 2, atol=1e-4)
    assert written.header["qform_code"] == 0


def test_rounded_positions_are_no_fault():
    thin = AFFINE @ np.diag([1, 1, 0.25, 1])
    slices = dicom_series(VALUES, thin)
    for one in slices:
        one.ImagePositionPatient = [round(float(x), 1) for x in one.ImagePositionPatient]
    np.testing.assert_allclose(read_series(slices).affine, thin, atol=0.06)


@pytest.mark.parametrize(
    ("tag", "value", "message"),
    [
        (None, None, "slices 3 and 4 are 5.00 mm apart, most others 2.50 mm"),
        ("ImagePositionPatient", [31.5, -12.25, 145], r"two different images lie at 145.0 mm \(slice 3\)"),
        ("ImagePositionPatient", [35.5, -12.25, 147.5], "slice 4 is 4.0 mm to one side"),
        ("ImagePositionPatient", None, "1 of the 7 images have no ImagePositionPatient"),
        ("PixelSpacing", [1.1, 0.9], "differ in PixelSpacing"),
        ("ImageOrientationPatient", [-1, 0, 0, 0, -0.96, 0.28], "differ in ImageOrientationPatient"),
        ("RescaleType", "Z_EFF", "not Hounsfield units: RescaleType is 'Z_EFF'"),
        ("RescaleIntercept", None, "1 of the 7 images have no RescaleIntercept"),
        ("NumberOfFrames", 3, "multi-frame"),
        ("PixelData", b"\0\0", "unreadable"),
    ],
)
def test_a_faulty_series_is_refused_by_name_with_the_numbers(tag, value, message):
    slices = dicom_series(VALUES, AFFINE)
    if tag:
        setattr(slices[3], tag, value)
    else:
        del slices[3]
    with pytest.raises(CaseError, match=message) as caught:
        read_series(slices)
    assert not isinstance(caught.value, SkippedCase)


@pytest.mark.parametrize(
    ("tag", "value"), [("ImageOrientationPatient", [2, 0, 0, 0, 2, 0]), ("PixelSpacing", [1.1, -0.7])]
)
def test_a_series_whose_geometry_is_impossible_is_refused(tag, value):
    slices = dicom_series(VALUES, AFFINE)
    for one in slices:
        setattr(one, tag, value)
    with pytest.raises(CaseError, match=f"no geometry: {tag}"):
        read_series(slices)


@pytest.mark.parametrize(
    "tags",
    [
        {"ImageOrientationPatient": [0, 1, 0, 0, 0, -1]},
        {"SamplesPerPixel": 3},
        {"SOPClassUID": uid.SecondaryCaptureImageStorage, "ImageOrientationPatient": None},
        {"ImageType": ["DERIVED", "SECONDARY"], "Rows": 3},
    ],
)
def test_a_reference_picture_in_a_series_is_left_out(tags):
    slices = dicom_series(VALUES, AFFINE)
    picture = copy.deepcopy(slices[0])
    picture.update(tags | {"SOPInstanceUID": uid.generate_uid()})
    scan = read_series([picture, *slices])
    assert_is_the_volume(scan.values, scan.affine)


def test_a_series_of_two_stacks_is_refused():
    slices, across = dicom_series(VALUES, AFFINE), dicom_series(VALUES[..., :4], AFFINE[[2, 1, 0, 3]])
    for one in across:
        one.SeriesInstanceUID = slices[0].SeriesInstanceUID
    with pytest.raises(CaseError, match="differ in ImageOrientationPatient"):
        read_series(slices + across)


RAMP = np.broadcast_to(10 * np.arange(30), (5, 6, 30))


@pytest.mark.parametrize(
    "kept", [[*range(9), *range(10, 30, 2)], [0, 4, 8, 12, 15, 17, 19, 21], [0, 2, 4, 6, 9, 12, 15, 18, 21]]
)
def test_a_series_of_two_spacings_is_resampled_to_the_finer(kept):
    slices = dicom_series(RAMP, AFFINE)
    scan = read_series([slices[index] for index in kept])
    heights = np.linspace(0, kept[-1], scan.shape[2])
    assert heights[1] == pytest.approx(np.diff(kept).min(), rel=0.06)
    np.testing.assert_allclose(scan.affine, AFFINE @ np.diag([1, 1, heights[1], 1]), atol=1e-4)
    np.testing.assert_allclose(scan.values[2, 3], 10 * heights, atol=0.25)


@pytest.mark.parametrize("lost", [[1], [3, 5], [16], [26]])
def test_missing_slices_are_not_taken_for_another_spacing(lost):
    slices = dicom_series(RAMP, AFFINE)
    with pytest.raises(CaseError, match="missing slices"):
        read_series([slices[index] for index in [*range(10), *range(10, 30, 2)] if index not in lost])


@pytest.mark.parametrize("kept", [[*range(6), 11, 17, *range(23, 30)], [*range(6), 12, 19, 26]])
def test_even_gaps_wider_than_any_slice_are_missing_slices(kept):
    slices = dicom_series(RAMP, AFFINE)
    with pytest.raises(CaseError, match="missing slices"):
        read_series([slices[index] for index in kept])


def nifti_with(sform=None, qform=None, **fields):
    image = nibabel.Nifti1Image(VALUES, None)
    image.header.set_qform(qform, 0 if qform is None else "scanner")
    image.header.set_sform(sform, 0 if sform is None else "aligned")
    data = image.to_bytes()
    header = nibabel.Nifti1Header(data[:348])
    for field, value in fields.items():
        header[field] = value
    return header.binaryblock + data[348:]


UNIT_STEPS = AFFINE / [0.7, 1.1, 2.5, 1]
PIXDIM = [1, 0.7, 1.1, 2.5, 1, 1, 1, 1]


@pytest.mark.parametrize(
    "data",
    [
        nifti_with(UNIT_STEPS, AFFINE),
        nifti_with(np.eye(4), AFFINE),
        nifti_with(UNIT_STEPS, pixdim=PIXDIM),
        nifti_with(AFFINE, np.eye(4)),
        nifti_with(AFFINE, pixdim=0),
        nifti_with(AFFINE, vox_offset=0),
        nifti_with(AFFINE, vox_offset=348),
        nrrd_file(VALUES, np.diag([0.1, 0.1, 0.1, 1]) @ AFFINE, **{"space units": ["cm"] * 3}),
        nrrd_file(VALUES, np.diag([1e3, 1e-3, 1, 1]) @ AFFINE, **{"space units": ["microns", "m", "mm"]}),
        nrrd_file(VALUES[None], AFFINE),
        nrrd_file(VALUES, AFFINE, encoding="bzip2"),
    ],
    ids=range(11),
)
def test_units_are_honoured_and_a_field_left_at_its_default_yields(data):
    read = read_scan([data])
    assert_is_the_volume(read.scan.values, read.scan.affine)
    np.testing.assert_array_equal(read_mask(read.encode_mask(LABELS), read, {}), LABELS)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (nifti_with(AFFINE @ np.diag([1, 1, 2, 1]), AFFINE), "0.7 x 1.1 x 5, and pixdim 0.7 x 1.1 x 2.5"),
        (nifti_with(AFFINE @ np.diag([-1, 1, 1, 1]), AFFINE), "LAS in the sform, and to RAS in the qform"),
        (nifti_with(np.diag([-1, 1, 1, 1]), AFFINE), "LAS in the sform"),
        (nifti_with(None, AFFINE, pixdim=0), "pixdim gives voxels of 0 x 0 x 0"),
        (nifti_with(AFFINE, xyzt_units=5), "unknown code 5"),
        (nrrd_file(VALUES, AFFINE, **{"space units": ["pixel"] * 3}), "space units are 'pixel'"),
        (nrrd_file(np.stack([VALUES] * 2), AFFINE), "5 x 6 x 7 x 2"),
        (nifti(VALUES[..., :1], AFFINE), "5 x 6 x 1"),
    ],
    ids=range(8),
)
def test_an_ambiguous_header_is_refused_by_a_check_as_by_a_run(data, message, tmp_path):
    (tmp_path / "scan").write_bytes(data)
    with pytest.raises(CaseError, match=message):
        read_scan([data])
    with pytest.raises(CaseError, match=message):
        scans.inspect_scan([str(tmp_path / "scan")])


def test_a_quaternion_that_rounding_left_too_long_is_read():
    turned = np.diag([-1, -1, 1, 1]) @ AFFINE
    for sform in (turned, None):
        scan = read_scan([nifti_with(sform, turned, quatern_d=1.00001)]).scan
        np.testing.assert_allclose(scan.affine, turned, atol=1e-4)


def nrrd_with(fields, body, values=VALUES):
    return nrrd_file(values, AFFINE).partition(b"\n\n")[0] + f"\n{fields}\n\n".encode() + body


@pytest.mark.parametrize(
    ("fields", "megabytes"),
    [("content: none", 10), ("byte skip: 4", 10), ("byte skip: -1", 200), ("byteskip: 9999999999", 200)],
)
def test_an_nrrd_is_inflated_no_further_than_its_header_declares(fields, megabytes):
    data = nrrd_with(fields, gzip.compress(bytes(2**20), 1) * 1000)
    with allocating_under(megabytes), pytest.raises(CaseError, match=r"unreadable|over the limit"):
        read_scan([data])


@pytest.mark.parametrize("skip", [3, -1])
def test_an_nrrd_skips_lines_before_it_is_inflated_and_bytes_after(skip):
    body = b"a line\n" + gzip.compress(b"abc" + VALUES.tobytes("F"))
    read = read_scan([nrrd_with(f"line skip: 1\nbyte skip: {skip}", body)])
    np.testing.assert_array_equal(read.scan.values, VALUES)


def test_a_quantised_nrrd_scan_gets_its_own_scale_back_and_a_mask_keeps_its_labels():
    old = {"old min": -1024, "old max": 3072}
    read = read_scan([nrrd_file(((VALUES + 1024) // 16).astype(np.uint8), AFFINE, **old)])
    np.testing.assert_allclose(read.scan.values, VALUES, atol=8)
    np.testing.assert_array_equal(read_mask(nrrd_file(LABELS, AFFINE, **old), read, {}), LABELS)
    with pytest.raises(CaseError, match="only one of 'old min' and 'old max'"):
        read_scan([nrrd_file(VALUES, AFFINE, oldmin=0)])


def deflated_series(**tags):
    slices = dicom_series(VALUES, AFFINE)
    for one in slices:
        one.update(tags)
        one.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    return list(map(saved, slices))


def test_a_deflated_series_is_read_unless_its_headers_are_past_the_limit(monkeypatch):
    np.testing.assert_array_equal(read_scan(deflated_series()).scan.values, VALUES)
    files = deflated_series(Rows=2000, Columns=2000, PixelData=bytes(8 * 10**6))
    monkeypatch.setattr(volumes, "MAX_VOXELS", 10**7)
    with allocating_under(5), pytest.raises(CaseError, match="over the limit"):
        read_scan(files)


def test_a_flagged_label_map_says_why_in_its_header():
    warnings = "左腮腺 is far from its usual place; " * 4 + "most organs are missing"
    volume, picture = read_scan([nifti(VALUES, AFFINE)]), read_scan([encode_png(np.dstack([LABELS[0]] * 3))])
    data = volume.encode_mask(LABELS, warnings)
    header = decoded(data).header
    assert header["descrip"].item().decode().startswith("flagged: 左腮腺 is far")
    assert header.extensions[0].get_content().decode() == f"flagged: {warnings}"
    np.testing.assert_array_equal(read_mask(data, volume, {}), LABELS)
    for labels in (LABELS[0], LABELS[0] * np.uint16(300)):
        data = picture.encode_mask(labels, warnings)
        assert Image.open(io.BytesIO(data)).text == {"Description": f"flagged: {warnings}"}
        np.testing.assert_array_equal(read_mask(data, picture, {}), labels)


def test_nifti_as_people_save_it():
    scaled = nibabel.Nifti1Image(VALUES * 2 + 100, AFFINE)
    scaled.header.set_slope_inter(0.5, -50)
    metres = nibabel.Nifti1Image(VALUES, np.diag([1e-3, 1e-3, 1e-3, 1]) @ AFFINE)
    metres.header.set_xyzt_units("meter", "sec")
    qform_only = nibabel.Nifti1Image(VALUES, None)
    qform_only.set_qform(AFFINE, "scanner")
    big_endian = nibabel.Nifti1Image(VALUES, AFFINE, nibabel.Nifti1Header(endianness=">"))
    others = nibabel.Nifti2Image(VALUES, AFFINE), nibabel.Nifti1Image(VALUES[..., None] / 1, AFFINE)
    for image in (scaled, metres, qform_only, big_endian, *others):
        image.header["descrip"] = b"Jane Doe"
        read = read_scan([image.to_bytes()])
        assert_is_the_volume(read.scan.values, read.scan.affine)
        mask = read.encode_mask(LABELS)
        np.testing.assert_allclose(decoded(mask).affine, image.affine, atol=1e-6)
        assert b"Jane" not in gzip.decompress(mask)


def test_axes_that_are_not_quite_at_right_angles_are_read():
    skewed = AFFINE.copy()
    skewed[:3, :3] += np.random.default_rng(1).normal(0, 0.01, (3, 3))
    np.testing.assert_allclose(read_scan([nifti(VALUES, skewed)]).scan.affine, skewed, atol=1e-6)


def test_voxels_without_a_number_become_background():
    values = np.where(LABELS == 2, np.nan, VALUES)
    np.testing.assert_array_equal(
        read_scan([nifti(values, AFFINE)]).scan.values, np.where(LABELS == 2, VALUES.min(), VALUES)
    )


def flipped_checksum(data):
    return data[:-8] + bytes([data[-8] ^ 1]) + data[-7:]


@pytest.mark.parametrize(
    ("data", "kind", "message"),
    [
        (nifti(VALUES, AFFINE)[:-60], CaseError, "unreadable"),
        (gzip.decompress(nifti(VALUES, AFFINE))[:-2], CaseError, "unreadable"),
        (flipped_checksum(nifti(VALUES, AFFINE)), CaseError, "unreadable"),
        (nrrd_file(VALUES, AFFINE, encoding="raw")[:-2], CaseError, "unreadable"),
        (b"", CaseError, "empty"),
        (nifti(VALUES, None), CaseError, "no orientation"),
        (nrrd_file(VALUES, AFFINE, space="3D-right-handed"), CaseError, "no orientation"),
        (nrrd_file(VALUES, AFFINE @ np.diag([1, 1, 0, 1])), CaseError, "no geometry"),
        (nifti(np.stack([VALUES] * 2, axis=3), AFFINE), SkippedCase, "5 x 6 x 7 x 2"),
        (saved(dicom_series(VALUES, AFFINE)[0]), SkippedCase, "give the folder"),
    ],
    ids=range(10),
)
def test_a_file_that_cannot_be_used_says_why(data, kind, message):
    with pytest.raises(CaseError, match=message) as caught:
        read_scan([data])
    assert type(caught.value) is kind


def test_a_volume_over_the_limit_is_refused_from_its_header(tmp_path):
    header = nibabel.Nifti1Image(VALUES, AFFINE).header
    header.set_data_shape((2000, 2000, 2000))
    (tmp_path / "huge.nii").write_bytes(header.binaryblock + bytes(4))
    with pytest.raises(CaseError, match=f"limit of {volumes.MAX_VOXELS:,}"):
        scans.inspect_scan([str(tmp_path / "huge.nii")])


def test_a_cropped_mask_is_put_in_its_place():
    read, corner = read_scan([nifti(VALUES, AFFINE)]), AFFINE.copy()
    corner[:3, 3] += AFFINE[:3, :3] @ [1, 2, 3]
    expected = np.zeros_like(LABELS)
    expected[1:4, 2:, 3:] = LABELS[1:4, 2:, 3:]
    np.testing.assert_array_equal(read_mask(nrrd_file(LABELS[1:4, 2:, 3:] / 1, corner), read, {}), expected)
    with pytest.raises(CaseError, match=r"mask: \d+ of its labelled voxels lie outside"):
        read_mask(nifti(LABELS, corner), read, {})


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (nifti(LABELS, np.eye(4)), r"not on the scan's grid: 5 x 6 x 7 voxels of \[1.0, 1.0, 1.0\] mm"),
        (nifti(LABELS / 3, AFFINE), "not whole numbers"),
        (nifti(VALUES, AFFINE), "values run from -"),
        (encode_png(LABELS[0]), "must be NIfTI"),
        (saved(dicom_series(VALUES, AFFINE)[0]), "must be an RTSTRUCT or a SEG"),
    ],
    ids=range(5),
)
def test_a_mask_that_does_not_fit_is_refused(data, message):
    with pytest.raises(CaseError, match=f"mask: .*{message}"):
        read_mask(data, read_scan([nifti(VALUES, AFFINE)]), {})


def test_a_pictures_mask_may_have_a_palette_but_may_not_be_lossy():
    labels = LABELS[0]
    read = read_scan([encode_png(np.dstack([labels] * 3))])
    coloured, file = Image.fromarray(labels), io.BytesIO()
    coloured.putpalette([0, 0, 0, 255, 0, 0, 0, 255, 0])
    coloured.save(file, "PNG")
    for data in (file.getvalue(), read.encode_mask(labels)):
        np.testing.assert_array_equal(read_mask(data, read, {}), labels)
    for data, message in (
        (encode_jpeg(labels), "JPEG"),
        (encode_png(labels.T), "6 x 7 pixels, and the image 7 x 6"),
    ):
        with pytest.raises(CaseError, match=message):
            read_mask(data, read, {})


def test_classes_with_aliases_and_their_faults(tmp_path):
    path = tmp_path / "classes.csv"
    path.write_text("value,name,aliases\n7,liver,肝; Leber\n0,background,\n2,kidney,\n", "utf-8")
    assert read_classes(path) == {2: ("kidney",), 7: ("liver", "肝", "Leber")}
    path.write_text("value,name\n1,liver\n1,spleen\n2.5,lung\n3,Liver\n4,\n")
    with pytest.raises(
        RefusedError, match=r"(?s)already 'liver'.*whole number.*already names.*name is empty"
    ):
        read_classes(path)
