"""Feeding batches to the cluster, a bounded number at a time."""

import dataclasses
import importlib
import math
import pickle
import queue
import time
import uuid
from collections.abc import Generator
from typing import TYPE_CHECKING

from pathdist.errors import RunFailedError
from pathdist_jobs.runtime.cluster import Cluster
from pathdist_jobs.runtime.isolation import run_isolated
from pathdist_jobs.runtime.stage import Batch, TaskOutcome
from pathdist_jobs.runtime.worker import run_here, run_task

if TYPE_CHECKING:
    from distributed import Future

TASKS_PER_THREAD = 2
MAX_WORKER_DEATHS = 5
POLL_S = 1.0
FETCH_S = 10.0
SMALLEST_BATCH_SHARE = 8


def dispatch(work: Batch, cluster: Cluster, *, patience_s: float) -> Generator[TaskOutcome, None, None]:
    """Split ``work`` into tasks and yield their outcomes. Fail after ``patience_s`` with no worker."""
    client = cluster.staffed_for(len(work.items))  # first, so that Dask is imported while the cluster starts
    from distributed import KilledWorker

    threads = cluster.threads
    running: dict[Future, tuple[Batch, int]] = {}
    finished: queue.SimpleQueue[Future] = queue.SimpleQueue()

    def submit(batch: Batch, deaths: int = 0) -> None:
        if deaths == MAX_WORKER_DEATHS:
            raise RunFailedError(f"workers keep dying in the stage {work.stage.name!r}; see their logs")
        key = f"{work.stage.name}-{uuid.uuid4().hex}"
        with cluster.connection_errors():
            future = client.submit(
                run_task, pickle.dumps(batch), run_isolated if deaths else run_here, key=key
            )
        running[future] = batch, deaths
        future.add_done_callback(finished.put)

    start, polled_at = 0, time.monotonic()
    staffed_at = polled_at
    try:
        while running or start < len(work.items):
            while start < len(work.items) and len(running) < TASKS_PER_THREAD * threads:
                size = _batch_size(len(work.items) - start, work.stage.batch, threads)
                submit(dataclasses.replace(work, items=work.items[start : start + size]))
                start += size
            importlib.import_module("xarray")  # the results will need it, and the driver is idle now
            if time.monotonic() > polled_at + POLL_S:
                cluster.staffed_for(len(work.items))
                live, polled_at = cluster.live_threads(), time.monotonic()
                threads, staffed_at = (live, polled_at) if live else (threads, staffed_at)
                if polled_at > staffed_at + patience_s:
                    raise RunFailedError(f"the cluster has had no worker for {patience_s:g} s")
            try:
                future = finished.get(timeout=POLL_S)
            except queue.Empty:
                continue
            batch, deaths = running.pop(future)
            if future.cancelled():
                raise cluster.lost()
            # Dask would wait for ever for an outcome that died with the last worker.
            with cluster.connection_errors():
                try:
                    outcome = future.result(timeout=FETCH_S * 2**deaths)
                except (KilledWorker, TimeoutError):
                    outcome = None
            future.release()
            if outcome:
                yield outcome
            else:
                submit(batch, deaths + 1)
    finally:
        for future in running:
            future.release()


def _batch_size(remaining: int, most: int, threads: int) -> int:
    """Shrink towards the end, so that the workers finish together."""
    share = math.ceil(remaining / (TASKS_PER_THREAD * threads))
    return min(most, max(share, most // SMALLEST_BATCH_SHARE))
