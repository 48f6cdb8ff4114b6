"""The fourth stage: where a sentence names terms."""

import re
from dataclasses import dataclass
from enum import IntEnum, auto

from pathdist.reports.cues import Cues
from pathdist.reports.vocabulary import Matcher

MASK = "§"
"""Stands for each character of a mention, so that a term's own words are not taken for cues."""


class Reading(IntEnum):
    """What a sentence says of one mention. Of several mentions, the first kind here decides."""

    PRESENT = auto()
    UNCERTAIN = auto()
    NEGATED = auto()
    NEGATED_IN_PART = auto()  # "no parakeratosis at the margin"
    UNANSWERED = auto()  # a form's empty field, or a stain with no result
    HEARSAY = auto()  # the clinical history, an earlier biopsy, or a legend


@dataclass(frozen=True)
class Mention:
    """Where a term is named. Cues inside it are the term's own words, unless they are in one of its gaps."""

    matcher: Matcher
    start: int
    end: int
    gaps: tuple[tuple[int, int], ...] = ()

    def holds(self, other: "Mention") -> bool:
        return self.start <= other.start and other.end <= self.end


def mentions_in(text: str, matchers: list[Matcher], cues: Cues) -> list[Mention]:
    """Return the mentions in a folded sentence, in order."""
    has_prefix = cues.regex("<prefix>[ -]$")
    found = [
        Mention(matcher, *match.span(), tuple(span for span in match.regs[1:] if span[0] < span[1]))
        for matcher in matchers
        for match in matcher.matches(text)
        if not (matcher.spelling and has_prefix.search(text, max(0, match.start() - 10), match.start()))
    ]
    kept = [mention for mention in found if not any(_displaces(other, mention) for other in found)]
    distinct = {(mention.start, mention.end, mention.matcher.term): mention for mention in reversed(kept)}
    return [distinct[key] for key in sorted(distinct)]


def masked(text: str, mentions: list[Mention]) -> str:
    for mention in mentions:
        text = text[: mention.start] + MASK * (mention.end - mention.start) + text[mention.end :]
    return text


def _displaces(other: Mention, mention: Mention) -> bool:
    if other.end <= mention.start or mention.end <= other.start or other is mention:
        return False
    own, rival = mention.matcher, other.matcher
    if own.near_miss:
        return rival.term == own.term and not rival.near_miss
    if not (own.spelling and other.holds(mention)):
        return False
    if mention.holds(other):
        return own.reworded and not rival.reworded
    # The longest spelling wins: "non-small cell carcinoma" is no mention of "small cell carcinoma". But the
    # words in a gap or a list are not the longer one's: "invasive mucinous carcinoma" names two terms.
    spans_other_words = rival.reworded or bool(rival.spelling and re.search(r"\.\.\.|…", rival.spelling))
    return rival.term == own.term or not spans_other_words
