"""From a manifest or a folder to cases that are known by their content."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pathdist.errors import RunFailedError
from pathdist_jobs.runtime.executor import Executor
from pathdist_jobs.runtime.hashing import hash_all
from pathdist_jobs.runtime.options import StrPath
from pathdist_jobs.workflow.answers import Answer
from pathdist_jobs.workflow.changes import Decided, Decisions, gives_answers, is_barred, refuse_if_lost
from pathdist_jobs.workflow.erasing import erase_from_results
from pathdist_jobs.workflow.record import RunRecord
from pathdist_storage.encoding.digests import digest_of
from pathdist_storage.sources.large import over_limit
from pathdist_storage.sources.source import Source
from pathdist_storage.store.erasure import erase
from pathdist_storage.store.handles import Result
from pathdist_storage.store.identity import identify
from pathdist_storage.store.sightings import NO_CONTENT, PathDigests, Sighting, record_sightings
from pathdist_storage.store.tombstones import Tombstones
from pathdist_storage.tables.manifest import Case, Layout, Manifest, read_input

MOST_ROWS_NAMED = 20


@dataclass(frozen=True)
class Inputs:
    """The cases of a sound manifest, in its order, less those of forgotten patients."""

    manifest: Manifest
    cases: Sequence[Case]

    @property
    def digest(self) -> str:
        """What tells this input from others that are run into the same results folder."""
        return digest_of(self.manifest.location)


def read_manifest(executor: Executor, path: StrPath, layout: Layout, *required: str) -> Manifest:
    """List a manifest's or a folder's cases. A task notes its own problems with rows in the table."""
    options, store = executor.options, executor.existing_store
    return read_input(
        path, layout, required=required, columns=options.columns, exclude=[options.store], store=store
    )


def resolve_inputs(
    executor: Executor, record: RunRecord, manifest: Manifest, *, images: bool = True, masks: bool = False
) -> Inputs:
    """Refuse a faulty manifest, or return its cases with the digests of their ``images`` and ``masks``."""
    manifest.check()
    record.refuse_other_answers()
    _agree_on_who_is_forgotten(executor, record, uses_store=images)
    paths = PathDigests()
    cases = [
        replace(case, path=paths.of_path(manifest.location_of(case)))
        for case in manifest.cases
        if not executor.tombstones.has_patient(case.patient)
    ]
    if images:
        inputs = Inputs(manifest, _with_sources(executor, record, manifest, cases, masks))
        # The most that the run can answer, so that it stops before any work if that is too little.
        hoped = [Answer(c, Result("", "failed" if c.source.problem else "ok")) for c in inputs.cases]
        decided = {answer.case.key: Decided.of(answer) for answer in hoped}
        guard_answers(executor, record, inputs, Decisions(record.command, inputs.digest, "", decided))
    else:
        inputs = Inputs(manifest, _without_barred(executor, cases))
    if not inputs.cases:
        kinds = " ".join(manifest.layout.suffixes)
        raise RunFailedError(f"{manifest.table.path}: there is no image to read here ({kinds})")
    return inputs


def guard_answers(executor: Executor, record: RunRecord, inputs: Inputs, after: Decisions) -> None:
    """Fail rather than lose the last run's answers. Training on another input has no answers to lose."""
    before = None if executor.options.accept_missing else record.last_decisions(executor.tombstones)
    if before and (gives_answers(record.command) or before.input == after.input):
        refuse_if_lost(before, after, listed=inputs.manifest.is_table)


def _agree_on_who_is_forgotten(executor: Executor, record: RunRecord, *, uses_store: bool) -> None:
    """Erase from the store and from the results folder whoever only the other has forgotten."""
    in_store, in_results = executor.tombstones, record.out.tombstones() if record.out else Tombstones()
    executor.tombstones = both = in_store | in_results
    if both != in_store and (uses_store or executor.existing_store):
        both.write(executor.store)
        erase(executor.store)
    if both != in_results and record.out and record.out.runs():
        erase_from_results(record.out, both)
        record.out.remember(both)


def _without_barred(executor: Executor, cases: Sequence[Case]) -> list[Case]:
    """No image is opened here, so a case with no id is known only by its path."""
    return [case for case in cases if case.patient or case.path not in executor.tombstones.digests]


def _with_sources(
    executor: Executor, record: RunRecord, manifest: Manifest, cases: Sequence[Case], masks: bool
) -> list[Case]:
    """Identify each case's files, and record whose they are, so that the patient can be erased later."""
    masked = {case.key: manifest.mask_files(case) for case in cases if masks and case.row["mask"]}
    inputs = [*(() if case.unsupported else case.files for case in cases), *masked.values()]

    def refusal(place: int, size: int) -> str:
        files, series = inputs[place], cases[place].row["series"] if place < len(cases) else ""
        return over_limit(lambda: manifest.layout.check_limits(files, series, size), len(files), size)

    sources = identify(
        inputs,
        executor.store,
        settle_s=executor.options.settle,
        listed_at=manifest.listed_at,
        names_matter=manifest.layout.companions is not None,
        hash_all=lambda files: hash_all(files, executor.cluster, executor.options),
        refusal=refusal,
    )
    mask_sources = dict(zip(masked, sources[len(cases) :], strict=True))
    resolved, barred = [], []
    for case, source in zip(cases, sources, strict=False):
        if is_barred(executor.tombstones, case.key, case.patient, source.digest, case.path):
            barred.append(case)
            continue
        if case.unsupported:
            source = Source("", case.files, problem=case.unsupported)
        mask = mask_sources.get(case.key)
        if mask and mask.problem:
            mask = replace(mask, problem=f"mask: {mask.problem}")
        resolved.append(replace(case, source=source, mask=mask))
    seen = [
        Sighting(manifest.location_of(c), c.path, c.patient, c.source.digest or NO_CONTENT) for c in resolved
    ]
    record_sightings(executor.store, seen)
    _note_barred(record, [case for case in barred if case.patient])
    return resolved


def _note_barred(record: RunRecord, cases: Sequence[Case]) -> None:
    """Their other id may be a withdrawn patient's too, so they are named by row alone."""
    if cases:
        rows = sorted({case.row.number for case in cases} - {0})[:MOST_ROWS_NAMED]
        where = f" (rows {', '.join(map(str, rows))})" if rows else ""
        record.note(
            f"Left out {len(cases):,} images that are a withdrawn patient's, under another id{where}. "
            "If they are another patient's own, 'pathdist store restore' lets them back in."
        )
