import itertools

import numpy as np
import pytest
from scipy import ndimage
from scipy.sparse import csgraph

from pathdist.biopsy import RegionSettings, ncut, normalized_cut
from pathdist.errors import RefusedError
from pathdist.simulate import simulate_biopsy
from tests.biopsy_support import adjacency, cut_ratios, ncut_value


def skin(seed, shape=(150, 200)):
    return simulate_biopsy(["acanthosis", "horn cyst"], shape=shape, rng=np.random.default_rng(seed)).rgb


def noise(seed, shape):
    return np.random.default_rng(seed).integers(256, size=(*shape, 3), dtype=np.uint8)


def random_graph(seed, shape):
    return ncut.pixel_graph(np.random.default_rng(seed).normal(size=(*shape, 3)).astype(np.float32), 0.6)


@pytest.mark.parametrize(
    "rgb",
    [
        skin(0),
        skin(1, (300, 400)),
        skin(2).swapaxes(0, 1),
        skin(3)[..., 1],
        noise(0, (150, 200)),
        noise(1, (10, 3000)),
        np.full((150, 200, 3), 200, np.uint8),
    ],
    ids=["skin", "larger", "portrait", "grey", "noise", "strip", "flat"],
)
def test_regions_are_connected_large_enough_and_few_enough(rgb):
    labels = normalized_cut(rgb)
    areas = np.bincount(labels.ravel())
    assert labels.shape == rgb.shape[:2]
    assert 11 <= len(areas) <= 15
    assert areas.min() >= 1500
    assert [ndimage.label(labels == region)[1] for region in range(len(areas))] == [1] * len(areas)
    assert np.array_equal(labels, normalized_cut(rgb.copy()))


@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (2, 2), (50, 50)])
def test_an_image_too_small_to_split_is_one_region(shape):
    assert np.array_equal(normalized_cut(noise(0, shape)), np.zeros(shape))


def test_a_planted_disc_is_the_first_cut():
    rows, columns = np.indices((150, 200))
    disc = np.hypot(rows - 60, columns - 120) < 45
    rgb = np.where(disc[..., None], (110, 60, 150), (225, 170, 200)) + noise(0, disc.shape) // 16
    labels = normalized_cut(rgb.astype(np.uint8), RegionSettings(max_regions=2))
    # The blur leaves a band a few pixels wide in which every cut is as good.
    assert labels[ndimage.binary_erosion(disc, iterations=5)].all()
    assert not labels[~ndimage.binary_dilation(disc, iterations=5)].any()


def test_the_most_varied_region_is_split_first():
    rgb = np.full((100, 200, 3), 250, np.uint8)
    rgb[:50, 100:], rgb[50:, 100:] = (90, 20, 120), (160, 20, 60)
    labels = normalized_cut(rgb, RegionSettings(max_regions=3))
    assert len({labels[20, 150], labels[80, 150], labels[50, 20]}) == 3


def test_the_drop_rule_gives_up_where_the_best_cut_is_too_small():
    rgb = np.full((100, 100, 3), 240, np.uint8)
    rgb[35:65, 35:65] = 40
    assert normalized_cut(rgb, RegionSettings(size_rule="drop")).max() == 0
    assert normalized_cut(rgb).max() > 0


def test_edge_weights_follow_the_formula():
    luv = np.random.default_rng(0).normal(size=(3, 4, 3)).astype(np.float32)
    pairs = [
        (p, q) for p, q in itertools.permutations(np.ndindex(3, 4), 2) if np.abs(np.subtract(p, q)).sum() == 1
    ]
    steps = np.array([np.square(luv[p] - luv[q]).sum() for p, q in pairs])
    expected = np.zeros((3, 4, 3, 4))
    for (p, q), step in zip(pairs, steps, strict=True):
        expected[p][q] = np.exp(-step / (0.3 * steps.mean())) + 1e-3
    graph = ncut.pixel_graph(luv, 0.3)
    np.testing.assert_allclose(adjacency(graph).toarray(), expected.reshape(12, 12), rtol=1e-5)
    np.testing.assert_allclose(graph.volumes, expected.reshape(12, 12).sum(axis=1), rtol=1e-5)


def test_ncut_is_exact_on_a_coarse_part_of_a_graph():
    graph = random_graph(0, (12, 15))
    inside = np.arange(180) >= 50
    coarse, parent = graph.within(inside).coarser()
    side = np.random.default_rng(0).random(len(coarse.sizes)) < 0.5
    cut = side @ (adjacency(coarse) @ ~side)
    expected = ncut_value(adjacency(graph)[inside][:, inside], side[parent])
    assert cut / (coarse.volumes @ side) + cut / (coarse.volumes @ ~side) == pytest.approx(expected)
    assert coarse.sizes.sum() == 130 > 2 * len(coarse.sizes)


def test_tiny_graphs_are_cut_as_well_as_by_brute_force():
    ratios = []
    every_side = (np.arange(2**11)[:, None] >> np.arange(12) & 1).astype(bool)
    sides = every_side[(every_side.sum(axis=1) >= 3) & (every_side.sum(axis=1) <= 9)]
    for seed in range(20):
        graph = random_graph(seed, (3, 4))
        weights = adjacency(graph).toarray()
        for side in sorted(sides, key=lambda side: ncut_value(weights, side)):
            if all(csgraph.connected_components(weights[part][:, part])[0] == 1 for part in (side, ~side)):
                break
        found = ncut.bisect(graph, 3)
        assert 3 <= found.sum() <= 9
        ratios.append(ncut_value(weights, found) / ncut_value(weights, side))
    assert min(ratios) >= 1 - 1e-9
    assert np.mean(np.isclose(ratios, 1)) >= 0.85


def test_the_objective_is_no_worse_than_the_eigensolvers_on_average():
    ours, exact = cut_ratios(skin(0), RegionSettings()).T
    assert np.log(ours / exact).mean() < 0
    assert ours.mean() < exact.mean()
    assert np.mean(ours <= 1.02 * exact) > 0.6


@pytest.mark.parametrize(
    "rgb", [np.zeros((9, 9, 3)), np.zeros((9, 9, 4), np.uint8), np.zeros((0, 9), np.uint8)]
)
def test_other_arrays_are_refused(rgb):
    with pytest.raises(RefusedError, match="uint8"):
        normalized_cut(rgb)
