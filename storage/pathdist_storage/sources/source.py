"""Input files, known by the digest of their bytes."""

import contextlib
import hashlib
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pathdist.errors import CaseError, PathdistError
from pathdist_storage.encoding.digests import DIGEST_LENGTH, Keyed, digest_of
from pathdist_storage.sources import locations
from pathdist_storage.sources.locations import FileState

MISSING = "the file is missing"
NO_IMAGE = "the folder holds no image"
STILL_CHANGING = "the file is still being written; the next run will take it"
MAX_READ_BYTES = 4 * 2**30
READ_BLOCK_BYTES = 8 * 2**20


class UnavailableError(PathdistError):
    """An input could not be read just now. Nothing is remembered, so the next run tries again."""


class OverLimitError(CaseError):
    """An input is larger than a stated limit, which its size or its header shows."""


@dataclass(frozen=True, slots=True, repr=False)
class Source(Keyed):
    """The file or files of one input. ``problem`` says why there is no digest."""

    digest: str
    files: tuple[str, ...]
    versions: tuple[str, ...] = ()
    size: int = 0
    problem: str = ""
    arrangement: str = ""
    """For files whose names give their roles, as a slide's do: a digest of which bytes have which name."""

    @property
    def key(self) -> str:
        return self.digest + self.arrangement

    def read(self) -> bytes:
        """Return the bytes of a single file, which are those that the digest names."""
        members = self.read_all()
        if len(members) != 1:
            raise CaseError(f"one file was expected, but this is a folder of {len(members)}")
        return members[0]

    def read_all(self) -> list[bytes]:
        """Return the bytes of every file, in an order that does not depend on their names."""
        check_read_size(self.size)
        with _unavailable():
            members = sorted((digest_of(data), data) for data in map(locations.read_file, self.files))
        if joint_digest([digest for digest, _ in members]) != self.digest:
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


def check_read_size(size: int) -> None:
    """Refuse an input that is too large to be read whole, as all but slides are."""
    if size > MAX_READ_BYTES:
        raise OverLimitError(f"the input is {size / 2**30:.1f} GiB; the limit is {MAX_READ_BYTES >> 30}")


def hash_files(files: Sequence[str]) -> list[str | UnavailableError]:
    return [_hash_file(file) for file in files]


def hashed_source(files: tuple[str, ...]) -> Source:
    """Return a source that has only its digest, found without a store."""
    digests = [digest for digest in hash_files(files) if isinstance(digest, str)]
    return Source(joint_digest(digests) if files and len(digests) == len(files) else "", files)


def _hash_file(location: str) -> str | UnavailableError:
    try:
        with _unavailable(), locations.open_file(location) as file:
            sha = hashlib.sha256()
            while block := file.read(READ_BLOCK_BYTES):
                sha.update(block)
    except UnavailableError as error:
        return error
    return sha.hexdigest()[:DIGEST_LENGTH]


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


def joint_digest(digests: list[str]) -> str:
    return digests[0] if len(digests) == 1 else digest_of(" ".join(sorted(digests)))


@contextlib.contextmanager
def _unavailable() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UnavailableError(reason_for(error)) from None
