import numpy as np
import pytest
from sklearn.base import clone
from sklearn.tree import DecisionTreeRegressor

from pathdist.errors import RefusedError
from pathdist.organs import NeighbourhoodForest
from pathdist.organs._trees import best_cut
from pathdist.organs.distances import embed, pairwise
from pathdist.organs.settings import ForestSettings
from pathdist.organs.trees import grow_tree, join_trees, tree_data


def random_distances(count, rng):
    """Symmetric, but far from any metric."""
    matrix = rng.random((count, count)) ** 3
    matrix += matrix.T
    np.fill_diagonal(matrix, 0)
    return matrix


def pairwise_gain(matrix, left):
    """The paper's formula, from the n x n matrix."""

    def compactness(members):
        return matrix[np.ix_(members, members)].mean()

    return matrix.mean() - left.mean() * compactness(left) - (~left).mean() * compactness(~left)


def test_gain_with_all_axes_equals_the_pairwise_sum():
    rng = np.random.default_rng(0)
    matrix = random_distances(60, rng)
    embedding = embed(np.arange(60), lambda i, j: matrix[i, j], landmarks=60, axes=None, rng=rng)
    assert (embedding.signs < 0).any()
    centred = embedding.coordinates - embedding.coordinates.mean(axis=0)
    scratch = np.zeros((9, len(embedding.signs)), np.float32), np.zeros(8, np.int32)
    for _ in range(20):
        bins = rng.integers(8, size=60).astype(np.uint8)
        gains = {
            last: pairwise_gain(matrix, bins <= last)
            for last in np.unique(bins)
            if 5 <= (bins <= last).sum() <= 55
        }
        gain, last = best_cut(bins, centred, embedding.signs, 5, *scratch)
        assert gain == pytest.approx(max(0, *gains.values()), rel=1e-4)
        assert last == (max(gains, key=gains.get) if gain else -1)


def test_every_node_takes_the_best_pairwise_split_or_has_none():
    rng = np.random.default_rng(1)
    matrix, features = random_distances(50, rng), rng.integers(6, size=(4, 50)).astype(np.int16)
    settings = ForestSettings(leaf=3, axes=None, bins=64)
    tree = grow_tree(
        tree_data(features, np.arange(50), lambda i, j: matrix[i, j], settings, rng), settings, rng
    )
    assert len(tree.splits) > 9
    for (feature, _), threshold, (start, stop) in zip(tree.splits, tree.thresholds, tree.spans, strict=True):
        members = tree.members[start:stop]
        own = matrix[np.ix_(members, members)]
        sides = [row[members] <= value for row in features for value in range(6)]
        best = max([0, *(pairwise_gain(own, left) for left in sides if 3 <= left.sum() <= len(left) - 3)])
        taken = pairwise_gain(own, features[feature, members] <= threshold) if feature >= 0 else 0
        assert taken == pytest.approx(best, abs=1e-6)


def test_a_tree_under_squared_distance_is_scikit_learns_regression_tree():
    rng = np.random.default_rng(2)
    X = rng.integers(10, size=(400, 6)).astype(np.float32)
    y = X[:, :3] ** 2 + rng.normal(0, 5, (400, 3))
    ours = NeighbourhoodForest(trees=1, depth=4, leaf=10, random_state=0).fit(X, y, distance="squared")
    theirs = DecisionTreeRegressor(max_depth=4, min_samples_leaf=10).fit(X, y)
    a, b = ours.trees_.leaves(X)[:, 0], theirs.apply(X)
    np.testing.assert_array_equal(a[:, None] == a, b[:, None] == b)


def test_neighbours_are_those_that_share_most_leaves():
    rng = np.random.default_rng(3)
    X, settings = rng.normal(size=(300, 8)).astype(np.float32), ForestSettings(candidates=2)
    data = tree_data(X.T, X[:, :2], "euclidean", settings, rng)
    forest = join_trees([grow_tree(data, settings, rng) for _ in range(10)])
    queries = forest.leaves(rng.normal(size=(20, 8)).astype(np.float32))
    counts = (queries[:, None] == forest.leaves(X)).sum(axis=2)
    found, shared = forest.neighbours(queries, 7)
    np.testing.assert_array_equal(shared, -np.sort(-counts)[:, :7])
    np.testing.assert_array_equal(np.take_along_axis(counts, found, axis=1), shared)


def test_named_distances_match_their_definitions():
    patches = np.random.default_rng(4).integers(3, size=(12, 3, 3)).astype(np.uint8)
    patches[:2] = 0

    def dice(a, b):
        sizes = np.count_nonzero(a) + np.count_nonzero(b)
        return 1 - 2 * ((a == b) & (a > 0)).sum() / sizes if sizes else 0

    definitions = {
        "hamming": lambda a, b: (a != b).sum(),
        "dice": dice,
        "absolute": lambda a, b: np.abs(a.astype(int) - b).sum(),
    }
    for name, definition in definitions.items():
        np.testing.assert_allclose(pairwise(patches, patches, name), pairwise(patches, patches, definition))


def test_a_distance_is_measured_only_to_the_landmarks():
    calls = []
    X = np.random.default_rng(5).normal(size=(500, 2))
    NeighbourhoodForest(landmarks=10).fit(X, X[:, 0], distance=lambda a, b: calls.append(1) or abs(a - b))
    assert len(calls) == 500 * 10 + 10 * 10


def test_age_is_found_among_many_louder_features():
    rng = np.random.default_rng(6)
    age = rng.uniform(20, 80, 1200)
    X = np.column_stack([age + rng.normal(0, 2, 1200), rng.normal(0, 100, (1200, 40))])
    forest = clone(NeighbourhoodForest(random_state=0)).fit(X[:1000], age[:1000])
    assert np.abs(forest.predict(X[1000:]) - age[1000:]).mean() < 2.2
    again = clone(forest).fit(X[:1000], age[:1000])
    np.testing.assert_array_equal(forest.kneighbors(X)[1], again.kneighbors(X, return_distance=False))


def test_neighbours_beyond_the_shared_leaves_are_distinct_and_farthest():
    X = np.arange(40.0)[:, None]
    distances, indices = NeighbourhoodForest(trees=2).fit(X, X[:, 0]).kneighbors([[39]], n_neighbors=40)
    assert sorted(indices[0]) == list(range(40))
    assert distances[0, 0] == 0
    assert distances[0, -1] == 1


def test_identical_targets_give_one_leaf():
    forest = NeighbourhoodForest(trees=1).fit(np.arange(40.0)[:, None], np.full(40, 7.0))
    assert len(forest.trees_.splits) == 1
    assert forest.predict([[3]]) == pytest.approx(7)


@pytest.mark.parametrize(
    ("options", "distance", "message"),
    [
        ({"depth": 0}, "absolute", "depth"),
        ({}, "cosine", "one of .*absolute"),
        ({}, lambda a, b: a - b, "symmetric"),
        ({}, lambda a, b: np.nan, "finite"),
    ],
)
def test_wrong_calls_are_refused(options, distance, message):
    with pytest.raises(RefusedError, match=message):
        NeighbourhoodForest(**options).fit(np.eye(20), np.arange(20.0), distance=distance)
