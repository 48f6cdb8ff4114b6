"""Small foci: in a slide, in one image of a specimen, and in a large picture."""

import json

import numpy as np
import pytest
import shapely
from sklearn.metrics import roc_auc_score

from pathdist.biopsy.quality import QualityLimits
from pathdist.errors import RefusedError
from pathdist.simulate import simulate_biopsy
from pathdist_jobs import biopsy
from pathdist_storage.readers.pictures import decode_rgb, encode_png
from tests.biopsy_support import SETTINGS, SPOILT, slide_of, write_manifest
from tests.support import rows_of

TERM, HEIGHT, WIDTH = "lymphocytic infiltration", 96, 128
QUICK = SETTINGS | {"regions.method": "grid", "regions.grid_cells": 2}


def field(seed, shows=False):
    return simulate_biopsy([TERM] * shows, shape=(HEIGHT, WIDTH), rng=np.random.default_rng(seed)).rgb


def mosaic(side, focus=(), seed=0, spoil=None):
    """``focus`` lists the cells with the term, and ``spoil`` maps cells to what is done to them."""
    fields = {cell: field((seed, *cell), cell in focus) for cell in np.ndindex(side, side)}
    fields |= {cell: change(fields[cell]) for cell, change in (spoil or {}).items()}
    return np.vstack([np.hstack([fields[row, column] for column in range(side)]) for row in range(side)])


def write_specimens(folder, name, patients):
    """Four images a report. In every other patient, the third of them shows the term."""
    rows = []
    for patient, place in np.ndindex(patients, 4):
        (folder / (image := f"{name}-{patient}-{place}.png")).write_bytes(
            encode_png(field((len(name), patient, place), patient % 2 == 1 and place == 2))
        )
        report = "Dense lymphocytic infiltrate." if patient % 2 else "No lymphocytic infiltrate."
        rows.append(
            (
                image,
                f"{name}-{patient}",
                f"{'sS'[place == 0]}{patient}",
                report,
                2,
                "north" if patient % 4 < 2 else "south",
            )
        )
    return write_manifest(
        folder / f"{name}.csv", ["image", "patient", "accession", "report", "mpp", "site"], rows
    )


@pytest.fixture(scope="module")
def focal(client, tmp_path_factory):
    folder = tmp_path_factory.mktemp("specimens")
    options = {"client": client, "store": folder / "store", "settle": 0}
    write_specimens(folder, "test", 12)
    training = biopsy.train(write_specimens(folder, "train", 40), folder / "model", settings=QUICK, **options)
    assert training.focal.sel(term=TERM)
    return folder, options


def test_one_report_for_four_images_teaches_which_one_and_every_level_agrees(focal, tmp_path):
    folder, options = focal
    results = biopsy.annotate(folder / "test.csv", folder / "model", tmp_path, **options).sel(term=TERM)
    assert np.flatnonzero(results.present).tolist() == list(range(6, 48, 8))
    assert np.array_equal(results.present, results.probability > results.threshold)
    for name in ("patients.csv", "accessions.csv"):
        assert [row["present"] for row in rows_of(tmp_path / name)] == ["0", "1"] * 6
    assert rows_of(tmp_path / "accessions.csv")[1]["image"] == "test-1-2.png"
    assert rows_of(tmp_path / "results.csv")[0]["accession"] == "S0"

    scores = biopsy.evaluate(folder / "test.csv", tmp_path / "scores", model=folder / "model", **options)
    np.testing.assert_array_equal(scores.patient_probability.sel(term=TERM), results.patient_probability)
    figures = scores.per_term.sel(term=TERM, bound="value")[0]
    assert figures.sel(
        metric=["sensitivity", "specificity", "positive_predictive_value"]
    ).values.tolist() == [1, 1, 1]
    predicted = {
        row["patient"]: float(row["probability"]) for row in rows_of(tmp_path / "scores/predictions.csv")
    }
    assert predicted == pytest.approx(results.patient_probability.to_series().to_dict(), abs=1e-6)


def test_the_papers_rule_gives_every_image_its_reports_terms(focal, tmp_path):
    folder, options = focal
    settings = QUICK | {"features.kind": "stain"}
    training = biopsy.train(
        folder / "train.csv", tmp_path / "model", preset="paper", settings=settings, **options
    )
    assert not training.focal.any() and training.threshold.sel(term=TERM) == 0.5
    with pytest.raises(RefusedError, match="train it again"):
        biopsy.annotate(folder / "test.csv", tmp_path / "model", sensitivity=0.9, **options)


def test_a_report_whose_other_image_failed_is_not_pinned_on_the_rest(focal, tmp_path):
    folder, options = focal
    rows = [row | {"image": folder / row["image"]} for row in rows_of(folder / "test.csv")]
    rows[6]["image"] = "missing.png"
    manifest = write_manifest(tmp_path / "some.csv", list(rows[0]), [list(row.values()) for row in rows])
    scores = biopsy.evaluate(manifest, model=folder / "model", **options).sel(term=TERM)
    assert (
        scores.truth[4:8].isnull().all() and scores.per_term.sel(metric="sensitivity", bound="value")[0] == 1
    )


def test_the_strongest_disagreement_comes_first(focal, tmp_path):
    folder, options = focal
    rows = [row | {"image": folder / row["image"]} for row in rows_of(folder / "test.csv")]
    for row in rows[12:16]:
        row["report"] = "No lymphocytic infiltrate."
    manifest = write_manifest(tmp_path / "wrong.csv", list(rows[0]), [list(row.values()) for row in rows])
    biopsy.evaluate(manifest, tmp_path / "out", model=folder / "model", **options)
    first = rows_of(tmp_path / "out/predictions.csv")[0]
    assert (first["image"], first["truth"], first["present"]) == (str(folder / "test-3-2.png"), "0", "1")


def test_a_sensitivity_moves_the_threshold_and_nothing_else(focal):
    folder, options = focal

    def annotated(sensitivity):
        return biopsy.annotate(folder / "test.csv", folder / "model", sensitivity=sensitivity, **options)

    low, high = annotated(0.3), annotated(["0.3", f"{TERM.title()}=0.9"])
    assert low.probability.equals(high.probability) and low.threshold > high.threshold
    assert np.array_equal(high.present, high.probability > high.threshold)
    assert "Too few training cases" in " ".join(annotated({TERM: 0.999}).summary["notes"])
    for wrong, message in ((95, "at most 1"), ("high", "at most 1"), ("cancer=0.9", "not among the terms")):
        with pytest.raises(RefusedError, match=message):
            annotated(wrong)


def test_each_site_is_scored_apart_and_can_be_held_out(focal, tmp_path):
    folder, options = focal
    scores = biopsy.evaluate(
        folder / "train.csv", tmp_path, by="Site", hold_out=True, settings=QUICK, **options
    )
    assert scores.group.values.tolist() == ["north", "south"] and scores.group_patients.values.tolist() == [
        20,
        20,
    ]
    north = scores.patient_probability.sel(term=TERM)[np.arange(40) % 4 < 2]
    auc = scores.group_per_term.sel(group="north", term=TERM, metric="auc", bound="value")[0]
    assert auc == pytest.approx(roc_auc_score([0, 1] * 10, north))
    assert {row["group"] for row in rows_of(tmp_path / "groups.csv")} == {"north", "south"}

    rows = [row | {"image": folder / row["image"]} for row in rows_of(folder / "train.csv")]
    for site in ("north", "south"):
        own = [list(row.values()) for row in rows if row["site"] == site]
        write_manifest(tmp_path / f"{site}.csv", list(rows[0]), own)
    biopsy.train(tmp_path / "south.csv", tmp_path / "model", settings=QUICK, **options)
    apart = biopsy.annotate(tmp_path / "north.csv", tmp_path / "model", **options)
    np.testing.assert_allclose(apart.patient_probability.sel(term=TERM), north, atol=0.02)
    for wrong, message in (({"by": "ward"}, "choose from"), ({"hold_out": True}, "given as by")):
        with pytest.raises(RefusedError, match=message):
            biopsy.evaluate(folder / "train.csv", **wrong, **options)


def test_a_slides_focus_is_a_lesion_with_an_area_an_outline_and_a_heat_map(focal, tmp_path):
    folder, options = focal
    (archive := tmp_path / "archive").mkdir()
    slide_of(archive / "benign.tif", mosaic(6), mpp=2, compression="zlib")
    slide_of(archive / "focal.tif", mosaic(6, [(1, 3), (1, 4)]), mpp=2, compression="zlib")
    results = biopsy.annotate(archive, folder / "model", tmp_path / "out", export="geojson", **options)
    assert results.present.sel(term=TERM).values.tolist() == [0, 1] and set(results.status.values) == {"ok"}
    (lesion,) = rows_of(tmp_path / "out/lesions.csv")
    focus = shapely.box(3 * WIDTH, HEIGHT, 5 * WIDTH, 2 * HEIGHT)
    assert lesion["image"] == "focal.tif" and focus.contains(
        shapely.Point(int(lesion["x"]), int(lesion["y"]))
    )
    assert 0.25 < float(lesion["area_mm2"]) / (focus.area * 4e-6) < 1

    features = json.loads(next((tmp_path / "out/exports").glob("focal*")).read_text())["features"]
    (annotation,) = (each for each in features if each["properties"]["objectType"] == "annotation")
    outline = shapely.from_geojson(json.dumps(annotation))
    assert outline.is_valid and focus.contains(outline) and outline.area >= float(lesion["area_mm2"]) / 4e-6
    assert len(features) - 1 == (results.region_image == "focal.tif").sum()

    heat = decode_rgb(next((tmp_path / "out/heatmaps").glob("focal*")).read_bytes()).astype(int)
    rows, columns = np.nonzero(heat[..., 0] - heat[..., 1] > 100)
    assert {*rows * 6 // len(heat)} == {1} and {*columns * 6 // heat.shape[1]} == {3, 4}


def test_spoilt_fields_are_left_out_and_the_case_flagged(focal, tmp_path):
    folder, options = focal
    faults = ["blur", "blue pen"]
    for name in faults:
        slide_of(tmp_path / f"{name}.tif", mosaic(4, [(1, 1)], spoil={(1, 1): SPOILT[name]}), mpp=2)
        (tmp_path / f"{name}.png").write_bytes(encode_png(SPOILT[name](field(0))))
    slide_of(tmp_path / "soft.tif", SPOILT["blur"](mosaic(4)), mpp=2)
    results = biopsy.annotate(tmp_path, folder / "model", **options)
    assert set(results.status.values) == {"flagged"} and results.probability.notnull().all()
    for name in faults:
        slide, image = (results.sel(image=f"{name}.{suffix}") for suffix in ("tif", "png"))
        assert 0.02 < slide.tissue_left_out < 0.08 and "left out" in slide.reason.item()
        assert name.split()[-1] in slide.reason.item() and name.split()[-1] in image.reason.item()
        assert results.field_probability[results.field_image == f"{name}.tif"].isnull().sum() == 1
    assert (
        results.tissue_left_out.sel(image="soft.tif") == 0
        and "blur" in results.reason.sel(image="soft.tif").item()
    )


def test_ink_counts_where_it_lies_over_tissue_whatever_its_colour(focal, tmp_path):
    folder, options = focal
    canvas = np.pad(mosaic(4), [(3 * HEIGHT,) * 2, (3 * WIDTH,) * 2, (0, 0)], constant_values=244)
    for name, colour in (("black", (12, 12, 14)), ("blue", (30, 50, 160))):
        over, beside = canvas.copy(), canvas.copy()
        over[4 * HEIGHT : 6 * HEIGHT, 4 * WIDTH : 6 * WIDTH] = colour
        beside[:HEIGHT] = beside[-HEIGHT:] = beside[:, :WIDTH] = beside[:, -WIDTH:] = colour
        slide_of(tmp_path / f"over-{name}.tif", over, mpp=2)
        slide_of(tmp_path / f"beside-{name}.tif", beside, mpp=2)
    results = biopsy.annotate(tmp_path, folder / "model", **options)
    assert results.reason.values[:2].tolist() == ["", ""] and not results.present.any()
    np.testing.assert_allclose(results.tissue_left_out, [0, 0, 0.3, 0.3], atol=0.08)
    assert all("pen marks" in reason for reason in results.reason.values[2:])


def test_a_focus_is_not_taken_away_for_being_dense(focal, tmp_path, monkeypatch):
    folder, options = focal
    slide = slide_of(tmp_path / "slide.tif", mosaic(4, [(1, 1)]), mpp=2)
    sound = biopsy.annotate(slide, folder / "model", **options)
    is_focus = sound.field_probability.values[:, 0] > sound.threshold.item()
    monkeypatch.setattr(QualityLimits, "faults", lambda *_: np.outer(is_focus, [False, False, True]))
    dense = biopsy.annotate(slide, folder / "model", **options)
    assert dense.present.all() and "folds" in dense.reason.item()
    monkeypatch.setattr(QualityLimits, "faults", lambda *_: np.outer(is_focus, [True, False, False]))
    assert f"looks like {TERM}" in biopsy.annotate(slide, folder / "model", **options).reason.item()


def test_a_change_of_sensitivity_is_recorded_as_that(focal, tmp_path):
    folder, options = focal
    biopsy.annotate(folder / "train.csv", folder / "model", tmp_path, **options)
    summary = biopsy.annotate(
        folder / "train.csv", folder / "model", tmp_path, sensitivity=0.05, **options
    ).summary
    assert {row["cause"] for row in rows_of(tmp_path / "changes.csv")} == {"threshold changed"}
    assert summary["settings"]["sensitivity"] == {"": 0.05} and "fewer cases" in " ".join(summary["notes"])


def test_a_large_picture_of_known_scale_is_answered_as_the_slide_of_it(focal, tmp_path):
    folder, options = focal
    rgb = mosaic(4, [(2, 1)])
    slide_of(tmp_path / "slide.tif", rgb, mpp=2, compression="zlib")
    for name in ("stated.png", "unstated.png"):
        (tmp_path / name).write_bytes(encode_png(rgb))
    rows = [("slide.tif", ""), ("stated.png", 2), ("unstated.png", "")]
    manifest = write_manifest(tmp_path / "large.csv", ["image", "mpp"], rows)
    results = biopsy.annotate(manifest, folder / "model", tmp_path / "out", export="geojson", **options)
    np.testing.assert_allclose(results.probability[1], results.probability[0], atol=1e-6)
    assert set(results.field_image.values) == {"slide.tif", "stated.png"}
    slide, picture = rows_of(tmp_path / "out/lesions.csv")
    assert slide | {"image": "stated.png"} == picture


def test_slides_labels_alone_teach_a_focus_in_any_of_their_fields(options, tmp_path):
    def cohort(name, seeds):
        for seed in seeds:
            focus = [divmod(seed * 7 % 16, 4)] * (seed % 2)
            slide_of(tmp_path / f"{seed}.tif", mosaic(4, focus, seed), mpp=2, levels=(1,))
        rows = [(f"{seed}.tif", f"p{seed}", TERM * (seed % 2)) for seed in seeds]
        return write_manifest(tmp_path / f"{name}.csv", ["image", "patient", "labels"], rows)

    (tmp_path / "photo.png").write_bytes(encode_png(field(999)))
    manifest = cohort("train", range(30))
    manifest.write_bytes(manifest.read_bytes() + b"photo.png,photo,\r\n")
    training = biopsy.train(manifest, tmp_path / "model", settings=QUICK | {"slides.mpp": 2}, **options)
    results = biopsy.annotate(cohort("test", range(30, 36)), tmp_path / "model", **options)
    assert training.focal.all() and results.present.values.ravel().tolist() == [0, 1] * 3
