"""The last stage: from all that a report says of a term to whether it is present, denied or uncertain."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from pathdist.reports.mentions import Reading
from pathdist.reports.parts import Parts, parts_named
from pathdist.reports.reading import PLACEHOLDER, Read, Said, read_report
from pathdist.reports.skin_terms import SKIN_VOCABULARY
from pathdist.reports.vocabulary import Vocabulary
from pathdist.settings import require

Status = Literal["present", "negated", "uncertain"]

NO_SUCH_PART = "the report has no such part"
# Within so many characters, two spellings of a term are two questions: "Lymphatic: yes. Venous: no."
NEIGHBOURING_FIELDS = 150

_EVERY_PART = "every part"
_STATUS: dict[Reading, Status] = {
    Reading.PRESENT: "present",
    Reading.NEGATED: "negated",
    Reading.NEGATED_IN_PART: "negated",
}


@dataclass(frozen=True)
class Finding:
    """A term that a report names. `find_terms` makes it.

    Attributes
    ----------
    term
        Its name in the vocabulary.
    status
        ``present``, ``negated`` or ``uncertain``.
    evidence
        The words that decided the status.
    section
        Where they stand, such as ``diagnosis`` or ``addendum``; empty under no heading.

    Examples
    --------
    >>> find_terms("Microscopy: No horn cysts.")
    [Finding(term='horn cyst', status='negated', evidence='No horn cysts.', section='microscopy')]
    """

    term: str
    status: Status
    evidence: str
    section: str = ""


class Specimen(NamedTuple):
    """What a report says of ``parts``, or of all if there are none; or why it says nothing."""

    findings: list[Finding]
    problem: str = ""
    parts: Sequence[str] = ()


def find_terms(report: str, vocabulary: Vocabulary = SKIN_VOCABULARY, *, part: str = "") -> list[Finding]:
    """Find which terms a report asserts, denies or hedges on.

    A term is present if any part of the specimen has it, and an addendum overrules what came before. One
    that the same part both asserts and denies is uncertain, as is one that only the history, the gross
    description or an unanswered field names.

    Parameters
    ----------
    report
        Text in English or Chinese, or in a language whose cues the vocabulary holds.
    vocabulary
        The terms to look for; by default `SKIN_VOCABULARY`.
    part
        The part of the specimen to answer for, such as ``B`` or ``2``; by default, all of them.

    Returns
    -------
    list of Finding
        One for each term that the report names, in the vocabulary's order. A placeholder, a report in an
        unknown language and a part that the report lacks have none; `why_unread` tells those apart.

    Examples
    --------
    >>> [(f.term, f.status) for f in find_terms("Acanthosis without parakeratosis. 可疑角囊肿。")]
    [('parakeratosis', 'negated'), ('acanthosis', 'present'), ('horn cyst', 'uncertain')]
    >>> [find_terms("A. Acanthosis. B. No acanthosis.", part=part)[0].status for part in ("", "A", "B")]
    ['present', 'present', 'negated']
    """
    return _specimen("find_terms", report, vocabulary, part).findings


def why_unread(report: str, vocabulary: Vocabulary = SKIN_VOCABULARY, *, part: str = "") -> str:
    """Say why a report teaches nothing, so that the terms it does not name are unknown and not absent.

    Parameters
    ----------
    report
        Text in any language.
    vocabulary
        The terms to look for, with any cues of its own; by default `SKIN_VOCABULARY`.
    part
        The part of the specimen to answer for; by default, all of them.

    Returns
    -------
    str
        The reason, or nothing if the report can be learnt from.

    Examples
    --------
    >>> why_unread("Report to follow."), why_unread("Normal skin.")
    ('the report gives no findings', '')
    """
    return _specimen("why_unread", report, vocabulary, part).problem


def _specimen(caller: str, report: str, vocabulary: Vocabulary, part: str) -> Specimen:
    # Not check_arguments, which adds a sixth to the time of a short report.
    require(isinstance(report, str), caller, "report", "be text", type(report).__name__)
    require(isinstance(vocabulary, Vocabulary), caller, "vocabulary", "be a Vocabulary", vocabulary)
    require(isinstance(part, str), caller, "part", "be text", type(part).__name__)
    return specimen_of(read_report(report, vocabulary.index), parts_named(part), vocabulary.terms)


def specimen_of(read: Read, parts: Parts, terms: Sequence[str]) -> Specimen:
    """Return what a report says of some ``parts``. If it has none, or none is named, all of it counts."""
    if read.problem:
        return Specimen([], read.problem, sorted(parts))
    if not read.parts or parts == read.parts:
        parts = frozenset()
    if parts and (not parts <= read.parts or parts <= read.silent):
        return Specimen([], PLACEHOLDER if parts <= read.parts else NO_SUCH_PART, sorted(parts))
    return Specimen(_findings(read, parts, terms), "", sorted(parts))


def _findings(read: Read, parts: Parts, terms: Sequence[str]) -> list[Finding]:
    by_term = defaultdict(list)
    for said in read.said:
        by_term[said.term].append(said)
    findings = []
    for term, all_said in sorted(by_term.items()):
        standing = _not_overruled(all_said)
        if parts:
            standing = _about(parts, standing)
        if standing:
            findings.append(_verdict(terms[term], standing))
    return findings


def _not_overruled(all_said: list[Said]) -> list[Said]:
    """An addendum that asserts, denies or doubts a term replaces what was said of the same parts before."""
    latest: dict[str, int] = defaultdict(int)  # by part; "" is for all
    for said in all_said:
        # A finding that names no part is in one of them, and so replaces nothing that a part said.
        if said.reading <= Reading.NEGATED:
            everywhere = "" if said.reading != Reading.PRESENT else "unplaced"
            for part in said.passage.parts or [everywhere]:
                latest[part] = max(latest[part], said.passage.revision)
    standing = []
    for said in all_said:
        passage = said.passage
        if passage.revision < latest[""] or (not passage.parts and passage.revision < latest["unplaced"]):
            continue
        kept = frozenset(part for part in passage.parts if latest[part] <= passage.revision)
        if kept == passage.parts:
            standing.append(said)
        elif kept:
            standing.append(said._replace(passage=passage._replace(parts=kept)))
    return standing


def _about(parts: Parts, standing: list[Said]) -> list[Said]:
    """Keep what is said of ``parts``. A finding that names no part, and that none explains, may be theirs."""
    own = [said for said in standing if said.passage.parts & parts]
    newest = max((said.passage.revision for said in own if said.reading <= Reading.NEGATED), default=-1)
    explained = min((said.reading for said in standing if said.passage.parts), default=Reading.HEARSAY)
    for said in standing:
        if said.passage.parts or said.passage.revision <= newest:
            continue
        if said.reading in (Reading.NEGATED, Reading.NEGATED_IN_PART):
            own.append(said)
        elif explained != Reading.PRESENT:
            own.append(said._replace(reading=max(said.reading, Reading.UNCERTAIN)))
    return own


def _verdict(term: str, standing: list[Said]) -> Finding:
    denials = defaultdict(list)
    for said in standing:
        if said.reading == Reading.NEGATED:
            for place in _places(said):
                denials[place].append(said)
            is_placed = said.passage.parts or said.passage.specimen or said.site
            if said.passage.section in ("diagnosis", "synoptic") and not is_placed:
                denials[_EVERY_PART].append(said)
    # The diagnosis is the best evidence to show, where there is a choice.
    ranked = sorted(standing, key=lambda said: (said.reading, said.passage.section != "diagnosis"))
    best = ranked[0]
    if best.reading != Reading.PRESENT:
        return Finding(term, _STATUS.get(best.reading, "uncertain"), best.evidence, _section(best))
    for said in ranked:
        if said.reading == Reading.PRESENT and not _contradiction(said, denials):
            return Finding(term, "present", said.evidence, _section(said))
    both = dict.fromkeys(said.evidence for said in (best, _contradiction(best, denials)) if said)
    return Finding(term, "uncertain", " | ".join(both), _section(best))


def _places(said: Said) -> list[str]:
    return [f"{place} {said.site}" for place in sorted(said.passage.parts) or [f"#{said.passage.specimen}"]]


def _contradiction(said: Said, denials: dict[str, list[Said]]) -> Said | None:
    for place in [*_places(said), *[_EVERY_PART] * bool(said.passage.parts)]:
        for denial in denials[place]:
            if denial.passage.revision < said.passage.revision:
                continue
            is_near = abs(denial.position - said.position) <= NEIGHBOURING_FIELDS
            if not (is_near and denial.spelling != said.spelling and _is_other_question(said, denial)):
                return denial
    return None


def _is_other_question(said: Said, denial: Said) -> bool:
    """An abbreviation is the same question as its long form."""
    return all(" " in each.spelling for each in (said, denial))


def _section(said: Said) -> str:
    return "addendum" if said.passage.revision else said.passage.section
