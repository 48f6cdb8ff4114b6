"""Objects on S3, by their ``s3://bucket/key`` URLs. Errors are raised as `OSError`, as on disk."""

import contextlib
import functools
import io
import os
import re
import ssl
from collections.abc import Iterator
from typing import Any, BinaryIO

import obstore
from botocore import UNSIGNED
from botocore.exceptions import BotoCoreError, ClientError
from obstore.exceptions import BaseError
from obstore.store import S3Store

from pathdist.errors import RefusedError

# Each is a whole way to get credentials. Given less, obstore asks the instance's metadata service.
_CREDENTIALS = (
    ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"),
    ("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"),
    ("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",),
    ("AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
    ("AWS_METADATA_ENDPOINT",),
)
_ENDPOINTS = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
_TRUE = ("1", "true", "on", "yes", "y")  # as obstore spells it
# S3 allows any key, but obstore refuses these, or reads the key without its first slash.
_UNREACHABLE = re.compile(r"^/|//|(^|/)\.\.?(/|$)|[\x00-\x1f\x7f]")
_RENAME = "its key has '//', a part that is '.' or '..', or a control character; rename it"


@functools.cache
def bucket(name: str, prefix: str = "") -> S3Store:
    _check_credentials()
    if _UNREACHABLE.search(prefix):
        raise RefusedError(f"s3://{name}/{prefix}: {_RENAME}")
    return S3Store(name, prefix=prefix or None)


def _check_credentials() -> None:
    unset = {names: [name for name in names if not os.environ.get(name)] for names in _CREDENTIALS}
    if _is_true("AWS_SKIP_SIGNATURE") or not all(unset.values()):
        return
    begun = next((names for names in _CREDENTIALS if len(unset[names]) < len(names)), _CREDENTIALS[0])
    raise RefusedError(f"S3 needs credentials: set {' and '.join(begun)}")


def _is_true(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in _TRUE


def split_url(location: str) -> tuple[str, str]:
    name, _, key = location.removeprefix("s3://").partition("/")
    return name, key


@contextlib.contextmanager
def os_errors() -> Iterator[None]:
    """Raise the S3 clients' errors as `OSError`, so that callers handle disk and S3 alike."""
    try:
        yield
    except (BaseError, BotoCoreError, ClientError) as error:
        raise OSError(0, str(error).partition("\n")[0]) from error


def head(url: str) -> Any:
    objects, key = _object(url)
    with os_errors():
        return objects.head(key)


def read(url: str) -> bytes:
    objects, key = _object(url)
    with os_errors():
        return bytes(objects.get(key).bytes())


def open_file(url: str) -> BinaryIO:
    return open_object(*_object(url))


def _object(url: str) -> tuple[S3Store, str]:
    name, key = split_url(url)
    if _UNREACHABLE.search(key):
        raise OSError(0, _RENAME)
    return bucket(name), key


def is_folder(url: str) -> bool:
    return any(_listing(url, MaxKeys=1))


def list_files(folder: str) -> list[str]:
    """Return the keys at any depth, relative to the folder, without those that only mark a folder."""
    return [name for name, _ in _listing(folder) if _is_file(name)]


def changed_since(folder: str, moment: float) -> set[str]:
    listing = _listing(folder, Delimiter="/")
    return {f"{folder}/{name}" for name, changed in listing if _is_file(name) and changed > moment}


def _is_file(name: str) -> bool:
    """The S3 console marks a folder with an empty ``scan/``, and Hadoop with ``scan_$folder$``."""
    return bool(name) and not name.endswith(("/", "_$folder$"))


def _listing(folder: str, **options: Any) -> Iterator[tuple[str, float]]:
    """Yield each key, relative to the folder, and when it was written."""
    name, key = split_url(folder)
    prefix = f"{key}/" if key else ""
    with os_errors():
        for page in (
            _lister().get_paginator("list_objects_v2").paginate(Bucket=name, Prefix=prefix, **options)
        ):
            for entry in page.get("Contents", ()):
                yield entry["Key"].removeprefix(prefix), entry["LastModified"].timestamp()


@functools.cache
def _lister() -> Any:
    """Return a botocore client, as obstore loses a whole listing to one odd key, and hides a marker's slash.

    It is set up from the variables that obstore reads, so that both reach one server as one user.
    """
    import botocore.session
    from botocore.config import Config

    _check_credentials()
    endpoint = next(filter(None, map(os.environ.get, _ENDPOINTS)), None)
    if endpoint and endpoint.startswith("http:") and not _is_true("AWS_ALLOW_HTTP"):
        raise RefusedError(f"{endpoint} has no TLS; set AWS_ALLOW_HTTP=true to use it")
    session = botocore.session.Session(
        {
            "profile": (None, None, None, None),
            "config_file": (None, None, os.devnull, None),
            "credentials_file": (None, None, os.devnull, None),
            "defaults_mode": (None, None, "legacy", None),  # "auto" asks the metadata service
            "ec2_metadata_service_endpoint": (None, "AWS_METADATA_ENDPOINT", None, None),
        }
    )
    if not os.environ.get("AWS_METADATA_ENDPOINT"):
        session.get_component("credential_provider").remove("iam-role")
    return session.create_client(
        "s3",
        region_name=os.environ.get("AWS_REGION"),
        endpoint_url=endpoint,
        verify=ssl.get_default_verify_paths().cafile,
        config=Config(signature_version=UNSIGNED if _is_true("AWS_SKIP_SIGNATURE") else "s3v4"),
    )


def open_object(objects: Any, key: str, size: int | None = None) -> BinaryIO:
    with os_errors():
        return io.BufferedReader(_Ranges(objects, key, objects.head(key)["size"] if size is None else size))


class _Ranges(io.RawIOBase):
    """An object as a standard file; obstore's own reader lacks ``readinto``, which libraries call."""

    name = ""  # pydicom takes every buffered file to have one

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
