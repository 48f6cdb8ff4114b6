"""Refusing a large input by its header, before it fills memory."""

from collections.abc import Callable
from typing import BinaryIO

from pathdist_storage.sources import locations
from pathdist_storage.sources.source import Source

LARGE_BYTES = 200 * 2**20


def inspect_if_large(source: Source, inspect: Callable[[BinaryIO], object]) -> None:
    """Give the first file of a large local input to ``inspect``, which raises for what it would refuse."""
    # Not on S3: a reader would report a dropped connection as a damaged file, and that is remembered.
    if source.size > LARGE_BYTES and not locations.is_remote(source.files[0]):
        with source.on_disk() as path, path.open("rb") as file:
            inspect(file)
