"""Volumes that lie in one file: NIfTI, compressed or not, and NRRD."""

import gzip
from typing import BinaryIO

from pathdist_storage.readers.nifti import open_nifti
from pathdist_storage.readers.nrrds import open_nrrd
from pathdist_storage.readers.quiet import decoding
from pathdist_storage.readers.volumes import VolumeHeader

MAGIC_BYTES = 348

_GZIP, _NRRD = b"\x1f\x8b", b"NRRD"


def is_volume_file(start: bytes) -> bool:
    """Tell them by the first `MAGIC_BYTES`."""
    return start.startswith((_GZIP, _NRRD)) or start[344:347] == b"n+1" or start[4:7] == b"n+2"


def open_volume(file: BinaryIO) -> VolumeHeader:
    """Read a header. ``file`` must stay open for as long as the voxels may be wanted."""
    start = file.read(4)
    file.seek(0)
    with decoding("the volume"):
        if start == _NRRD:
            return open_nrrd(file)
        return open_nifti(gzip.GzipFile(fileobj=file) if start[:2] == _GZIP else file)
