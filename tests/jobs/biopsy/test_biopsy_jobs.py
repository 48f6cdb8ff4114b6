import subprocess
import sys

import cv2
import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from pathdist.biopsy import BiopsySettings, describe, in_bag
from pathdist.biopsy.estimators import make_estimator
from pathdist.biopsy.pixels import resample_labels
from pathdist.biopsy.rule import any_of
from pathdist.errors import RefusedError
from pathdist.simulate import BIOPSY_TERMS, simulate_biopsy
from pathdist_jobs import biopsy
from pathdist_storage.models.model import Model
from pathdist_storage.readers.pictures import decode_rgb, encode_png
from tests.biopsy_support import SETTINGS, write_manifest
from tests.support import rows_of

CHOSEN = BiopsySettings().changed(SETTINGS)


def bag_of(path):
    described = describe(decode_rgb(path.read_bytes()), CHOSEN.regions, CHOSEN.features)
    return described.features[in_bag(described.tissue)]


def test_the_job_gives_what_the_estimator_does_in_one_process(trained, tmp_path):
    folder, options = trained
    plainly = SETTINGS | {"copies": 0, "inherit_terms": True}
    training = biopsy.train(folder / "train.csv", tmp_path / "model", settings=plainly, **options)
    results = biopsy.annotate(folder / "test.csv", tmp_path / "model", **options)
    bags, test_bags = ([bag_of(folder / name) for name in each.image.values] for each in (training, results))
    truth = training.truth.sel(term=results.term).values
    estimator = make_estimator(CHOSEN, 0).fit(bags, truth, training.patient.values.tolist())
    np.testing.assert_allclose(results.probability, estimator.predict_proba(test_bags), atol=1e-3)
    np.testing.assert_allclose(
        results.region_probability, np.vstack(estimator.predict_regions(test_bags)), atol=1e-3
    )
    pairs = results.probability.values.reshape(6, 2, -1)
    np.testing.assert_allclose(results.patient_probability, list(map(any_of, pairs)), 1e-5)
    biopsy.train(folder / "train.csv", tmp_path / "again", settings=SETTINGS, **options)
    assert Model(tmp_path / "again").digest == Model(folder / "model").digest


def test_glass_is_skipped_and_odd_images_are_flagged(trained, tmp_path):
    folder, options = trained
    rgb = decode_rgb((folder / "train/train-000-0.jpg").read_bytes())
    pictures = {
        "glass": np.full((96, 128, 3), (238, 234, 225), np.uint8),
        "grey": rgb[..., 1],
        "noise": np.random.default_rng(0).integers(256, size=(96, 128, 3), dtype=np.uint8),
        "plain": rgb,
        "tiny": rgb[-4:, -4:],
        "unstained": 255 - (255 - rgb) // 4,
    }
    (tmp_path / "in").mkdir()
    for name, pixels in pictures.items():
        (tmp_path / "in" / f"{name}.png").write_bytes(encode_png(pixels))
    results = biopsy.annotate(tmp_path / "in", folder / "model", tmp_path / "out", **options)
    cases = rows_of(tmp_path / "out/cases.csv")
    assert [row["status"] for row in cases] == ["skipped", "flagged", "flagged", "ok", "flagged", "flagged"]
    assert cases[0]["reason"].startswith("no tissue")
    assert "glass.png" not in {row["image"] for row in rows_of(tmp_path / "out/results.csv")}
    assert results.probability[0].isnull().all() and results.probability[1:].notnull().all()


def test_a_model_is_not_scored_on_its_own_patients(trained):
    folder, options = trained
    with pytest.raises(RefusedError, match="trained on 24 of these patients"):
        biopsy.evaluate(folder / "train.csv", model=folder / "model", **options)


def test_an_image_is_brought_to_the_models_scale(trained, tmp_path):
    folder, options = trained
    rows = [
        (folder / row["image"], row["patient"], row["report"], 2) for row in rows_of(folder / "train.csv")
    ]
    manifest = write_manifest(tmp_path / "train.csv", ["image", "patient", "report", "mpp"], rows)
    biopsy.train(manifest, tmp_path / "model", settings=SETTINGS, **options)
    doubled = decode_rgb(rows[0][0].read_bytes()).repeat(2, axis=0).repeat(2, axis=1)
    for name in ("stated.png", "unstated.png"):
        (tmp_path / name).write_bytes(encode_png(doubled))
    rows = [(rows[0][0], 2), ("stated.png", 1), ("unstated.png", "")]
    results = biopsy.annotate(
        write_manifest(tmp_path / "new.csv", ["image", "mpp"], rows), tmp_path / "model", **options
    )
    assert np.array_equal(results.probability[1], results.probability[0])
    assert not np.allclose(results.probability[2], results.probability[0])
    assert results.region_box[results.region_image == "stated.png"].max("region").values[2:].tolist() == [
        256,
        192,
    ]


@pytest.mark.parametrize("method", ["gp-miml", "citation-knn", "mimlsvm", "bof-svm"])
def test_every_method_trains_and_annotates(trained, tmp_path, method):
    folder, options = trained
    biopsy.train(folder / "train.csv", tmp_path / "model", method=method, settings=SETTINGS, **options)
    scores = biopsy.evaluate(folder / "test.csv", model=[tmp_path / "model", folder / "model"], **options)
    assert scores.macro.sel(metric="auc", bound="value")[0] > 0.55
    assert not np.allclose(scores.probability[0], scores.probability[1])


def test_chosen_terms_go_to_the_single_label_learner(trained, tmp_path):
    folder, options = trained

    def annotated(name, **changes):
        biopsy.train(folder / "train.csv", tmp_path / name, settings=SETTINGS | changes, **options)
        return biopsy.annotate(folder / "test.csv", tmp_path / name, **options).probability

    routed = annotated("some", single_label_terms=["Horn cyst"])
    other = annotated("other", single_label_terms=["horn cyst"], method="mimlsvm")
    assert (routed == other).all("image").to_series().loc[lambda same: same].index.tolist() == ["horn cyst"]
    with pytest.raises(RefusedError, match="'horn cist' is not among"):
        annotated("wrong", single_label_terms=["horn cist"])


@pytest.mark.slow
def test_methods_and_region_makers_are_compared_on_the_same_splits(trained, tmp_path):
    folder, options = trained
    holdout = {"evaluation.protocol": "holdout", "evaluation.splits": 2, "evaluation.train_share": 0.6}
    choices = {"method": ["s-mimlgp", "citation-knn", "bof-svm"], "regions": ["ncut", "grid-sift"]}
    settings = SETTINGS | holdout | {"evaluation.repeats": 2}
    scores = biopsy.evaluate(folder / "train.csv", tmp_path, **choices, settings=settings, **options)
    names = [
        "s-mimlgp/ncut",
        "s-mimlgp/grid-sift",
        "citation-knn/ncut",
        "citation-knn/grid-sift",
        "bof-svm/ncut",
    ]
    assert scores.learner.values.tolist() == [*names, "majority"]
    held_out = scores.probability.notnull()
    assert (held_out == held_out[0]).all() and 0 < held_out.mean() < 1
    value = scores.macro.sel(bound="value")
    np.testing.assert_allclose(scores.difference.sel(bound="value"), value - value[0], atol=1e-9)
    assert not scores.difference[0].any() and (scores.macro_variance[:-1] > 0).any()
    assert [row["method"] for row in rows_of(tmp_path / "times.csv")] == names
    report = (tmp_path / "report.html").read_text()
    assert all(name in report for name in ("Table 1", "Table 2", "Figure 6"))
    alone = biopsy.evaluate(folder / "train.csv", method="citation-knn", settings=settings, **options)
    np.testing.assert_array_equal(alone.probability[0], scores.probability[2])
    assert not any(
        stage["computed"] for name, stage in alone.summary["stages"].items() if "scores" not in name
    )


def test_masks_score_where_terms_are_placed(trained, tmp_path):
    folder, options = trained
    rng, terms, rows, truth = np.random.default_rng(5), ["horn cyst", "nevus cell nests"], [], []
    for number in range(13):
        present = [term for bit, term in enumerate(terms) if number >> bit & 1]
        drawn = simulate_biopsy(present, shape=(96, 128), rng=rng)
        (tmp_path / f"{number}.png").write_bytes(encode_png(drawn.rgb))
        (tmp_path / f"{number}-mask.png").write_bytes(encode_png(drawn.mask[: 96 if number else 50]))
        rows.append((f"{number}.png", f"p{number}", ";".join(present), f"{number}-mask.png"))
        described = describe(drawn.rgb, CHOSEN.regions, CHOSEN.features)
        regions = resample_labels(described.label_map, drawn.mask.shape)
        for region in np.flatnonzero(in_bag(described.tissue)) if number else ():
            truth.append([BIOPSY_TERMS.index(term) + 1 in drawn.mask[regions == region] for term in terms])
    manifest = write_manifest(tmp_path / "masked.csv", ["image", "patient", "labels", "mask"], rows)
    classes = write_manifest(tmp_path / "classes.csv", ["value", "name"], enumerate(BIOPSY_TERMS, 1))
    scores = biopsy.evaluate(manifest, model=folder / "model", classes=classes, **options)
    assert scores.reason.values[0] == "mask: it is 128 x 50 pixels, but its image 128 x 96"
    results = biopsy.annotate(manifest, folder / "model", **options)
    placed = results.region_probability.sel(term=terms)[results.region_image != "0.png"]
    expected = roc_auc_score(truth, placed, average=None)
    np.testing.assert_allclose(scores.region_auc.sel(term=terms, bound="value")[0], expected, atol=1e-6)
    folds = biopsy.evaluate(manifest, tmp_path / "out", classes=classes, settings=SETTINGS, **options)
    assert folds.summary["metrics"]["s-mimlgp"]["region_auc"]["value"] > 0.6


def test_a_tiff_that_is_no_slide_is_read_as_a_picture(trained, tmp_path):
    folder, options = trained
    original = folder / "test/test-000-0.jpg"
    cv2.imwrite(tmp_path / "deep.tif", decode_rgb(original.read_bytes())[..., ::-1] * np.uint16(257))
    manifest = write_manifest(tmp_path / "both.csv", ["image"], [[original], ["deep.tif"], ["missing.tif"]])
    results = biopsy.annotate(manifest, folder / "model", **options)
    assert np.array_equal(*results.probability.values[:2])
    assert results.status[2] == "failed" and "slides" not in " ".join(results.summary["notes"])


def test_applying_a_model_imports_no_scikit_learn(trained):
    code = f"""
import sys
from pathdist_jobs.biopsy import annotate
from pathdist_storage.models.model import Model
predictor = Model({str(trained[0] / "model")!r}).fitted["predictor"]
predictor.located([[[0.0] * predictor.features]])
sys.exit("sklearn" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
