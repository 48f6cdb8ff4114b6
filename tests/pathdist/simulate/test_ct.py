import numpy as np

from pathdist.simulate import CT_ORGANS, simulate_ct


def test_a_seed_gives_the_same_anatomy_at_any_resolution():
    coarse, fine = (
        simulate_ct(shape, rng=np.random.default_rng(0)) for shape in ((50, 40, 40), (100, 90, 60))
    )
    volumes = [np.bincount(ct.labels.ravel())[1:] * np.linalg.det(ct.affine) for ct in (coarse, fine)]
    np.testing.assert_allclose(*volumes, rtol=0.05)
    np.testing.assert_array_equal(
        coarse.values, simulate_ct((50, 40, 40), rng=np.random.default_rng(0)).values
    )


def test_organs_are_soft_tissue_on_their_own_side():
    ct = simulate_ct(rng=np.random.default_rng(1))
    right = {name: np.argwhere(ct.labels == n)[:, 0].mean() > 38 for n, name in enumerate(CT_ORGANS, 1)}
    assert right == {"liver": True, "spleen": False, "kidney_right": True, "kidney_left": False}
    assert 50 < ct.values[ct.labels > 0].mean() < 150
    assert ct.values[0, 0].mean() < -950
