"""Rewriting parts. A new part is committed before those it replaces are deleted, so nothing is lost."""

from collections.abc import Callable, Iterable

from pathdist.errors import DamagedError
from pathdist_storage.parts import MAX_PART_BYTES, Entry, Packed, Part, packed_bytes
from pathdist_storage.schema import Schema
from pathdist_storage.store import Store


def rewrite_parts(store: Store, parts: Iterable[str], keep: Callable[[Entry], bool]) -> None:
    """Merge ``parts``, which are of one recipe, keeping the chosen units. A damaged part is dropped."""
    read: list[str] = []
    units: dict[str, Packed] = {}
    written: set[str] = set()
    schema: Schema = {}

    def flush() -> None:
        if units:
            written.add(
                store.commit(read[0].rpartition("/")[0], schema, [units[unit] for unit in sorted(units)])
            )
        for key in set(read) - written:
            store.delete(key)
        read.clear()
        units.clear()

    for key in parts:
        read.append(key)
        try:
            part = Part(store.verified(key))
        except DamagedError:
            continue
        schema = part.schema
        for entry in filter(keep, part.entries):
            if entry.status != "failed" or entry.unit not in units:
                units[entry.unit] = part.packed(entry)
        if sum(map(packed_bytes, units.values())) > MAX_PART_BYTES:
            flush()
    flush()
