"""The declaration of a stored variable, which writing, reading and the manual all use."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self, dataclass_transform

import numpy as np
from numpy.typing import NDArray

from pathdist_storage.encoding import codec

Array = NDArray[Any]


@dataclass(frozen=True)
class Variable:
    """One array. In the store, ``dims`` are those of a single work item's value, and may vary in size.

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

    def checked(self, name: str, value: Any) -> Array:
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

    def pack(self, name: str, value: Any) -> Array:
        """Return one work item's value as the array that the store keeps."""
        match self.dtype:
            case "object":
                return np.frombuffer(codec.to_bytes(value), np.uint8)
            case "str":
                return np.frombuffer(value.encode(), np.uint8)
            case "bytes":
                return np.frombuffer(value, np.uint8)
        return self.checked(name, value)

    def unpack(self, array: Array) -> Any:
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


def variable(dims: str, dtype: str, meaning: str, units: str = "") -> Variable:
    """Declare an array. Spaces separate its ``dims``."""
    return Variable(tuple(dims.split()), dtype, meaning, units)


def stored(dims: str, dtype: str, meaning: str, units: str = "", *, name: str = "") -> Any:
    """Declare a field of a `Record`. ``name`` is the store's, if that differs."""
    return name, variable(dims, dtype, meaning, units)


@dataclass_transform(kw_only_default=True, field_specifiers=(stored,))
class Record:
    """What a stage gives for one work item. A record that is loaded in part lacks its other fields."""

    schema: ClassVar[Schema] = {}
    fields: ClassVar[Mapping[str, str]] = {}
    """Each field's name in the ``schema``."""

    def __init_subclass__(cls) -> None:
        parents = [parent for parent in cls.__bases__ if issubclass(parent, Record)]
        schema = {name: each for parent in parents for name, each in parent.schema.items()}
        fields = {field: name for parent in parents for field, name in parent.fields.items()}
        for field in cls.__annotations__:
            name, declared = getattr(cls, field)
            fields[field], schema[name or field] = name or field, declared
            delattr(cls, field)
        cls.schema, cls.fields = schema, fields

    def __init__(self, **values: Any) -> None:
        vars(self).update(values)

    @classmethod
    def read(cls, value_of: Callable[[str], Any], fields: Iterable[str] = ()) -> Self:
        return cls(**{field: value_of(cls.fields[field]) for field in fields or cls.fields})

    def packed(self) -> dict[str, Array]:
        return {name: self.schema[name].pack(name, getattr(self, own)) for own, name in self.fields.items()}
