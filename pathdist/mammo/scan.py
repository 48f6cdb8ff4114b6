"""The dense scan: a kernel classifier on the window round every pixel.

Every basis needs only centre.window, which is a correlation of the image with the centre. A tile is
transformed once, and each basis then costs one product and one inverse transform.
"""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from pathdist.classifiers.expansion import RBF, KernelExpansion, from_products, squared_norms
from pathdist.mammo.tissue import Image, Tissue, peaks, windows_at

TILE = 128
_WINDOWS_AT_ONCE = 8192


def score_map(image: Image, classifier: KernelExpansion, wanted: NDArray[np.bool_] | None = None) -> Image:
    """Return the score of every window that lies wholly in the image: a map smaller by the width less one.

    Tiles of the map that hold no ``wanted`` pixel are left at -inf.
    """
    width = math.isqrt(classifier.centres.shape[1])
    step = TILE - width + 1
    scores: Image = np.full(np.subtract(image.shape, width - 1), -np.inf, np.float32)
    tile = np.zeros((TILE, TILE), np.float32)
    spectra = []
    for centre in classifier.centres:
        tile[:width, :width] = centre.reshape(width, width) / TILE**2
        spectra.append(cv2.dft(tile))
    # Python numbers, so that the arithmetic stays in float32.
    numbers = (classifier.degrees, classifier.gammas, classifier.weights, squared_norms(classifier.centres))
    bases = list(zip(spectra, *(values.tolist() for values in numbers), strict=True))
    radial = RBF in classifier.degrees
    for top in range(0, scores.shape[0], step):
        for left in range(0, scores.shape[1], step):
            box = np.s_[top : top + step, left : left + step]
            if wanted is not None and not wanted[box].any():
                continue
            pixels = image[top : top + TILE, left : left + TILE]
            if pixels.shape != tile.shape:
                tile[:] = 0
            tile[: pixels.shape[0], : pixels.shape[1]] = pixels
            spectrum = cv2.dft(tile)
            total = np.full((step, TILE), classifier.bias, np.float32)
            if radial:
                energy = cv2.sqrBoxFilter(tile, cv2.CV_32F, (width, width), anchor=(0, 0), normalize=False)
            for basis, degree, gamma, weight, norm in bases:
                correlation = cv2.mulSpectrums(spectrum, basis, 0, conjB=True)
                products = cv2.idft(correlation, flags=cv2.DFT_REAL_OUTPUT)
                norms = energy[:step] + norm if degree == RBF else 0
                values = from_products(products[:step], norms, degree, gamma)
                cv2.scaleAdd(values, weight, total, dst=total)
            target = scores[box]
            target[:] = total[: target.shape[0], : target.shape[1]]
    return scores


def scan_rows(
    tissue: Tissue, rows: range, classifier: KernelExpansion, screen: KernelExpansion | None, radius: int
) -> tuple[NDArray[np.intp], Image]:
    """Return the peaks (x, y) of the score in some rows of filtered tissue, and their cleaned scores.

    The rows are read with a halo, so that the peaks are those of the whole image. With a ``screen``, only
    the pixels where it is positive are scored. A peak is cleaned down to its best neighbour's score,
    which removes lone pixels at every threshold at once.
    """
    width = math.isqrt(classifier.centres.shape[1])
    half = width // 2
    top, bottom = max(rows.start - radius, 0), min(rows.stop + radius, len(tissue.pixels))
    above, below = min(half, top), min(half, len(tissue.pixels) - bottom)
    padding = (half - above, half - below), (half, half)
    haloed = np.pad(tissue.pixels[top - above : bottom + below], padding, "reflect")
    inside = tissue.breast[top:bottom]
    scores = score_map(haloed, screen or classifier, inside)
    if screen is not None:
        passed = np.argwhere(inside & (scores > 0))
        scores[:] = -np.inf
        windows = np.lib.stride_tricks.sliding_window_view(haloed, (width, width))
        for start in range(0, len(passed), _WINDOWS_AT_ONCE):
            at = tuple(passed[start : start + _WINDOWS_AT_ONCE].T)
            scores[at] = classifier(windows[at].reshape(-1, width**2))
    scores[~inside] = -np.inf
    xy = peaks(scores, scores > -np.inf, radius)
    cleaned = without_lone_pixels(windows_at(scores, xy, 3).reshape(-1, 9))
    xy[:, 1] += top
    kept = (xy[:, 1] >= rows.start) & (xy[:, 1] < rows.stop) & (cleaned > -np.inf)
    return xy[kept], cleaned[kept]


def without_lone_pixels(scores: NDArray) -> NDArray:
    """Return the centre of each (..., 9) neighbourhood, lowered to the best of the other eight."""
    return np.minimum(scores[..., 4], np.delete(scores, 4, axis=-1).max(axis=-1))
