import gzip
import io
import itertools

import nibabel
import nrrd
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
from tests.volumes import dicom_series, nifti, saved

VALUES = np.random.default_rng(0).integers(-1000, 2000, (5, 6, 7)).astype(np.int16)
LABELS = (VALUES > 500).astype(np.uint8) + (VALUES > 1500)
AFFINE = np.array([[0.7, 0, 0, -31.5], [0, 1.1, 0, 12.25], [0, 0, 2.5, 140], [0, 0, 0, 1]])
TURNS = [
    np.column_stack(turn)
    for turn in itertools.product(itertools.permutations(range(3)), itertools.product((1, -1), repeat=3))
]


def nrrd_file(values, affine, **header):
    lps = np.diag([-1, -1, 1]) @ affine[:3]
    geometry = {
        "space": "left-posterior-superior",
        "space directions": lps[:, :3].T,
        "space origin": lps[:, 3],
    }
    file = io.BytesIO()
    nrrd.write(file, values, geometry | header)
    return file.getvalue()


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
        ("ImageOrientationPatient", [0, 1, 0, 0, 0, 1], "differ in ImageOrientationPatient"),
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
        (saved(dicom_series(VALUES, AFFINE)[0]), "give --classes"),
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
