"""The files and folders that are a patient's own, so that whatever comes there with no id is theirs too."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from pathdist_storage.sources.locations import normalised
from pathdist_storage.store.sightings import folders_above
from pathdist_storage.tables.manifest import Case

Rows = Sequence[tuple[Case, str]]
"""A manifest's cases, each with its location."""


def listed_places(patient: str, rows: Rows) -> set[str]:
    """A row that names a series may share its folder."""
    return {normalised(at) for case, at in rows if case.patient == patient and not case.row["series"]}


def own_folders(patient: str, rows: Rows) -> Iterator[str]:
    """Yield each folder of their rows alone that bears their id, or lies among one-patient folders."""
    owners, siblings = defaultdict(set), defaultdict(list)
    for parent, who in {
        (posixpath.dirname(normalised(at)), case.patient) for case, at in rows if case.patient
    }:
        for folder in (parent, *folders_above(parent)):
            owners[folder].add(who)
    for folder, ids in owners.items():
        siblings[posixpath.dirname(folder)].append(ids)
    named = re.compile(rf"(?<![^\W_]){re.escape(patient)}(?![^\W_])")
    for folder in (folder for folder, ids in owners.items() if ids == {patient}):
        parent, name = posixpath.split(folder)
        one_each = len(owners.get(parent, ())) > 1 and all(len(ids) == 1 for ids in siblings[parent])
        if named.search(name) or (one_each and len(siblings[parent]) > 1):
            yield folder
