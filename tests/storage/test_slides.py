from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from pathdist_storage.readers import slides
from tests.biopsy_support import slide_of


def ramp(height, width):
    rows, columns = np.indices((height, width))
    return np.dstack([rows * 200 // height, columns * 200 // width, 0 * rows + 90]).astype(np.uint8)


@pytest.mark.parametrize("shape", [(400, 800), (130, 260), (50, 100)])
def test_a_box_is_read_at_any_scale_in_small_blocks(tmp_path, monkeypatch, shape):
    monkeypatch.setattr(slides, "_BLOCK", 60)
    rgb = ramp(600, 1000)
    with slides.open_slide(slide_of(tmp_path / "slide.tif", rgb, mpp=0.25)) as slide:
        assert slide.size == (600, 1000) and slide.mpp == pytest.approx((0.25, 0.25))
        read, overview = slide.read((100, 120, 900, 520), shape), slide.overview(100)
    expected = Image.fromarray(rgb[120:520, 100:900]).resize(shape[::-1], Image.Resampling.BOX)
    assert np.abs(read.astype(int) - expected).max() <= 4
    assert overview.shape == (60, 100, 3)


def test_what_was_not_scanned_is_white_and_bounds_move_the_origin():
    canvas = Image.new("RGBA", (100, 80))
    canvas.paste((120, 40, 160, 255), (30, 20, 50, 60))
    properties = {
        "bounds-x": 30,
        "bounds-y": 20,
        "bounds-width": 40,
        "bounds-height": 50,
        "mpp-x": 352,
        "mpp-y": 352,
    }
    slide = slides.Slide(
        SimpleNamespace(
            dimensions=canvas.size,
            properties={f"openslide.{name}": str(value) for name, value in properties.items()},
            level_downsamples=[1],
            get_best_level_for_downsample=lambda _: 0,
            read_region=lambda at, _, size: canvas.crop((*at, at[0] + size[0], at[1] + size[1])),
        )
    )
    expected = np.full((50, 40, 3), 255)
    expected[:40, :20] = (120, 40, 160)
    assert np.array_equal(slide.overview(2048), expected)
    assert np.isnan(slide.mpp).all()


def test_without_a_scale_only_a_pyramid_makes_a_plain_tiff_a_slide(tmp_path):
    rgb = ramp(600, 600)
    Image.fromarray(rgb).save(tmp_path / "strips.tif")
    assert slides.is_slide(slide_of(tmp_path / "pyramid.tif", rgb, mpp=None))
    assert not slides.is_slide(slide_of(tmp_path / "tiled.tif", rgb, levels=[1], mpp=None))
    assert not slides.is_slide(tmp_path / "strips.tif")


def test_a_mirax_slides_folder_belongs_to_it(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a" / "Data0000.dat").touch()
    assert slides.companions(f"{tmp_path}/a.mrxs") == (f"{tmp_path}/a/Data0000.dat",)
    assert slides.companions(f"{tmp_path}/a.svs") == ()
