"""Results as xarray Datasets: built from declared variables, and written as checksummed Zarr."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pathdist_storage.encoding.arrays import COMPRESSOR
from pathdist_storage.encoding.schema import Schema
from pathdist_storage.readers.quiet import ignoring_warnings

if TYPE_CHECKING:
    import xarray as xr

CHUNK_VALUES = 2**20
# xarray opens Zarr's text as StringDType, which has no NaN, so `idxmax` and `where` fail on it. Text that
# declares a missing value is opened as objects. This one is a noncharacter, which no real text is.
_NO_TEXT = "\uffff"


def declared_dataset(schema: Schema, values: Mapping[str, Any], **coordinates: Any) -> "xr.Dataset":
    """Return the Dataset of ``values``, each checked against its declaration in ``schema``."""
    import xarray as xr

    variables = {
        name: (schema[name].dims, schema[name].checked(name, value), schema[name].attributes)
        for name, value in values.items()
    }
    return _with_text_as_objects(xr.Dataset(variables, coordinates))


class _Attributes(dict[Any, Any]):
    """Attributes with some more, which are found by name but not listed, and so never written."""

    unlisted: dict[str, Any]

    def __missing__(self, name: str) -> Any:
        return self.unlisted[name]

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or name in self.unlisted

    def get(self, name: Any, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401


def with_unwritten_attrs(dataset: "xr.Dataset", **values: Any) -> "xr.Dataset":
    """Return the Dataset with attributes that NetCDF cannot hold, such as dictionaries, and does not see."""
    dataset, attributes = dataset.copy(), _Attributes(dataset.attrs)
    attributes.unlisted = values
    dataset._attrs = attributes  # the public setter would make a plain dict of it
    return dataset


def zarr_files(dataset: "xr.Dataset") -> dict[str, bytes]:
    """Return the files of a Zarr group that plain ``xarray.open_zarr`` reads, by relative path."""
    import xarray as xr

    dataset = dataset.drop_encoding()
    encoding: dict[Any, Any] = {}
    for name, variable in dataset.variables.items():
        encoding[name] = {"compressors": (COMPRESSOR,)}
        if variable.ndim:
            row = [max(size, 1) for size in variable.shape[1:]]
            encoding[name]["chunks"] = (max(1, min(len(variable), CHUNK_VALUES // int(np.prod(row)))), *row)
    # Fixed-width text is outside the Zarr specification, and an empty object array would turn numeric.
    texts = {
        name: xr.Variable(
            variable.dims,
            variable.values.astype(np.dtypes.StringDType()),
            variable.attrs | {"missing_value": _NO_TEXT},
        )
        for name, variable in dataset.variables.items()
        if variable.dtype.kind in "OTU"
    }
    coordinates = {name: texts.get(name, dataset.variables[name]) for name in dataset.coords}
    variables = {name: texts.get(name, dataset.variables[name]) for name in dataset.data_vars}
    dataset = xr.Dataset(variables, xr.Coordinates(coordinates, indexes={}), dataset.attrs)
    buffers: dict[Any, Any] = {}
    # Unless it is consolidated, xarray warns on every open. It cannot go stale, as results never change.
    with ignoring_warnings("Consolidated metadata"):
        dataset.to_zarr(buffers, encoding=encoding, consolidated=True, write_empty_chunks=True, zarr_format=3)
    return {name: buffer.to_bytes() for name, buffer in buffers.items()}


def read_dataset(path: Path) -> "xr.Dataset":
    import xarray as xr

    with xr.open_zarr(path, chunks=None) as dataset:
        return _with_text_as_objects(dataset.load())


def _with_text_as_objects(dataset: "xr.Dataset") -> "xr.Dataset":
    texts = (name for name, variable in dataset.variables.items() if variable.dtype.kind in "TU")
    return dataset.assign({name: dataset.variables[name].to_base_variable().astype(object) for name in texts})
