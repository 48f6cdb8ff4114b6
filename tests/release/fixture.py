"""What the release wrote from simulated data: see write_fixture.py."""

import functools
import json
import tarfile
from pathlib import Path

ARCHIVE = Path(__file__).with_name("79d716a.tar.xz")


def unpack(folder):
    """Give each task a folder, with archive.csv and its images, models/, answers/, store/ and results/."""
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder, filter="data")
    return folder


@functools.cache
def interface():
    """Return the released manual's ``examples``, each command's ``options``, and the ``settings``."""
    with tarfile.open(ARCHIVE) as archive:
        return json.load(archive.extractfile("./interface.json"))
