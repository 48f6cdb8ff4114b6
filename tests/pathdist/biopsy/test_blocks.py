import numpy as np
import pytest
import pywt
from skimage.color import rgb2luv

from pathdist.biopsy import FeatureSettings, region_features
from pathdist.biopsy.blocks import block_map
from pathdist.errors import RefusedError

PAPER = FeatureSettings(kind="paper")


def picture(shape):
    rgb = np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8)
    rgb[:8] //= 16  # the dark, linear part of L
    rgb[:2, :2] = 0
    rgb[8::2] //= 2  # stripes, so that the three bands differ
    return rgb


def slow_block_map(rgb, wavelet):
    luv = rgb2luv(rgb)
    blocks = np.empty((len(rgb) // 8, rgb.shape[1] // 8, 6))
    for row, column in np.ndindex(blocks.shape[:2]):
        block = luv[8 * row : 8 * row + 8, 8 * column : 8 * column + 8]
        bands = pywt.dwt2(block[..., 0], wavelet, mode="periodization")[1]
        blocks[row, column] = [*block.mean(axis=(0, 1)), *np.sqrt(np.square(bands).mean(axis=(1, 2)))]
    return blocks


@pytest.mark.parametrize("wavelet", ["haar", "db2"])
def test_block_map_matches_scikit_image_and_pywavelets(wavelet):
    rgb = picture((24, 40))
    np.testing.assert_allclose(
        np.moveaxis(block_map(rgb, wavelet), 0, -1), slow_block_map(rgb, wavelet), atol=2e-4
    )


def test_a_block_belongs_to_the_region_under_its_centre():
    rgb, labels = picture((24, 40)), np.full((24, 40), 7)
    labels[:, 19:] = -2
    blocks = slow_block_map(rgb, "haar")
    expected = [blocks[:, 2:].mean(axis=(0, 1)), blocks[:, :2].mean(axis=(0, 1))]
    np.testing.assert_allclose(region_features(rgb, labels, PAPER)[:, :6], expected, atol=2e-4)


def test_inertia_is_one_for_a_disc_and_known_for_a_rectangle():
    rows, columns = np.indices((100, 200))
    labels = (np.hypot(rows - 50, columns - 50) < 40) + 2 * ((columns >= 100) & (rows < 25))
    inertia = region_features(np.zeros((800, 1600, 3), np.uint8), labels, PAPER)[:, 6:]
    np.testing.assert_allclose(inertia[1], 1, atol=1e-3)
    assert inertia[2, 1] == pytest.approx((100**2 + 25**2) / 12 / 2500 * 2 * np.pi, rel=1e-3)


def test_a_region_that_owns_no_block_takes_those_it_touches():
    rgb, labels = picture((24, 40)), np.zeros((24, 40), int)
    labels[9, 7:9] = 1
    expected = slow_block_map(rgb, "haar")[1, :2].mean(axis=0)
    np.testing.assert_allclose(region_features(rgb, labels, PAPER)[1, :6], expected, atol=2e-4)


def test_an_unknown_wavelet_is_refused():
    with pytest.raises(RefusedError, match="wavelet"):
        PAPER.changed({"wavelet": "harr"})
