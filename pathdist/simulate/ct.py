"""Abdominal CT volumes with known organs."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveInt

from pathdist.settings import check_arguments

# Each organ: Hounsfield units, then (right, anterior, superior) centre and half-axes in mm, and its lean.
_ORGANS = {
    "liver": (95, (62, 12, 52), (68, 62, 58), 0.25),
    "spleen": (80, (-92, -28, 58), (28, 38, 42), 0.15),
    "kidney_right": (130, (62, -40, -48), (25, 27, 50), -0.2),
    "kidney_left": (130, (-62, -40, -34), (25, 27, 50), 0.2),
}
CT_ORGANS = tuple(_ORGANS)
_FIELD_MM = np.array([380.0, 290.0, 320.0])
_AIR, _LUNG, _FAT, _MUSCLE, _BOWEL, _BLOOD, _BONE, _NOISE = -1000, -820, -90, 45, 60, 150, 450, 18


@dataclass(frozen=True)
class SimulatedCT:
    """A volume that `simulate_ct` drew.

    Attributes
    ----------
    values : (right, anterior, superior)
        In Hounsfield units.
    affine : (4, 4)
        Maps a voxel's indices to patient space, in mm.
    labels : (right, anterior, superior)
        i + 1 in ``CT_ORGANS[i]``, else 0.

    Examples
    --------
    >>> simulate_ct((38, 29, 32), rng=np.random.default_rng(0)).affine.diagonal().tolist()
    [10.0, 10.0, 10.0, 1.0]
    """

    values: NDArray[np.int16]
    affine: NDArray[np.float64]
    labels: NDArray[np.uint8]


@check_arguments
def simulate_ct(
    shape: tuple[PositiveInt, PositiveInt, PositiveInt] = (76, 58, 54), *, rng: np.random.Generator
) -> SimulatedCT:
    """Draw a torso with the `CT_ORGANS`, among lungs, spine, aorta and bowel that are not labelled.

    Parameters
    ----------
    shape
        The voxels along (right, anterior, superior). They span 380 x 290 x 320 mm, so this sets the spacing.
    rng
        The source of the build, the position, the organs and the noise.

    Returns
    -------
    SimulatedCT
        The volume, its affine and its labels.

    Examples
    --------
    >>> np.unique(simulate_ct((38, 29, 27), rng=np.random.default_rng(0)).labels).tolist()
    [0, 1, 2, 3, 4]
    """
    spacing = _FIELD_MM / shape
    build, shift = rng.uniform(0.9, 1.08, 3), rng.uniform(-12, 12, 3)
    x, y, z = (
        (((np.arange(n) - (n - 1) / 2) * step - offset) / scale).astype(np.float32)
        for n, step, offset, scale in zip(shape, spacing, shift, build, strict=True)
    )
    y = y[:, None]
    blobs: list[Any] = [(0, _LUNG, (side * 72, -5, 165), (58, 72, 62), 0.0) for side in (-1, 1)]
    for _ in range(14):
        loop = rng.uniform((-90, 10, -150), (90, 65, 10))
        blobs.append((0, rng.choice([_BOWEL, _BOWEL, _BOWEL, _LUNG]), loop, rng.uniform(10, 26, 3), 0.0))
    for label, (units, centre, half, lean) in enumerate(_ORGANS.values(), 1):
        placed = rng.normal(centre, (3, 3, 7)), half * rng.uniform(0.85, 1.12, 3)
        blobs.append((label, rng.normal(units, 8), *placed, rng.normal(lean, 0.08)))
    ripple = rng.uniform(0, 2 * np.pi, 3)

    values, labels = np.empty(shape[::-1], np.int16), np.zeros(shape[::-1], np.uint8)
    for plane, drawn, height in zip(values, labels, z, strict=True):
        across = x + 4 * np.sin(y / 23 + ripple[0]) + 3 * np.sin(height / 31 + ripple[1])
        deep = y + 4 * np.sin(x / 27 + height / 37 + ripple[2])
        trunk = np.square(across / 165) + np.square(deep / 118)
        plane[:] = np.where(trunk > 1, _AIR, np.where((trunk > 0.72) & (trunk < 0.86), _MUSCLE, _FAT))
        for label, units, (cx, cy, cz), (hx, hy, hz), lean in blobs:
            if (room := 1 - ((height - cz) / hz) ** 2) > 0:
                radius = np.square((across - cx - lean * (height - cz)) / hx) + np.square((deep - cy) / hy)
                inside = (radius < room) & (trunk < 0.8)
                plane[inside], drawn[inside] = units, label
        spine = _BONE if height % 32 < 24 else _MUSCLE
        for units, cx, cy, radius in ((_BLOOD, -16, -18, 11), (spine, 0, -55, 20)):
            inside = np.square(across - cx) + np.square(deep - cy) < radius**2
            plane[inside], drawn[inside] = units, 0
        plane += (_NOISE * rng.standard_normal(plane.shape, np.float32)).astype(np.int16)
    affine = np.diag([*spacing, 1])
    affine[:3, 3] = rng.uniform(-300, 0, 3).round(1)
    return SimulatedCT(values.T, affine, labels.T)
