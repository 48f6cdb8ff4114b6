"""The outline of a mask along its pixels' edges, so that neighbouring regions leave no gap."""

import cv2
import numpy as np
from numpy.typing import NDArray


def rings(mask: NDArray[np.bool_]) -> list[NDArray[np.int32]]:
    """Return the outsides and then the holes, each as (x, y) pixel corners, of which some may repeat."""
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    if not width:
        return []
    # OpenCV traces pixel centres. With each pixel doubled, a centre rounds to the corner beside it.
    box = mask[top : top + height, left : left + width].view(np.uint8)
    doubled = cv2.resize(box, None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST)
    offset = 2 * left + 1, 2 * top + 1
    contours, hierarchy = cv2.findContours(doubled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE, offset=offset)
    return [contours[index][::-1, 0] // 2 for index in hierarchy[0, :, 3].argsort(kind="stable")]


def polygons(mask: NDArray[np.bool_]) -> list[list[NDArray[np.int32]]]:
    """Return each 4-connected piece as `rings` that are simple, and end at the corner where they start."""

    def closed(ring: NDArray[np.int32]) -> NDArray[np.int32]:
        corners = ring[(ring != np.concatenate([ring[1:], ring[:1]])).any(axis=1)]
        return np.concatenate([corners, corners[:1]])

    count, pieces = cv2.connectedComponents(mask.view(np.uint8), connectivity=4)
    return [list(map(closed, rings(pieces == piece))) for piece in range(1, count)]
