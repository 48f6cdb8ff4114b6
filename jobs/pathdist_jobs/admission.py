"""From a manifest's rows to cases that are known by their content, and to the patients behind them."""

import dataclasses
import uuid
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from pathdist_jobs.options import RunOptions
from pathdist_jobs.progress import progress_bar
from pathdist_jobs.runner.runner import Runner
from pathdist_storage.sources.source import Source, UnavailableError, hash_files
from pathdist_storage.store import index
from pathdist_storage.store.identity import identify
from pathdist_storage.store.tombstones import patient_digest
from pathdist_storage.tables.manifest import Case, Manifest

FILES_PER_TASK = 32
HASHING_THREADS = 8
HASHED_ON_CLUSTER_FROM = 1000


def with_sources(
    cases: Sequence[Case],
    manifest: Manifest,
    runner: Runner,
    options: RunOptions,
    *,
    masks: bool,
    listed_at: float,
) -> list[Case]:
    """Identify each case's files, and record whose they are, so that the patient can be erased later."""
    masked = {case.key: manifest.mask_files(case) for case in cases if masks and case.row["mask"]}
    sources = identify(
        [*(case.files for case in cases), *masked.values()],
        runner.store,
        settle_s=options.settle,
        listed_at=listed_at,
        hash_all=lambda files: _hash_all(files, runner, options),
    )
    mask_sources = dict(zip(masked, sources[len(cases) :], strict=True))
    admitted = []
    for case, source in zip(cases, sources, strict=False):
        if source.digest in runner.tombstones.digests:
            if not case.patient:
                continue
            source = Source("", case.files, problem="the file is a copy of a withdrawn patient's image")
        mask = mask_sources.get(case.key)
        if mask and mask.problem:
            mask = dataclasses.replace(mask, problem=f"mask: {mask.problem}")
        admitted.append(dataclasses.replace(case, source=source, mask=mask))
    owners = {(patient_digest(c.patient), c.source.digest) for c in admitted if c.patient and c.source.size}
    if new := owners - index.read_pairs(runner.store, index.PATIENT_IMAGES):
        index.add_pairs(runner.store, index.PATIENT_IMAGES, new)
    return admitted


def patient_groups(cases: Sequence[Case]) -> NDArray[np.str_]:
    """Return the group to split each case by: its patient, joined with any who has an identical image.

    A group is named by the least digest of its images, so that splits do not depend on ids or row order.
    """
    first_image: dict[str, str] = {}
    group = linked_groups(
        (c.source.digest, first_image.setdefault(c.patient, c.source.digest)) for c in cases
    )
    return np.array([group[case.source.digest] for case in cases])


def linked_groups(links: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Return, for each name in ``links``, the least name that a chain of them joins it to."""
    parent: dict[str, str] = {}

    def root(name: str) -> str:
        while parent.setdefault(name, name) != name:
            name = parent[name]
        return name

    for link in links:
        least, other = sorted(map(root, link))
        parent[other] = least
    return {name: root(name) for name in parent}


def _hash_all(files: list[str], runner: Runner, options: RunOptions) -> Iterator[str | UnavailableError]:
    groups = [files[start : start + FILES_PER_TASK] for start in range(0, len(files), FILES_PER_TASK)]
    many = len(files) >= HASHED_ON_CLUSTER_FROM

    def on_cluster(group: list[str]) -> list[str | UnavailableError]:
        with runner.cluster.connection_errors():
            task = runner.cluster.client.submit(hash_files, group, key=f"digests-{uuid.uuid4().hex}")
        try:
            digests = task.result(timeout=options.wait_for_workers)
        except Exception:
            return hash_files(group)
        # What a worker cannot read, the driver may; the check of the workers then says which one it is.
        return digests if all(isinstance(digest, str) for digest in digests) else hash_files(group)

    # One machine's link would otherwise carry the whole archive before any work began.
    remote = many and not runner.cluster.is_local and runner.cluster.live_threads() > 0
    pool = ThreadPoolExecutor(2 * runner.cluster.threads if remote else HASHING_THREADS)
    try:
        with progress_bar("digests", len(files), options.progress and many) as advance:
            for digests in pool.map(on_cluster if remote else hash_files, groups):
                advance(len(digests))
                yield from digests
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
