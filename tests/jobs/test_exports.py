"""`annotate --export`, from simulated files to what another reader makes of the export."""

import json

import highdicom as hd
import nibabel
import numpy as np
import pytest
import shapely
from PIL import ExifTags, Image

from pathdist.errors import RefusedError
from pathdist.simulate import CT_ORGANS, simulate_ct
from pathdist_jobs import biopsy, mammo, organs
from pathdist_jobs.biopsy import demo as biopsy_demo
from pathdist_jobs.mammo import demo as mammo_demo
from pathdist_jobs.organs import demo as organs_demo
from pathdist_storage.readers.pictures import decode_grey
from pathdist_storage.tables.table import csv_bytes
from tests.support import rows_of
from tests.volumes import dicom_mammogram, dicom_series, nifti, saved


def manifest(folder, columns, *rows):
    (folder / "input.csv").write_bytes(csv_bytes(columns, rows))
    return folder / "input.csv"


def test_geojson_is_in_the_stored_frame_and_is_made_once(tmp_path, options):
    cohort = biopsy_demo.write_cohort(tmp_path, "train", patients=8, seed=1, small=True)
    biopsy.train(cohort, tmp_path / "model", settings=biopsy_demo.QUICK, **options)
    upright = Image.open(tmp_path / "train/train-000-0.jpg")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    upright.save(tmp_path / "=1+1.png")
    upright.rotate(90, expand=True).save(tmp_path / "turned.png", exif=exif)
    rows = [("=1+1.png", "../x"), (f"../{tmp_path.name}/turned.png", "<b>"), ("gone.png", "")]
    arguments = manifest(tmp_path, ("image", "patient"), *rows), tmp_path / "model", tmp_path / "out"
    dataset = biopsy.annotate(*arguments, export="geojson", **options)

    files = sorted((tmp_path / "out/exports").iterdir())
    assert [file.name.split("-")[0] for file in files] == ["1_1", "turned"]
    plain, turned = (
        [
            each
            for each in json.loads(file.read_bytes())["features"]
            if each["properties"]["objectType"] == "detection"
        ]
        for file in files
    )
    own = dataset["region_image"].values == "=1+1.png"
    boxes, scores = dataset["region_box"].values[own], dataset["region_probability"].values[own]
    for feature, other, box, score in zip(plain, turned, boxes, scores, strict=True):
        left, top, right, bottom = shapely.from_geojson(json.dumps(feature)).bounds
        assert (left, top, right, bottom) == pytest.approx(box, abs=1)
        expected = (top, upright.width - right, bottom, upright.width - left)
        assert shapely.from_geojson(json.dumps(other)).bounds == pytest.approx(expected, abs=0.02)
        assert list(feature["properties"]["measurements"].values()) == pytest.approx(score, abs=1e-4)
    assert any("classification" in feature["properties"] for feature in plain)

    again = biopsy.annotate(*arguments, export=["geojson"], **options)
    assert again.attrs["summary"]["stages"]["biopsy-geojson"]["computed"] == 0
    with pytest.raises(RefusedError, match="export must be 'geojson'"):
        biopsy.annotate(*arguments, export="dicom-sr", **options)


def test_sr_holds_the_clusters_of_results_csv(tmp_path, options):
    cohort = mammo_demo.write_cohort(tmp_path, "train", patients=3, seed=1, small=True)
    marks = tmp_path / "train-marks.csv"
    mammo.train(cohort, tmp_path / "model", marks=marks, settings=mammo_demo.QUICK, **options)
    picture = "train/train-001-0.png"
    image = dicom_mammogram(decode_grey((tmp_path / picture).read_bytes()), 0.1)
    (tmp_path / "view.dcm").write_bytes(saved(image))
    listed = manifest(tmp_path, ("image", "spacing_mm"), ("view.dcm", 0.1), (picture, 0.1))
    dataset = mammo.annotate(listed, tmp_path / "model", tmp_path / "out", export="dicom-sr", **options)

    (file,) = (tmp_path / "out/exports").iterdir()
    groups = hd.sr.srread(file).content.get_planar_roi_measurement_groups()
    rows = [row for row in rows_of(tmp_path / "out/results.csv") if row["image"] == "view.dcm"]
    assert rows
    for group, row in zip(groups, rows, strict=True):
        centre, edge = group.roi.value - 0.5
        circle = [float(row[name]) for name in ("x", "y", "radius")]
        assert [*centre, np.linalg.norm(edge - centre)] == pytest.approx(circle, abs=0.06)
        assert group.get_measurements()[0].value == int(row["calcifications"])
    assert any("No export for 1 of 2" in note for note in dataset.attrs["summary"]["notes"])


def test_seg_of_the_chosen_series_equals_its_mask(tmp_path, options):
    cohort = organs_demo.write_cohort(tmp_path, "train", patients=3, seed=1, small=True)
    classes = tmp_path / "classes.csv"
    organs.train(cohort, tmp_path / "model", classes=classes, settings=organs_demo.QUICK, **options)
    ct = simulate_ct((42, 32, 36), rng=np.random.default_rng(5))
    slices = dicom_series(ct.values, ct.affine, number=2)
    (tmp_path / "study").mkdir()
    for number, one in enumerate([*slices, slices[0], *dicom_series(ct.values[..., :3], ct.affine)]):
        (tmp_path / f"study/{number}").write_bytes(saved(one))
    (tmp_path / "plain.nii.gz").write_bytes(nifti(ct.values, ct.affine))
    listed = manifest(tmp_path, ("image", "series"), ("study", 2), ("plain.nii.gz", ""))
    dataset = organs.annotate(listed, tmp_path / "model", tmp_path / "out", export="dicom-seg", **options)

    (file,) = (tmp_path / "out/exports").iterdir()
    seg = hd.seg.segread(file)
    frames = seg.get_pixels_by_source_instance(
        [one.SOPInstanceUID for one in slices], combine_segments=True, assert_missing_frames_are_empty=True
    )
    mask = np.asarray(nibabel.load(tmp_path / "out" / dataset["mask"].values[0]).dataobj)
    assert mask.any()
    assert np.array_equal(frames.T, mask)
    assert [segment.SegmentLabel for segment in seg.SegmentSequence] == list(CT_ORGANS)
