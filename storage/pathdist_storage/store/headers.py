"""Sorting a folder's files by their headers, without opening all of an unchanged archive every night.

The store learns only which files agree, never what they say. One file of each such group is read again.
"""

import time
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from pathdist.errors import CaseError
from pathdist_storage.encoding.digests import digest_of
from pathdist_storage.sources.locations import FileState
from pathdist_storage.sources.source import state_or_error
from pathdist_storage.store import index
from pathdist_storage.store.identity import CLOCK_TICK_S
from pathdist_storage.store.store import Store

UNREADABLE = object()


def read_headers(
    read: Callable[[str], Hashable], version: int, files: Sequence[str], store: Store | None
) -> list[Any]:
    """Return ``read(file)`` for each file, or `UNREADABLE`. ``version`` is the reader's."""

    def attempt(file: str) -> Hashable:
        try:
            return read(file)
        except (OSError, CaseError):
            return UNREADABLE

    if store is None or not files:
        return list(map(attempt, files))
    trusted_before = time.time() - CLOCK_TICK_S
    group_of = dict(index.read_pairs(store, index.SAME_HEADERS))
    header_of: dict[str, Hashable] = {}
    group_with: dict[Hashable, str] = {}
    headers, learnt = [], []
    for file, state in zip(files, store.each(state_or_error, files), strict=True):
        if not isinstance(state, FileState):
            headers.append(UNREADABLE)
            continue
        key = digest_of(f"{read.__name__} {version} {state.key(file)}")
        group = group_of.get(key)
        headers.append(header := header_of[group] if group in header_of else attempt(file))
        if group in header_of or header is UNREADABLE:
            continue
        if state.changed <= trusted_before and state_or_error(file) == state:
            if group is None:
                learnt.append((key, group := group_with.get(header, key)))
            header_of[group], group_with[header] = header, group
    index.add_pairs(store, index.SAME_HEADERS, learnt)
    return headers
