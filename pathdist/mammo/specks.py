"""Simulated calcifications: small X-ray absorbers of varied size and shape, blurred as by a detector."""

import numpy as np
from numpy.typing import NDArray

from pathdist.mammo.marks import Floats
from pathdist.mammo.tissue import Image

_BLUR_PIXELS = (0.45, 0.8)


def scatter_clusters(
    centres_mm: Floats, rng: np.random.Generator, sizes: tuple[int, int] = (3, 12)
) -> tuple[Floats, NDArray[np.intp]]:
    """Return (specks, 2) positions in elliptical clusters round the centres, and each one's cluster."""
    cluster = np.repeat(np.arange(len(centres_mm)), rng.integers(*sizes, len(centres_mm), endpoint=True))
    spread_mm = rng.uniform(0.7, 2.5, (len(centres_mm), 2))[cluster]
    offset = (rng.normal(size=(len(cluster), 2)) * spread_mm) @ [1, 1j]
    offset *= np.exp(1j * rng.uniform(0, np.pi, len(centres_mm)))[cluster]
    return centres_mm[cluster] + np.column_stack([offset.real, offset.imag]), cluster


def add_specks(
    pixels: Image, xy: Floats, heights: Floats, diameters: Floats, rng: np.random.Generator
) -> None:
    """Add to the image, in place, specks of the given peak heights and diameters at pixels (x, y).

    Absorption adds up along the ray, and a presented mammogram is close to linear in it over so small a
    range. Each speck is an ellipse of random direction, up to three times as long as it is wide.
    """
    count = len(xy)
    stretch = np.sqrt(1 + 2 * rng.random(count) ** 2)
    blur = rng.uniform(*_BLUR_PIXELS, count)
    # A ball of diameter d casts a shadow with a standard deviation of d / sqrt(20).
    long, short = (np.hypot(diameters * factor / np.sqrt(20), blur) for factor in (stretch, 1 / stretch))
    reach = int(np.ceil(3.5 * long.max(initial=1)))
    around = np.indices((2 * reach + 1,) * 2).reshape(2, 1, -1) - reach
    x, y = np.rint(xy).astype(np.intp).T[:, :, None] + around
    offset = ((x - xy[:, :1]) + 1j * (y - xy[:, 1:])) * np.exp(1j * rng.uniform(0, np.pi, (count, 1)))
    shadow = np.exp(-((offset.real / long[:, None]) ** 2 + (offset.imag / short[:, None]) ** 2) / 2)
    inside = (x >= 0) & (x < pixels.shape[1]) & (y >= 0) & (y < pixels.shape[0])
    np.add.at(pixels, (y[inside], x[inside]), (heights[:, None] * shadow)[inside].astype(np.float32))
