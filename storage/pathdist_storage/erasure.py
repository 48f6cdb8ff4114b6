"""Erasing from the store everything that was made from a withdrawn patient's images."""

from collections import defaultdict

from pathdist.errors import RunFailedError
from pathdist_storage import ledger
from pathdist_storage.compaction import rewrite_parts
from pathdist_storage.parts import Entry
from pathdist_storage.store import Store
from pathdist_storage.tombstones import Tombstones

MODEL_STAGE = "model"
MAX_PASSES = 10


def erase(store: Store) -> int:
    """Erase every unit made from a tombstoned image, directly or not, and return how many there were.

    The store's copies of models go too, as they may hold any patient's data.
    """
    erased: set[str] = set()
    for _ in range(MAX_PASSES):  # a prune beside this may copy a unit once more before it sees the tombstones
        buried, index = Tombstones.read(store).digests, store.index()
        doomed = _descendants(buried, [entry for entries in index.values() for entry in entries])
        erased.update(doomed)
        holding = [
            key for key, entries in index.items() if not entries or any(e.unit in doomed for e in entries)
        ]
        if not holding:
            break
        for key in holding:
            rewrite_parts(store, [key], lambda entry: entry.unit not in erased)
    else:
        raise RunFailedError(f"other runs keep writing the patient's data to {store.location}; stop them")
    for key in store.sizes(MODEL_STAGE) | store.sizes(ledger.SAME_HEADERS):
        store.delete(key)
    store.sweep_unfinished(older_than_s=0)
    for name in (ledger.FILE_DIGESTS, ledger.PATIENT_IMAGES):
        ledger.rewrite(store, name, buried.isdisjoint)
    return len(erased)


def _descendants(images: frozenset[str], entries: list[Entry]) -> set[str]:
    """Return the units made from ``images``, and those whose lineage is broken and so may have been."""
    units = {entry.unit for entry in entries}
    children = defaultdict(list)
    for entry in entries:
        for parent in entry.parents:
            children[parent].append(entry.unit)
    found = {e.unit for e in entries if not (images.isdisjoint(e.inputs) and units.issuperset(e.parents))}
    waiting = list(found)
    while waiting:
        new = set(children.pop(waiting.pop(), ())) - found
        found |= new
        waiting += new
    return found
