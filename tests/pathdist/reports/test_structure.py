from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pathdist.errors import RefusedError
from pathdist.reports import Term, Vocabulary, VocabularyWithCues, find_terms, why_unread
from pathdist.reports.cues import KINDS
from pathdist.reports.drafting import draft_terms

TERMS = {
    "ca": Term("adenocarcinoma", ("腺癌",)),
    "ad": Term("adenoma", ("腺瘤",)),
    "hgd": Term("high-grade dysplasia"),
    "lgd": Term("low-grade dysplasia", ("LGD",)),
    "pni": Term("perineural invasion", ("PNI", "神经侵犯")),
    "lvi": Term("lymphovascular invasion", ("LVI", "lymphatic invasion", "venous invasion", "脉管侵犯")),
    "hp": Term("helicobacter", ("H. pylori",)),
    "inv": Term("invasive carcinoma", ("invasive ... carcinoma",)),
    "muc": Term("mucinous carcinoma"),
    "ac": Term("active colitis"),
}
VOCABULARY = Vocabulary(tuple(TERMS.values()))
STATUS = {"+": "present", "-": "negated", "?": "uncertain"}
LINES = Path(__file__).with_name("structures.txt").read_text("utf-8").splitlines()


def statuses(report, vocabulary=VOCABULARY, part=""):
    return {finding.term: finding.status for finding in find_terms(report, vocabulary, part=part)}


@pytest.mark.parametrize("line", [line for line in LINES if line and not line.startswith("#")])
def test_structure(line):
    report, expected = line.replace("\\n", "\n").replace("\\t", "\t").split(" =>")
    part = "".join(word[1:] for word in expected.split() if word[0] == "@")
    findings = {TERMS[word[1:]].name: STATUS[word[0]] for word in expected.split() if word[0] in STATUS}
    for text in (report, report.replace("\n", " \r\n")):
        assert statuses(text, part=part) == findings
        assert bool(why_unread(text, VOCABULARY, part=part)) == ("!" in expected)


def test_evidence_keeps_a_misread_word_and_names_its_section():
    report = "History: polyp.\nMICROSCOPIC DESCRIPTION:\nIymphovascular invasion:\nPresent"
    (finding,) = find_terms(report, VOCABULARY)
    assert (finding.evidence, finding.section) == ("Iymphovascular invasion: Present", "microscopy")


def test_a_users_cues_teach_a_language_and_its_headings():
    cues = [
        ("negation", ["sin", "no se (observa|observan)"]),
        ("or", ["ni"]),
        ("history", ["datos clínicos"]),
    ]
    spanish = VocabularyWithCues(VOCABULARY.entries, [*cues, ("diagnosis", ["diagnóstico"])])
    report = "Datos clínicos: helicobacter.\nDiagnóstico: Adenoma de colon, sin LVI, PNI ni adenocarcinoma."
    assert "language" in why_unread(report, VOCABULARY)
    expected = dict.fromkeys(["adenocarcinoma", "perineural invasion", "lymphovascular invasion"], "negated")
    assert statuses(report, spanish) == expected | {"adenoma": "present", "helicobacter": "uncertain"}
    assert "language" in why_unread("Kein Adenoma.", spanish)


def test_a_users_negations_teach_a_script():
    russian = VocabularyWithCues([Term("adenoma", ["аденом*"])], [("negation after", ["не обнаружена"])])
    assert statuses("Аденома не обнаружена.", russian) == {"adenoma": "negated"}


@pytest.mark.parametrize(
    ("cue", "message"),
    [
        (("denial", ["sin"]), "no kind of cue"),
        (("negation", ["(sin"]), "does not close"),
        (("negation", ["<negation> x"]), "by themselves"),
        (("negation", ["(a|b) " * 20]), "wordings"),
        (("negation", ["a*a*a*b"]), "at most two"),
    ],
)
def test_a_faulty_cue_is_refused(cue, message):
    with pytest.raises(RefusedError, match=message):
        VocabularyWithCues(VOCABULARY.entries, [cue])


def test_the_manual_explains_every_kind_of_cue():
    manual = (Path(__file__).parents[3] / "docs/reports.md").read_text("utf-8")
    assert [kind for kind in KINDS if f"`{kind}`" not in manual] == []


PIECES = [
    "A. ",
    "B) ",
    "②",
    "[Part 2]",
    "\n",
    ":",
    "ADDENDUM",
    "History",
    "adenoma",
    "LVI",
    "no ",
    "[x]",
    "yes",
    "-",
]


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=25), st.text(max_size=3))
def test_any_text_and_part_give_findings_with_evidence(pieces, part):
    assert all(finding.evidence for finding in find_terms("".join(pieces), VOCABULARY, part=part))


def test_a_draft_ranks_findings_groups_spellings_and_counts_as_training_would():
    texts = (
        ["Tubular adenoma."] * 3 + ["Mild oedema. Tubular adenomas."] * 3 + ["Focal edema. No adenoma."] * 3
    )
    texts += ["Carcinoma, solid type. No Paneth cells."] * 3 + [
        "History: lymphoma.\nDiagnosis: Paneth cells."
    ] * 3
    texts += ["（胃窦）慢性胃炎伴肠上皮化生。"] * 3 + ["Smith's sarcoma."] * 2
    draft = draft_terms([(str(patient), text) for patient, text in enumerate(texts)])
    counts = {each.term.name: (each.patients_with, each.patients_without) for each in draft}
    assert list(counts.items())[:3] == [
        ("adenoma", (6, 14)),
        ("edema", (6, 14)),
        ("tubular adenoma", (6, 14)),
    ]
    assert set(list(counts)[3:]) == {"carcinoma, solid type", "paneth cells", "慢性胃炎", "肠上皮化生"}
    assert draft[1].term.spellings == ("oedema",)
