"""The labels of a specimen's parts: A, B; 1, 2; ①②; and ranges of them."""

import functools
import re
import string
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass

from pathdist.reports.cues import Cues, cues_with
from pathdist.reports.text import HAN, WORD_END, fold

Parts = frozenset[str]
"""Keys of parts. The first part is ``1``, whether it is written A, 1, 01 or ①."""

# A scan can lose a marker or two, and a report can leave out a part.
LARGEST_STEP = 3
_HEADING_LENGTH = 120

_CIRCLED = "[①-⑳]"
_LABEL = rf"(?:[a-z](?:\d\d?)?|\d\d?){WORD_END}"
_JOINT = r"(?: ?[-~,、&+/] ?|,? ?<and|range> ?)"
_LABELS = rf"{_LABEL}(?:{_JOINT}{_LABEL}){{0,25}}"
_CIRCLES = rf"{_CIRCLED}(?:{_JOINT}?{_CIRCLED}){{0,20}}"
_NAMED = rf"(?:<part> ?#? ?|#)(?P<named>{_LABELS}|{_CIRCLES})"
_MARKER = (
    r"[ \t*•-]{0,12}+(?P<marker>\[part (?P<outer>[^\]\n]{1,40})\]"
    rf"|{_NAMED}(?: ?[.:)-]|(?= *[,(\n{HAN}]))"
    rf"|[(\[](?P<enclosed>{_LABELS})[)\]]"
    rf"|(?P<plain>{_LABELS}) ?(?:[.:](?!\d)|[)、号]|- )"
    rf"|(?P<circled>{_CIRCLES}))"
)
# The look ahead passes quickly over the many statements that start with a word.
_STATEMENT_START = re.compile(
    r"[\n.;:。](?<!\d:)(?:(?<!\.)|(?= ))"
    r"(?=[ \t*•-]{0,12}+(?:[^a-z]|[a-z][^a-z]|[a-z]++ ?(?:[#\d]|[a-z]\d*\b)))"
)
_FIRST_CIRCLE = re.compile(r"[①-⑳](?<![①-⑳~、,-].)")
# Labels within a line: "(2) x", "x 2) y", and in Chinese "x 2.y". Each starts with a mark, to be found fast.
_ENCLOSED = re.compile(r"\((?=(?:[a-z]|\d\d?)\) ?[^\W\d])")
_HALF_ENCLOSED = re.compile(r"\)(?<=[a-z] \d\))(?= [a-z])")
_RUN_ON = r" (?=(?:\d\d?|[a-z])[.)] [^.:]{0,60}?<procedure>[^.:]{0,20}:)"
_AFTER_CHINESE = re.compile(r"[ ,](?<=[^\0-\x7f].)(?=\d\d?[.、)])")


@dataclass(frozen=True)
class Marker:
    """Where a part starts. ``style`` is how it is written; an ``outer`` part holds whole sections."""

    start: int
    end: int
    parts: Parts
    style: str
    starts_statement: bool = True

    @property
    def numbers(self) -> list[int]:
        return sorted(map(int, self.parts))


def parts_named(label: str) -> Parts:
    """Return the parts that a label names. A block stands for its part.

    >>> sorted(parts_named("A-C")), sorted(parts_named("b2")), sorted(parts_named("02"))
    (['1', '2', '3'], ['2'], ['2'])
    """
    return _parts(label, cues_with())


def label_of(part: str, *, like: str) -> str:
    """Write a part's key as a letter, if the label ``like`` is one."""
    is_lettered = like.isalpha() and part.isdecimal() and 0 < int(part) <= len(string.ascii_uppercase)
    return string.ascii_uppercase[int(part) - 1] if is_lettered else part


@functools.lru_cache(maxsize=2**12)
def _parts(label: str, cues: Cues) -> Parts:
    text = re.sub(r"\b0+(?=\d)|(?<=\d)\.0$|(?<=\d)[a-z]$", "", fold(label).strip(" .:()[]#"))
    text = cues.regex("^<part> ?#? ?").sub("", text)
    if not cues.regex(f"{_LABELS}|{_CIRCLES}").fullmatch(text):
        return frozenset([text] if text else [])
    numbers: list[int] = []
    in_range = False
    for found in cues.regex(rf"([-~]|<range>)|<and>|{_CIRCLED}|[a-z]\d*|\d+").finditer(text):
        if found[1]:
            in_range = True
        elif number := _number(found[0]):
            numbers += range(numbers[-1], number) if in_range and numbers else []
            numbers.append(number)
            in_range = False
    return frozenset(map(str, numbers))


def _number(label: str) -> int:
    if re.fullmatch(r"[a-z]\d*", label):
        return ord(label[0]) - ord("a") + 1
    digits = unicodedata.normalize("NFKC", label)
    return int(digits) if digits.isdecimal() else 0


def candidates(report: str, text: str, cues: Cues) -> Iterator[Marker]:
    """Yield whatever looks like a part's label at the start of a statement. ``text`` is the folded report."""
    marker, done = cues.regex(_MARKER), 0
    starts = [0, *map(re.Match.end, _STATEMENT_START.finditer(text))]
    within = {found.start() for found in _ENCLOSED.finditer(text)}
    within.update(found.start() - 1 for found in _HALF_ENCLOSED.finditer(text))
    if "\n" not in text:  # the export has lost its line breaks
        within.update(map(re.Match.end, cues.regex(_RUN_ON).finditer(text)))
    if not text.isascii():
        starts += map(re.Match.start, _FIRST_CIRCLE.finditer(text))
        within.update(map(re.Match.end, _AFTER_CHINESE.finditer(text)))
    within.difference_update(starts)
    for start in sorted([*starts, *within]):
        if start < done or not (found := marker.match(text, start)):
            continue
        form = next(name for name in ("outer", "named", "enclosed", "plain", "circled") if found[name])
        first = report[found.start(form)]
        if form in ("enclosed", "plain"):
            form_and_case = (
                f"{form} {'number' if first.isdigit() else 'capital' if first.isupper() else 'small'}"
            )
        else:
            form_and_case = form
        parts = _parts(found[form], cues)
        if parts and not cues.regex("<not a part>").match(text, found.start("marker")):
            done = found.end()
            yield Marker(found.start("marker"), done, parts, form_and_case, start not in within)


def references(text: str, start: int, end: int, cues: Cues) -> Iterator[Marker]:
    """Yield each sentence that names a part in passing: "Stains on part B show ..."."""
    for found in cues.regex(_NAMED).finditer(text, start, end):
        if parts := _parts(found["named"], cues):
            earliest = max(start, found.start() - 2 * _HEADING_LENGTH)
            stop = max(text.rfind(mark, earliest, found.start()) for mark in (". ", ".\n", "。", ";"))
            start = max(earliest, stop + 1)
            yield Marker(start, start, parts, "named")


class Numbering:
    """Tells one section's parts from the lists within them, and from initials and stray numbers."""

    def __init__(self, *, starts_anywhere: bool) -> None:
        self._style, self._last, self._last_in_list = "", 0, 0
        self._seen: set[int] = set()
        self._starts_anywhere = starts_anywhere

    def accepts(self, marker: Marker, text: str, cues: Cues) -> bool:
        if marker.style == "outer":
            self._style = "outer"
            return True
        if self._style == "outer" or not all(map(str.isdecimal, marker.parts)):
            return False
        if self._style not in ("", marker.style) and marker.style != "named":
            return False
        first = marker.numbers[0]
        if not marker.starts_statement and not (self._last and first == self._last + 1):
            return False
        is_in_list = bool(self._last) and first == self._last_in_list + 1
        follows = first not in self._seen and first <= self._last + (LARGEST_STEP if self._last else 1)
        follows |= self._starts_anywhere and marker.style.endswith("capital")
        if (is_in_list or not follows) and not _names_specimen(marker, text, cues):
            self._last_in_list += is_in_list
            return False
        self._style, self._last, self._last_in_list = self._style or marker.style, marker.numbers[-1], 0
        self._seen.update(marker.numbers)
        return True


def _names_specimen(marker: Marker, text: str, cues: Cues) -> bool:
    line = text[marker.end : marker.end + _HEADING_LENGTH].partition("\n")[0]
    return marker.style in ("named", "circled") or bool(cues.regex("<procedure>").search(line))
