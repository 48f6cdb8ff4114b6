"""Fit the method to a cohort: survey each training scan, then choose one grid, window and feature bank."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveInt
from scipy import ndimage

from pathdist.errors import CaseError, RefusedError, SkippedCase
from pathdist.organs.features import draw_probes
from pathdist.organs.geometry import Grid, Scan, paint, resample, widened, working_grid
from pathdist.organs.layout import Layout, Organs, fit_layout, mean_index, measure_organs
from pathdist.organs.settings import OrgansSettings
from pathdist.settings import Array, Checked, check_arguments, require

# Hounsfield units and the grey levels that they become: half of the range is spent on soft tissue.
_HOUNSFIELD, _GREY = (-1024, -200, 200, 1500), (0, 51, 179, 255)
BODY_GREY = 25
# No MRI, raw or standardised, goes this far below zero; fat in CT does.
_BELOW_ANY_MRI = -50
# Scanners store HU + 1024. A converter that omits the intercept, or applies it twice, shifts them so far.
_INTERCEPT = 1024
_FAT_TO_MUSCLE, _LUNG_TO_FAT = np.array([-150, 100]), (-850, -90)
# No CT has this share of its voxels as dense as hard bone, unless it also shows a little fat or lung.
_MUCH, _LITTLE = 0.03, 0.001
NOT_HOUNSFIELD = (
    "not Hounsfield units, unlike the other training scans: its values are offset or rescaled, or it is not "
    "CT; convert it again with its RescaleIntercept, or train a model for each kind of scan"
)
_MAX_ANISOTROPY = 2.0
_MAX_ORGANS = 255
LabelMap = Annotated[NDArray, Array("...", "iu", low=0)]
_REACH = {"volume": 30, "image": 64}
_RADIUS = {"volume": 3, "image": 7}
# How far a mirrored organ may lie from its partner, in that organ's widths, and differ in log size.
_MIRROR_SHIFT, _MIRROR_SIZE = 0.35, 0.5


@dataclass(frozen=True)
class Truth(Checked):
    """The organs that were drawn on one scan. `of` makes it from any label map.

    Parameters
    ----------
    labels
        Integers of the scan's ``shape``, with organs numbered from 1 and 0 elsewhere.
    contoured : (organs,)
        Which organs were drawn. Of the others nothing is known: any voxel labelled 0 may belong to them.

    Examples
    --------
    >>> truth = Truth.of(np.array([[0, 7], [7, 3]]), [7, 3, 9])
    >>> truth.labels.tolist(), truth.contoured.tolist()
    ([[0, 1], [1, 2]], [True, True, False])
    """

    labels: Annotated[NDArray[np.uint8], Array("...", "iu")]
    contoured: Annotated[NDArray[np.bool_], Array("organs", "b")]

    @classmethod
    @check_arguments
    def of(cls, mask: LabelMap, values: Sequence[PositiveInt], *, absent: str = "unknown") -> "Truth":
        """Number some of a label map's values from 1.

        Parameters
        ----------
        mask
            Integers of the scan's ``shape``, none below 0.
        values
            Each organ's value in the mask: at most 255, distinct and above 0. Other values become 0.
        absent
            What it means that the mask lacks a value: ``unknown``, the organ was not contoured, or
            ``background``, it is not there.

        Returns
        -------
        Truth
            With the organs in the order of ``values``.
        """
        if len(values) > _MAX_ORGANS:
            raise CaseError(
                f"mask: it has {len(values):,} values; a label map may have {_MAX_ORGANS} classes"
            )
        require(len(set(values)) == len(values), "Truth.of", "values", "be distinct", values)
        require(absent in ("unknown", "background"), "Truth.of", "absent", "be unknown or background", absent)
        numbers = np.zeros(max(int(mask.max()), *values, 0) + 1, np.uint8)
        numbers[list(values)] = np.arange(1, len(values) + 1)
        present = np.isin(values, values_in(mask))
        return cls(renumbered(mask, numbers), present | (absent == "background"))


@dataclass(frozen=True)
class Survey:
    """What planning needs of one training scan. Vectors are (z, y, x), in millimetres."""

    kind: str
    spacing: NDArray[np.float64]
    extent: NDArray[np.float64]
    midline: float
    contoured: NDArray[np.bool_]
    organs: Organs


@dataclass(frozen=True)
class Plan:
    """The choices that all steps share. Vectors are (z, y, x); lengths are in working voxels.

    ``kind`` is "ct" (Hounsfield units), "volume" (any other scale) or "image" (2D colour). ``mirror``
    gives each label's partner in a mirrored scan, or is None. ``organ_voxels`` are the median sizes,
    and ``organ_scans`` count the scans that contoured each organ.
    """

    settings: OrgansSettings
    kind: str
    scans: int
    spacing: NDArray[np.float64]
    radius: NDArray[np.int64]
    probes: NDArray[np.int32]
    mirror: NDArray[np.uint8] | None
    organ_voxels: NDArray[np.float64]
    organ_scans: NDArray[np.int64]
    layout: Layout

    @property
    def spatial(self) -> NDArray[np.bool_]:
        """Which axes have extent: all but the first in a 2D image."""
        return self.radius > 0

    @property
    def search(self) -> NDArray[np.int64]:
        return self.spatial * self.settings.vote.search

    def prepare(self, scan: Scan) -> tuple[NDArray[np.uint8], Grid]:
        """Return the (channels, z, y, x) grey levels of a scan on its working grid, and that grid."""
        if scan.is_volume == (self.kind == "image"):
            have, want = ("3D volume", "2D images") if scan.is_volume else ("2D image", "3D volumes")
            raise SkippedCase(f"this is a {have}, and the model is for {want}")
        source = scan.grid
        grid = working_grid(source, self.spacing)
        if self.kind == "image":
            grey = np.stack([resample(scan.upright(scan.values[..., c]), source, grid) for c in range(3)])
            return np.rint(grey).astype(np.uint8), grid
        values = resample(scan.upright(scan.values), source, grid)
        if self.kind == "ct":
            table = np.rint(np.interp(np.arange(_HOUNSFIELD[0], _HOUNSFIELD[-1] + 1), _HOUNSFIELD, _GREY))
            np.rint(np.clip(values, _HOUNSFIELD[0], _HOUNSFIELD[-1], out=values), out=values)
            return table.astype(np.uint8)[values.astype(np.int16) - _HOUNSFIELD[0]][None], grid
        low, high = np.percentile(_thinned(values), [1, 99])
        values = (values - np.float32(low)) * np.float32(255 / (high - low) if high > low else 0)
        return np.rint(values.clip(0, 255)).astype(np.uint8, order="C")[None], grid

    def views(
        self, scan: Scan, truth: Truth
    ) -> list[tuple[NDArray[np.uint8], NDArray[np.uint8], NDArray[np.bool_]]]:
        """Return the working image, labels and known labels (0 included), then the same mirrored."""
        image, grid = self.prepare(scan)
        upright, source = scan.upright(truth.labels), scan.grid
        margin = 2 * np.ceil(grid.spacing / source.spacing).astype(int)
        tight = enumerate(ndimage.find_objects(upright), 1)
        boxes = {label: widened(box, margin, upright.shape) for label, box in tight if box}
        masks = ((n, (upright[box] == n).view(np.uint8), source.cropped(box)) for n, box in boxes.items())
        labels = paint(masks, grid)
        known = np.append(True, truth.contoured)
        views = [(image, labels, known)]
        if self.mirror is not None:
            views.append((image[..., ::-1].copy(), self.mirror[labels[..., ::-1]], known[self.mirror]))
        return views


def values_in(mask: NDArray) -> list[int]:
    """Return the values above 0 that a label map holds, in rising order."""
    flat = mask.ravel(order="K")
    return np.unique(flat[flat != 0]).tolist()


def renumbered(labels: NDArray, table: NDArray) -> NDArray:
    """Return ``table[labels]``, for a table that keeps 0, visiting only the labelled voxels."""
    order = np.argsort(np.abs(labels.strides))[::-1]
    stored = labels.transpose(order)
    result, labelled = np.zeros(stored.shape, table.dtype), stored != 0
    result[labelled] = table[stored[labelled]]
    return result.transpose(np.argsort(order))


def kind_of(scan: Scan) -> str:
    """Tell CT by its values, since NIfTI and NRRD do not name the modality."""
    if not scan.is_volume:
        return "image"
    values = _thinned(scan.upright(scan.values))
    return "ct" if np.percentile(values, 0.5) < _BELOW_ANY_MRI and not _is_shifted(values) else "volume"


def not_ct_among_ct(kinds: Mapping[int, str]) -> list[int]:
    """Return the numbers of the volumes that are not in Hounsfield units, if at least as many are."""
    others = [number for number, kind in kinds.items() if kind == "volume"]
    return others if list(kinds.values()).count("ct") >= len(others) else []


def survey(scan: Scan, truth: Truth) -> Survey:
    """Measure one training scan and its organs."""
    if truth.labels.shape != scan.shape:
        raise CaseError(f"the mask has shape {truth.labels.shape} and the scan {scan.shape}")
    grid, kind = scan.grid, kind_of(scan)
    middle = (np.array(grid.shape) - 1) / 2
    if kind == "ct":
        body = scan.upright(scan.values)[::2, ::2, ::2] > np.interp(BODY_GREY, _GREY, _HOUNSFIELD)
        if body.any():
            middle = 2 * mean_index(body)
    organs = measure_organs(scan.upright(truth.labels), grid, len(truth.contoured))
    midline = float(grid.to_patient(middle)[0])
    return Survey(kind, grid.spacing, grid.spacing * grid.shape, midline, truth.contoured, organs)


def make_plan(surveys: Sequence[Survey], settings: OrgansSettings, rng: np.random.Generator) -> Plan:
    """Choose the working grid, patch, features and mirroring from the surveys of all training scans."""
    kinds = {one.kind for one in surveys}
    if "image" in kinds and len(kinds) > 1:
        raise RefusedError("the training cases mix 2D images and 3D volumes; train one model for each")
    # Percentiles suit any scale, so they serve a cohort in which a few scans look like CT.
    kind = kinds.pop() if len(kinds) == 1 else "volume"
    shape = "image" if kind == "image" else "volume"
    spatial = np.array([kind != "image", True, True])
    sizes = np.array([one.organs.sizes for one in surveys])
    if missing := np.flatnonzero(~(sizes > 0).any(axis=0)).tolist():
        raise RefusedError(f"no training mask holds organ number {', '.join(str(n + 1) for n in missing)}")
    size = np.nanmedian(np.where(sizes > 0, sizes, np.nan), axis=0)
    spacing = _spacing(surveys, size.min(), spatial, settings)
    reach = np.minimum(np.median([one.extent for one in surveys], axis=0) / spacing / 2, _REACH[shape])
    contoured = np.array([one.contoured for one in surveys])
    channels = range(3 if kind == "image" else 1)
    return Plan(
        settings=settings,
        kind=kind,
        scans=len(surveys),
        spacing=spacing,
        radius=spatial * (settings.patches.radius or _RADIUS[shape]),
        probes=draw_probes(settings.patches.features, channels, np.ceil(reach) * spatial, rng),
        mirror=_mirror(surveys, size) if settings.patches.mirror else None,
        organ_voxels=size / spacing.prod(),
        organ_scans=contoured.sum(axis=0),
        layout=fit_layout([one.organs for one in surveys], contoured),
    )


def _spacing(
    surveys: Sequence[Survey], smallest_organ: float, spatial: NDArray[np.bool_], settings: OrgansSettings
) -> NDArray[np.float64]:
    """Start from the median spacing and coarsen the finest axes until organs and scans are small enough."""
    if settings.grid.spacing_mm:
        return np.where(spatial, settings.grid.spacing_mm, 1.0)
    spacing = np.median([one.spacing for one in surveys], axis=0)
    scan_size = np.median([one.extent.prod() for one in surveys])
    voxel = max(smallest_organ / settings.grid.organ_voxels, scan_size / settings.grid.scan_voxels)
    finest = spacing[spatial].min()
    while True:
        trial = np.where(spatial, np.clip(spacing, finest, _MAX_ANISOTROPY * finest), 1.0)
        if trial.prod() >= voxel:
            return trial
        finest *= 1.05


def _mirror(surveys: Sequence[Survey], size: NDArray[np.float64]) -> NDArray[np.uint8] | None:
    """Pair each organ with the one that lies where its mirror image does: itself, if on the midline."""
    centres = np.array([one.organs.centres - [0, 0, one.midline] for one in surveys])
    widths = np.nanmedian([one.organs.extents for one in surveys], axis=0)
    gaps = np.ma.masked_invalid(centres[:, :, None] * [1, 1, -1] - centres[:, None])
    shift = np.abs(np.ma.median(gaps, axis=0) / widths).max(axis=2).filled(np.inf)
    shift[np.abs(np.log(size / size[:, None])) > _MIRROR_SIZE] = np.inf
    partner = shift.argmin(axis=1)
    if shift.min(axis=1).max() > _MIRROR_SHIFT or (partner[partner] != np.arange(len(size))).any():
        return None
    return np.append(0, partner + 1).astype(np.uint8)


def _is_shifted(values: NDArray) -> bool:
    """Tell a CT that is off by the intercept, though it, or its padding, goes far below zero."""

    def share(low: float, high: float) -> float:
        return float(((low <= values) & (values < high)).mean())

    too_high = share(*_FAT_TO_MUSCLE + _INTERCEPT) > _MUCH and share(*_LUNG_TO_FAT) < _LITTLE
    # Shifted down, fat lies below air, and only hard bone is left where soft tissue should be.
    fat_below_air = share(_FAT_TO_MUSCLE[0] - _INTERCEPT, _BELOW_ANY_MRI - _INTERCEPT)
    return too_high or share(*_FAT_TO_MUSCLE) < min(fat_below_air, _MUCH)


def _thinned(values: NDArray) -> NDArray:
    step = max(1, round((values.size / 200_000) ** (1 / 3)))
    return values[::step, ::step, ::step]
