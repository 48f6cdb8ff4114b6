"""Pretrained vision models, from the Hugging Face hub or a folder. Loading one runs none of its code."""

import functools
import hashlib
import importlib.util
import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pathdist.errors import RefusedError, RunFailedError
from pathdist_storage.encoding.digests import Keyed, digest_of
from pathdist_storage.models.encoder_families import published
from pathdist_storage.models.networks import PICKLE, Network, build_network

VERSION = 2
_CONFIGS = ("config.json", "preprocessor_config.json")
_FILES = [*_CONFIGS, "model*.safetensors*"]


@dataclass(frozen=True, slots=True)
class Encoder(Keyed):
    """A model, known by the digest of its files. ``name`` is a hub name or an absolute folder."""

    digest: str
    name: str
    revision: str | None


def find_encoder(name: str, revision: str | None = None) -> Encoder:
    """Identify a model by its folder or hub name, downloading it only if it is not in the hub's cache."""
    if not all(map(importlib.util.find_spec, ("torch", "timm", "transformers"))):
        raise RefusedError("encoders need PyTorch: install pathdist with its [encoders] extra")
    if Path(name).is_dir():
        folder, name, revision = Path(name), str(Path(name).resolve()), None
    else:
        name = name.removeprefix("hf-hub:")  # as timm and the model cards spell it
        folder = _snapshot(name, revision)
        revision = folder.name
    files = sorted(path for pattern in _FILES for path in folder.glob(pattern))
    config = _read_config(name, folder)
    if not any(folder.glob("model*.safetensors")):
        # Some of the published families come only as a pickle.
        if not (published(name) and "architecture" in config and (folder / PICKLE).is_file()):
            raise RefusedError(f"encoder {name}: it needs model.safetensors; pickles are not read")
        files.append(folder / PICKLE)
    digests = []
    for path in files:
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    # Where the name changes the features, the same files under another name are another encoder.
    known, stated = published(name), config.get("pretrained_cfg", config)
    if known and known.scaling and [*map(list, known.scaling)] != [stated.get("mean"), stated.get("std")]:
        digests.append(json.dumps(known.scaling))
    return Encoder(digest_of(" ".join(digests)), name, revision)


@functools.lru_cache(maxsize=1)
def load_network(encoder: Encoder, depths: tuple[float, ...]) -> Network:
    """Load a model that gives its layers at these shares of its depth."""
    if find_encoder(encoder.name, encoder.revision).digest != encoder.digest:
        raise RunFailedError(f"encoder {encoder.name}: a worker's copy differs from this machine's")
    folder = _snapshot(encoder.name, encoder.revision) if encoder.revision else Path(encoder.name)
    try:
        network = build_network(folder, depths)
    except Exception as error:  # once, and not as the failure of every image
        raise RunFailedError(f"encoder {encoder.name}: it cannot be run: {_cause(error)}") from error
    if (known := published(encoder.name)) and known.scaling:
        return replace(network, mean=known.scaling[0], deviation=known.scaling[1])
    return network


def _read_config(name: str, folder: Path) -> dict[str, Any]:
    """Return config.json, and refuse a model that is defined by code of its own."""
    configs = {}
    for file in _CONFIGS:
        if (folder / file).is_file():
            try:
                configs[file] = dict(json.loads((folder / file).read_bytes()))
            except (ValueError, TypeError) as error:
                raise RefusedError(f"encoder {name}: its {file} is damaged ({_cause(error)})") from None
            # Transformers would put the stock model of the same type in its place.
            if configs[file].get("auto_map"):
                raise RefusedError(
                    f"encoder {name}: it brings its own code (auto_map in {file}), which is never run; "
                    "choose a model that timm or Transformers defines"
                )
    if "config.json" not in configs:
        raise RefusedError(
            f"encoder {name}: it needs config.json and model.safetensors; pickles are not read"
        )
    return configs["config.json"]


def _snapshot(name: str, revision: str | None) -> Path:
    import huggingface_hub as hub

    known = published(name)
    # Any other bare name, such as resnet18.a1_in1k, is one of timm's own.
    repository = known.repository if known else name if "/" in name else f"timm/{name}"
    try:
        for weights in ("model.safetensors", PICKLE) if known else ("model.safetensors",):
            cached = hub.try_to_load_from_cache(repository, weights, revision=revision)
            if isinstance(cached, str) and Path(cached).with_name("config.json").exists():
                return Path(cached).parent
        folder = Path(hub.snapshot_download(repository, revision=revision, allow_patterns=_FILES))
        if known and not any(folder.glob("model*.safetensors")):
            hub.snapshot_download(repository, revision=folder.name, allow_patterns=[PICKLE])
    except Exception as error:  # the hub's client has errors of its own, and of its HTTP library
        access = "; ask for access on its page, and set HF_TOKEN" if known else ""
        raise RefusedError(
            f"encoder {name}: no such folder, and the hub did not give it ({_cause(error)}){access}"
        ) from None
    return folder


def _cause(error: Exception) -> str:
    """Return the whole message on one line: these libraries often give the cause after the first."""
    return " ".join(str(error).split()) or type(error).__name__
