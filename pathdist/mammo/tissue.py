"""From a mammogram to its breast, cropped and on a detector's own pixel grid."""

from dataclasses import dataclass, replace
from typing import Annotated, Any

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveFloat

from pathdist.errors import CaseError, SkippedCase
from pathdist.mammo.marks import Floats, mm_to_pixels, pixels_to_mm
from pathdist.mammo.settings import COARSEST_RATIO, FINEST_RATIO
from pathdist.settings import Array, Checked

Image = NDArray[Any]
"""(rows, columns) float32."""

SAME_SPACING = 1.1
SMALLEST_MM = 8.0
LARGEST_BREAST_CM2 = 720.0  # the whole of a 24 x 30 cm detector
NEGATIVE = "the background is brighter than the breast; is the image a negative?"

_MASK_PIXEL_MM = 0.8
_OPENING_MM = 4.0
_MARGIN_PIXELS = 32


@dataclass(frozen=True)
class Mammogram(Checked):
    """A mammogram's pixels, with their size.

    Parameters
    ----------
    pixels : (rows, columns)
        Finite grey levels on any scale, in which calcifications are bright.
    pixel_mm
        A pixel's (width, height) in the plane of the breast.
    breast : (down, across)
        True on the breast, over the whole image at any resolution. By default it is found.

    Attributes
    ----------
    size_mm : (2,)
        The image's (width, height).

    Examples
    --------
    >>> Mammogram(np.zeros((1000, 700)), (0.1, 0.1)).size_mm.round().tolist()
    [70.0, 100.0]
    """

    pixels: Annotated[Image, Array("rows, columns")]
    pixel_mm: tuple[PositiveFloat, PositiveFloat]
    breast: Annotated[NDArray[np.bool_] | None, Array("down, across", "b")] = None

    @property
    def size_mm(self) -> Floats:
        """The image's (width, height)."""
        return np.multiply(self.pixels.shape[::-1], self.pixel_mm)


@dataclass(frozen=True)
class Tissue:
    """The bounding box of the breast. Its pixels are square, but for rounding."""

    pixels: Image
    breast: NDArray[np.bool_]
    pixel_mm: Floats
    corner_mm: Floats
    """Where the box starts in the mammogram."""
    warning: str = ""
    """Why the image does not look like a mammogram, if it does not."""

    @property
    def spacing_mm(self) -> float:
        return float(self.pixel_mm.mean())

    @property
    def area_cm2(self) -> float:
        return float(np.count_nonzero(self.breast) * self.pixel_mm.prod() / 100)

    def to_mm(self, xy: NDArray) -> Floats:
        return pixels_to_mm(xy, self.pixel_mm) + self.corner_mm

    def to_pixels(self, xy_mm: Floats) -> Floats:
        return mm_to_pixels(xy_mm - self.corner_mm, self.pixel_mm)


def check_spacing(pixel_mm: tuple[float, float], spacing_mm: float) -> None:
    """Refuse pixels that are too far in size from a detector's ``spacing_mm`` to be resampled to it."""
    finest, coarsest = spacing_mm / FINEST_RATIO, spacing_mm * COARSEST_RATIO
    for size in pixel_mm:
        if not finest <= size <= coarsest * (1 + 1e-9):
            raise CaseError(
                f"wrong pixel size: {size:.4g} mm, and a model for {spacing_mm:.4g} mm takes {finest:.4g} to "
                f"{coarsest:.4g} mm; correct spacing_mm in the manifest, or train a model on such images"
            )


def find_tissue(mammogram: Mammogram, spacing_mm: float) -> Tissue:
    """Resample to about ``spacing_mm``, find the breast unless it is given, and crop to it."""
    check_spacing(mammogram.pixel_mm, spacing_mm)
    size_mm = mammogram.size_mm
    if size_mm.min() < SMALLEST_MM:
        raise SkippedCase(f"too small for a mammogram: {size_mm[0]:.1f} x {size_mm[1]:.1f} mm")
    pixels = np.asarray(mammogram.pixels, np.float32)
    width, height = mammogram.pixel_mm
    if abs(width / height - 1) > 0.02 or abs(np.log(width / spacing_mm)) > np.log(SAME_SPACING):
        pixels = resize(pixels, size_mm / spacing_mm)
    small = resize(pixels, size_mm / _MASK_PIXEL_MM)
    found = find_breast(small)
    share = (found if mammogram.breast is None else mammogram.breast).astype(np.uint8)
    breast = cv2.resize(share * 255, pixels.shape[::-1], interpolation=cv2.INTER_LINEAR) > 127
    left, top, across, down = cv2.boundingRect(breast.view(np.uint8))
    if not across or np.ptp(pixels) == 0:
        raise SkippedCase("no breast: the image or its mask is blank")
    x, y = max(left - _MARGIN_PIXELS, 0), max(top - _MARGIN_PIXELS, 0)
    box = np.s_[y : top + down + _MARGIN_PIXELS, x : left + across + _MARGIN_PIXELS]
    pixel_mm = size_mm / pixels.shape[::-1]
    tissue = Tissue(np.ascontiguousarray(pixels[box]), breast[box].copy(), pixel_mm, pixel_mm * (x, y))
    if _shows_bright_air(small, found):
        return replace(tissue, warning=NEGATIVE)
    if tissue.area_cm2 > LARGEST_BREAST_CM2:
        warning = f"the breast measures {tissue.area_cm2:.0f} cm2; is the pixel size right?"
        return replace(tissue, warning=warning)
    return tissue


def as_positive(mammogram: Mammogram) -> Mammogram:
    """Return the mammogram with its grey levels reversed if it is a negative, and otherwise as it is."""
    pixels = np.asarray(mammogram.pixels, np.float32)
    small = resize(pixels, mammogram.size_mm / _MASK_PIXEL_MM)
    is_negative = _shows_bright_air(small, find_breast(small))
    return replace(mammogram, pixels=pixels.max() - pixels) if is_negative else mammogram


def _shows_bright_air(small: Image, breast: NDArray[np.bool_]) -> bool:
    return bool(breast.all() and not find_breast(-small).all())


def find_breast(small: Image) -> NDArray[np.bool_]:
    """Return the breast in an image of 0.8 mm pixels: all of it, if it shows no air.

    Air is dark and flat. Film labels and strips are left out as thin or small.
    """
    low, high = np.percentile(small, [2, 98])
    bright = small > (2 * low + high) / 3
    if not bright.any():
        bright = small > low
    if not bright.any():
        return np.ones(small.shape, bool)
    roughness = cv2.blur(cv2.morphologyEx(small, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)), (5, 5))
    air = ~bright & (roughness <= 0.15 * np.median(roughness[bright]))
    if air.mean() < 0.04:
        return np.ones(small.shape, bool)
    level, typical = np.percentile(small[air], 85), np.median(small[bright])
    if level > (min(low, 0) + typical) / 2:  # smooth fat
        return np.ones(small.shape, bool)
    solid = (small > level + 0.04 * (typical - level)).astype(np.uint8)
    width = 2 * round(_OPENING_MM / _MASK_PIXEL_MM) + 1
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (width, width))
    solid = cv2.morphologyEx(solid, cv2.MORPH_OPEN, disc)
    outlines, _ = cv2.findContours(solid, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    areas = [cv2.contourArea(outline) for outline in outlines]
    # A cleavage view shows two breasts.
    large = [outline for outline, area in zip(outlines, areas, strict=True) if area >= max(areas) / 3]
    return cv2.drawContours(np.zeros_like(solid), large, -1, (1,), cv2.FILLED) > 0


def resize(image: Image, size: NDArray) -> Image:
    """Resample to about (width, height) pixels: by area when shrinking, else by cubic interpolation."""
    width, height = np.maximum(np.rint(size), 1).astype(int).tolist()
    method = cv2.INTER_AREA if width * height < image.size else cv2.INTER_CUBIC
    return np.asarray(cv2.resize(image, (width, height), interpolation=method), np.float32)


def windows_at(image: Image, xy: NDArray[np.intp], width: int) -> Image:
    """Return (positions, width, width) windows centred on pixels (x, y), mirrored at the image's edge."""
    padded = np.pad(image, width // 2, mode="reflect")
    return np.lib.stride_tricks.sliding_window_view(padded, (width, width))[xy[:, 1], xy[:, 0]]


def peaks(scores: Image, allowed: NDArray[np.bool_], radius: int) -> NDArray[np.intp]:
    """Return (peaks, 2) pixels (x, y) that no pixel within ``radius`` beats, in raster order.

    Of tied pixels within that radius only the first is a peak.
    """
    width = 2 * radius + 1
    near = np.ones((width, width), np.uint8)
    earlier = (np.arange(width**2) < width**2 // 2).reshape(width, width).astype(np.uint8)
    found = allowed & (scores >= cv2.dilate(scores, near)) & (scores > cv2.dilate(scores, earlier))
    return np.column_stack(np.divmod(np.flatnonzero(found), scores.shape[1])[::-1])
