"""Blur, pen marks and folds, which can hide a finding or pass for one."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from pathdist.biopsy.pixels import Image, resample_labels, resize
from pathdist.biopsy.tissue import BLACK

Floats = NDArray[np.floating]

FAULTS = ("blur", "pen", "fold")
MEASURES = ("sharpness", "ink", "density", "stain", "tissue")
WINDOW = 384  # pixels: a larger image's sharpness is judged in three windows of this side
CELLS = 40  # across a field
GAPS = 11  # thumbnail pixels within which a single layer of tissue lets light through somewhere
INKED_SHARE, FOLDED_SHARE = 0.06, 0.1
INK, FOLD = 0.65, 0.75  # optical densities below which nothing is ink, or a fold
PLAIN_INK = 1.0
BLACK_INK = 45  # no channel is brighter
WIDEST_STROKE = 5  # fields
LEAST_TISSUE = 0.1
USUAL_SHARE = 0.995
_DENSITY = -np.log((np.arange(256) + 8) / 263).astype(np.float32)


def measure_quality(rgb: Image, thumbnail: Image, tissue: NDArray[np.bool_]) -> NDArray[np.float32]:
    """Return a field's `MEASURES`.

    Ink and a second layer of tissue both close the gaps between cells, so both are sought in the lightest
    pixels: ink in red, which H&E lets through, and folds in green. Last is the share that is plainly tissue.
    """
    lightest = resize(np.asarray(cv2.dilate(thumbnail, _brush(GAPS))), CELLS, CELLS)
    is_black = lightest.max(axis=2) <= BLACK
    if is_black[:: CELLS - 1, :: CELLS - 1].sum() > 1:  # a microscope's frame, which fills corners
        lightest[cv2.dilate(is_black.view(np.uint8), _brush(3)) > 0] = 255
    red, green = _DENSITY.take(lightest[..., 0]), _DENSITY.take(lightest[..., 1])
    inked = cv2.dilate((red > INK).view(np.uint8), _brush(5)) > 0
    share = (resample_labels(tissue, inked.shape) & ~inked).mean()
    stain = _reached(_DENSITY.take(resample_labels(thumbnail[..., 1], inked.shape)), FOLDED_SHARE)
    densities = _reached(red, INKED_SHARE), _reached(green, FOLDED_SHARE), stain
    return np.array([_sharpness(rgb, tissue), *densities, share], np.float32)


def _reached(values: Floats, share: float) -> float:
    rank = int((1 - share) * values.size)
    return float(np.partition(values, rank, axis=None)[rank])


def _sharpness(rgb: Image, tissue: NDArray[np.bool_]) -> float:
    """Compare detail of 2 pixels with that of 8: neither the stain's strength nor JPEG's noise moves that."""
    windows = [rgb]
    down, across = (-(-side // WINDOW) for side in rgb.shape[:2])
    if down * across > 1:
        shares = cv2.resize(tissue.astype(np.float32), (across, down), interpolation=cv2.INTER_AREA)
        full = np.argwhere(shares >= shares.max() / 2)
        height, width = rgb.shape[0] // down, rgb.shape[1] // across
        corners = full[np.unique(np.array([1, 3, 5]) * len(full) // 6)] * (height, width)
        windows = [rgb[top : top + height, left : left + width] for top, left in corners]
    detail = np.zeros(2)
    for window in windows:
        fine = cv2.pyrDown(cv2.extractChannel(window, 1))
        scales = fine, cv2.pyrDown(cv2.pyrDown(fine))
        detail += [cv2.meanStdDev(cv2.Laplacian(scale, cv2.CV_16S))[1].item() for scale in scales]
    return float(detail[0] / max(detail[1], 1e-3))


@dataclass(frozen=True)
class QualityLimits:
    """The least sharpness and stain, and the most ink and density, that a model is trusted with.

    The defaults are for a model that did not measure its training images, and so cannot judge blur.
    """

    sharpness: float = 0.0
    ink: float = 0.8
    density: float = 1.2
    least_stain: float = 0.0

    @classmethod
    def fit(cls, fields: Floats, copies: Floats) -> "QualityLimits":
        """Both are (fields, `MEASURES`). The medians keep faulty training fields from passing as usual."""
        sharpness, ink, density, stain, _ = np.median(fields, axis=0).tolist()
        _, most_ink, most_density, *_ = np.quantile(fields, USUAL_SHARE, axis=0).tolist()
        least_sharpness = np.quantile(np.concatenate([fields, copies])[:, 0], 1 - USUAL_SHARE).item()
        least_stain = np.quantile(fields[:, MEASURES.index("stain")], 1 - USUAL_SHARE).item()
        return cls(
            max(min(0.95 * least_sharpness, 0.6 * sharpness), 0.35 * sharpness),
            max(min(1.1 * most_ink, 2.3 * ink), INK),
            max(min(1.1 * most_density, 1.9 * density), FOLD),
            min(0.85 * least_stain, stain / 3),  # no copy is paler than a third of its original
        )

    def is_faint(self, quality: Floats) -> bool:
        """Tell whether even the densest of a case's fields is paler than any that the model has seen."""
        return bool(quality[:, MEASURES.index("stain")].max() < self.least_stain)

    def faults(self, quality: Floats) -> NDArray[np.bool_]:
        """Return (fields, `FAULTS`)."""
        sharpness, ink, density, *_ = quality.T
        # Each is named once, though blur also closes the gaps between cells, and ink is smooth and dense.
        blur = (sharpness < self.sharpness) & (ink <= max(self.ink, PLAIN_INK))
        pen = (ink > self.ink) & ~blur
        return np.column_stack([blur, pen, (density > self.density) & ~blur & ~pen])


def usable_fields(faults: NDArray[np.bool_], quality: Floats) -> NDArray[np.bool_]:
    """Leave a case's faulty fields out. If most of its tissue is faulty, only bare ink goes."""
    sound, tissue = np.count_nonzero(faults, axis=1) == 0, quality[:, -1]
    if sound.any() and 2 * tissue[sound].sum() >= tissue.sum():
        return sound
    return fields_with_tissue(faults, quality)


def fields_with_tissue(faults: NDArray[np.bool_], quality: Floats) -> NDArray[np.bool_]:
    has_tissue = (np.count_nonzero(faults, axis=1) == 0) | (quality[:, -1] >= LEAST_TISSUE)
    return has_tissue if has_tissue.any() else np.ones(len(faults), np.bool_)


def tissue_under_ink(overview: Image, boxes: Floats, is_inked: NDArray[np.bool_], tissue: Floats) -> float:
    """Return, in fields, the area of ink that touches tissue or has it on both sides, unlike a ring on glass.

    ``boxes`` are the fields in the overview's pixels. Black ink is found there: its fields pass for blank.
    """
    stained, inked = np.zeros((2, *overview.shape[:2]), np.uint8)
    for box, has_ink, share in zip(np.rint(boxes).astype(int).tolist(), is_inked, tissue, strict=True):
        left, top, right, bottom = box
        window = np.s_[top : max(bottom, top + 1), left : max(right, left + 1)]
        inked[window] |= has_ink and share < LEAST_TISSUE
        stained[window] |= share >= LEAST_TISSUE
    black = cv2.morphologyEx((overview.max(axis=2) <= BLACK_INK).view(np.uint8), cv2.MORPH_OPEN, _brush(3))
    height, width = (boxes[0, 2:] - boxes[0, :2])[::-1]
    field = round(max(height, width))
    margin = WIDEST_STROKE * field
    padded = np.pad(np.where(black, 0, stained), margin)
    between = cv2.morphologyEx(padded, cv2.MORPH_CLOSE, _brush(margin | 1))
    near = np.logical_or(between, cv2.dilate(padded, _brush(field | 1)))[margin:, margin:]
    return float(np.logical_or(inked, black)[near[: len(inked), : inked.shape[1]]].sum() / (height * width))


def _brush(side: int) -> NDArray[np.uint8]:
    return np.ones((side, side), np.uint8)
