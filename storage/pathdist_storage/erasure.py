"""Erasing from the store everything that was made from a withdrawn patient's images."""

from collections import defaultdict

from pathdist.errors import RunFailedError
from pathdist_storage import ledger
from pathdist_storage.compaction import rewrite_parts
from pathdist_storage.parts import Entry
from pathdist_storage.store import Store
from pathdist_storage.tombstones import Tombstones, write_tombstones

MODEL_STAGE = "model"
MAX_PASSES = 10


def erase(store: Store) -> int:
    """Erase the tombstoned images' units and all that descends from them, and return how many units that is.

    Each unit gets a tombstone first, so an interrupted erasure can go on from where it was. The store's
    copies of models go too, as they may hold any patient's data.
    """
    erased: set[str] = set()
    for _ in range(MAX_PASSES):  # a prune beside this may copy a unit once more before it sees the tombstones
        buried, index = Tombstones.read(store).digests, store.index()
        doomed = descendants(buried, index)
        write_tombstones(store, doomed - buried)
        holding = [
            key for key, entries in index.items() if not entries or any(e.unit in doomed for e in entries)
        ]
        erased |= {entry.unit for key in holding for entry in index[key]} & doomed
        for key in holding:
            rewrite_parts(store, [key], lambda entry, doomed=doomed: entry.unit not in doomed)  # type: ignore[misc]
        if not holding:
            break
    else:
        raise RunFailedError(f"other runs keep writing the patient's data to {store.location}; stop them")
    for key in store.sizes(MODEL_STAGE):
        store.delete(key)
    store.sweep_unfinished(older_than_s=0)
    for name in (ledger.FILE_DIGESTS, ledger.PATIENT_IMAGES):
        ledger.rewrite(store, name, lambda pair: buried.isdisjoint(pair))
    return len(erased)


def descendants(roots: frozenset[str], index: dict[str, list[Entry]]) -> set[str]:
    """Return ``roots`` and every unit made from them, directly or not."""
    children = defaultdict(list)
    for entries in index.values():
        for entry in entries:
            for parent in entry.parents:
                children[parent].append(entry.unit)
    found, waiting = set(roots), list(roots)
    while waiting:
        new = set(children.pop(waiting.pop(), ())) - found
        found |= new
        waiting += new
    return found
