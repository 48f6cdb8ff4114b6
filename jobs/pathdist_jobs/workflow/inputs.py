"""From a manifest or a folder to cases that are known by their content."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from pathdist.errors import RunFailedError
from pathdist_jobs.runtime.executor import Executor
from pathdist_jobs.runtime.hashing import hash_all
from pathdist_jobs.runtime.options import StrPath
from pathdist_jobs.workflow.changes import refuse_if_vanished
from pathdist_jobs.workflow.record import RunRecord
from pathdist_storage.encoding.digests import digest_of
from pathdist_storage.sources.source import Source
from pathdist_storage.store import index
from pathdist_storage.store.identity import identify
from pathdist_storage.store.tombstones import patient_digest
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


def read_manifest(
    executor: Executor, record: RunRecord, path: StrPath, layout: Layout, *required: str
) -> Manifest:
    """List a manifest's or a folder's cases. A task notes its own problems with rows in the table."""
    options, store = executor.options, executor.existing_store
    ours = [options.store, *([record.out.path] if record.out else [])]
    return read_input(path, layout, required=required, columns=options.columns, exclude=ours, store=store)


def resolve_inputs(
    executor: Executor, record: RunRecord, manifest: Manifest, *, images: bool = True, masks: bool = False
) -> Inputs:
    """Refuse a faulty manifest, or return its cases with the digests of their ``images`` and ``masks``."""
    manifest.check()
    cases = [case for case in manifest.cases if not executor.tombstones.has_patient(case.patient)]
    inputs = Inputs(manifest, _with_sources(executor, manifest, cases, masks) if images else cases)
    before = record.last_decisions(executor.tombstones)
    if images and before and before.input == inputs.digest and not executor.options.accept_missing:
        refuse_if_vanished(before, inputs.cases, listed=manifest.is_table)
    if not inputs.cases:
        kinds = " ".join(manifest.layout.suffixes)
        raise RunFailedError(f"{manifest.table.path}: there is no image to read here ({kinds})")
    return inputs


def _with_sources(executor: Executor, manifest: Manifest, cases: Sequence[Case], masks: bool) -> list[Case]:
    """Identify each case's files, and record whose they are, so that the patient can be erased later."""
    masked = {case.key: manifest.mask_files(case) for case in cases if masks and case.row["mask"]}
    sources = identify(
        [*(case.files for case in cases), *masked.values()],
        executor.store,
        settle_s=executor.options.settle,
        listed_at=manifest.listed_at,
        hash_all=lambda files: hash_all(files, executor.cluster, executor.options),
    )
    mask_sources = dict(zip(masked, sources[len(cases) :], strict=True))
    resolved = []
    for case, source in zip(cases, sources, strict=False):
        if source.digest in executor.tombstones.digests:
            if not case.patient:
                continue
            source = Source("", case.files, problem="the file is a copy of a withdrawn patient's image")
        mask = mask_sources.get(case.key)
        if mask and mask.problem:
            mask = dataclasses.replace(mask, problem=f"mask: {mask.problem}")
        resolved.append(dataclasses.replace(case, source=source, mask=mask))
    owners = {(patient_digest(c.patient), c.source.digest) for c in resolved if c.patient and c.source.size}
    if new := owners - index.read_pairs(executor.store, index.PATIENT_IMAGES):
        index.add_pairs(executor.store, index.PATIENT_IMAGES, new)
    return resolved
