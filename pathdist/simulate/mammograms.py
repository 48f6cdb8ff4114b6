"""Mammograms with known calcifications."""

from typing import Annotated

import cv2
import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt

from pathdist.mammo.marks import Floats, Marks, mm_to_pixels, pixels_to_mm
from pathdist.mammo.specks import add_specks, scatter_clusters
from pathdist.mammo.tissue import Image, Mammogram
from pathdist.settings import RandomState, check_arguments

_NOISE = 14.0
_WHITE = 4095
Side = Annotated[float, Field(ge=2)]


@check_arguments
def simulate_mammogram(
    clusters: NonNegativeInt = 1,
    *,
    size_mm: tuple[Side, Side] = (70.0, 100.0),
    spacing_mm: Annotated[float, Field(gt=0, le=1)] = 0.1,
    contrast: NonNegativeFloat = 1.0,
    rng: RandomState = None,
) -> tuple[Mammogram, Marks]:
    """Draw a 12-bit mammogram with glands, ducts, vessels, quantum noise and calcifications.

    Parameters
    ----------
    clusters
        How many clusters it has, besides up to two lone calcifications.
    size_mm
        The image's (width, height), each at least 2.
    spacing_mm
        A pixel's side, at most 1. The same seed gives the same anatomy at any spacing.
    contrast
        At 1 most calcifications are plain; at 0.5 most are faint.
    rng
        A seed or a generator.

    Returns
    -------
    Mammogram
        The image.
    Marks
        One on every calcification.

    Examples
    --------
    >>> mammogram, marks = simulate_mammogram(2, rng=0)
    >>> mammogram.pixels.shape, len(marks.xy_mm) >= 10
    ((1000, 700), True)
    """
    anatomy, detector = np.random.default_rng(rng).spawn(2)
    size = np.array(size_mm)
    width, height = np.rint(size / spacing_mm).astype(int).tolist()
    reach = size * [anatomy.uniform(0.75, 0.92), anatomy.uniform(0.42, 0.48)]
    x = (pixels_to_mm(np.arange(width), spacing_mm) / reach[0]).astype(np.float32)
    y = ((pixels_to_mm(np.arange(height), spacing_mm) - size[1] / 2) / reach[1]).astype(np.float32)
    thickness = np.sqrt(np.clip((1 - x**2 - y[:, None] ** 2) * 4, 0, 1))
    glands = np.logaddexp(0, 2 * _texture(size, (width, height), anatomy)) * anatomy.uniform(70, 130)
    pixels = (1500 + glands + _strands(size, (width, height), spacing_mm, anatomy)).astype(np.float32)

    def places(count: int, angles: Floats) -> Floats:
        depth = anatomy.uniform(0.35, 0.7, count)
        return np.column_stack([np.cos(angles), np.sin(angles)]) * depth[:, None] * reach + [0, size[1] / 2]

    # Each cluster has its own sector, so that they seldom touch.
    sectors = (np.arange(clusters) + anatomy.uniform(0.3, 0.7, clusters)) / max(clusters, 1)
    clustered, _ = scatter_clusters(places(clusters, (sectors - 0.5) * 2.2), anatomy, sizes=(6, 12))
    lone = int(anatomy.integers(3))
    xy_mm = np.vstack([clustered, places(lone, anatomy.uniform(-1.1, 1.1, lone))])
    xy_mm = np.clip(xy_mm, 1, size - 1)
    diameters_mm = anatomy.uniform(0.3, 0.6, len(xy_mm))
    heights = contrast * _NOISE * anatomy.uniform(9, 18, len(xy_mm))
    add_specks(pixels, mm_to_pixels(xy_mm, spacing_mm), heights, diameters_mm / spacing_mm, anatomy)

    noise = cv2.GaussianBlur(detector.standard_normal((height, width), np.float32), (3, 3), 0.5)
    pixels = (pixels + noise * (1.5 * _NOISE * 0.1 / spacing_mm)) * thickness
    if anatomy.random() < 0.5:  # the other breast
        pixels, xy_mm[:, 0] = pixels[:, ::-1], width * spacing_mm - xy_mm[:, 0]
    pixels = np.clip(np.rint(pixels), 0, _WHITE).astype(np.float32)
    return Mammogram(pixels, (spacing_mm, spacing_mm)), Marks(xy_mm, np.zeros(len(xy_mm)))


def _texture(size_mm: Floats, size: tuple[int, int], rng: np.random.Generator) -> Image:
    """Return noise of unit variance with a power-law spectrum, as parenchyma has."""
    columns, rows = np.ceil(size_mm / 0.4).astype(int)
    frequency = np.hypot(np.fft.fftfreq(rows)[:, None], np.fft.rfftfreq(columns))
    spectrum = np.fft.rfft2(rng.normal(size=(rows, columns))) / (frequency + 0.005) ** 1.7
    field = np.fft.irfft2(spectrum, (rows, columns))
    field = ((field - field.mean()) / field.std()).astype(np.float32)
    return np.asarray(cv2.resize(field, size, interpolation=cv2.INTER_CUBIC), np.float32)


def _strands(size_mm: Floats, size: tuple[int, int], spacing_mm: float, rng: np.random.Generator) -> Image:
    """Return thin curved lines, whose crossings are what a detector most easily takes for calcifications."""
    total = np.zeros(size[::-1], np.float32)
    for width_mm in (0.12, 0.25):
        layer = np.zeros(size[::-1], np.uint8)
        for _ in range(int(size_mm.prod() / 250)):
            heading = rng.uniform(0, 2 * np.pi) + np.cumsum(rng.normal(0, 0.12, 30))
            steps = np.column_stack([np.cos(heading), np.sin(heading)])
            path = rng.random(2) * size_mm + np.cumsum(steps, axis=0)
            points = np.rint(mm_to_pixels(path, spacing_mm) * 16).astype(np.int32)
            cv2.polylines(layer, [points], False, (int(rng.integers(80, 255)),), 1, cv2.LINE_AA, shift=4)
        sigma = width_mm / spacing_mm
        total += cv2.GaussianBlur(layer.astype(np.float32), (0, 0), sigma) * (0.5 * sigma)
    return total
