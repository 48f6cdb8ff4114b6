"""Positions on a mammogram: the reader's marks and a detector's spots.

Positions are (x, y) in mm from the image's top-left corner, so pixel (0, 0) is centred half a pixel in.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pathdist.settings import Array, Checked, check_arguments, require

Floats = NDArray[np.float64]

MATCH_MM = 0.5
_POSITIONS, _SCORES = Array("spots, 2"), Array("spots", low=-np.inf, high=np.inf)


@dataclass(frozen=True)
class Marks(Checked):
    """The truth of one mammogram.

    Parameters
    ----------
    xy_mm : (marks, 2)
        (x, y) in mm from the top-left corner.
    radius_mm : (marks,)
        Zero for one calcification, above zero for a circled cluster.
    complete
        Whether every calcification is marked, so that the rest of the image counts as normal.

    Attributes
    ----------
    circled : (marks,)
        Which marks are circles.

    Examples
    --------
    >>> Marks([[10, 10], [30, 42.5]], [0, 6]).circled.tolist()
    [False, True]
    """

    xy_mm: Annotated[Floats, Array("marks, 2")]
    radius_mm: Annotated[Floats, Array("marks", low=0)]
    complete: bool = True

    @property
    def circled(self) -> NDArray[np.bool_]:
        return self.radius_mm > 0

    def owners(self, xy_mm: Floats, margin_mm: float = 0.0) -> NDArray[np.intp]:
        """Return for each position the nearest mark that reaches it, or -1.

        :meta private:
        """
        if not len(self.xy_mm):
            return np.full(len(xy_mm), -1, np.intp)
        distance = distances(xy_mm, self.xy_mm)
        reached = distance <= np.maximum(self.radius_mm, MATCH_MM) + margin_mm
        return np.where(reached.any(axis=1), np.where(reached, distance, np.inf).argmin(axis=1), -1)


@dataclass(frozen=True)
class Spots(Checked):
    """Possible calcifications, best first. Those at or above a threshold are the detections.

    Parameters
    ----------
    xy_mm : (spots, 2)
        (x, y) in mm from the top-left corner.
    scores : (spots,)
        In falling order. `ranked` takes them in any.

    Examples
    --------
    >>> Spots.ranked([[5, 5], [20, 8]], [0.2, 0.9]).xy_mm.tolist()
    [[20.0, 8.0], [5.0, 5.0]]
    """

    xy_mm: Annotated[Floats, _POSITIONS]
    scores: Annotated[Floats, _SCORES]

    def __post_init__(self) -> None:
        super().__post_init__()
        falling = (self.scores[1:] <= self.scores[:-1]).all()
        require(falling, "Spots", "scores", "fall, as Spots.ranked makes them", self.scores)

    @classmethod
    @check_arguments
    def ranked(
        cls, xy_mm: Annotated[ArrayLike, _POSITIONS], scores: Annotated[ArrayLike, _SCORES]
    ) -> "Spots":
        """Sort spots by score, and ties by position, so that the order of the input does not matter.

        Parameters
        ----------
        xy_mm : (spots, 2)
            (x, y) in mm from the top-left corner.
        scores : (spots,)
            Higher for a likelier calcification.

        Returns
        -------
        Spots
            Best first.
        """
        xy_mm, scores = np.asarray(xy_mm, np.float64), np.asarray(scores, np.float64)
        order = np.lexsort((*xy_mm.T, -scores))
        return cls(xy_mm[order], scores[order])

    def where(self, kept: NDArray[np.bool_]) -> "Spots":
        """Return some of the spots.

        :meta private:
        """
        return Spots(self.xy_mm[kept], self.scores[kept])


def distances(first: Floats, second: Floats) -> Floats:
    """Return (first, second) distances between two lists of positions."""
    return np.sqrt((first[:, None, 0] - second[:, 0]) ** 2 + (first[:, None, 1] - second[:, 1]) ** 2)


def near_pairs(xy: NDArray, reach: float) -> NDArray[np.intp]:
    """Return (pairs, 2): the indices, lower first, of every two positions within ``reach``."""
    from scipy.spatial import KDTree

    return KDTree(xy).query_pairs(reach, output_type="ndarray")


def pixels_to_mm(xy: ArrayLike, pixel_mm: ArrayLike) -> Floats:
    """Convert (..., 2) pixel indices (x, y), given a pixel's (width, height)."""
    return (np.asarray(xy, np.float64) + 0.5) * np.asarray(pixel_mm)


def mm_to_pixels(xy_mm: ArrayLike, pixel_mm: ArrayLike) -> Floats:
    """Invert ``pixels_to_mm``."""
    return np.asarray(xy_mm, np.float64) / np.asarray(pixel_mm) - 0.5
