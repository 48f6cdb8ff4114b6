"""Writing a table that is then the user's to edit, such as a manifest or a draft vocabulary."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from pathdist.errors import RefusedError, RunFailedError
from pathdist_storage.sources.locations import StrPath, is_remote
from pathdist_storage.sources.writing import write_atomically
from pathdist_storage.tables.table import csv_bytes


def check_new_table(path: StrPath, *, overwrite: bool, read: StrPath) -> None:
    """Refuse, before any work, a place that holds something of the user's. ``read`` is never replaced."""
    file = Path(path)
    if is_remote(os.fspath(path)) or file.suffix.lower() != ".csv" or file.is_dir():
        raise RefusedError(f"{path}: this is written as CSV; name a local file that ends in .csv")
    if file.exists() and Path(read).exists() and file.samefile(read):
        raise RefusedError(f"{path}: this is the table that is being read; name another file")
    if os.path.lexists(file) and not overwrite:
        raise RefusedError(f"{path} is already there; name another file, or add --overwrite")


def write_table(path: StrPath, columns: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    try:
        write_atomically(Path(path), csv_bytes(columns, rows))
    except OSError as error:
        raise RunFailedError(f"{path}: cannot be written: {error.strerror}") from None
