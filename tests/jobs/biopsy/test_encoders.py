"""These need the encoders extra. The two published models come from the hub, or from its cache."""

import importlib.util
import shutil

import numpy as np
import pytest

from pathdist.errors import RefusedError, RunFailedError
from pathdist.simulate import simulate_biopsy
from pathdist_jobs import biopsy
from pathdist_storage.models.encoders import find_encoder, load_network
from tests.biopsy_support import SETTINGS, slide_of

HAS_TORCH = importlib.util.find_spec("torch") is not None
needs_torch = pytest.mark.skipif(not HAS_TORCH, reason="the encoders extra is not installed")
DEPTHS = (0.5, 0.75)


def tiny_model(folder, kind="vit", seed=0):
    """Save an untrained Transformers model that takes 32-pixel tiles."""
    import torch
    import transformers

    torch.manual_seed(seed)
    small = {
        "image_size": 32,
        "patch_size": 8,
        "hidden_size": 16,
        "num_hidden_layers": 4,
        "num_attention_heads": 2,
    }
    configs = {
        "vit": small,
        "dinov2_with_registers": small | {"num_register_tokens": 4},
        "clip": {"vision_config": small, "text_config": {"hidden_size": 8, "num_hidden_layers": 1}},
        "resnet": {"embedding_size": 8, "hidden_sizes": [8, 16, 16, 16], "depths": [1, 1, 1, 1]},
        "swin": {
            "image_size": 32,
            "patch_size": 2,
            "embed_dim": 8,
            "depths": [1] * 3,
            "num_heads": [1] * 3,
            "window_size": 2,
        },
    }
    transformers.AutoModel.from_config(
        transformers.AutoConfig.for_model(kind, **configs[kind])
    ).save_pretrained(folder)
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(folder)
    return folder


def test_without_pytorch_the_refusal_names_the_extra(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(RefusedError, match=r"\[encoders\] extra"):
        find_encoder("facebook/dinov2-small")


@needs_torch
@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("timm/resnet18.a1_in1k", [(28, 28, 128), (14, 14, 256)]),
        ("facebook/dinov2-small", [(16, 16, 384), (16, 16, 384)]),
    ],
)
def test_a_published_models_maps_lie_over_the_tile(name, shapes):
    network = load_network(find_encoder(name), DEPTHS)
    tiles = np.full((2, 224, 224, 3), 240, np.uint8)
    tiles[1, :56, -112:] = simulate_biopsy([], shape=(224, 224), rng=np.random.default_rng(0)).rgb[-56:, :112]
    maps = network(tiles)
    assert [each.shape[1:] for each in maps] == shapes
    for plain, marked in maps:
        change, side = np.linalg.norm(marked - plain, axis=2), len(plain)
        assert change[: side // 4, side // 2 :].mean() > 1.5 * change[side // 2 :, : side // 4].mean()


@needs_torch
@pytest.mark.parametrize("kind", ["vit", "dinov2_with_registers", "clip", "resnet", "swin"])
def test_each_family_of_transformers_models_gives_square_maps(tmp_path, kind):
    network = load_network(find_encoder(str(tiny_model(tmp_path, kind))), DEPTHS)
    sides = {"resnet": [4, 2], "swin": [4]}.get(kind, [4, 4])
    assert [each.shape[:3] for each in network(np.zeros((3, 32, 32, 3), np.uint8))] == [
        (3, side, side) for side in sides
    ]


@needs_torch
def test_pickled_weights_and_broken_models_are_refused(tmp_path):
    weights = tiny_model(tmp_path) / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:100])
    with pytest.raises(RunFailedError, match="cannot be run"):
        load_network(find_encoder(str(tmp_path)), DEPTHS)
    weights.rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(RefusedError, match="pickles are not read"):
        find_encoder(str(tmp_path))


@needs_torch
def test_an_encoder_reuses_stored_features_and_is_known_by_its_weights(trained, tmp_path):
    folder, options = trained
    encoder, model = tiny_model(tmp_path / "encoder"), tmp_path / "model"
    both = [encoder, "timm/resnet18.a1_in1k"]
    settings = SETTINGS | {"ensemble.learners": 6}
    stages = biopsy.train(folder / "train.csv", model, encoder=both, settings=settings, **options).summary[
        "stages"
    ]
    assert (stages["biopsy-features"]["computed"], stages["biopsy-embeddings"]["computed"]) == (0, 96)
    results = biopsy.annotate(folder / "test.csv", model, **options)
    assert not np.allclose(
        results.probability, biopsy.annotate(folder / "test.csv", folder / "model", **options).probability
    )

    tissue = simulate_biopsy([], shape=(96, 128), rng=np.random.default_rng(0)).rgb
    slide = slide_of(tmp_path / "slide.tif", np.tile(np.hstack([tissue, 0 * tissue + 245]), (2, 1, 1)), mpp=1)
    assert biopsy.annotate(slide, model, **options).probability.notnull().all()

    shutil.copytree(encoder, tmp_path / "copy")
    tiny_model(encoder, seed=1)
    with pytest.raises(RefusedError, match="has changed since"):
        biopsy.annotate(folder / "test.csv", model, **options)
    moved = biopsy.annotate(folder / "test.csv", model, encoder=tmp_path / "copy", **options)
    assert moved.summary["cases"]["computed"] == 0 and moved.probability.equals(results.probability)
