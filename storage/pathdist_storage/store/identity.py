"""Finding each input's digest, reading only the files that the store's index does not know."""

import functools
import time
from collections.abc import Callable, Iterable, Sequence

from pathdist_storage.encoding.digests import digest_of, fingerprint
from pathdist_storage.sources import locations
from pathdist_storage.sources.locations import FileState
from pathdist_storage.sources.source import (
    NO_IMAGE,
    STILL_CHANGING,
    Source,
    UnavailableError,
    joint_digest,
    state_or_error,
)
from pathdist_storage.store import index
from pathdist_storage.store.store import Store

# A file changed within the coarsest file system's clock tick can change again and keep its times.
CLOCK_TICK_S = 2.0


def identify(
    inputs: Sequence[tuple[str, ...]],
    store: Store,
    *,
    settle_s: float,
    listed_at: float,
    names_matter: bool = False,
    hash_all: Callable[[list[str]], Iterable[str | UnavailableError]],
    refusal: Callable[[int, int], str] = lambda place, size: "",
) -> list[Source]:
    """Find the digest of each input's files, reading only those that are new or changed.

    A file counts once it has been left alone for ``settle_s``; this waits that long at most. A new input of
    several files counts only if no file has joined its folder since it was listed, at ``listed_at``.
    A new input is not read at all if ``refusal``, given its place in ``inputs`` and its size, has a reason.
    """
    files = list(dict.fromkeys(file for group in inputs for file in group))
    states: dict[str, FileState] = {}
    problems: dict[str, str] = {}
    for file, state in zip(files, store.each(state_or_error, files), strict=True):
        if isinstance(state, FileState):
            states[file] = state
        else:
            problems[file] = str(state)
    keys = {file: digest_of(state.key(file)) for file, state in states.items()}
    remembered = dict(index.read_pairs(store, index.FILE_DIGESTS))
    digests = {file: remembered[key] for file, key in keys.items() if key in remembered}
    unknown = [file for file in keys if file not in digests]
    refused = {
        place: reason
        for place, group in enumerate(inputs if unknown else ())
        if any(file not in digests for file in group) and problems.keys().isdisjoint(group)
        if (reason := refusal(place, sum(states[file].size for file in group)))
    }
    if refused:
        wanted = {file for place, group in enumerate(inputs) if place not in refused for file in group}
        unknown = [file for file in unknown if file in wanted]

    newest = max((states[file].changed for file in unknown), default=0.0)
    time.sleep(min(settle_s, max(0.0, newest + settle_s - time.time())))
    trusted_before = time.time() - CLOCK_TICK_S
    learnt = []
    for file, digest in zip(unknown, hash_all(unknown), strict=True):
        if not isinstance(digest, str):
            problems[file] = str(digest)
        elif state_or_error(file) != states[file]:
            problems[file] = STILL_CHANGING
        else:
            digests[file] = digest
            if states[file].changed <= trusted_before:
                learnt.append((keys[file], digest))
    index.add_pairs(store, index.FILE_DIGESTS, learnt)

    @functools.cache
    def is_growing(folder: str) -> bool:
        try:
            return bool(locations.changed_since(folder, listed_at) - states.keys())
        except OSError:  # a file was renamed under the listing
            return True

    new = set(unknown)

    def source(group: tuple[str, ...]) -> Source:
        problem = next((problems[file] for file in group if file in problems), "")
        if len(group) > 1 and any(is_growing(file.rpartition("/")[0]) for file in group if file in new):
            problem = problem or STILL_CHANGING
        if problem or not group:
            return Source("", group, problem=problem or NO_IMAGE)
        own = [digests[file] for file in group]
        return Source(
            joint_digest(own),
            group,
            tuple(states[file].version for file in group),
            sum(states[file].size for file in group),
            arrangement=_arrangement(group, own) if names_matter and len(group) > 1 else "",
        )

    return [
        Source("", group, problem=refused[place]) if place in refused else source(group)
        for place, group in enumerate(inputs)
    ]


def _arrangement(files: Sequence[str], digests: Sequence[str]) -> str:
    """Names count without the first file's stem and folder, so that the whole can be moved."""
    stem, folder = (files[0].rpartition(mark)[0] for mark in "./")
    return fingerprint([[file.removeprefix(stem).removeprefix(folder) for file in files], digests])
