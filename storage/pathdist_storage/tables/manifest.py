"""The cases of a run, from a manifest, a folder or one image."""

import os
import posixpath
import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from pathdist.errors import RefusedError
from pathdist_storage.readers import limits
from pathdist_storage.sources import locations
from pathdist_storage.sources.locations import Listing, StrPath
from pathdist_storage.sources.paths import PathResolver
from pathdist_storage.sources.source import Source
from pathdist_storage.store.store import Store
from pathdist_storage.tables.folders import IMAGE_SUFFIXES, list_inputs
from pathdist_storage.tables.table import SUFFIXES, Row, Table, plain_id, read_table

_ROUNDED_BY_A_SPREADSHEET = re.compile(r"\d([.,]\d+)?E\+\d+", re.IGNORECASE)
_UNREAD = Source("", (), problem="the file has not been read")


@dataclass(frozen=True, slots=True)
class Case:
    """One input. ``image`` is spelt as the user did; the run fills in ``source``, ``mask`` and ``path``."""

    image: str
    files: tuple[str, ...]
    patient: str = ""
    row: Row = field(default_factory=lambda: Row(0, {}))
    source: Source = _UNREAD
    mask: Source | None = None
    path: str = ""
    """The digest of where it lies."""
    unsupported: str = ""
    """Why the file is not even opened, if it is an image in a format that the task does not read."""

    @property
    def key(self) -> str:
        """What tells this case from the others of its input, run after run."""
        return f"{self.image}\n{self.row['series']}" if self.row["series"] else self.image


@dataclass(frozen=True)
class Layout:
    """How a task's inputs lie in files."""

    suffixes: tuple[str, ...]
    columns: tuple[str, ...] = ()
    """The manifest columns that the task reads, besides ``image``, ``patient`` and ``mask``."""
    identifiers: tuple[str, ...] = ()
    """Further columns that it reads, and that the results repeat like the user's own."""
    folder_is_case: bool = False
    """Whether a row's folder is one case, such as a DICOM series, and not a case for each image in it."""
    find: Callable[[str, list[str], Store | None], list[Case]] | None = None
    """Makes a folder's cases from its location, relative file names and a store; by default, by suffix."""
    companions: Callable[[str], tuple[str, ...]] | None = None
    """Gives the other files that belong to an image, for formats that keep their pixels apart."""
    check_limits: Callable[[Sequence[str], str, int], None] = limits.check_picture_or_slide
    """Raises `OverLimitError` for a large image or mask, so that it is not even hashed."""

    def files_of(self, location: str) -> tuple[str, ...]:
        return (location, *(self.companions(location) if self.companions else ()))

    def cases_in(self, folder: str, listing: Listing, store: Store | None = None) -> list[Case]:
        """Also make a case, which will fail with its reason, of whatever may hold images and is not read."""
        if self.find:
            found = self.find(folder, listing.files, store)
            cases = [c if c.patient.isascii() else replace(c, patient=plain_id(c.patient)) for c in found]
        else:
            images = [name for name in listing.files if name.lower().endswith(self.suffixes)]
            cases = [Case(name, self.files_of(f"{folder}/{name}")) for name in images]
        others = [name for name in listing.files if name.lower().endswith(IMAGE_SUFFIXES)]
        taken = {file for case in cases for file in case.files}
        data_folders = {posixpath.dirname(file) for case in cases for file in case.files[1:]}
        data_folders -= {posixpath.dirname(case.files[0]) for case in cases}
        others = [name for name in others if posixpath.dirname(f"{folder}/{name}") not in data_folders]
        unread = [Case(name, (f"{folder}/{name}",)) for name in (*listing.closed, *listing.special)]
        for name in (name for name in others if f"{folder}/{name}" not in taken):
            reason = f"unsupported: this task does not read {Path(name).suffix.lower()} files; convert it"
            unread.append(Case(name, (f"{folder}/{name}",), unsupported=reason))
        return sorted(cases + unread, key=lambda case: case.key) if unread else cases


@dataclass
class Manifest:
    """The cases in order. A task notes its own problems with ``table.problem`` and then calls `check`."""

    location: str
    cases: list[Case]
    table: Table
    layout: Layout
    is_table: bool = False
    renamed: Mapping[str, str] = field(default_factory=dict)
    """The user's names for our columns, which hold for the run's other tables too."""
    listed_at: float = 0.0

    @property
    def carried(self) -> list[str]:
        """The user's own columns, which the results repeat."""
        read = ("image", "patient", "mask", *self.layout.columns)
        return [column for column in self.table.columns if column not in read]

    def check(self) -> None:
        self.table.check()

    def locate(self, cell: str) -> str:
        """Return the location of a path written in the manifest, or raise `RefusedError`."""
        return self._paths.locate(cell)

    @cached_property
    def _paths(self) -> PathResolver:
        return PathResolver(self.location.rpartition("/")[0] or "/")

    def location_of(self, case: Case) -> str:
        if self.is_table:
            return self.locate(case.image)
        return self.location if case.files[:1] == (self.location,) else f"{self.location}/{case.image}"

    def mask_files(self, case: Case) -> tuple[str, ...]:
        return self.layout.files_of(self.locate(case.row["mask"]))


def read_input(
    path: StrPath,
    layout: Layout,
    *,
    required: Sequence[str] = (),
    columns: Mapping[str, str] | None = None,
    exclude: Iterable[StrPath] = (),
    store: Store | None = None,
) -> Manifest:
    """List the cases of a manifest, a folder or one image. Problems in rows wait for `Manifest.check`.

    ``required`` columns must be filled in every row, and call for a manifest. ``columns`` maps the file's
    column names to ours. Folders in ``exclude`` are not searched. A ``store`` spares a folder's headers.
    """
    location, listed_at, columns = locations.locate(path), time.time(), columns or {}
    is_folder = locations.is_folder(location)
    if location.lower().endswith(SUFFIXES) and not is_folder:
        return _read_manifest(path, layout, required, columns, listed_at)
    if required:
        raise RefusedError(f"{path}: this needs a manifest (CSV, TSV or Excel) with {', '.join(required)}")
    if is_folder:
        cases = layout.cases_in(location, list_inputs(location, exclude), store)
    else:
        try:
            locations.file_state(location)
        except OSError as error:
            raise RefusedError(f"{path}: cannot be read: {error.strerror or 'no such object'}") from None
        folder, _, name = location.rpartition("/")
        cases = layout.cases_in(folder, Listing([name], [], [])) or [Case(name, layout.files_of(location))]
    return Manifest(location, cases, Table(Path(path), (), []), layout, renamed=columns, listed_at=listed_at)


def _read_manifest(
    path: StrPath, layout: Layout, required: Sequence[str], columns: Mapping[str, str], listed_at: float
) -> Manifest:
    if locations.is_remote(os.fspath(path)):
        raise RefusedError(f"{path}: a manifest must be a local file; its images may be s3:// URLs")
    known = ("patient", "mask", *layout.columns, *layout.identifiers)
    table = read_table(path, required=("image", *required), known=known, rename=columns)
    if not table.rows:
        raise RefusedError(f"{path}: there is no row below the header")
    manifest = Manifest(locations.locate(path), [], table, layout, True, columns, listed_at)
    first_row: dict[tuple[str, str], int] = {}
    for row in table.rows:
        for column in ("image", *required):
            if not row[column]:
                table.problem(row, f"{column} is empty")
        for column in ("patient", *layout.identifiers):
            if _ROUNDED_BY_A_SPREADSHEET.fullmatch(row[column]):
                table.problem(row, f"{column} {row[column]!r} has lost digits; save the column as text")
        try:
            cases = _cases_of_row(manifest, row) if row["image"] else []
            if row["mask"]:
                manifest.locate(row["mask"])
        except RefusedError as error:
            table.problem(row, str(error))
            continue
        for case in cases:
            identity = locations.normalised(manifest.locate(case.image)), row["series"]
            if (first := first_row.setdefault(identity, row.number)) != row.number:
                table.problem(row, f"{case.image!r} is already in row {first}")
            manifest.cases.append(case)
    return manifest


def _cases_of_row(manifest: Manifest, row: Row) -> list[Case]:
    layout, image, location = manifest.layout, row["image"], manifest.locate(row["image"])
    if location.lower().endswith(layout.suffixes) or not locations.is_folder(location):
        return [Case(image, layout.files_of(location), row["patient"], row)]
    try:
        listing = list_inputs(location)
    except RefusedError:  # its own case fails, with the reason
        return [Case(image, (location,), row["patient"], row)]
    if layout.folder_is_case:
        # A folder that cannot be listed may hold slices, so it fails the case.
        names = [*listing.files, *listing.closed]
        return [Case(image, tuple(f"{location}/{name}" for name in names), row["patient"], row)]
    folder, found = image.rstrip("/\\"), layout.cases_in(location, listing)
    cases = [replace(case, image=f"{folder}/{case.image}", patient=row["patient"], row=row) for case in found]
    return cases or [Case(image, (), row["patient"], row)]
