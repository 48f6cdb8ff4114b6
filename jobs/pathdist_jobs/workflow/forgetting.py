"""Erasing a patient who withdraws, from the store and from results folders."""

import csv
import io
import shutil
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from pathdist.errors import RefusedError
from pathdist_jobs.report import page
from pathdist_jobs.runtime.options import RunOptions
from pathdist_jobs.workflow import changes
from pathdist_storage.models.model import Model
from pathdist_storage.results.datasets import read_dataset, zarr_files
from pathdist_storage.results.folder import ResultsFolder
from pathdist_storage.sources import locations
from pathdist_storage.sources.locations import StrPath
from pathdist_storage.sources.source import hash_files
from pathdist_storage.sources.writing import write_durably
from pathdist_storage.store import erasure, index
from pathdist_storage.store.identity import identify
from pathdist_storage.store.store import Store
from pathdist_storage.store.tombstones import Tombstones, patient_digest, write_tombstones
from pathdist_storage.tables.manifest import Layout, read_input
from pathdist_storage.tables.table import unguarded


def forget(
    manifest: StrPath,
    patient: str,
    *,
    store: StrPath = RunOptions.store,
    out: Sequence[StrPath] = (),
    model: Sequence[StrPath] = (),
    columns: dict[str, str] | None = None,
) -> dict[str, Any]:
    """Erase ``patient`` from the store and each ``out`` folder, and keep them out of later runs.

    Returns what was erased, and under ``retrain`` each ``model`` that was trained on them. The patient's own
    files and the manifest are not touched.
    """
    opened, patient = Store.open(store, create=False), patient.strip()
    folders, models = [ResultsFolder(path) for path in out], [Model(path) for path in model]
    for folder in folders:
        if not folder.runs():
            raise RefusedError(f"{folder.path} holds no pathdist results")
    images = _images_of(patient, manifest, columns, opened, folders)
    theirs = images | {patient_digest(patient)}
    write_tombstones(opened, sorted(theirs))
    erased = erasure.erase(opened)
    tombstones = Tombstones.read(opened)
    runs = {str(folder.path): erase_from_results(folder, tombstones) for folder in folders}
    retrain = [str(each.path) for each in models if any(map(each.was_trained_on, theirs))]
    return {"images": len(images), "units": erased, "runs": runs, "retrain": retrain}


def _images_of(
    patient: str,
    manifest: StrPath,
    columns: dict[str, str] | None,
    store: Store,
    folders: list[ResultsFolder],
) -> set[str]:
    """Return the digest of every version of the patient's images that the manifest, store or results know."""
    layout = Layout(suffixes=(), columns=("series",), folder_is_case=True)
    # The patients of a folder are those of its DICOM headers, which the store has recorded.
    is_folder = locations.is_folder(locations.locate(manifest))
    listed = [] if is_folder else read_input(manifest, layout, required=("patient",), columns=columns).cases
    # A folder is one case or many, by task, so it is taken both ways.
    groups = [case.files for case in listed if case.patient == patient]
    members = [(file,) for group in groups if len(group) > 1 for file in group]
    sources = identify(groups + members, store, settle_s=0, listed_at=np.inf, hash_all=hash_files)
    known = index.read_pairs(store, index.PATIENT_IMAGES)
    owner = patient_digest(patient)
    images = {source.digest for source in sources if source.size} | {i for p, i in known if p == owner}
    in_results = False
    for run in (run for folder in folders for run in folder.runs()):
        in_results |= any(case.patient == patient for case in changes.Decisions.read(run).cases.values())
    if not (groups or images or in_results or Tombstones.read(store).has_patient(patient)):
        raise RefusedError(f"no patient {patient!r} is in {manifest} or known to the store; check the id")
    return images


def erase_from_results(folder: ResultsFolder, tombstones: Tombstones) -> int:
    """Rewrite each run that holds a forgotten patient, leaving the others' rows, and return how many."""
    for draft in folder.drafts():
        shutil.rmtree(draft, ignore_errors=True)
    runs = folder.runs()
    # A file seen in a folder has no patient id, and its older versions are known only by its name.
    nameless = {
        case.image
        for run in runs
        for case in changes.Decisions.read(run).cases.values()
        if not case.patient and case.is_forgotten(tombstones)
    }
    return sum(_erase_from_run(run, tombstones, nameless) for run in runs)


def _erase_from_run(run: Path, tombstones: Tombstones, nameless: set[str]) -> bool:
    decisions = changes.Decisions.read(run)
    named = {case.image for case in decisions.cases.values() if case.patient}
    images = (nameless - named) | {c.image for c in decisions.cases.values() if c.is_forgotten(tombstones)}

    def is_theirs(image: str, patient: str) -> bool:
        # Two patients' series in one folder share an image name, so the id decides wherever there is one.
        return tombstones.has_patient(patient) if patient else image in images

    # changes.csv can name a case that this run no longer has.
    edited = [_erase_from_sheet(sheet, is_theirs) for sheet in run.glob("*.csv")]
    gone = {key for key, case in decisions.cases.items() if is_theirs(case.image, case.patient)}
    if not gone:
        return any(edited)
    for name, key in decisions.owners.items():
        if key in gone:
            (run / name).unlink(missing_ok=True)
    _erase_from_dataset(run / "results.zarr", is_theirs)
    data = page.embedded_data((run / "report.html").read_bytes())
    data["cases"] = [case for case in data["cases"] if not is_theirs(case["image"], case["patient"])]
    _replace(run / "report.html", page.render(data))
    _replace(run / changes.FILE, decisions.without_cases(gone).to_bytes())  # last, so that a retry finds them
    return True


def _erase_from_sheet(path: Path, is_theirs: Callable[[str, str], bool]) -> bool:
    header, *rows = csv.reader(io.StringIO(path.read_bytes().decode("utf-8-sig"), newline=""))

    def cell(row: list[str], column: str) -> str:
        return unguarded(row[header.index(column)]) if column in header else ""

    kept = [row for row in rows if not is_theirs(cell(row, "image"), cell(row, "patient"))]
    if len(kept) < len(rows):
        text = io.StringIO()
        csv.writer(text).writerows([header, *kept])
        _replace(path, text.getvalue().encode("utf-8-sig"))
    return len(kept) < len(rows)


def _erase_from_dataset(path: Path, is_theirs: Callable[[str, str], bool]) -> None:
    new, old = path.with_name(".results.new"), path.with_name(".results.old")
    if not path.exists():  # an earlier erasure was killed between its two renames
        new.rename(path)
    dataset: xr.Dataset = read_dataset(path)
    for dimension in list(dataset.dims):
        if dimension == "image":
            names = dataset["image"].values.tolist(), dataset["patient"].values.tolist()
            kept = [not theirs for theirs in map(is_theirs, *names)]
        elif dimension == "subject":
            kept = [not is_theirs("", patient) for patient in dataset["subject"].values.tolist()]
        elif (owner := f"{dimension}_image") in dataset.variables:
            kept = [not is_theirs(image, "") for image in dataset[owner].values.tolist()]
        else:
            continue
        dataset = dataset.isel({dimension: np.flatnonzero(kept)})
    for leftover in (new, old):
        shutil.rmtree(leftover, ignore_errors=True)
    for name, data in zarr_files(dataset).items():
        write_durably(new / name, data)
    path.rename(old)
    new.rename(path)
    shutil.rmtree(old)


def _replace(path: Path, data: bytes) -> None:
    """Swap in a new file, as the old one may be a hard link that other runs share."""
    new = path.with_name(f".{uuid.uuid4().hex}")
    write_durably(new, data)
    new.replace(path)
