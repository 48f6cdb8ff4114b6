import numpy as np
from scipy import ndimage
from skimage import measure

from pathdist.biopsy import _texture_kernels as kernels
from pathdist.biopsy import region_features, texture
from pathdist.simulate import simulate_biopsy


def stains(rgb):
    return np.moveaxis(-np.log((rgb + 8.0) / 263) @ kernels.UNMIX, -1, 0)


def slow_invariants(values):
    value, x, y, xx, yy, xy = (
        ndimage.correlate(values, weights.reshape(3, 3), mode="nearest") for weights in texture.DERIVATIVES
    )
    hessian, along = np.array([[xx, xy], [xy, yy]]), np.array([-y, x])
    low, high = np.linalg.eigvalsh(hessian.T).T
    contour = np.einsum("i...,ij...,j...->...", along, hessian, along) / (x * x + y * y + 1e-6)
    return [value, np.hypot(x, y), low + high, high - low, contour]


def test_one_scale_matches_its_slow_twin():
    rgb = simulate_biopsy(["nevus cell nests"], shape=(96, 128), rng=np.random.default_rng(0)).rgb
    context, labels = np.ascontiguousarray(rgb[::4, ::4]), (np.indices((96, 128))[1] > 50).astype(np.uint8)
    found = texture.scale_features(rgb, context, labels, np.ones((96, 128), bool))
    haematoxylin, eosin, pigment = map(slow_invariants, stains(rgb))
    channels = np.array([*haematoxylin, *eosin[:3], np.kron(stains(context)[0], np.ones((4, 4)))])
    for region, features in enumerate(found):
        own, third = channels[:, labels == region], pigment[0][labels == region]
        covariance = np.cov(own, bias=True)
        deviation = np.sqrt(np.diag(covariance) + texture.NOISE_VARIANCE)
        plain = [own[0].mean(), own[5].mean(), third.mean(), *np.log(own[[1, 6]].mean(axis=1) + 1e-3)]
        np.testing.assert_allclose(features[:8], [*plain, own[0].min(), own[0].max(), third.max()], atol=1e-4)
        flattest, steepest = -(own[2] + own[3]) / 2, -(own[2] - own[3]) / 2
        spots, lines = flattest.clip(0), (steepest - np.abs(flattest) - flattest.clip(0)).clip(0)
        np.testing.assert_allclose(
            features[8:12] ** 2, [spots.mean(), lines.mean(), spots.max(), lines.max()], atol=1e-4
        )
        correlations = (covariance / np.outer(deviation, deviation))[np.triu_indices(9, 1)]
        np.testing.assert_allclose(features[30:], correlations, atol=1e-3)


def test_minkowski_counts_area_perimeter_and_pieces_less_holes():
    values = np.pad(
        ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(40, 50)), 1.2), 2, constant_values=-9
    )
    patches = np.lib.stride_tricks.sliding_window_view(values, (3, 3)).reshape(-1, 9).T
    levels = np.array([-0.2, 0.2], np.float32)
    found = kernels.minkowski(patches.astype(np.float32, order="C"), levels, np.array([0, patches.shape[1]]))
    for level, counts in zip(levels, found[0] * patches.shape[1], strict=True):
        mask = values > level
        perimeter = np.diff(mask, axis=0).sum() + np.diff(mask, axis=1).sum()
        expected = [mask.sum(), perimeter, measure.euler_number(mask, connectivity=1)]
        np.testing.assert_allclose(counts, expected, atol=1e-2)


def test_sampled_points_fall_on_every_part_of_a_jpeg_block():
    rows, columns = texture._lattice(1200, 1600).reshape(2, -1)
    counts = np.bincount(rows % 8 * 8 + columns % 8, minlength=64)
    assert counts.min() > 0.8 * counts.mean()
    assert rows.max() < 1200 and columns.max() < 1600 and len(rows) <= texture.MAX_POINTS


def test_turning_an_image_changes_its_features_far_less_than_a_lesion_does():
    def features(terms, turn):
        rgb = simulate_biopsy(terms, shape=(256, 256), rng=np.random.default_rng(0)).rgb
        return region_features(np.rot90(rgb, turn), np.zeros((1, 1), int))[0, 9:]

    plain = features([], 0)
    turned, lesion = features([], 1) - plain, features(["lymphocytic infiltration"], 0) - plain
    assert np.abs(turned).mean() < np.abs(lesion).mean() / 2
