"""Small handles to stored values, which travel between the driver and the workers in their place."""

import functools
import threading
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cachetools

from pathdist.errors import RunFailedError
from pathdist_storage.encoding.digests import Keyed
from pathdist_storage.encoding.schema import Record
from pathdist_storage.store.shards import Shard
from pathdist_storage.store.store import Store

OPEN_SHARDS_BYTES = 192 * 2**20


@dataclass(frozen=True, slots=True)
class Result(Keyed):
    """What became of one item: ``ok``, ``skipped`` or ``failed``, and where its values are."""

    digest: str
    status: str
    reason: str = ""
    store: Store | None = None
    shard: str = ""
    fresh: bool = False
    """Whether this run computed it, or something that it was made from."""

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    def load(self, *names: str) -> Record:
        """Return the named variables, or all of them."""
        if not self.ok or self.store is None:
            raise RunFailedError(self.reason)
        return open_shard(self.store, self.shard).record(self.digest, names)


@dataclass(frozen=True, slots=True)
class Shared(Keyed):
    """A large input that many tasks need. It travels through the store and is loaded once a process."""

    digest: str
    store: Store
    shard: str
    is_model: bool = False

    def load(self) -> Any:
        """Return the value, which the caller must not change."""
        return _kept(self)

    def read(self) -> Any:
        """Return the value afresh, and keep no copy."""
        return Shard(self.store.verified(self.shard)).record(self.digest)["value"]


# A shard larger than the cache counts as filling it, so that it is still kept until the next is opened.
@cachetools.cached(
    cachetools.LRUCache(OPEN_SHARDS_BYTES, lambda shard: min(shard.nbytes, OPEN_SHARDS_BYTES)),
    lock=threading.Lock(),
)
def open_shard(store: Store, key: str) -> Shard:
    return Shard(store.verified(key))


_kept = functools.lru_cache(maxsize=2)(Shared.read)


def load_all(results: Sequence[Result], *names: str) -> list[Record]:
    """Load many results, opening each shard once. One that is not ``ok`` gives an empty record."""
    rows_by_shard = defaultdict(list)
    for row, result in enumerate(results):
        if result.ok:
            rows_by_shard[result.shard].append(row)
    records: list[Record] = [{} for _ in results]
    for rows in rows_by_shard.values():
        for row in rows:
            records[row] = results[row].load(*names)
    return records
