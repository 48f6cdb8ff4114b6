"""Files on disk or on S3. A location is an absolute path or an ``s3://bucket/key`` URL."""

import os
import posixpath
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from pathdist.errors import RefusedError
from pathdist_storage.sources import s3

StrPath = str | os.PathLike[str]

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


def file_state(location: str) -> FileState:
    if is_remote(location):
        head = s3.head(location)
        return FileState(head["size"], f"{head['size']} {head['e_tag']}", head["last_modified"].timestamp())
    status = Path(location).stat()
    if not stat.S_ISREG(status.st_mode):
        raise OSError(0, "it is not a file")
    version = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    return FileState(status.st_size, version, status.st_ctime)


def open_file(location: str) -> BinaryIO:
    """Open for reading and seeking; on S3, only the ranges that are read are fetched."""
    if is_remote(location):
        return s3.open_file(location)
    return Path(location).open("rb")


def read_file(location: str) -> bytes:
    if is_remote(location):
        return s3.read(location)
    return Path(location).read_bytes()


def is_folder(location: str) -> bool:
    if is_remote(location):
        return s3.is_folder(location)
    return os.path.isdir(location)  # noqa: PTH112 (Path.is_dir raises where this may not look)


def list_files(folder: str) -> list[str]:
    """Return the files at any depth, relative and sorted, but for hidden and unfinished ones."""
    if is_remote(folder):
        names = s3.list_files(folder)
    else:
        names = list(_walk(folder, "", {os.path.realpath(folder)}))
    return sorted(
        name for name in names if "/." not in f"/{name}" and not name.lower().endswith(UNFINISHED_SUFFIXES)
    )


def changed_since(folder: str, moment: float) -> set[str]:
    """Return the locations of the files directly in ``folder`` that were written after ``moment``."""
    if is_remote(folder):
        return s3.changed_since(folder, moment)
    with os.scandir(folder) as entries:
        return {entry.path for entry in entries if entry.is_file() and entry.stat().st_ctime > moment}


def _walk(folder: str, prefix: str, above: set[str]) -> Iterator[str]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if not entry.is_dir():
                yield prefix + entry.name
            elif entry.name[0] != "." and (real := os.path.realpath(entry)) not in above:
                yield from _walk(entry.path, f"{prefix}{entry.name}/", above | {real})
