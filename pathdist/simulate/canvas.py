"""Amounts of stain to paint on, and the photograph that a microscope takes of them."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from pathdist.simulate.findings import BIOPSY_TERMS, Stretch

# Optical density in red, green and blue of one unit of haematoxylin, eosin and melanin.
_STAINS = np.array([[0.70, 0.92, 0.33], [0.06, 0.88, 0.36], [0.42, 0.66, 0.92]], np.float32)
FIELD_SIDE = 384  # lengths are in pixels of a field whose shorter side is this long: about 2 microns each
_SUBPIXEL_BITS = 4

Map = NDArray[np.floating[Any]]


class Canvas:
    """Stain amounts to paint on, in coordinates that do not depend on the size in pixels."""

    def __init__(self, shape: tuple[int, int], scale: float, rng: np.random.Generator) -> None:
        self.shape, self.scale, self.rng = shape, scale, rng
        self.height, self.width = shape[0] / self.scale, shape[1] / self.scale
        self.whole = Stretch(0, self.width)
        self.y = (np.arange(shape[0], dtype=np.float32) / self.scale)[:, None]
        self.x = np.arange(shape[1], dtype=np.float32) / self.scale
        self.haematoxylin, self.eosin, self.melanin = np.zeros((3, *shape), np.float32)
        self.mask = np.zeros(shape, np.uint8)

    def noise(self, tall: float, wide: float) -> Map:
        """Smooth noise of about unit variance, whose grain has the given size."""
        grid = self.rng.standard_normal((int(self.height / tall) + 2, int(self.width / wide) + 2), np.float32)
        return np.asarray(cv2.resize(grid, self.shape[::-1], interpolation=cv2.INTER_CUBIC), np.float32)

    def wave(self, length: float) -> Map:
        """Smooth noise along the width."""
        grid = self.rng.standard_normal((1, int(self.width / length) + 2), np.float32)
        return np.asarray(cv2.resize(grid, (self.shape[1], 1), interpolation=cv2.INTER_CUBIC)[0], np.float32)

    def fill(self, where: NDArray[np.bool_], haematoxylin: Any, eosin: Any, term: str | None = None) -> None:
        np.copyto(self.haematoxylin, haematoxylin, where=where, casting="unsafe")
        np.copyto(self.eosin, eosin, where=where, casting="unsafe")
        self.melanin[where] = 0
        self.mark(where, term)

    def mark(self, where: NDArray[np.bool_], term: str | None) -> None:
        self.mask[where] = BIOPSY_TERMS.index(term) + 1 if term else 0

    def cells(
        self, where: NDArray[np.bool_], spacing: float, radii: tuple[float, float], stain: float, *,
        angle: float = 0, spread: float = 180, halo: float = 0, jitter: float = 0.3,
    ) -> None:  # fmt: skip
        """Scatter nuclei over a jittered lattice. ``halo`` is the eosin of the cytoplasm round each."""
        y, x = np.mgrid[0 : self.height : spacing * 0.87, 0 : self.width : spacing]
        x[::2] += spacing / 2
        lattice = np.stack([y, x], -1).reshape(-1, 2)
        points = (lattice + self.rng.normal(0, jitter * spacing, lattice.shape)) * self.scale
        points = points[((points >= 0) & (points < self.shape)).all(axis=1)]
        points = points[where[tuple(points.astype(int).T)]]
        fine = 2**_SUBPIXEL_BITS
        sizes = self.rng.uniform(0.75, 1.25, (len(points), 2)) * radii * self.scale * fine
        angles = angle + self.rng.uniform(-spread, spread, len(points))
        stains = stain * self.rng.uniform(0.7, 1.25, len(points))
        for point, (long, short), turn, amount in zip(points * fine, sizes, angles, stains, strict=True):
            centre = int(point[1]), int(point[0])
            if halo:
                rim = (int(1.6 * long), int(1.6 * short))
                cv2.ellipse(self.eosin, centre, rim, turn, 0, 360, halo, -1, shift=_SUBPIXEL_BITS)
            axes = (int(long), int(short))
            cv2.ellipse(self.haematoxylin, centre, axes, turn, 0, 360, amount, -1, shift=_SUBPIXEL_BITS)

    def oval(self, y: float | Map, x: float, tall: float, wide: float) -> Map:
        """Distance from a centre, 1 on the oval's edge. A ``y`` for each column bends it along a layer."""
        return np.sqrt(((self.y - y) / tall) ** 2 + ((self.x - x) / wide) ** 2, dtype=np.float32)

    def places(self, count: int, stretch: Stretch) -> list[tuple[float, int]]:
        """Spread-out positions along a stretch, with their columns."""
        shares = (np.arange(count) + self.rng.uniform(0.3, 0.7, count)) / count
        return [(x, int(x * self.scale)) for x in map(stretch.at, shares.tolist())]

    def paste(self, other: "Canvas", where: NDArray[np.bool_], top: int, left: int) -> None:
        """Copy some pixels of a smaller canvas."""
        box = np.s_[top : top + other.shape[0], left : left + other.shape[1]]
        for plane in ("haematoxylin", "eosin", "melanin", "mask"):
            np.copyto(getattr(self, plane)[box], getattr(other, plane), where=where)

    def photograph(self) -> NDArray[np.uint8]:
        """Beer-Lambert, with this slide's own strength of each stain, the lens's blur and sensor noise."""
        grain = 1 + 0.16 * self.noise(1.1, 1.1)
        amounts = cv2.merge([self.haematoxylin * grain, self.eosin, self.melanin * grain])
        density = cv2.transform(amounts, -(_STAINS * self.rng.uniform(0.88, 1.12, (3, 1))).T)
        light = cv2.GaussianBlur(cv2.exp(np.minimum(density, 0)), (0, 0), max(0.55, 0.3 * self.scale))
        light = light + 0.006 * self.rng.standard_normal((*self.shape, 1), np.float32)
        return np.asarray(cv2.convertScaleAbs(light, alpha=self.rng.uniform(241, 249)), np.uint8)
