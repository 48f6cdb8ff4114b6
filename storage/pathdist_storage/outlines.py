"""The outline of a mask along its pixels' edges, so that neighbouring regions leave no gap."""

import cv2
import numpy as np
from numpy.typing import NDArray


def outlines(mask: NDArray[np.bool_]) -> list[list[NDArray[np.int32]]]:
    """Return each 4-connected piece as rings of (x, y) pixel corners: its outside, then its holes.

    Every ring is simple, and ends one corner before its start.
    """
    left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
    if not width:
        return []
    box = mask[top : top + height, left : left + width].astype(np.uint8)
    count, pieces = cv2.connectedComponents(box, connectivity=4)
    corner = np.array([left, top], np.int32)
    return [[ring + corner for ring in _rings(pieces == piece)] for piece in range(1, count)]


def _rings(piece: NDArray[np.bool_]) -> list[NDArray[np.int32]]:
    # OpenCV traces pixel centres. With each pixel doubled, a centre rounds to the corner beside it.
    doubled = cv2.resize(piece.view(np.uint8), None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST)
    contours, hierarchy = cv2.findContours(doubled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    rings = []
    for index in np.argsort(hierarchy[0, :, 3], kind="stable"):
        corners = (contours[index][::-1, 0] + 1) // 2
        rings.append(corners[(corners != np.roll(corners, 1, axis=0)).any(axis=1)])
    return rings
