import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pathdist.biopsy.tiles import encode_regions, tiled_shape


def test_overlapping_tiles_pool_to_each_regions_own_mean():
    rng = np.random.default_rng(0)
    rgb = rng.integers(256, size=(88, 120, 3), dtype=np.uint8)
    labels = (np.indices((88, 120)).sum(axis=0) // 70).astype(np.uint8)
    seen = []

    def network(tiles):
        seen.append(tiles.shape)
        return [tiles.astype(np.float32), np.full((len(tiles), 2, 2, 1), 7, np.float32)]

    assert tiled_shape(88, 120, 48, 20) == (88, 120)
    pooled = encode_regions(rgb, labels, network, side=48, max_tiles=20)
    expected = [[*rgb[labels == region].mean(axis=0), 7] for region in range(3)]
    np.testing.assert_allclose(pooled, expected, rtol=1e-5)
    assert seen == [(6, 48, 48, 3)]


@given(st.integers(30, 5000), st.integers(30, 5000), st.integers(1, 50))
def test_an_image_keeps_its_shape_and_its_tiles_are_few(rows, columns, most):
    height, width = tiled_shape(rows, columns, 224, most)
    assert height / width == pytest.approx(rows / columns, rel=0.01)
    assert min(height, width) >= 224
    assert -(-height // 224) * -(-width // 224) <= most or min(height, width) == 224
