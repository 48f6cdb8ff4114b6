"""Features of a voxel's surroundings: local means at an offset, and differences of two.

Each channel is smoothed once at every scale, so that a mean costs one read where an integral volume needs
eight. The arithmetic is in integers, so a block gives exactly what the whole volume does.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pathdist.organs._features import read_probes, smooth

LEVELS = 5
# How far the coarsest level reads from its centre.
SMOOTHING_REACH = 2 ** (LEVELS - 1) - 1
# 8-bit values times this leave room in 16 bits for the sum of four.
FULL_SCALE = 255 * 32


def image_channels(image: NDArray[np.uint8]) -> list[NDArray[np.int16]]:
    """Split (1 or 3, z, y, x) into brightness and, for RGB, two colour differences, on ``FULL_SCALE``."""
    if len(image) == 1:
        return [image[0].astype(np.int16) * 32]
    red, green, blue = image.astype(np.int16)
    return [8 * (red + 2 * green + blue), 16 * (red - green + 255), 8 * (red + green - 2 * blue + 510)]


def smooth_stack(channels: Sequence[NDArray[np.int16]], levels: int = LEVELS) -> NDArray[np.int16]:
    """Return (channels * levels, z, y, x): each channel, then its tent-weighted means 3, 7, 15... wide."""
    stack = np.empty((len(channels), levels, *channels[0].shape), np.int16)
    for scales, channel in zip(stack, channels, strict=True):
        scales[0] = channel
        for level in range(1, levels):
            scales[level] = smooth(scales[level - 1], 2 ** (level - 1))
    return stack.reshape(-1, *channels[0].shape)


def draw_probes(
    count: int, channels: ArrayLike, reach: ArrayLike, rng: np.random.Generator, levels: int = LEVELS
) -> NDArray[np.int32]:
    """Return (count, 8) random features of ``channels``, which read up to (z, y, x) ``reach`` away.

    Scales are log-uniform, and farther reads average more. Half are differences within one channel.
    """
    scale = np.exp(rng.uniform(0, np.log(np.max(reach)), (count, 1, 1)))
    offsets = np.rint(rng.uniform(-1, 1, (count, 2, 3)) * np.minimum(scale, reach))
    offsets[rng.random(count) < 0.3, 1] = 0
    coarsest = np.minimum(np.log2(scale) + 0.5, levels - 1)
    level = np.rint(rng.uniform(0.25, 1, (count, 2, 1)) * coarsest - 0.1)
    channel = rng.choice(np.asarray(channels), (count, 1, 1))
    reads = np.concatenate([channel * levels + level, offsets], axis=2)
    reads[(rng.random(count) < 0.5) | (reads[:, 0] == reads[:, 1]).all(axis=1), 1, 0] = -1
    return reads.reshape(count, 8).astype(np.int32)


def measure(stack: NDArray[np.int16], probes: NDArray[np.int32], points: NDArray) -> NDArray[np.int16]:
    """Return the (probes, points) features at (points, 3) indices."""
    return read_probes(stack, probes, np.ascontiguousarray(points, np.int32))
