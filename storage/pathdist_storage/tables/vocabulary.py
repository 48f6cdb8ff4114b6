"""A vocabulary by name, or a user's own terms, spellings and cues from a table."""

import os
from collections.abc import Mapping
from pathlib import Path

from pathdist.errors import RefusedError
from pathdist.reports import SKIN_VOCABULARY, Term, Vocabulary, VocabularyWithCues
from pathdist.reports.cues import cue_problem
from pathdist.reports.spellings import spelling_problem
from pathdist.reports.vocabulary import parse_labels, spelling_key
from pathdist_storage.sources.locations import StrPath
from pathdist_storage.tables.table import Row, Table, read_table

BUILT_IN = Path(__file__).with_name("vocabularies")
NAMES = ("skin", *sorted(file.stem for file in BUILT_IN.glob("*.csv")))

_SPELLING_COLUMNS = ("spellings", "spelling", "synonyms", "synonym", "aliases", "alias")


def read_vocabulary(path: StrPath, rename: Mapping[str, str] | None = None) -> Vocabulary:
    """Read ``term,spellings``: spellings are separated by ``;``, and a term may take several rows.

    ``path`` may be one of the `NAMES` instead, unless a file is called so. A term that is one of the skin
    terms, and is given no spellings, keeps the built-in ones. A row with a ``cue`` adds its spellings to the
    cues of that kind, and one with an ``include`` takes the terms of the vocabulary of that name.
    """
    if not Path(path).is_file():
        if (name := os.fspath(path).lower()) in NAMES:
            return _built_in(name)
        if name.isalpha():
            raise RefusedError(f"{path}: there is no such file or vocabulary; choose from {', '.join(NAMES)}")
    table = read_table(path, required=["term"], known=[*_SPELLING_COLUMNS, "cue", "include"], rename=rename)
    included: dict[str, Term] = {}
    terms: dict[str, tuple[str, list[str]]] = {}
    cues = []
    for row in table.rows:
        name = " ".join(row["term"].split())
        if sum(map(bool, (name, row["cue"], row["include"]))) > 1:
            table.problem(row, "fill in only one of term, cue and include")
        elif row["cue"]:
            cues.append(_cues(table, row))
        elif row["include"].lower() in NAMES:
            included |= {spelling_key(term.name): term for term in _built_in(row["include"].lower()).entries}
        elif row["include"]:
            table.problem(row, f"there is no vocabulary {row['include']!r}; choose from {', '.join(NAMES)}")
        else:
            terms.setdefault(spelling_key(name), (name, []))[1].extend(_spellings(table, row, name))
    table.check()
    for key, (name, spellings) in terms.items():
        included[key] = _term(name, [*included.get(key, Term(name)).spellings, *spellings])
    if not (entries := tuple(included.values())):
        raise RefusedError(f"{table.path}: there are no terms under the header")
    return VocabularyWithCues(entries, tuple(cues)) if cues else Vocabulary(entries)


def _built_in(name: str) -> Vocabulary:
    return SKIN_VOCABULARY if name == "skin" else read_vocabulary(BUILT_IN / f"{name}.csv")


def _spellings(table: Table, row: Row, name: str) -> list[str]:
    spellings = [spelling for column in _SPELLING_COLUMNS for spelling in parse_labels(row[column])]
    if not name:
        table.problem(row, "term is empty")
    elif parse_labels(name) != [name]:
        table.problem(row, f"the term {name!r} holds a separator; put its other names under 'spellings'")
    for spelling in filter(None, [name, *spellings]):
        if problem := spelling_problem(spelling):
            table.problem(row, problem)
    return spellings


def _cues(table: Table, row: Row) -> tuple[str, tuple[str, ...]]:
    kind = " ".join(row["cue"].lower().replace("_", " ").split())
    cells = ";".join(row[column] for column in _SPELLING_COLUMNS).replace("；", ";").replace("\n", ";")
    phrases = tuple(filter(None, map(str.strip, cells.split(";"))))
    if problem := cue_problem(kind, phrases):
        table.problem(row, problem)
    return kind, phrases


def _term(name: str, spellings: list[str]) -> Term:
    for skin in SKIN_VOCABULARY.entries:
        if not spellings and spelling_key(skin.name) == spelling_key(name):
            return Term(name, (), skin.stems, skin.patterns, skin.near_misses)
    return Term(name, tuple(dict.fromkeys(spellings)))
