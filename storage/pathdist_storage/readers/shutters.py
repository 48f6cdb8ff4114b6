"""DICOM display shutters: the part of a radiograph that its header says is image."""

from typing import TYPE_CHECKING

import cv2
import numpy as np
from numpy.typing import NDArray

from pathdist.errors import CaseError
from pathdist_storage.readers.mammogram_kinds import defined_terms

if TYPE_CHECKING:
    from pydicom import Dataset

_SHAPES = {"RECTANGULAR", "CIRCULAR", "POLYGONAL"}


def shutter_shapes(header: "Dataset") -> set[str]:
    """Return the shapes of the header's shutters, and refuse one that cannot be drawn."""
    shapes = set(defined_terms(header, "ShutterShape"))
    if shapes - _SHAPES:
        raise CaseError(
            "unsupported: ShutterShape is not a rectangle, a circle or a polygon; export the image without it"
        )
    return shapes


def inside_shutters(header: "Dataset") -> NDArray[np.bool_]:
    """Return (rows, columns): what every shutter leaves open."""
    shapes, inside = shutter_shapes(header), np.ones((header.Rows, header.Columns), bool)
    # Shutters count from 1, and give the row before the column.
    row, column = np.ogrid[1 : header.Rows + 1, 1 : header.Columns + 1]
    if "RECTANGULAR" in shapes:
        inside &= (column >= header.ShutterLeftVerticalEdge) & (column <= header.ShutterRightVerticalEdge)
        inside &= (row >= header.ShutterUpperHorizontalEdge) & (row <= header.ShutterLowerHorizontalEdge)
    if "CIRCULAR" in shapes:
        centre_row, centre_column = header.CenterOfCircularShutter
        inside &= np.hypot(row - centre_row, column - centre_column) <= header.RadiusOfCircularShutter
    if "POLYGONAL" in shapes:
        corners = np.array(header.VerticesOfThePolygonalShutter, np.int32).reshape(-1, 2)[:, ::-1] - 1
        inside &= cv2.fillPoly(np.zeros(inside.shape, np.uint8), [corners], (1,)) > 0
    return inside
