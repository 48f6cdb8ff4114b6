"""Input files, known by the digest of their bytes."""

import contextlib
import functools
import hashlib
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pathdist.errors import CaseError, PathdistError
from pathdist_storage import ledger, locations
from pathdist_storage.digests import DIGEST_LENGTH, Keyed, digest_of
from pathdist_storage.locations import FileState
from pathdist_storage.store import Store

MISSING = "the file is missing"
NO_IMAGE = "the folder holds no image"
STILL_CHANGING = "the file is still being written; the next run will take it"
MAX_READ_BYTES = 4 * 2**30
# A file changed within the coarsest file system's clock tick can change again and keep its times.
CLOCK_TICK_S = 2.0
READ_BLOCK_BYTES = 8 * 2**20


class UnavailableError(PathdistError):
    """An input could not be read just now. Nothing is remembered, so the next run tries again."""


@dataclass(frozen=True, slots=True, repr=False)
class Source(Keyed):
    """The file or files of one input. ``problem`` says why there is no digest."""

    digest: str
    files: tuple[str, ...]
    versions: tuple[str, ...] = ()
    size: int = 0
    problem: str = ""

    def read(self) -> bytes:
        """Return the bytes of a single file, which are those that the digest names."""
        members = self.read_all()
        if len(members) != 1:
            raise CaseError(f"one file was expected, but this is a folder of {len(members)}")
        return members[0]

    def read_all(self) -> list[bytes]:
        """Return the bytes of every file, in an order that does not depend on their names."""
        if self.size > MAX_READ_BYTES:
            raise CaseError(f"the input is {self.size / 2**30:.1f} GiB; the limit is {MAX_READ_BYTES >> 30}")
        with _unavailable():
            members = sorted((digest_of(data), data) for data in map(locations.read_file, self.files))
        if _joint_digest([digest for digest, _ in members]) != self.digest:
            raise UnavailableError(STILL_CHANGING)
        return [data for _, data in members]

    @contextlib.contextmanager
    def on_disk(self) -> Iterator[Path]:
        """Give the path of the first file, for a reader that seeks, and check that no file changed.

        Files on S3 are copied to a temporary folder meanwhile.
        """
        with contextlib.ExitStack() as stack:
            stack.callback(self._check_unchanged)
            if not locations.is_remote(self.files[0]):
                yield Path(self.files[0])
                return
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            folder = self.files[0].rpartition("/")[0]
            copies = [scratch / file.removeprefix(f"{folder}/") for file in self.files]
            for file, copy in zip(self.files, copies, strict=True):
                copy.parent.mkdir(parents=True, exist_ok=True)
                with _unavailable(), locations.open_file(file) as remote, copy.open("wb") as local:
                    shutil.copyfileobj(remote, local, READ_BLOCK_BYTES)
            yield copies[0]

    def _check_unchanged(self) -> None:
        with _unavailable():
            if tuple(locations.file_state(file).version for file in self.files) != self.versions:
                raise UnavailableError(STILL_CHANGING)


def hash_files(files: Sequence[str]) -> list[str | UnavailableError]:
    return [_hash_file(file) for file in files]


def _hash_file(location: str) -> str | UnavailableError:
    try:
        with _unavailable(), locations.open_file(location) as file:
            sha = hashlib.sha256()
            while block := file.read(READ_BLOCK_BYTES):
                sha.update(block)
    except UnavailableError as error:
        return error
    return sha.hexdigest()[:DIGEST_LENGTH]


def identify(
    inputs: Sequence[tuple[str, ...]],
    store: Store,
    *,
    settle_s: float,
    listed_at: float,
    hash_all: Callable[[list[str]], Iterable[str | UnavailableError]],
) -> list[Source]:
    """Find the digest of each input's files, reading only those that are new or changed.

    A file counts once it has been left alone for ``settle_s``; this waits that long at most. A new input of
    several files counts only if no file has joined its folder since it was listed, at ``listed_at``.
    """
    files = list(dict.fromkeys(file for group in inputs for file in group))
    states: dict[str, FileState] = {}
    problems: dict[str, str] = {}
    for file, state in zip(files, store.each(state_or_error, files), strict=True):
        if isinstance(state, FileState):
            states[file] = state
        else:
            problems[file] = str(state)
    keys = {file: digest_of(f"{file} {state.version}") for file, state in states.items()}
    remembered = dict(ledger.read_pairs(store, ledger.FILE_DIGESTS))
    digests = {file: remembered[key] for file, key in keys.items() if key in remembered}
    unknown = [file for file in keys if file not in digests]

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
    ledger.add_pairs(store, ledger.FILE_DIGESTS, learnt)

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
        return Source(
            _joint_digest([digests[file] for file in group]),
            group,
            tuple(states[file].version for file in group),
            sum(states[file].size for file in group),
        )

    return [source(group) for group in inputs]


def reason_for(error: OSError) -> str:
    """Say why a file cannot be read, without its path."""
    if isinstance(error, FileNotFoundError):
        return MISSING
    return f"the file cannot be read: {error.strerror or type(error).__name__}"


def state_or_error(location: str) -> FileState | UnavailableError:
    try:
        return locations.file_state(location)
    except OSError as error:
        return UnavailableError(reason_for(error))


def _joint_digest(digests: list[str]) -> str:
    return digests[0] if len(digests) == 1 else digest_of(" ".join(sorted(digests)))


@contextlib.contextmanager
def _unavailable() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UnavailableError(reason_for(error)) from None
