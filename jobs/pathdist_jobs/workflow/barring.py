"""Keeping withdrawn patients out of a run."""

from collections.abc import Sequence

from pathdist_jobs.runtime.executor import Executor
from pathdist_jobs.workflow.changes import Decisions, is_barred
from pathdist_jobs.workflow.erasing import erase_from_results
from pathdist_jobs.workflow.record import RunRecord
from pathdist_storage.results.folder import ResultsFolder
from pathdist_storage.store import index
from pathdist_storage.store.erasure import erase
from pathdist_storage.store.sightings import NO_CONTENT, PathDigests
from pathdist_storage.store.tombstones import Tombstones
from pathdist_storage.tables.manifest import Case, Manifest

MOST_ROWS_NAMED = 20


def agree_on_who_is_forgotten(executor: Executor, record: RunRecord, *, uses_store: bool) -> None:
    """Erase from the store and from the results folder whoever only the other has forgotten."""
    in_store, in_results = executor.tombstones, record.out.tombstones() if record.out else Tombstones()
    both = in_store | in_results
    if record.out and (news := both.digests - in_results.digests):
        both = both.barring(_earlier_versions(record.out, news) - _images_with_ids(executor))
    executor.tombstones = both
    if both != in_store and (uses_store or executor.existing_store):
        both.write(executor.store)
        erase(executor.store)
    if both != in_results and record.out and record.out.runs():
        erase_from_results(record.out, both)
        record.out.remember(both)


def in_barred_places(tombstones: Tombstones, manifest: Manifest, cases: Sequence[Case]) -> set[str]:
    """Return the keys of the cases with no id that lie in a withdrawn patient's own file or folder."""
    paths, nameless = PathDigests(), (case for case in cases if tombstones.digests and not case.patient)
    return {
        c.key for c in nameless if not tombstones.digests.isdisjoint(paths.places(manifest.location_of(c)))
    }


def without_barred(
    executor: Executor, record: RunRecord, cases: Sequence[Case], placed: set[str]
) -> list[Case]:
    """Leave out what is a withdrawn patient's by content, or by place unless it has had another id."""
    others = _images_with_ids(executor) if placed else set()
    kept, renamed, new = [], [], 0
    for case in cases:
        if is_barred(executor.tombstones, case.key, case.patient, case.source.digest, case.path):
            renamed += [case] * bool(case.patient)
        elif case.key in placed and case.source.digest not in others:
            new += 1
        else:
            kept.append(case)
    if renamed:
        # Their other id may be a withdrawn patient's too, so they are named by row alone.
        rows = sorted({case.row.number for case in renamed} - {0})[:MOST_ROWS_NAMED]
        where = f" (rows {', '.join(map(str, rows))})" if rows else ""
        record.note(
            f"Left out {len(renamed):,} images that are a withdrawn patient's, under another id{where}. "
            "If they are another patient's own, 'pathdist store restore' lets them back in."
        )
    if new:
        record.note(
            f"Left out {new:,} new images with no id that lie where a withdrawn patient's did. "
            "If they are another patient's, move them, or list them under that id."
        )
    return kept


def _earlier_versions(folder: ResultsFolder, paths: frozenset[str]) -> set[str]:
    """Return what was seen with no id at these paths and has left the archive, as only its runs can tell."""
    runs = [Decisions.read(run) for run in folder.runs()]
    cases = [(run.path_of(key, case), case) for run in runs for key, case in run.cases.items()]
    others = {case.digest for _, case in cases if case.patient} | {"", NO_CONTENT}
    others.update(case.digest for run in runs[-1:] for case in run.cases.values())
    return {case.digest for path, case in cases if path in paths} - others


def _images_with_ids(executor: Executor) -> set[str]:
    store = executor.existing_store
    return {image for _, image in index.read_pairs(store, index.PATIENT_IMAGES)} if store else set()
