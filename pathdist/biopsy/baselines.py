"""The other regions and features that the paper compares with its own."""

import cv2
import numpy as np
from numpy.typing import NDArray

from pathdist.biopsy.pixels import Image, region_cells, resample_labels
from pathdist.biopsy.settings import PATCH_SIDE, PATCH_VALUES
from pathdist.miml.distances import Targets, kmeans

PATCHES_PER_REGION = 64
KMEANS_BLOCKS = 4000
KMEANS_ROUNDS = 10
SIFT_SPAN = 6  # a descriptor covers this many times its keypoint's size


def grid_regions(shape: tuple[int, ...], cells: int) -> Image:
    """Return the label map of cells x cells equal rectangles, or fewer in a tiny image."""
    rows, columns = min(cells, shape[0]), min(cells, shape[1])
    return resample_labels(np.arange(rows * columns).astype(np.uint8).reshape(rows, columns), shape)


def kmeans_regions(blocks: NDArray[np.float32], shape: tuple[int, ...], clusters: int) -> Image:
    """Return Chen and Wang's regions: clusters of the block map, which need not be connected."""
    points = np.ascontiguousarray(blocks.reshape(len(blocks), -1).T)
    sample = points[:: len(points) // KMEANS_BLOCKS + 1]
    # A fixed stream: an image has the same regions in every run.
    centres = kmeans(sample, clusters, np.random.default_rng(0), KMEANS_ROUNDS)
    nearest = resample_labels(Targets(centres).nearest(points).reshape(blocks.shape[1:]), shape)
    return np.unique(nearest, return_inverse=True)[1].astype(np.uint8)


def sift_features(thumbnail: Image, label_map: Image) -> NDArray[np.float32]:
    """Return (regions, 128): one upright SIFT descriptor as large as each region, at its centre."""
    cells, starts = region_cells(label_map, thumbnail.shape)
    keypoints = []
    for own in np.split(cells, starts[1:-1]):
        rows, columns = np.divmod(own, thumbnail.shape[1])
        keypoints.append(cv2.KeyPoint(columns.mean(), rows.mean(), max(len(own) ** 0.5 / SIFT_SPAN, 1), 0))
    grey = cv2.cvtColor(thumbnail, cv2.COLOR_RGB2GRAY)
    return np.asarray(cv2.SIFT.create().compute(grey, keypoints)[1], np.float32)


def patch_features(thumbnail: Image, label_map: Image) -> NDArray[np.float32]:
    """Return (regions, 64 patches x 18): small patches spread over each region, for a bag of features.

    A patch is its 4 x 4 brightnesses, and its mean in each of two colour differences.
    """
    padding = [(0, -side % PATCH_SIDE) for side in thumbnail.shape[:2]]
    pixels = np.pad(cv2.cvtColor(thumbnail, cv2.COLOR_RGB2YCrCb), [*padding, (0, 0)], mode="edge")
    grid = len(pixels) // PATCH_SIDE, pixels.shape[1] // PATCH_SIDE
    patches = pixels.reshape(grid[0], PATCH_SIDE, grid[1], PATCH_SIDE, 3).swapaxes(1, 2)
    cells, starts = region_cells(label_map, grid)
    steps = np.diff(starts)[:, None] * np.arange(PATCHES_PER_REGION) // PATCHES_PER_REGION
    picked = patches.reshape(-1, PATCH_SIDE**2, 3)[cells[starts[:-1, None] + steps]].astype(np.float32)
    values = np.concatenate([picked[..., 0], picked[..., 1:].mean(axis=2)], axis=2)
    return values.reshape(-1, PATCHES_PER_REGION * PATCH_VALUES)
