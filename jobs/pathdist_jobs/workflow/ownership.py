"""Which images and paths are a patient's, by all that a manifest, a store and results have recorded."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pathdist_jobs.workflow.changes import Decisions, content_of, every_series_of
from pathdist_jobs.workflow.places import Rows, listed_places, own_folders
from pathdist_storage.encoding.digests import digest_of
from pathdist_storage.readers.slides import companions
from pathdist_storage.sources.locations import normalised
from pathdist_storage.sources.source import hash_files
from pathdist_storage.store import index
from pathdist_storage.store.identity import identify
from pathdist_storage.store.sightings import NO_CONTENT, PathDigests, folders_above
from pathdist_storage.store.store import Store
from pathdist_storage.store.tombstones import patient_digest, patient_digests
from pathdist_storage.tables.manifest import Case, Layout
from pathdist_storage.tables.series import series_among

LAYOUT = Layout(suffixes=(), columns=("series",), folder_is_case=True)
"""A row of any task's manifest, with all the files that it may stand for."""


class Records:
    """Links between digests: of patients and their images, and of paths and what was seen there."""

    def __init__(
        self,
        store: Store,
        runs: Iterable[Decisions],
        newest: Sequence[Decisions] = (),
        moved: Iterable[index.Pair] = (),
    ) -> None:
        self._store, self._paths = store, PathDigests()
        self.owned, self.seen = (
            index.read_pairs(store, each) for each in (index.PATIENT_IMAGES, index.PATH_IMAGES)
        )
        self._held = _grouped(index.read_pairs(store, index.FOLDER_PATHS))
        named = set()
        self.keys: set[tuple[str, str]] = set()
        self._newest = newest
        self._moved = _grouped(moved)
        self.shared: set[str] = set()
        """Folders in which one run found the series of several patients."""
        for run in runs:
            patients = _grouped((case.digest, case.patient) for key, case in run.cases.items() if "\n" in key)
            self.shared.update(digest for digest, ids in patients.items() if len(ids) > 1)
            for key, case in (*run.cases.items(), *run.left.items()):
                self.seen.add((path := run.path_of(key, case), case.digest or NO_CONTENT))
                named.add((run.input, case.image, path))
                if case.patient:
                    self.keys.add((case.patient, key))
                    self.owned.add((patient_digest(case.patient), case.digest or NO_CONTENT))
        self._named: dict[tuple[str, str], set[str]] = defaultdict(set)
        """The paths at or below each name within each input."""
        for input, image, path in named:
            name = posixpath.normpath(image)
            for above in (name, *folders_above(name), "."):
                self._named[input, above].add(path)

    @property
    def images(self) -> set[str]:
        return {image for _, image in self.owned | self.seen}

    @property
    def still_archived(self) -> set[str]:
        """The newest runs' images. The store alone keeps no order, but shows which images have moved on."""
        if self._newest:
            return {case.digest for run in self._newest for case in run.cases.values()}
        places = _grouped((image, path) for path, image in self.seen)
        return {image for image, paths in places.items() if len(paths) > 1}

    def paths_of(self, location: str) -> set[str]:
        """Return the location's own digest, and that of every path that was seen below it."""
        found = {self._paths.of_path(location)} | _reached({self._paths.of_folder(location)}, self._held)
        return found | set(self._paths_in_results(location))

    def current_images(self, cases: Sequence[Case]) -> list[set[str]]:
        """Return what each row now holds: as one case, as a case for each file, as slides and as series."""
        groups = []
        for case in cases:
            slides = [(file, *companions(file)) for file in case.files]
            groups.append(
                {case.files, *slides, *((file,) for slide in slides for file in slide)}
                | self._series_of(case)
            )
        return self._identified(groups)

    def current_series(self, cases: Sequence[Case]) -> set[str]:
        """Return the rows' series as a run over their folder knows them: each by its own files alone."""
        return set[str]().union(*self._identified(list(map(self._series_of, cases))))

    def _series_of(self, case: Case) -> set[tuple[str, ...]]:
        found = series_among(case.files, self._store) if len(case.files) > 1 else []
        return {series.files for series in found if series.is_named(case.row["series"])}

    def _identified(self, groups: list[set[tuple[str, ...]]]) -> list[set[str]]:
        flat = [files for own in groups for files in own]
        sources = iter(identify(flat, self._store, settle_s=0, listed_at=np.inf, hash_all=hash_files))
        return [{source.digest for source in [next(sources) for _ in own] if source.size} for own in groups]

    def _paths_in_results(self, location: str) -> Iterator[str]:
        """A run over a folder names its cases from there, whichever store it used."""
        if not self._named:
            return
        for spelt in {location, normalised(location), os.path.realpath(location)}:
            for folder in (spelt, *folders_above(spelt)):
                for input in (digest := digest_of(folder), *self._moved.get(digest, ())):
                    yield from self._named.get((input, posixpath.normpath(f".{spelt[len(folder) :]}")), ())


@dataclass(frozen=True)
class Belongings:
    images: set[str]
    series: set[str]
    """Each series of theirs within those images, where one is named."""
    paths: set[str]
    places: set[str]
    """The files and folders where a new image with no id would be theirs."""
    lost: Rows
    """Their rows that are neither on disk nor in any record, but for others' images."""
    refiled: set[str]
    """Images once recorded as theirs, which the manifest now gives to another patient alone."""
    spared: set[str]
    """Images seen at a path of theirs, but under another id alone, or only passing through it."""


def belongings(patient: str, rows: Rows, records: Records) -> Belongings:
    """Follow the records from a patient's id, and from the manifest's ``rows`` with their locations.

    Every image seen at a path of theirs is theirs, unless it was recorded only under another id; and so is
    every other path where one of those images was seen, unless the manifest gives it to another patient.
    What else was seen at such a path is an earlier version, unless it is still archived, as from an inbox.
    """
    ids, at_path = patient_digests(patient), _grouped(records.seen)
    own_rows = [(case, location) for case, location in rows if case.patient == patient]
    other_rows = [(case, records.paths_of(at)) for case, at in rows if case.patient not in ("", patient)]
    listed = {path for _, location in own_rows for path in records.paths_of(location)}
    held = records.current_images([case for case, _ in own_rows])
    current = set[str]().union(*held)
    recorded = {image for who, image in records.owned if who in ids} - {NO_CONTENT}
    others_images = {image for _, image in records.owned} - recorded - current | {NO_CONTENT}
    at_listed = set[str]().union(*(at_path[path] for path in listed))
    others_images |= records.still_archived - at_listed - recorded - current
    others_paths = {path for _, paths in other_rows for path in paths} - listed

    def follow(spared: set[str]) -> set[str]:
        pairs = [
            (path, image) for path, image in records.seen if path not in others_paths and image not in spared
        ]
        links = _grouped([*pairs, *((image, path) for path, image in pairs)])
        return _reached(listed | current | recorded - spared, links)

    suspected = follow(others_images)
    holders = [case for case, paths in other_rows if any(not suspected.isdisjoint(at_path[p]) for p in paths)]
    refiled = suspected & set[str]().union(*records.current_images(holders)) - current
    found = follow(others_images | refiled)
    images = found & (records.images | current)
    keys = {case.key for case, _ in own_rows} | {key for who, key in records.keys if who == patient}
    series = {content_of(key, patient, image) for key in keys for image in images}
    if not any("\n" in case.key for case, _ in own_rows):
        series.update(map(every_series_of, images - records.shared))
    series.update(map(every_series_of, records.current_series([case for case, _ in own_rows])))
    paths = found - images
    spared = set[str]().union(*(at_path[path] for path in paths)) - images - refiled - {NO_CONTENT}
    within = {each: set(filter(at_path.get, records.paths_of(each))) for each in own_folders(patient, rows)}
    folders = {each for each, seen in within.items() if seen and seen <= paths}
    places = set(map(PathDigests().of_place, listed_places(patient, rows) | folders))
    lost = [
        (case, location)
        for (case, location), now in zip(own_rows, held, strict=True)
        if not (now or any(at_path[path] - spared for path in records.paths_of(location)))
    ]
    return Belongings(images, series, paths, places, lost, refiled, spared)


def _grouped(pairs: Iterable[index.Pair]) -> dict[str, set[str]]:
    groups = defaultdict(set)
    for left, right in pairs:
        groups[left].add(right)
    return groups


def _reached(start: set[str], links: dict[str, set[str]]) -> set[str]:
    found, waiting = set(start), list(start)
    while waiting:
        new = links.get(waiting.pop(), set()) - found
        found |= new
        waiting += new
    return found
