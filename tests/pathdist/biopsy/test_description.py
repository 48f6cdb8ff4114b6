import numpy as np
import pytest

from pathdist.biopsy import FeatureSettings, RegionSettings, describe, in_bag, normalized_cut, region_features
from pathdist.biopsy.fields import tissue_fields
from pathdist.errors import RefusedError, SkippedCase
from pathdist.simulate import simulate_biopsy

DEFAULTS = RegionSettings(), FeatureSettings()
WIDTHS = {"stain": 471, "paper": 9, "sift": 128, "patches": 1152}


def skin(shape=(300, 400)):
    return simulate_biopsy(["hyperkeratosis"], shape=shape, rng=np.random.default_rng(0)).rgb


def glass(colour, *, vignette=0.0, noise=0.0, frame=False, dust=0, shape=(150, 200)):
    rng = np.random.default_rng(0)
    rows, columns = np.indices(shape)
    radius = np.hypot(rows / shape[0] - 0.5, columns / shape[1] - 0.5) * 2
    rgb = np.multiply.outer(1 - vignette * radius**2 / 2, colour) + noise * rng.normal(size=(*shape, 3))
    for row, column in rng.integers(min(shape), size=(dust, 2)):
        rgb[row : row + 2, column : column + 2] = 90
    return (rgb * ~(frame & (radius > 0.95))[..., None]).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize(
    "rgb",
    [
        glass((255, 255, 255)),
        glass((0, 0, 0), noise=4),
        glass((236, 228, 200)),
        glass((205, 215, 235), noise=3),
        glass((243, 226, 240), noise=2),
        glass((240, 238, 235), vignette=0.5, noise=3, shape=(600, 800)),
        glass((225, 225, 225), noise=12),
        glass((240, 236, 238), vignette=0.3, noise=3, frame=True),
        glass((240, 240, 240), dust=10),
        glass((250, 250, 250), shape=(1, 1)),
    ],
    ids=["white", "black", "warm", "cold", "pink", "vignetted", "noisy", "framed", "dusty", "one pixel"],
)
def test_bare_glass_is_skipped(rgb):
    with pytest.raises(SkippedCase, match="no tissue"):
        describe(rgb, *DEFAULTS)


@pytest.mark.parametrize(
    "change", [lambda rgb: rgb, lambda rgb: 255 - (255 - rgb) // 2, lambda rgb: rgb[..., 1]]
)
def test_regions_of_glass_are_left_out_of_the_bag_and_tissue_is_not(change):
    rgb = np.vstack([glass((242, 240, 241), noise=2, shape=(150, 200)), skin()[150:, :200]])
    described = describe(change(rgb), *DEFAULTS)
    kept = in_bag(described.tissue)[described.label_map]
    assert not kept[: len(kept) // 6].any()
    assert kept[-len(kept) // 3 :].mean() > 0.9


def test_black_nuclei_are_not_taken_for_a_frame():
    grey = np.full((150, 200), 170, np.uint8)
    grey[(np.indices(grey.shape) % 10 >= 5).all(axis=0)] = 10
    assert in_bag(describe(grey, *DEFAULTS).tissue).all()


@pytest.mark.parametrize("kind", WIDTHS)
@pytest.mark.parametrize("method", ["ncut", "grid", "kmeans"])
def test_every_region_maker_and_feature_kind_takes_awkward_images(method, kind):
    flat = np.full((90, 70, 3), (200, 120, 190), np.uint8)
    for rgb in (skin((131, 97)), flat, flat[:1, :1], flat[:3], skin()[250:253]):
        described = describe(rgb, RegionSettings(method=method), FeatureSettings(kind=kind))
        assert described.features.shape == (len(np.unique(described.label_map)), WIDTHS[kind])
        assert described.features.dtype == np.float32
        assert np.isfinite(described.features).all()


def test_the_two_public_functions_give_what_describe_does():
    rgb = skin((600, 800))
    described, labels = describe(rgb, *DEFAULTS), normalized_cut(rgb)
    assert described.label_map.shape == (150, 200)
    assert np.array_equal(labels[::4, ::4], described.label_map)
    assert np.array_equal(region_features(rgb, described.label_map), described.features)
    assert np.array_equal(region_features(rgb, labels)[:, :9], described.features[:, :9])


def test_kmeans_regions_follow_colour_and_the_grid_does_not():
    rgb = np.full((160, 160, 3), (230, 150, 200), np.uint8)
    rgb[:40], rgb[120:] = (90, 50, 140), (90, 50, 140)
    clusters = describe(rgb, RegionSettings(method="kmeans"), FeatureSettings()).label_map
    assert np.array_equal(clusters == clusters[0, 0], rgb[..., 0] == 90)
    grid = describe(rgb, RegionSettings(method="grid"), FeatureSettings()).label_map
    assert np.array_equal(grid, np.kron(np.arange(16).reshape(4, 4), np.ones((40, 40))))


def test_sift_and_patches_describe_their_own_region():
    rgb = np.full((80, 160, 3), 200, np.uint8)
    rgb[np.arange(80) % 16 < 8, :80], rgb[:, 80:][:, np.arange(80) % 16 < 8] = 60, 100
    labels = np.array([[0, 1]])
    by_direction = (
        region_features(rgb, labels, FeatureSettings(kind="sift")).reshape(2, 16, 2, 4).sum(axis=(1, 2))
    )
    assert by_direction.argmax(axis=1).tolist() == [2, 0]
    patches = region_features(rgb, labels, FeatureSettings(kind="patches")).reshape(2, 64, 18)
    assert [np.unique(own[:, :16]).tolist() for own in patches] == [[60, 200], [100, 200]]


def test_a_label_map_of_fractions_is_refused():
    with pytest.raises(RefusedError, match="label_map must"):
        region_features(skin(), np.full((3, 3), 0.5))


def test_fields_cover_the_tissue_and_the_first_are_spread_over_it():
    mask = np.zeros((100, 200), bool)
    mask[20:80, 100:190] = True
    boxes = tissue_fields(mask, (1000, 2000), (100, 50))
    assert sorted(boxes.tolist()) == [
        [left, top, left + 50, top + 100] for left in range(1000, 1900, 50) for top in range(200, 800, 100)
    ]
    assert len(set(boxes[:16, 1])) == 6
    assert tissue_fields(mask, (1000, 2000), (1000, 1500)).tolist() == [
        [0, 0, 1500, 1000],
        [500, 0, 2000, 1000],
    ]
