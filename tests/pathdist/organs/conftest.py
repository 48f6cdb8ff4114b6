import numpy as np
import pytest

from pathdist.organs import OrgansSettings, Scan, Truth, train
from pathdist.simulate import CT_ORGANS, simulate_ct
from pathdist_jobs.organs.demo import QUICK


@pytest.fixture(scope="session")
def quick():
    return OrgansSettings().changed(QUICK)


@pytest.fixture(scope="session")
def abdomens():
    """Eight (scan, truth) to train on, then three to test."""
    rng = np.random.default_rng(0)
    cts = [simulate_ct((50, 38, 40), rng=rng) for _ in range(11)]
    return [(Scan(ct.values, ct.affine), Truth.of(ct.labels, [1, 2, 3, 4])) for ct in cts]


@pytest.fixture(scope="session")
def segmenter(abdomens, quick):
    return train(*zip(*abdomens[:8], strict=True), CT_ORGANS, settings=quick)
