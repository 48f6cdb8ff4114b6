import pytest

from pathdist.errors import RefusedError
from pathdist.reports import find_terms
from pathdist_storage.encoding import codec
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


@pytest.mark.parametrize(
    ("name", "report", "present"),
    [
        (
            "colorectal",
            "Tubulovillous adenoma with LGD.",
            "adenoma;villous or tubulovillous adenoma;low-grade dysplasia",
        ),
        ("colorectal", "Sessile serrated adenoma, without dysplasia.", "sessile serrated lesion"),
        ("colorectal", "Chronic inactive colitis.", "chronic colitis"),
        (
            "Gastric",
            "Chronic active gastritis. H pylori seen.",
            "chronic gastritis;active gastritis;helicobacter",
        ),
        ("gastric", "慢性非萎缩性胃炎伴肠化。", "chronic gastritis;intestinal metaplasia"),
        (
            "breast",
            "Invasive ductal carcinoma, with DCIS.",
            "invasive carcinoma;invasive ductal carcinoma;ductal carcinoma in situ",
        ),
        ("breast", "Invasive carcinoma of no special type.", "invasive carcinoma;invasive ductal carcinoma"),
        ("prostate", "Adenocarcinoma, Gleason score 3 + 4 = 7.", "adenocarcinoma;grade group 2"),
        ("prostate", "Adenocarcinoma, Gleason 7 (4+3). No PNI.", "adenocarcinoma;grade group 3"),
        ("skin", "Acanthosis.", "acanthosis"),
    ],
)
def test_vocabularies_by_name(name, report, present):
    found = find_terms(report, read_vocabulary(name))
    assert [finding.term for finding in found if finding.status == "present"] == present.split(";")


def test_an_unknown_name_lists_the_names_and_a_file_comes_before_a_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(
        RefusedError, match=r"lung: .* choose from skin, breast, colorectal, gastric, prostate"
    ):
        read_vocabulary("lung")
    (tmp_path / "breast").write_text("term\ncyst\n")
    (tmp_path / "gastric").mkdir()
    assert read_vocabulary("breast").terms == ("cyst",) and "helicobacter" in read_vocabulary("gastric").terms


def test_cues_and_included_terms_are_read_and_survive_in_a_model(tmp_path):
    rows = "term,spellings,cue,include\n,,,gastric\nulcer,úlcera,,\n,sin;no se (ve|observa),Negation,\n"
    (tmp_path / "terms.csv").write_text(rows, "cp1252")
    vocabulary = codec.from_bytes(codec.to_bytes(read_vocabulary(tmp_path / "terms.csv")))
    assert vocabulary.terms == read_vocabulary("gastric").terms
    found = find_terms("Mucosa con úlcera, sin Helicobacter.", vocabulary)
    assert [(f.term, f.status) for f in found] == [("helicobacter", "negated"), ("ulcer", "present")]


def test_faulty_cue_rows_are_reported(tmp_path):
    (tmp_path / "terms.csv").write_text(
        "term,spellings,cue,include\na,b,negation,\n,sin,denial,\n,,or,\n,,,lung\n"
    )
    with pytest.raises(
        RefusedError, match=r"(?s)row 2: .*only one.*row 3: 'denial'.*row 4: .*no spell.*row 5"
    ):
        read_vocabulary(tmp_path / "terms.csv")


@pytest.mark.parametrize(
    ("name", "report", "present"),
    [
        ("colorectal", "Ulcerative colitis. 溃疡性结肠炎。", {"chronic colitis"}),
        ("gastric", "Poorly differentiated carcinoma. HP(++)", {"adenocarcinoma", "helicobacter"}),
        ("breast", "Ductal carcinoma, invasive", {"invasive carcinoma", "invasive ductal carcinoma"}),
    ],
)
def test_a_built_in_vocabulary_knows_common_wordings(name, report, present):
    assert {f.term for f in find_terms(report, read_vocabulary(name)) if f.status == "present"} == present
