"""A draft vocabulary: the phrases that reports state as findings, with their spellings grouped."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pathdist.reports import language, repair
from pathdist.reports.cues import Cues, cues_with
from pathdist.reports.reading import read_report
from pathdist.reports.sentences import sentence_spans, unwrapped
from pathdist.reports.structure import NOT_FINDINGS, passages
from pathdist.reports.terms import specimen_of
from pathdist.reports.text import HAN, HAN_CHARACTER, LETTERS, fold, spelling_key
from pathdist.reports.vocabulary import Term, Vocabulary

# Fewer patients' words might be their names, and teach nothing anyway.
MIN_PATIENTS = 3
# A phrase that does not end as findings do is one if it is denied for this share of its patients.
MIN_DENIED_SHARE = 0.25
MOST_TERMS = 100
MOST_SPELLINGS = 30

PatientReports = Sequence[tuple[str, str]]
"""Pairs of a patient and a report."""

_LONGEST_PHRASE = 7  # words, or pairs of Chinese characters
_NOT_IN_A_PHRASE = (
    "negation|negation after|hedge|hedge after|hearsay|yes|no|unanswered|verb|sighting|"
    "degree|stop|and|or|with|not a finding|preposition|procedure|part"
)
# The named groups only look like a break: "well to moderately", "in situ", ", solid type", "H. pylori".
_BREAK = (
    r"(?<=\w) to (?=\w+ly )(?P<grades>)|<finding> in situ(?P<in_situ>)"
    rf"|, (?:[{LETTERS}]+[ -]){{1,2}}<kind>(?P<qualifier>)|(?<=\b\w)\. (?P<initial>)"
    rf"|<{_NOT_IN_A_PHRASE}>|[^{LETTERS}{HAN} '-]| - |(?<!\w)-"
)
_HEAD = "<finding>(?: in situ)?(?:,? [^,]{1,20}<kind>)?"
_LIST_MARK = re.compile(r"^\w\. ")
_BRITISH = re.compile(r"[ao](?=e)|(?<=o)u(?=r)")


class Drafted(NamedTuple):
    """A term, and how many patients' reports have it, lack it, and leave it uncertain."""

    term: Term
    patients_with: int
    patients_without: int
    patients_uncertain: int


def draft_terms(reports: PatientReports) -> list[Drafted]:
    """Return the findings in ``reports``. Those that divide the patients most evenly come first.

    The counts are those of reading the reports with the draft, as training would.
    """
    groups = _grouped(reports, cues_with(), MIN_DENIED_SHARE)[:MOST_TERMS]
    if not groups:
        return []
    vocabulary = Vocabulary(tuple(_with_kinds(spellings, groups) for spellings in groups))
    patients: dict[tuple[str, str], set[str]] = defaultdict(set)
    readable = set()
    for text, owners in _owners(reports).items():
        findings, problem, _ = specimen_of(read_report(text, vocabulary.index), frozenset(), vocabulary.terms)
        readable |= set() if problem else owners
        for finding in findings:
            patients[finding.term, finding.status] |= owners
    drafted = []
    for term in vocabulary.entries:
        have = patients[term.name, "present"]
        unsure = patients[term.name, "uncertain"] - have
        if have:
            drafted.append(Drafted(term, len(have), len(readable - have - unsure), len(unsure)))
    return sorted(drafted, key=lambda each: (-min(each.patients_with, each.patients_without), each.term.name))


def commonest_phrases(reports: PatientReports, cues: Cues) -> list[str]:
    """Return the findings of several patients' reports, or else their other phrases, the commonest first."""
    return [
        spellings[0] for spellings in _grouped(reports, cues, MIN_DENIED_SHARE) or _grouped(reports, cues, 0)
    ]


def _owners(reports: PatientReports) -> dict[str, set[str]]:
    owners = defaultdict(set)
    for patient, text in reports:
        owners[text].add(patient)
    return owners


def _grouped(reports: PatientReports, cues: Cues, least_share: float) -> list[list[str]]:
    """Return each finding's spellings. Both the findings and their spellings start with the commonest."""
    patients: dict[str, set[str]] = defaultdict(set)
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    vouching: dict[str, set[str]] = defaultdict(set)
    lexicon = repair.Lexicon((), cues)
    for text, owners in _owners(reports).items():
        for phrase, is_finding in set(_phrases_in(text, lexicon, cues)):
            patients[key := _key(phrase)] |= owners
            vouching[key] |= owners if is_finding else set()
            spellings[key][phrase] += len(owners)
    common = sorted(
        (
            key
            for key in patients
            if len(patients[key]) >= MIN_PATIENTS and len(vouching[key]) >= least_share * len(patients[key])
        ),
        key=lambda key: (-len(patients[key]), key),
    )
    groups, taken = [], set[str]()
    for key in common:
        ranked = sorted(spellings[key], key=lambda phrase: (-spellings[key][phrase], phrase))
        distinct = {
            spelling_key(phrase): phrase for phrase in reversed(ranked) if spelling_key(phrase) not in taken
        }
        taken.update(distinct)
        groups += [sorted(distinct.values(), key=ranked.index)] * bool(distinct)
    return groups


def _key(phrase: str) -> str:
    """Return what is the same whatever the order of the words, their plurals and their British spellings."""
    words = _BRITISH.sub("", phrase).replace("-", " ").replace(",", " ").split()
    return "".join(sorted(re.sub(r"(?<=[^sui])s$", "", word) for word in words))


def _with_kinds(spellings: list[str], groups: list[list[str]]) -> Term:
    """A longer spelling hides one within it, so "adenoma" must list "tubular adenoma" to be found there."""
    name, *others = spellings
    any_spelling = "|".join(map(re.escape, spellings))
    within = re.compile(rf"(?<![{LETTERS}非])(?<!non[ -])(?<!pseudo[ -])(?:{any_spelling})(?![{LETTERS}])")
    kinds = [
        phrase for group in groups if group is not spellings for phrase in group if within.search(phrase)
    ]
    return Term(name, (*others[:MOST_SPELLINGS], *kinds))


def _phrases_in(report: str, lexicon: repair.Lexicon, cues: Cues) -> Iterator[tuple[str, bool]]:
    """Yield a report's phrases, each with whether it ends as a finding does, or is denied as one is."""
    report, _, words = repair.repaired(report, lexicon)
    text = fold(report)
    if not language.is_known(text, words, cues):
        return
    for passage in passages(report, text, cues):
        if passage.section not in (*NOT_FINDINGS, "comment"):
            for start, end in sentence_spans(report, text, passage.start, passage.end, cues):
                for line in fold(unwrapped(report[start:end], cues)).split("\n"):
                    yield from _phrases(line, cues)


def _phrases(line: str, cues: Cues) -> Iterator[tuple[str, bool]]:
    start, is_denied = 0, False
    for found in [*(each for each in cues.regex(_BREAK).finditer(line) if each.lastgroup is None), None]:
        run = line[start : found.start() if found else None].strip(" -',.")
        run = run if cues.regex("<not a part>").match(run) else _LIST_MARK.sub("", run)
        # In "no venous or neural invasion", the first item is no whole phrase.
        is_whole = not (found and cues.regex("<and|or>|[/,]").fullmatch(found[0]))
        # Up to its last word that names a finding, with any "solid type" after that.
        ends = [head.end() for head in cues.regex(_HEAD).finditer(run)]
        phrase = run[: max(ends, default=None)]
        length = len(phrase) / 2 if HAN_CHARACTER.search(phrase) else len(phrase.split())
        is_word = (len(phrase) > 2 or not phrase.isascii()) and not cues.regex("<not a finding>").fullmatch(
            phrase
        )
        if 1 <= length <= _LONGEST_PHRASE and is_word:
            yield phrase, bool(ends) or (is_denied and is_whole)
        if found:
            is_denied = (is_denied and not run) or bool(cues.regex("<denies a finding>").fullmatch(found[0]))
            start, is_denied = found.end(), is_denied and found[0][-1].isalpha()
