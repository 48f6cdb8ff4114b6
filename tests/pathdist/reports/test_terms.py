import textwrap
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pathdist.errors import RefusedError
from pathdist.reports import SKIN_VOCABULARY, Term, Vocabulary, find_terms
from pathdist.reports.vocabulary import parse_labels

SHORT = [
    "hk",
    "pk",
    "ag",
    "ac",
    "munro",
    "nest",
    "pig",
    "ly",
    "thin",
    "liq",
    "cyst",
    "hg",
    "plug",
    "pap",
    "ret",
]
NAMES = dict(zip(SHORT, SKIN_VOCABULARY.terms, strict=True))
STATUS = {"+": "present", "-": "negated", "?": "uncertain"}
CHINESE = (
    "角化过度 角化不全 颗粒层消失 棘层肥厚 Munro微脓肿 痣细胞巢 基底层色素增加 淋巴细胞浸润 棘层变薄 "
    "基底细胞液化变性 角囊肿 颗粒层增厚 毛囊角栓 乳头瘤样增生 收缩间隙"
)
IN_CHINESE = dict(zip(SKIN_VOCABULARY.terms, CHINESE.split(), strict=True))
LINES = Path(__file__).with_name("phrasings.txt").read_text("utf-8").splitlines()
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=200)


def statuses(report, vocabulary=SKIN_VOCABULARY):
    return {finding.term: finding.status for finding in find_terms(report, vocabulary)}


@pytest.mark.parametrize("line", [line for line in LINES if line and not line.startswith("#")])
def test_phrasing(line):
    report, expected = line.replace("\\n", "\n").replace("\\r", "\r").split(" =>")
    assert statuses(report) == {NAMES[word[1:]]: STATUS[word[0]] for word in expected.split()}


FRAMES = {
    "present": ["There is {}.", "Sections show mild {}.", "{} is seen.", "可见{}。", "{}。"],
    "negated": ["There is no {}.", "{} is not seen.", "No evidence of {}.", "未见{}。", "无明显{}。"],
    "uncertain": ["Possible {}.", "{} cannot be excluded.", "可疑{}。", "{}待排。"],
}
statements = st.dictionaries(
    st.sampled_from(SKIN_VOCABULARY.terms),
    st.sampled_from([(status, frame) for status, frames in FRAMES.items() for frame in frames]),
    max_size=8,
)


def sentences(said):
    texts = [frame.format(term if frame.isascii() else IN_CHINESE[term]) for term, (_, frame) in said.items()]
    return [text[0].upper() + text[1:] for text in texts]


@seeded
@given(
    statements, st.sampled_from([" ", "\n", "\r\n\r\n", "  \t"]), st.sampled_from([str, str.upper, str.lower])
)
def test_sentences_do_not_affect_each_other(said, joint, case):
    assert statuses(case(joint.join(sentences(said)))) == {term: status for term, (status, _) in said.items()}


@seeded
@given(statements, st.integers(20, 80))
def test_wrapping_changes_nothing(said, width):
    report = " ".join(sentences(said))
    assert statuses(textwrap.fill(report, width)) == statuses(report)


@seeded
@given(st.lists(st.sampled_from(SKIN_VOCABULARY.terms), min_size=2, max_size=6, unique=True))
def test_negation_covers_a_whole_list_and_ends_at_but(terms):
    *denied, seen = terms
    expected = dict.fromkeys(denied, "negated") | {seen: "present"}
    assert statuses(f"No {', '.join(denied)} or atypia, but {seen}.") == expected
    assert statuses(f"未见{'、'.join(IN_CHINESE[term] for term in denied)}，{IN_CHINESE[seen]}。") == expected


@seeded
@given(
    st.lists(st.text(max_size=8) | st.sampled_from(["no ", "acanthosis", "\n", "(", "未见", "角化不全", "§"]))
)
def test_any_text_gives_findings_with_evidence(pieces):
    findings = find_terms("".join(pieces))
    assert len({finding.term for finding in findings}) == len(findings)
    assert all(finding.evidence for finding in findings)


def test_evidence_is_the_reports_own_sentence():
    findings = find_terms("Punch biopsy. There is NO Parakeratosis. 表皮（左臂）棘层肥厚。")
    assert "There is NO Parakeratosis." in findings[0].evidence
    assert "Punch" not in findings[0].evidence
    assert "表皮（左臂）棘层肥厚。" in findings[1].evidence


OWN = Vocabulary((
    Term("small cell carcinoma"),
    Term("non-small cell carcinoma", ("NSCLC", "非小细胞癌")),
    Term("H. pylori", ("helicobacter*",)),
    Term("atrophy", ("glands ... atrophic",)),
    Term("no tumour"),
    Term("CIN (high grade)"),
))  # fmt: skip


@pytest.mark.parametrize(
    ("report", "expected"),
    [
        ("Non small cell carcinomas.", {"non-small cell carcinoma": "present"}),
        ("考虑非小细胞癌", {"non-small cell carcinoma": "uncertain"}),
        ("No H. Pylori or atrophies.", {"H. pylori": "negated", "atrophy": "negated"}),
        ("Helicobacters are seen; dystrophy.", {"H. pylori": "present"}),
        ("The glands are not atrophic.", {"atrophy": "negated"}),
        ("No tumour, atrophy.", {"no tumour": "present", "atrophy": "present"}),
        ("cin (high-grade)", {"CIN (high grade)": "present"}),
    ],
)
def test_own_vocabulary(report, expected):
    assert statuses(report, OWN) == expected


def test_labels_take_any_spelling_and_separator():
    cell = " Hyperkeratosis；角化不全、棘层肥厚;; horn cysts, HYPERKERATOTIC ;"
    assert parse_labels(cell, SKIN_VOCABULARY) == [
        "hyperkeratosis",
        "parakeratosis",
        "acanthosis",
        "horn cyst",
    ]
    assert parse_labels(";".join(IN_CHINESE.values()), SKIN_VOCABULARY) == list(SKIN_VOCABULARY.terms)
    assert parse_labels(" ", SKIN_VOCABULARY) == []


@pytest.mark.parametrize(
    "label", ["no acanthosis", "granular layer not thickened", "棘层无肥厚", "acanthsis"]
)
def test_a_label_that_is_no_term_is_refused(label):
    with pytest.raises(RefusedError, match=label):
        parse_labels(f"parakeratosis;{label}", SKIN_VOCABULARY)


def test_labels_that_differ_by_a_sign_stay_apart():
    assert parse_labels("HER2+;HER2-;her2+;grade 1-2;grade 12") == ["HER2+", "HER2-", "grade 1-2", "grade 12"]
