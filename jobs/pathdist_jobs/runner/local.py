"""The default cluster: one-thread worker processes under nannies, on loopback."""

import asyncio
import contextlib
import importlib.machinery
import logging
import multiprocessing.resource_tracker
import os
import signal
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from pathdist.errors import RunFailedError
from pathdist_jobs.runner import process

if TYPE_CHECKING:
    from distributed import Client, Nanny

log = logging.getLogger(__name__)

START_ATTEMPTS = 3
MEMORY_PER_WORKER = 2 * 2**30
LOCAL_CONFIGURATION = {
    "distributed.scheduler.allowed-failures": 0,
    "distributed.scheduler.worker-ttl": "10 minutes",
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    # With every core computing, what Dask measures for its dashboard comes out of the workers' time.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.tick.cycle": "10s",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.worker.memory.monitor-interval": "500ms",
    # Tasks return only receipts, so spilling frees nothing, and a paused worker would never resume.
    "distributed.worker.memory.target": False,
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.pause": False,
    # Dask's own value has glibc map and fault in every image buffer afresh.
    "distributed.nanny.pre-spawn-environ": {
        **process.ONE_THREAD,
        "MALLOC_TRIM_THRESHOLD_": str(128 * 2**20),
        "MALLOC_MMAP_THRESHOLD_": str(32 * 2**20),
    },
}


def default_workers() -> int:
    from dask.system import CPU_COUNT
    from distributed.system import MEMORY_LIMIT

    return max(1, min(CPU_COUNT, MEMORY_LIMIT // MEMORY_PER_WORKER))


def dask_log_level() -> int:
    """Dask logs tracebacks about events that the runner handles and explains: show them only to debug."""
    return logging.WARNING if log.isEnabledFor(logging.DEBUG) else logging.CRITICAL


@dataclass
class LocalWorkers:
    """A nanny restarts its worker, but gives up for good if that dies while starting; this replaces it."""

    client: "Client"
    nanny_options: dict[str, Any]
    nannies: list["Nanny"] = field(default_factory=list)

    def keep_at_least(self, workers: int) -> None:
        from distributed import Nanny, Status

        async def start(count: int) -> list[Any]:
            new = [Nanny(self.client.scheduler.address, **self.nanny_options) for _ in range(count)]
            self.nannies += new
            return await asyncio.gather(*(nanny.start() for nanny in new), return_exceptions=True)

        errors: list[Any] = []
        for _ in range(START_ATTEMPTS):
            lacking = workers - sum(nanny.status == Status.running for nanny in self.nannies)
            started = self.client.sync(start, lacking) if lacking > 0 else []
            if not (errors := [each for each in started if isinstance(each, BaseException)]):
                return
        raise RunFailedError(f"a worker cannot start: {errors[0].__cause__ or errors[0]}") from errors[0]

    def close(self) -> None:
        async def close_all() -> None:
            await asyncio.gather(*(nanny.close(timeout=1) for nanny in self.nannies), return_exceptions=True)

        self.client.sync(close_all)


@contextlib.contextmanager
def local_workers(most: int) -> Iterator[LocalWorkers]:
    """Start a scheduler with no worker yet. Each of up to ``most`` will get an equal share of the memory."""
    import dask.config
    from distributed import Client, LocalCluster
    from distributed.system import MEMORY_LIMIT

    with contextlib.ExitStack() as stack:
        stack.enter_context(dask.config.set(LOCAL_CONFIGURATION))
        stack.enter_context(_restored_environment())
        stack.enter_context(_main_not_imported_by_workers())
        scratch = tempfile.TemporaryDirectory(prefix="pathdist-", ignore_cleanup_errors=True)
        common: dict[str, Any] = {
            "host": "127.0.0.1",
            "protocol": "tcp",
            "dashboard_address": "127.0.0.1:0",
            "silence_logs": dask_log_level(),
        }
        own = {"local_directory": stack.enter_context(scratch), "preload": [process.__name__]}
        with _interrupt_kept_from_children():
            cluster = LocalCluster(n_workers=0, scheduler_kwargs={"dashboard": False}, **common)
            client = stack.enter_context(Client(stack.enter_context(cluster), set_as_default=False))
        workers = LocalWorkers(client, {"nthreads": 1, "memory_limit": MEMORY_LIMIT // most, **common, **own})
        stack.callback(workers.close)
        yield workers


@contextlib.contextmanager
def _restored_environment() -> Iterator[None]:
    """Undo the variables that a nanny sets in its own process, which here is the caller's."""
    import dask.config

    before = {name: os.environ.get(name) for name in dask.config.get("distributed.nanny.pre-spawn-environ")}
    os.environ.update(process.ONE_THREAD)  # an inherited value would win
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextlib.contextmanager
def _main_not_imported_by_workers() -> Iterator[None]:
    """Let a script call a job without a ``__main__`` guard: multiprocessing skips a module of this name."""
    main = sys.modules["__main__"]
    before = getattr(main, "__spec__", None)
    main.__spec__ = importlib.machinery.ModuleSpec("__main__", None)
    try:
        yield
    finally:
        main.__spec__ = before


@contextlib.contextmanager
def _interrupt_kept_from_children() -> Iterator[None]:
    """Threads and processes started here inherit the mask, so Ctrl-C reaches the driver alone."""
    multiprocessing.resource_tracker.ensure_running()  # starting it would clear the mask
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
