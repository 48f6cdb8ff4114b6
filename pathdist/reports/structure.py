"""The second stage: a report as passages, each in one section and about the same parts."""

import functools
import re
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from pathdist.reports import parts
from pathdist.reports.cues import SECTIONS, Cues
from pathdist.reports.parts import Marker, Numbering, Parts
from pathdist.reports.repair import with_plain_lines
from pathdist.reports.text import HAN_CHARACTER, fold

FINDINGS = ("diagnosis", "microscopy", "synoptic")
NOT_FINDINGS = ("history", "gross", "frozen section", "specimen")
"""Sections that say what was expected, or seen by eye, and not what the slides show."""

_LONGEST_HEADING = 60
_EDGE = 3
_DECORATION = " \t*#=_~-()[]0123456789'\"•·|,"
_STOPS = r"\n:.。;?!"
_NOT_LETTERS = re.compile(r"\(s\)|[\W\d_]+")
_HEADING_AT_START = re.compile(r"[ \t*#=_(\[【-]*([^\n:()]{2,40}?)(?: ?[(\d#\])]| - | {2}|\t)")
_FIRST_LINE = re.compile(r"\s*[^\n]*(?:\n(?=[a-z])[^\n]*)*")
_FIRST_SENTENCE = re.compile(r".*?(?:\.(?= )|[。；]|$)", re.DOTALL)
_SPECIMEN_LINE = re.compile(r"[:-] *$", re.MULTILINE)


class Passage(NamedTuple):
    """A span of a report. ``revision`` counts the addenda up to it, and ``specimen`` tells apart the
    specimens that have a heading but no label."""

    start: int
    end: int = 0
    section: str = ""
    parts: Parts = frozenset()
    revision: int = 0
    specimen: int = 0


class _Heading(NamedTuple):
    start: int
    end: int
    section: str


def passages(report: str, text: str, cues: Cues) -> list[Passage]:
    """Cut ``report``, whose folded form is ``text``, at its headings and at the labels of its parts."""
    headings = _with_ends(report, text, list(_headings(report, text, cues)), cues)
    markers = list(parts.candidates(report, text, cues))
    for heading, following in zip(headings, [*headings[1:], None], strict=False):
        if heading.section in ("comment", "addendum"):
            markers += parts.references(text, heading.end, following.start if following else len(text), cues)
    cuts: list[_Heading | Marker] = [*headings, *markers, *_specimen_lines(text, cues)]
    outline, found = _Outline(), [Passage(0)]
    following_passage: Passage | None
    for cut in sorted(cuts, key=lambda cut: (cut.start, not isinstance(cut, _Heading))):
        last = found[-1]
        if isinstance(cut, _Heading):
            following_passage = outline.under(cut, last, is_empty=not text[last.start : cut.start].strip())
        else:
            following_passage = outline.after(cut, last, text, cues)
        if following_passage:
            found[-1] = last._replace(end=max(cut.start, last.start))
            found.append(following_passage._replace(start=max(cut.end, last.start)))
    found[-1] = found[-1]._replace(end=len(text))
    return found


def parts_in(outline: list[Passage]) -> Parts:
    """Return the parts that have findings of their own. A list of the jars received does not count."""
    own = (passage for passage in outline if passage.section in ("", *FINDINGS) and not passage.revision)
    return frozenset(part for passage in own for part in passage.parts)


def parts_of_report(report: str, cues: Cues) -> Parts:
    report = with_plain_lines(report)
    return parts_in(passages(report, fold(report), cues))


class _Outline:
    """What the headings and labels so far say of the text that follows them."""

    def __init__(self) -> None:
        self._numbering = Numbering(starts_anywhere=False)
        self._addenda, self._parts_before_headings = 0, 0
        self._has_heading = self._has_diagnosis = self._parts_hold_sections = self._is_outer = False

    def under(self, heading: _Heading, last: Passage, *, is_empty: bool) -> Passage:
        section, revision = heading.section, last.revision
        if not self._has_heading:
            self._has_heading, self._parts_hold_sections = True, self._parts_before_headings == 1
        if section == "addendum":
            self._addenda = revision = self._addenda + 1
        elif section == "diagnosis" and revision and not (self._has_diagnosis or is_empty or self._is_outer):
            revision = 0  # the addendum was printed above the report that it amends
        self._has_diagnosis |= section == "diagnosis" and not revision
        in_part = self._is_outer or (self._parts_hold_sections and section in ("gross", *FINDINGS[:2]))
        if in_part and section != "addendum":
            return last._replace(section=section, revision=revision)
        self._is_outer = False
        self._numbering = Numbering(starts_anywhere=bool(revision) or section in ("comment", "microscopy"))
        return Passage(0, section=section, revision=revision)

    def after(self, marker: Marker, last: Passage, text: str, cues: Cues) -> Passage | None:
        if not marker.parts:
            return None if last.parts else last._replace(specimen=marker.start + 1)
        if not self._numbering.accepts(marker, text, cues):
            return None
        self._is_outer |= marker.style == "outer"
        self._parts_before_headings += not self._has_heading
        starts_afresh = self._is_outer or (self._parts_hold_sections and last.section in FINDINGS)
        section = ("addendum" if last.revision else "") if starts_afresh else last.section
        return Passage(0, section=section, parts=marker.parts, revision=last.revision)


def section_named(heading: str, cues: Cues) -> str:
    """Return the section that a folded heading starts, or nothing. Spaces and punctuation do not count."""
    return _sections(cues).get(_NOT_LETTERS.sub("", heading), "")


@functools.lru_cache(maxsize=8)
def _sections(cues: Cues) -> dict[str, str]:
    return {_NOT_LETTERS.sub("", phrase): section for section in SECTIONS for phrase in cues.phrases(section)}


@functools.lru_cache(maxsize=8)
def _edges(cues: Cues) -> tuple[re.Pattern[str], frozenset[str]]:
    """Return what finds a phrase that starts as a heading does or has a colon, and how headings end."""
    keys = _sections(cues)
    tails = groupby(sorted({key[:_EDGE] for key in keys} - {""}), lambda opening: opening[0])
    opening = "|".join(f"{first}(?:{'|'.join(each[1:] for each in own)})" for first, own in tails)
    lead = f"[{re.escape(_DECORATION)}]*+"
    phrase = rf"[{_STOPS}](?:(?={lead}({opening}))|(?=[^{_STOPS}]++:))([^{_STOPS}]++)(?=(:?))"
    return re.compile(phrase), frozenset(key[-_EDGE:] for key in keys)


def _headings(report: str, text: str, cues: Cues) -> Iterator[_Heading]:
    """A heading has a colon after it or a line to itself, or starts its line in capitals."""
    phrases, endings = _edges(cues)
    for found in phrases.finditer(f"\n{text}"):
        may_open, phrase, colon = found.groups()
        bare = phrase.strip(_DECORATION)
        may_close = colon and (bare[-_EDGE:] in endings or bare[-2:] in endings)
        if not (may_open or may_close):
            continue
        start, end = found.start(), found.end() - 1
        starts_line = start == 0 or text[start - 1] == "\n"
        alone = starts_line and text[end : end + 1] in ("", "\n") and not report[start:end].islower()
        if (colon or alone) and len(bare) <= _LONGEST_HEADING and (section := section_named(bare, cues)):
            yield _Heading(start, end + len(colon), section)
        elif (opening := _opening_heading(report, text, start, end, cues)) and (
            starts_line or opening.section == "addendum"
        ):
            yield opening
        elif may_close and (closing := _closing_heading(report, text, start, end, cues)):
            yield closing


def _opening_heading(report: str, text: str, start: int, end: int, cues: Cues) -> _Heading | None:
    """Find the heading in "ADDENDUM (12 May)", "DIAGNOSIS - Adenoma" or "【病理诊断】腺瘤"."""
    if found := _HEADING_AT_START.match(text, start, end):
        written, section = report[found.start(1) : found.end(1)], section_named(found[1], cues)
        if section and (written == written.upper() or (section == "addendum" and written[0].isupper())):
            return None if section == "specimen" else _Heading(start, found.end(1), section)
    return None


def _closing_heading(report: str, text: str, start: int, end: int, cues: Cues) -> _Heading | None:
    """Find the heading in "itchy plaque Diagnosis:", where an export has lost its line breaks."""
    words = report[max(start, end - _LONGEST_HEADING) : end].replace("，", " ").split(" ")
    for first in range(max(1, len(words) - 4), len(words)):
        before, tail = words[first - 1], " ".join(words[first:])
        is_set_off = not before.istitle() and (not before.isupper() or first > 1 or not tail.isupper())
        if tail and is_set_off and (tail[0].isupper() or HAN_CHARACTER.match(tail)):
            section = section_named(text[end - len(tail) : end], cues)
            if section and section != "specimen":
                return _Heading(end - len(tail), end + 1, section)
    return None


def _with_ends(report: str, text: str, headings: list[_Heading], cues: Cues) -> list[_Heading]:
    """End each section of hearsay where the findings start without a heading of their own."""
    first_findings = min((h.start for h in headings if h.section in FINDINGS), default=-1)
    # Further down, "Specimen:" is a field of a form.
    headings = [h for h in headings if h.section != "specimen" or h.start < first_findings]
    ended = []
    for heading, following in zip(headings, [*headings[1:], None], strict=False):
        ended.append(heading)
        if heading.section not in NOT_FINDINGS:
            continue
        end = limit = following.start if following else len(text)
        if first_findings < 0 and heading.section == "history":
            line = _FIRST_LINE.match(report, heading.end, limit)
            if not (line and report[line.end() : limit].strip()):
                line = _FIRST_SENTENCE.match(report, heading.end, limit)
            end = line.end() if line else limit
        if opening := cues.regex(r"[.。;,?\n] *(<opens findings>)").search(text, heading.end, end):
            end = opening.start(1)
        if end < limit:
            ended.append(_Heading(end, end, ""))
    return ended


def _specimen_lines(text: str, cues: Cues) -> Iterator[Marker]:
    """Yield the headings of specimens that have no label: "Left ovary, excision:"."""
    for found in _SPECIMEN_LINE.finditer(text):
        earliest = max(0, found.start() - 2 * _LONGEST_HEADING)
        start = max(earliest, text.rfind("\n", earliest, found.start()) + 1)
        if cues.regex("<procedure>").search(text, max(start, found.start() - 40), found.start()):
            yield Marker(start, start, frozenset(), "")
