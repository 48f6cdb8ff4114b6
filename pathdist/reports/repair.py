"""The first stage: mending the words that scanning or a PDF has joined, broken or misread."""

import operator
import re
import unicodedata
from collections.abc import Iterable, Mapping
from itertools import filterfalse

from pathdist.reports.cues import Cues
from pathdist.reports.text import WORD, WORD_END, WORD_START, fold

# Shorter words are too often one letter from another real word.
MISREAD_FROM_LETTERS = 7
MISSPELT_FROM_LETTERS = 10
_LONGEST_WORD = 40
_WORDS_REMEMBERED = 2**17
_DECISIVE = ("negation", "negation after", "yes", "no", "unanswered", "verb", "degree", "and", "or", "with")
# These start real words with the opposite meaning: "inactive", "atypical".
_PREFIXES = frozenset({"a", "an", "in", "n", "y", "na", "neg", "be", "out"})

_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\ufeff]")
_LIGATURE = re.compile("[\ufb00-\ufb06]")
# The last are how Excel, HL7 and web pages leave them in an export.
_LINE_BREAKS = (
    "\r\n",
    *"\r\v\f\x85\u2028\u2029",
    "_x000D_\n",
    "_x000D_",
    "\\.br\\",
    "<br>",
    "<br/>",
    "<br />",
)
_HYPHENATED = re.compile(r"-(?<=[a-zA-Z]-) *\n *(?!(?i:and|n?or)\b)(?=([a-z])|[A-Z])")
_LINES_RUN_TOGETHER = re.compile(r"[A-Z](?<=[a-z]{4}[A-Z])(?=[a-z]{2}|o\b)")
_LOOK_ALIKE = str.maketrans("lc", "ie")
_NOT_LETTERS = bytes(code if WORD.match(chr(code)) else ord(" ") for code in range(256))
_BEYOND_LATIN_1 = re.compile(r"[\u0100-\u1eff]")


class Lexicon:
    """The words that matter to a reading: those of the terms' spellings, and of the cues that decide."""

    def __init__(self, term_words: Iterable[str], cues: Cues) -> None:
        self._cue_words = cues.words(*_DECISIVE)
        self._term_words = frozenset(term_words) | cues.words("same word")
        self.words = self._cue_words | self._term_words
        self._known = self.words | cues.words("hedge", "stop", "not a cue", "hearsay", "preposition")
        pieces = (self._cue_words - _PREFIXES) | {word for word in self._term_words if len(word) > 3}
        self._pieces = pieces - cues.words("prefix")
        self._looks = {_look(word): word for word in sorted(self.words) if len(word) >= MISREAD_FROM_LETTERS}
        denials = cues.words("without", "no") - cues.words("seen")
        self._denials = sorted(word for word in denials if len(word) >= MISREAD_FROM_LETTERS)
        self._long = {word for word in self.words | cues.words("hedge") if len(word) >= MISSPELT_FROM_LETTERS}
        self._shortened = {
            _look(short): word for word in sorted(self._long) for short in _less_a_letter(word)
        }
        self._shortened |= {_look(short): word for word in self._denials for short in _less_a_letter(word)}
        self._sound: set[str] = set()

    def mended(self, words: Iterable[str]) -> dict[str, str]:
        """Return what each of the ``words`` that need mending was meant to be."""
        if len(self._sound) > _WORDS_REMEMBERED:
            self._sound = set()
        meant = {word: self._mended(word) for word in set(filterfalse(self._sound.__contains__, words))}
        self._sound.update(word for word in meant if not meant[word])
        return {word: meant[word] for word in meant if meant[word]}

    def _mended(self, word: str) -> str:
        """Return what a word was meant to be, or nothing if it needs no mending or cannot be mended."""
        if word in self._known or not 4 < len(word) <= _LONGEST_WORD or word.removesuffix("s") in self._known:
            return ""
        pieces = self._split(word, most=3)
        if not self._cue_words.isdisjoint(pieces):
            return " ".join(pieces)
        for denial in self._denials:  # to miss one of these would turn a report's meaning round
            if len(denial) == len(word) and sum(map(operator.ne, denial, word)) == 1:
                return denial
        longer = self._long.intersection(_less_a_letter(word)) if len(word) > MISSPELT_FROM_LETTERS else ()
        return self._looks.get(look := _look(word)) or self._shortened.get(look) or min(longer, default="")

    def _split(self, word: str, most: int) -> list[str]:
        if word in self._pieces:
            return [word]
        for cut in range(len(word) - 2, 1, -1) if most > 1 else ():
            if word[:cut] in self._pieces and (rest := self._split(word[cut:], most - 1)):
                return [word[:cut], *rest]
        return []

    def broken(self, words: list[str]) -> set[tuple[str, str]]:
        """Return the neighbours among ``words`` that are the two halves of one."""
        wholes = self.words.intersection(map(operator.add, words, words[1:]))
        present = set(words) if wholes else ()
        halves = ((whole[:cut], whole[cut:]) for whole in wholes for cut in range(1, len(whole)))
        return {
            (first, second)
            for first, second in halves
            if first in present and second in present and first not in self._known and first not in _PREFIXES
        }


def repaired(report: str, lexicon: Lexicon) -> tuple[str, dict[str, str], list[str]]:
    """Return the report with its spaces put right, its misread words with their readings, and all its words.

    Misread words stay in the text, so that evidence shows what the report really says.
    """
    report = with_plain_lines(report)
    report = _HYPHENATED.sub(lambda found: "" if found[1] else "-", report)
    report = _LINES_RUN_TOGETHER.sub(r"\n\g<0>", report)
    text = fold(report)
    words = _words(text)
    mended = lexicon.mended(words)
    respaced = {word: meant for word, meant in mended.items() if " " in meant}
    respaced |= {f"{first} {second}": first + second for first, second in lexicon.broken(words)}
    misread = {word: meant for word, meant in mended.items() if " " not in meant}
    return _respaced(report, text, respaced), misread, words


def with_plain_lines(report: str) -> str:
    """Drop invisible characters, and spell ligatures and line breaks in one way."""
    if not report.isascii():
        report = _INVISIBLE.sub("", report)
        report = _LIGATURE.sub(lambda found: unicodedata.normalize("NFKC", found[0]), report)
    report = report.replace("&nbsp;", " ")
    for line_break in _LINE_BREAKS:
        report = report.replace(line_break, "\n")
    return report


def _words(text: str) -> list[str]:
    if not text.isascii() and _BEYOND_LATIN_1.search(text):
        return WORD.findall(text)
    return text.encode("latin-1", "replace").translate(_NOT_LETTERS).decode("latin-1").split()  # much quicker


def corrected(text: str, misread: Mapping[str, str]) -> str:
    """Put the readings of misread words into folded text."""
    return WORD.sub(lambda found: misread.get(found[0], found[0]), text)


_WORD_OR_TWO = re.compile(rf"{WORD_START}({WORD.pattern})(?=( {WORD.pattern}{WORD_END})?)")


def _respaced(report: str, text: str, meant: Mapping[str, str]) -> str:
    """Move the spaces of ``report``, whose folded form is ``text``, and keep its letters."""
    # A few are quickest to look for one by one; many would make the time grow faster than the length.
    if len(meant) > 50:
        starts = [found.start() for found in _WORD_OR_TWO.finditer(text)]
    else:
        starts = sorted({start for wrong in meant for start in _occurrences(text, wrong)})
    pieces, done = [], 0
    for start in starts:
        if start >= done and (found := _WORD_OR_TWO.match(text, start)):
            wrong = next((each for each in (found[1] + (found[2] or ""), found[1]) if each in meant), "")
            if wrong:
                letters = iter(report[start : start + len(wrong)].replace(" ", ""))
                pieces += [report[done:start], *(" " if c == " " else next(letters) for c in meant[wrong])]
                done = start + len(wrong)
    return "".join([*pieces, report[done:]])


def _occurrences(text: str, word: str) -> Iterable[int]:
    start = -1
    while (start := text.find(word, start + 1)) >= 0:
        yield start


def _look(word: str) -> str:
    """Return what is the same for words that a scanner confuses."""
    return word.replace("rn", "m").translate(_LOOK_ALIKE)


def _less_a_letter(word: str) -> list[str]:
    """The ends stay, as they carry the meaning: "(a)vascular"."""
    return [word[:index] + word[index + 1 :] for index in range(2, len(word) - 1)]
