"""UNI, Virchow and H-optimus: timm models whose makers leave part of their design to arguments in Python."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Colour = tuple[float, float, float]


@dataclass(frozen=True)
class Published:
    repository: str
    scaling: tuple[Colour, Colour] | None = None
    """The mean and deviation of its pixels, where its makers give them in place of those in config.json."""


_H_OPTIMUS_SCALING = (0.707223, 0.578729, 0.703617), (0.211883, 0.230117, 0.177517)
PUBLISHED = (
    Published("MahmoodLab/UNI"),
    Published("MahmoodLab/UNI2-h"),
    Published("paige-ai/Virchow"),
    Published("paige-ai/Virchow2"),
    Published("bioptimus/H-optimus-0", _H_OPTIMUS_SCALING),
    Published("bioptimus/H-optimus-1", _H_OPTIMUS_SCALING),
)
_ARCHITECTURES = (
    "vit_large_patch16_224",  # UNI
    "vit_giant_patch14_224",  # UNI2-h
    "vit_huge_patch14_224",  # Virchow
    "vit_giant_patch14_reg4_dinov2",  # H-optimus
)
_UNI2_REGISTERS = 8


def published(name: str) -> Published | None:
    """Know a model by its hub name, with or without its owner, or by a folder that is named after it."""
    path = Path(name)
    # The hub's cache keeps a model in models--OWNER--NAME/snapshots/REVISION.
    own = path.parent.parent.name.rpartition("--")[2] if path.parent.name == "snapshots" else path.name
    for model in PUBLISHED:
        names = (model.repository.casefold(), model.repository.partition("/")[2].casefold())
        if (own if path.is_absolute() else name).casefold() in names:
            return model
    return None


def missing_arguments(config: Mapping[str, Any], weights: Mapping[str, Any]) -> dict[str, Any]:
    """Return timm's arguments for what these families' weights show and their config.json leaves out."""
    import timm
    import torch

    needed = {"pos_embed", "blocks.0.mlp.fc1.weight", "blocks.0.mlp.fc2.weight"}
    if config["architecture"] not in _ARCHITECTURES or not needed <= weights.keys():
        return {}
    _, positions, width = weights["pos_embed"].shape
    registers = weights["reg_token"].shape[1] if "reg_token" in weights else 0
    arguments = {"reg_tokens": registers, "no_embed_class": math.isqrt(positions) ** 2 == positions}
    if size := config.get("pretrained_cfg", config).get("input_size"):
        arguments["img_size"] = size[-1]
    if "blocks.0.ls1.gamma" in weights:
        arguments["init_values"] = 1e-5  # any value makes the layers, which the weights then fill
    hidden = len(weights["blocks.0.mlp.fc1.weight"])
    if hidden == 2 * weights["blocks.0.mlp.fc2.weight"].shape[1]:
        # timm rounds width * mlp_ratio down.
        arguments["mlp_ratio"] = (hidden + 0.5) / width
        arguments |= {"mlp_layer": timm.layers.SwiGLUPacked, "act_layer": torch.nn.SiLU}
        if config["architecture"] == "vit_giant_patch14_224" and registers == _UNI2_REGISTERS:
            arguments |= {"embed_dim": width, "depth": 24, "num_heads": 24}  # weights do not show the heads
    return {name: value for name, value in arguments.items() if name not in (config.get("model_args") or {})}
