import dataclasses
import itertools

import numpy as np
import pytest
from scipy.stats import multivariate_t

from pathdist.organs.geometry import Grid
from pathdist.organs.layout import Organs, fit_layout
from pathdist.organs.sites import find_sites
from pathdist.organs.voting import Votes

NAMES = list("abcde")
PARENTS = {1: 0, 2: 1, 3: 1, 4: 3}
GRID = Grid((400, 400, 400), np.eye(4)[[2, 1, 0, 3]])


def body(rng):
    """Each organ hangs from its parent, in a scan whose origin is anywhere."""
    centres, logs = np.zeros((5, 3)), np.full(5, rng.normal(8, 0.3))
    centres[0] = rng.uniform(100, 200, 3)
    for child, parent in PARENTS.items():
        centres[child] = rng.normal(centres[parent] + 30 * np.eye(3)[child % 3], 3)
        logs[child] = 8 + 0.7 * (logs[parent] - 8) + rng.normal(0, 0.2)
    return Organs(centres, np.full((5, 3), 20.0), np.exp(logs), np.zeros(5, bool))


@pytest.fixture(scope="module")
def layout():
    rng = np.random.default_rng(0)
    return fit_layout([body(rng) for _ in range(200)], np.ones((200, 5), bool))


def test_the_tree_that_made_the_data_is_recovered(layout):
    assert {child: parent for parent, child in layout.tree(range(5))} == PARENTS
    assert {frozenset(edge) for edge in layout.tree([4, 0, 2, 1])} == {
        *map(frozenset, [(0, 1), (1, 2), (1, 4)])
    }


def test_max_product_finds_the_best_of_all_combinations(layout):
    rng = np.random.default_rng(1)

    def score(picks):
        z = [
            (np.log(candidates[i].sizes[p]) - layout.log_sizes[i]) / layout.size_spreads[i]
            for i, p in enumerate(picks)
        ]
        total = multivariate_t.logpdf(z[0], df=4) + sum(evidence[i][p] for i, p in enumerate(picks))
        for j, i in PARENTS.items():
            r, gap = (
                layout.correlations[i, j],
                candidates[j].centres[picks[j]] - candidates[i].centres[picks[i]],
            )
            total += multivariate_t.logpdf(gap, layout.shifts[i, j], layout.covariances[i, j], df=4)
            total += multivariate_t.logpdf(z[j], r * z[i], 1 - r**2, df=4)
        return total

    for _ in range(3):
        bodies = [body(rng) for _ in range(3)]
        stacked = [np.stack([vars(one)[name] for one in bodies], axis=1) for name in vars(bodies[0])]
        candidates = {i: Organs(*(field[i] for field in stacked)) for i in range(5)}
        evidence = {i: rng.normal(0, 8, 3) for i in range(5)}
        chosen = layout.choose(candidates, evidence)
        assert tuple(chosen[i] for i in range(5)) == max(itertools.product(range(3), repeat=5), key=score)


def test_doubts_name_what_is_wrong_and_spare_the_sound(layout):
    rng = np.random.default_rng(2)
    assert sum(bool(layout.warnings(body(rng), GRID, NAMES)) for _ in range(100)) <= 1
    moved, shrunk = body(rng), body(rng)
    moved.centres[4] += [40, 0, 0]
    shrunk.sizes[2] /= 20
    assert "from its usual place by d" in layout.warnings(moved, GRID, NAMES)[0]
    assert "c is 0.0" in layout.warnings(shrunk, GRID, NAMES)[0]
    shrunk.truncated[2] = True
    assert layout.warnings(shrunk, GRID, NAMES) == []


def test_a_missing_organ_is_a_doubt_only_where_the_scan_should_show_it(layout):
    found = body(np.random.default_rng(3))
    short = dataclasses.replace(GRID, shape=(400, 400, int(found.centres[1, 2]) + 15))
    without = found.select([0, 1, -1, 3, 4])
    assert layout.warnings(without, GRID, NAMES) == ["c was not found"]
    assert layout.warnings(without, short, NAMES) == []
    assert layout.warnings(found.select([-1] * 5), GRID, NAMES) == ["no organ was found"]


def test_the_layout_prefers_the_right_place_to_the_larger_component(segmenter, abdomens):
    plan = segmenter.forest.plan
    scan, truth = abdomens[8]
    image, grid = plan.prepare(scan)
    labels = plan.views(scan, truth)[0][1]
    voted = labels.copy()
    voted[1:11, 25:35, 36:44] = 2
    assert (voted == 2).sum() > 2 * (labels == 2).sum()
    voxels = np.flatnonzero(voted)
    votes = Votes(voxels, voted.flat[voxels], np.full(len(voxels), 255, np.uint8))
    spleen = find_sites(votes, image, grid, plan)[1]
    np.testing.assert_array_equal(spleen.own > 0, labels[spleen.box] == 2)
    assert spleen.own.any()
