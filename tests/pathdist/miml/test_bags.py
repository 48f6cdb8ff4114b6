import numpy as np
import pytest

from pathdist.miml.bags import Bags


@pytest.mark.parametrize("features", [3, 2000])
def test_narrow_and_wide_bags_reduce_alike(features):
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=(size, features)).astype(np.float32) for size in (1, 5, 2)]
    bags = Bags.of(arrays)
    np.testing.assert_array_equal(bags.reduce(np.maximum, bags.instances), [a.max(axis=0) for a in arrays])
    np.testing.assert_allclose(bags.means(bags.instances), [a.mean(axis=0) for a in arrays], atol=1e-6)
