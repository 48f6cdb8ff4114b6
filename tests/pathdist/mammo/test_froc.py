import itertools

import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from pathdist.mammo import Marks, Spots, find_clusters, sensitivity_at, sweep_clusters
from pathdist.mammo.clusters import true_clusters
from pathdist.mammo.froc import outcome_at, sweep_calcifications, sweep_crops, threshold_for

TRIPLE = np.array([[10.0, 10], [12, 10], [10, 12]])


def points(xy, complete=True):
    return Marks(np.array(xy, float).reshape(-1, 2), np.zeros(len(xy)), complete)


def field(seed):
    rng = np.random.default_rng(seed)
    marked = rng.uniform(5, 35, (3, 2)).repeat(4, axis=0) + rng.normal(0, 1.5, (12, 2))
    marks = Marks(np.vstack([marked, rng.uniform(5, 35, (1, 2))]), np.append(np.zeros(12), rng.uniform(2, 9)))
    xy = np.vstack([marked.repeat(2, axis=0) + rng.normal(0, 0.35, (24, 2)), rng.uniform(0, 40, (110, 2))])
    return Spots.ranked(xy, (rng.normal(size=134) + (np.arange(134) < 24) * rng.normal()).round(1)), marks


def groups(xy, link):
    count, label = connected_components(cdist(xy, xy) < link) if len(xy) else (0, None)
    return [group for number in range(count) if len(group := np.flatnonzero(label == number)) >= 3]


def recount(spots, marks, threshold, link, strict):
    """Return the true clusters that are hit and the false positives, straight from the definitions."""
    xy = spots.xy_mm[spots.scores >= threshold]
    match = {}
    for spot, distance in enumerate(cdist(xy, marks.xy_mm)):
        near = [mark for mark in np.argsort(distance) if distance[mark] <= max(0.5, marks.radius_mm[mark])]
        if near and (marks.radius_mm[near[0]] or near[0] not in match.values()):
            match[spot] = near[0]
    truths = [*groups(marks.xy_mm[:12], 4), [12]]
    hit, false = set(), 0
    for group in groups(xy, link):
        matched = [spot for spot in group if spot in match]
        floods = (len(group) - len(matched)) // 50
        false += max(floods, len(matched) < (3 if strict else 1))
        for number, truth in enumerate(truths if not floods else ()):
            triples = itertools.combinations([spot for spot in matched if match[spot] in truth], 3)
            if any(np.ptp(xy[list(triple)], axis=0).max() <= 10 for triple in triples):
                hit.add(number)
    return hit, false


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("link", [2, 3, 4])
def test_the_sweep_equals_a_recount_at_every_threshold(link, strict):
    most = np.zeros(2)
    for seed in range(5):
        spots, marks = field(seed)
        sweep = sweep_clusters(spots, marks, link, strict=strict)
        ever, highest = set(), 0
        for threshold in np.unique(spots.scores)[::-1]:
            hit, false = recount(spots, marks, threshold, link, strict)
            ever, highest = ever | hit, max(highest, false)
            assert ((sweep.hits >= threshold).sum(), (sweep.false_positives >= threshold).sum()) == (
                len(ever),
                highest,
            )
        most = np.maximum(most, [len(ever), highest])
    assert (most >= 2).all()


@pytest.mark.parametrize("complete", [True, False])
@pytest.mark.parametrize("order", ["tied above", "tied below", "spreading"])
def test_flooding_an_image_cannot_improve_the_curve(order, complete):
    found = sweep_clusters(Spots.ranked(TRIPLE, [1, 1, 1]), points(TRIPLE), 4)
    missed, rates = points(TRIPLE + 20, complete), [0, 0.5, 1, 2, 8, 1000]
    grid = np.indices((60, 60)).reshape(2, -1).T * 0.6
    scores = {"tied above": 9 + 0 * grid[:, 0], "tied below": 0 * grid[:, 0], "spreading": -np.hypot(*grid.T)}
    honest = sensitivity_at([found, sweep_clusters(Spots.ranked([], []), missed, 4)], rates)
    flooded = sensitivity_at([found, sweep_clusters(Spots.ranked(grid, scores[order]), missed, 4)], rates)
    assert (honest == 0.5).all() and (flooded <= honest).all()


def test_weighted_curves_equal_curves_of_repeated_images():
    sweeps = [sweep_clusters(*field(seed), 3) for seed in range(6)]
    weights = np.random.default_rng(0).multinomial(6, np.full(6, 1 / 6), 8)
    rates = [0, 0.5, 1, 2, 4]
    for row, curve in zip(weights, sensitivity_at(sweeps, rates, weights), strict=True):
        drawn = [sweep for sweep, times in zip(sweeps, row, strict=True) for _ in range(times)]
        outcomes = np.vstack([outcome_at(drawn, threshold) for threshold in np.arange(-50, 60).round() / 10])
        np.testing.assert_allclose(curve, [outcomes[outcomes[:, 1] <= rate, 0].max() for rate in rates])
    assert np.isnan(sensitivity_at(sweeps, rates, np.zeros((1, 6)))).all()


def test_the_threshold_is_the_lowest_that_keeps_the_rate():
    sweeps = [sweep_clusters(*field(seed), 3) for seed in range(6)]
    threshold = threshold_for(sweeps, 1.0)
    assert outcome_at(sweeps, threshold)[0, 1] <= 1 < outcome_at(sweeps, threshold - 1e-9)[0, 1]
    assert threshold_for(sweeps, 1000) < -1000


def test_an_incomplete_image_has_no_false_positives():
    spots = Spots.ranked(np.vstack([TRIPLE, TRIPLE + 20]), [1, 2, 3, 4, 5, 6])
    assert sweep_clusters(spots, points(TRIPLE), 4).false_positives.tolist() == [4]
    sweep = sweep_clusters(spots, points(TRIPLE, complete=False), 4)
    assert (sweep.hits.tolist(), len(sweep.false_positives), sweep.complete) == ([1], 0, False)


def test_a_crop_sees_only_its_square_centimetres():
    spots = Spots.ranked(np.vstack([TRIPLE, TRIPLE + 25, TRIPLE + 40]), np.arange(9))
    (sweep,) = sweep_crops(spots, points(TRIPLE), 4, (100, 100))
    assert (sweep.hits.tolist(), sweep.false_positives.tolist()) == ([0], [3])


def test_one_spot_matches_one_calcification():
    spots = Spots.ranked([[10.1, 10], [10, 10.1], [30, 30]], [3, 2, 1])
    sweep = sweep_calcifications(spots, points([[10, 10], [10.4, 10]]))
    assert (sweep.hits.tolist(), sweep.false_positives.tolist()) == ([3, -np.inf], [2, 1])


def test_clusters_by_hand():
    xy = np.vstack([TRIPLE, [[15.9, 10]], TRIPLE + 20, [[50, 50], [51, 50]]])
    spots = Spots.ranked(xy, [9, 8, 2, 1, 7, 6, 5, 4, 3])
    clusters = find_clusters(spots, 1, 4)
    assert (clusters.scores.tolist(), clusters.calcifications.tolist()) == ([5, 2], [3, 4])
    np.testing.assert_allclose(clusters.xy_mm, [[31, 31], [12.95, 11]])
    assert len(find_clusters(spots, 2.5, 4).scores) == 1 and len(find_clusters(spots, 1, 2).scores) == 0
    assert true_clusters(points(xy)).tolist() == [0, 0, 0, 0, 1, 1, 1, -1, -1]
