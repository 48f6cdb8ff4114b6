"""A shard: the results of a batch of work items, as one zipped Zarr group that xarray opens."""

import dataclasses
import io
import json
import math
import zipfile
from collections.abc import Sequence
from typing import IO, Any, NamedTuple

import numcodecs
import numpy as np
import zarr
from numpy.typing import NDArray

from pathdist_storage.encoding.arrays import write_array
from pathdist_storage.encoding.schema import Schema, Variable

MAX_SHARD_BYTES = 32 * 2**20


class Entry(NamedTuple):
    """A work item's line in its shard, with the digests of the files and items that it was made from.

    The ``reason`` of one that is ``ok`` is a note for the user, such as that its fit did not converge.
    """

    item: str
    status: str
    reason: str = ""
    inputs: Sequence[str] = ()
    parents: Sequence[str] = ()


Packed = tuple[Entry, dict[str, NDArray[Any]]]


def packed_bytes(packed: Packed) -> int:
    return sum(array.nbytes for array in packed[1].values())


def build_shard(schema: Schema, items: Sequence[Packed]) -> bytes:
    """Join each variable's values, flattened, item after item. A work item without a result has no arrays."""
    files: dict[str, Any] = {}
    group = zarr.create_group(
        files,
        attributes={
            "units": [entry for entry, _ in items],
            "shapes": [[arrays[name].shape for name in schema] if arrays else [] for _, arrays in items],
            "variables": {name: dataclasses.astuple(variable) for name, variable in schema.items()},
        },
    )
    for name, variable in schema.items():
        pieces = [arrays[name].ravel() for _, arrays in items if arrays]
        pieces = pieces or [np.empty(0, variable.stored_dtype)]
        values = np.concatenate(pieces) if pieces[1:] else pieces[0]  # a lone one can be a training set
        write_array(group, name, values, dimension_names=[f"{name}_value"], attributes=variable.attributes)
    zipped = io.BytesIO()
    with zipfile.ZipFile(zipped, "w") as archive:
        for name in sorted(files):
            archive.writestr(zipfile.ZipInfo(name), files.pop(name).as_numpy_array().data)
    return zipped.getvalue()


def read_entries(file: IO[bytes]) -> list[Entry]:
    """Read only the list of items, which the zip's own CRC covers."""
    with zipfile.ZipFile(file) as archive:
        return [Entry(*entry) for entry in json.loads(archive.read("zarr.json"))["attributes"]["units"]]


class Shard:
    """An opened shard. Each variable is decompressed when it is first asked for."""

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
            for item in self._shapes
            for shape, width in zip(item, widths, strict=False)
        )
        self.nbytes = len(data) + sum(sizes)
        self._arrays: dict[str, dict[str, NDArray[Any]]] = {}

    def value(self, item: str, name: str) -> Any:
        return self.schema[name].unpack(self._by_item(name)[item])

    def packed(self, entry: Entry) -> Packed:
        names = self.schema if entry.status == "ok" else ()
        return entry, {name: self._by_item(name)[entry.item] for name in names}

    def _by_item(self, name: str) -> dict[str, NDArray[Any]]:
        if name not in self._arrays:
            # The one chunk is decoded directly: a trip through Zarr's event loop costs more than that does.
            chunk = f"{name}/c/0"
            stored = (
                numcodecs.Zstd().decode(self._archive.read(chunk))
                if chunk in self._archive.namelist()
                else b""
            )
            values = np.frombuffer(stored, np.dtype(self.schema[name].stored_dtype).newbyteorder("<"))
            column, start, by_item = list(self.schema).index(name), 0, {}
            for entry, shapes in zip(self.entries, self._shapes, strict=True):
                if shapes:
                    stop = start + math.prod(shapes[column])
                    by_item[entry.item] = values[start:stop].reshape(shapes[column])
                    start = stop
            self._arrays[name] = by_item
        return self._arrays[name]
