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
from pathdist_jobs.runner.cluster import Cluster
from pathdist_jobs.runner.isolation import run_isolated
from pathdist_jobs.runner.stage import Batch, Receipt
from pathdist_jobs.runner.tasks import run_task

if TYPE_CHECKING:
    from distributed import Future

TASKS_PER_THREAD = 2
MAX_WORKER_DEATHS = 5
POLL_S = 1.0
SMALLEST_BATCH_SHARE = 8


def dispatch(work: Batch, cluster: Cluster, *, patience_s: float) -> Generator[Receipt, None, None]:
    """Split ``work`` into tasks and yield their receipts. Fail after ``patience_s`` with no worker."""
    from distributed import KilledWorker

    threads = cluster.threads
    client = cluster.staffed_for(len(work.units))
    running: dict[Future, tuple[Batch, int]] = {}
    finished: queue.SimpleQueue[Future] = queue.SimpleQueue()

    def submit(batch: Batch, deaths: int = 0) -> None:
        if deaths == MAX_WORKER_DEATHS:
            raise RunFailedError(f"workers keep dying in the stage {work.stage.name!r}; see their logs")
        key = f"{work.stage.name}-{uuid.uuid4().hex}"
        with cluster.connection_errors():
            future = client.submit(run_isolated if deaths else run_task, pickle.dumps(batch), key=key)
        running[future] = batch, deaths
        future.add_done_callback(finished.put)

    start, polled_at = 0, time.monotonic()
    staffed_at = polled_at
    try:
        while running or start < len(work.units):
            while start < len(work.units) and len(running) < TASKS_PER_THREAD * threads:
                size = _batch_size(len(work.units) - start, work.stage.batch, threads)
                submit(dataclasses.replace(work, units=work.units[start : start + size]))
                start += size
            importlib.import_module("xarray")  # the results will need it, and the driver is idle now
            if time.monotonic() > polled_at + POLL_S:
                cluster.staffed_for(len(work.units))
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
            try:
                with cluster.connection_errors():
                    # A receipt that died with its worker is computed again, which may take long.
                    receipt = future.result(timeout=POLL_S * 10)
            except KilledWorker:
                submit(batch, deaths + 1)
                continue
            except RunFailedError as error:
                if not isinstance(error.__cause__, TimeoutError):
                    raise
                running[future] = batch, deaths
                future.add_done_callback(finished.put)
                continue
            future.release()
            yield receipt
    finally:
        for future in running:
            future.release()


def _batch_size(remaining: int, most: int, threads: int) -> int:
    """Shrink towards the end, so that the workers finish together."""
    share = math.ceil(remaining / (TASKS_PER_THREAD * threads))
    return min(most, max(share, most // SMALLEST_BATCH_SHARE))
