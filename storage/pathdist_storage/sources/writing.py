"""Writing the files that cannot be computed again from the store's checksums."""

import os
from pathlib import Path


def write_durably(path: Path, data: bytes) -> None:
    """Write a new file and flush it, so that a rename after a power cut never shows it empty."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("xb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
