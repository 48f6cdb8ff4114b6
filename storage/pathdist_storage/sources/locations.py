"""Files on disk or on S3. A location is an absolute path or an ``s3://bucket/key`` URL."""

import os
import posixpath
import stat
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, NamedTuple

from pathdist.errors import RefusedError
from pathdist_storage.sources import s3

StrPath = str | os.PathLike[str]

# Names that copying tools give a file until it is whole.
UNFINISHED_SUFFIXES = (".part", ".partial", ".filepart", ".crdownload", ".tmp")


class FileState(NamedTuple):
    """``version`` changes whenever the content may have; ``changed`` is in seconds since the epoch.

    ``inode`` tells apart two files that took turns at one path. Other machines may number it differently.
    """

    size: int
    version: str
    changed: float
    inode: int = 0

    def key(self, location: str) -> str:
        """Return what names this very file in this state."""
        return f"{location} {self.version}" + f" {self.inode}" * bool(self.inode)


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


def normalised(location: str) -> str:
    """Return one spelling for each file. On S3, ``a//x`` and ``a/x`` are two objects."""
    return location if is_remote(location) else os.path.normpath(location)


def is_remote(location: str) -> bool:
    return location.startswith("s3://")


def file_state(location: str) -> FileState:
    if is_remote(location):
        head = s3.head(location)
        return FileState(head["size"], f"{head['size']} {head['e_tag']}", head["last_modified"].timestamp())
    status = Path(location).stat()
    if stat.S_ISDIR(status.st_mode):
        os.scandir(location).close()  # a folder that cannot be listed says why
    if not stat.S_ISREG(status.st_mode):
        raise OSError(0, "it is not a regular file")
    version = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    return FileState(status.st_size, version, status.st_ctime, status.st_ino)


def open_file(location: str) -> BinaryIO:
    """Open for reading and seeking; on S3, only the ranges that are read are fetched."""
    if is_remote(location):
        return s3.open_file(location)
    file_state(location)  # opening a pipe would wait for ever
    return Path(location).open("rb")


def read_file(location: str) -> bytes:
    if is_remote(location):
        return s3.read(location)
    return Path(location).read_bytes()


def is_folder(location: str) -> bool:
    if is_remote(location):
        return s3.is_folder(location)
    return os.path.isdir(location)  # noqa: PTH112 (Path.is_dir raises where this may not look)


def names_in(folder: str) -> set[str]:
    """Return the files and folders directly in a folder."""
    if not is_remote(folder):
        return {entry.name for entry in Path(folder).iterdir()}
    with s3.os_errors():
        listing = s3.bucket(*s3.split_url(folder)).list_with_delimiter()
    return {entry["path"] for entry in listing["objects"]} | set(listing["common_prefixes"])


class Listing(NamedTuple):
    """What lies at any depth below a folder, relative and sorted, but for what is hidden or unfinished."""

    files: list[str]
    closed: list[str]
    """Folders that cannot be listed."""
    special: list[str]
    """Pipes, sockets and devices."""


def list_folder(folder: str, passed_over: Callable[[str], object] = lambda _: False) -> Listing:
    """A folder on disk is not entered if its real path is ``passed_over``."""
    found = Listing(s3.list_files(folder) if is_remote(folder) else [], [], [])

    def walk(path: str, prefix: str, above: set[str]) -> None:
        with os.scandir(path) as entries:
            for entry in entries:
                name = prefix + entry.name
                try:
                    if not entry.is_dir():
                        is_special = not entry.is_file() and os.path.exists(entry)  # noqa: PTH110
                        (found.special if is_special else found.files).append(name)
                    elif (real := os.path.realpath(entry)) not in above and entry.name[0] != ".":
                        if passed_over(real):
                            continue
                        walk(entry.path, f"{name}/", above | {real})
                except OSError:
                    found.closed.append(name)

    def is_shown(name: str) -> bool:
        return "/." not in f"/{name}" and not name.lower().endswith(UNFINISHED_SUFFIXES)

    if not is_remote(folder):
        walk(folder, "", {os.path.realpath(folder)})
    return Listing(*(sorted(filter(is_shown, names)) for names in found))


def list_files(folder: str) -> list[str]:
    return list_folder(folder).files


def changed_since(folder: str, moment: float) -> set[str]:
    """Return the locations of the files directly in ``folder`` that were written after ``moment``."""
    if is_remote(folder):
        return s3.changed_since(folder, moment)
    with os.scandir(folder) as entries:
        return {entry.path for entry in entries if entry.is_file() and entry.stat().st_ctime > moment}
