"""`evaluate` on labels that say nothing of the images, and on findings too rare to score."""

import nibabel
import numpy as np
import pytest

from tests.biopsy_support import SETTINGS, write_manifest
from tests.cohorts import Cohort
from tests.support import rows_of


@pytest.fixture
def options(client, tmp_path):
    return {"out": tmp_path / "out", "client": client, "store": tmp_path / "store", "settle": 0}


def noted(scores, *words):
    return any(all(word in note for word in words) for note in scores.summary["notes"])


def assert_intervals_hold_their_values(path, value="value"):
    rows = [row for row in rows_of(path) if row["low"] not in ("", "nan")]
    assert rows
    for row in rows:
        low, high = float(row["low"]), float(row["high"])
        assert low <= float(row[value]) <= high and low < high, row


def test_biopsy_scores_chance_and_leaves_out_a_term_of_two_patients(tmp_path, options):
    cohort, rng = Cohort.write("biopsy", tmp_path, patients=15), np.random.default_rng(0)
    patients = sorted({row["patient"] for row in cohort.rows})
    counts = {"two": 2, "three": 3, "seven": 7}
    having = {term: rng.choice(patients, count, replace=False) for term, count in counts.items()}
    rows = [
        (row["image"], row["patient"], ";".join(term for term in having if row["patient"] in having[term]))
        for row in cohort.rows
    ]
    manifest = write_manifest(tmp_path / "random.csv", ["image", "patient", "labels"], rows)
    settings = SETTINGS | {"evaluation.folds": 5}
    scores = cohort.jobs.evaluate(manifest, settings=settings, **options)

    assert scores.per_term.sel(term="two").isnull().all() and noted(scores, "undefined", ": two.")
    others = scores.per_term.sel(term=["three", "seven"])
    np.testing.assert_allclose(scores.macro.sel(bound="value"), others.sel(bound="value").mean("term"))
    for auc in (others.sel(metric="auc"), scores.macro.sel(metric="auc")):
        assert (auc.sel(bound="low") < 0.5).all() and (auc.sel(bound="high") > 0.5).all()
    assert_intervals_hold_their_values(tmp_path / "out/metrics.csv")

    only_rare = [(image, patient, "two" * ("two" in labels)) for image, patient, labels in rows]
    write_manifest(manifest, ["image", "patient", "labels"], only_rare)
    assert cohort.jobs.evaluate(manifest, settings=settings, **options).macro.isnull().all()


@pytest.mark.slow
def test_mammo_finds_no_cluster_where_marks_are_moved_at_random(tmp_path, options):
    cohort, rng = Cohort.write("mammo", tmp_path, patients=4), np.random.default_rng(0)
    marks = cohort.training["marks"]
    moved = {row["image"]: rng.choice([-1, 1], 2) * rng.uniform(15, 30, 2) for row in cohort.rows}
    rows = [
        (row["image"], *(moved[row["image"]] + [float(row["x"]), float(row["y"])])) for row in rows_of(marks)
    ]
    write_manifest(marks, ["image", "x", "y"], rows)
    scores = cohort.jobs.evaluate(cohort.manifest, **cohort.training, **options)

    curve = scores.sensitivity.sel(curve="image, 4 mm").isel(learner=0)
    value, low, high = curve.sel(rate=1).values
    assert low == 0 and value < 0.3 < high
    assert curve.sel(rate=0.25).isnull().values.tolist() == [False, True, True]
    assert noted(scores, "No interval at a rate")
    assert_intervals_hold_their_values(tmp_path / "out/froc.csv", "sensitivity")


@pytest.mark.slow
def test_organs_scores_chance_on_scattered_labels_and_gives_a_rare_organ_no_interval(tmp_path, options):
    cohort, rng = Cohort.write("organs", tmp_path, patients=4), np.random.default_rng(0)
    for number, row in enumerate(cohort.rows):
        mask = nibabel.load(tmp_path / row["mask"])
        labels = rng.choice([0, 1, 2 * (number < 2)], mask.shape, p=[0.8, 0.1, 0.1]).astype(np.uint8)
        nibabel.Nifti1Image(labels, mask.affine).to_filename(tmp_path / row["mask"])
    settings = cohort.training["settings"] | {"evaluation.folds": 2}
    scores = cohort.jobs.evaluate(cohort.manifest, settings=settings, **options)

    common, rare = scores.per_class.sel(metric="dice").values[0]
    # To label every voxel would score 0.18.
    assert common[1] <= common[0] < 0.2 < common[2]
    assert np.isnan(rare).tolist() == [False, True, True] and noted(scores, "No interval", ": 2.")
    assert_intervals_hold_their_values(tmp_path / "out/metrics.csv")
