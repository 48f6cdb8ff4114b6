import lightgbm
import numpy as np
import pytest

from pathdist.classifiers.trees import BoostedTrees, boost_trees
from pathdist.errors import RefusedError


def test_arrays_predict_as_lightgbm_does():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(600, 5)).round(1).astype(np.float32)
    labels = rows[:, 0] * rows[:, 3] + 0.3 * rng.normal(size=600) > 0.3
    trees = boost_trees(rows, labels, rounds=15, seed=0)
    options = {"objective": "binary", "verbosity": -1, "num_threads": 1}
    reference = lightgbm.train(options, lightgbm.Dataset(rows, labels), 15).predict(rows, raw_score=True)
    np.testing.assert_allclose(trees.logits(rows), reference, atol=1e-9)
    with pytest.raises(RefusedError, match="5 features"):
        trees.logits(rows[:, :4])


@pytest.mark.parametrize(
    "fault", [{"roots": [3]}, {"column": [2, -1, -1]}, {"above": [3, -1, -1]}, {"above": [0, -1, -1]}]
)
def test_arrays_that_lead_outside_the_trees_or_in_a_circle_are_refused(fault):
    sound = {"roots": [0], "column": [1, -1, -1], "value": [0.5, -1.0, 1.0], "above": [2, -1, -1]}

    def trees(arrays):
        return BoostedTrees(2, **{name: np.array(values) for name, values in arrays.items()})

    assert trees(sound).logits([[9, 0.5], [0, 0.6]]).tolist() == [-1, 1]
    with pytest.raises(RefusedError, match="do not describe trees"):
        trees(sound | fault)
