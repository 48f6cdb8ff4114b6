"""Stain and texture features of regions, at seven scales.

Most are correlations and counts, which neither rotation nor the strength of the stain changes.
"""

from collections.abc import Iterator
from functools import lru_cache

import cv2
import numpy as np
from numpy.typing import NDArray

from pathdist.biopsy import _texture_kernels as kernels
from pathdist.biopsy._texture_kernels import Indices, Singles
from pathdist.biopsy.pixels import Image, region_cells, resample_labels

IMAGE_SCALES, THUMBNAIL_SCALES = 3, 4  # each half the size of the one before
MAX_POINTS = 32_000  # a scale with more pixels is sampled
THRESHOLDS = np.array([-1.2, -0.6, 0, 0.6, 1.2, 1.8], np.float32)  # deviations from the tissue's mean
NOISE_VARIANCE = 1e-5

_MILD, _SMOOTH = np.array([1, 4, 1]) / 6, np.array([1, 2, 1]) / 4
_SLOPE, _BEND = np.array([-0.5, 0, 0.5]), np.array([1.0, -2, 1])
_DOWN = _MILD, _SMOOTH, _SLOPE, _SMOOTH, _BEND, _SLOPE
_ACROSS = _MILD, _SLOPE, _SMOOTH, _BEND, _SMOOTH, _SLOPE
DERIVATIVES = np.array([np.outer(*pair).ravel() for pair in zip(_DOWN, _ACROSS, strict=True)], np.float32)
FIRST, SECOND = np.triu_indices(9, 1)  # the pairs of channels that are correlated


def texture_features(rgb: Image, thumbnail: Image, label_map: Image, tissue: NDArray[np.bool_]) -> Singles:
    """Return (regions, 7 scales x 66 features).

    Cells have a size in pixels, so three scales start from the image. Layers and glands have a size in
    the field of view, so four start from the thumbnail.
    """
    scales = [*_scales(rgb, IMAGE_SCALES), *_scales(thumbnail, THUMBNAIL_SCALES)]
    return np.hstack([scale_features(image, context, label_map, tissue) for image, context in scales])


def _scales(rgb: Image, count: int) -> Iterator[tuple[Image, Image]]:
    """Yield each scale's image, and its surroundings at a quarter of its size."""
    pyramid = [rgb]
    for _ in range(count + 1):
        pyramid.append(np.asarray(cv2.pyrDown(pyramid[-1]), np.uint8))
    for image, quarter in zip(pyramid, pyramid[2:], strict=False):
        yield image, np.asarray(cv2.blur(quarter, (3, 3)), np.uint8)


def scale_features(rgb: Image, context: Image, label_map: Image, tissue: NDArray[np.bool_]) -> Singles:
    """Return (regions, 66).

    They are 3 mean stains, 2 log slopes, 3 extreme stains, the mean and the peak response to dark spots and
    to dark lines, 18 shape counts and 36 correlations.
    """
    lattice = _lattice(*rgb.shape[:2])
    cells, starts = region_cells(label_map, lattice.shape[1:])
    rows, columns = lattice.reshape(2, -1).take(cells, axis=1)
    haematoxylin, eosin, pigment = kernels.stain_patches(rgb, rows, columns, 3)

    # Haematoxylin's 5 invariants, eosin's first 3, the surrounding haematoxylin, and pigment.
    channels = np.empty((11, len(cells)), np.float32)
    for patches, jets in ((haematoxylin, channels[:6]), (eosin, channels[5:])):
        kernels.invariants(np.matmul(DERIVATIVES, patches, out=jets))
    channels[8] = kernels.stain_patches(context, rows // 4, columns // 4, 1)[0, 0]
    channels[9] = DERIVATIVES[0] @ pigment

    on_tissue = resample_labels(tissue, lattice.shape[1:]).take(cells)
    stain = channels[0][on_tissue] if on_tissue.any() else channels[0]
    shapes = kernels.minkowski(haematoxylin, stain.mean() + (stain.std() + 1e-3) * THRESHOLDS, starts)
    extremes = [np.minimum.reduceat(channels[0], starts[:-1])]
    extremes += [np.maximum.reduceat(channels[channel], starts[:-1]) for channel in (0, 9)]
    spots = np.maximum((channels[2] + channels[3]) / -2, 0)
    responses = np.array([spots, np.maximum(np.minimum(channels[3], -channels[2]) - spots, 0)])
    means, covariances = kernels.moments(channels[:10], starts)
    deviations = np.sqrt(covariances.diagonal(axis1=1, axis2=2) + NOISE_VARIANCE)
    stains = [means[:, [0, 5, 9]], np.log(means[:, [1, 6]] + 1e-3), *extremes]
    usual = np.sqrt(np.add.reduceat(responses, starts[:-1], axis=1) / np.diff(starts))
    peak = np.sqrt(np.maximum.reduceat(responses, starts[:-1], axis=1))
    counts = (np.sign(shapes) * np.sqrt(np.abs(shapes))).reshape(len(shapes), -1)
    correlations = covariances[:, FIRST, SECOND] / (deviations[:, FIRST] * deviations[:, SECOND])
    return np.column_stack([*stains, *usual, *peak, counts, correlations])


@lru_cache(maxsize=16)
def _lattice(rows: int, columns: int) -> Indices:
    """Return (2, cell rows, cell columns): one pixel in each square cell.

    Its place in the cell varies, or every point would fall on the same pixel of a JPEG block.
    """
    step = min(int(np.ceil(np.sqrt(rows * columns / MAX_POINTS))), rows, columns)
    row, column = np.indices((rows // step, columns // step))
    return np.array([row * step + column % step, column * step + (row + column // step) % step])
