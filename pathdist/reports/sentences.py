"""The third stage: a passage as sentences, whose wrapped lines are joined."""

import re
from collections.abc import Iterator

from pathdist.reports.cues import Cues
from pathdist.reports.text import HAN, HAN_CHARACTER, fold

LONGEST_SENTENCE = 1000
_FULL_LINE = 60

_BULLET = re.compile(r"(?:[-*•·–]|\(?\d{1,2}[.)、）]|\(?[a-zA-Z][.)] |[①-⑳]|（\d+）) ?")
_BARE_ITEM = re.compile(r"\w[\w -]{0,40}(?:$|(?=\.$))")
_LABELLED = re.compile(r"[^.,，。]{1,30}[:：]")
_SENTENCE_END = re.compile(r"\.(?<=[a-z0-9)]{2}\.) (?=[A-Z])(?!FOR |OF )|\.(?<=[^\s.]{2}\.) *\n|[。；]")
_BARE_ANSWER = r"\s*<yes|no|unanswered> *(?:[.\n]|$)"
_NEGATIVE_HEADING = rf"<negation|no>(?: <seen|preposition|list heading>|[{HAN}]){{0,6}} ?:$"
_OPEN_END = r"(?:[,、(/]|(?<!: )(?<!:)<line goes on>)$"
_OPEN_START = r"[,、。]|<line went on>"
_SECOND_COLUMN = r"(?:\t| {2}|(?<=\w) (?=[^\sa-z]))(?<![.,:]\s\s)(?=\S+\s*$)"


def sentence_spans(report: str, text: str, start: int, end: int, cues: Cues) -> Iterator[tuple[int, int]]:
    """Cut at sure sentence ends only, to keep the work local. The cues know the ambiguous ones."""
    is_answer = cues.regex(_BARE_ANSWER).match
    stops = [found.end() for found in _SENTENCE_END.finditer(report, start, end)]
    for stop in [*(stop for stop in stops if not is_answer(text, stop, end)), end]:
        while stop - start > LONGEST_SENTENCE:
            cut = _cut(text, start + 1, start + LONGEST_SENTENCE)
            yield start, cut
            start = cut
        yield start, stop
        start = stop


def _cut(text: str, start: int, limit: int) -> int:
    """Cut before the line of the last field, so that it keeps its answer; or else at the strongest mark."""
    half = (start + limit) // 2
    before_field = text.rfind("\n", half, max(half, text.rfind(":", half, limit)))
    cuts = (text.rfind(mark, half, limit) for mark in ("\n", ". ", ";", ",", " "))
    return next((cut for cut in (before_field, *cuts) if cut > 0), limit)


def unwrapped(sentence: str, cues: Cues) -> str:
    """Join the lines that a fixed width broke. The line breaks that remain end a statement."""
    lines = [" ".join(_with_colon(line, cues).split()) for line in sentence.split("\n")]
    pieces = [lines[0]]
    opening = previous = lines[0]
    denies_list = _denies_list(opening, cues)
    for line in lines[1:]:
        if not line and previous[-1:].isalpha() and _is_open(previous, cues):  # double spacing
            continue
        bullet = _BULLET.match(line)
        is_item = bullet or previous is opening or (_BARE_ITEM.fullmatch(previous) and _BARE_ITEM.match(line))
        if denies_list and line and is_item and not _LABELLED.match(line):
            pieces += [" " if previous is opening else " or ", line[bullet.end() if bullet else 0 :]]
        elif line and previous and not bullet and _continues(opening, previous, line, cues):
            pieces += ["" if HAN_CHARACTER.match(line) or HAN_CHARACTER.match(previous[-1]) else " ", line]
        else:
            pieces += ["\n", line]
            opening, denies_list = line, _denies_list(line, cues)
        previous = line
    return "".join(pieces)


def _denies_list(line: str, cues: Cues) -> bool:
    return line.endswith((":", "：")) and bool(cues.regex(_NEGATIVE_HEADING).search(fold(line[-50:])))


def _with_colon(line: str, cues: Cues) -> str:
    """Give the second column of a checklist the colon of a field."""
    start = max(0, len(line.rstrip()) - 8)
    if ":" not in line and (gap := cues.regex(_SECOND_COLUMN).search(line, start)):
        answer = line[gap.end() :].strip()
        is_set_off = gap[0] != " " or not answer.isupper()
        is_choice = cues.regex("<yes> *$").search(fold(line[: gap.start()]))
        if is_set_off and not is_choice and cues.regex("<no>").fullmatch(fold(answer)) and answer != "0":
            return f"{line[: gap.start()]}: {answer}"
    return line


def _is_open(line: str, cues: Cues) -> bool:
    ending = fold(line[-16:])
    return bool(cues.regex(_OPEN_END).search(ending, max(0, len(ending) - 14)))


def _ends_in_answer(line: str, cues: Cues) -> bool:
    line = fold(line[-16:])
    answer = cues.regex(r"(?<=\w) <column answer>$").search(line)
    return bool(answer and not cues.regex("<line goes on>$").search(line[: answer.start()]))


def _continues(opening: str, previous: str, line: str, cues: Cues) -> bool:
    """Whether ``line`` goes on from the ``previous`` one, in a statement whose first line is ``opening``."""
    if previous[-1] in ".。:：" or _LABELLED.match(line):
        return False
    if _ends_in_answer(previous, cues) and _ends_in_answer(line, cues):
        return False
    if _is_open(previous, cues) or cues.regex(_OPEN_START).match(fold(line)):
        return True
    if line[0].islower():
        return not opening.islower() or len(previous) >= _FULL_LINE // 2 + 10
    if HAN_CHARACTER.match(line):
        return len(previous) + len(HAN_CHARACTER.findall(previous)) >= _FULL_LINE * 2 // 3
    return line.isupper() and len(previous) >= _FULL_LINE
