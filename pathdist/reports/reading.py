"""The stages in their order: from a report to all that it says of a vocabulary's terms."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby, pairwise
from typing import NamedTuple

from pathdist.reports import fields, language, repair
from pathdist.reports.cues import Cues
from pathdist.reports.mentions import Mention, Reading, masked, mentions_in
from pathdist.reports.parts import Parts
from pathdist.reports.scope import Statement
from pathdist.reports.sentences import sentence_spans, unwrapped
from pathdist.reports.structure import NOT_FINDINGS, Passage, parts_in, passages
from pathdist.reports.text import WORD, fold
from pathdist.reports.vocabulary import Index

VERSION = 2
"""Raise it when a change to the stages or the cue tables alters what is read from any report."""

EVIDENCE_MARGIN = 80
LONGEST_PLACEHOLDER = 200
FIELDS_IN_A_FORM = 4
UNKNOWN_LANGUAGE = "the report is in a language whose negations are not known"
PLACEHOLDER = "the report gives no findings"


class Said(NamedTuple):
    """What one mention says of a term, and where. ``position`` is roughly its index in the report."""

    term: int
    reading: Reading
    evidence: str
    spelling: str
    site: str
    position: int
    passage: Passage = Passage(0)


@dataclass(frozen=True)
class Read:
    """One report. ``problem`` says why it teaches nothing, and ``silent`` are the parts that do not."""

    said: tuple[Said, ...] = ()
    parts: Parts = frozenset()
    silent: Parts = frozenset()
    problem: str = ""


def read_report(report: str, index: Index) -> Read:
    cues = index.cues
    report, misread, words = repair.repaired(report, index.lexicon)
    text = fold(report)
    if not language.is_known(text, words, cues):
        return Read(problem=UNKNOWN_LANGUAGE)
    matchers = index.candidates(" ".join([text, *misread.values()]))
    stems = list({stem for matcher in matchers for stem in matcher.stems})
    stems += [word for word, meant in misread.items() if index.stems_in(meant)]
    outline = passages(report, text, cues)
    said: list[Said] = []
    asserted: set[tuple[int, Parts]] = set()
    for _, revision in groupby(pairwise([Passage(0), *outline]), lambda pair: pair[1].revision):
        own: list[Said] = []
        corrections = []
        for before, passage in revision:
            own += _said_in(passage, report, text, stems, misread, index)
            # The search starts at the heading, which may be what says so.
            if passage.revision and cues.regex("<correction>").search(text, before.end, passage.end):
                corrections.append(passage)
        said += own + (_superseded(asserted, own, corrections[0], report) if corrections else [])
        asserted |= {(each.term, each.passage.parts) for each in own if each.reading == Reading.PRESENT}
    findings = [passage for passage in outline if passage.section not in NOT_FINDINGS]
    parts = parts_in(outline)
    decided = [each.passage for each in said if each.reading <= Reading.NEGATED_IN_PART]
    if not decided and _is_placeholder(findings, text, cues):
        return Read(problem=PLACEHOLDER)
    by_part = defaultdict(list)
    for passage in findings:
        for part in passage.parts:
            by_part[part].append(passage)
    undecided = parts.difference(*(passage.parts for passage in decided))
    silent = frozenset(part for part in undecided if _is_placeholder(by_part[part], text, cues))
    return Read(tuple(said), parts, silent)


def _said_in(
    passage: Passage, report: str, text: str, stems: list[str], misread: Mapping[str, str], index: Index
) -> Iterator[Said]:
    whole = text[passage.start : passage.end]
    if not (stems := list(filter(whole.__contains__, stems))):
        return
    for start, end in sentence_spans(report, text, passage.start, passage.end, index.cues):
        sentence = text[start:end]
        if any(map(sentence.__contains__, stems)):
            own = (
                tuple(sorted((w, misread[w]) for w in misread.keys() & WORD.findall(sentence)))
                if misread
                else ()
            )
            for said in _read_sentence(report[start:end], passage.section, own, index):
                yield said._replace(position=start + said.position, passage=passage)


@lru_cache(maxsize=2**16)  # a department's reports repeat their sentences
def _read_sentence(
    sentence: str, section: str, misread: tuple[tuple[str, str], ...], index: Index
) -> list[Said]:
    cues = index.cues
    if not (matchers := index.candidates(" ".join([fold(sentence), *dict(misread).values()]))):
        return []
    sentence = unwrapped(sentence, cues)
    text = repair.corrected(fold(sentence), dict(misread)) if misread else fold(sentence)
    mentions = mentions_in(text, matchers, cues)
    hidden = masked(text, mentions)
    statements: dict[tuple[int, int], Statement] = {}
    said = []
    for mention in mentions:
        span = hidden.rfind("\n", 0, mention.start) + 1, (hidden + "\n").find("\n", mention.end)
        if span not in statements:
            statements[span] = Statement(text, hidden, span, mentions, cues)
        answer = fields.answer_to(mention, text, hidden, cues)
        reading = _reading(mention, statements[span], answer, fields.has_colon(mention, hidden, cues))
        is_answer = answer in (Reading.PRESENT, Reading.NEGATED)
        # A form often follows the history or the gross description, with no heading of its own.
        if not is_answer or (section in NOT_FINDINGS and text.count(":") < FIELDS_IN_A_FORM):
            reading = _in_its_place(reading, section, text[slice(*span)], cues)
        if reading == Reading.PRESENT and not is_answer:
            reading = (
                Reading.UNANSWERED if fields.is_in_checklist(mention, sentence, section, cues) else reading
            )
        if mention.matcher.near_miss:
            if reading != Reading.PRESENT:
                continue
            reading = Reading.HEARSAY
        site = statements[span].site_of(mention)
        evidence = _around(sentence, mention, with_next_line=answer is not None)
        said.append(
            Said(mention.matcher.term, reading, evidence, mention.matcher.spelling, site, mention.start)
        )
    return said


def _reading(mention: Mention, statement: Statement, answer: Reading | None, has_colon: bool) -> Reading:
    in_prose = statement.read(mention, is_label=answer is not None, has_colon=has_colon)
    if answer is None or in_prose == Reading.HEARSAY:
        return in_prose
    if answer == Reading.NEGATED:
        is_partial = statement.is_about_one_place(mention) or statement.is_object(mention)
        return Reading.NEGATED_IN_PART if is_partial else answer
    return answer if in_prose == Reading.PRESENT else in_prose


def _in_its_place(reading: Reading, section: str, line: str, cues: Cues) -> Reading:
    """Weigh prose by where it stands."""
    if section in NOT_FINDINGS:
        return Reading.HEARSAY
    if reading != Reading.PRESENT:
        return reading
    # A comment also explains and advises, so it counts where it says that something was seen.
    if section == "comment" and not cues.regex("<yes|sighting>").search(line):
        return Reading.HEARSAY
    words = WORD.findall(line)
    is_foreign = language.has_foreign_words(words, cues) and not language.is_known(line, words, cues)
    return Reading.HEARSAY if is_foreign else reading


def _superseded(
    asserted: set[tuple[int, Parts]], own: list[Said], passage: Passage, report: str
) -> list[Said]:
    """A corrected diagnosis casts doubt on whatever was ``asserted`` of its parts, and it does not repeat."""
    terms = {term for term, parts in asserted if not (passage.parts and parts) or passage.parts & parts}
    terms -= {said.term for said in own if said.reading <= Reading.NEGATED}
    evidence = " ".join(report[passage.start : passage.end][: 2 * EVIDENCE_MARGIN].split())
    if not evidence:
        return []
    return [Said(term, Reading.UNCERTAIN, evidence, "", "", passage.start, passage) for term in sorted(terms)]


def _is_placeholder(findings: list[Passage], text: str, cues: Cues) -> bool:
    """Whether the diagnosis, or else all that is not hearsay, is empty or only says why it is."""
    diagnosis = [
        passage for passage in findings if passage.section in ("diagnosis", "microscopy", "addendum")
    ]
    written = " ".join(text[passage.start : passage.end] for passage in diagnosis).strip()
    written = written or " ".join(text[passage.start : passage.end] for passage in findings)
    if (
        len(written) > 4 * LONGEST_PLACEHOLDER
        or len(written := " ".join(written.split())) > LONGEST_PLACEHOLDER
    ):
        return False
    return not re.search(r"[^\W\d_]{2}|[^\0-\u2fff]", written) or bool(
        cues.regex("<placeholder>").search(written)
        or cues.regex(r"\W*<placeholder alone>\W*").fullmatch(written)
    )


def _around(sentence: str, mention: Mention, *, with_next_line: bool) -> str:
    """The mention's line, or as many whole words of it as lie within the margin."""
    before = sentence[: mention.start].rpartition("\n")[2]
    after, _, below = sentence[mention.end :].partition("\n")
    if with_next_line and not WORD.search(after):
        after += " " + below.partition("\n")[0]
    if len(before) > EVIDENCE_MARGIN:
        before = before[-EVIDENCE_MARGIN:].split(" ", 1)[-1]
    if len(after) > EVIDENCE_MARGIN:
        after = after[:EVIDENCE_MARGIN].rsplit(" ", 1)[0]
    return " ".join((before + sentence[mention.start : mention.end] + after).split())
