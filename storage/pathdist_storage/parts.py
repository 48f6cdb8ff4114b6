"""A part: the results of a batch of units, as one zipped Zarr group that xarray opens."""

import dataclasses
import io
import json
import math
import zipfile
from collections.abc import Iterable, Sequence
from typing import IO, Any, NamedTuple

import numcodecs
import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.codecs import ZstdCodec

from pathdist_storage.schema import Record, Schema, Variable

MAX_PART_BYTES = 32 * 2**20
COMPRESSOR = ZstdCodec(level=1, checksum=True)


class Entry(NamedTuple):
    """A unit's line in its part's index, with the digests of the files and units that it was made from."""

    unit: str
    status: str
    reason: str = ""
    inputs: Sequence[str] = ()
    parents: Sequence[str] = ()


Packed = tuple[Entry, dict[str, NDArray[Any]]]


def packed_bytes(packed: Packed) -> int:
    return sum(array.nbytes for array in packed[1].values())


def build_part(schema: Schema, units: Sequence[Packed]) -> bytes:
    """Join each variable's values, flattened, unit after unit. A unit without a result has no arrays."""
    files: dict[str, Any] = {}
    group = zarr.create_group(
        files,
        attributes={
            "units": [entry for entry, _ in units],
            "shapes": [[arrays[name].shape for name in schema] if arrays else [] for _, arrays in units],
            "variables": {name: dataclasses.astuple(variable) for name, variable in schema.items()},
        },
    )
    for name, variable in schema.items():
        pieces = [arrays[name].ravel() for _, arrays in units if arrays]
        pieces = pieces or [np.empty(0, variable.stored_dtype)]
        values = np.concatenate(pieces) if pieces[1:] else pieces[0]  # a lone one can be a training set
        write_array(group, name, values, dimension_names=[f"{name}_value"], attributes=variable.attributes)
    zipped = io.BytesIO()
    with zipfile.ZipFile(zipped, "w") as archive:
        for name in sorted(files):
            archive.writestr(zipfile.ZipInfo(name), files.pop(name).as_numpy_array().data)
    return zipped.getvalue()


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


def read_index(file: IO[bytes]) -> list[Entry]:
    """Read only the list of units, which the zip's own CRC covers."""
    with zipfile.ZipFile(file) as archive:
        return [Entry(*entry) for entry in json.loads(archive.read("zarr.json"))["attributes"]["units"]]


class Part:
    """An opened part. Each variable is decompressed when it is first asked for."""

    def __init__(self, data: bytes) -> None:
        self._archive = zipfile.ZipFile(io.BytesIO(data))
        attributes = json.loads(self._archive.read("zarr.json"))["attributes"]
        self.entries = [Entry(*entry) for entry in attributes["units"]]
        self.schema = {
            name: Variable(tuple(dims), *rest) for name, (dims, *rest) in attributes["variables"].items()
        }
        self._shapes = attributes["shapes"]
        widths = [np.dtype(variable.stored_dtype).itemsize for variable in self.schema.values()]
        sizes = (
            math.prod(shape) * width
            for unit in self._shapes
            for shape, width in zip(unit, widths, strict=False)
        )
        self.nbytes = len(data) + sum(sizes)
        self._arrays: dict[str, dict[str, NDArray[Any]]] = {}

    def record(self, unit: str, names: Iterable[str] = ()) -> Record:
        return {name: self.schema[name].unpack(self._by_unit(name)[unit]) for name in names or self.schema}

    def packed(self, entry: Entry) -> Packed:
        names = self.schema if entry.status == "ok" else ()
        return entry, {name: self._by_unit(name)[entry.unit] for name in names}

    def _by_unit(self, name: str) -> dict[str, NDArray[Any]]:
        if name not in self._arrays:
            # The one chunk is decoded directly: a trip through Zarr's event loop costs more than that does.
            chunk = f"{name}/c/0"
            stored = (
                numcodecs.Zstd().decode(self._archive.read(chunk))
                if chunk in self._archive.namelist()
                else b""
            )
            values = np.frombuffer(stored, np.dtype(self.schema[name].stored_dtype).newbyteorder("<"))
            column, start, by_unit = list(self.schema).index(name), 0, {}
            for entry, shapes in zip(self.entries, self._shapes, strict=True):
                if shapes:
                    stop = start + math.prod(shapes[column])
                    by_unit[entry.unit] = values[start:stop].reshape(shapes[column])
                    start = stop
            self._arrays[name] = by_unit
        return self._arrays[name]
