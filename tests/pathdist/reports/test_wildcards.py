import pytest

from pathdist.errors import RefusedError
from pathdist.reports import Term, Vocabulary, find_terms


def is_found(spelling, report):
    return bool(find_terms(report, Vocabulary([Term("finding", [spelling])])))


@pytest.mark.parametrize(
    ("spelling", "match", "near_match"),
    [
        ("a" + "*" * 20 + "b", "aaab", "b " + "a" * 900),
        ("a* " * 20 + "b", "aa " * 20 + "b", "b " + "a" * 900),
        ("a" + " *" * 20 + " b", "aa b", "b " + "a" * 900),
        ("a*a*a*b", "axaxaxb", "b " + "a" * 900),
        ("a ... a ... a ... b", "a x a a x x b", "b " + "a " * 450),
        ("dilat* ... superfic* vessel* in derm*", "dilated thin superficial vessels in dermis", "dermis"),
    ],
    ids=["a run", "ending words", "alone", "within a word", "gaps", "ordinary"],
)
def test_wildcards_match_and_give_up_on_the_worst_text(spelling, match, near_match):
    assert is_found(spelling, match)
    assert not is_found(spelling, near_match)


def test_too_many_ways_to_match_are_refused():
    with pytest.raises(RefusedError, match="more than 3"):
        is_found("a*" * 20 + "b", "b " + "a" * 900)
