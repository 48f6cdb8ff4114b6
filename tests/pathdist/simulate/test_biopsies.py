import numpy as np
import pytest

from pathdist.reports import find_terms
from pathdist.reports.skin_terms import SKIN_VOCABULARY
from pathdist.simulate import BIOPSY_TERMS, simulate_biopsy, simulate_report


@pytest.mark.parametrize("terms", [(), *((term,) for term in BIOPSY_TERMS), BIOPSY_TERMS])
def test_mask_holds_exactly_the_terms_asked_for(terms):
    biopsy = simulate_biopsy(terms, shape=(150, 210), rng=np.random.default_rng(0))
    assert biopsy.rgb.shape == (150, 210, 3)
    assert [BIOPSY_TERMS[value - 1] for value in np.unique(biopsy.mask)[1:]] == list(terms)


def test_opposite_terms_lie_side_by_side():
    terms = ["acanthosis", "thin spinous layer"]
    mask = simulate_biopsy(terms, rng=np.random.default_rng(0)).mask
    thick, thin = ((mask == BIOPSY_TERMS.index(term) + 1).sum(axis=0) for term in terms)
    assert not (thick * thin).any()
    assert np.median(thick[thick > 0]) > 3 * np.median(thin[thin > 0])


def test_a_report_names_only_the_terms_considered():
    rng, considered = np.random.default_rng(0), ["horn cyst", "follicular plug"]
    reports = [simulate_report(["acanthosis"], considered=considered, rng=rng) for _ in range(20)]
    assert {found.term for report in reports for found in find_terms(report)} == {"acanthosis", *considered}


def test_every_term_of_the_vocabulary_can_be_simulated():
    assert sorted(BIOPSY_TERMS) == sorted(SKIN_VOCABULARY.terms)


def test_the_seed_decides_the_picture():
    first, again, other = (
        simulate_biopsy(BIOPSY_TERMS, shape=(90, 60), rng=np.random.default_rng(seed)).rgb
        for seed in (1, 1, 2)
    )
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_the_mask_lies_over_the_infiltrate():
    biopsy = simulate_biopsy(["lymphocytic infiltration"], rng=np.random.default_rng(0))
    red = biopsy.rgb[..., 0]
    assert red[biopsy.mask > 0].mean() < red[biopsy.mask == 0].mean() - 50


@pytest.mark.parametrize("language", ["en", "zh"])
def test_reports_read_back_as_their_terms(language):
    rng, statuses = np.random.default_rng(0), set()
    for _ in range(200):
        terms = [term for term in BIOPSY_TERMS if rng.random() < 0.4]
        report = simulate_report(terms, language=language, rng=rng)
        findings = find_terms(report)
        assert {f.term for f in findings if f.status == "present"} == set(terms), report
        statuses |= {f.status for f in findings}
    assert statuses == {"present", "negated", "uncertain"}
