"""The classes file: what a mask's values mean."""

from collections.abc import Mapping

from pathdist.errors import RefusedError
from pathdist.reports.vocabulary import parse_labels
from pathdist_storage.readers.masks import MAX_LABEL
from pathdist_storage.readers.names import name_key
from pathdist_storage.sources.locations import StrPath
from pathdist_storage.tables.table import read_table

Classes = dict[int, tuple[str, ...]]
"""For each value above 0, in rising order: its name, then any aliases."""


def read_classes(path: StrPath, rename: Mapping[str, str] | None = None) -> Classes:
    """Read the columns ``value``, ``name`` and, if it is there, ``aliases``. Value 0 is the background."""
    table = read_table(path, required=["value", "name"], known=["aliases"], rename=rename)
    classes: Classes = {}
    owners: dict[str, int] = {}
    for row in table.rows:
        value = table.number(row, "value", needed=True)
        if not value:
            continue
        if value != int(value) or not 0 < value <= MAX_LABEL:
            table.problem(row, f"value must be a whole number from 0 to {MAX_LABEL}, got {row['value']!r}")
        elif value in classes:
            table.problem(row, f"value {int(value)} is already {classes[int(value)][0]!r}")
        elif not row["name"]:
            table.problem(row, "name is empty")
        else:
            classes[int(value)] = (row["name"], *parse_labels(row["aliases"]))
            for name in classes[int(value)]:
                if (first := owners.setdefault(name_key(name), row.number)) != row.number:
                    table.problem(row, f"{name!r} already names the class in row {first}")
    table.check()
    if not classes:
        raise RefusedError(f"{path}: there is no class but the background")
    return dict(sorted(classes.items()))
