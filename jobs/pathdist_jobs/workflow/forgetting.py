"""`store forget` and `store restore`: erasing a patient who withdraws, and letting one back in."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pathdist.errors import RefusedError, RunFailedError
from pathdist_jobs.runtime.options import RunOptions, StrPath
from pathdist_jobs.workflow.changes import Decisions, content_of
from pathdist_jobs.workflow.erasing import erase_from_results, forgotten_cases
from pathdist_jobs.workflow.ownership import LAYOUT, Records, belongings
from pathdist_storage.models.model import Model
from pathdist_storage.results.folder import COPIES, ResultsFolder, is_unedited
from pathdist_storage.sources import locations
from pathdist_storage.store import erasure
from pathdist_storage.store.store import Store
from pathdist_storage.store.tombstones import Tombstones, patient_digest
from pathdist_storage.tables.manifest import Case, read_input


def forget(
    manifest: StrPath,
    patient: str,
    *,
    store: StrPath = RunOptions.store,
    out: Sequence[StrPath] = (),
    model: Sequence[StrPath] = (),
    columns: Mapping[str, str] | None = None,
) -> dict[str, Any]:
    """Erase ``patient`` from the store and each ``out`` folder, and keep them out of later runs.

    Returns what was erased, and under ``retrain`` each ``model`` that was trained on them. The patient's own
    files and the manifest are not touched.
    """
    opened, folders, tombstones = _opened(store, out)
    patient, models, rows = patient.strip(), [Model(path) for path in model], _rows(manifest, columns)
    runs = [Decisions.read(run) for folder in folders for run in folder.runs()]
    records, owner = Records(opened, runs), patient_digest(patient)
    recorded = any(who == owner for who, _ in records.owned) or owner in tombstones.digests
    if not (patient and (recorded or any(case.patient == patient for case, _ in rows))):
        raise RefusedError(f"no patient {patient!r} is in {manifest} or known to the store; check the id")
    theirs = belongings(patient, rows, records)
    tombstones = tombstones.barring({owner, *theirs.images, *theirs.series, *theirs.paths})
    _write(tombstones, opened, folders)

    # A store of an earlier release does not say where its images were seen, so any of those may be theirs.
    known, entries = records.images, (entry for shard in opened.contents().values() for entry in shard)
    erased = erasure.erase(opened, {e.item for e in entries if e.inputs and known.isdisjoint(e.inputs)})
    rewritten = {str(folder.path): erase_from_results(folder, tombstones) for folder in folders}

    names = {patient, *(case.image for run in runs for case in forgotten_cases(run, tombstones))}
    if remaining := [path for folder in folders for path in _users_copies(folder, names)]:
        raise RunFailedError(
            "they are erased from all that pathdist wrote, but not from these, which are yours and may hold "
            f"them: {', '.join(map(str, remaining))}. Move or delete those, and run this again"
        )
    retrain = [str(each.path) for each in models if any(map(each.was_trained_on, {owner, *theirs.images}))]
    counts = {"images": len(theirs.images), "refiled": len(theirs.refiled), "units": erased}
    return counts | {"runs": rewritten, "retrain": retrain}


def restore(
    manifest: StrPath,
    patient: str,
    *,
    store: StrPath = RunOptions.store,
    out: Sequence[StrPath] = (),
    columns: Mapping[str, str] | None = None,
) -> dict[str, Any]:
    """Let later runs answer ``patient``, and the images that the manifest lists under them, once more."""
    opened, folders, tombstones = _opened(store, out)
    patient, records = patient.strip(), Records(opened, [])
    rows = [(case, location) for case, location in _rows(manifest, columns) if case.patient == patient]
    own = [case for case, _ in rows]
    held = [
        (case.key, image)
        for case, images in zip(own, records.current_images(own), strict=True)
        for image in images
    ]
    images = {image for _, image in held} & tombstones.digests
    series = (content_of(key, patient, image) for key, image in held)
    if not (images or tombstones.has_patient(patient)):
        raise RefusedError(f"neither {patient!r} nor an image that {manifest} lists under them is barred")
    paths = (path for _, location in rows for path in records.paths_of(location))
    _write(tombstones.lifting({patient_digest(patient), *images, *series, *paths}), opened, folders)
    return {"images": len(images), "patient": tombstones.has_patient(patient)}


def _opened(store: StrPath, out: Sequence[StrPath]) -> tuple[Store, list[ResultsFolder], Tombstones]:
    opened, folders = Store.open(store, create=False), [ResultsFolder(path) for path in out]
    tombstones = Tombstones.read(opened)
    for folder in folders:
        if not folder.runs():
            raise RefusedError(f"{folder.path} holds no pathdist results")
        tombstones |= folder.tombstones()
    return opened, folders, tombstones


def _rows(manifest: StrPath, columns: Mapping[str, str] | None) -> list[tuple[Case, str]]:
    """Return each row with its location. A folder's patients are in its DICOM headers, which runs record."""
    if locations.is_folder(locations.locate(manifest)):
        return []
    listed = read_input(manifest, LAYOUT, required=("patient",), columns=columns)
    return [(case, listed.location_of(case)) for case in listed.cases]


def _write(tombstones: Tombstones, store: Store, folders: Sequence[ResultsFolder]) -> None:
    tombstones.write(store)
    for folder in folders:
        folder.remember(tombstones)


def _users_copies(folder: ResultsFolder, names: set[str]) -> list[Path]:
    """Return the results that the user has saved again or replaced, unless they are seen not to name them."""

    def may_name_them(path: Path) -> bool:
        if path.suffix != ".csv" or not path.is_file():
            return True
        data, encodings = path.read_bytes(), ("utf-8", "utf-16-le", "gb18030", "cp1252")
        return any(name.encode(encoding, "replace") in data for name in names for encoding in encodings)

    edited = [copy for run in folder.runs() for copy in run.glob(f"{COPIES}/*.csv") if not is_unedited(copy)]
    return list(filter(may_name_them, [*folder.foreign(), *edited]))
