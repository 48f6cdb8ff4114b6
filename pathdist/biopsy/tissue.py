"""Telling tissue from glass, whatever the lamp's colour, the vignetting or the sensor's noise."""

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from pathdist.biopsy.pixels import as_rgb
from pathdist.settings import Array

NOISE_SIGMA = 1.5  # pixels of blur
BLACK = 30  # no channel of a microscope's black frame is brighter
MIN_STAIN = 0.06  # optical density, in natural logarithms, above the glass's
MAX_GLASS_STAIN = 0.1
MIN_SHADE = 0.1  # how much darker than its surroundings unstained or grey tissue is
SURROUNDINGS = 15  # pixels
MIN_TISSUE_SHARE = 0.1


def tissue_mask(thumbnail: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Find where a thumbnail is stained, or darker than what lies around it.

    Haematoxylin and eosin both absorb green more than red and blue; a warm or cold lamp and a shadow do
    not. Lighting changes slowly, so it is never much darker than its surroundings.

    Parameters
    ----------
    thumbnail : (rows, columns, 3)
        An 8-bit RGB image, a few hundred pixels wide.

    Returns
    -------
    (rows, columns)
        True on tissue.

    Examples
    --------
    >>> thumbnail = np.full((60, 80, 3), 240, np.uint8)
    >>> thumbnail[:, 40:] = (200, 110, 180)
    >>> tissue_mask(thumbnail)[30, [10, 70]].tolist()
    [False, True]
    """
    thumbnail = as_rgb(thumbnail)
    red, green, blue = cv2.split(cv2.GaussianBlur(thumbnail.astype(np.float32) + 1, (0, 0), NOISE_SIGMA))
    lit = ~_frame(thumbnail)
    if not lit.any():
        return lit
    stain = np.log(red * blue / (green * green)) / 2
    glass = np.clip(np.quantile(stain[lit][::7], 0.02, method="lower"), 0, MAX_GLASS_STAIN)
    surroundings = cv2.morphologyEx(green, cv2.MORPH_CLOSE, np.ones((SURROUNDINGS, SURROUNDINGS), np.uint8))
    return lit & ((stain > glass + MIN_STAIN) | (green < (1 - MIN_SHADE) * surroundings))


def _frame(thumbnail: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Return the black that reaches the image's edge, as a nucleus seldom does, and its blurred rim."""
    black = np.pad(cv2.inRange(thumbnail, np.full(3, 0), np.full(3, BLACK)), 1, constant_values=255)
    cv2.floodFill(black, np.zeros(np.add(black.shape, 2), np.uint8), (0, 0), (1,), flags=8)
    return cv2.dilate((black[1:-1, 1:-1] == 1).view(np.uint8), np.ones((9, 9), np.uint8)) > 0


def in_bag(tissue: ArrayLike) -> NDArray[np.bool_]:
    """Say which regions form an image's bag. The others are glass, and get no term.

    Parameters
    ----------
    tissue : (regions,)
        The share of each region that is tissue, from 0 to 1.

    Returns
    -------
    (regions,)
        True where at least a tenth is tissue.

    Examples
    --------
    >>> in_bag([0.02, 0.5]).tolist()
    [False, True]
    """
    return Array("...", low=0, high=1).checked("in_bag", "tissue", tissue, {}) >= MIN_TISSUE_SHARE
