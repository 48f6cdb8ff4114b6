"""From a spelling to the patterns that find it: as it is written, and as reports reword it."""

import functools
import re
import unicodedata
from collections.abc import Iterable, Sequence

from pathdist.reports.cues import Cues
from pathdist.reports.phrases import pattern_of
from pathdist.reports.text import HAN, HAN_CHARACTER, WORD, WORD_CHARACTER, WORD_END, WORD_START, fold

MAX_OPEN_WILDCARDS = 3

_PIECE = re.compile(rf"\.\.\.|\*|[{HAN}]|{WORD_CHARACTER}+|[^\s_-]")
_GAP = rf"((?:[\s-]+{WORD_CHARACTER}+){{0,4}}?[\s-]+|[{HAN}]{{0,8}}?)"
_SPACE = r"[\s_-]*+"
_ASIDE = r"(?: ?\([^()\n]{1,30}\))?"
# A gap, or a * that more of its word follows, matches in many ways, and each multiplies the others' ways.
_OPEN_WILDCARD = re.compile(rf"\.\.\.|\*(?={WORD_CHARACTER})")


def spelling_problem(spelling: str) -> str:
    """Return why a spelling cannot be looked for, or nothing if it can."""
    if not re.search(r"[^\W_]", spelling):
        return f"{spelling!r} has no letter or digit to look for"
    if len(_OPEN_WILDCARD.findall(unicodedata.normalize("NFKC", spelling))) > MAX_OPEN_WILDCARDS:
        return f"{spelling!r} has more than {MAX_OPEN_WILDCARDS} of '...' and '*' within a word; shorten it"
    return ""


def plain(spelling: str) -> str:
    return re.sub(r"\*+", "*", fold(unicodedata.normalize("NFKC", spelling)).strip())


def as_written(spelling: str) -> tuple[list[str], str]:
    """Return the stems that every match holds, and the pattern. Its only groups are the spelling's gaps."""
    text = plain(spelling)
    pieces: list[str] = []
    regex = ""
    for found in _PIECE.finditer(text):
        if found[0] == "...":
            regex += _GAP
        elif found[0] == "*":
            regex += WORD_CHARACTER + ("{0,30}" if _OPEN_WILDCARD.match(text, found.start()) else "*+")
        else:
            regex += (_SPACE if pieces and pieces[-1] != "..." else "") + re.escape(found[0])
            regex += "?" * (found[0] in ",." and found.end() < len(text))
        pieces.append(found[0])
    last = pieces[-1]
    if _takes_plural(last):
        regex = regex.removesuffix(last) + _with_plural(last)
    if text.endswith("-"):  # as in HER2-
        regex += "-"
    start = "" if HAN_CHARACTER.match(text) else WORD_START
    end = "" if HAN_CHARACTER.match(last) else WORD_END
    return _stems(piece for piece in pieces if piece.isalnum()), start + regex + end


def reworded(spelling: str, cues: Cues) -> tuple[list[str], str] | None:
    """Return the stems and pattern of the rewordings of a spelling of several plain words, if it is one.

    "High-grade dysplasia" is also found with a word of the same meaning, with a filler, sharing its last
    words ("high- and low-grade dysplasia") and turned round ("dysplasia, high grade").
    """
    words = re.split(r"[\s_-]+", plain(spelling))
    groups = {word: row for row in cues.rows("same word") for word in row}
    fixed = [word for word in words if word not in groups]
    if not (1 < len(words) <= 5 and fixed and all(map(WORD.fullmatch, words))):
        return None
    each = [f"(?:{'|'.join(map(_with_plural, groups.get(word, [word])))})" for word in words]
    filler = f"(?:[ -]{_any_of(cues, 'filler')}){{0,2}}"
    conjunction = _any_of(cues, "and", "or")
    other = rf"(?!{_any_of(cues, 'verb', 'with', 'without', 'and', 'or', 'stop', 'preposition')})[^\W\d_]+"
    others = rf"(?:, {other}){{0,2}}(?:,? {conjunction} | ?[/&] ?){other}(?:[ -]{other})??"
    rest = "".join(rf"(?:-?{filler}{_ASIDE}(?:{others}{filler}{_ASIDE})?){_SPACE}{word}" for word in each[1:])
    forms = [each[0] + rest]
    ends = rf"{WORD_END}(?![ -](?={other}))"
    for head in range(1, len(words)):
        front, back = _joined(each[:head]), _joined(each[head:])
        forms.append(rf"{back} ?[,:(-] ?{front}{filler}{ends}")
    among = rf"(?:{other} {conjunction} )?(?:{_any_of(cues, 'filler')} )?"
    forms.append(rf"{each[-1]}\s(?:of|into)\s(?:the\s)?{among}{_joined(each[:-1])}(?:e?s)?{filler}{ends}")
    return _stems(fixed), f"{WORD_START}(?:{'|'.join(forms)}){WORD_END}"


@functools.lru_cache(maxsize=64)
def _any_of(cues: Cues, *kinds: str) -> str:
    """A spaced language's cues. Each rewording repeats them, and exact word edges are slow to compile."""
    phrases = (phrase for kind in kinds for phrase in cues.phrases(kind) if not HAN_CHARACTER.match(phrase))
    return pattern_of(phrases, edge=r"\b")


def _stems(words: Iterable[str]) -> list[str]:
    """The longest comes first, as it is likely to be the rarest."""
    return [word.removesuffix("y") or word for word in sorted(words, key=len, reverse=True)]


def _joined(words: Sequence[str]) -> str:
    return _SPACE.join(words)


def _takes_plural(word: str) -> bool:
    return word.isascii() and word.isalpha() and len(word) > 2


def _with_plural(word: str) -> str:
    if not _takes_plural(word):
        return re.escape(word)
    return word[:-1] + "(?:y|ies|ys)" if word.endswith("y") else word + "(?:e?s)?"
