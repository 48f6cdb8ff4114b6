"""Objects on S3, by their ``s3://bucket/key`` URLs. Errors are raised as `OSError`, as on disk."""

import contextlib
import functools
import io
import os
from collections.abc import Iterator
from typing import Any, BinaryIO

import obstore
from obstore.exceptions import BaseError
from obstore.store import S3Store

from pathdist.errors import RefusedError

# With none of these, the S3 client would ask the cloud's metadata address, which nobody requested.
CREDENTIAL_VARIABLES = (
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_METADATA_ENDPOINT",
    "AWS_SKIP_SIGNATURE",
)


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


def head(url: str) -> Any:
    name, key = split_url(url)
    with os_errors():
        return bucket(name).head(key)


def read(url: str) -> bytes:
    name, key = split_url(url)
    with os_errors():
        return bytes(bucket(name).get(key).bytes())


def is_folder(url: str) -> bool:
    name, key = split_url(url)
    with os_errors():
        return bool(next(iter(bucket(name).list(key or None, chunk_size=1)), None))


def list_files(folder: str) -> list[str]:
    """Return the keys at any depth, relative to the folder."""
    with os_errors():
        return [entry["path"] for entry in bucket(*split_url(folder)).list().collect()]


def changed_since(folder: str, moment: float) -> set[str]:
    with os_errors():
        listing = bucket(*split_url(folder)).list_with_delimiter()["objects"]
    return {f"{folder}/{e['path']}" for e in listing if e["last_modified"].timestamp() > moment}


def open_file(url: str) -> BinaryIO:
    name, key = split_url(url)
    return open_object(bucket(name), key)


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
