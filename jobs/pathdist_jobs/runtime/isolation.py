"""Finding the work item that killed a worker.

A worker's death counts against every task that it held, and it may have been killed from outside. So the
batch is run again in a subprocess that names each work item before starting it, and only an item that kills
that too is blamed.
"""

import dataclasses
import os
import pickle
import signal
import subprocess
import sys
import time

from pathdist.errors import PathdistError, RunFailedError
from pathdist_jobs.runtime import process
from pathdist_jobs.runtime.stage import Batch, TaskOutcome
from pathdist_jobs.runtime.worker import run_batch
from pathdist_storage.store.shards import Entry

MAX_UNEXPLAINED_DEATHS = 3
CRASHES = (signal.SIGSEGV, signal.SIGABRT, signal.SIGFPE, signal.SIGILL)
_OUTCOME = b"\0"


def run_isolated(batch: Batch) -> TaskOutcome:
    """Run a batch whose worker died."""
    blamed: list[tuple[Entry, str]] = []
    killed_once: set[str] = set()
    unexplained = 0
    while True:
        started = time.monotonic()
        child = subprocess.run(
            [sys.executable, "-P", "-m", __name__],
            input=pickle.dumps(batch),
            capture_output=True,
            env=process.child_environment(),
        )
        names, finished, pickled_outcome = child.stdout.partition(_OUTCOME)
        if finished and child.returncode == 0:
            outcome: TaskOutcome = pickle.loads(pickled_outcome)
            outcome.entries += blamed
            return outcome
        last = names.decode().splitlines()[-1] if names else ""
        if not last:
            if (unexplained := unexplained + 1) == MAX_UNEXPLAINED_DEATHS:
                raise RunFailedError(f"a worker's subprocess keeps dying (status {child.returncode})")
        elif child.returncode == -signal.SIGKILL and last not in killed_once:
            killed_once.add(last)
        else:
            blamed.append(_blame(batch, last, child.returncode, time.monotonic() - started))
            batch = dataclasses.replace(batch, items=[item for item in batch.items if item.digest != last])


def _blame(batch: Batch, digest: str, status: int, elapsed_s: float) -> tuple[Entry, str]:
    if -status in CRASHES:
        item = next(item for item in batch.items if item.digest == digest)
        entry = item.entry("failed", f"it crashes its reader ({signal.Signals(-status).name})")
        return entry, batch.store.commit(batch.folder, batch.stage.record.schema, [(entry, {})])
    # A slow share or a full machine may be the cause of these, so they are not remembered.
    if status == -signal.SIGKILL:
        reason = "its process was killed, probably for lack of memory; use fewer workers, or larger ones"
    elif elapsed_s >= batch.limit_s:
        reason = f"it did not finish in {batch.limit_s:g} s; --time-limit allows longer"
    else:
        reason = f"it ended its process with status {status}"
    return Entry(digest, "failed", reason), ""


def _main() -> None:
    process.dask_setup()
    with os.fdopen(os.dup(1), "wb", buffering=0) as parent:
        os.dup2(2, 1)  # what libraries print must not pass for a work item's name
        batch = pickle.load(sys.stdin.buffer)
        try:
            outcome = run_batch(batch, watched=True, announce=lambda name: parent.write(f"{name}\n".encode()))
        except PathdistError as error:
            outcome = TaskOutcome(error=error)
        parent.write(_OUTCOME + pickle.dumps(outcome))


if __name__ == "__main__":
    _main()
