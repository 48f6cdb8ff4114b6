"""Pretrained vision models, from the Hugging Face hub or a folder. Loading one runs none of its code."""

import functools
import hashlib
import importlib.util
import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pathdist.errors import RefusedError, RunFailedError
from pathdist_storage.encoding.digests import Keyed, digest_of

VERSION = 1
_FILES = ["config.json", "preprocessor_config.json", "model*.safetensors*"]
_USUAL_SIDE = 224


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
        folder = _snapshot(name, revision)
        revision = folder.name
    if not (folder / "config.json").is_file() or not any(folder.glob("model*.safetensors")):
        raise RefusedError(
            f"encoder {name}: it needs config.json and model.safetensors; pickles are not read"
        )
    digests = []
    for path in sorted(path for pattern in _FILES for path in folder.glob(pattern)):
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return Encoder(digest_of(" ".join(digests)), name, revision)


def _snapshot(name: str, revision: str | None) -> Path:
    import huggingface_hub as hub

    # A bare name, such as resnet18.a1_in1k, is one of timm's own.
    repository = name if "/" in name else f"timm/{name}"
    try:
        cached = hub.try_to_load_from_cache(repository, "model.safetensors", revision=revision)
        if isinstance(cached, str) and Path(cached).with_name("config.json").exists():
            return Path(cached).parent
        return Path(hub.snapshot_download(repository, revision=revision, allow_patterns=_FILES))
    except Exception as error:  # the hub's client has errors of its own, and of its HTTP library
        cause = str(error).partition("\n")[0]
        raise RefusedError(f"encoder {name}: no such folder, and the hub did not give it ({cause})") from None


@dataclass(frozen=True)
class Network:
    """A loaded model, on a GPU if there is one. It takes square tiles of ``side`` pixels."""

    layers: Callable[[Any], Sequence[Any]]
    side: int
    mean: Sequence[float]
    deviation: Sequence[float]
    device: str

    def __call__(self, tiles: NDArray[np.uint8]) -> list[NDArray[np.float32]]:
        """Map (tiles, side, side, 3) to a few layers' (tiles, rows, columns, channels)."""
        import torch

        # cuDNN would round to 10 bits, and a result would then depend on which worker computed it.
        exact = torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False)
        with torch.inference_mode(), exact:
            mean, deviation = torch.tensor([self.mean, self.deviation], device=self.device)
            pixels = (torch.from_numpy(tiles).to(self.device) / 255 - mean) / deviation
            return [_as_grid(layer).cpu().numpy() for layer in self.layers(pixels.permute(0, 3, 1, 2))]


@functools.lru_cache(maxsize=1)
def load_network(encoder: Encoder, depths: tuple[float, ...]) -> Network:
    """Load a model that gives its layers at these shares of its depth."""
    import torch

    if find_encoder(encoder.name, encoder.revision).digest != encoder.digest:
        raise RunFailedError(f"encoder {encoder.name}: a worker's copy differs from this machine's")
    folder = _snapshot(encoder.name, encoder.revision) if encoder.revision else Path(encoder.name)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        is_timm = "architecture" in json.loads((folder / "config.json").read_bytes())
        network = (_from_timm if is_timm else _from_transformers)(folder, depths, device)
        network(np.zeros((1, network.side, network.side, 3), np.uint8))
    except Exception as error:  # once, and not as the failure of every image
        cause = str(error).partition("\n")[0]
        raise RunFailedError(f"encoder {encoder.name}: it cannot be run on an image ({cause})") from error
    return network


def _from_timm(folder: Path, depths: Sequence[float], device: str) -> Network:
    import timm

    model: Any = timm.create_model(f"local-dir:{folder}", pretrained=True).eval().to(device)
    config, taps = model.pretrained_cfg, _taps(len(model.feature_info), depths)

    def layers(pixels: Any) -> Sequence[Any]:
        return model.forward_intermediates(pixels, indices=taps, stop_early=True, intermediates_only=True)

    return Network(layers, config["input_size"][-1], config["mean"], config["std"], device)


def _from_transformers(folder: Path, depths: Sequence[float], device: str) -> Network:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    whole = transformers.AutoModel.from_pretrained(
        folder, use_safetensors=True, trust_remote_code=False, dtype="float32"
    )
    model = getattr(whole, "vision_model", whole).eval().to(device)
    processor = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False).to_dict()
    size = processor.get("crop_size") or processor["size"]

    def layers(pixels: Any) -> Sequence[Any]:
        states = model(pixel_values=pixels, output_hidden_states=True).hidden_states
        return [states[index] for index in _taps(len(states), depths)]

    side = size.get("height") or size.get("shortest_edge") or _USUAL_SIDE
    return Network(layers, side, processor["image_mean"], processor["image_std"], device)


def _taps(layers: int, depths: Sequence[float]) -> list[int]:
    return sorted({round(depth * (layers - 1)) for depth in depths})


def _as_grid(layer: Any) -> Any:
    if layer.ndim == 4:
        return layer.permute(0, 2, 3, 1)
    # Class and register tokens come before a square of patch tokens.
    side = math.isqrt(layer.shape[1])
    return layer[:, -side * side :].unflatten(1, (side, side))
