"""A stage, and what the driver and a worker send each other about it."""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Concatenate, Generic, NamedTuple, ParamSpec, TypeVar

from pathdist.errors import PathdistError
from pathdist_storage.encoding.schema import Record, stored
from pathdist_storage.store.handles import Output
from pathdist_storage.store.shards import Entry
from pathdist_storage.store.store import Store

Item = TypeVar("Item")
Common = ParamSpec("Common")
Version = int | tuple[int, ...]


@dataclass(frozen=True)
class Stage(Generic[Item, Common, Output]):
    """A pure function of one work item, ``compute(item, **common)``, that returns a `Record`."""

    name: str
    version: Version
    compute: Callable[Concatenate[Item, Common], Output]
    batch: int
    limit_s: float

    @property
    def record(self) -> type[Output]:
        return self.compute.__annotations__["return"]

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (f"{self.compute.__module__}:{self.compute.__name__}",)


def stage(
    name: str, version: Version, *, batch: int = 1, limit_s: float = 3600
) -> Callable[[Callable[Concatenate[Item, Common], Output]], Stage[Item, Common, Output]]:
    """Declare a function that workers run, and whose results the store keeps under ``name``.

    Everything that it is given is in the key of its result, so it must read nothing else. Change
    ``version`` whenever its output changes, and include the version of any reader that it calls. ``batch``
    is the most work items in one task, and ``limit_s`` how long one may take before it counts as hung.
    """
    return lambda compute: Stage(name, version, compute, batch, limit_s)


class Exported(Record):
    file: bytes = stored("", "bytes", "the exported file")


class WorkItem(NamedTuple):
    digest: str
    argument: Any
    inputs: list[str]
    parents: list[str]

    def entry(self, status: str, reason: str = "") -> Entry:
        return Entry(self.digest, status, reason, self.inputs, self.parents)


@dataclass(frozen=True)
class Batch:
    """One task's work. ``code`` is the digest of the driver's source, where a worker's may differ."""

    stage: Stage
    store: Store
    folder: str
    items: list[WorkItem]
    common: Mapping[str, Any]
    limit_s: float
    tombstones: str
    code: str
    driver: tuple[str, int]


@dataclass
class TaskOutcome:
    """Each item's entry and shard (none, if it is to be tried again), or the error that stops the run."""

    entries: list[tuple[Entry, str]] = field(default_factory=list)
    tracebacks: list[str] = field(default_factory=list)
    error: PathdistError | None = None


class StoreChangedError(PathdistError):
    """A patient was forgotten while the run was under way, so it starts again without them."""
