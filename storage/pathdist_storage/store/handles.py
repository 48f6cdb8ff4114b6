"""Small handles to stored values, which travel between the driver and the workers in their place."""

import functools
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import cachetools

from pathdist.errors import RunFailedError
from pathdist_storage.encoding.digests import Keyed
from pathdist_storage.encoding.schema import Record
from pathdist_storage.store.shards import Shard
from pathdist_storage.store.store import Store

OPEN_SHARDS_BYTES = 192 * 2**20

Output = TypeVar("Output", bound=Record)
Value = TypeVar("Value")


@dataclass(frozen=True, slots=True)
class Result(Keyed, Generic[Output]):
    """What became of one work item: ``ok``, ``skipped`` or ``failed``, and where its values are."""

    digest: str
    status: str
    reason: str = ""
    store: Store | None = None
    shard: str = ""
    fresh: bool = False
    """Whether this run computed it, or something that it was made from."""
    record: type[Output] | None = None

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    def load(self, *fields: str) -> Output:
        """Return a record of these fields, or of all."""
        if not (self.ok and self.store and self.record):
            raise RunFailedError(self.reason)
        return self.record.read(
            functools.partial(open_shard(self.store, self.shard).value, self.digest), fields
        )


@dataclass(frozen=True, slots=True)
class Shared(Keyed, Generic[Value]):
    """A large input that many tasks need. It travels through the store and is loaded once a process."""

    digest: str
    store: Store
    shard: str
    is_model: bool = False

    def load(self) -> Value:
        """Return the value, which the caller must not change."""
        return _kept(self)

    def read(self) -> Value:
        """Return the value afresh, and keep no copy."""
        return Shard(self.store.verified(self.shard)).value(self.digest, "value")


# A shard larger than the cache counts as filling it, so that it is still kept until the next is opened.
@cachetools.cached(
    cachetools.LRUCache(OPEN_SHARDS_BYTES, lambda shard: min(shard.nbytes, OPEN_SHARDS_BYTES)),
    lock=threading.Lock(),
)
def open_shard(store: Store, key: str) -> Shard:
    return Shard(store.verified(key))


_kept = functools.lru_cache(maxsize=2)(Shared.read)


def load_any(results: Sequence[Result[Output]], *fields: str) -> list[Output | None]:
    """Load those of the results that are ``ok``, opening each shard once."""
    records: list[Output | None] = [None] * len(results)
    for row in sorted(range(len(results)), key=lambda row: results[row].shard):
        if results[row].ok:
            records[row] = results[row].load(*fields)
    return records


def load_all(results: Sequence[Result[Output]], *fields: str) -> list[Output]:
    """Load results that must all be ``ok``."""
    return [
        record or result.load() for record, result in zip(load_any(results, *fields), results, strict=True)
    ]
