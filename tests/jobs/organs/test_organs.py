import shutil
from pathlib import Path

import nibabel
import numpy as np
import pydicom
import pytest
import xarray as xr
from PIL import Image

from pathdist import organs as methods
from pathdist.errors import CaseError, RefusedError, RunFailedError
from pathdist.simulate import CT_ORGANS, simulate_ct
from pathdist_jobs import organs
from pathdist_jobs.organs.demo import QUICK, write_cohort
from pathdist_jobs.organs.stages.segmentation import Input
from pathdist_jobs.report.page import embedded_data
from pathdist_storage.encoding.digests import digest_of, fingerprint
from pathdist_storage.models.model import Model
from pathdist_storage.readers.scans import read_scan
from pathdist_storage.results.exports.dicom_seg import labels_seg
from pathdist_storage.sources.locations import file_state
from pathdist_storage.sources.source import Source
from pathdist_storage.tables.table import csv_bytes
from tests.support import rows_of
from tests.volumes import dicom_series, nifti, saved

SHAPE = (42, 32, 36)
FASTEST = QUICK | {"patches.count": 1500, "refine.rounds": 0, "forest.trees": 8}


@pytest.fixture(scope="module")
def folder(tmp_path_factory, client):
    """Holds train.csv, new.csv, classes.csv, and a model with its store and report."""
    folder = tmp_path_factory.mktemp("organs")
    write_cohort(folder, "new", patients=3, seed=2, small=True)
    manifest = write_cohort(folder, "train", patients=6, seed=1, small=True)
    options = {"client": client, "store": folder / "store", "settle": 0, "settings": QUICK}
    organs.train(manifest, folder / "model", folder / "trained", classes=folder / "classes.csv", **options)
    return folder


def voxels(path):
    return np.asarray(nibabel.load(path).dataobj)


def write_series(folder, slices):
    folder.mkdir(parents=True, exist_ok=True)
    for index, one in enumerate(slices):
        (folder / f"IM{one.SeriesNumber}{index * 7 % 100}").write_bytes(saved(one))


def write_manifest(path, rows, columns=("image", "patient", "mask")):
    path.write_bytes(csv_bytes(columns, rows))
    return path


def test_the_cluster_trains_the_model_that_one_process_does(folder):
    def order(paths):
        scan, mask = (Source(digest_of(path.read_bytes()), ()) for path in paths)
        return fingerprint(Input(scan, "", mask))

    pairs = sorted(
        ((folder / r["image"], folder / r["mask"]) for r in rows_of(folder / "train.csv")), key=order
    )
    direct = methods.train(
        [read_scan([image.read_bytes()]).scan for image, _ in pairs],
        [methods.Truth.of(voxels(mask), [1, 2, 3, 4]) for _, mask in pairs],
        CT_ORGANS,
        patients=[digest_of(image.read_bytes()) for image, _ in pairs],
        settings=methods.OrgansSettings().changed({k: v for k, v in QUICK.items() if "evaluation" not in k}),
    )
    assert fingerprint(Model(folder / "model", "organs").fitted["segmenter"]) == fingerprint(direct)
    assert "holds patches of its training scans" in (folder / "trained" / "run.json").read_text()


def test_annotate_writes_masks_volumes_and_pictures_once(folder, options, tmp_path):
    out = tmp_path / "out"
    results = organs.annotate(folder / "new.csv", folder / "model", out, **options)
    rows = rows_of(out / "results.csv")
    assert list(rows[0]) == ["image", "patient", "class", "volume_ml", "note", "mask", "status"]
    assert [row["class"] for row in rows] == list(CT_ORGANS) * 3
    for row in rows:
        mask, scan = nibabel.load(out / row["mask"]), nibabel.load(folder / row["image"])
        np.testing.assert_array_equal(mask.affine, scan.affine)
        value = CT_ORGANS.index(row["class"]) + 1
        found, true = (
            np.asarray(mask.dataobj) == value,
            voxels(folder / row["image"].replace("/", "-masks/")) == value,
        )
        assert 2 * (found & true).sum() / (found.sum() + true.sum()) > 0.85
        assert float(row["volume_ml"]) == pytest.approx(
            found.sum() * np.linalg.det(scan.affine) / 1000, abs=0.01
        )
    assert [row["volume_ml"] for row in rows_of(out / "patients.csv")] == [row["volume_ml"] for row in rows]
    np.testing.assert_array_equal(xr.open_zarr(out / "results.zarr")["volume_ml"], results["volume_ml"])
    assert "sagittal" in str(embedded_data((out / "report.html").read_bytes()))

    again = organs.annotate(folder / "new.csv", folder / "model", out, **options)
    assert again.summary["cases"] == {"total": 3, "computed": 0, "reused": 3, "failed": 0}
    assert rows_of(out / "changes.csv") == []


def test_an_archive_of_every_kind_gets_an_answer_or_a_reason(folder, options, tmp_path):
    ct, archive = simulate_ct(SHAPE, rng=np.random.default_rng(3)), tmp_path / "archive"
    slices = dicom_series(ct.values, ct.affine, patient="007")
    write_series(archive / "two", slices + dicom_series(ct.values[..., ::-1], ct.affine, number=2))
    write_series(archive / "gap", slices[:10] + slices[11:])
    top = int(np.argwhere(ct.labels == 3)[:, 2].mean()) + 3
    (archive / "low.nii.gz").write_bytes(nifti(ct.values[..., :top], ct.affine))
    (archive / "whole.nii.gz").write_bytes(nifti(ct.values, ct.affine))
    (archive / "partial.nii.gz").write_bytes(nifti(ct.values, ct.affine)[:5000])
    (archive / "empty.dcm").touch()
    (archive / "notes.txt").write_text("not an image")
    Image.new("RGB", (30, 20)).save(archive / "photo.png")

    results = organs.annotate(archive, folder / "model", tmp_path / "out", **options)
    cases = sorted(rows_of(tmp_path / "out" / "cases.csv"), key=lambda row: (row["image"], row["status"]))
    assert [(row["image"], row["status"]) for row in cases if row["image"] != "low.nii.gz"] == [
        (".", "failed"),
        ("gap", "failed"),
        ("partial.nii.gz", "failed"),
        ("photo.png", "skipped"),
        ("two", "flagged"),
        ("two", "ok"),
        ("whole.nii.gz", "ok"),
    ]
    assert cases[-3]["series"] != cases[-2]["series"]
    assert "slices 10 and 11" in cases[1]["reason"]
    from_dicom = results.isel(image=(results["patient"] == "007") & (results["status"] == "ok"))
    np.testing.assert_allclose(
        from_dicom["volume_ml"][0], results["volume_ml"].sel(image="whole.nii.gz"), rtol=1e-3
    )
    low = {
        row["class"]: row for row in rows_of(tmp_path / "out" / "results.csv") if row["image"] == "low.nii.gz"
    }
    assert low["kidney_right"]["note"] == "truncated"
    assert (low["spleen"]["note"], low["spleen"]["volume_ml"]) == ("not found", "")

    checked = organs.check(archive, store=options["store"])
    assert checked["status"].sel(image="gap") == "failed"
    assert (checked["status"].sel(image="two") == "ok").all()


def test_untidy_series_are_answered_and_exported_with_their_status(folder, options, tmp_path):
    ct, archive, out = (
        simulate_ct(SHAPE, rng=np.random.default_rng(3)),
        tmp_path / "archive",
        tmp_path / "out",
    )
    plain, pictured, uneven = (dicom_series(ct.values, ct.affine) for _ in range(3))
    (picture,) = dicom_series(ct.values[..., :1], ct.affine[[2, 1, 0, 3]])
    picture.SeriesInstanceUID = pictured[0].SeriesInstanceUID
    write_series(archive / "plain", plain)
    write_series(archive / "pictured", [*pictured, picture])
    write_series(archive / "uneven", uneven[:21] + uneven[21::2])
    write_series(archive / "inverted", dicom_series(ct.values[..., ::-1], ct.affine))

    results = organs.annotate(archive, folder / "model", out, export="dicom-seg", **options)
    assert results["image"].values.tolist() == ["inverted", "pictured", "plain", "uneven"]
    assert results["status"].values.tolist() == ["flagged", "ok", "ok", "ok"]
    volumes = results["volume_ml"]
    np.testing.assert_array_equal(volumes.sel(image="pictured"), volumes.sel(image="plain"))
    np.testing.assert_allclose(volumes.sel(image="uneven"), volumes.sel(image="plain"), rtol=0.1)
    exports = sorted((out / "exports").iterdir())
    for export, mask, reason in zip(exports, results["mask"].values, results["reason"].values, strict=True):
        notice = f"flagged: {reason}" if reason else ""
        assert pydicom.dcmread(export).get("ImageComments", "") == notice
        assert nibabel.load(out / mask).header["descrip"].item().decode() == notice[:79]
    assert (organs.check(archive, store=options["store"])["status"] == "ok").all()


def test_a_training_ct_that_is_offset_fails_and_the_cohort_stays_ct(folder, options, tmp_path):
    rows = [(folder / r["image"], r["patient"], folder / r["mask"]) for r in rows_of(folder / "new.csv")]
    scan = nibabel.load(rows[0][0])
    (tmp_path / "offset.nii.gz").write_bytes(nifti(np.asarray(scan.dataobj) + 1024, scan.affine))
    manifest = write_manifest(tmp_path / "train.csv", [("offset.nii.gz", *rows[0][1:]), *rows[1:]])
    trained = organs.train(manifest, tmp_path / "model", settings=FASTEST, **options)
    assert trained["status"].values.tolist() == ["failed", "ok", "ok"]
    assert "not Hounsfield units" in trained["reason"].values[0]
    assert Model(tmp_path / "model", "organs").about["kind"] == "ct"


def test_a_large_file_past_the_limit_is_refused_unread(tmp_path, monkeypatch):
    header, path = nibabel.Nifti1Image(np.zeros((2, 2, 2), np.uint8), np.eye(4)).header, tmp_path / "huge.nii"
    header.set_data_shape((900, 900, 900))
    with path.open("wb") as file:
        file.write(header.binaryblock)
        file.truncate(352 + 900**3)
    monkeypatch.delattr(Source, "read_all")
    source = Source("digest", (str(path),), (file_state(str(path)).version,), path.stat().st_size)
    with pytest.raises(CaseError, match="over the limit"):
        Input(source).read()


def test_blocks_as_tasks_give_the_same_masks(folder, options, tmp_path):
    runs = {}
    for name, limit in (("whole", 10**7), ("blocks", 10_000)):
        organs.train(
            folder / "new.csv", tmp_path / name, settings=FASTEST | {"vote.block_voxels": limit}, **options
        )
        runs[name] = organs.annotate(
            folder / "train/train-000.nii.gz", tmp_path / name, tmp_path / f"{name}-out", **options
        )
    assert runs["blocks"].summary["stages"]["organs-blocks"]["computed"] > 4
    assert "organs-blocks" not in runs["whole"].summary["stages"]
    whole, blocks = (tmp_path / f"{name}-out" / run["mask"].item() for name, run in runs.items())
    assert whole.read_bytes() == blocks.read_bytes()
    assert voxels(whole).any()


def test_evaluate_scores_a_model_against_masks_with_other_values(folder, options, tmp_path):
    rows = []
    for index, row in enumerate(rows_of(folder / "new.csv")):
        mask = nibabel.load(folder / row["mask"])
        values = np.array([0, 300, 20 * (index > 0), 0, 7], np.int16)[np.asarray(mask.dataobj)]
        (tmp_path / f"{index}.nii.gz").write_bytes(nifti(values, mask.affine))
        rows.append((folder / row["image"], row["patient"], f"{index}.nii.gz"))
    classes = tmp_path / "classes.csv"
    classes.write_text("value,name\n7,Left Kidney\n20,spleen\n300,liver\n9,lung\n")
    manifest, model = write_manifest(tmp_path / "truth.csv", rows), folder / "model"
    results = organs.evaluate(manifest, tmp_path / "out", model=model, classes=classes, **options)

    dice = results["score"].sel(metric="dice", learner=str(model))
    assert dice["class"].values.tolist() == ["Left Kidney", "spleen", "liver"]
    assert np.argwhere(dice.isnull().values).tolist() == [[0, 1]]
    assert dice.min() > 0.85
    figure = results.summary["metrics"][str(model)]["dice"]
    assert figure["low"] < figure["value"] < figure["high"]
    assert figure["value"] == pytest.approx(dice.mean("image").mean().item(), abs=1e-6)
    np.testing.assert_allclose(results["volume_ml"][1:], results["true_volume_ml"][1:], rtol=0.2)
    assert "lung" in results.summary["notes"][0]
    with pytest.raises(RefusedError, match="was trained on 6 of these patients"):
        organs.evaluate(folder / "train.csv", model=model, **options)


def test_cross_validation_holds_out_every_patient_once(folder, options):
    results = organs.evaluate(folder / "train.csv", settings=FASTEST, **options)
    assert results["class"].values.tolist() == ["1", "2", "3", "4"]
    assert results["score"].notnull().all()
    assert results.summary["metrics"]["naf"]["dice"]["value"] > 0.6
    stages = results.summary["stages"]
    assert (stages["organs-patches"]["total"], stages["organs-masks"]["total"]) == (6, 6)


def test_training_from_dicom_seg_with_partial_contours_and_a_broken_case(folder, options, tmp_path):
    rng, rows = np.random.default_rng(4), []
    for index in range(3):
        ct = simulate_ct(SHAPE, rng=rng)
        slices = dicom_series(ct.values, ct.affine)
        write_series(tmp_path / f"ct{index}", slices + dicom_series(ct.values[..., :3], ct.affine, number=2))
        names = {1: "Leber", 2: "Spleen"} if index else {1: "Leber"}
        seg = labels_seg(
            list(map(saved, slices)), ct.labels * np.isin(ct.labels, list(names)), ct.affine, names, model="m"
        )
        (tmp_path / f"seg{index}").write_bytes(seg)
        rows.append((f"ct{index}", index, f"seg{index}", "1"))
    rows.append((folder / "new/new-000.nii.gz", "other", folder / "new-masks/new-001.nii.gz", ""))
    manifest = write_manifest(tmp_path / "seg.csv", rows, ("image", "patient", "mask", "series"))
    classes = tmp_path / "classes.csv"
    classes.write_text("value,name,aliases\n5,liver,Leber\n200,spleen,\n")

    trained = organs.train(manifest, tmp_path / "model", classes=classes, settings=FASTEST, **options)
    assert trained["contoured"].values.tolist() == [[True, False], [True, True], [True, True], [False, False]]
    for results in (trained, organs.check(manifest, classes=classes, store=options["store"])):
        assert results["status"].values.tolist() == ["ok", "ok", "ok", "failed"]
        assert "mask: it is not on the scan's grid" in results["reason"].values[3]
    found = organs.annotate(folder / "new/new-000.nii.gz", tmp_path / "model", tmp_path / "out", **options)
    assert np.unique(voxels(tmp_path / "out" / found["mask"].item())).tolist() == [0, 5, 200]
    with pytest.raises(RunFailedError, match="give --classes"):
        organs.train(manifest, tmp_path / "unnamed", **options)


def test_colour_images_get_png_masks(options, tmp_path):
    rng, rows = np.random.default_rng(5), []
    for index in range(5):
        inside = np.hypot(*(np.indices((40, 60)) - rng.uniform(14, 26, (2, 1, 1)))) < 10
        rgb = rng.normal(np.where(inside[..., None], (180, 90, 120), 120), 10)
        Image.fromarray(rgb.astype(np.uint8)).save(tmp_path / f"{index}.png")
        Image.fromarray(inside * np.uint8(255)).save(tmp_path / f"{index}-mask.png")
        rows.append((f"{index}.png", index, f"{index}-mask.png"))
    organs.train(
        write_manifest(tmp_path / "a.csv", rows[:4]), tmp_path / "model", settings=FASTEST, **options
    )
    out = tmp_path / "out"
    results = organs.evaluate(
        write_manifest(tmp_path / "b.csv", rows[4:]), out, model=tmp_path / "model", **options
    )
    (row,) = rows_of(out / "results.csv")
    mask = np.array(Image.open(out / row["mask"]))
    assert (Path(row["mask"]).suffix, row["volume_ml"], mask.shape) == (".png", "", (40, 60))
    assert (mask == 255).sum() == results["voxels"].item()
    assert results["score"].sel(metric="dice").item() > 0.8


def test_the_command_line_reuses_what_python_trained(folder, shell, tmp_path):
    shutil.copytree(folder / "store", tmp_path / "store")
    changes = [word for key, value in QUICK.items() for word in ("--set", f"{key}={value}")]
    files = ["--classes", folder / "classes.csv", "--model", "model", "--store", "store"]
    done = shell("organs", "train", folder / "train.csv", *files, *changes, "--json")
    assert not any(stage["computed"] for stage in done.summary["stages"].values())
    assert "holds patches of its training scans" in done.stderr
