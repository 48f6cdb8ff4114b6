"""Erasing forgotten patients from every run in a results folder, and nothing else."""

import contextlib
import csv
import io
import os
import re
import shutil
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pathdist_jobs.report import page
from pathdist_jobs.workflow import changes
from pathdist_jobs.workflow.changes import Decisions
from pathdist_storage.encoding.digests import digest_of
from pathdist_storage.results.datasets import read_dataset, zarr_files
from pathdist_storage.results.folder import COPIES, READ_ONLY, ResultsFolder, is_table, is_unedited
from pathdist_storage.sources.writing import make_folder, write_durably
from pathdist_storage.store.tombstones import Tombstones
from pathdist_storage.tables.delimited import csv_reader
from pathdist_storage.tables.table import unguarded

_ZARR_FILE = re.compile(r"([^/]+/)?zarr\.json|[^/]+/c(/[0-9]+)*")


@dataclass(frozen=True)
class Theirs:
    """The (image, patient) of some cases, by which the rows of tables are known."""

    cases: frozenset[tuple[str, str]]
    images: frozenset[str]
    patients: frozenset[str]

    @classmethod
    def among(cls, cases: list[changes.Decided]) -> "Theirs":
        pairs = frozenset((case.image, case.patient) for case in cases)
        return cls(pairs, frozenset(image for image, _ in pairs), frozenset(patient for _, patient in pairs))

    def __call__(self, image: str | None, patient: str | None) -> bool:
        """A row without an image gathers all its patient's cases, so it goes with any of them."""
        if image is None:
            return patient in self.patients
        return image in self.images if patient is None else (image, patient) in self.cases


def forgotten_cases(decisions: Decisions, tombstones: Tombstones) -> list[changes.Decided]:
    groups = decisions.cases, decisions.left
    return [
        case for group in groups for k, case in group.items() if decisions.is_forgotten(k, case, tombstones)
    ]


def erase_from_results(folder: ResultsFolder, tombstones: Tombstones) -> int:
    """Rewrite each run that holds a forgotten patient, leaving the others' rows, and return how many."""
    for draft in folder.drafts():
        shutil.rmtree(draft, ignore_errors=True)
    rewritten, earlier = 0, dict[str, list[changes.Decided]]()
    for run in folder.runs():
        decisions = Decisions.read(run)
        gone = forgotten_cases(decisions, tombstones)
        # A run's changes also tell of the cases of the run before.
        compared = Theirs.among(gone + earlier.get(decisions.command, []))

        def changed(image: str | None, patient: str | None) -> bool:
            return compared(image, patient) or tombstones.has_patient(patient or "")  # noqa: B023

        rewritten += _erase_from_sheet(run / "changes.csv", changed) | bool(gone)
        if gone:
            _erase_from_run(run, decisions, tombstones, Theirs.among(gone))
        earlier[decisions.command] = gone
    return rewritten


def _erase_from_run(run: Path, decisions: Decisions, tombstones: Tombstones, is_theirs: Theirs) -> None:
    kept = decisions.without(tombstones)
    for sheet in run.iterdir():
        if is_table(sheet.name):
            _erase_from_sheet(sheet, is_theirs)
    for name in decisions.owners.keys() - kept.owners.keys():
        with contextlib.suppress(FileNotFoundError):
            if decisions.written.get(name) in (None, digest_of((run / name).read_bytes())):
                (run / name).unlink()
    _erase_from_dataset(run / "results.zarr", is_theirs)
    data = page.embedded_data((run / "report.html").read_bytes())
    data["cases"] = [case for case in data["cases"] if not is_theirs(case["image"], case["patient"])]
    _replace(run / "report.html", page.render(data))
    _replace(run / changes.FILE, kept.to_bytes())  # last, so that a retry finds them


def own_rows(sheet: Path) -> list[list[str]] | None:
    """Return None if a spreadsheet has saved the table over in a form of its own, as format 1 allowed."""
    try:
        with csv_reader(sheet.read_bytes().decode("utf-8-sig")) as reader:
            rows = list(reader)
    except (UnicodeError, csv.Error):
        return None
    return rows if rows and len(rows[0]) > 1 and all(len(row) == len(rows[0]) for row in rows) else None


def _erase_from_sheet(path: Path, is_theirs: Callable[[str | None, str | None], bool]) -> bool:
    if not (path.exists() and (table := own_rows(path))):
        return False
    header, *rows = table

    def cell(row: list[str], column: str) -> str | None:
        return unguarded(row[header.index(column)]) if column in header else None

    kept = [row for row in rows if not is_theirs(cell(row, "image"), cell(row, "patient"))]
    if len(kept) < len(rows):
        text = io.StringIO()
        csv.writer(text).writerows([header, *kept])
        if is_unedited(copy := path.parent / COPIES / path.name):
            _replace(copy, text.getvalue().encode("utf-8-sig"), 0o660)
        _replace(path, text.getvalue().encode("utf-8-sig"))
    return len(kept) < len(rows)


def _erase_from_dataset(path: Path, is_theirs: Theirs) -> None:
    new, old = path.with_name(".results.new"), path.with_name(".results.old")
    if not path.exists():  # an earlier erasure was killed between its two renames
        new.rename(path)
    _remove_group(old, path)
    dataset = read_dataset(path)
    for dimension in list(dataset.dims):
        if dimension == "image":
            theirs = list(
                map(is_theirs, dataset["image"].values.tolist(), dataset["patient"].values.tolist())
            )
        elif dimension == "subject":
            theirs = [is_theirs(None, patient) for patient in dataset["subject"].values.tolist()]
        elif (owner := f"{dimension}_image") in dataset.variables:
            theirs = [is_theirs(image, None) for image in dataset[owner].values.tolist()]
        else:
            continue
        dataset = dataset.isel({dimension: np.flatnonzero(np.logical_not(theirs))})
    shutil.rmtree(new, ignore_errors=True)
    for name, data in zarr_files(dataset).items():
        write_durably(new / name, data, READ_ONLY)
    path.rename(old)
    new.rename(path)
    _remove_group(old, path)


def _remove_group(old: Path, successor: Path) -> None:
    """Delete a Zarr group. Any file of the user's that lies in it moves to its successor."""
    for file in [file for file in old.rglob("*") if not file.is_dir() or file.is_symlink()]:
        if not _ZARR_FILE.fullmatch(name := file.relative_to(old).as_posix()):
            make_folder((successor / name).parent)
            file.rename(successor / name)
    shutil.rmtree(old, ignore_errors=not os.path.lexists(old))


def _replace(path: Path, data: bytes, mode: int = READ_ONLY) -> None:
    """Swap in a new file, as the old one may be a hard link that other runs share."""
    new = path.with_name(f".{uuid.uuid4().hex}")
    write_durably(new, data, mode)
    new.replace(path)
