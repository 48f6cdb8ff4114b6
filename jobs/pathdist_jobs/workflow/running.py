"""What makes a function a public job."""

import functools
import inspect
import string
from collections.abc import Callable
from typing import Any

from pathdist.errors import DamagedError, RunFailedError
from pathdist_jobs.runtime.cluster import Cluster
from pathdist_jobs.runtime.environment import environment_kept
from pathdist_jobs.runtime.executor import Executor
from pathdist_jobs.runtime.options import RunOptions, check_number
from pathdist_jobs.runtime.stage import StoreChangedError
from pathdist_jobs.workflow.answers import Dataset
from pathdist_jobs.workflow.erasing import erase_from_results
from pathdist_jobs.workflow.record import RunRecord
from pathdist_storage.store.erasure import erase

MAX_ATTEMPTS = 4
SHARED_DOCS = {
    "out": """out : path, optional
    The folder for the results and their history. Without it, they are only returned.""",
    "overwrite": """overwrite : bool
    Replace a model that is already there.""",
    "settings": """preset : {"default", "paper"}
    The most accurate settings, or the source paper's.
config : path, optional
    A TOML file of settings, which override the preset's.
settings : mapping, optional
    Settings by dotted name, such as ``{"evaluation.folds": 3}``, which override the file's.
seed : int
    The seed of every random choice.""",
    "options": inspect.cleandoc(RunOptions.__doc__ or "").partition("----------\n")[2],
}


def job(function: Callable[..., Dataset]) -> Callable[..., Dataset]:
    """Give ``function(executor, record, ...)`` its first two arguments, and the `RunOptions` as keywords.

    If a shard of the store turns out damaged or gone, or a patient is forgotten meanwhile, the function is
    called again; the store then has all the rest of its work. Its docstring may name the `SHARED_DOCS`.
    """
    task, options = function.__module__.split(".")[1], inspect.signature(RunOptions).parameters
    own = inspect.signature(function)
    signature = own.replace(parameters=[*[*own.parameters.values()][2:], *options.values()])

    @functools.wraps(function)
    def public(*arguments: Any, **keywords: Any) -> Dataset:
        given = signature.bind(*arguments, **keywords).arguments
        chosen = RunOptions(**{name: given.pop(name) for name in options if name in given})
        check_number("seed", given.get("seed") or 0, least=0, whole=True)
        with environment_kept, Cluster(chosen) as cluster:
            executor, record = Executor(chosen, cluster), RunRecord(task, function.__name__, given.get("out"))
            attempts, repaired = 0, set[str]()
            while True:
                try:
                    return function(executor, record, **given)
                except (DamagedError, StoreChangedError) as error:
                    # Damage shows one stage at a time, so only what comes back counts against the run.
                    dropped = executor.drop_damaged() if isinstance(error, DamagedError) else set()
                    attempts, repaired = attempts + (dropped <= repaired), repaired | dropped
                    if attempts == MAX_ATTEMPTS:
                        raise RunFailedError(f"the store keeps changing under this run: {error}") from error
                    _recover(executor, record, error)

    public.__signature__ = signature  # type: ignore[attr-defined]
    public.__doc__ = string.Template(inspect.getdoc(function) or "").substitute(SHARED_DOCS)
    return public


def _recover(executor: Executor, record: RunRecord, error: Exception) -> None:
    """Make the store and the results fit for another attempt."""
    known = executor.tombstones
    executor.start_again()
    if executor.tombstones != known:
        erase(executor.store)
    if record.out and isinstance(error, StoreChangedError):
        erase_from_results(record.out, executor.tombstones | record.out.tombstones())
