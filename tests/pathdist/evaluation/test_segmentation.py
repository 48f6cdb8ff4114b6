import numpy as np
import pytest
from scipy.spatial.distance import cdist

from pathdist.evaluation import score_mask


def faces(mask, spacing):
    points, areas = [], []
    padded = np.pad(mask, 1)
    for voxel in np.argwhere(padded):
        for step in np.vstack([np.eye(3, dtype=int), -np.eye(3, dtype=int)]):
            if not padded[tuple(voxel + step)]:
                points.append((voxel + step / 2) * spacing)
                areas.append(np.prod(spacing[step == 0]))
    return np.array(points), np.array(areas)


def test_scores_equal_those_from_every_pair_of_faces():
    rng, spacing = np.random.default_rng(0), np.array([3.0, 1, 2])
    truth, found = rng.random((6, 7, 8)) < 0.05, rng.random((6, 7, 8)) < 0.3
    (a, a_areas), (b, b_areas) = faces(truth, spacing), faces(found, spacing)
    distances = cdist(a, b)
    directed = [
        np.repeat(distances.min(axis=1), a_areas.astype(int)),
        np.repeat(distances.min(axis=0), b_areas.astype(int)),
    ]
    expected = [
        2 * (truth & found).sum() / (truth.sum() + found.sum()),
        max(np.quantile(each, 0.95, method="inverted_cdf") for each in directed),
        (np.concatenate(directed) <= 2).mean(),
        found.sum() / truth.sum() - 1,
    ]
    np.testing.assert_allclose(score_mask(truth, found, np.diag(spacing), 2), expected)


def test_a_2d_mask_is_judged_by_its_outline():
    truth, found = np.zeros((2, 1, 40, 40), bool)
    truth[0, 5:35, 5:35], found[0, 10:30, 10:30] = True, True
    _, hausdorff, surface_dice, _ = score_mask(truth, found, np.eye(3), 3)
    assert 5 <= hausdorff <= 5 * np.sqrt(2)
    assert surface_dice == 0


@pytest.mark.parametrize(
    ("true", "found", "expected"),
    [(1, 0, [0, np.nan, 0, 1]), (0, 1, [0, np.nan, 0, np.nan]), (0, 0, [np.nan] * 4), (1, 1, [1, 0, 1, 0])],
)
def test_empty_and_equal_masks(true, found, expected):
    masks = np.full((2, 2, 2), bool(true)), np.full((2, 2, 2), bool(found))
    np.testing.assert_array_equal(score_mask(*masks, np.eye(3), 1), expected)
