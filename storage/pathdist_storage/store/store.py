"""The store: immutable files named by their content, on disk or S3. Nothing here rests on a lock."""

import contextlib
import json
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from obstore.store import LocalStore

from pathdist.errors import DamagedError, RefusedError, RunFailedError
from pathdist_storage.encoding.digests import checksum
from pathdist_storage.encoding.schema import Schema
from pathdist_storage.sources import locations, s3
from pathdist_storage.sources.writing import make_folder, write_atomically
from pathdist_storage.store.shards import Entry, Packed, build_shard, read_entries

FORMAT = "pathdist-store"
VERSION = 1
FORMAT_FILE = "format.json"
RECIPE_FILE = "recipe.json"
USAGE = "_used"
SHARD_SUFFIX = ".zarr.zip"
REMOTE_THREADS = 16
# Every name that pathdist writes in a store. No other file there is listed, and so none is ever removed.
OWN_KEY = re.compile(
    r"format\.json"
    r"|[a-z][a-z-]*/[0-9a-f]{32}/(recipe\.json|[0-9a-f]{64}\.zarr\.zip)"
    r"|_[a-z]+/[0-9a-f]{64}\.txt"
    r"|_forgotten/[0-9a-f]{32}(\.[0-9]+)?"
)

Item = TypeVar("Item")
Value = TypeVar("Value")


def _format_file(version: int) -> bytes:
    check = checksum(str(version).encode())[:8]  # so that a flipped bit cannot pass for a later version
    return json.dumps({"format": FORMAT, "version": version, "check": check}).encode()


@dataclass(frozen=True)
class Store:
    """A handle that is cheap to send to workers. A key is a file's path within the store."""

    location: str

    @classmethod
    def open(cls, path: locations.StrPath, *, create: bool = True) -> "Store":
        """Open a store, making it if the place is empty; a folder of other files is refused."""
        store = cls(locations.locate(path))
        if create and not locations.is_remote(store.location):
            with store._errors("create"):
                make_folder(Path(store.location))
        elif not create and not locations.is_folder(store.location):
            raise RefusedError(f"{path}: there is no store here")
        with store._errors("read"):
            names = locations.names_in(store.location)
        written = store.get(FORMAT_FILE) if FORMAT_FILE in names else b""
        if written == _format_file(VERSION):
            return store
        if written in map(_format_file, range(VERSION + 1, VERSION + 100)):
            raise RefusedError(f"{path} has store format {json.loads(written)['version']}; upgrade pathdist")
        # Every other file vouches for itself, so a damaged or lost format file is just written again.
        if not store.sizes(USAGE) and (not create or any(n[0] != "." and n != "lost+found" for n in names)):
            raise RefusedError(f"{path} is not a pathdist store; name a new or empty folder")
        store.put(FORMAT_FILE, _format_file(VERSION))
        return store

    @property
    def _objects(self) -> Any:
        if locations.is_remote(self.location):
            return s3.bucket(*s3.split_url(self.location))
        return LocalStore(self.location)

    @contextlib.contextmanager
    def _errors(self, verb: str) -> Iterator[None]:
        try:
            with s3.os_errors():
                yield
        except OSError as error:
            if isinstance(error, FileNotFoundError) and verb in ("read", "write to"):
                raise DamagedError(f"a file of the store {self.location} has vanished") from error
            cause = error.strerror or error
            raise RunFailedError(f"cannot {verb} the store {self.location}: {cause}") from error

    def put(self, key: str, data: bytes) -> None:
        with self._errors("write to"):
            if locations.is_remote(self.location):
                self._objects.put(key, data, use_multipart=False)
            else:
                write_atomically(Path(self.location, key), data)

    def get(self, key: str) -> bytes:
        with self._errors("read"):
            return bytes(self._objects.get(key).bytes())

    def delete(self, key: str) -> None:
        with self._errors("delete from"), contextlib.suppress(FileNotFoundError):
            if locations.is_remote(self.location):
                self._objects.delete(key)
            else:
                Path(self.location, key).unlink()

    def unfinished(self, *, older_than_s: float) -> dict[str, int]:
        """Return the size of each draft that a killed writer left on disk, by key."""
        if locations.is_remote(self.location):
            return {}
        drafts = {}
        for key, size, written in _files_on_disk(self.location, ""):
            final, _, number = key.rpartition("#")
            if OWN_KEY.fullmatch(final) and number.isdigit() and time.time() - written >= older_than_s:
                drafts[key] = size
        return drafts

    def sizes(self, folder: str = "") -> dict[str, int]:
        """Return the size of every file of ours below ``folder``, by key."""
        return {key: size for key, size, _ in self._listing(folder)}

    def written_at(self, folder: str) -> dict[str, float]:
        """Return when each file below ``folder`` was last put, in seconds by the store's own clock."""
        return {key: written for key, _, written in self._listing(folder)}

    def _listing(self, folder: str) -> list[tuple[str, int, float]]:
        with self._errors("list"):
            if locations.is_remote(self.location):
                objects = self._objects.list(folder or None).collect()
                files = [(each["path"], each["size"], each["last_modified"].timestamp()) for each in objects]
            else:
                files = list(_files_on_disk(self.location, folder))
        return sorted(file for file in files if OWN_KEY.fullmatch(file[0]))

    def publish(self, folder: str, data: bytes, suffix: str) -> str:
        """Put ``data`` under its own checksum, so that writing it twice does no harm."""
        key = f"{folder}/{checksum(data)}{suffix}"
        self.put(key, data)
        return key

    def verified(self, key: str) -> bytes:
        """Return the bytes of a published file, checked against its name."""
        data = self.get(key)
        if checksum(data) != Path(key).name.partition(".")[0]:
            raise DamagedError(f"{self.location}/{key} does not match its checksum")
        return data

    def is_sound(self, key: str) -> bool:
        try:
            self.verified(key)
        except DamagedError:
            return False
        return True

    def each(self, function: Callable[[Item], Value], items: Iterable[Item]) -> Iterator[Value]:
        """Map over many small reads, hiding the latency of S3."""
        if locations.is_remote(self.location):
            with ThreadPoolExecutor(REMOTE_THREADS) as pool:
                yield from pool.map(function, items)
        else:
            yield from map(function, items)

    def commit(self, folder: str, schema: Schema, items: Sequence[Packed]) -> str:
        return self.publish(folder, build_shard(schema, items), SHARD_SUFFIX)

    def contents(self, folder: str = "") -> dict[str, list[Entry]]:
        """Return the items in each shard below ``folder``. A shard whose list cannot be read has none."""
        sizes = {key: size for key, size in self.sizes(folder).items() if key.endswith(SHARD_SUFFIX)}
        objects = self._objects

        def entries(key: str) -> list[Entry]:
            try:
                with self._errors("read"), s3.open_object(objects, key, sizes[key]) as file:
                    return read_entries(file)
            except RunFailedError:
                raise
            except Exception:  # a damaged zip fails in many ways
                return []

        return dict(zip(sizes, self.each(entries, sizes), strict=True))


def _files_on_disk(store: str, folder: str) -> Iterator[tuple[str, int, float]]:
    """Yield the key, size and time of each file, in those folders alone that may be the store's."""
    with (
        contextlib.suppress(FileNotFoundError, NotADirectoryError),
        os.scandir(Path(store, folder)) as entries,
    ):
        for entry in entries:
            key = f"{folder}/{entry.name}" if folder else entry.name
            if entry.is_dir() and re.fullmatch(r"[a-z_][a-z-]*(/[0-9a-f]{32})?", key):
                yield from _files_on_disk(store, key)
            elif entry.is_file():
                with contextlib.suppress(FileNotFoundError):  # another run has just removed it
                    yield key, entry.stat().st_size, entry.stat().st_mtime
