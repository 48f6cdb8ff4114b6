import csv
import shutil

import cv2
import numpy as np
import pytest
import xarray as xr
from pydicom import dcmread, uid

from pathdist.errors import RefusedError, RunFailedError
from pathdist.mammo import Marks, Spots, sensitivity_at, sweep_clusters
from pathdist.mammo.marks import pixels_to_mm
from pathdist.simulate import simulate_mammogram
from pathdist_jobs import mammo
from pathdist_jobs.mammo.demo import QUICK, write_cohort
from pathdist_jobs.mammo.outputs import answer_for
from pathdist_jobs.mammo.stages.detection import clustered
from pathdist_jobs.mammo.stages.reading import Geometry
from pathdist_jobs.runtime.cluster import Cluster
from pathdist_jobs.workflow.forgetting import forget
from pathdist_storage.encoding import codec
from pathdist_storage.models.model import Model
from pathdist_storage.tables.table import csv_bytes
from tests.storage.test_dicom import dicom
from tests.storage.test_mammograms import MG

PAPER = QUICK | {"arvm.max_iter": 3, "rvm.max_iter": 10}


def rows_of(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def write_rows(path, rows):
    path.write_bytes(csv_bytes(list(rows[0]), [row.values() for row in rows]))
    return path


def history(path):
    return codec.from_bytes(Model(path).fitted["history"])


def computed(dataset):
    return {name for name, counts in dataset.attrs["summary"]["stages"].items() if counts["computed"]}


@pytest.fixture(scope="module")
def home(tmp_path_factory, client):
    """Two cohorts, their union, and a model of the first."""
    folder = tmp_path_factory.mktemp("mammo")
    write_cohort(folder, "old", patients=4, seed=1, small=True)
    write_cohort(folder, "new", patients=3, seed=2, small=True)
    for suffix in (".csv", "-marks.csv"):
        write_rows(
            folder / f"all{suffix}", rows_of(folder / f"new{suffix}") + rows_of(folder / f"old{suffix}")
        )
    options = {"client": client, "store": folder / "store", "settle": 0}
    mammo.train(
        folder / "old.csv", folder / "model", marks=folder / "old-marks.csv", settings=QUICK, **options
    )
    return folder


@pytest.fixture
def folder(home, tmp_path):
    """A copy of those files that a test may change, with the store where `options` names it."""
    return shutil.copytree(home, tmp_path, dirs_exist_ok=True)


def given(folder, name):
    return {"manifest": folder / f"{name}.csv", "marks": folder / f"{name}-marks.csv"}


def test_annotate_finds_the_clusters_and_then_computes_nothing(folder, options):
    first = mammo.annotate(folder / "new.csv", folder / "model", folder / "out", **options)
    clusters, marks = rows_of(folder / "out/results.csv"), rows_of(folder / "new-marks.csv")
    assert list(clusters[0])[:7] == ["image", "patient", "x", "y", "radius", "calcifications", "score"]
    covered = [
        any(
            c["image"] == m["image"]
            and np.hypot(*(float(c[a]) - float(m[a]) for a in "xy")) < float(c["radius"])
            for c in clusters
        )
        for m in marks
    ]
    assert np.mean(covered) > 0.7
    assert sum(int(row["clusters"]) for row in rows_of(folder / "out/patients.csv")) == len(clusters)
    assert len(rows_of(folder / "out/marks.csv")) == sum(int(row["calcifications"]) for row in clusters)
    assert xr.open_zarr(folder / "out/results.zarr")["clusters"].sum() == len(clusters)
    again = mammo.annotate(folder / "new.csv", folder / "model", folder / "out", **options)
    assert "mammo-close-ups" in computed(first) and not computed(again)


def test_an_export_is_read_whatever_its_encoding(folder, options):
    fine = simulate_mammogram(2, size_mm=(35, 50), spacing_mm=0.05, rng=5)[0].pixels.astype(np.uint16)
    pixels, tags = fine[::2], MG | {"ImagerPixelSpacing": [0.1, 0.05], "PatientID": "007"}
    files = {
        "a/IM1": dicom(pixels, **tags),
        "a/IM2": dicom(4095 - pixels, uid.JPEGLosslessSV1, **tags, PhotometricInterpretation="MONOCHROME1"),
        "a/1.2.3": dicom(pixels, uid.JPEG2000Lossless, **tags),
        "a/combo": dicom(pixels, **tags, ImageType=["DERIVED", "PRIMARY", "TOMO_2D", "LEFT"]),
        "b/raw": dicom(pixels, **tags, PresentationIntentType="FOR PROCESSING"),
        "b/blank.dcm": dicom(pixels * 0, **tags),
        "b/coarse.dcm": dicom(pixels, **tags, PixelSpacing=[0.3, 0.3]),
        "b/scan.png": cv2.imencode(".png", pixels)[1].tobytes(),
        "b/negative.dcm": dicom(4095 - pixels, **tags),
        "readme.txt": b"not an image",
    }
    for name, data in files.items():
        (folder / "export" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "export" / name).write_bytes(data)
    results = mammo.annotate(folder / "export", folder / "model", folder / "out", **options)
    statuses = dict(zip(results["image"].values.tolist(), results["status"].values.tolist(), strict=True))
    assert statuses == dict.fromkeys(["a/IM1", "a/IM2", "a/1.2.3", "a/combo"], "ok") | {
        "b/raw": "skipped",
        "b/blank.dcm": "skipped",
        "b/coarse.dcm": "failed",
        "b/scan.png": "failed",
        "b/negative.dcm": "flagged",
    }
    assert results["clusters"].sel(image=["b/raw", "b/blank.dcm", "b/scan.png"]).isnull().all()
    first = results.sel(image="a/IM1")
    assert results["score"].sel(image="b/negative.dcm") == pytest.approx(first["score"].item(), abs=0.1)
    assert (first["patient"].item(), first["spacing_source"].item()) == ("007", "ImagerPixelSpacing")
    found = [
        [list(row.values())[1:] for row in rows_of(folder / "out/marks.csv") if row["image"] == name]
        for name in ("a/IM1", "a/IM2", "a/1.2.3", "a/combo")
    ]
    assert len(found[0]) > 5 and found[0] == found[1] == found[2] == found[3]
    x, y = np.rint(np.array(found[0])[:, :2].astype(float)).astype(int).T
    assert np.median((pixels - cv2.blur(pixels.astype(float), (21, 11)))[y, x]) > 60
    checked = mammo.check(folder / "export", model=folder / "model", store=options["store"])
    assert (checked["status"] == "failed").values.tolist() == (results["status"] == "failed").values.tolist()


def test_a_structured_report_gives_the_status_and_why(folder, options):
    pixels = simulate_mammogram(1, size_mm=(35, 50), rng=5)[0].pixels.astype(np.uint16)
    tags = MG | {"PixelSpacing": [0.1, 0.1], "StudyInstanceUID": "1.2", "SeriesInstanceUID": "1.3"}
    (folder / "export").mkdir()
    (folder / "export/ok.dcm").write_bytes(dicom(pixels, **tags))
    (folder / "export/flagged.dcm").write_bytes(dicom(pixels, **tags, LossyImageCompression="01"))
    mammo.annotate(folder / "export", folder / "model", folder / "out", export="dicom-sr", **options)
    flagged, ok = map(dcmread, sorted((folder / "out/exports").glob("*.sr.dcm")))
    for report, status in ((ok, "ok"), (flagged, "flagged")):
        values = [str(element.value) for element in report.iterall() if element.VR != "SQ"]
        assert {"ok", "flagged"} & set(values) == {status}
        assert any("compressed with loss" in value for value in values) == (status == "flagged")
    assert "flagged" in flagged.SeriesDescription and flagged.SOPInstanceUID != ok.SOPInstanceUID


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("old-marks.csv", {"image": "elsewhere.png"}, r"row 2: 'elsewhere.png' is no image of the manifest"),
        ("old-marks.csv", {"x": "9000"}, r"row 2: \(9000, .* is outside .* 350 x 500 pixels"),
        ("old-marks.csv", {"radius": "-3"}, r"row 2: radius"),
        ("old.csv", {"complete": "maybe"}, r"row 2: complete must be yes or no"),
        ("old.csv", {"image": "new/new-000-0.png", "complete": ""}, r"no image of the manifest"),
    ],
)
def test_faulty_truth_is_refused_by_row(folder, options, file, change, message):
    first, *rest = rows_of(folder / file)
    write_rows(folder / file, [first | change, *rest])
    with pytest.raises(RefusedError, match=message):
        mammo.train(model=folder / "other", **given(folder, "old"), **options)


def test_an_unreviewed_image_never_trains_as_normal(folder, options):
    unread = {"image": "new/new-000-1.png", "patient": "p", "spacing_mm": "0.1", "complete": ""}
    write_rows(folder / "old.csv", [*rows_of(folder / "old.csv"), unread])
    with pytest.raises(RefusedError, match=r"row 10: .* has no marks"):
        mammo.train(model=folder / "other", **given(folder, "old"), **options)
    write_rows(
        folder / "old.csv",
        [row | {"spacing_mm": "", "complete": "yes"} for row in rows_of(folder / "old.csv")],
    )
    with pytest.raises(RunFailedError, match="no spacing"):
        mammo.train(model=folder / "other", **given(folder, "old"), **options)


def test_a_mask_limits_the_search_and_detections_train_as_marks(folder, options):
    rows = [row | {"mask": "upper.png"} for row in rows_of(folder / "new.csv")]
    cv2.imwrite(str(folder / "upper.png"), (np.indices((500, 350))[0] < 300).astype(np.uint8))
    results = mammo.annotate(
        write_rows(folder / "new.csv", rows), folder / "model", folder / "out", **options
    )
    assert 250 < results["spot_y"].max() < 300
    updated = mammo.update(
        folder / "new.csv", folder / "model", folder / "other", marks=folder / "out/marks.csv", **options
    )
    assert updated["marks"].sum() == results["cluster_calcifications"].sum() > 0


def notes(dataset):
    return " ".join(dataset.attrs["summary"]["notes"])


def models_marks(folder, options, kind="marks.csv"):
    """Return the rows that the model writes of the new cohort; "bare" is marks.csv with positions alone."""
    mammo.annotate(folder / "new.csv", folder / "model", folder / "out", **options)
    if kind == "bare":
        return [
            {name: row[name] for name in ("image", "x", "y")} for row in rows_of(folder / "out/marks.csv")
        ]
    if kind == "bare circles":
        names = ("image", "x", "y", "radius")
        return [{name: row[name] for name in names} for row in rows_of(folder / "out/results.csv")]
    return rows_of(folder / "out" / kind)


@pytest.mark.parametrize("kind", ["marks.csv", "bare", "results.csv", "bare circles"])
def test_a_models_own_marks_train_an_update_but_do_not_score_it(folder, options, kind):
    write_rows(folder / "new-marks.csv", models_marks(folder, options, kind))
    result = mammo.update(model=folder / "model", save=folder / "updated", **given(folder, "new"), **options)
    old, new = Model(folder / "model").about, Model(folder / "updated").about
    assert (new["images"], new["clusters"]) == (old["images"] + 6, old["clusters"])
    assert result["marks"].sum() > 0 and "as a model made them" in notes(result)

    mammo.update(model=folder / "updated", save=folder / "later", **given(folder, "old"), **options)
    assert Model(folder / "later").about["clusters"] == old["clusters"]


@pytest.mark.parametrize("moved", [False, True], ids=["read afresh", "every mark moved"])
def test_a_readers_marks_score_an_update(folder, options, moved):
    if moved:
        rows = [row | {"x": float(row["x"]) + 1} for row in models_marks(folder, options)]
        write_rows(folder / "new-marks.csv", rows)
    mammo.update(model=folder / "model", save=folder / "updated", **given(folder, "new"), **options)
    assert all(case.scored for case in history(folder / "updated")["cases"])
    assert Model(folder / "updated").about["clusters"] > Model(folder / "model").about["clusters"]


def test_a_models_marks_score_neither_training_nor_cross_validation(folder, options):
    own = models_marks(folder, options)
    write_rows(folder / "new-marks.csv", own)
    read = [dict.fromkeys(own[0], "") | row for row in rows_of(folder / "old-marks.csv")]
    write_rows(folder / "all-marks.csv", own + read)
    clusters = Model(folder / "model").about["clusters"]
    mammo.train(model=folder / "mixed", **given(folder, "all"), settings=QUICK, **options)
    assert Model(folder / "mixed").about["clusters"] == clusters
    scores = mammo.evaluate(**given(folder, "all"), settings=QUICK, **options)
    assert f" {clusters} true clusters" in notes(scores)

    alone = mammo.train(model=folder / "alone", **given(folder, "new"), settings=QUICK, **options)
    assert Model(folder / "alone").about["held_out_sensitivity"] is None
    assert "a model's marks set the operating point" in notes(alone)
    with pytest.raises(RefusedError, match="no false positive can be counted"):
        mammo.evaluate(model=folder / "model", **given(folder, "new"), **options)


def test_a_model_is_not_evaluated_on_marks_that_it_can_tell_are_its_own(folder, options):
    write_rows(folder / "new-marks.csv", models_marks(folder, options, "bare"))
    with pytest.raises(RefusedError, match="a reader's own marks"):
        mammo.evaluate(model=folder / "model", **given(folder, "new"), **options)


def test_the_false_positive_rate_is_called_a_target(folder, options):
    settings = QUICK | {"training.false_positives_per_image": 0.3}
    trained = mammo.train(model=folder / "other", **given(folder, "old"), settings=settings, **options)
    mammo.annotate(folder / "new.csv", folder / "other", folder / "out", **options)
    for text in (notes(trained), (folder / "out/report.html").read_text()):
        assert "a target of 0.3 false clusters" in text


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_marks_that_match_no_peak_are_counted_and_said(folder, options, preset):
    rows = [row | {"mask": "upper.png"} for row in rows_of(folder / "old.csv")]
    cv2.imwrite(str(folder / "upper.png"), (np.indices((500, 350))[0] < 400).astype(np.uint8))
    write_rows(folder / "old.csv", rows)
    marks = rows_of(folder / "old-marks.csv")
    astray = [{"image": rows[1]["image"], "x": x, "y": 490, "radius": r} for x, r in ((50, ""), (150, 20))]
    write_rows(folder / "old-marks.csv", marks + astray)
    settings = PAPER | {"training.choose_kernel": False}
    arguments = {"method": "svm", "preset": preset, "settings": settings, **given(folder, "old")}
    result = mammo.train(model=folder / "other", **arguments, **options)
    normal = result.sel(image=rows[1]["image"])
    assert (normal["marks"], normal["unmatched_marks"]) == (0, 2)
    unmatched = result["unmatched_marks"].sum().item()
    assert result["marks"].sum() == len(marks) + 2 - unmatched > unmatched
    assert f"{unmatched} of {len(marks) + 2} marks" in notes(result)


def test_a_near_miss_is_shown_and_a_crowd_of_clusters_is_flagged():
    xy_mm = (np.arange(20)[:, None, None] * [10, 0] + [[0, 0], [1, 0], [0, 1]]).reshape(-1, 2)
    spots = Spots.ranked(xy_mm, -np.arange(20).repeat(3))
    near, far, crowded = (
        answer_for(
            None, None, clustered(Geometry(warning="", pixel_mm=np.ones(2)), spots, threshold, 4), threshold
        )
        for threshold in (0.3, 2, -30)
    )
    assert near.details == ["just under the threshold: 3 calcifications, score 0.00"]
    assert near.uncertainty > 0.5
    assert not (near.found or near.flag or far.details) and crowded.flag.startswith("20 clusters")


def test_training_ignores_row_order_and_copies(folder, options):
    for name in ("old.csv", "old-marks.csv"):
        write_rows(folder / name, rows_of(folder / name)[::-1] * (2 if "marks" in name else 1))
    again = mammo.train(model=folder / "other", **given(folder, "old"), settings=QUICK, **options)
    assert not computed(again) and Model(folder / "other").digest == Model(folder / "model").digest


@pytest.mark.parametrize("method", ["boosted", "arvm", "svm"])
def test_an_update_equals_a_retrain_without_the_old_images(folder, options, method):
    settings = {"method": method, "settings": QUICK, **options}
    mammo.train(model=folder / "retrained", **given(folder, "all"), **settings)
    # The first model has one of the new images, wrongly read as normal.
    write_rows(folder / "old.csv", rows_of(folder / "old.csv") + rows_of(folder / "new.csv")[:1])
    mammo.train(model=folder / "first", **given(folder, "old"), **settings)
    before = Model(folder / "first").digest
    for gone in ("old", "store"):
        shutil.rmtree(folder / gone)
    mammo.update(model=folder / "first", save=folder / "updated", **given(folder, "new"), **options)
    updated, retrained = (Model(folder / name).fitted["detector"] for name in ("updated", "retrained"))
    candidates = history(folder / "updated")["cases"][0].candidates
    np.testing.assert_allclose(
        updated.score(candidates).scores, retrained.score(candidates).scores, atol=2e-3
    )
    assert updated.threshold == retrained.threshold != Model(folder / "first").about["threshold"]
    assert Model(folder / "first").digest == before
    with pytest.raises(RefusedError, match="trained on"):
        mammo.evaluate(model=folder / "updated", **given(folder, "new"), **options)


def test_an_update_keeps_a_patient_together_and_drops_a_withdrawn_one(folder, options):
    write_rows(folder / "new.csv", [row | {"patient": "old-001"} for row in rows_of(folder / "new.csv")])
    forget(folder / "old.csv", "old-000", store=options["store"])
    mammo.update(model=folder / "model", save=folder / "updated", **given(folder, "new"), **options)
    groups = [case.patient for case in history(folder / "updated")["cases"]]
    assert sorted(map(groups.count, set(groups))) == [2, 2, 8]


def test_an_update_cannot_change_the_old_model_or_its_windows(folder, options):
    arguments = {"model": folder / "model", **given(folder, "new"), **options}
    with pytest.raises(RefusedError, match="never changes the old model"):
        mammo.update(save=folder / "model", overwrite=True, **arguments)
    with pytest.raises(RefusedError, match="train again"):
        mammo.update(save=folder / "other", settings={"scan.window_pixels": 11}, **arguments)


def test_the_papers_svm_is_updated_and_scanned_in_bands(folder, options, monkeypatch):
    mammo.train(
        model=folder / "a", method="svm", preset="paper", settings=PAPER, **given(folder, "old"), **options
    )
    shutil.rmtree(folder / "old")
    for name, preset in (("paper", None), ("exact", "default")):
        mammo.update(model=folder / "a", save=folder / name, preset=preset, **given(folder, "new"), **options)
    paper, exact = history(folder / "paper"), history(folder / "exact")
    assert (
        len(paper["svm"].rows_) < len(exact["svm"].rows_) == sum(len(c.examples.rows) for c in exact["cases"])
    )

    tall = simulate_mammogram(2, size_mm=(35, 120), rng=7)[0].pixels.astype(np.uint16)
    (folder / "one.dcm").write_bytes(dicom(tall, **MG, PixelSpacing=[0.1, 0.1]))
    whole = mammo.annotate(folder / "one.dcm", folder / "paper", **options)
    monkeypatch.setattr(Cluster, "threads", 3)
    banded = mammo.annotate(folder / "one.dcm", folder / "paper", **options)
    assert banded.attrs["summary"]["stages"]["mammo-scans"]["computed"] == 3 and whole["clusters"] >= 2
    xr.testing.assert_equal(banded, whole)


def test_a_models_score_equals_a_recount_of_its_calcifications(folder, options):
    write_rows(
        folder / "new-marks.csv",
        [r | {"x": float(r["x"]) + 9 * (n < 12)} for n, r in enumerate(rows_of(folder / "new-marks.csv"))],
    )
    scores = mammo.evaluate(out=folder / "out", model=folder / "model", **given(folder, "new"), **options)
    sweeps = []
    for image in scores["image"].values.tolist():
        spots, marks = (
            np.array(
                [
                    list(row.values())[1 : 3 + extra]
                    for row in rows_of(folder / name)
                    if row["image"] == image
                ],
                float,
            ).reshape(-1, 2 + extra)
            for name, extra in (("out/calcifications.csv", 1), ("new-marks.csv", 0))
        )
        spots = Spots.ranked(pixels_to_mm(spots[:, :2], 0.1), spots[:, 2])
        sweeps.append(sweep_clusters(spots, Marks(pixels_to_mm(marks, 0.1), np.zeros(len(marks))), 4))
    figure = scores.attrs["summary"]["metrics"][str(folder / "model")]["sensitivity_at_1_fp"]
    assert figure["value"] == pytest.approx(sensitivity_at(sweeps, [1]).item(), abs=1e-4)
    assert 0 <= figure["low"] < figure["value"] < figure["high"] <= 1


def test_normal_images_alone_give_a_false_positive_rate(folder, options):
    (folder / "new-marks.csv").write_text("image,x,y,radius\n")
    scores = mammo.evaluate(out=folder / "out", model=folder / "model", **given(folder, "new"), **options)
    metrics = scores.attrs["summary"]["metrics"][str(folder / "model")]
    assert metrics["sensitivity"]["value"] is None and metrics["false_positives_per_image"]["value"] > 0.5


def test_circles_and_incomplete_images_train_without_simulated_specks(folder, options):
    marks = rows_of(folder / "old-marks.csv")
    write_rows(folder / "old-marks.csv", [mark | {"radius": 40} for mark in marks[::6]])
    rows = rows_of(folder / "old.csv")
    write_rows(folder / "old.csv", [row | {"complete": "no"} for row in rows[:2]] + rows[2:])
    arguments = {"preset": "paper", "method": "boosted", "settings": QUICK}
    mammo.train(model=folder / "other", **given(folder, "old"), **arguments, **options)
    cases = history(folder / "other")["cases"]
    assert sorted(case.examples.positive.all() for case in cases) == [False] * 6 + [True] * 2
    assert all(case.examples.positive.any() == bool(len(case.marks.xy_mm)) for case in cases)


def test_methods_are_compared_on_the_same_draws(folder, options):
    arguments = {"method": ["boosted", "svm"], "settings": QUICK | {"evaluation.replicates": 1200}}
    scores = mammo.evaluate(**given(folder, "all"), **arguments, **options)
    value = scores["sensitivity"].sel(bound="value")
    np.testing.assert_allclose(
        scores["difference"].sel(pair="boosted - svm", bound="value"), value[0] - value[1]
    )
    assert value.sel(learner="boosted", curve="image, 4 mm", rate=1) > 0.8
    assert not computed(mammo.evaluate(**given(folder, "all"), **arguments, **options))


def test_the_paper_preset_gives_the_papers_tables(folder, options):
    scores = mammo.evaluate(
        out=folder / "out", preset="paper", settings=PAPER, **given(folder, "all"), **options
    )
    assert scores["learner"].values.tolist() == ["arvm", "rvm", "svm"]
    assert scores["resampled"].sel(curve="crop, 4 mm", rate=4, statistic="mean").min() > 0.5
    report = (folder / "out/report.html").read_text()
    for title in ("Error by kernel: arvm", "Time and bases", "resampling", "Update against retrain"):
        assert title in report
