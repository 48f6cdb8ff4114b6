"""Refusing a large input by its header, before it is hashed or fills memory."""

from collections.abc import Callable
from typing import BinaryIO

from pathdist.errors import CaseError
from pathdist_storage.sources import locations
from pathdist_storage.sources.source import OverLimitError, Source

LARGE_BYTES = 200 * 2**20
# An ordinary series is larger than that, and has hundreds of headers.
LARGE_SERIES_BYTES = 2**30


def over_limit(check: Callable[[], object], files: int, size: int) -> str:
    """Return the limit that ``check`` finds a large input to be past. Other faults are left to its reader."""
    try:
        if size > (LARGE_BYTES if files == 1 else LARGE_SERIES_BYTES):
            check()
    except (CaseError, OSError) as error:
        return str(error) if isinstance(error, OverLimitError) else ""
    return ""


def inspect_if_large(source: Source, inspect: Callable[[BinaryIO], object]) -> None:
    """Give the first file of a large local input to ``inspect``, which raises for what it would refuse."""
    # Not on S3: a reader would report a dropped connection as a damaged file, and that is remembered.
    if source.size > LARGE_BYTES and not locations.is_remote(source.files[0]):
        with source.on_disk() as path, path.open("rb") as file:
            inspect(file)
