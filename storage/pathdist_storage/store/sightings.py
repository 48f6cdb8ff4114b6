"""Where and under whose id each image was seen, so that a patient is erased though their files are gone."""

import functools
import os
import posixpath
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pathdist_storage.encoding.digests import digest_of
from pathdist_storage.sources.locations import is_remote
from pathdist_storage.store import index
from pathdist_storage.store.store import Store
from pathdist_storage.store.tombstones import patient_digest

NO_CONTENT = digest_of(b"")
"""Stands for a file that is empty or could not be read. It is nobody's."""


def folders_above(location: str) -> Iterator[str]:
    while (location := posixpath.dirname(location)).strip("/") not in ("", "s3:"):
        yield location


class PathDigests:
    """Names locations by digests that do not depend on how their folders are spelt."""

    def __init__(self) -> None:
        self._real = functools.cache(lambda folder: folder if is_remote(folder) else os.path.realpath(folder))
        self._places_of_folder = functools.cache(
            lambda folder: [self.of_place(each) for each in (folder, *folders_above(folder))]
        )

    def of_path(self, location: str) -> str:
        folder, name = self._split(location)
        return digest_of(f"path {folder}/{name}")

    def of_folder(self, location: str) -> str:
        return digest_of(f"folder {self._real(location)}")

    def holders(self, location: str) -> Iterator[index.Pair]:
        """Yield the path with the folder that holds it, then that folder with its own, and so on."""
        held = self.of_path(location)
        for folder in folders_above("/".join(self._split(location))):
            yield self.of_folder(folder), held
            held = self.of_folder(folder)

    def of_place(self, location: str) -> str:
        """Name a file or folder as one patient's own, with whatever comes there later."""
        return digest_of(f"place {self._real(location)}")

    def places(self, location: str) -> list[str]:
        """Return the place of the location, and that of each folder above it."""
        folder, name = self._split(location)
        return [digest_of(f"place {folder}/{name}"), *self._places_of_folder(folder)]

    def _split(self, location: str) -> tuple[str, str]:
        folder, name = posixpath.split(location if is_remote(location) else os.path.normpath(location))
        return self._real(folder), name


class Sighting(NamedTuple):
    """``path`` is the digest of ``location``, and ``image`` that of its content."""

    location: str
    path: str
    patient: str
    image: str


def record_sightings(store: Store, sightings: Sequence[Sighting]) -> None:
    owned = {(patient_digest(s.patient), s.image) for s in sightings if s.patient and s.image != NO_CONTENT}
    index.add_pairs(store, index.PATIENT_IMAGES, owned - index.read_pairs(store, index.PATIENT_IMAGES))
    known, paths = index.read_pairs(store, index.PATH_IMAGES), PathDigests()
    new = [each for each in sightings if (each.path, each.image) not in known]
    index.add_pairs(
        store, index.FOLDER_PATHS, {pair for each in new for pair in paths.holders(each.location)}
    )
    index.add_pairs(store, index.PATH_IMAGES, {(each.path, each.image) for each in new})
