import pytest

from pathdist.errors import RefusedError
from pathdist.reports import find_terms
from pathdist_storage.tables.vocabulary import read_vocabulary


def test_terms_spellings_and_built_in_terms(tmp_path):
    text = (
        "Term\tSynonyms\nspongiosis\tspongiotic；海绵水肿\nAcanthosis\t\nSpongiosis\tintercellular oedema\n"
    )
    (tmp_path / "terms.txt").write_text(text, "utf-16")
    vocabulary = read_vocabulary(tmp_path / "terms.txt")
    assert vocabulary.terms == ("spongiosis", "Acanthosis")
    for report in ("棘层肥厚，未见海绵水肿", "Acanthotic, with no intercellular oedema or parakeratosis."):
        assert [finding.status for finding in find_terms(report, vocabulary)] == ["negated", "present"]


def test_every_problem_is_reported(tmp_path):
    (tmp_path / "terms.csv").write_text("term,spellings\n,cyst\na;b,\nc,*\n")
    with pytest.raises(RefusedError, match=r"(?s)row 2: term is empty.*row 3: .*separator.*row 4: '\*'"):
        read_vocabulary(tmp_path / "terms.csv")


@pytest.mark.parametrize(
    "spelling", ["a*" * 20 + "b", "a ... " * 20 + "b", "角…" * 20 + "化", "a＊" * 20 + "b"]
)
def test_a_spelling_with_too_many_ways_to_match_is_refused(tmp_path, spelling):
    (tmp_path / "terms.csv").write_text(f"term,spellings\ncyst,{spelling}\n", "utf-8")
    with pytest.raises(RefusedError, match=r"terms\.csv, row 2: .* more than 3"):
        read_vocabulary(tmp_path / "terms.csv")
