import numpy as np
import openslide
import pytest
import tifffile

from pathdist.errors import CaseError
from pathdist_storage.readers import slides
from tests.biopsy_support import slide_of, write_pyramid

RGB = np.random.default_rng(0).integers(0, 256, (200, 280, 3), np.uint8)
PLANES = np.moveaxis(RGB, -1, 0)
CHANNELS = {"photometric": "minisblack"}
LAYOUTS = {
    "subifds": (RGB, {}),
    "unmarked pages": (RGB, {"nested": False}),
    "ome": (RGB, {"ome": {}}),
    "ome in strips": (RGB, {"ome": {}, "tile": None, "rowsperstrip": 16}),
    "planar": (PLANES, {"planarconfig": "separate"}),
    "a page for each channel": (PLANES, {"ome": {"axes": "CYX"}, **CHANNELS}),
    "named channels": (
        PLANES[::-1],
        {"ome": {"axes": "CYX", "Channel": {"Name": ["Blue", "Green", "Red"]}}, **CHANNELS},
    ),
    "coloured channels": (
        PLANES[::-1],
        {"ome": {"axes": "CYX", "Channel": {"Color": [65535, 16711935, -16776961]}}, **CHANNELS},
    ),
    "12 bits in 16": (np.rint(RGB * (4095 / 255)).astype(np.uint16), {}),
    "floats": (RGB / np.float32(255), {}),
    "jpeg 2000": (RGB, {"compression": "jpeg2000", "compressionargs": {"reversible": True}}),
    "cmyk": (
        np.dstack([~RGB, 0 * RGB[..., 0]]),
        {"photometric": "separated", "nested": False, "marked": True},
    ),
}


def opened(path):
    with slides.open_slide(path) as slide:
        return slide


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_is_a_slide_with_its_levels(tmp_path, layout):
    pixels, options = LAYOUTS[layout]
    path = write_pyramid(tmp_path / "slide.tif", pixels, **options)
    assert slides.is_slide(path)
    with slides.open_slide(path) as slide:
        assert np.array_equal(slide.read((50, 30, 280, 200), (170, 230)), RGB[30:, 50:])
        assert np.array_equal(slide.overview(70), RGB[::4, ::4])


def test_a_pyramid_reads_as_openslide_reads_it(tmp_path):
    path = slide_of(tmp_path / "slide.tif", np.tile(RGB, (6, 6, 1)))
    with slides.open_slide(path) as slide, openslide.OpenSlide(path) as other:
        for box in [(8, 12, 1208, 1132), (9, 14, 1209, 1134), (201, 203, 501, 483)]:
            ours, theirs = (each.read(box, (280, 300)) for each in (slide, slides.Slide(other)))
            assert np.abs(ours.astype(int) - theirs).mean() < 1


def test_transparent_pixels_are_glass(tmp_path):
    alpha = np.full(RGB.shape[:2], 255, np.uint8)
    alpha[:100] = 0
    with slides.open_slide(write_pyramid(tmp_path / "slide.tif", np.dstack([RGB, alpha]))) as slide:
        read = slide.overview(280)
    assert (read[:100] == 255).all() and np.array_equal(read[100:], RGB[100:])


@pytest.mark.parametrize(
    ("unit", "size"), [(None, 0.25), ("µm", 0.25), ("nm", 250), ("mm", 0.00025), ("pixel", 1)]
)
def test_an_ome_pixel_size_is_read_in_its_unit_before_the_tiffs(tmp_path, unit, size):
    ome = {"PhysicalSizeX": size, "PhysicalSizeY": 2 * size}
    ome |= {"PhysicalSizeXUnit": unit, "PhysicalSizeYUnit": unit} if unit else {}
    path = write_pyramid(tmp_path / "slide.tif", RGB, ome=ome, resolution=(25400, 25400))
    np.testing.assert_allclose(opened(path).mpp, [np.nan] * 2 if unit == "pixel" else [0.5, 0.25])


@pytest.mark.parametrize(
    ("pixels", "options", "reason"),
    [
        (np.stack([RGB, RGB]), {"ome": {"axes": "ZYXS"}}, "2 focal planes"),
        (np.stack([RGB, RGB]), {"ome": {"axes": "TYXS"}}, "2 time points"),
        (np.stack([RGB, RGB]), {}, "stack"),
        (PLANES[:2], {"ome": {"axes": "CYX"}, **CHANNELS}, "stack"),
        (
            PLANES,
            {"ome": {"axes": "CYX", "Channel": {"Name": ["DAPI", "CD3", "CD8"]}}, **CHANNELS},
            "not red",
        ),
        (PLANES[0], {"ome": {"Channel": {"Fluor": ["DAPI"]}}, **CHANNELS}, "fluorescence"),
        (RGB, {"tile": (4112, 4112), "steps": (1,), "ome": {}}, "smaller tiles"),
    ],
)
def test_what_is_not_one_brightfield_image_is_refused_by_name(tmp_path, pixels, options, reason):
    with pytest.raises(CaseError, match=f"^unsupported.*{reason}"):
        opened(write_pyramid(tmp_path / "slide.tif", pixels, **options))


def test_a_label_is_passed_over_and_a_second_scan_is_refused(tmp_path):
    def with_another(**about):
        with tifffile.TiffWriter(tmp_path / "slide.ome.tif") as file:
            file.write(~RGB[::2, ::2], tile=(64, 64), metadata=about)
            file.write(RGB, tile=(64, 64), metadata={"PhysicalSizeX": 0.5})
        return tmp_path / "slide.ome.tif"

    with slides.open_slide(with_another(Name="label image")) as slide:
        assert slide.size == (200, 280)
        assert np.abs(slide.overview(140) - RGB.reshape(100, 2, 140, 2, 3).mean(axis=(1, 3))).max() <= 1
    with pytest.raises(CaseError, match="several scanned images"):
        opened(with_another(Name="scene 2", PhysicalSizeX=0.5))


def test_a_second_scan_on_a_plain_page_is_refused(tmp_path):
    with tifffile.TiffWriter(tmp_path / "slide.tif") as file:
        for pixels in (RGB, RGB[::4, ::4], RGB[:, :100]):
            file.write(pixels, tile=(64, 64), resolution=(25400, 25400), metadata=None)
    with pytest.raises(CaseError, match="several scanned images"):
        opened(tmp_path / "slide.tif")


@pytest.mark.parametrize("nested", [True, False])
@pytest.mark.parametrize("kept", [0.5, 0.99])
def test_a_cut_pyramid_is_unreadable_from_its_header(tmp_path, nested, kept):
    path = write_pyramid(tmp_path / "slide.tif", RGB, nested=nested)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(CaseError, match=r"^unreadable"):
        assert slides.is_slide(path) and opened(path)
