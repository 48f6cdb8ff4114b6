"""Rewriting shards. A new shard is committed before those it replaces are deleted, so nothing is lost."""

from collections.abc import Callable, Iterable

from pathdist.errors import DamagedError
from pathdist_storage.encoding.schema import Schema
from pathdist_storage.store.shards import MAX_SHARD_BYTES, Entry, Packed, Shard, packed_bytes
from pathdist_storage.store.store import Store


def rewrite_shards(store: Store, shards: Iterable[str], keep: Callable[[Entry], bool]) -> None:
    """Merge ``shards``, which are of one recipe, keeping the chosen items. A damaged shard is dropped."""
    read: list[str] = []
    items: dict[str, Packed] = {}
    written: set[str] = set()
    schema: Schema = {}

    def flush() -> None:
        if items:
            written.add(
                store.commit(read[0].rpartition("/")[0], schema, [items[item] for item in sorted(items)])
            )
        for key in set(read) - written:
            store.delete(key)
        read.clear()
        items.clear()

    for key in shards:
        read.append(key)
        try:
            shard = Shard(store.verified(key))
        except DamagedError:
            continue
        schema = shard.schema
        for entry in filter(keep, shard.entries):
            if entry.status != "failed" or entry.item not in items:
                items[entry.item] = shard.packed(entry)
        if sum(map(packed_bytes, items.values())) > MAX_SHARD_BYTES:
            flush()
    flush()
