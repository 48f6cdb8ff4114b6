import numpy as np
import pytest

from pathdist.errors import RefusedError
from pathdist.organs import Scan, Truth, train
from pathdist.organs.planning import kind_of, not_ct_among_ct
from pathdist.simulate import simulate_ct

CT = simulate_ct((38, 29, 27), rng=np.random.default_rng(0))


@pytest.mark.parametrize("padding", [None, -3024, -2048])
@pytest.mark.parametrize(
    ("offset", "kind"), [(0, "ct"), (1024, "volume"), (1000, "volume"), (-1024, "volume")]
)
def test_a_ct_that_is_off_by_its_intercept_is_not_in_hounsfield_units(padding, offset, kind):
    values = CT.values.copy()
    if padding:
        values[:4, :4] = padding
    assert kind_of(Scan(values + offset, CT.affine)) == kind


def test_one_mri_that_goes_below_zero_does_not_make_a_cohort_ct():
    assert not_ct_among_ct({0: "volume", 1: "ct", 2: "volume"}) == []


def test_training_names_the_scan_that_is_offset():
    scans = [Scan(CT.values + offset, CT.affine) for offset in (0, 1024, 0)]
    with pytest.raises(RefusedError, match=r"^scans\[1\]: not Hounsfield units"):
        train(scans, [Truth.of(CT.labels, [1])] * 3, ["liver"])
