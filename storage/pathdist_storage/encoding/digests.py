"""Digests of bytes and of values: the only names that the store and the cluster see."""

import dataclasses
import hashlib
import json
from typing import Any

import numpy as np

from pathdist.settings import Settings

DIGEST_LENGTH = 32


class Keyed:
    """Stands for content kept elsewhere, and counts in a fingerprint by its key alone."""

    __slots__ = ()
    digest: str

    @property
    def key(self) -> str:
        return self.digest


def checksum(data: bytes | memoryview) -> str:
    """Return the full SHA-256, which names a stored file."""
    return hashlib.sha256(data).hexdigest()


def digest_of(data: bytes | memoryview | str) -> str:
    """Return the 128-bit digest that identifies an input, a work item or a recipe."""
    return checksum(data.encode(errors="surrogateescape") if isinstance(data, str) else data)[:DIGEST_LENGTH]


def canonical_json(value: Any, references: list[Keyed] | None = None) -> str:
    """Spell out ``value`` with arrays as digests, appending each `Keyed` in it to ``references``."""

    def plain(item: Any) -> Any:
        if isinstance(item, Keyed):
            if references is not None:
                references.append(item)
            return {"digest": item.key}
        if isinstance(item, np.ndarray | np.generic):
            if item.ndim == 0 or item.dtype.kind in "OTU":
                return item.tolist()
            return {"array": [item.dtype.str, item.shape, digest_of(item.tobytes())]}
        if isinstance(item, bytes):
            return {"bytes": digest_of(item)}
        if isinstance(item, Settings):
            return item.model_dump()
        return {type(item).__name__: state_of(item)}

    return json.dumps(value, default=plain)


def fingerprint(value: Any) -> str:
    """Return a digest that changes whenever anything in ``value`` does."""
    return digest_of(canonical_json(value))


def state_of(item: Any) -> dict[str, Any]:
    """Return the fields of a dataclass, or the parameters and fitted attributes of an estimator."""
    if dataclasses.is_dataclass(item):
        return {field.name: getattr(item, field.name) for field in dataclasses.fields(item)}
    if hasattr(item, "get_params"):
        fitted = {name: value for name, value in sorted(vars(item).items()) if name.endswith("_")}
        return item.get_params(deep=False) | fitted
    raise TypeError(f"a {type(item).__name__} is not plain data, a dataclass or an estimator")


def random_stream(seed: int, digest: str) -> np.random.Generator:
    """Return a work item's own generator, the same on any worker and in any order."""
    return np.random.default_rng([seed, int(digest, 16)])
