"""Terms in a report's text: which are present, which are denied and which are uncertain."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from pathdist.reports.scope import Mention, Reading, read
from pathdist.reports.skin_terms import SKIN_VOCABULARY
from pathdist.reports.vocabulary import HAN, Index, Matcher, Vocabulary, fold
from pathdist.settings import require

Status = Literal["present", "negated", "uncertain"]

_STATUS: dict[Reading, Status] = {
    Reading.PRESENT: "present",
    Reading.UNCERTAIN: "uncertain",
    Reading.NEGATED: "negated",
    Reading.NEGATED_IN_PART: "negated",
    Reading.HEARSAY: "uncertain",
}

EVIDENCE_MARGIN = 80
_FULL_LINE = 60
_LONGEST_SENTENCE = 1000

_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\ufeff]")
_LIGATURE = re.compile("[\ufb00-\ufb06]")
_BULLET = re.compile(r"(?:[-*•·–]|\(?\d{1,2}[.)、）]|\(?[a-zA-Z][.)] |[①-⑳]|（\d+）) ?")
_NEGATIVE_HEADING = re.compile(
    r"(?:\b(?:no|not|negatives?|absent|without)\b|未见|无|阴性)[^.:：]{0,30}[:：]$", re.I
)
_OPEN_END = re.compile(
    r"(?:[,，、(（/]|(?<!: )(?<!:)\b(?:no|not|nor|or|and|of|for|the|an|any|is|are|was|were|be|with|without|"
    r"shows?|significant|definite|obvious|possible|probable|cannot|may|granular|basal|spinous|lymphocytic|"
    r"horn|cell)|[及和与或伴未]|(?<![:：])(?<!: )(?:未见|无|可疑)(?:明显|明确|明)?)$",
    re.I,
)
_OPEN_START = re.compile(
    r"(?:or|nor|and|is|are|was|were|of|cannot|not (?:seen|identified)\W*$)\b|[,，、。及和与或]", re.I
)
# The second column of a checklist.
_ANSWER = re.compile(r"(?:\t| {2}|(?<=\w) (?=No|[无未]))(?=(?i:no|nil|none|无|未见)\s*$)(?<![.,:]\s\s)")
_SENTENCE_END = re.compile(r"(?<=[a-z0-9)]{2}\.) (?=[A-Z])|(?<=[。；])")
_HAN = re.compile(f"[{HAN}]")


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

    Examples
    --------
    >>> find_terms("No horn cysts seen.")
    [Finding(term='horn cyst', status='negated', evidence='No horn cysts seen.')]
    """

    term: str
    status: Status
    evidence: str


def find_terms(report: str, vocabulary: Vocabulary = SKIN_VOCABULARY) -> list[Finding]:
    """Find which terms a report asserts, denies or hedges on.

    A term that is both asserted and denied is uncertain, unless the denial is of one place only ("no
    parakeratosis at the margins"). One named only in the history or the differential is uncertain too.

    Parameters
    ----------
    report
        Text in English or Chinese.
    vocabulary
        The terms to look for; by default `SKIN_VOCABULARY`.

    Returns
    -------
    list of Finding
        One for each term that the report names, in the vocabulary's order.

    Examples
    --------
    >>> [(f.term, f.status) for f in find_terms("Acanthosis without parakeratosis. 可疑角囊肿。")]
    [('parakeratosis', 'negated'), ('acanthosis', 'present'), ('horn cyst', 'uncertain')]
    """
    # Not check_arguments, which adds a sixth to the time of a short report.
    require(isinstance(report, str), "find_terms", "report", "be text", type(report).__name__)
    require(isinstance(vocabulary, Vocabulary), "find_terms", "vocabulary", "be a Vocabulary", vocabulary)
    evidence: dict[int, dict[Reading, str]] = {}
    for sentence in _sentences(_unwrapped(report)):
        for term, reading, words in _read(sentence, vocabulary.index):
            evidence.setdefault(term, {}).setdefault(reading, words)
    return [Finding(vocabulary.entries[term].name, *_verdict(evidence[term])) for term in sorted(evidence)]


@lru_cache(maxsize=2**16)  # a department's reports repeat their sentences
def _read(sentence: str, index: Index) -> list[tuple[int, Reading, str]]:
    text = fold(sentence)
    mentions = _mentions(text, index.candidates(text))
    readings = read(text, [mention for _, mention in mentions]) if mentions else []
    return [
        (matcher.term, Reading.HEARSAY if matcher.near_miss else reading, _around(sentence, mention))
        for (matcher, mention), reading in zip(mentions, readings, strict=True)
        if reading == Reading.PRESENT or not matcher.near_miss
    ]


def _verdict(readings: dict[Reading, str]) -> tuple[Status, str]:
    if Reading.PRESENT in readings and Reading.NEGATED in readings:
        return "uncertain", " | ".join(dict.fromkeys([readings[Reading.PRESENT], readings[Reading.NEGATED]]))
    return _STATUS[min(readings)], readings[min(readings)]


def _around(sentence: str, mention: Mention) -> str:
    """The mention's line, or as many whole words of it as lie within the margin."""
    before = sentence[: mention.start].rpartition("\n")[2]
    after = sentence[mention.end :].partition("\n")[0]
    if len(before) > EVIDENCE_MARGIN:
        before = before[-EVIDENCE_MARGIN:].split(" ", 1)[-1]
    if len(after) > EVIDENCE_MARGIN:
        after = after[:EVIDENCE_MARGIN].rsplit(" ", 1)[0]
    return (before + sentence[mention.start : mention.end] + after).strip()


def _mentions(text: str, matchers: Iterable[Matcher]) -> list[tuple[Matcher, Mention]]:
    found = [(matcher, match) for matcher in matchers for match in matcher.regex.finditer(text)]
    mentions = []
    for matcher, match in found:
        start, end = match.span()
        # The longest spelling wins: "non-small cell carcinoma" is no mention of "small cell carcinoma".
        if matcher.literal and any(
            other.start() <= start and end <= other.end() and other.span() != (start, end)
            for _, other in found
        ):
            continue
        if matcher.near_miss and any(
            rival.term == matcher.term and not rival.near_miss and other.start() < end and start < other.end()
            for rival, other in found
        ):
            continue
        gaps = tuple(span for span in match.regs[1:] if span[0] < span[1])
        mentions.append((matcher, Mention(start, end, gaps)))
    return mentions


def _sentences(text: str) -> Iterator[str]:
    """Cut at sure sentence ends only, to keep the work local. The cues know the ambiguous ones."""
    start = 0
    for end in [*(found.end() for found in _SENTENCE_END.finditer(text)), len(text)]:
        while end - start > _LONGEST_SENTENCE:
            limit = start + _LONGEST_SENTENCE
            cuts = (text.rfind(mark, start + 1, limit) for mark in ("\n", ". ", ";", "，", ",", " "))
            cut = next((cut for cut in cuts if cut > 0), limit)
            yield text[start:cut]
            start = cut
        yield text[start:end]
        start = end


def _unwrapped(report: str) -> str:
    """Join the lines that a fixed width broke. The line breaks that remain end a statement."""
    if not report.isascii():
        report = _INVISIBLE.sub("", report)
        report = _LIGATURE.sub(lambda found: unicodedata.normalize("NFKC", found[0]), report)
    lines = [" ".join(_ANSWER.sub(": ", line).split()) for line in report.splitlines()] or [""]
    pieces = [lines[0]]
    opening = previous = lines[0]
    for line in lines[1:]:
        bullet = _BULLET.match(line)
        if bullet and _NEGATIVE_HEADING.search(opening):
            pieces += [" " if previous is opening else " or ", line[bullet.end() :]]
        elif line and previous and not bullet and _continues(opening, previous, line):
            if re.search(r"[a-zA-Z]-$", previous[-2:]) and not _OPEN_START.match(line):
                pieces[-1] = pieces[-1][:-1] if line[0].islower() else pieces[-1]
            elif not (_HAN.match(line) or _HAN.match(previous[-1])):
                pieces.append(" ")
            pieces.append(line)
        else:
            pieces += ["\n", line]
            opening = line
        previous = line
    return "".join(pieces)


def _continues(opening: str, previous: str, line: str) -> bool:
    """Whether ``line`` goes on from the ``previous`` one, in a statement whose first line is ``opening``."""
    if previous[-1] in ".。" or re.match(r"[^.,，。]{1,30}[:：]", line):
        return False
    if _OPEN_END.search(previous[-20:]) or _OPEN_START.match(line) or previous[-1] in ":：":
        return True
    if re.fullmatch(r"[a-zA-Z]-", previous[-2:]):
        return True
    if line[0].islower():
        return not opening.islower() or len(previous) >= _FULL_LINE // 2 + 10
    width = len(previous) + len(_HAN.findall(previous))
    full_in_chinese = bool(_HAN.match(line)) and width >= _FULL_LINE * 2 // 3
    return full_in_chinese or (line.isupper() and width >= _FULL_LINE)
