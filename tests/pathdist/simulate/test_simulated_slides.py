import numpy as np
import pytest

from pathdist.errors import RefusedError
from pathdist.simulate import BIOPSY_TERMS, simulate_slide


def shown(slide, term):
    return slide.mask == BIOPSY_TERMS.index(term) + 1


def strip(terms, foci, share=0.1, seed=0):
    rng = np.random.default_rng(seed)
    return simulate_slide(terms, foci=foci, focus_share=share, strips=1, length=1024, rng=rng)


@pytest.mark.parametrize("term", BIOPSY_TERMS)
def test_a_focus_keeps_to_its_stretch(term):
    slide = strip([], [term])
    assert np.array_equal(slide.mask > 0, shown(slide, term))
    assert 20 < np.ptp(np.nonzero(slide.mask)[1]) < 200


def test_a_default_focus_is_a_small_share_of_the_tissue():
    slide = simulate_slide([], foci=["lymphocytic infiltration"], rng=np.random.default_rng(0))
    assert 0.005 < (slide.mask > 0).sum() / (slide.rgb[..., 1] < 200).sum() < 0.04


def test_a_focus_replaces_its_opposite_and_moves_with_the_seed():
    starts = set()
    for seed in range(3):
        slide = strip(["thin spinous layer"], ["acanthosis"], seed=seed)
        thin, thick = (shown(slide, term).any(axis=0) for term in ("thin spinous layer", "acanthosis"))
        assert not (thin & thick).any() and thin.sum() > 4 * thick.sum() > 0
        starts.add(thick.argmax())
    assert len(starts) == 3


@pytest.mark.parametrize(
    ("foci", "message"),
    [(["polyp"], "be among"), (["acanthosis"], "not be among"), (["horn cyst"] * 7, "let 7 fit")],
)
def test_impossible_foci_are_refused(foci, message):
    with pytest.raises(RefusedError, match=f"must {message}"):
        strip(["acanthosis"], foci)
