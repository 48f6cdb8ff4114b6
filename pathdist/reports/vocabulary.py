"""The terms that images are annotated with, and the ways that people write them."""

import difflib
import re
from collections.abc import Iterable
from dataclasses import dataclass, fields
from functools import cached_property, lru_cache

from pathdist.errors import RefusedError
from pathdist.reports import spellings
from pathdist.reports.cues import CueRows, Cues, cue_problem, cues_with
from pathdist.reports.repair import Lexicon
from pathdist.reports.text import WORD, WORD_END, WORD_START, fold
from pathdist.reports.text import spelling_key as spelling_key
from pathdist.settings import Checked

_REACH = 40  # how far a spelling runs on to other lines, in characters
_LIST_SEPARATOR = re.compile(r"[;；|\n]")
_LOOSE_SEPARATOR = re.compile(r"[,，、]")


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
    """One way to find a term. Only text that holds one of the ``stems`` can match."""

    term: int
    stems: tuple[str, ...]
    pattern: str
    near_miss: bool = False
    spelling: str = ""
    """Empty for a term's own patterns."""
    reworded: bool = False
    also_needs: tuple[str, ...] = ()

    @cached_property
    def regex(self) -> re.Pattern[str]:
        return re.compile(self.pattern)

    def matches(self, text: str) -> Iterable[re.Match[str]]:
        """Search only near the stem, as a form may be one long sentence."""
        if not self.spelling:
            return self.regex.finditer(text)
        start = text.rfind("\n", 0, max(0, text.find(self.stems[0]) - _REACH))
        end = text.find("\n", text.rfind(self.stems[0]) + _REACH)
        return self.regex.finditer(text, start + 1, end if end > 0 else len(text))


class Index:
    """What finds a vocabulary's terms. A search for a stem is many times quicker than one for a pattern."""

    def __init__(self, matchers: Iterable[Matcher], cues: Cues) -> None:
        self.cues = cues
        self._by_stem: dict[str, list[Matcher]] = {}
        words: set[str] = set()
        for matcher in matchers:
            words.update(filter(WORD.fullmatch, re.split(r"[\s,-]+", spellings.plain(matcher.spelling))))
            for stem in matcher.stems:
                self._by_stem.setdefault(stem, []).append(matcher)
        self._ascii_stems = list(filter(str.isascii, self._by_stem))
        self.lexicon = Lexicon(words, cues)

    def stems_in(self, text: str) -> list[str]:
        return list(filter(text.__contains__, self._ascii_stems if text.isascii() else self._by_stem))

    def candidates(self, text: str) -> list[Matcher]:
        matchers = dict.fromkeys(matcher for stem in self.stems_in(text) for matcher in self._by_stem[stem])
        return [matcher for matcher in matchers if all(map(text.__contains__, matcher.also_needs))]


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
        """Every pattern, spelling and rewording."""
        matchers = []
        for index, entry in enumerate(self.entries):
            for near_miss, patterns in ((False, entry.patterns), (True, entry.near_misses)):
                for in_ascii in (True, False):
                    stems = tuple(stem for stem in entry.stems if stem.isascii() == in_ascii)
                    if chosen := "|".join(pattern for pattern in patterns if pattern.isascii() == in_ascii):
                        regex = f"{WORD_START}(?:{chosen}){WORD_END}" if in_ascii else chosen
                        matchers.append(Matcher(index, stems, regex, near_miss))
            if not entry.patterns:
                for spelling in (entry.name, *entry.spellings):
                    matchers += _matchers_of(index, spelling, self.all_cues)
        return tuple(matchers)

    @cached_property
    def index(self) -> Index:
        return _index_of(self)

    def __getstate__(self) -> dict[str, object]:
        """What is compiled stays behind when a vocabulary is sent to a worker."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def all_cues(self) -> Cues:
        return cues_with()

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
            matchers = (matcher for matcher in self.matchers if not (matcher.near_miss or matcher.reworded))
            found = (m.term for m in matchers if (whole := m.regex.fullmatch(fold(text))) and _plain(whole))
            self._named[text] = tuple(names or dict.fromkeys(self.terms[index] for index in found))
        return self._named[text]

    @cached_property
    def _named(self) -> dict[str, tuple[str, ...]]:
        return {}


@dataclass(frozen=True)
class VocabularyWithCues(Vocabulary):
    """A `Vocabulary` with cues of its own, for a laboratory's headings and phrases or for another language.

    Parameters
    ----------
    entries
        Each a `Term` with a name of its own, in the order that results list them.
    cues
        Pairs of a kind of cue, such as ``negation``, and its phrases. They add to the built-in cues.

    Examples
    --------
    >>> from pathdist.reports import find_terms
    >>> spanish = VocabularyWithCues([Term("adenoma")], [("negation", ["sin", "no se observa"])])
    >>> find_terms("Mucosa de colon sin adenoma.", spanish)[0].status
    'negated'
    """

    cues: CueRows

    def __post_init__(self) -> None:
        super().__post_init__()
        for kind, phrases in self.cues:
            if problem := cue_problem(kind, phrases):
                raise RefusedError(problem)

    @property
    def all_cues(self) -> Cues:
        return cues_with(self.cues)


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


@lru_cache(maxsize=8)  # a worker is sent the same vocabulary with every batch
def _index_of(vocabulary: Vocabulary) -> Index:
    return Index(vocabulary.matchers, vocabulary.all_cues)


def _plain(match: re.Match[str]) -> bool:
    """A label has no words in a pattern's gaps, where ``granular layer not thickened`` has its ``not``."""
    return not any(gap.strip(" -") for gap in match.groups(""))


def _matchers_of(term: int, spelling: str, cues: Cues) -> list[Matcher]:
    if problem := spellings.spelling_problem(spelling):
        raise RefusedError(f"the spelling {problem}")
    matchers: list[Matcher] = []
    for form in (spellings.as_written(spelling), spellings.reworded(spelling, cues)):
        if form:
            (stem, *rest), pattern = form
            matchers.append(Matcher(term, (stem,), pattern, False, spelling, bool(matchers), tuple(rest)))
    return matchers
