"""Whether a text is in a language whose negations are known."""

import functools
import re
import unicodedata
from collections.abc import Sequence

from pathdist.reports.cues import KINDS, Cues, table_rows
from pathdist.reports.text import HAN_CHARACTER, WORD

# So many words with no English one among them are not English, though the table may lack their language.
WORDS_TO_JUDGE_BY = 12
OTHER_SCRIPT_SHARE = 0.1

_OTHER_LANGUAGES = {language: frozenset(words.split()) for language, words in table_rows("other_languages")}
_ACCENTED = re.compile(r"[\xdf-\xff\u0100-\u024f]")
_BEYOND_LATIN = re.compile(r"[\u0370-\u1dff\u3040-\ud7af]")
# Single letters do not count: Greek ones name stains in any language.
_OTHER_SCRIPT = re.compile(r"[\u0370-\u1dff\u3040-\u30ff\uac00-\ud7af]{2,}")


def is_known(text: str, words: Sequence[str], cues: Cues) -> bool:
    """Judge folded ``text`` by its script, and by the common words of each language among its ``words``."""
    known, foreign, scripts = _markers(cues)
    distinct = set(words)
    if not text.isascii() and _BEYOND_LATIN.search(text):
        others = sum(len(run) for run in _OTHER_SCRIPT.findall(text) if _script(run[0]) not in scripts)
        han = len(HAN_CHARACTER.findall(text))
        if others > OTHER_SCRIPT_SHARE * (han + sum(map(len, words))):
            return False
        if han > len(words):
            return True
    foreign_words = distinct & foreign
    # English has accents only in names, such as Sjögren's, and a user's own language may have any.
    if not (text.isascii() or cues.own):
        foreign_words |= set(filter(_ACCENTED.search, distinct))
    if foreign_words:
        return len(foreign_words) <= len(distinct & known)
    return len(distinct) < WORDS_TO_JUDGE_BY or bool(cues.own) or not distinct.isdisjoint(_english(cues))


def has_foreign_words(words: Sequence[str], cues: Cues) -> bool:
    return not _markers(cues)[1].isdisjoint(words)


@functools.lru_cache(maxsize=8)
def _markers(cues: Cues) -> tuple[frozenset[str], frozenset[str], frozenset[str]]:
    """Return the words of known languages and of others, and the scripts that a user's negations add."""
    own = " ".join(phrase for kind, row in cues.own if kind.startswith("negation") for phrase in row)
    negations = set(WORD.findall(own))
    taught = [words for words in _OTHER_LANGUAGES.values() if not negations.isdisjoint(words)]
    known = cues.words("common word").union(negations, *taught)
    scripts = {_script(letter) for word in negations for letter in word}
    return known, frozenset().union(*_OTHER_LANGUAGES.values()) - known, frozenset(scripts)


@functools.lru_cache(maxsize=8)
def _english(cues: Cues) -> frozenset[str]:
    return frozenset(word for word in cues.words(*KINDS) if len(word) > 3) | cues.words("common word")


def _script(letter: str) -> str:
    return unicodedata.name(letter, "?").split()[0].split("-")[0].replace("KATAKANA", "HIRAGANA")
