"""Hashing input files, in threads here or on the workers."""

import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from pathdist_jobs.runtime.cluster import Cluster
from pathdist_jobs.runtime.options import RunOptions
from pathdist_jobs.runtime.progress import progress_bar
from pathdist_storage.sources.source import UnavailableError, hash_files

FILES_PER_TASK = 32
HASHING_THREADS = 8
HASHED_ON_CLUSTER_FROM = 1000


def hash_all(files: list[str], cluster: Cluster, options: RunOptions) -> Iterator[str | UnavailableError]:
    groups = [files[start : start + FILES_PER_TASK] for start in range(0, len(files), FILES_PER_TASK)]
    many = len(files) >= HASHED_ON_CLUSTER_FROM

    def on_cluster(group: list[str]) -> list[str | UnavailableError]:
        with cluster.connection_errors():
            task = cluster.client.submit(hash_files, group, key=f"digests-{uuid.uuid4().hex}")
        try:
            digests = task.result(timeout=options.wait_for_workers)
        except Exception:
            return hash_files(group)
        # What a worker cannot read, the driver may; the check of the workers then says which one it is.
        return digests if all(isinstance(digest, str) for digest in digests) else hash_files(group)

    # One machine's link would otherwise carry the whole archive before any work began.
    remote = many and not cluster.is_local and cluster.live_threads() > 0
    pool = ThreadPoolExecutor(2 * cluster.threads if remote else HASHING_THREADS)
    try:
        with progress_bar("digests", len(files), options.progress and many) as advance:
            for digests in pool.map(on_cluster if remote else hash_files, groups):
                advance(len(digests))
                yield from digests
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
