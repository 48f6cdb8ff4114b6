"""Files on disk or on S3. A location is an absolute path or an ``s3://bucket/key`` URL."""

import contextlib
import functools
import io
import os
import posixpath
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import obstore
from obstore.exceptions import BaseError
from obstore.store import S3Store

from pathdist.errors import RefusedError

StrPath = str | os.PathLike[str]

# With none of these, the S3 client would ask the cloud's metadata address, which nobody requested.
CREDENTIAL_VARIABLES = (
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_METADATA_ENDPOINT",
    "AWS_SKIP_SIGNATURE",
)
# Names that copying tools give a file until it is whole.
UNFINISHED_SUFFIXES = (".part", ".partial", ".filepart", ".crdownload", ".tmp")


class FileState(NamedTuple):
    """``version`` changes whenever the content may have; ``changed`` is in seconds since the epoch."""

    size: int
    version: str
    changed: float


def locate(path: StrPath, folder: str = "") -> str:
    """Return the location of ``path``, taking a relative one from ``folder`` or the working directory."""
    name = os.fspath(path)
    if is_remote(name):
        return name.rstrip("/")
    if "://" in name:
        raise RefusedError(f"{name}: only paths and s3:// URLs are supported")
    if is_remote(folder) and not name.startswith("/"):
        return "s3://" + posixpath.normpath(f"{folder.removeprefix('s3://')}/{name}")
    return str(Path(folder, name).absolute())


def is_remote(location: str) -> bool:
    return location.startswith("s3://")


@functools.cache
def bucket(name: str, prefix: str = "") -> S3Store:
    if not any(os.environ.get(variable) for variable in CREDENTIAL_VARIABLES):
        raise RefusedError("S3 needs credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
    return S3Store(name, prefix=prefix or None)


def split_url(location: str) -> tuple[str, str]:
    name, _, key = location.removeprefix("s3://").partition("/")
    return name, key


@contextlib.contextmanager
def os_errors() -> Iterator[None]:
    """Raise obstore's errors as `OSError`, so that callers handle disk and S3 alike."""
    try:
        yield
    except BaseError as error:
        raise OSError(0, str(error).partition("\n")[0]) from error


def file_state(location: str) -> FileState:
    if is_remote(location):
        name, key = split_url(location)
        with os_errors():
            head = bucket(name).head(key)
        return FileState(head["size"], f"{head['size']} {head['e_tag']}", head["last_modified"].timestamp())
    status = Path(location).stat()
    if not stat.S_ISREG(status.st_mode):
        raise OSError(0, "it is not a file")
    version = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    return FileState(status.st_size, version, status.st_ctime)


def open_file(location: str) -> BinaryIO:
    """Open for reading and seeking; on S3, only the ranges that are read are fetched."""
    if is_remote(location):
        name, key = split_url(location)
        return open_object(bucket(name), key)
    return Path(location).open("rb")


def read_file(location: str) -> bytes:
    if is_remote(location):
        name, key = split_url(location)
        with os_errors():
            return bytes(bucket(name).get(key).bytes())
    return Path(location).read_bytes()


def is_folder(location: str) -> bool:
    if is_remote(location):
        name, key = split_url(location)
        with os_errors():
            return bool(next(iter(bucket(name).list(key or None, chunk_size=1)), None))
    return os.path.isdir(location)  # noqa: PTH112 (Path.is_dir raises where this may not look)


def list_files(folder: str) -> list[str]:
    """Return the files at any depth, relative and sorted, but for hidden and unfinished ones."""
    if is_remote(folder):
        with os_errors():
            names = [entry["path"] for entry in bucket(*split_url(folder)).list().collect()]
    else:
        names = list(_walk(folder, "", {os.path.realpath(folder)}))
    return sorted(
        name for name in names if "/." not in f"/{name}" and not name.lower().endswith(UNFINISHED_SUFFIXES)
    )


def changed_since(folder: str, moment: float) -> set[str]:
    """Return the locations of the files directly in ``folder`` that were written after ``moment``."""
    if is_remote(folder):
        with os_errors():
            listing = bucket(*split_url(folder)).list_with_delimiter()["objects"]
        return {f"{folder}/{e['path']}" for e in listing if e["last_modified"].timestamp() > moment}
    with os.scandir(folder) as entries:
        return {entry.path for entry in entries if entry.is_file() and entry.stat().st_ctime > moment}


def _walk(folder: str, prefix: str, above: set[str]) -> Iterator[str]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if not entry.is_dir():
                yield prefix + entry.name
            elif entry.name[0] != "." and (real := os.path.realpath(entry)) not in above:
                yield from _walk(entry.path, f"{prefix}{entry.name}/", above | {real})


def open_object(objects: Any, key: str, size: int | None = None) -> BinaryIO:
    with os_errors():
        return io.BufferedReader(_Ranges(objects, key, objects.head(key)["size"] if size is None else size))


class _Ranges(io.RawIOBase):
    """An object as a standard file; obstore's own reader lacks ``readinto``, which libraries call."""

    def __init__(self, objects: Any, key: str, size: int) -> None:
        self._objects, self._key, self._size, self._position = objects, key, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        length = max(0, min(len(buffer), self._size - self._position))
        if length:
            with os_errors():
                data = obstore.get_range(self._objects, self._key, start=self._position, length=length)
            buffer[:length] = memoryview(data)
            self._position += length
        return length

    def readall(self) -> bytes:
        return self.read(max(0, self._size - self._position)) or b""
