import numpy as np
import pytest

from pathdist.simulate import simulate_biopsy
from pathdist_jobs import biopsy
from pathdist_storage.readers.pictures import encode_png
from tests.biopsy_support import SETTINGS, slide_of, write_manifest

TERM = "lymphocytic infiltration"
GLASS = np.full((96, 128, 3), 244, np.uint8)


def field(seed, terms=()):
    return simulate_biopsy(terms, shape=(96, 128), rng=np.random.default_rng(seed)).rgb


def mosaic(rows):
    return np.vstack([np.hstack(row) for row in rows])


def test_a_slide_is_its_fields_and_more_of_it_changes_nothing(trained, tmp_path):
    folder, options = trained
    rgb = mosaic([[GLASS, field(0), field(1)], [GLASS, field(2), field(3, [TERM])]])
    # Without loss, as JPEG would give each copy of a field other pixels.
    slide_of(tmp_path / "once.tif", rgb, mpp=1, levels=(1, 2), compression="zlib")
    slide_of(tmp_path / "often.tif", np.tile(rgb, (3, 3, 1)), mpp=1, compression="zlib")
    slide_of(tmp_path / "sharper.tiff", rgb.repeat(2, axis=0).repeat(2, axis=1), mpp=0.5)
    manifest = write_manifest(
        tmp_path / "slides.csv", ["image"], [["once.tif"], ["often.tif"], ["sharper.tiff"]]
    )
    results = biopsy.annotate(manifest, folder / "model", tmp_path / "out", export="geojson", **options)
    assert "--model-mpp" in " ".join(results.summary["notes"])
    assert results.summary["stages"]["biopsy-slide-features"]["total"] >= 1 + 3 + 1
    np.testing.assert_allclose(results.probability[1], results.probability[0], atol=1e-5)
    for name, zoom in (("once.tif", 1), ("sharper.tiff", 2)):
        own = results.isel(region=results.region_image == name)
        assert own.region_box.min("region").values[0] == 128 * zoom
        left, top, *_ = own.region_box[own.region_probability.sel(term=TERM).argmax("region")]
        assert left >= 256 * zoom and top >= 96 * zoom
    best = results.region_probability.sel(term=TERM)[results.region_image == "once.tif"].max()
    assert results.probability.sel(term=TERM)[0] == pytest.approx(best.item(), abs=0.1)
    again = biopsy.annotate(manifest, folder / "model", model_mpp=1, **options)
    assert again.summary["cases"]["reused"] == 3 and "--model-mpp" not in " ".join(again.summary["notes"])


def test_regions_stay_inside_a_slide_that_fields_do_not_fit(trained, tmp_path):
    folder, options = trained
    slide = slide_of(tmp_path / "low.tif", mosaic([[field(0), field(1)]])[-60:, :200], mpp=1)
    boxes = biopsy.annotate(slide, folder / "model", **options).region_box.values
    assert [*boxes[:, :2].min(axis=0), *boxes[:, 2:].max(axis=0)] == [0, 0, 200, 60]


def test_each_way_a_slide_can_fail_has_its_own_reason(trained, tmp_path):
    folder, options = trained
    rgb = mosaic([[field(seed) for seed in range(4)]] * 4)
    whole = slide_of(tmp_path / "whole.tif", rgb, mpp=1).read_bytes()
    for name in ("unstated.tif", "stated.tif"):
        slide_of(tmp_path / name, rgb, mpp=None)
    slide_of(tmp_path / "glass.tif", np.tile(GLASS, (4, 4, 1)))
    (tmp_path / "text.svs").write_text("not a slide")
    (tmp_path / "damaged.tif").write_bytes(whole.replace(b"\xff\xd8", b"\x00\x00", 1))
    names = ["whole.tif", "stated.tif", "unstated.tif", "glass.tif", "text.svs", "damaged.tif"]
    rows = [(name, 1 if name == "stated.tif" else "") for name in names]
    manifest = write_manifest(tmp_path / "slides.csv", ["image", "mpp"], rows)
    results = biopsy.annotate(manifest, folder / "model", **options)
    assert np.array_equal(results.probability[0], results.probability[1])
    reasons = [reason.partition(":")[0] for reason in results.reason.values[2:]]
    assert reasons == ["no resolution", "no tissue", "unsupported", "unreadable"]
    assert results.status.values[2:].tolist() == ["failed", "skipped", "failed", "failed"]
    checked = biopsy.check(manifest, store=options["store"])
    assert checked.status.values[:5].tolist() == ["ok", "ok", "failed", "ok", "failed"]


@pytest.mark.slow
def test_training_on_slides_finds_a_focal_lesion_and_reads_only_a_sample(options, tmp_path):
    def cohort(name, seeds, repeats=1):
        rows = []
        for seed in seeds:
            fields = [
                field(10 * seed + place, [TERM] * (seed % 2 and place == seed % 3)) for place in range(4)
            ]
            slide_of(tmp_path / f"{name}{seed}.tif", np.tile(mosaic([fields]), (repeats, 1, 1)), mpp=1)
            rows.append((f"{name}{seed}.tif", f"{name}{seed}", TERM * (seed % 2)))
        return rows

    columns = ["image", "patient", "labels"]
    (tmp_path / "photo.png").write_bytes(encode_png(field(999)))
    rows = [*cohort("train", range(20)), *cohort("large", [20], repeats=12), ("photo.png", "photo", "")]
    settings = SETTINGS | {"slides.bag_fields": 16}
    training = biopsy.train(
        write_manifest(tmp_path / "train.csv", columns, rows),
        tmp_path / "model",
        settings=settings,
        **options,
    )
    assert training.summary["stages"]["biopsy-slide-features"]["total"] == 21
    rows = cohort("test", range(30, 38)) + cohort("tall", [30], repeats=4)
    results = biopsy.annotate(
        write_manifest(tmp_path / "test.csv", columns, rows), tmp_path / "model", **options
    )
    probability = results.probability.values[:, 0]
    assert probability[1:8:2].mean() > probability[0:8:2].mean() + 0.1
    assert probability[8] == pytest.approx(probability[0], abs=0.05)
    assert results.summary["stages"]["biopsy-slide-predictions"]["total"] == 9
