"""These need the encoders extra. The two published models come from the hub, or from its cache."""

import importlib.util
import json
import os
import shutil

import numpy as np
import pytest

from pathdist.errors import RefusedError, RunFailedError
from pathdist.simulate import simulate_biopsy
from pathdist_jobs import biopsy
from pathdist_storage.models.encoders import find_encoder, load_network
from tests.biopsy_support import SETTINGS, slide_of, write_manifest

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
        "vit_mae": small,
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
    assert biopsy.annotate(slide, model, model_mpp=1, **options).probability.notnull().all()

    shutil.copytree(encoder, tmp_path / "copy")
    tiny_model(encoder, seed=1)
    with pytest.raises(RefusedError, match="has changed since"):
        biopsy.annotate(folder / "test.csv", model, **options)
    moved = biopsy.annotate(folder / "test.csv", model, encoder=tmp_path / "copy", **options)
    assert moved.summary["cases"]["computed"] == 0 and moved.probability.equals(results.probability)


@needs_torch
@pytest.mark.parametrize(("kind", "summaries"), [("vit", 2), ("clip", 2), ("resnet", 1), ("swin", 1)])
def test_a_model_without_a_class_token_gives_its_mean_alone(tmp_path, kind, summaries):
    maps = load_network(find_encoder(str(tiny_model(tmp_path, kind))), ())(tiles_of(32))
    assert [each.shape[1:3] for each in maps] == [(1, 1)] * summaries


@needs_torch
def test_an_encoder_takes_a_slides_fields_uncut(options, tmp_path):
    rng, rows = np.random.default_rng(0), []
    for number in range(6):
        rgb = simulate_biopsy(["acanthosis"] * (number % 2), shape=(128, 192), rng=rng).rgb
        rows.append((slide_of(tmp_path / f"{number}.tif", rgb, mpp=1), number, "acanthosis" * (number % 2)))
    manifest = write_manifest(tmp_path / "slides.csv", ["image", "patient", "labels"], rows)
    given = {"encoder": tiny_model(tmp_path / "encoder"), "settings": SETTINGS | {"slides.field_pixels": 64}}
    for regions, is_cut in ((None, False), ("ncut", True)):
        biopsy.train(manifest, tmp_path / "model", regions=regions, overwrite=True, **given, **options)
        results = biopsy.annotate(manifest, tmp_path / "model", **options)
        assert (results.sizes["region"] > results.sizes["field"]) == is_cut


def change_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def change_weights(folder, change):
    from safetensors.torch import load_file, save_file

    path = folder / "model.safetensors"
    save_file(
        change({name: value.clone() for name, value in load_file(path).items()}), path, {"format": "pt"}
    )


def tiles_of(side):
    return np.random.default_rng(1).integers(256, size=(2, side, side, 3), dtype=np.uint8)


@needs_torch
@pytest.mark.parametrize("file", ["config.json", "preprocessor_config.json"])
def test_a_model_with_its_own_code_is_refused(tmp_path, file):
    change_json(tiny_model(tmp_path) / file, auto_map={"AutoModel": "custom.Model"})
    with pytest.raises(RefusedError, match=f"its own code .*{file}"):
        find_encoder(str(tmp_path))


@needs_torch
@pytest.mark.parametrize("library", ["transformers", "timm"])
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (
            lambda weights, name: {f"trunk.{n}": value for n, value in weights.items()},
            "missing from its file",
        ),
        (lambda weights, name: {n: v for n, v in weights.items() if n != name}, "1 missing.*cls_token"),
        (lambda weights, name: weights | {f"{name}s": weights[name].clone()}, "1 with no place.*cls_tokens"),
        (
            lambda weights, name: weights | {name: weights[name].repeat(1, 2, 1)},
            "1 of another shape.*cls_token",
        ),
        (lambda weights, name: weights | {name: weights[name] * np.nan}, "not all numbers"),
    ],
    ids=["prefixed", "missing", "left over", "misshapen", "NaN"],
)
def test_weights_that_do_not_all_load_are_named(tmp_path, library, change, cause):
    if library == "timm":
        small_published(tmp_path, "MahmoodLab/UNI", pickled=False)
    else:
        tiny_model(tmp_path)
    name = "cls_token" if library == "timm" else "embeddings.cls_token"
    change_weights(tmp_path, lambda weights: change(weights, name))
    with pytest.raises(RunFailedError, match=cause):
        load_network(find_encoder(str(tmp_path)), DEPTHS)


@needs_torch
def test_training_stops_at_weights_that_do_not_load(trained, tmp_path):
    folder, options = trained
    encoder = tiny_model(tmp_path / "encoder", "dinov2_with_registers")
    change_json(encoder / "config.json", model_type="dinov2")
    with pytest.raises(RunFailedError, match="register_tokens"):
        biopsy.train(folder / "train.csv", tmp_path / "model", encoder=encoder, settings=SETTINGS, **options)
    assert not (tmp_path / "model").exists()


@needs_torch
@pytest.mark.parametrize("kind", ["ViTForImageClassification", "ViTForMaskedImageModeling"])
def test_a_tasks_head_is_passed_over(tmp_path, kind):
    import transformers

    config = transformers.AutoConfig.from_pretrained(tiny_model(tmp_path), encoder_stride=8)
    getattr(transformers, kind)(config).save_pretrained(tmp_path)
    assert load_network(find_encoder(str(tmp_path)), DEPTHS)(tiles_of(32))[0].shape == (2, 4, 4, 16)


@needs_torch
def test_a_masked_autoencoder_gives_every_patch_in_its_place(tmp_path):
    network, tiles = load_network(find_encoder(str(tiny_model(tmp_path, "vit_mae"))), DEPTHS), tiles_of(32)
    tiles[1] = tiles[0]
    tiles[1, 8:16, 24:] = 0
    (plain, marked), again = network(tiles)[0], network(tiles)[0]
    np.testing.assert_array_equal(again, [plain, marked])
    assert plain.shape == (4, 4, 16) and np.linalg.norm(marked - plain, axis=2).argmax() == 1 * 4 + 3


@needs_torch
def test_features_that_differ_each_time_are_refused(tmp_path, monkeypatch):
    import torch

    change_json(tiny_model(tmp_path) / "config.json", hidden_dropout_prob=0.5)
    monkeypatch.setattr(torch.nn.Dropout, "forward", lambda self, x: torch.dropout(x, self.p, train=True))
    with pytest.raises(RunFailedError, match="other features each time"):
        load_network(find_encoder(str(tmp_path)), DEPTHS)


@needs_torch
def test_pixels_are_normalised_only_if_the_model_asks(tmp_path):
    change_json(tiny_model(tmp_path) / "preprocessor_config.json", do_normalize=False)
    network = load_network(find_encoder(str(tmp_path)), DEPTHS)
    assert (network.mean, network.deviation) == ((0, 0, 0), (1, 1, 1))


SMALL = {"embed_dim": 48, "depth": 4, "num_heads": 2}
VIRCHOW = SMALL | {"init_values": 1e-5, "mlp_ratio": 5.3375}
UNI2 = {"embed_dim": 48, "depth": 24, "num_heads": 24, "mlp_ratio": 5.33334, "no_embed_class": True}
# The architecture, the arguments in config.json, and those that the makers give in Python.
FAMILIES = {
    "MahmoodLab/UNI": ("vit_large_patch16_224", SMALL, {"init_values": 1e-5}),
    "MahmoodLab/UNI2-h": ("vit_giant_patch14_224", {}, UNI2 | {"init_values": 1e-5, "reg_tokens": 8}),
    "paige-ai/Virchow": ("vit_huge_patch14_224", VIRCHOW, {}),
    "paige-ai/Virchow2": ("vit_huge_patch14_224", VIRCHOW | {"reg_tokens": 4}, {}),
    "bioptimus/H-optimus-0": ("vit_giant_patch14_reg4_dinov2", SMALL, {"init_values": 1e-5}),
}


def small_published(folder, name, *, pickled):
    """Save a narrow, untrained model of a published one's design, and return it."""
    import timm
    import torch
    from safetensors.torch import save_file

    architecture, stated, unstated = FAMILIES[name]
    if "Virchow" in name or "UNI2" in name:
        unstated = unstated | {"mlp_layer": timm.layers.SwiGLUPacked, "act_layer": torch.nn.SiLU}
    model = timm.create_model(architecture, img_size=224, num_classes=0, **stated, **unstated).eval()
    torch.manual_seed(0)
    for parameter in model.parameters():
        parameter.data.normal_(std=0.3)
    folder.mkdir(parents=True, exist_ok=True)
    if pickled:
        torch.save(model.state_dict(), folder / "pytorch_model.bin")
    else:
        save_file(model.state_dict(), folder / "model.safetensors")
    pixels = {"input_size": [3, 224, 224], "mean": [0.4] * 3, "std": [0.2] * 3}
    config = {"architecture": architecture, "num_classes": 0, "model_args": stated, "pretrained_cfg": pixels}
    (folder / "config.json").write_text(json.dumps(config))
    return model


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A folder that stands for the hub, with a folder for each repository."""
    import huggingface_hub

    def download(repository, revision, allow_patterns):
        snapshot = tmp_path / "cache" / repository / "0123"
        snapshot.mkdir(parents=True, exist_ok=True)
        if not (tmp_path / "hub" / repository).exists():
            raise OSError("401 Client Error.\n\nAccess to this model is restricted.")
        for pattern in allow_patterns:
            for file in (tmp_path / "hub" / repository).glob(pattern):
                shutil.copy(file, snapshot)
        return snapshot

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, **__: None)
    return tmp_path / "hub"


@needs_torch
@pytest.mark.parametrize("name", FAMILIES)
def test_a_published_family_gives_the_features_of_its_makers_recipe(hub, name):
    import torch

    model = small_published(hub / name, name, pickled="Virchow" not in name)
    mean, deviation = 0.4, 0.2
    if "optimus" in name:
        mean, deviation = (0.707223, 0.578729, 0.703617), (0.211883, 0.230117, 0.177517)
    tiles = tiles_of(224)
    pixels = torch.tensor((tiles / 255 - mean) / deviation).float().permute(0, 3, 1, 2)
    with torch.inference_mode():
        (expected,) = model.forward_intermediates(pixels, indices=1, intermediates_only=True)
    for spelling in (name, f"hf-hub:{name}", name.partition("/")[2], str(hub / name)):
        (found,) = load_network(find_encoder(spelling), (1.0,))(tiles)
        np.testing.assert_allclose(found, expected.permute(0, 2, 3, 1), atol=1e-3)
    with torch.inference_mode():
        tokens = model.forward_features(pixels)
    class_token, mean_token = load_network(find_encoder(name), ())(tiles)
    np.testing.assert_allclose(class_token[:, 0, 0], tokens[:, 0], atol=1e-3)
    np.testing.assert_allclose(
        mean_token[:, 0, 0], tokens[:, model.num_prefix_tokens :].mean(axis=1), atol=1e-3
    )


@needs_torch
def test_a_name_that_changes_the_features_changes_the_digest(tmp_path):
    small_published(tmp_path / "H-optimus-0", "bioptimus/H-optimus-0", pickled=False)
    other = shutil.copytree(tmp_path / "H-optimus-0", tmp_path / "other")
    assert find_encoder(str(tmp_path / "H-optimus-0")).digest != find_encoder(str(other)).digest


@needs_torch
def test_the_hubs_whole_refusal_is_passed_on(hub):
    with pytest.raises(RefusedError, match=r"is restricted.*HF_TOKEN"):
        find_encoder("MahmoodLab/UNI")


@needs_torch
def test_a_published_familys_pickle_runs_no_code(tmp_path):
    import torch

    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    small_published(tmp_path / "UNI", "MahmoodLab/UNI", pickled=True)
    torch.save({"cls_token": MakesAFolder()}, tmp_path / "UNI/pytorch_model.bin")
    with pytest.raises(RunFailedError, match="cannot be run"):
        load_network(find_encoder(str(tmp_path / "UNI")), DEPTHS)
    assert not (tmp_path / "ran").exists()
