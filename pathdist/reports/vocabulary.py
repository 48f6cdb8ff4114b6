"""The terms that images are annotated with, and the ways that people write them."""

import difflib
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from pathdist.errors import RefusedError
from pathdist.settings import Checked

HAN = "\u3400-\u9fff"
# Chinese has no spaces between words, so only other letters can run on into a word.
WORD_START = rf"(?<![^\W_{HAN}])"
WORD_END = rf"(?![^\W_{HAN}])"

# The traditional characters that the skin terms and the cues use.
_TRADITIONAL = (
    "過層顆見膿腫細潤變縮間樣顯無沒與發現確慮陰質頭狀團輕區彌廣規則圍積減傾懷難斷評緣餘邊診臨僅並為較"
)
_SIMPLIFIED = (
    "过层颗见脓肿细润变缩间样显无没与发现确虑阴质头状团轻区弥广规则围积减倾怀难断评缘余边诊临仅并为较"
)
_SAME_LENGTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_SAME_LENGTH |= str.maketrans("‐‑‒–—−‘’【】İ" + _TRADITIONAL, "------''()i" + _SIMPLIFIED)
_LIST_SEPARATOR = re.compile(r"[;；|\n]")
_LOOSE_SEPARATOR = re.compile(r"[,，、]")
_SPELLING_PIECE = re.compile(rf"\.\.\.|\*|[{HAN}]|[^\W_{HAN}]+|[^\s_-]")
_GAP = rf"((?:[\s-]+[^\W{HAN}]+){{0,4}}?[\s-]+|[{HAN}]{{0,8}}?)"
_WORD_REST = rf"[^\W_{HAN}]"
# A gap, or a * that more of its word follows, matches in many ways, and each multiplies the others' ways.
_OPEN_WILDCARD = re.compile(rf"\.\.\.|\*(?={_WORD_REST})")
MAX_OPEN_WILDCARDS = 3


@dataclass(frozen=True)
class Term(Checked):
    """A finding, and the ways that people write it.

    Parameters
    ----------
    name
        What results call it. It is a spelling too.
    spellings
        Case, hyphens and a plural do not matter. ``*`` ends a word in any way, and ``...`` stands for a few
        words.
    stems
        The patterns and near misses are tried only where one of these occurs.
    patterns
        Regular expressions for lower-case text, which take the place of the name and the spellings. A
        negation or a hedge inside a match counts only within a capturing group.
    near_misses
        Regular expressions that make the term uncertain.

    Examples
    --------
    >>> from pathdist.reports import find_terms
    >>> vocabulary = Vocabulary([Term("H. pylori", ["helicobacter*"])])
    >>> find_terms("No Helicobacter organisms.", vocabulary)[0].status
    'negated'
    """

    name: str
    spellings: tuple[str, ...] = ()
    stems: tuple[str, ...] = ()
    patterns: tuple[str, ...] = ()
    near_misses: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Matcher:
    """One compiled way to find a term. Only text that holds one of the ``stems`` can match."""

    term: int
    stems: tuple[str, ...]
    regex: re.Pattern[str]
    near_miss: bool = False
    literal: bool = False


class Index:
    """Matchers by stem: a search for a substring is many times quicker than one for a pattern."""

    def __init__(self, matchers: Iterable[Matcher]) -> None:
        self._by_stem: dict[str, list[Matcher]] = {}
        for matcher in matchers:
            for stem in matcher.stems:
                self._by_stem.setdefault(stem, []).append(matcher)

    def candidates(self, text: str) -> Iterable[Matcher]:
        stems = filter(text.__contains__, self._by_stem)
        return dict.fromkeys(matcher for stem in stems for matcher in self._by_stem[stem])


@dataclass(frozen=True)
class Vocabulary(Checked):
    """The terms that images are annotated with.

    Parameters
    ----------
    entries
        Each a `Term` with a name of its own, in the order that results list them.

    Attributes
    ----------
    terms
        Their names.

    Examples
    --------
    >>> Vocabulary([Term("adenoma"), Term("polyp", ["息肉"])]).named("息肉")
    ('polyp',)
    """

    entries: tuple[Term, ...]

    def __post_init__(self) -> None:
        super().__post_init__()
        seen: set[str] = set()
        for name in self.terms:
            if not spelling_key(name):
                raise RefusedError(f"a term needs a name, got {name!r}")
            if spelling_key(name) in seen:
                raise RefusedError(f"the term {name!r} is in the vocabulary twice")
            seen.add(spelling_key(name))

    @property
    def terms(self) -> tuple[str, ...]:
        """The names of the terms."""
        return tuple(entry.name for entry in self.entries)

    @cached_property
    def matchers(self) -> tuple[Matcher, ...]:
        """Every pattern and spelling, compiled."""
        matchers = []
        for index, entry in enumerate(self.entries):
            for near_miss, patterns in ((False, entry.patterns), (True, entry.near_misses)):
                for in_ascii in (True, False):
                    stems = tuple(stem for stem in entry.stems if stem.isascii() == in_ascii)
                    if chosen := "|".join(pattern for pattern in patterns if pattern.isascii() == in_ascii):
                        regex = f"{WORD_START}(?:{chosen}){WORD_END}" if in_ascii else chosen
                        matchers.append(Matcher(index, stems, re.compile(regex), near_miss))
            if not entry.patterns:
                matchers += [_literal(index, spelling) for spelling in (entry.name, *entry.spellings)]
        return tuple(matchers)

    @cached_property
    def index(self) -> Index:
        return Index(self.matchers)

    def named(self, text: str) -> tuple[str, ...]:
        """Look up a label.

        Parameters
        ----------
        text
            A name or a spelling, as a whole.

        Returns
        -------
        tuple of str
            The terms that it stands for; none if it is unknown.
        """
        if text not in self._named:
            names = [name for name in self.terms if spelling_key(name) == spelling_key(text)]
            matchers = (matcher for matcher in self.matchers if not matcher.near_miss)
            found = (m.term for m in matchers if (whole := m.regex.fullmatch(fold(text))) and _plain(whole))
            self._named[text] = tuple(names or dict.fromkeys(self.terms[index] for index in found))
        return self._named[text]

    @cached_property
    def _named(self) -> dict[str, tuple[str, ...]]:
        return {}


def parse_labels(cell: str, vocabulary: Vocabulary | None = None) -> list[str]:
    """Return the terms in a ``labels`` cell, each once, in the cell's order.

    Terms are separated by ``;``. With a vocabulary, spellings become its names, commas separate too, and
    anything that it does not know raises `RefusedError`. Without one, terms come back as written.

    >>> parse_labels("Adenoma；polyp ; adenoma;")
    ['Adenoma', 'polyp']
    """
    labels = [label for written in _LIST_SEPARATOR.split(cell) if (label := " ".join(written.split()))]
    if vocabulary is None:
        first: dict[str, str] = {}
        for label in labels:
            first.setdefault(spelling_key(label), label)
        return list(first.values())
    terms: list[str] = []
    unknown = []
    for label in labels:
        names = [label] if vocabulary.named(label) else _LOOSE_SEPARATOR.split(label)
        for written in filter(None, map(str.strip, names)):
            terms += vocabulary.named(written)
            if not vocabulary.named(written):
                nearest = difflib.get_close_matches(written.lower(), vocabulary.terms, n=1)
                unknown.append(f"{written!r}" + "".join(f" (did you mean {name!r}?)" for name in nearest))
    if unknown:
        raise RefusedError(f"not in the vocabulary: {', '.join(unknown)}")
    return list(dict.fromkeys(terms))


def spelling_key(text: str) -> str:
    """Return what is the same for spellings that differ only in case, width, spacing or inner hyphens."""
    text = unicodedata.normalize("NFKC", text).translate(_SAME_LENGTH).casefold()
    return re.sub(r"\s+|(?<=[^\W\d])[-_](?=\w)", "", text)


def spelling_problem(spelling: str) -> str:
    """Return why a spelling cannot be looked for, or nothing if it can."""
    if not re.search(r"[^\W_]", spelling):
        return f"{spelling!r} has no letter or digit to look for"
    if len(_OPEN_WILDCARD.findall(unicodedata.normalize("NFKC", spelling))) > MAX_OPEN_WILDCARDS:
        return f"{spelling!r} has more than {MAX_OPEN_WILDCARDS} of '...' and '*' within a word; shorten it"
    return ""


def fold(text: str) -> str:
    """Lower the case and narrow full-width forms, keeping every character at its index."""
    return (text if text.isascii() else text.translate(_SAME_LENGTH)).lower()


def _plain(match: re.Match[str]) -> bool:
    """A label has no words in a pattern's gaps, where ``granular layer not thickened`` has its ``not``."""
    return not any(gap.strip(" -") for gap in match.groups(""))


def _literal(term: int, spelling: str) -> Matcher:
    if problem := spelling_problem(spelling):
        raise RefusedError(f"the spelling {problem}")
    text = re.sub(r"\*+", "*", fold(unicodedata.normalize("NFKC", spelling)).strip())
    pieces: list[str] = []
    regex = ""
    for found in _SPELLING_PIECE.finditer(text):
        if found[0] == "...":
            regex += _GAP
        elif found[0] == "*":
            regex += _WORD_REST + ("{0,30}" if _OPEN_WILDCARD.match(text, found.start()) else "*+")
        else:
            regex += (r"[\s_-]*+" if pieces and pieces[-1] != "..." else "") + re.escape(found[0])
        pieces.append(found[0])
    last = pieces[-1]
    stem = max((piece for piece in pieces if piece not in ("...", "*")), key=len)
    if last.isascii() and last.isalpha() and len(last) > 2:
        regex = regex[:-1] + "(?:y|ies|ys)" if last.endswith("y") else regex + "(?:e?s)?"
        stem = stem.removesuffix("y")
    if text.endswith("-"):  # as in HER2-
        regex += "-"
    start = "" if re.match(f"[{HAN}]", text) else WORD_START
    end = "" if re.match(f"[{HAN}]", last) else WORD_END
    return Matcher(term, (stem,), re.compile(start + regex + end), literal=True)
