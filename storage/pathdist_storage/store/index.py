"""The store's index: tables of digest pairs that only grow, so that runs can add to them without a lock."""

from collections.abc import Callable, Iterable

from pathdist.errors import DamagedError
from pathdist_storage.store.store import Store

Pair = tuple[str, str]

FILE_DIGESTS = "_digests"
"""Hashed path and state of a file -> digest of its bytes. Disposable."""
SAME_HEADERS = "_headers"
"""Hashed path and state of a file -> those of another of the same series or patient. Disposable."""
PATIENT_IMAGES = "_patients"
"""Hashed patient id -> digest of each image ever seen under it, so that old versions can be erased too."""
PATH_IMAGES = "_paths"
"""Hashed path -> digest of each image ever seen there, for the same reason."""
FOLDER_PATHS = "_folders"
"""Hashed folder -> each hashed path or folder seen in it, for a patient whose folder has since gone."""
TABLES = (FILE_DIGESTS, SAME_HEADERS, PATIENT_IMAGES, PATH_IMAGES, FOLDER_PATHS)


def read_pairs(store: Store, table: str, keys: Iterable[str] | None = None) -> set[Pair]:
    def lines(key: str) -> list[str]:
        try:
            return store.verified(key).decode().splitlines()
        except DamagedError:
            return []

    files = store.each(lines, store.sizes(table) if keys is None else keys)
    return {(left, right) for file in files for left, right in map(str.split, file)}


def add_pairs(store: Store, table: str, pairs: Iterable[Pair]) -> str | None:
    text = "".join(f"{left} {right}\n" for left, right in sorted(pairs))
    return store.publish(table, text.encode(), ".txt") if text else None


def rewrite(
    store: Store, table: str, keep: Callable[[Pair], bool], keys: Iterable[str] | None = None
) -> None:
    """Merge one table's files into one, which is written before they are deleted."""
    keys = list(store.sizes(table) if keys is None else keys)
    merged = add_pairs(store, table, filter(keep, read_pairs(store, table, keys)))
    for key in keys:
        if key != merged:
            store.delete(key)
