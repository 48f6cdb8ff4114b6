"""Telling the marks that a detector made from a reader's, where the file does not say.

A detector agrees with its own marks, so they cannot measure it. Positions here are in pixels.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pathdist.mammo.marks import Floats, distances

_LEAST_COPIES = 3
_COINCIDENCE = 0.01
# Positions are written to a tenth of a pixel, and some viewers round them to a whole one.
_WRITTEN_PIXELS, _ROUNDED_PIXELS = 0.051, 0.551


class Agreement(NamedTuple):
    """How one image's marks lie on a detector's spots."""

    near: int
    """The marks that match a spot."""
    copies: int
    """Those that lie on the very spot."""
    ranked: bool
    """Whether the copies are listed best first, as a detector lists them."""


def is_unmoved(xy: Floats, made_at: Floats) -> NDArray[np.bool_]:
    """Tell which marks are still where a detector made them."""
    tolerance = np.where(xy == np.rint(xy), _ROUNDED_PIXELS, _WRITTEN_PIXELS)
    return np.asarray((np.abs(xy - made_at) <= tolerance).all(axis=-1))


def has_copied_circle(circles: Floats, clusters: Floats) -> bool:
    """Tell whether any (x, y, radius) is a detector's. No reader would hit on all three."""
    return bool(is_unmoved(circles[:, None], clusters[None]).any())


def agreement(marks_xy: Floats, spots_xy: Floats, reach: float) -> Agreement:
    """Compare marks, in their file's order, with spots that come best first."""
    if not len(spots_xy):
        return Agreement(0, 0, ranked=False)
    distance = distances(marks_xy, spots_xy)
    nearest = distance.argmin(axis=1)
    copied = nearest[is_unmoved(marks_xy, spots_xy[nearest])]
    return Agreement(
        int((distance.min(axis=1) <= reach).sum()), len(copied), bool((np.diff(copied) > 0).all())
    )


def copied_images(images: Sequence[Agreement]) -> list[bool]:
    """Tell which images' marks agree with the detector too closely to be a reader's.

    A reader may click on the very pixel too. How often is taken from the images in which some click did not.
    """
    by_reader = [image for image in images if image.copies < image.near and not _is_listed_by_rank(image)]
    precision = sum(image.copies for image in by_reader) / max(sum(image.near for image in by_reader), 1)

    def chance(image: Agreement) -> float:
        return (precision**image.copies if image.copies == image.near else 1) * _chance_of_order(image)

    return [image.copies >= _LEAST_COPIES and chance(image) < _COINCIDENCE for image in images]


def _chance_of_order(image: Agreement) -> float:
    return 1 / math.factorial(image.copies) if image.ranked else 1


def _is_listed_by_rank(image: Agreement) -> bool:
    return _chance_of_order(image) < _COINCIDENCE
