"""Scans, grids, and resampling between them.

Patient space is RAS+ in millimetres, as in NIfTI. Working arrays are (z, y, x): superior, anterior, right.
A 2D image is a volume of one slice, (1, rows, columns), measured in pixels.
"""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

from pathdist.errors import CaseError
from pathdist.settings import Array, Checked, require

Box = tuple[slice, ...]

_ZYX = np.eye(4)[[2, 1, 0, 3]]
# A scan this close to the working spacing keeps its own voxels: interpolating would only blur them.
_SAME_SPACING = 0.03
_SAME_VOXEL = 1e-3
_MAX_WORKING_VOXELS = 300_000_000


@dataclass(frozen=True)
class Grid:
    """Voxel centres: ``affine`` (4, 4) maps an index of an array of ``shape`` to patient space."""

    shape: tuple[int, ...]
    affine: NDArray[np.float64]

    @property
    def spacing(self) -> NDArray[np.float64]:
        """The distance between voxels along each array axis."""
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def voxel_size(self) -> float:
        """One voxel's volume in cubic millimetres, shear included."""
        return float(abs(np.linalg.det(self.affine[:3, :3])))

    def to_patient(self, indices: ArrayLike) -> NDArray[np.float64]:
        """Map (..., 3) indices to patient space."""
        return np.asarray(indices) @ self.affine[:3, :3].T + self.affine[:3, 3]

    def corners(self, margin: float = 0) -> NDArray[np.float64]:
        """The (8, 3) corners in patient space, ``margin`` voxels beyond the outermost centres."""
        return self.to_patient(list(itertools.product(*((-margin, n - 1 + margin) for n in self.shape))))

    def cropped(self, box: Box) -> "Grid":
        """The grid of ``array[box]``."""
        affine = self.affine.copy()
        affine[:3, 3] = self.to_patient([side.start for side in box])
        return Grid(tuple(side.stop - side.start for side in box), affine)

    def cuts(self, box: Box) -> bool:
        """Tell whether a box touches a face of the grid; a 2D image has no top or bottom face."""
        return any(n > 1 and (s.start <= 0 or s.stop >= n) for s, n in zip(box, self.shape, strict=True))


@dataclass(frozen=True)
class Scan(Checked):
    """A volume with its place in the patient, or a 2D colour image.

    Parameters
    ----------
    values : (i, j, k) or (rows, columns, 3)
        Finite numbers: Hounsfield units for CT, any scale for another volume, and 0 to 255 for an image.
    affine : (4, 4)
        Maps (i, j, k, 1) to (right, anterior, superior, 1) in mm, as in NIfTI. None for an image.

    Attributes
    ----------
    shape
        The shape of a label map on this scan.
    is_volume
        Whether it has an affine.

    Examples
    --------
    >>> Scan(np.zeros((64, 64, 20)), np.diag([0.8, 0.8, 2.5, 1])).shape
    (64, 64, 20)
    >>> Scan(np.zeros((48, 64, 3), np.uint8)).shape
    (48, 64)
    """

    values: Annotated[NDArray[Any], Array("...")]
    affine: Annotated[NDArray[np.float64] | None, Array("4, 4")] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.affine is not None:
            require(np.linalg.det(self.affine), "Scan", "affine", "be invertible", self.affine.tolist())
        if self.values.ndim != 3 or 0 in self.shape or not (self.is_volume or self.values.shape[2] == 3):
            raise CaseError(
                "a scan is a 3D array with an affine, or a (rows, columns, 3) image without one; "
                f"got shape {self.values.shape}"
            )

    @property
    def is_volume(self) -> bool:
        return self.affine is not None

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of a label map on this scan."""
        return self.values.shape if self.is_volume else self.values.shape[:2]

    @property
    def grid(self) -> Grid:
        """The grid of ``upright`` arrays."""
        if self.affine is None:
            return Grid((1, *self.shape), _ZYX)
        order, flipped = self._orientation()
        affine = self.affine[:, [*order, 3]].astype(np.float64)
        shape = tuple(self.shape[axis] for axis in order)
        for axis in np.flatnonzero(flipped):
            affine[:, 3] += affine[:, axis] * (shape[axis] - 1)
            affine[:, axis] *= -1
        return Grid(shape, affine)

    def upright(self, array: NDArray[Any]) -> NDArray[Any]:
        """View an array of ``shape`` with its axes turned and flipped to lie nearest to (z, y, x).

        :meta private:
        """
        if self.affine is None:
            return array[None]
        order, flipped = self._orientation()
        return np.flip(array.transpose(order), tuple(np.flatnonzero(flipped)))

    def as_stored(self, upright: NDArray[Any]) -> NDArray[Any]:
        """Undo ``upright``.

        :meta private:
        """
        if self.affine is None:
            return upright[0]
        order, flipped = self._orientation()
        return np.flip(upright, tuple(np.flatnonzero(flipped))).transpose(np.argsort(order))

    def _orientation(self) -> tuple[tuple[int, ...], NDArray[np.bool_]]:
        # nibabel's io_orientation adds 0.2 s of import, and orders the axes of some oblique scans otherwise.
        assert self.affine is not None
        axes = self.affine[2::-1, :3] / np.linalg.norm(self.affine[:3, :3], axis=0)
        order = max(itertools.permutations(range(3)), key=lambda order: np.abs(axes[range(3), order]).sum())
        return order, axes[range(3), order] < 0


def working_grid(grid: Grid, spacing: NDArray[np.float64]) -> Grid:
    """Return the grid along the patient's axes, of (z, y, x) ``spacing``, that covers an upright grid."""
    steps = np.where(np.abs(grid.spacing / spacing - 1) < _SAME_SPACING, grid.spacing, spacing)
    corners = grid.corners()[:, ::-1]
    low, high = corners.min(axis=0), corners.max(axis=0)
    shape = np.round((high - low) / steps) + 1
    if shape.prod() > _MAX_WORKING_VOXELS:
        spans = " x ".join(f"{span:.0f}" for span in (high - low)[::-1])
        raise CaseError(
            f"the scan spans {spans} mm, which is {shape.prod():.2g} voxels at the model's spacing, over the "
            f"limit of {_MAX_WORKING_VOXELS:.0e}; check its spacing, or crop it"
        )
    affine = _ZYX @ np.diag([*steps, 1])
    affine[:3, 3] = ((low + high - (shape - 1) * steps) / 2)[::-1]
    return Grid(tuple(int(n) for n in shape), affine)


def resample(values: NDArray[Any], source: Grid, target: Grid) -> NDArray[np.float32]:
    """Interpolate linearly, after averaging the voxels that one target voxel spans. Edges continue."""
    mapping = np.linalg.solve(source.affine, target.affine)
    for axis, factor in enumerate((np.linalg.norm(mapping[:3, :3], axis=1) + 0.25).astype(int)):
        if min(factor, values.shape[axis]) > 1:
            values = _block_means(values, axis, factor)
            mapping[axis, 3] -= (factor - 1) / 2
            mapping[axis] /= factor
    matrix, offset = mapping[:3, :3], mapping[:3, 3]
    if (np.abs(matrix - np.diag(matrix.diagonal())) @ target.shape).max() > _SAME_VOXEL:
        return ndimage.affine_transform(values, matrix, offset, target.shape, np.float32, 1, "nearest")
    for axis in np.argsort(np.divide(target.shape, values.shape), kind="stable"):
        values = _interpolate(values, axis, offset[axis] + matrix[axis, axis] * np.arange(target.shape[axis]))
    return values


def paint(organs: Iterable[tuple[int, NDArray[Any], Grid]], target: Grid) -> NDArray[np.uint8]:
    """Label each voxel of ``target`` with the likeliest organ, where the background is less likely.

    Each organ is a label, probabilities, and their grid. Memory follows the organs' boxes, not the target.
    """
    to_index = np.linalg.inv(target.affine)
    boxed = []
    for label, probability, grid in organs:
        corners = grid.corners(0.5) @ to_index[:3, :3].T + to_index[:3, 3]
        box = clipped(np.ceil(corners.min(axis=0)), np.floor(corners.max(axis=0)) + 1, target.shape)
        if all(side.stop > side.start for side in box):
            boxed.append((label, probability, grid, box))
    labels = np.zeros(target.shape, np.uint8)
    best, total = np.zeros_like(labels), np.zeros_like(labels)
    for label, probability, grid, box in boxed:
        for slab in _slabs(box):
            share = np.rint(255 * resample(probability, grid, target.cropped(slab))).astype(np.uint8)
            labels[slab][share > best[slab]] = label
            np.maximum(best[slab], share, out=best[slab])
            total[slab] += np.minimum(share, 255 - total[slab])
    for *_, box in boxed:
        labels[box] *= best[box] > 255 - total[box]
    return labels


def clipped(start: ArrayLike, stop: ArrayLike, shape: Sequence[int]) -> Box:
    """The box from ``start`` to ``stop``, cut to an array of ``shape``."""
    ends = np.clip([start, stop], 0, shape)
    return tuple(slice(int(low), int(high)) for low, high in ends.T)


def widened(box: Box, margin: NDArray[np.int64], shape: Sequence[int]) -> Box:
    """The box with ``margin`` more voxels on every side, as far as the array goes."""
    return clipped(origin(box) - margin, np.add([side.stop for side in box], margin), shape)


def origin(box: Box) -> NDArray[np.int64]:
    """The index of a box's first voxel."""
    return np.array([side.start for side in box])


def _slabs(box: Box, voxels: int = 8_000_000) -> list[Box]:
    depth, rows, columns = box
    step = max(1, voxels // ((rows.stop - rows.start) * (columns.stop - columns.start)))
    firsts = range(depth.start, depth.stop, step)
    return [(slice(z, min(z + step, depth.stop)), rows, columns) for z in firsts]


def _block_means(values: NDArray[Any], axis: int, factor: int) -> NDArray[np.float32]:
    lines = np.moveaxis(values, axis, 0)
    sums = lines[::factor].astype(np.float32)
    for first in range(1, factor):
        every = lines[first::factor]
        sums[: len(every)] += every
        sums[len(every) :] += lines[-1]
    sums /= factor
    return np.moveaxis(sums, 0, axis)


def _interpolate(values: NDArray[Any], axis: int, places: NDArray[np.float64]) -> NDArray[np.float32]:
    # Rounded, so that the noise of a header's floats changes no voxel.
    places = np.clip(np.round(places * 512) / 512, 0, values.shape[axis] - 1)
    below = places.astype(np.intp)
    low = values.take(below, axis).astype(np.float32, copy=False)
    if (places != below).any():
        step = values.take(np.ceil(places).astype(np.intp), axis).astype(np.float32, copy=False)
        step -= low
        step *= np.expand_dims((places - below).astype(np.float32), tuple({0, 1, 2} - {axis}))
        low += step
    return low
