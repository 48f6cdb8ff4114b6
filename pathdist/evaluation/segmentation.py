"""How well one mask matches another: overlap, surface distances and size."""

from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import NonNegativeFloat

from pathdist.evaluation.intervals import Estimate, Floats, assumed_most, estimate_means
from pathdist.settings import Array, check_arguments

MASK_METRICS = ("dice", "hausdorff_95_mm", "surface_dice", "volume_error")
Mask = Annotated[NDArray[np.bool_], Array("i, j, k", "b")]


@check_arguments
def score_mask(
    truth: Mask, found: Mask, axes: Annotated[ArrayLike, Array("3, 3")], tolerance: NonNegativeFloat
) -> NDArray[np.float64]:
    """Score one mask against another: overlap, surface distances and size.

    A surface is the voxel faces between inside and outside, each weighted by its area. The Hausdorff
    distance is the larger of the two directed 95th percentiles. The volume error is |found - true| / true.

    Parameters
    ----------
    truth : (i, j, k)
        Booleans. A 2D image has one axis of length 1.
    found : (i, j, k)
        Booleans on the same grid.
    axes : (3, 3)
        One voxel's edges as columns, in mm: the upper left of an affine.
    tolerance
        Surface Dice is the share of both surfaces within this many mm of the other.

    Returns
    -------
    (4,)
        The `MASK_METRICS`. All are NaN if both masks are empty, and the Hausdorff distance if one is.

    Examples
    --------
    >>> truth = np.zeros((8, 8, 8), bool)
    >>> truth[2:6, 2:6, 2:6] = True
    >>> score_mask(truth, np.roll(truth, 1, axis=0), np.diag([3.0, 1, 1]), tolerance=3)
    array([0.75, 3.  , 1.  , 0.  ])
    """
    from scipy.spatial import KDTree

    true_size, found_size = np.count_nonzero(truth), np.count_nonzero(found)
    if not (true_size and found_size):
        overlap = 0 if true_size or found_size else np.nan
        return np.array([overlap, np.nan, overlap, 1 if true_size else np.nan])
    either = truth | found
    used = [np.flatnonzero(either.any(axis=tuple({0, 1, 2} - {axis}))) for axis in range(3)]
    box = tuple(slice(along[0], along[-1] + 1) for along in used)
    # A 2D image has an outline, but no top or bottom face.
    spatial = [axis for axis in range(3) if truth.shape[axis] > 1]
    surfaces = [_faces(mask[box], np.asarray(axes, np.float64), spatial) for mask in (truth, found)]
    percentiles, near = [], 0.0
    for (points, areas), (others, _) in (surfaces, surfaces[::-1]):
        distances = KDTree(others).query(points)[0]
        percentiles.append(np.quantile(distances, 0.95, weights=areas, method="inverted_cdf"))
        near += areas[distances <= tolerance * (1 + 1e-6)].sum()
    dice = 2 * np.count_nonzero(truth[box] & found[box]) / (true_size + found_size)
    surface_dice = near / sum(areas.sum() for _, areas in surfaces)
    return np.array([dice, max(percentiles), surface_dice, abs(found_size - true_size) / true_size])


def estimate_masks(scores: Floats, patients: ArrayLike, weights: Floats) -> Estimate:
    """Estimate the means of (scans, ..., `MASK_METRICS`) scores, leaving out those that are NaN."""
    most = np.where(np.isin(MASK_METRICS, ("dice", "surface_dice")), 1, assumed_most(scores))
    # However close the volumes were, an organ that is missed has an error of 1.
    most = np.maximum(most, np.equal(MASK_METRICS, "volume_error"))
    return estimate_means(np.nan_to_num(scores), 1.0 * ~np.isnan(scores), patients, weights, most)


def _faces(
    mask: NDArray[np.bool_], axes: NDArray[np.float64], spatial: list[int]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the (faces, 3) centres of the boundary faces, and their areas."""
    points, areas = [], []
    for axis in spatial:
        faces = np.argwhere(np.diff(mask, axis=axis, prepend=False, append=False)) - np.eye(3)[axis] / 2
        points.append(faces @ axes.T)
        areas.append(np.full(len(faces), np.linalg.norm(np.cross(*np.delete(axes, axis, axis=1).T))))
    return np.concatenate(points), np.concatenate(areas)
