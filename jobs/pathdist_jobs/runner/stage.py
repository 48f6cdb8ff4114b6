"""A stage, and what the driver and a worker send each other about it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pathdist.errors import PathdistError
from pathdist_storage.encoding.schema import Record, Schema
from pathdist_storage.store.shards import Entry
from pathdist_storage.store.store import Store


@dataclass(frozen=True)
class Stage:
    """A pure function of one unit: ``compute(item, **common)`` returns a value for each variable.

    Everything that it is given is in the key of its result, so it must read nothing else. Change
    ``version`` whenever its output changes, and include the version of any reader that it calls.
    """

    name: str
    version: int | tuple[int, ...]
    variables: Schema
    compute: Callable[..., Record]
    batch: int = 1
    """The most units in one task, and so in one part."""
    limit_s: float = 3600
    """How long a unit may take before it counts as hung."""


class Unit(NamedTuple):
    digest: str
    item: Any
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
    units: list[Unit]
    common: Mapping[str, Any]
    limit_s: float
    tombstones: str
    code: str
    driver: tuple[str, int]


@dataclass
class Receipt:
    """Each unit's outcome and part (none, if it is to be tried again), or the error that stops the run."""

    outcomes: list[tuple[Entry, str]] = field(default_factory=list)
    tracebacks: list[str] = field(default_factory=list)
    error: PathdistError | None = None


class StoreChangedError(PathdistError):
    """A patient was forgotten while the run was under way, so it starts again without them."""
