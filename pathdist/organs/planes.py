"""Axial, coronal and sagittal planes through a segmentation, as radiologists view them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from pathdist.organs.geometry import Grid
from pathdist.organs.layout import Organs

# The (z, y, x) axes through, down and across each picture: the patient's right is on its left.
PLANES = {"axial": (0, 1, 2), "coronal": (1, 0, 2), "sagittal": (2, 0, 1)}
_PIXELS = 256


def planes_through(organs: Organs, grid: Grid) -> list[Grid]:
    """Return (1, rows, columns) grids across a working ``grid``, each through as many organs as it can."""
    extent, low = grid.shape * grid.spacing, grid.corners(0.5).min(axis=0)[::-1]
    found = organs.sizes > 0
    centres, extents = organs.centres[found], organs.extents[found]
    is_image = grid.shape[0] == 1
    planes = []
    for through, down, across in list(PLANES.values())[: 1 if is_image else 3]:
        pixel = max(extent[down], extent[across]) / _PIXELS
        steps, corner = np.eye(3)[:, [through, down, across]] * pixel, low + pixel / 2
        if not is_image:
            steps, corner = -steps, low + extent - pixel / 2
        corner[through] = low[through] + extent[through] / 2
        if len(centres):
            offsets = np.abs(centres[:, None, through] - centres[:, through]) / extents[:, through]
            corner[through] = centres[np.maximum(1 - 4 * offsets**2, 0).sum(axis=1).argmax(), through]
        shape = (1, *(max(1, round(extent[axis] / pixel)) for axis in (down, across)))
        planes.append(Grid(shape, np.vstack([np.column_stack([steps, corner])[::-1], [0, 0, 0, 1]])))
    return planes


def on_plane(values: NDArray[Any], grid: Grid, plane: Grid, *, smooth: bool) -> NDArray[Any]:
    """Return the (rows, columns) values that a plane shows: interpolated, or those of the nearest voxels."""
    mapping = np.linalg.solve(grid.affine, plane.affine)
    mode = "nearest" if smooth else "grid-constant"
    shown = ndimage.affine_transform(values, mapping, output_shape=plane.shape, order=int(smooth), mode=mode)
    return shown[0]
