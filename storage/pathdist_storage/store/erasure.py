"""Erasing from the store everything that was made from a withdrawn patient's images."""

from collections import defaultdict
from collections.abc import Collection

from pathdist.errors import RunFailedError
from pathdist_storage.store import index
from pathdist_storage.store.compaction import rewrite_shards
from pathdist_storage.store.shards import Entry
from pathdist_storage.store.store import Store
from pathdist_storage.store.tombstones import Tombstones

MODEL_STAGE = "model"
MAX_PASSES = 10


def erase(store: Store, unattributed: Collection[str] = ()) -> int:
    """Erase every work item made from a tombstoned image, directly or not, and return how many there were.

    The store's copies of models go too, as they may hold any patient's data. So do the
    ``unattributed`` work items.
    """
    erased: set[str] = set()
    for _ in range(
        MAX_PASSES
    ):  # a prune beside this may copy a work item once more before it sees the tombstones
        buried, contents = Tombstones.read(store).digests, store.contents()
        doomed = _descendants(
            buried, [entry for entries in contents.values() for entry in entries], unattributed
        )
        erased.update(doomed)
        holding = [
            key for key, entries in contents.items() if not entries or any(e.item in doomed for e in entries)
        ]
        if not holding:
            break
        for key in holding:
            rewrite_shards(store, [key], lambda entry: entry.item not in erased)
    else:
        raise RunFailedError(f"other runs keep writing the patient's data to {store.location}; stop them")
    for key in store.sizes(MODEL_STAGE) | store.sizes(index.SAME_HEADERS) | store.unfinished(older_than_s=0):
        store.delete(key)
    for name in index.TABLES:
        index.rewrite(store, name, buried.isdisjoint)
    return len(erased)


def _descendants(images: frozenset[str], entries: list[Entry], also: Collection[str]) -> set[str]:
    """Return the items made from ``images``, and those whose lineage is broken and so may have been."""
    items = {entry.item for entry in entries}
    children = defaultdict(list)
    for entry in entries:
        for parent in entry.parents:
            children[parent].append(entry.item)
    found = {e.item for e in entries if not (images.isdisjoint(e.inputs) and items.issuperset(e.parents))}
    found |= items.intersection(also)
    waiting = list(found)
    while waiting:
        new = set(children.pop(waiting.pop(), ())) - found
        found |= new
        waiting += new
    return found
