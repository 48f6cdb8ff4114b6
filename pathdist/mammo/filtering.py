"""The paper's preprocessing: a McClellan high-pass, normalisation, and the correction of marked centres."""

from dataclasses import replace
from functools import cache

import cv2
import numpy as np
from numpy.typing import NDArray

from pathdist.mammo.marks import Floats
from pathdist.mammo.settings import ScanSettings
from pathdist.mammo.tissue import Image, Tissue, windows_at

_MCCLELLAN = np.array([[1, 2, 1], [2, -4, 2], [1, 2, 1]]) / 8


@cache
def high_pass_kernel(taps: int, cutoff: float) -> Floats:
    """Return the (taps, taps) filter; ``cutoff`` is a share of the Nyquist frequency.

    The one-dimensional filter is an impulse minus a Hamming-windowed low-pass, so it passes none of the
    mean grey level. Its Chebyshev series in cos(w) is then evaluated at McClellan's 3x3 kernel.
    """
    half = taps // 2
    low = np.sinc(cutoff * (np.arange(taps) - half)) * np.hamming(taps)
    series = -2 * low[half:] / low.sum()
    series[0] = 1 + series[0] / 2

    def transformed(term: NDArray) -> NDArray:
        return cv2.filter2D(term, -1, _MCCLELLAN, borderType=cv2.BORDER_CONSTANT)

    previous = np.zeros((taps, taps))
    previous[half, half] = 1
    term, total = transformed(previous), series[0] * previous
    for coefficient in series[1:]:
        total += coefficient * term
        previous, term = term, 2 * transformed(term) - previous
    return total


def high_passed(tissue: Tissue, settings: ScanSettings) -> Tissue:
    """Filter, take the skin and the image's edge off the breast, and divide by the spread of the rest."""
    width = 2 * round(settings.skin_margin_mm / tissue.spacing_mm) + 1
    breast = cv2.erode(tissue.breast.view(np.uint8), np.ones((width, width), np.uint8))
    edge = settings.window_pixels // 2  # a window must lie wholly in the image
    breast[:edge] = breast[-edge:] = breast[:, :edge] = breast[:, -edge:] = 0
    if not breast.any():
        breast = tissue.breast.view(np.uint8)
    kernel = high_pass_kernel(settings.filter_taps, settings.filter_cutoff)
    # Rounding errors grow with the mean grey level, which the filter removes anyway.
    filtered: Image = cv2.filter2D(tissue.pixels - tissue.pixels.mean(), cv2.CV_32F, kernel)
    filtered /= cv2.meanStdDev(filtered, mask=breast)[1].item() or 1.0
    return replace(tissue, pixels=filtered, breast=breast.view(np.bool_))


def corrected_centres(filtered: Image, xy: NDArray[np.intp], radius: int) -> NDArray[np.intp]:
    """Move each pixel (x, y) to the highest point of the smoothed image within ``radius`` along each axis."""
    width = 2 * radius + 1
    near = windows_at(smoothed(filtered), xy, width).reshape(len(xy), width**2)
    moved = xy + np.column_stack(np.divmod(near.argmax(axis=1), width)[::-1]) - radius
    return np.clip(moved, 0, np.array(filtered.shape[::-1]) - 1)


def smoothed(filtered: Image) -> Image:
    return cv2.GaussianBlur(filtered, (7, 7), 1)
