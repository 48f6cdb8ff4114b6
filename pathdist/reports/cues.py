"""The words that the stages look for: the tables beside this file, and a user's own, compiled."""

import csv
import functools
import re
from collections import defaultdict
from collections.abc import Iterator
from importlib import resources

from pathdist.errors import RefusedError
from pathdist.reports.phrases import END, pattern_of, wordings
from pathdist.reports.text import WORD, fold

CueRows = tuple[tuple[str, tuple[str, ...]], ...]
"""Rows of a cue table, each a kind and its phrases."""

LANGUAGES = ("english", "chinese")
SECTIONS = (
    "diagnosis", "microscopy", "synoptic", "comment", "addendum", "history", "gross", "frozen section",
    "specimen",
)  # fmt: skip


def table_rows(name: str) -> Iterator[list[str]]:
    """Yield the rows of a built-in table, without its header."""
    text = resources.files("pathdist.reports").joinpath(f"tables/{name}.csv").read_text("utf-8")
    return csv.reader(text.splitlines()[1:])


BUILT_IN: CueRows = tuple(
    (kind, tuple(cell.split(";"))) for language in LANGUAGES for kind, cell in table_rows(language)
)
KINDS = tuple(dict.fromkeys(kind for kind, _ in BUILT_IN))


class Cues:
    """Every language's cues at once, as reports mix them. Patterns are for folded text."""

    def __init__(self, own: CueRows = ()) -> None:
        self.own = tuple((kind, tuple(map(fold, phrases))) for kind, phrases in own)
        self._rows: dict[str, list[tuple[str, ...]]] = defaultdict(list)
        for kind, phrases in (*BUILT_IN, *self.own):
            self._rows[kind].append(phrases)
        self.phrases = functools.cache(self._phrases)
        self.pattern = functools.cache(self._pattern)
        self.regex = functools.cache(self._regex)
        self.words = functools.cache(self._words)

    def rows(self, kind: str) -> list[tuple[str, ...]]:
        return self._rows[kind]

    def _phrases(self, kind: str, within: tuple[str, ...] = ()) -> tuple[str, ...]:
        if kind not in KINDS:
            raise RefusedError(f"{kind!r} is no kind of cue; choose from {', '.join(KINDS)}")
        if kind in within:
            raise RefusedError(f"the cues of the kind {kind!r} are defined by themselves")
        cues_of = functools.partial(self.phrases, within=(*within, kind))
        return tuple(each for row in self._rows[kind] for phrase in row for each in wordings(phrase, cues_of))

    def _pattern(self, *kinds: str) -> str:
        """Match the longest cue of any of the ``kinds``."""
        next_word = pattern_of(self.phrases("after a clause"))
        clause_end = rf"(?= *(?:$|[.,;)\n/|。]|{next_word})|(?<![\0-\x7f])(?: |:$))"
        return pattern_of((phrase for kind in kinds for phrase in self.phrases(kind)), clause_end)

    def _regex(self, template: str) -> re.Pattern[str]:
        """Compile a regular expression in which ``<kind>`` or ``<kind|kind>`` stands for those cues."""
        return re.compile(re.sub(r"(?<!\?P)<([a-z |]+)>", lambda k: self.pattern(*k[1].split("|")), template))

    def _words(self, *kinds: str) -> frozenset[str]:
        """Return the whole words in the cues of the ``kinds``."""
        words = {
            word for kind in kinds for phrase in self.phrases(kind) for word in phrase.rstrip(END).split()
        }
        return frozenset(filter(WORD.fullmatch, words))

    def find(self, kinds: tuple[str, ...], text: str) -> list[tuple[str, re.Match[str]]]:
        """Return each cue in ``text`` with its kind. The longest wins, and then the kind named first."""
        found: list[tuple[str, re.Match[str]]] = []
        any_kind, position = self.regex(f"<{'|'.join(kinds)}>"), 0
        while cue := any_kind.search(text, position):
            own = [
                (kind, match) for kind in kinds if (match := self.regex(f"<{kind}>").match(text, cue.start()))
            ]
            found.append(max(own, key=lambda each: each[1].end()))
            position = found[-1][1].end()
        return found


@functools.lru_cache(maxsize=8)
def cues_with(own: CueRows = ()) -> Cues:
    return Cues(own)


def cue_problem(kind: str, phrases: tuple[str, ...]) -> str:
    """Return why a row of cues cannot be used, or nothing if it can."""
    if not phrases:
        return f"the cue {kind!r} has no spellings"
    for phrase in phrases:
        if not re.search(r"[^\W_]", phrase) or len(re.findall(r"[*#]", phrase)) > 2 or len(phrase) > 200:
            return f"the cue {phrase!r} needs a letter, at most two of * and #, and at most 200 characters"
    try:
        Cues(((kind, phrases),)).phrases(kind)
    except RefusedError as error:
        return str(error)
    return ""
