"""The declaration of a stored variable, which writing, reading and the manual all use."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pathdist_storage.encoding import codec

Record = dict[str, Any]


@dataclass(frozen=True)
class Variable:
    """One array. In the store, ``dims`` are those of a single unit's value, and sizes may vary by unit.

    ``dtype`` is a NumPy name or ``str``. The store also takes ``bytes``, and ``object`` for anything
    that a model may hold.
    """

    dims: tuple[str, ...]
    dtype: str
    meaning: str
    units: str = ""

    @property
    def attributes(self) -> dict[str, str]:
        return {"long_name": self.meaning} | ({"units": self.units} if self.units else {})

    @property
    def stored_dtype(self) -> str:
        return "uint8" if self.dtype in ("str", "bytes", "object") else self.dtype

    def checked(self, name: str, value: Any) -> NDArray[Any]:
        """Return ``value`` as an array of the declared type; a float is never rounded to an integer."""
        array = np.asarray(value, np.dtypes.StringDType() if self.dtype == "str" else None)
        if array.ndim != len(self.dims):
            raise TypeError(f"{name} must have dimensions {self.dims}, got shape {array.shape}")
        if self.dtype == "str":
            return array
        cast = array.astype(self.dtype, copy=False)
        if cast is not array and cast.dtype.kind != "f" and not np.array_equal(cast, array):
            raise TypeError(f"{name} holds {array.dtype} values that do not fit {self.dtype}")
        return cast

    def pack(self, name: str, value: Any) -> NDArray[Any]:
        """Return one unit's value as the array that the store keeps."""
        match self.dtype:
            case "object":
                return np.frombuffer(codec.to_bytes(value), np.uint8)
            case "str":
                return np.frombuffer(value.encode(), np.uint8)
            case "bytes":
                return np.frombuffer(value, np.uint8)
        return self.checked(name, value)

    def unpack(self, array: NDArray[Any]) -> Any:
        """Undo `pack`. A value without dimensions comes back as a Python scalar."""
        match self.dtype:
            case "object":
                return codec.from_bytes(array.data)
            case "str":
                return array.tobytes().decode()
            case "bytes":
                return array.tobytes()
        return array.copy() if self.dims else array.item()


Schema = Mapping[str, Variable]
