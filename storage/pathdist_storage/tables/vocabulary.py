"""A user's own terms, and their spellings, from a table."""

from collections.abc import Mapping
from os import PathLike

from pathdist.errors import RefusedError
from pathdist.reports import SKIN_VOCABULARY, Term, Vocabulary
from pathdist.reports.vocabulary import parse_labels, spelling_key, spelling_problem
from pathdist_storage.tables.table import read_table

_SPELLING_COLUMNS = ("spellings", "spelling", "synonyms", "synonym", "aliases", "alias")


def read_vocabulary(path: str | PathLike[str], rename: Mapping[str, str] | None = None) -> Vocabulary:
    """Read ``term,spellings``: spellings are separated by ``;``, and a term may take several rows.

    A term that is one of the skin terms, and is given no spellings, keeps the built-in ones.
    """
    table = read_table(path, required=["term"], known=_SPELLING_COLUMNS, rename=rename)
    terms: dict[str, tuple[str, list[str]]] = {}
    for row in table.rows:
        name = " ".join(row["term"].split())
        spellings = [spelling for column in _SPELLING_COLUMNS for spelling in parse_labels(row[column])]
        if not name:
            table.problem(row, "term is empty")
        elif parse_labels(name) != [name]:
            table.problem(row, f"the term {name!r} holds a separator; put its other names under 'spellings'")
        for spelling in filter(None, [name, *spellings]):
            if problem := spelling_problem(spelling):
                table.problem(row, problem)
        terms.setdefault(spelling_key(name), (name, []))[1].extend(spellings)
    table.check()
    if not terms:
        raise RefusedError(f"{table.path}: there are no terms under the header")
    return Vocabulary(tuple(_term(name, spellings) for name, spellings in terms.values()))


def _term(name: str, spellings: list[str]) -> Term:
    for skin in SKIN_VOCABULARY.entries:
        if not spellings and spelling_key(skin.name) == spelling_key(name):
            return Term(name, (), skin.stems, skin.patterns, skin.near_misses)
    return Term(name, tuple(dict.fromkeys(spellings)))
