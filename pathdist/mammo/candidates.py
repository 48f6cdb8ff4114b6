"""The default detector's first stage: round peaks that stand out from the local noise, and their features.

Widths here are in pixels of the detector's grid, because a calcification is about as small as the grid
can show.
"""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np
from numpy.typing import NDArray

from pathdist.mammo.marks import near_pairs
from pathdist.mammo.tissue import Image, Tissue, peaks, resize, windows_at

BLOB_SIGMA = 0.8
NOISE_MM = 2.0

_PATCH = 25
_SIGMAS = (0.55, 0.8, 1.2, 1.8, 2.7, 4.0)
_RINGS = (2.0, 3.0, 4.5, 7.0)
_DIRECTIONS = 16
_BLOCK = 4
_EDGE = 3
_SAME_OBJECT_MM = 2.0
_VALLEY = 0.1
_NORMAL_SD_PER_MEAN_ABS = 1.2533


@dataclass(frozen=True)
class Contrast:
    """The maps that the first stage needs of the whole breast."""

    blobness: Image
    """The curvature along a peak's flattest direction, over the local noise. Lines and edges have none."""
    noise: Image
    """The local spread of the curvature, in grey levels."""

    @classmethod
    def of(cls, tissue: Tissue) -> "Contrast":
        smooth = cv2.GaussianBlur(tissue.pixels, (7, 7), BLOB_SIGMA)
        xx = cv2.Sobel(smooth, cv2.CV_32F, 2, 0, ksize=1, scale=-0.5)
        yy = cv2.Sobel(smooth, cv2.CV_32F, 0, 2, ksize=1, scale=-0.5)
        xy = cv2.Sobel(smooth, cv2.CV_32F, 1, 1, ksize=3, scale=0.25)
        curvature = np.add(xx, yy, out=smooth)
        # The smaller eigenvalue of minus the Hessian.
        blobness: Image = curvature - cv2.magnitude(np.subtract(xx, yy, out=xx), xy, yy)
        del xx, yy, xy
        noise = _local_noise(np.abs(curvature, out=curvature), tissue)
        blobness /= noise
        return cls(blobness, noise)


def find_candidates(tissue: Tissue, contrast: Contrast, count: int) -> NDArray[np.intp]:
    """Return up to (count, 2) pixels (x, y): the strongest separate peaks of blobness, best first."""
    # Mirroring at the image's edge doubles the noise there.
    allowed = np.zeros_like(tissue.breast)
    inner = np.s_[_EDGE:-_EDGE, _EDGE:-_EDGE]
    allowed[inner] = tissue.breast[inner] & (contrast.blobness[inner] > 1)
    xy = peaks(contrast.blobness, allowed, radius=1)
    xy = xy[np.argsort(-contrast.blobness[xy[:, 1], xy[:, 0]], kind="stable")[:count]]
    return xy[_separate(tissue, xy)]


def candidate_windows(tissue: Tissue, contrast: Contrast, xy: NDArray[np.intp], width: int) -> Image:
    """Return (candidates, width, width): grey levels above the window's mean, compressed noise units."""
    return 2 * np.arcsinh(_patches(tissue, contrast, xy, width) / 16)


def candidate_features(tissue: Tissue, contrast: Contrast, xy: NDArray[np.intp]) -> Image:
    """Return (candidates, features), the first of which is blobness. None depends on the grey scale."""
    at = xy[:, 1], xy[:, 0]
    patches = _patches(tissue, contrast, xy, _PATCH).reshape(len(xy), _PATCH**2)
    responses = [np.tensordot(patches, bank, (1, -1)) for bank in _filters()]
    derivatives, rings, rays = (np.moveaxis(response, 0, -1) for response in responses)
    blobness = contrast.blobness[at]

    x, y, xx, yy, cross = derivatives
    curvature, elongation = -(xx + yy) / 2, np.hypot((xx - yy) / 2, cross)
    strength = np.abs(curvature[1]) + 0.1
    shape = [curvature - elongation, curvature, elongation / strength, np.hypot(x, y) / strength]
    shape.append(curvature[[0, 2, 3, 5]] / strength)

    half = _DIRECTIONS // 2
    surround = [rings.min(axis=1), rings.mean(axis=1), rings.std(axis=1)]
    surround.append((rings[:, :half] + rings[:, half:]).min(axis=1) / 2)

    through = rays[:, :half] + rays[:, half:]
    lines = [rays.max(axis=1), through.max(axis=1), through.max(axis=1) / strength, rays.std(axis=1)]

    features = np.vstack([blobness, *shape, *surround, *lines, *_location(tissue, contrast, xy)])
    return features.T.astype(np.float32)


def _separate(tissue: Tissue, xy: NDArray[np.intp]) -> NDArray[np.bool_]:
    """Tell which peaks a valley separates from every brighter peak nearby.

    The corners of a surgical clip, or of one coarse calcification, would otherwise pass for a cluster.
    """
    smooth = cv2.GaussianBlur(tissue.pixels, (5, 5), 0.6)
    grey = smooth[xy[:, 1], xy[:, 0]]
    reach = _SAME_OBJECT_MM / tissue.spacing_mm
    around = windows_at(smooth, xy, 2 * int(reach) + 1)[:, ::3, ::3]
    height = grey - np.median(around.reshape(len(xy), around.shape[1] ** 2), axis=1)
    order = np.argsort(-grey, kind="stable")
    brighter, dimmer = order[near_pairs(xy[order], reach)].T
    along = np.linspace(0, 1, 16)[:, None, None]
    x, y = np.rint(xy[brighter] * along + xy[dimmer] * (1 - along)).astype(np.intp).T
    joined = grey[dimmer] - smooth[y, x].min(axis=1) < _VALLEY * np.maximum(height[dimmer], 1e-6)
    return ~np.isin(np.arange(len(xy)), dimmer[joined])


def _location(tissue: Tissue, contrast: Contrast, xy: NDArray[np.intp]) -> list[NDArray]:
    """Measure where each candidate lies: relative noise and brightness, and depth under the skin."""
    at, sample = (xy[:, 1], xy[:, 0]), np.s_[::_BLOCK, ::_BLOCK]
    breast = tissue.breast[sample]
    inside = breast if breast.any() else np.ones_like(breast)
    grey = cv2.blur(tissue.pixels[sample], (5, 5))
    levels = np.sort(grey[inside])
    block = at[0] // _BLOCK, at[1] // _BLOCK
    depth = cv2.distanceTransform(np.pad(breast, 1).view(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
    noise = contrast.noise[at] / np.median(contrast.noise[sample][inside])
    brightness = np.searchsorted(levels, grey[block]) / len(levels)
    return [noise, brightness, np.minimum(depth[block] * _BLOCK * tissue.spacing_mm, 10)]


def _patches(tissue: Tissue, contrast: Contrast, xy: NDArray[np.intp], width: int) -> Image:
    patches = windows_at(tissue.pixels, xy, width)
    patches -= patches.mean(axis=(1, 2), keepdims=True)
    return patches / contrast.noise[xy[:, 1], xy[:, 0], None, None]


def _local_noise(magnitude: Image, tissue: Tissue) -> Image:
    """Average within the breast, twice: the second time without what stood out. Overwrites the input."""
    size = np.array(magnitude.shape[::-1])
    weight = tissue.breast.astype(np.float32)

    def local_mean(values: Image) -> Image:
        return cv2.GaussianBlur(resize(values, size / _BLOCK), (0, 0), NOISE_MM / tissue.spacing_mm / _BLOCK)

    share = np.maximum(local_mean(weight), 1e-6)
    magnitude *= weight
    rough = local_mean(magnitude) / share
    # Saturated and noise-free areas would otherwise make a rounding error look like a calcification.
    floor = max(0.3 * np.median(rough[share >= share.max() / 2]), 1e-5 * np.ptp(tissue.pixels), 1e-30)
    limit = cv2.resize(3 * rough, size.tolist())
    noise = np.maximum(local_mean(np.minimum(magnitude, limit, out=limit)) / share, floor)
    return np.asarray(cv2.resize(_NORMAL_SD_PER_MEAN_ABS * noise, size.tolist()), np.float32)


@cache
def _filters() -> tuple[Image, Image, Image]:
    """Return three banks of filters on a flattened patch.

    (5, sigmas): scaled first and second derivatives. (radii, directions): the centre minus a point on a
    ring. (2, directions): the strength of a line that leaves the centre, near to it and far.
    """
    y, x = np.indices((_PATCH, _PATCH)).reshape(2, -1) - _PATCH // 2

    def normalised(weights: NDArray) -> NDArray:
        return weights / weights.sum(axis=-1, keepdims=True)

    def gaussian(
        sigma: float | NDArray, centre_x: float | NDArray = 0, centre_y: float | NDArray = 0
    ) -> NDArray:
        return normalised(np.exp(-((x - centre_x) ** 2 + (y - centre_y) ** 2) / (2 * sigma**2)))

    sigma = np.array(_SIGMAS)[:, None]
    blur, u, v = gaussian(sigma), x / sigma, y / sigma
    moments = np.stack([u, v, u * u, v * v, u * v])
    derivatives = blur * (moments - (blur * moments).sum(axis=-1, keepdims=True))

    angle = np.arange(_DIRECTIONS)[:, None] * 2 * np.pi / _DIRECTIONS
    radius = np.array(_RINGS)[:, None, None]
    rings = gaussian(0.7) - gaussian(0.5 + 0.12 * radius, radius * np.cos(angle), radius * np.sin(angle))

    along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    reach = np.exp(-(np.stack([(along - 4) / 1.2, (along - 8) / 2]) ** 2) / 2)
    rays = normalised(reach * np.exp(-(across**2) / 2)) - normalised(reach * np.exp(-(across**2) / 12))
    return derivatives.astype(np.float32), rings.astype(np.float32), rays.astype(np.float32)
