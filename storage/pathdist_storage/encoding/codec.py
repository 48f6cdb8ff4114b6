"""Fitted objects as JSON and arrays. Decoding runs no code but the constructors of pathdist's own types."""

import dataclasses
import io
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pathdist.settings import Settings
from pathdist_storage.encoding.digests import state_of
from pathdist_storage.encoding.registry import stored_name, stored_type


def encode(value: Any, arrays: list[NDArray[Any]]) -> Any:
    """Return the JSON form of ``value``, appending its arrays to ``arrays``."""
    if isinstance(value, np.generic) and value.dtype.kind != "U":
        return {"scalar": encode(value.item(), arrays), "dtype": value.dtype.name}
    if isinstance(value, float) and not np.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "OTU":
            return {"texts": value.tolist()}
        arrays.append(value)
        return {"array": len(arrays) - 1}
    if isinstance(value, bytes):
        return {"bytes": encode(np.frombuffer(value, np.uint8), arrays)}
    if isinstance(value, list):
        return [encode(item, arrays) for item in value]
    if isinstance(value, tuple):
        return {"tuple": encode(list(value), arrays)}
    if isinstance(value, dict):
        return {"dict": [[encode(key, arrays), encode(item, arrays)] for key, item in value.items()]}
    state = value.model_dump() if isinstance(value, Settings) else state_of(value)
    return {"type": stored_name(type(value)), "state": encode(state, arrays)}


def decode(tree: Any, arrays: Sequence[NDArray[Any]]) -> Any:
    """Undo `encode`."""
    match tree:
        case list():
            return [decode(item, arrays) for item in tree]
        case {"scalar": value, "dtype": dtype}:
            return np.dtype(dtype).type(decode(value, arrays))
        case {"float": text}:
            return float(text)
        case {"texts": texts}:
            return np.array(texts)
        case {"array": index}:
            return arrays[index]
        case {"bytes": array}:
            return decode(array, arrays).tobytes()
        case {"tuple": items}:
            return tuple(decode(items, arrays))
        case {"dict": pairs}:
            return dict(decode(pairs, arrays))
        case {"type": name, "state": state}:
            return _construct(stored_type(name), decode(state, arrays))
    return tree


def to_bytes(value: Any) -> bytes:
    """Return ``value`` as ``.npy`` records, one after another: its JSON, then its arrays."""
    arrays: list[NDArray[Any]] = []
    tree = json.dumps(encode(value, arrays)).encode()
    file = io.BytesIO()
    for array in (np.frombuffer(tree, np.uint8), *arrays):
        np.save(file, array, allow_pickle=False)
    return file.getvalue()


def from_bytes(data: bytes | memoryview) -> Any:
    """Undo `to_bytes`."""
    records, arrays = _Unread(memoryview(data)), []
    while records.rest:
        arrays.append(np.lib.format.read_array(records, allow_pickle=False))  # type: ignore[arg-type]
    return decode(json.loads(arrays[0].tobytes()), arrays[1:])


@dataclasses.dataclass
class _Unread:
    """A file to read from. BytesIO would copy the whole, which can be a training set."""

    rest: memoryview

    def read(self, size: int) -> bytes:
        taken, self.rest = self.rest[:size], self.rest[size:]
        return taken.tobytes()


def _construct(kind: Any, state: dict[str, Any]) -> Any:
    if dataclasses.is_dataclass(kind) or issubclass(kind, Settings):
        return kind(**state)
    estimator = kind(**{name: value for name, value in state.items() if not name.endswith("_")})
    vars(estimator).update({name: value for name, value in state.items() if name.endswith("_")})
    return estimator
