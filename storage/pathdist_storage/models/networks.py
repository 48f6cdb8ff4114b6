"""An encoder's files as a network of timm or Transformers, with every weight in its place."""

import json
import math
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pathdist_storage.models.encoder_families import missing_arguments

PICKLE = "pytorch_model.bin"

_USUAL_SIDE = 224
_NAMES_SHOWN = 5
# Parts that come after the feature maps, or serve only pretraining. Checkpoints differ in which they keep.
_UNUSED_PARTS = {"pooler", "head", "classifier", "fc_norm", "mask_token", "num_batches_tracked"}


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


def build_network(folder: Path, depths: Sequence[float]) -> Network:
    """Load a folder's model, and try it on a tile. With no ``depths``, it gives each tile's summaries."""
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    config = json.loads((folder / "config.json").read_bytes())
    if "architecture" in config:
        network = _from_timm(folder, config, depths, device)
    else:
        network = _from_transformers(folder, depths, device)
    tile = np.random.default_rng(0).integers(256, size=(1, network.side, network.side, 3), dtype=np.uint8)
    for first, second in zip(network(tile), network(tile), strict=True):
        if not np.isfinite(first).all():
            raise ValueError("its features are not all numbers")
        if np.abs(first - second).max() > 1e-4 * np.abs(first).max():
            raise ValueError("it gives other features each time that it sees the same image")
    return network


def _from_timm(folder: Path, config: dict[str, Any], depths: Sequence[float], device: str) -> Network:
    import safetensors.torch
    import timm
    import torch

    weights: dict[str, Any] = {}
    for path in sorted(folder.glob("model*.safetensors")):
        weights |= safetensors.torch.load_file(path)
    # With weights_only, a pickle can build tensors and nothing else.
    weights = weights or torch.load(folder / PICKLE, map_location="cpu", weights_only=True)
    model: Any = timm.create_model(f"local-dir:{folder}", **missing_arguments(config, weights))
    # timm renames the weights of its older versions, in a function beside each architecture.
    if renamed := getattr(sys.modules[type(model).__module__], "checkpoint_filter_fn", None):
        weights = renamed(weights, model)
    places, settings = model.state_dict(), model.pretrained_cfg
    misshapen = {name for name in weights.keys() & places.keys() if weights[name].shape != places[name].shape}
    loaded = model.load_state_dict({n: w for n, w in weights.items() if n not in misshapen}, strict=False)
    classifier = np.atleast_1d(settings.get("classifier") or []).tolist()
    _check_weights(set(loaded.missing_keys) - misshapen, loaded.unexpected_keys, misshapen, classifier)
    model.eval().to(device)
    taps = _taps(len(model.feature_info), depths)

    def layers(pixels: Any) -> Sequence[Any]:
        if not depths:
            last = model.forward_features(pixels)
            channels_last = getattr(model, "output_fmt", "") == "NHWC"
            return _summaries(last.permute(0, 3, 1, 2) if channels_last else last)
        return model.forward_intermediates(pixels, indices=taps, stop_early=True, intermediates_only=True)

    return Network(layers, settings["input_size"][-1], settings["mean"], settings["std"], device)


def _from_transformers(folder: Path, depths: Sequence[float], device: str) -> Network:
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    whole, loaded = transformers.AutoModel.from_pretrained(
        folder,
        use_safetensors=True,
        trust_remote_code=False,
        dtype="float32",
        output_loading_info=True,
        ignore_mismatched_sizes=True,  # so that they are named, with the rest
    )
    misshapen = [each if isinstance(each, str) else each[0] for each in loaded["mismatched_keys"]]
    left_over = [name for name in loaded["unexpected_keys"] if not _is_of_a_task(name, whole)]
    _check_weights(loaded["missing_keys"], left_over, misshapen)
    model = getattr(whole, "vision_model", whole).eval().to(device)
    processor = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False).to_dict()
    size = processor.get("crop_size") or processor["size"]
    # A masked autoencoder sorts its patches by random noise, and drops most of them.
    is_masked = model.config.model_type == "vit_mae"
    if is_masked:
        model.config.mask_ratio = 0.0

    def layers(pixels: Any) -> Sequence[Any]:
        inputs = {"pixel_values": pixels}
        if is_masked:
            in_order = torch.arange(model.embeddings.patch_embeddings.num_patches, device=device)
            inputs["noise"] = in_order.float().expand(len(pixels), -1)
        if not depths:
            return _summaries(model(**inputs).last_hidden_state)
        states = model(**inputs, output_hidden_states=True).hidden_states
        return [states[index] for index in _taps(len(states), depths)]

    side = size.get("height") or size.get("shortest_edge") or _USUAL_SIDE
    if processor.get("do_normalize") is False:
        return Network(layers, side, (0.0,) * 3, (1.0,) * 3, device)
    return Network(layers, side, processor["image_mean"], processor["image_std"], device)


def _is_of_a_task(name: str, model: Any) -> bool:
    """Tell the weights of a module beside the encoder, such as a decoder, from any that belong inside it."""
    module, dot, _ = name.partition(".")
    return bool(dot) and module != model.base_model_prefix and not hasattr(model, module)


def _check_weights(
    missing: Iterable[str], left_over: Iterable[str], misshapen: Iterable[str], heads: Sequence[str] = ()
) -> None:
    """Both libraries can leave a layer random, or a weight unused, and go on."""
    problems = []
    kinds = {
        "missing from its file": missing,
        "with no place in it": left_over,
        "of another shape": misshapen,
    }
    for kind, names in kinds.items():
        used = sorted(
            name
            for name in names
            if _UNUSED_PARTS.isdisjoint(name.split(".")) and name.rpartition(".")[0] not in heads
        )
        if used:
            listed = ", ".join(used[:_NAMES_SHOWN]) + ", ..." * (len(used) > _NAMES_SHOWN)
            problems.append(f"{len(used)} {kind} ({listed})")
    if problems:
        raise ValueError(f"its weights do not fit the model in config.json: {'; '.join(problems)}")


def _taps(layers: int, depths: Sequence[float]) -> list[int]:
    return sorted({round(depth * (layers - 1)) for depth in depths})


def _summaries(last: Any) -> list[Any]:
    """Return the last layer's class token, if it has one, and its mean over the tile: maps of one cell."""
    has_class_token = last.ndim == 3 and math.isqrt(last.shape[1]) ** 2 < last.shape[1]
    return [last[:, :1]] * has_class_token + [_as_grid(last).mean(dim=(1, 2))[:, None]]


def _as_grid(layer: Any) -> Any:
    if layer.ndim == 4:
        return layer.permute(0, 2, 3, 1)
    # Class and register tokens come before a square of patch tokens.
    side = math.isqrt(layer.shape[1])
    return layer[:, -side * side :].unflatten(1, (side, side))
