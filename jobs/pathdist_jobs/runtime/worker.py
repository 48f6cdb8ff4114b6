"""What runs on a worker. A task never raises: Dask would log its arguments and the error's text."""

import contextlib
import faulthandler
import os
import pickle
import time
import traceback
from collections.abc import Callable, Iterator

from pathdist.errors import CaseError, PathdistError, RunFailedError, SkippedCase, unconverged
from pathdist_jobs.runtime import process, tls
from pathdist_jobs.runtime.stage import Batch, StoreChangedError, TaskOutcome, WorkItem
from pathdist_storage.readers.quiet import ignoring_warnings
from pathdist_storage.sources.source import UnavailableError
from pathdist_storage.store.shards import MAX_SHARD_BYTES, Packed, packed_bytes
from pathdist_storage.store.store import FORMAT_FILE
from pathdist_storage.store.tombstones import Tombstones

COMMIT_EVERY_S = 30
TIMER_SHARED_S = 0.1


def run_task(pickled: bytes, run: Callable[[Batch], TaskOutcome]) -> TaskOutcome:
    """The Dask task. The batch comes as bytes, so that the scheduler neither walks nor shows it."""
    try:
        return run(pickle.loads(pickled))
    except PathdistError as error:
        return TaskOutcome(error=error)
    except Exception as error:
        failure = RunFailedError(f"a worker failed: {error!r}")
        return TaskOutcome(tracebacks=[traceback.format_exc()], error=failure)


def run_here(batch: Batch) -> TaskOutcome:
    """Run a batch in this worker, which may have joined after the run began and so is vetted first."""
    from distributed import get_worker

    worker = get_worker()
    if batch.code and (faults := process.worker_faults(batch.code, batch.store, FORMAT_FILE, ())):
        raise RunFailedError(f"worker {worker.address} {faults[0]}")
    if process.identity() == batch.driver:
        return run_batch(batch, watched=False)
    process.hold_to_one_thread()
    tls.contain_errors()
    # The watchdog is one timer for the whole process, and it ends the process.
    return run_batch(batch, watched=worker.state.nthreads == 1)


def run_batch(batch: Batch, *, watched: bool, announce: Callable[[str], object] = str) -> TaskOutcome:
    """Compute and commit every work item. One that raises is recorded with its reason, and the rest go on."""
    outcome, remaining = TaskOutcome(), iter(batch.items)

    def next_shard() -> list[Packed]:
        items, size, commit_at = [], 0, time.monotonic() + COMMIT_EVERY_S
        with _watchdog(batch.limit_s) if watched else contextlib.nullcontext(lambda: None) as reset:
            for item in remaining:
                announce(item.digest)
                reset()
                if packed := _compute(batch, item, outcome):
                    items.append(packed)
                    size += packed_bytes(packed)
                announce("")
                if items and (size > MAX_SHARD_BYTES or time.monotonic() > commit_at):
                    break
        return items

    with ignoring_warnings():  # libraries quote header values, such as names, in theirs
        while items := next_shard():
            shard = _commit(batch, items)
            outcome.entries += [(entry, shard) for entry, _ in items]
    return outcome


def _compute(batch: Batch, item: WorkItem, outcome: TaskOutcome) -> Packed | None:
    """Return what to store for a work item, or note in the outcome a failure that may not happen again."""
    notes: list[str] = []
    unconverged.set(notes)
    try:
        arrays = batch.stage.compute(item.argument, **batch.common).packed()
        return item.entry("ok", "\n".join(dict.fromkeys(notes))), arrays
    except CaseError as error:
        status = "skipped" if isinstance(error, SkippedCase) else "failed"
        return item.entry(status, str(error)), {}
    except UnavailableError as error:
        reason = str(error)
    except PathdistError:
        raise
    except MemoryError:
        reason = "the worker ran out of memory; use fewer workers, or larger ones"
    except Exception as error:
        reason = f"unexpected {type(error).__name__}: {error}"
        outcome.tracebacks.append(traceback.format_exc())
    outcome.entries.append((item.entry("failed", reason), ""))
    return None


def _commit(batch: Batch, items: list[Packed]) -> str:
    shard = batch.store.commit(batch.folder, batch.stage.record.schema, items)
    if Tombstones.read(batch.store).state != batch.tombstones:
        batch.store.delete(shard)
        raise StoreChangedError
    return shard


@contextlib.contextmanager
def _watchdog(limit_s: float) -> Iterator[Callable[[], None]]:
    """Turn a hang into the death of this process. It needs no GIL, so a stuck decoder cannot stop it.

    Gives the function that starts the limit afresh. That starts a thread, so quick items share a timer.
    """
    shared_until = 0.0

    def reset() -> None:
        nonlocal shared_until
        if time.monotonic() > shared_until:
            shared_until = time.monotonic() + TIMER_SHARED_S
            faulthandler.dump_traceback_later(limit_s + TIMER_SHARED_S, exit=True, file=nowhere)

    with open(os.devnull, "w") as nowhere:  # noqa: PTH123
        try:
            yield reset
        finally:
            faulthandler.cancel_dump_traceback_later()
