import json
import zlib

import numpy as np
import pytest
import tifffile

from pathdist.errors import RefusedError
from pathdist.simulate import simulate_biopsy
from pathdist_jobs import biopsy
from pathdist_storage.readers.pictures import encode_png
from tests.biopsy_support import (
    in_other_colours,
    slide_of,
    write_dicom_slide,
    write_manifest,
    write_pyramid,
)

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
    results = biopsy.annotate(manifest, folder / "model", model_mpp=1, **options)
    assert results.summary["stages"]["biopsy-slide-features"]["total"] >= 1 + 3 + 1
    assert (results.probability[1] < results.probability[0] + 0.02).all()
    assert results.present.sel(term=TERM).all()
    for name, zoom in (("once.tif", 1), ("sharper.tiff", 2)):
        own = results.isel(region=results.region_image == name)
        assert own.region_box.min("region").values[0] == 128 * zoom
        left, top, *_ = own.region_box[own.region_probability.sel(term=TERM).argmax("region")]
        assert left >= 256 * zoom and top >= 96 * zoom
    best = results.region_probability.sel(term=TERM)[results.region_image == "once.tif"].max()
    assert results.probability.sel(term=TERM)[0] == pytest.approx(best.item(), abs=0.1)
    again = biopsy.annotate(manifest, folder / "model", model_mpp=1, **options)
    assert again.summary["cases"]["reused"] == 3


def test_regions_stay_inside_a_slide_that_fields_do_not_fit(trained, tmp_path):
    folder, options = trained
    slide = slide_of(tmp_path / "low.tif", mosaic([[field(0), field(1)]])[-60:, :200], mpp=1)
    boxes = biopsy.annotate(slide, folder / "model", model_mpp=1, **options).region_box.values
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
    results = biopsy.annotate(manifest, folder / "model", model_mpp=1, **options)
    assert np.array_equal(results.probability[0], results.probability[1])
    reasons = [reason.partition(":")[0] for reason in results.reason.values[2:]]
    assert reasons == ["no resolution", "no tissue", "unsupported", "unreadable"]
    assert results.status.values[2:].tolist() == ["failed", "skipped", "failed", "failed"]
    checked = biopsy.check(manifest, store=options["store"])
    assert checked.status.values[:5].tolist() == ["ok", "ok", "failed", "ok", "failed"]


def test_every_way_to_store_a_slide_gives_its_answer(trained, tmp_path):
    folder, options = trained
    rgb, archive = mosaic([[field(0), field(1)], [field(2), field(3, [TERM])]]), tmp_path / "archive"
    write_dicom_slide(archive / "dicom", rgb, patient="0042")
    in_nanometres = {
        f"PhysicalSize{axis}{key}": value for axis in "XY" for key, value in [("", 1e3), ("Unit", "nm")]
    }
    write_pyramid(archive / "slide.ome.tif", rgb, ome=in_nanometres)
    slide_of(archive / "plain.tif", rgb, mpp=1, compression="zlib")
    stored, profile = in_other_colours(rgb)
    scale = {"resolution": (1e4, 1e4), "resolutionunit": "CENTIMETER"}
    write_pyramid(archive / "wide.tif", stored, nested=False, iccprofile=profile, **scale)
    results = biopsy.annotate(archive, folder / "model", model_mpp=1, **options)
    assert results.image.values.tolist() == ["dicom/b.dcm", "plain.tif", "slide.ome.tif", "wide.tif"]
    assert results.patient.values.tolist() == ["0042", "", "", ""]
    dicom, plain, ome, wide = results.probability.values
    assert np.array_equal(dicom, plain) and np.array_equal(ome, plain)
    assert np.abs(wide - plain).mean() < 0.05
    assert biopsy.check(archive, store=options["store"]).status.values.tolist() == ["ok"] * 4


def test_a_models_scale_is_never_guessed(trained, tmp_path):
    folder, options = trained
    slide_of(tmp_path / "slide.tif", mosaic([[field(0), field(1)]]), mpp=1)
    (tmp_path / "a.png").write_bytes(encode_png(field(2)))
    doubled = field(2).repeat(2, axis=0).repeat(2, axis=1)
    tifffile.imwrite(tmp_path / "b.ome.tif", doubled, metadata={"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5})

    def annotated(*rows, **more):
        manifest = write_manifest(tmp_path / "new.csv", ["image", "mpp"], rows)
        return biopsy.annotate(manifest, folder / "model", **options, **more)

    results = annotated(("slide.tif", 0.25), ("a.png", 1))
    assert results.status[0] == "failed" and "--model-mpp" in results.reason.values[0]
    assert results.probability[1].notnull().all()
    for stated in (0.5, ""):
        with pytest.raises(RefusedError, match=r"from 0\.5 to 1 microns.*--model-mpp"):
            annotated(("a.png", 1), ("b.ome.tif", stated))
    assert np.array_equal(*annotated(("a.png", 1), ("b.ome.tif", ""), model_mpp=1).probability)

    rows = [("a.png", 1, "new-1", "acanthosis"), ("b.ome.tif", "", "new-2", "")]
    labelled = write_manifest(tmp_path / "labelled.csv", ["image", "mpp", "patient", "labels"], rows)
    with pytest.raises(RefusedError, match="--model-mpp"):
        biopsy.evaluate(labelled, model=folder / "model", **options)
    scored = biopsy.evaluate(labelled, model=folder / "model", model_mpp=1, **options).probability[0]
    assert np.array_equal(scored[0], scored[1])
    with pytest.raises(RefusedError, match="scale of a saved model"):
        biopsy.evaluate(labelled, model_mpp=1, **options)


def test_geojson_is_in_stored_pixels_and_says_each_cases_status(trained, tmp_path):
    folder, options = trained
    rgb, archive = mosaic([[field(seed) for seed in range(3)]] * 3), tmp_path / "archive"
    archive.mkdir()
    with tifffile.TiffWriter(archive / "sparse.tif") as file:
        for step in (1, 2):
            level, side = rgb[::step, ::step], 32 // step
            tiles = (
                zlib.compress(level[row * side :, column * side :][:side, :side].tobytes())
                if row >= 3 and column >= 8
                else b""
                for row, column in np.ndindex(9, 12)
            )
            layout = {"shape": level.shape, "dtype": "u1", "tile": (side, side), "compression": "zlib"}
            file.write(tiles, subfiletype=step - 1, resolution=(25400 / step,) * 2, **layout)
    (archive / "odd.png").write_bytes(encode_png(field(0)[..., [1, 0, 2]]))
    results = biopsy.annotate(
        archive, folder / "model", tmp_path / "out", model_mpp=1, export="geojson", **options
    )
    odd, sparse = (json.loads(file.read_text()) for file in sorted((tmp_path / "out/exports").iterdir()))
    shapes = [each["geometry"] for each in sparse["features"] if each["geometry"]["type"] == "Polygon"]
    corners = np.concatenate([shape["coordinates"][0] for shape in shapes])
    left, top = corners.min(axis=0)
    assert left == 256 and 96 <= top < 192 and sparse["frame"]["offset"] == [0, 0]
    assert results.status.values.tolist() == ["flagged", "ok"]
    for exported, status, reason in zip(
        (odd, sparse), results.status.values, results.reason.values, strict=True
    ):
        for holder in (exported, *(each["properties"]["metadata"] for each in exported["features"])):
            assert (holder["status"], holder.get("reason", "")) == (status, reason)
