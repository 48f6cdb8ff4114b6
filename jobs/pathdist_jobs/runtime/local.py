"""The default cluster: one-thread workers on loopback, under a process of their own.

Starting Dask's workers changes a process's environment and configuration, and has them import its main
script. So the caller's process only connects.
"""

import asyncio
import atexit
import contextlib
import gc
import json
import logging
import os
import subprocess
import sys
import tempfile
from typing import Any

from pathdist.errors import RunFailedError
from pathdist_jobs.runtime import process, tls

log = logging.getLogger(__name__)

START_ATTEMPTS = 3
MEMORY_PER_WORKER = 2 * 2**30
# Dask's own value has glibc map and fault in every image buffer afresh.
ALLOCATOR = {"MALLOC_TRIM_THRESHOLD_": str(128 * 2**20), "MALLOC_MMAP_THRESHOLD_": str(32 * 2**20)}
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
    # Tasks return only outcomes, so spilling frees nothing, and a paused worker would never resume.
    "distributed.worker.memory.target": False,
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.pause": False,
}


def default_workers() -> int:
    from dask.system import CPU_COUNT
    from distributed.system import MEMORY_LIMIT

    return max(1, min(CPU_COUNT, MEMORY_LIMIT // MEMORY_PER_WORKER))


class LocalWorkers(contextlib.ExitStack):
    """Starts the process that keeps up to ``most`` workers. It ends when its input does, however we end."""

    def __init__(self, most: int | None) -> None:
        super().__init__()
        # Dask logs tracebacks about events that we handle and explain.
        level = logging.WARNING if log.isEnabledFor(logging.DEBUG) else logging.CRITICAL
        self._keeper: Any = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(most or 0), str(level)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=ALLOCATOR | process.child_environment(),
            process_group=0,  # Ctrl-C reaches the driver alone
        )
        self.callback(self._keeper.communicate, b"0\n")

    def ask_for(self, workers: int) -> None:
        with contextlib.suppress(BrokenPipeError):
            self._keeper.stdin.write(f"{workers}\n".encode())
            self._keeper.stdin.flush()

    def wait(self) -> tuple[str, dict[str, str]]:
        """Return the scheduler's address and TLS keys, once the workers that were last asked for run."""
        answer = json.loads(self._keeper.stdout.readline() or "{}")
        if "address" not in answer:
            raise RunFailedError(
                answer.get("error", "the local cluster has gone; run the same command again")
            )
        return answer["address"], answer["keys"]


async def _keep(scratch: str, most: int, log_level: int) -> None:
    """Answer each number on standard input, until 0, when that many workers run."""
    import dask.config
    from distributed import LocalCluster, Security
    from distributed.system import MEMORY_LIMIT

    gc.enable()
    atexit.register(gc.freeze)
    answers, most = os.dup(1), most or default_workers()
    os.dup2(2, 1)  # what a worker prints must not pass for an answer
    dask.config.set(LOCAL_CONFIGURATION)
    tls.contain_errors()
    # Whoever can use a scheduler can run code as this user. Only the driver is told these new keys.
    security = Security.temporary()
    keys = {name: getattr(security, name) for name in ("tls_ca_file", "tls_client_cert", "tls_client_key")}
    async with LocalCluster(
        n_workers=0,
        threads_per_worker=1,
        memory_limit=MEMORY_LIMIT // most,
        host="127.0.0.1",
        protocol="tls",
        security=security,
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        silence_logs=log_level,
        local_directory=scratch,
        preload=[process.__name__],
        asynchronous=True,
    ) as cluster:
        while wanted := int(await asyncio.to_thread(sys.stdin.readline) or 0):
            answer = await _scaled(cluster, max(min(wanted, most), len(cluster.worker_spec)))
            with contextlib.suppress(BrokenPipeError):
                os.write(answers, f"{json.dumps(answer | {'keys': keys})}\n".encode())
        await asyncio.gather(*(nanny.close(timeout=1) for nanny in cluster.workers.values()))


async def _scaled(cluster: Any, workers: int) -> dict[str, Any]:
    """A nanny restarts its worker, but gives up for good if that dies while starting; this replaces it."""
    for _ in range(START_ATTEMPTS):
        for name in [name for name, nanny in cluster.workers.items() if nanny.status.name != "running"]:
            await cluster.workers.pop(name).close(timeout=1)
        cluster.scale(workers)
        try:
            await cluster
            return {"address": cluster.scheduler_address}
        except Exception as error:
            cause = error.__cause__ or error
    return {"error": f"a worker cannot start: {cause!r}"}


# Each worker imports this module too. No collection finds anything while Dask is imported.
if __name__ in ("__main__", "__mp_main__"):
    gc.disable()
if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="pathdist-", ignore_cleanup_errors=True) as folder:
        asyncio.run(_keep(folder, *map(int, sys.argv[1:])))
