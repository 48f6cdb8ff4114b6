"""Deflated DICOM, inflated no further than its header calls for. pydicom would inflate all of it first."""

import io
import math
import zlib
from typing import Any, BinaryIO

from pydicom import Dataset, FileMetaDataset, filereader, uid

from pathdist_storage.sources.source import OverLimitError, check_read_size

MAX_HEADER_BYTES = 128 * 2**20

_META_WITHIN_BYTES = 4096
_BLOCK_BYTES = 2**16
_FIRST_PIXEL_TAG, _LAST_PIXEL_TAG = 0x7FE00008, 0x7FE00010


def is_deflated(file: BinaryIO) -> bool:
    start = file.read(_META_WITHIN_BYTES)
    file.seek(0)
    if uid.DeflatedExplicitVRLittleEndian.encode() not in start:
        return False
    syntax = _file_meta(file).get("TransferSyntaxUID")
    file.seek(0)
    return syntax == uid.DeflatedExplicitVRLittleEndian


def read_deflated(file: BinaryIO, *, header_only: bool) -> Dataset:
    meta, stream = _file_meta(file), _Inflating(file)

    def parsed_below(end: int) -> Dataset:
        stream.seek(0)
        # Zeros would be parsed eight bytes at a time.
        return filereader.read_dataset(stream, False, True, stop_when=lambda tag, *_: not 0 < tag < end)

    dataset = parsed_below(_FIRST_PIXEL_TAG)
    if not header_only:
        sizes = ("Rows", "Columns", "NumberOfFrames", "SamplesPerPixel", "BitsAllocated")
        stream.limit += math.prod(int(dataset.get(keyword) or 1) for keyword in sizes) // 8
        check_read_size(stream.limit)
        dataset = parsed_below(_LAST_PIXEL_TAG + 1)
    dataset.file_meta = meta
    return dataset


def _file_meta(file: BinaryIO) -> FileMetaDataset:
    filereader.read_preamble(file, force=True)
    return FileMetaDataset(
        filereader.read_dataset(file, False, True, stop_when=lambda tag, *_: tag >> 16 != 2)
    )


class _Inflating(io.BytesIO):
    """Grows as it is read, up to ``limit``."""

    def __init__(self, file: BinaryIO) -> None:
        super().__init__()
        self._file, self._inflater, self.limit = file, zlib.decompressobj(-zlib.MAX_WBITS), MAX_HEADER_BYTES

    def read(self, size: Any = -1) -> bytes:
        start = self.tell()
        if size < 0 or start + size > self.limit:
            raise OverLimitError(
                f"unsupported: the deflated DICOM file is over the limit of {MAX_HEADER_BYTES >> 20} MB "
                "beside its pixels; export it uncompressed"
            )
        while self.seek(0, io.SEEK_END) < start + size and not self._inflater.eof:
            packed = self._inflater.unconsumed_tail or self._file.read(_BLOCK_BYTES)
            if not (
                self.write(self._inflater.decompress(packed, _BLOCK_BYTES)) or packed or self._inflater.eof
            ):
                raise zlib.error("cut short")
        self.seek(start)
        return super().read(size)
