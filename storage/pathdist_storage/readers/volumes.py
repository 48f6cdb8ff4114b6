"""What a header says of a volume, in any format."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pathdist.errors import CaseError, SkippedCase
from pathdist_storage.readers.names import StructureName
from pathdist_storage.sources.source import OverLimitError

MAX_VOXELS = 600_000_000
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
NO_ORIENTATION = "no orientation: {}, so left cannot be told from right; export it again from the DICOM files"

# Axes that span less than this share of the volume that they would at right angles lie in one plane.
_FLATTEST = 0.3


class Segment(NamedTuple):
    """A structure that a label map's header names, and where its voxels are."""

    name: StructureName
    layer: int
    value: int


@dataclass(frozen=True)
class VolumeHeader:
    """A volume whose voxels are not read yet. ``affine`` maps an index to RAS+ millimetres.

    With several ``layers``, ``read`` gives them along a first axis. If a series was resampled, ``acquired``
    says where its own slices lie, as indices along the last axis. ``unquantised`` gives a scan's values back
    their own scale; a mask's are labels, and stay.
    """

    shape: tuple[int, ...]
    affine: NDArray[np.float64]
    read: Callable[[], NDArray[Any]]
    nifti: Any = None
    frame_of_reference: str = ""
    acquired: NDArray[np.float64] | None = None
    layers: int = 1
    segments: tuple[Segment, ...] = ()
    unquantised: Callable[[NDArray[Any]], NDArray[Any]] | None = None

    def __post_init__(self) -> None:
        if len(self.shape) != 3 or min(self.shape) < 1:
            raise self._not_a_volume()
        if self.layers * math.prod(self.shape) > MAX_VOXELS:
            raise OverLimitError(
                f"unsupported: {self._size()} voxels is over the limit of {MAX_VOXELS:,}; crop the scan"
            )
        axes = self.affine[:3, :3]
        lengths = np.linalg.norm(axes, axis=0)
        if not (np.isfinite(self.affine).all() and abs(np.linalg.det(axes)) > _FLATTEST * lengths.prod()):
            raise CaseError(
                f"no geometry: the voxel's edges, {np.round(axes.T, 3).tolist()} mm, do not span a volume"
            )

    def as_scan(self) -> "VolumeHeader":
        """Skip what only a mask may be: one slice thick, or in layers."""
        if min(self.shape) < 2 or self.layers > 1:
            raise self._not_a_volume()
        return self

    def _size(self) -> str:
        return " x ".join(map(str, (*self.shape, self.layers) if self.layers > 1 else self.shape))

    def _not_a_volume(self) -> SkippedCase:
        return SkippedCase(f"not a 3D volume: its shape is {self._size()}")
