"""The fifth stage: a mention that is the label of a form's field means what the field's answer says."""

import re

from pathdist.reports.cues import Cues
from pathdist.reports.mentions import MASK, Mention, Reading
from pathdist.reports.text import HAN, WORD, fold

_ANSWERS = ("unanswered", "no", "yes", "hedge", "negation", "degree", "description")
_READINGS = {"yes": Reading.PRESENT, "no": Reading.NEGATED, "unanswered": Reading.UNCERTAIN}
_MOST_OPTIONS = 6
_LINES_IN_A_CHECKLIST = 12
_LONGEST_ABBREVIATION = 4

_TICKED = r"[☒☑✓✔√■●⊠]|[\[(_] ?[x*] ?[\])_]|(?<!\w)x(?= )"
_UNTICKED = r"[☐□○]|\[[ _]*\]|\([ _]*\)|_{2,}"
_BOX = re.compile(f"(?P<ticked>_*(?:{_TICKED})_*)|{_UNTICKED}")
_EMPTY_BOX = r"(?:[☐□○]|\[[ _]*\]|\([ _]\)|(?<![x_])_{2,4}(?![x_]))"
_EMPTY_BOX_BEFORE = rf"{_EMPTY_BOX} ?(?:(?!<yes|no|without>)[a-z]+[ -]){{0,3}}$"
_BOX_AFTER = re.compile(rf" ?(?:{_TICKED}|(?P<empty>{_EMPTY_BOX})) ?(?:$|\n|(?:[a-z]+ )?{MASK})")
_LONGEST_CHOICE = 50
# What is left of boxes, bullets and rules, also after scanning.
_DEBRIS = re.compile(rf"(?:[\W_]|(?<![a-z])(?:or|[a-z]{{1,2}})(?![a-z]))*+(?<![{HAN}])")
_ASIDE = r"(?: ?\([^()\n]{0,40}\))"
_LABEL_WORD = (
    rf"(?:[ /,-]{{1,3}}(?!<verb|without|with|stop|yes|no>)(?:{WORD.pattern}|{MASK}+)|[{HAN}]{{1,2}})"
)
_REST_OF_LABEL = rf"(?P<words>(?:{_ASIDE}|{_LABEL_WORD}){{0,4}}?)(?: <linking>)?(?: <seen>)? ?\??:"
_NO_COLON = re.compile(r"(?: ?\([^()\n\d]{0,40}\))?[ \t;.=?_(-]*(?=\S|\n|$)")
_SIGN = re.compile(r" *\(?(?:(?P<yes>\++|[1-3]\+)|(?P<no>-)(?=\)))\)? *(?:$|[.,;。])")
_LEGEND_BEFORE, _LEGEND_AFTER = re.compile(f"{MASK} ?= ?$"), re.compile(f" ?= ?{MASK}")  # "LVI = ..."
_MINUS = re.compile(r"-(?:$|[,;.\n]| \S+[+-](?!\w))")  # "LVI-, PNI+"
_CLAUSE_END = re.compile(r"[,;。]|\.(?!\d)")


def answer_to(mention: Mention, text: str, hidden: str, cues: Cues) -> Reading | None:
    """Return what the answer to a field says, or None if the mention is no field's label.

    ``text`` is the folded sentence, and ``hidden`` is that with its mentions masked.
    """
    if _is_unticked(mention, hidden, cues):
        return Reading.UNANSWERED
    if _LEGEND_BEFORE.search(hidden[: mention.start][-8:]) or _LEGEND_AFTER.match(hidden, mention.end):
        return Reading.UNANSWERED
    if mention.end - mention.start <= _LONGEST_ABBREVIATION and _MINUS.match(hidden, mention.end):
        return Reading.NEGATED
    label = cues.regex(_REST_OF_LABEL).match(hidden, mention.end)
    gap = label or _NO_COLON.match(hidden, mention.end)
    line, *below = hidden[gap.end() if gap else mention.end :].split("\n")
    above = hidden[: mention.start].split("\n")[:-1]
    if not line.strip(" ._-") or _options(line, cues):
        options = _options(line, cues)
        for following in filter(None, below[:_MOST_OPTIONS]):
            if (options and line.strip(" ._-") and not _BOX.search(line)) or not _options(following, cues):
                break
            options += _options(following, cues)
        # A scan can set a form's labels in one column and their answers in the next.
        if not line.strip() and len(above) > 1 and all(earlier.endswith(":") for earlier in above[-2:]):
            return Reading.UNANSWERED if label or options else None
        if options:
            return _chosen(options)
        if label and below and ":" not in below[0]:
            line = below[0]
            return (
                _in_words(line, mention, text, cues)
                if cues.regex(r"\W*<yes|no|degree>").match(line)
                else Reading.UNANSWERED
            )
        return Reading.UNANSWERED if label else _under_bare_label(below, cues)
    if not label:
        return None
    reading = _in_words(line, mention, text, cues)
    # "Distance of the carcinoma from the margin: 2 mm" is about something else.
    return (
        Reading.UNANSWERED
        if cues.regex("<preposition>").search(label["words"]) and reading != Reading.NEGATED
        else reading
    )


def _is_unticked(mention: Mention, hidden: str, cues: Cues) -> bool:
    """Whether a mention is a choice whose box is empty. A line's boxes are all before, or all after."""
    line = hidden[hidden.rfind("\n", 0, mention.start) + 1 : mention.start]
    boxes_lead = _BOX.match(line.rpartition(":")[2].lstrip())
    if not boxes_lead and (box := _BOX_AFTER.match(hidden, mention.end)):
        return bool(box["empty"])
    if _BOX.search(line) and cues.regex(_EMPTY_BOX_BEFORE).search(line[-_LONGEST_CHOICE:]):
        # In "LVI: yes ☐ PNI: no", the box is the last field's.
        return ":" not in line or bool(_BOX.match(line)) or not has_colon(mention, hidden, cues)
    return False


def has_colon(mention: Mention, hidden: str, cues: Cues) -> bool:
    return bool(cues.regex(_REST_OF_LABEL).match(hidden, mention.end))


def is_in_checklist(mention: Mention, sentence: str, section: str, cues: Cues) -> bool:
    """Whether a mention is a bare title in a form whose ticks or answers were lost, or lie elsewhere."""
    start, written = sentence.rfind("\n", 0, mention.start) + 1, sentence[mention.start : mention.end]
    line, *below = sentence[start:].split("\n")
    above = sentence[:start].split("\n")[:-1]
    if line == written:
        near = [*above[-_MOST_OPTIONS:], *below[:_MOST_OPTIONS]]
        if sum(bool(_options(fold(each), cues)) for each in near) > 1:
            return True
    # A diagnosis may be a short list of titles too.
    if section == "diagnosis" and len(above) + len(below) < _LINES_IN_A_CHECKLIST:
        return False
    if not (len(WORD.findall(written)) > 1 and written.istitle() and re.fullmatch(r"[^\W\d][^.,;]*", line)):
        return False
    near = [*above[-2:], *below[:2]]
    return line.istitle() and sum(each[:1].isupper() and not each.endswith((".", ":")) for each in near) >= 3


def _under_bare_label(below: list[str], cues: Cues) -> Reading | None:
    if below and (answer := cues.regex(r"\W*(?:(<yes>)|<no>) ?[,(;-]").match(below[0])):
        return Reading.PRESENT if answer[1] else Reading.NEGATED
    # Answers that say nothing are worded in many ways: "not graded".
    return Reading.UNANSWERED if below and cues.regex(r"<cannot> \w+\W*").fullmatch(below[0]) else None


def _options(line: str, cues: Cues) -> list[tuple[Reading, bool | None]]:
    """Return the answers on a line that holds nothing else, each with whether its box, if any, is ticked."""
    if len(line) > 120 or ":" in line.strip(" :")[3:]:
        return []
    boxes = list(_BOX.finditer(line))
    spaced = _BOX.sub(lambda box: "|" * len(box[0]), line)
    answers = cues.find(tuple(_READINGS), spaced) if not _is_choice(spaced, cues) else _choices(spaced, cues)
    edges = [0, *(edge for _, answer in answers for edge in answer.span()), len(line)]
    rest = [spaced[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]
    if MASK in line or not all(map(_DEBRIS.fullmatch, rest)) or cues.regex("<marker>").search(" ".join(rest)):
        return []
    ticks: list[bool | None] = [bool(box["ticked"]) for box in boxes]
    if len(ticks) != len(answers):  # only the chosen answer has a mark, which stands before it
        starts = [box.end() for box in boxes if box["ticked"]]
        ticks = [any(0 <= answer.start() - start <= 1 for start in starts) or None for _, answer in answers]
    return [(_READINGS[kind], tick) for (kind, _), tick in zip(answers, ticks, strict=True)]


def _is_choice(line: str, cues: Cues) -> bool:
    return bool(cues.regex("<yes>").search(line) and cues.regex("<without>").search(line))


def _choices(line: str, cues: Cues) -> list[tuple[str, re.Match[str]]]:
    """Among printed choices, "no" is an answer though no clause ends after it."""
    found = cues.find((*_READINGS, "without"), line)
    return [("no" if kind == "without" else kind, answer) for kind, answer in found]


def _chosen(options: list[tuple[Reading, bool | None]]) -> Reading:
    ticked = {reading for reading, tick in options if tick}
    readings = ticked or {reading for reading, tick in options if tick is None}
    return readings.pop() if len(readings) == 1 else Reading.UNANSWERED


def _in_words(answer: str, mention: Mention, text: str, cues: Cues) -> Reading | None:
    """Read an answer that is more than one of the usual words, by its first clause."""
    if sign := _SIGN.match(answer):
        return Reading.PRESENT if sign["yes"] else Reading.NEGATED
    clause = _CLAUSE_END.split(answer, maxsplit=1)[0]
    if options := _options(clause, cues):
        return _chosen(options)
    found = cues.find(_ANSWERS, clause)
    kind, cue = next(
        (each for each in found if each[0] not in _ANSWERS[-2:]), found[0] if found else ("", None)
    )
    if cue is None:
        return Reading.UNANSWERED
    if ":" in clause:  # the next field is on the same line
        if clause[: cue.start()].strip() or len({kind for kind, _ in _choices(clause, cues)}) > 2:
            return Reading.UNANSWERED
        return Reading.NEGATED if kind == "negation" else _READINGS.get(kind, Reading.UNANSWERED)
    if kind in ("hedge", "unanswered"):
        return Reading.UNCERTAIN
    if MASK in clause or cues.regex("<one place|marker>").search(clause, 0, cue.start()):
        return Reading.UNANSWERED  # the mention in the answer speaks for itself
    if kind == "negation":  # "no definite invasion seen", and not "no prior treatment"
        repeats = set(WORD.findall(text[mention.start : mention.end])) & set(WORD.findall(clause))
        return Reading.NEGATED if repeats or cues.regex("<seen> *$").search(clause) else Reading.UNANSWERED
    if kind == "yes" and _is_choice(clause, cues) and not _DEBRIS.fullmatch(clause[: cue.start()]):
        return Reading.UNANSWERED
    return _READINGS.get(kind, Reading.PRESENT)
