"""Making files for their owner and group at most. They say so themselves, as the umask is the caller's."""

import functools
import os
import secrets
from pathlib import Path
from typing import BinaryIO


def make_folder(path: Path) -> None:
    if not path.is_dir():
        make_folder(path.absolute().parent)
        path.mkdir(0o770, exist_ok=True)


def write_durably(path: Path, data: bytes, mode: int = 0o660) -> None:
    """Write a new file and flush it, so that a rename after a power cut never shows it empty."""
    with _new_file(path, mode) as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def write_atomically(path: Path, data: bytes) -> None:
    """Show a file whole or not at all. Until then its name ends in ``#`` and a number."""
    draft = path.with_name(f"{path.name}#{secrets.randbits(48)}")
    try:
        with _new_file(draft, 0o660) as file:
            file.write(data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _new_file(path: Path, mode: int) -> BinaryIO:
    make_folder(path.parent)
    return open(path, "xb", opener=functools.partial(os.open, mode=mode))
