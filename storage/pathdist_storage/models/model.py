"""Model files: a Zarr group of arrays and JSON, with a checksum for every file in it."""

import functools
import json
import math
import shutil
import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from pathdist.errors import DamagedError, RefusedError
from pathdist_storage.encoding import codec
from pathdist_storage.encoding.arrays import write_array
from pathdist_storage.encoding.digests import checksum, digest_of, fingerprint
from pathdist_storage.sources.locations import StrPath
from pathdist_storage.sources.writing import write_durably

FORMAT = "pathdist-model"
VERSION = 2
CHECKSUMS = "checksums.json"
MAX_BYTES = 8 * 2**30


class Model:
    """A saved model whose every byte has been checked.

    ``about`` is plain JSON, such as the terms, and ``digest`` covers it, the settings and the fitted object.
    """

    def __init__(self, path: StrPath, task: str | None = None) -> None:
        self.path = Path(path)
        self._files = _read_checked(self.path)
        self._attributes = attributes = json.loads(self._files["zarr.json"])["attributes"]
        if attributes["version"] > VERSION:
            raise RefusedError(f"{path} has model format {attributes['version']}; upgrade pathdist")
        if task not in (None, attributes["task"]):
            raise RefusedError(f"{path} is a model for {attributes['task']}, not for {task}")
        self.digest: str = attributes["digest"]
        self.settings: dict[str, Any] = attributes["settings"]
        self.about: dict[str, Any] = attributes["about"]
        self._training = frozenset(attributes["training"])
        if (size := _declared_bytes(self._files)) > MAX_BYTES:
            limit = f"the limit is {MAX_BYTES >> 30}"
            raise RefusedError(f"the model {path} declares {size / 2**30:,.0f} GiB of arrays; {limit}")

    @functools.cached_property
    def fitted(self) -> Any:
        buffer = zarr.core.buffer.default_buffer_prototype().buffer
        store = zarr.storage.MemoryStore(
            {name: buffer.from_bytes(data) for name, data in self._files.items()}
        )
        arrays = [
            np.asarray(zarr.open_array(store, path=str(index), mode="r", zarr_format=3)[...])
            for index in range(self._attributes["arrays"])
        ]
        return codec.decode(self._attributes["fitted"], arrays)

    def was_trained_on(self, digest: str) -> bool:
        """Tell whether a patient's or an image's digest is among those of the training data."""
        return _salted(self._attributes["salt"], digest) in self._training


def check_destination(path: StrPath, *, overwrite: bool) -> None:
    """Refuse, before any work, a place where `save_model` would destroy something."""
    path = Path(path)
    if "://" in str(path) or path.parts[:1] == ("s3:",):
        raise RefusedError(f"{path}: a model is saved to a folder, not a URL")
    if not path.exists():
        return
    if not overwrite:
        raise RefusedError(f"{path} exists; give --overwrite to replace it")
    own = {within for name in _own_files(path) for within in (Path(name), *Path(name).parents)}
    held = (
        (file.relative_to(path) for file in sorted(path.rglob("*"))) if path.is_dir() else [Path(path.name)]
    )
    if foreign := next((name for name in held if name not in own), None):
        raise RefusedError(
            f"{path} is not overwritten: {foreign} is no part of a pathdist model; move it away"
        )


def _own_files(folder: Path) -> set[str]:
    """Return the names that a model's own list shows pathdist to have written, if the folder holds one."""
    try:
        listed = json.loads((folder / CHECKSUMS).read_bytes())
        is_model = json.loads((folder / "zarr.json").read_bytes())["attributes"]["format"] == FORMAT
        return {CHECKSUMS, *listed} if is_model else set()
    except (OSError, ValueError, LookupError, TypeError):
        return set()


def save_model(
    path: StrPath,
    fitted: Any,
    *,
    task: str,
    settings: Mapping[str, Any],
    about: Mapping[str, Any],
    training: Iterable[str],
    earlier: Model | None = None,
    overwrite: bool = False,
) -> str:
    """Save ``fitted`` and return the model's digest.

    ``training`` are the digests of its patients and images; those of an ``earlier`` model, which this
    one updates, are kept too.
    """
    arrays: list[Any] = []
    tree = codec.encode(fitted, arrays)
    digest = fingerprint([task, settings, about, tree, arrays])
    salt = earlier._attributes["salt"] if earlier else uuid.uuid4().hex
    hashes = {_salted(salt, member) for member in training} | (earlier._training if earlier else set())
    buffers: dict[str, Any] = {}
    group = zarr.create_group(
        buffers,
        attributes={
            "format": FORMAT,
            "version": VERSION,
            "task": task,
            "digest": digest,
            "settings": dict(settings),
            "about": dict(about),
            "salt": salt,
            "training": sorted(hashes),
            "arrays": len(arrays),
            "fitted": tree,
        },
    )
    for index, array in enumerate(arrays):
        write_array(group, str(index), array)
    files = {name: buffer.to_bytes() for name, buffer in buffers.items()}
    files[CHECKSUMS] = json.dumps({name: checksum(data) for name, data in sorted(files.items())}).encode()
    check_destination(path, overwrite=overwrite)
    _replace_folder(Path(path).resolve(), files)
    return digest


def _replace_folder(path: Path, files: Mapping[str, bytes]) -> None:
    new, old = (path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.{role}") for role in ("new", "old"))
    try:
        for name, data in files.items():
            write_durably(new / name, data)
        if path.exists():
            path.rename(old)
        new.rename(path)
    finally:
        if old.exists() and not path.exists():
            old.rename(path)
        shutil.rmtree(new, ignore_errors=True)
    shutil.rmtree(old, ignore_errors=True)


def _read_checked(path: Path) -> dict[str, bytes]:
    if not path.exists():
        raise RefusedError(f"{path}: there is no model here; train one first")
    if not (path / CHECKSUMS).is_file():
        raise RefusedError(f"{path} is not a whole pathdist model: it has no {CHECKSUMS}")
    name = CHECKSUMS
    try:
        checksums, files = json.loads((path / name).read_bytes()), {}
        for name in dict.fromkeys(["zarr.json", *checksums]):
            files[name] = (path / name).read_bytes()
            if checksum(files[name]) != checksums[name]:
                raise DamagedError
    except (DamagedError, FileNotFoundError, NotADirectoryError, KeyError, ValueError):
        raise RefusedError(
            f"the model {path} is damaged: {name} is missing or does not match its checksum; "
            "restore it from a copy or train again"
        ) from None
    return files


def _declared_bytes(files: Mapping[str, bytes]) -> int:
    """Return the memory that the arrays would take, whatever their files hold."""
    total = 0
    for array in (json.loads(data) for name, data in files.items() if name.endswith("/zarr.json")):
        values = max(map(math.prod, (array["shape"], array["chunk_grid"]["configuration"]["chunk_shape"])))
        total += values * np.dtype(array["data_type"]).itemsize
    return total


def _salted(salt: str, digest: str) -> str:
    return digest_of(salt + digest)
