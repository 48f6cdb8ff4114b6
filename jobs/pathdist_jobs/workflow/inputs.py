"""From a manifest or a folder to cases that are known by their content."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pathdist.errors import RunFailedError
from pathdist_jobs.runtime.executor import Executor
from pathdist_jobs.runtime.hashing import hash_all
from pathdist_jobs.runtime.options import StrPath
from pathdist_jobs.workflow.answers import Answer
from pathdist_jobs.workflow.barring import agree_on_who_is_forgotten, in_barred_places, without_barred
from pathdist_jobs.workflow.changes import Decided, Decisions, gives_answers, refuse_if_lost
from pathdist_jobs.workflow.record import RunRecord
from pathdist_storage.encoding.digests import digest_of
from pathdist_storage.sources.large import over_limit
from pathdist_storage.sources.source import Source, hashed_source
from pathdist_storage.store.handles import Result
from pathdist_storage.store.identity import identify
from pathdist_storage.store.sightings import NO_CONTENT, PathDigests, Sighting, record_sightings
from pathdist_storage.store.store import Store
from pathdist_storage.tables.manifest import Case, Layout, Manifest, read_input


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
    agree_on_who_is_forgotten(executor, record, uses_store=images)
    paths = PathDigests()
    cases = [
        replace(case, path=paths.of_path(manifest.location_of(case)))
        for case in manifest.cases
        if not executor.tombstones.has_patient(case.patient)
    ]
    placed, barred = in_barred_places(executor.tombstones, manifest, cases), executor.tombstones.digests
    if images:
        cases = _with_sources(executor, manifest, cases, masks)
    else:  # only an image that may be a withdrawn patient's is read
        cases = [
            replace(c, source=hashed_source(c.files)) if c.path in barred or c.key in placed else c
            for c in cases
        ]
    inputs = Inputs(manifest, without_barred(executor, record, cases, placed))
    if images:
        _record_whose(executor.store, manifest, inputs.cases)
        # The most that the run can answer, so that it stops before any work if that is too little.
        hoped = [Answer(c, Result("", "failed" if c.source.problem else "ok")) for c in inputs.cases]
        decided = {answer.case.key: Decided.of(answer) for answer in hoped}
        guard_answers(executor, record, inputs, Decisions(record.command, inputs.digest, "", decided))
    if not inputs.cases:
        kinds = " ".join(manifest.layout.suffixes)
        raise RunFailedError(f"{manifest.table.path}: there is no image to read here ({kinds})")
    return inputs


def guard_answers(executor: Executor, record: RunRecord, inputs: Inputs, after: Decisions) -> None:
    """Fail rather than lose the last run's answers. Training on another input has no answers to lose."""
    before = None if executor.options.accept_missing else record.last_decisions(executor.tombstones)
    if before and (gives_answers(record.command) or before.input == after.input):
        refuse_if_lost(before, after, listed=inputs.manifest.is_table)


def _with_sources(executor: Executor, manifest: Manifest, cases: Sequence[Case], masks: bool) -> list[Case]:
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
    resolved = []
    for case, source in zip(cases, sources, strict=False):
        if case.unsupported:
            source = Source("", case.files, problem=case.unsupported)
        mask = mask_sources.get(case.key)
        if mask and mask.problem:
            mask = replace(mask, problem=f"mask: {mask.problem}")
        resolved.append(replace(case, source=source, mask=mask))
    return resolved


def _record_whose(store: Store, manifest: Manifest, cases: Sequence[Case]) -> None:
    """So that a patient can be erased later."""
    seen = [
        Sighting(manifest.location_of(c), c.path, c.patient, c.source.digest or NO_CONTENT) for c in cases
    ]
    record_sightings(store, seen)
