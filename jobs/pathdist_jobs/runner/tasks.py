"""What runs on a worker. A task never raises: Dask would log its arguments and the error's text."""

import contextlib
import faulthandler
import os
import pickle
import time
import traceback
import warnings
from collections.abc import Callable, Iterator

from pathdist.errors import CaseError, PathdistError, RunFailedError, SkippedCase
from pathdist_jobs.runner import process
from pathdist_jobs.runner.stage import Batch, Receipt, StoreChangedError, Unit
from pathdist_storage.sources.source import UnavailableError
from pathdist_storage.store.shards import MAX_SHARD_BYTES, Packed, packed_bytes
from pathdist_storage.store.tombstones import Tombstones

COMMIT_EVERY_S = 30
TIMER_SHARED_S = 0.1


def run_task(pickled: bytes) -> Receipt:
    """The Dask task. The batch comes as bytes, so that the scheduler neither walks nor shows it."""
    from distributed import get_worker

    try:
        batch: Batch = pickle.loads(pickled)
        worker = get_worker()
        process.check_worker(batch, worker.address)
        if process.identity() == batch.driver:
            return run_batch(batch, watched=False)
        process.prepare()
        # The watchdog is one timer for the whole process, and it ends the process.
        return run_batch(batch, watched=worker.state.nthreads == 1)
    except PathdistError as error:
        return Receipt(error=error)
    except Exception as error:
        return Receipt(
            tracebacks=[traceback.format_exc()], error=RunFailedError(f"a worker failed: {error!r}")
        )


def run_batch(batch: Batch, *, watched: bool, announce: Callable[[str], object] = str) -> Receipt:
    """Compute and commit every unit. One that raises is recorded with its reason, and the rest go on."""
    receipt, remaining = Receipt(), iter(batch.units)

    def next_part() -> list[Packed]:
        units, size, commit_at = [], 0, time.monotonic() + COMMIT_EVERY_S
        with _watchdog(batch.limit_s) if watched else contextlib.nullcontext(lambda: None) as reset:
            for unit in remaining:
                announce(unit.digest)
                reset()
                if packed := _compute(batch, unit, receipt):
                    units.append(packed)
                    size += packed_bytes(packed)
                announce("")
                if units and (size > MAX_SHARD_BYTES or time.monotonic() > commit_at):
                    break
        return units

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # libraries quote header values, such as names, in their warnings
        while units := next_part():
            part = _commit(batch, units)
            receipt.outcomes += [(entry, part) for entry, _ in units]
    return receipt


def _compute(batch: Batch, unit: Unit, receipt: Receipt) -> Packed | None:
    """Return what to store for a unit, or note in the receipt a failure that may not happen again."""
    variables = batch.stage.variables
    try:
        record = batch.stage.compute(unit.item, **batch.common)
        arrays = {name: variable.pack(name, record[name]) for name, variable in variables.items()}
        return unit.entry("ok"), arrays
    except CaseError as error:
        status = "skipped" if isinstance(error, SkippedCase) else "failed"
        return unit.entry(status, str(error)), {}
    except UnavailableError as error:
        reason = str(error)
    except PathdistError:
        raise
    except MemoryError:
        reason = "the worker ran out of memory; use fewer workers, or larger ones"
    except Exception as error:
        reason = f"unexpected {type(error).__name__}: {error}"
        receipt.tracebacks.append(traceback.format_exc())
    receipt.outcomes.append((unit.entry("failed", reason), ""))
    return None


def _commit(batch: Batch, units: list[Packed]) -> str:
    part = batch.store.commit(batch.folder, batch.stage.variables, units)
    if Tombstones.read(batch.store).state != batch.tombstones:
        batch.store.delete(part)
        raise StoreChangedError
    return part


@contextlib.contextmanager
def _watchdog(limit_s: float) -> Iterator[Callable[[], None]]:
    """Turn a hang into the death of this process. It needs no GIL, so a stuck decoder cannot stop it.

    Gives the function that starts the limit afresh. That starts a thread, so quick units share one timer.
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
