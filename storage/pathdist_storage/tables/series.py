"""Sorting DICOM files into series, whatever their names."""

import posixpath
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from pathdist_storage.readers import dicom, scans
from pathdist_storage.readers.series import is_named
from pathdist_storage.sources.locations import open_file
from pathdist_storage.store.headers import UNREADABLE, read_headers
from pathdist_storage.store.store import Store


class Series(NamedTuple):
    folder: str
    uid: str
    patient: str
    files: tuple[str, ...]

    def is_named(self, wanted: str) -> bool:
        if wanted in ("", self.uid) or not self.uid:
            return wanted in ("", self.uid)
        with open_file(self.files[0]) as file, dicom.parsing():
            return is_named(dicom.read_dataset(file, header_only=True), wanted)


def series_among(files: Sequence[str], store: Store | None) -> list[Series]:
    """Return each folder's series. A ``store`` spares their headers."""
    identities = read_headers(scans.slice_identity, scans.VERSION, files, store)
    by_folder: dict[str, dict[Any, list[str]]] = defaultdict(lambda: defaultdict(list))
    for file, identity in zip(files, identities, strict=True):
        if identity:
            by_folder[posixpath.dirname(file)][identity].append(file)
    series = []
    for folder, found in by_folder.items():
        # A damaged file may be a slice of any series here, and none may pass for whole without it.
        damaged = found.pop(UNREADABLE, [])
        for (uid, patient), own in found.items() or [(("", ""), [])]:
            series.append(Series(folder, uid, patient, (*own, *damaged)))
    return series
