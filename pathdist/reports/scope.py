"""How far a negation or a hedge reaches. All text here is lower case."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum, auto

from pathdist.reports import cues as cues

Span = tuple[int, int]
Reach = bool | None  # None where the sentence can be read both ways

_MASK = "§"  # stands for each character of a mention, so that a term's own words end no scope


class Reading(IntEnum):
    """What a sentence says of one mention. Of several mentions, the first kind here decides."""

    PRESENT = auto()
    UNCERTAIN = auto()
    NEGATED = auto()
    NEGATED_IN_PART = auto()  # "no parakeratosis at the margin"
    HEARSAY = auto()  # the clinical history, or an earlier biopsy


@dataclass(frozen=True)
class Mention:
    """Where a term is named. Cues inside it are the term's own words, unless they are in one of its gaps."""

    start: int
    end: int
    gaps: tuple[Span, ...] = ()


@dataclass(frozen=True)
class _Item:
    """A mention in a list after a cue: ``before``, CUE, ``earlier`` items, MENTION, ``rest``."""

    before: str
    earlier: list[str]
    separators: list[str]
    rest: str
    asserted: bool
    is_clause: bool

    @property
    def has_comma(self) -> bool:
        return any("," in separator for separator in self.separators)

    @property
    def starts_with_term(self) -> bool:
        return _MASK in self.earlier[0]

    @property
    def interrupted(self) -> bool:
        return any(map(cues.ATTACHED.search, self.earlier)) or any(map(cues.ASSERTED.match, self.earlier[1:]))

    @property
    def ends_in_or(self) -> bool:
        return bool(cues.OR.search(cues.LIST_END.split(self.rest, maxsplit=1)[0]))


def read(text: str, mentions: Sequence[Mention]) -> list[Reading]:
    """Return what ``text``, a sentence or a few, says of each mention in it."""
    found = list(cues.ENGLISH_CUE.finditer(text))
    if not text.isascii() or cues.OTHER_SIGNS.search(text):
        found = sorted([*found, *cues.OTHER_CUE.finditer(text)], key=re.Match.start)
    found = [cue for cue in found if cue.lastgroup != "pseudo"]
    if not found:
        return [Reading.PRESENT] * len(mentions)
    masked = cues.PAUSE.sub(",", text)
    for mention in mentions:
        masked = masked[: mention.start] + _MASK * (mention.end - mention.start) + masked[mention.end :]
    return [_reading(text, masked, mention, mentions, found) for mention in mentions]


def _reading(
    text: str, masked: str, mention: Mention, mentions: Sequence[Mention], found: Sequence[re.Match[str]]
) -> Reading:
    said: list[tuple[str, re.Match[str]]] = []
    for cue in found:
        kind, _, after = str(cue.lastgroup).partition("_")
        if mention.start <= cue.start() < mention.end:
            reaches: Reach = any(start <= cue.start() < end for start, end in mention.gaps)
        elif masked[cue.start()] == _MASK and not _shared(text, cue, mentions):
            reaches = False
        elif kind == "hearsay":
            reaches = cue.end() <= mention.start and not any(
                end.search(masked, cue.end(), mention.start) for end in (cues.STOP, cues.OWN_FINDINGS)
            )
        elif after:
            reaches = cue.start() >= mention.end and _reaches_back(masked, mention, cue)
        else:
            reaches = cue.end() <= mention.start and _reaches_on(text, masked, mention, cue)
        if reaches is not False:
            said.append((kind if reaches else "hedge", cue))
    kinds = [kind for kind, _ in said]
    if "hearsay" in kinds:
        return Reading.HEARSAY
    if not kinds:
        return Reading.PRESENT
    # "No features suggestive of X" denies it; "possibly no X" does not.
    if kinds[0] == "hedge" or (kinds[-1] == "hedge" and said[-1][1].start() >= mention.start):
        return Reading.UNCERTAIN
    if kinds.count("negation") > 1 and said[-1][1].start() >= mention.start and not cues.OR.search(masked):
        return Reading.UNCERTAIN
    start = max((stop.start() for stop in cues.STOP.finditer(masked, 0, mention.start)), default=0)
    end = stop.start() if (stop := cues.STOP.search(masked, mention.end)) else len(masked)
    return Reading.NEGATED_IN_PART if cues.ONE_PART.search(masked, start, end) else Reading.NEGATED


def _shared(text: str, cue: re.Match[str], mentions: Sequence[Mention]) -> bool:
    """Whether a term's own first word governs a list too: "no granular layer or parakeratosis"."""
    return any(m.start == cue.start() and re.match(r",? n?or |[或及和、]", text[m.end :]) for m in mentions)


def _reaches_on(text: str, masked: str, mention: Mention, cue: re.Match[str]) -> Reach:
    """Whether a cue governs a later mention."""
    between = cues.ASIDE.sub("", masked[cue.end() : mention.start]).lstrip(": ")
    if cue[0] in ("non", "非"):
        return between in ("", "-")
    if ")" in between or cues.STOP.search(between) or cues.VERB.search(between):
        return False
    *earlier, own = cues.SEPARATOR.split(between)
    if cues.NEW_PHRASE.search(own) and (earlier or cues.NEW_PHRASE.split(own)[0].strip()):
        return False
    if attached := cues.ATTACHED.search(own):  # "no hyperkeratosis with parakeratosis" reads both ways
        follows_term = _MASK in own[: attached.start()] and not cues.ASSERTED.match(own, attached.end())
        return None if follows_term else False
    if not earlier:
        return True
    words = text[mention.start : mention.end]
    item = _Item(
        before=cues.STOP.split(masked[: cue.start()])[-1],
        earlier=earlier,
        separators=cues.SEPARATOR.findall(between),
        rest=cues.STOP.split(masked[mention.end :], maxsplit=1)[0],
        asserted=bool(cues.ASSERTED.match(own + words)),
        is_clause=bool(mention.gaps and cues.PREDICATE.search(words)),
    )
    return _in_english_list(item, cue) if cue[0].isascii() else _in_chinese_list(item, cue)


def _in_english_list(item: _Item, cue: re.Match[str]) -> Reach:
    """A list that closes with "or" is denied whole. Without one, any sign of a new statement ends it."""
    if cues.OR.search(item.separators[-1]):
        return True
    if item.interrupted or item.is_clause:
        return False
    if item.ends_in_or:
        return not (item.asserted and cues.AND.search(item.separators[-1]))
    if item.asserted or any(map(cues.OR.search, item.separators)):
        return False
    is_hedge = cue.lastgroup == "hedge"
    if (is_hedge or cue[0] == "not") and not item.starts_with_term:  # "margins not involved, acanthosis"
        return False
    if verb := cues.OWN_VERB.match(item.rest):  # "no atypia and acanthosis is present"
        alone = len(item.earlier) == 1 and (verb["singular"] or item.has_comma)
        if alone or ":" in verb[0] or cues.VERB.search(item.before):
            return False
    if not item.has_comma:
        return True
    if is_hedge or item.separators == [", and"] or item.before.endswith("in the "):  # "absence of X, Y"
        return False
    if _MASK not in item.before or cue[0].endswith(("for", ":")):
        return True
    # A negation in the middle of a list of findings: "hyperkeratosis, no parakeratosis, acanthosis".
    return False if item.before.rstrip().endswith(",") else None


def _in_chinese_list(item: _Item, cue: re.Match[str]) -> Reach:
    """The enumeration comma and the conjunctions go on with a list; a plain comma starts a statement."""
    last = item.separators[-1]
    if item.has_comma:
        closes = cues.OR.search(last) or (item.ends_in_or and "," not in cues.OR.split(item.rest)[0])
        return bool(closes) and item.starts_with_term and not item.interrupted
    if cues.OR.search(last):
        return True
    if item.interrupted:
        return False
    if cues.AND.search(last):
        return cue.lastgroup == "negation" or item.starts_with_term
    return not (item.asserted or item.rest.startswith(("明显", "显著", "可见")))


def _reaches_back(masked: str, mention: Mention, cue: re.Match[str]) -> Reach:
    """Whether a cue governs an earlier mention."""
    whole = cues.ASIDE.sub("", masked[mention.end : cue.start()])
    between = cues.LINKING.sub("", whole, count=1)
    link = whole[len(between) :]
    if re.fullmatch(f" with {_MASK}+", between) and cues.SINGULAR.search(link):
        return True
    if "," in link and not cue[0].startswith(("待", "可能", "不")) and not cue[0].isascii():
        return False
    if any(re.search(cue, between) for cue in (cues.STOP, cues.VERB, cues.ATTACHED, r"[(:]")):
        return False
    separators = cues.SEPARATOR.findall(between)
    if not separators:
        # In "acanthosis suggesting psoriasis is possible" the cue is about something else.
        other = re.search(r"\b(?:[a-z]+ing|that|without|no|for|to)\b", between)
        return not other and (between.isascii() or len(between.strip(_MASK)) <= 3)
    if cues.SINGULAR.search(link) and not cues.OR.search(separators[-1]):
        return False
    if not cue[0][-1].isalpha() or ":" in link or "(" in link:  # a sign or a form's answer is for one item
        return False
    every = bool(cues.ALL.search(link))
    joined = bool(cues.AND.search(separators[-1]) or cues.OR.search(separators[-1]))
    if not cue[0].isascii():
        if "," in between:
            return None if every and between.endswith(_MASK) else False
        return True if every or joined else (None if between.endswith(_MASK) else False)
    if not joined or separators == [", and"]:
        return False
    before = cues.STOP.split(masked[: mention.start])[-1]
    if verbs := list(cues.VERB.finditer(before)):
        # "Shows X, and Y and Z are absent": X belongs to the first verb, Y does not.
        return "," in before[verbs[-1].end() :] and not any("," in mark for mark in separators)
    if not cues.ASSERTED.match(cues.SEPARATOR.split(before)[-1]) or (every and "," not in between):
        return True
    return None if every else False
