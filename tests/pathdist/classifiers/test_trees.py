import lightgbm
import numpy as np
import pytest

from pathdist.classifiers import boost_trees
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
