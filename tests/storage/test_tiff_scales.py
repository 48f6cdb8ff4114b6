import numpy as np
import pytest
import tifffile

from pathdist_storage.readers import slides

RGB = np.random.default_rng(0).integers(0, 256, (128, 192, 3), np.uint8)
QUARTER_MICRON = {"resolution": (40_000, 40_000), "resolutionunit": "CENTIMETER"}


@pytest.mark.parametrize("level_in_strips", [False, True])
def test_a_tiled_tiff_with_a_scale_is_a_slide(tmp_path, level_in_strips):
    path = tmp_path / "tiled.tif"
    with tifffile.TiffWriter(path) as file:
        file.write(RGB, tile=(64, 64), metadata=None, **QUARTER_MICRON)
        if level_in_strips:
            file.write(RGB[::4, ::4], subfiletype=1, metadata=None)
    assert slides.is_slide(path)
    with slides.open_slide(path) as slide:
        assert slide.mpp == (0.25, 0.25) and np.array_equal(slide.overview(192), RGB)


def in_imagej(unit, pixels_per_unit):
    return {"imagej": True, "resolution": (pixels_per_unit,) * 2, "metadata": {"unit": unit}}


@pytest.mark.parametrize(
    ("options", "mpp"),
    [
        (QUARTER_MICRON, 0.25),
        ({"resolution": (101_600, 101_600), "resolutionunit": "INCH"}, 0.25),
        (in_imagej("um", 4), 0.25),
        (in_imagej("micron", 4), 0.25),
        (in_imagej(r"\u00B5m", 4), 0.25),
        (in_imagej("nm", 0.004), 0.25),
        (in_imagej("mm", 4000), 0.25),
        (in_imagej("pixel", 4), np.nan),
        ({}, np.nan),
    ],
)
def test_a_picture_states_its_scale_in_any_tiff(tmp_path, options, mpp):
    tifffile.imwrite(path := tmp_path / "field.tif", RGB, **options)
    assert not slides.is_slide(path)
    np.testing.assert_allclose(slides.picture_mpp(path), mpp)


def test_oblong_pixels_keep_both_their_sizes(tmp_path):
    path = tmp_path / "field.tif"
    tifffile.imwrite(path, RGB, resolution=(40_000, 20_000), resolutionunit="CENTIMETER")
    assert slides.is_slide(path)
    with slides.open_slide(path) as slide:
        assert slide.mpp == (0.5, 0.25)


@pytest.mark.parametrize("tile", [None, (64, 64)])
@pytest.mark.parametrize(
    ("dots", "unit"), [(72, "INCH"), (300, "INCH"), (1440, "INCH"), (2400, "INCH"), (945, "CENTIMETER")]
)
def test_a_print_resolution_is_no_scale(tmp_path, tile, dots, unit):
    tifffile.imwrite(
        path := tmp_path / "print.tif", RGB, tile=tile, resolution=(dots,) * 2, resolutionunit=unit
    )
    assert not slides.is_slide(path) and np.isnan(slides.picture_mpp(path))
