"""Zarr arrays as the store, models and results all write them."""

from typing import Any

import zarr
from numpy.typing import NDArray
from zarr.codecs import ZstdCodec

COMPRESSOR = ZstdCodec(level=1, checksum=True)


def write_array(group: zarr.Group, name: str, values: NDArray[Any], **options: Any) -> None:
    """Write one chunk, even if it is all zeros: a missing chunk must never pass for an empty result."""
    group.create_array(
        name,
        data=values,
        chunks=tuple(max(size, 1) for size in values.shape),
        compressors=COMPRESSOR,
        config={"write_empty_chunks": True},
        **options,
    )
