"""`store forget` and `store restore`: erasing a patient who withdraws, and letting one back in."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from pathdist.errors import RefusedError, RunFailedError
from pathdist_jobs.runtime.options import RunOptions, StrPath
from pathdist_jobs.workflow.changes import Decisions, content_of, every_series_of
from pathdist_jobs.workflow.erasing import erase_from_results, forgotten_cases, own_rows
from pathdist_jobs.workflow.moves import moved_inputs
from pathdist_jobs.workflow.ownership import LAYOUT, Records, belongings
from pathdist_jobs.workflow.places import Rows, listed_places
from pathdist_storage.models.model import Model
from pathdist_storage.results.folder import COPIES, ResultsFolder, is_table, is_unedited
from pathdist_storage.sources import locations
from pathdist_storage.store import erasure
from pathdist_storage.store.sightings import PathDigests
from pathdist_storage.store.store import Store
from pathdist_storage.store.tombstones import Tombstones, patient_digest, patient_digests
from pathdist_storage.tables.folders import list_inputs
from pathdist_storage.tables.manifest import Case, read_input
from pathdist_storage.tables.series import series_among
from pathdist_storage.tables.table import Row, plain_id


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
    patient, models = plain_id(patient.strip()), [Model(path) for path in model]
    # A folder's patients are in its DICOM headers, which runs record.
    rows = [] if _is_folder(manifest) else _rows(manifest, columns)
    histories = [[Decisions.read(run) for run in folder.runs()] for folder in folders]
    runs = [run for history in histories for run in history]
    own, ids = {case.image: at for case, at in rows if case.patient == patient}, patient_digests(patient)
    records = Records(
        opened, runs, [history[-1] for history in histories], moved_inputs(runs, [*own.values()])
    )
    recorded = any(who in ids for who, _ in records.owned)
    if not (patient and (recorded or own or tombstones.has_patient(patient))):
        raise RefusedError(f"no patient {patient!r} is in {manifest} or known to the store; check the id")
    theirs = belongings(patient, rows, records)
    # A store of an earlier release does not say where its images were seen, so any of those may be theirs.
    known, entries = records.images, [entry for shard in opened.contents().values() for entry in shard]
    unattributed = {entry.item for entry in entries if entry.inputs and known.isdisjoint(entry.inputs)}
    # Only a results folder can tell an earlier version from another patient's image that shared a path.
    doubtful = set() if folders else theirs.spared - {image for _, image in records.owned}
    unsure = {entry.item for entry in entries if not doubtful.isdisjoint(entry.inputs)}
    # A lost row's path is not barred, or a second try would take the row for erased.
    lost = {case.image: records.paths_of(at) for case, at in theirs.lost if not (recorded or unattributed)}
    lost = {image: paths for image, paths in lost.items() if paths.isdisjoint(tombstones.digests)}
    paths = theirs.paths.difference(*lost.values())
    tombstones = tombstones.barring(
        {patient_digest(patient), *theirs.images, *theirs.series, *paths, *theirs.places}
    )
    _write(tombstones, opened, folders)

    erased = erasure.erase(opened, unattributed | unsure)
    rewritten = {str(folder.path): erase_from_results(folder, tombstones) for folder in folders}
    if lost:
        raise RunFailedError(
            f"the id is barred from later runs, but nothing was erased for {', '.join(lost)}, which "
            f"{manifest} lists but is neither on disk nor recorded as theirs. If it was run under another "
            "id, such as a DICOM header's, forget that id; if the archive has moved, name its results with "
            "--out, or list the files where they were; if it was never run, take it out of the manifest"
        )

    names = {patient, *(case.image for run in runs for case in forgotten_cases(run, tombstones))}
    names.update(Path(image).name for image in own)  # a second try finds them in no run
    if remaining := [path for folder in folders for path in _users_copies(folder, names)]:
        raise RunFailedError(
            "they are erased from all that pathdist wrote, but not from these, which are yours and may hold "
            f"them: {', '.join(map(str, remaining))}. Move or delete those, and run this again"
        )
    retrain = [str(each.path) for each in models if any(map(each.was_trained_on, ids | theirs.images))]
    counts = {"images": len(theirs.images), "refiled": len(theirs.refiled), "spared": len(theirs.spared)}
    return counts | {"units": erased, "runs": rewritten, "retrain": retrain}


def restore(
    manifest: StrPath,
    patient: str,
    *,
    store: StrPath = RunOptions.store,
    out: Sequence[StrPath] = (),
    columns: Mapping[str, str] | None = None,
) -> dict[str, Any]:
    """Let later runs answer ``patient``, and the images that a manifest or a folder's headers give them."""
    opened, folders, tombstones = _opened(store, out)
    patient, records, places_of = plain_id(patient.strip()), Records(opened, []), PathDigests()
    rows = _series_rows(manifest, opened) if _is_folder(manifest) else _rows(manifest, columns)
    rows = [(case, location) for case, location in rows if case.patient == patient]
    own = [case for case, _ in rows]
    held = [
        (case.key, image)
        for case, images in zip(own, records.current_images(own), strict=True)
        for image in images
    ]
    images = {image for _, image in held} & tombstones.digests
    series = {content_of(key, patient, image) for key, image in held} | set(map(every_series_of, images))
    paths = {path for case, at in rows for each in (at, *case.files) for path in records.paths_of(each)}
    places = set(map(places_of.of_place, listed_places(patient, rows)))
    if tombstones.has_patient(patient):
        places.update(place for _, location in rows for place in places_of.places(location))
    elif not images and tombstones.digests.isdisjoint(paths | places):
        raise RefusedError(f"neither {patient!r} nor an image that {manifest} lists under them is barred")
    _write(
        tombstones.lifting({*patient_digests(patient), *images, *series, *paths, *places}), opened, folders
    )
    return {"images": len(images), "patient": tombstones.has_patient(patient)}


def _opened(store: StrPath, out: Sequence[StrPath]) -> tuple[Store, list[ResultsFolder], Tombstones]:
    opened, folders = Store.open(store, create=False), [ResultsFolder(path) for path in out]
    tombstones = Tombstones.read(opened)
    for folder in folders:
        if not folder.runs():
            raise RefusedError(f"{folder.path} holds no pathdist results")
        tombstones |= folder.tombstones()
    return opened, folders, tombstones


def _is_folder(path: StrPath) -> bool:
    return locations.is_folder(locations.locate(path))


def _series_rows(path: StrPath, store: Store) -> Rows:
    """Return a row for each DICOM series in a folder, with the patient that its headers give."""
    folder = locations.locate(path)
    found = series_among([f"{folder}/{name}" for name in list_inputs(folder).files], store)
    return [
        (Case(s.folder, s.files, plain_id(s.patient), Row(0, {"series": s.uid})), s.folder) for s in found
    ]


def _rows(manifest: StrPath, columns: Mapping[str, str] | None) -> Rows:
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

    stems = {Path(name).name.partition(".")[0] for name in names} - {""}
    edited = [file for run in folder.runs() for file in _not_as_written(run, stems)]
    return list(filter(may_name_them, [*folder.foreign(), *edited]))


def _not_as_written(run: Path, stems: set[str]) -> Iterator[Path]:
    """Yield the tables that the user has saved, and their masks and exports that have one of the names."""
    yield from (copy for copy in run.glob(f"{COPIES}/*.csv") if not is_unedited(copy))
    yield from (sheet for sheet in run.iterdir() if is_table(sheet.name) and not own_rows(sheet))
    ours = Decisions.read(run).owners
    for file in chain(run.glob("masks/**/*"), run.glob("exports/**/*")):
        if any(stem in file.name for stem in stems) and file.relative_to(run).as_posix() not in ours:
            yield file
