"""Whole slides, through OpenSlide. Memory depends on what is asked for, never on the slide's size."""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pathdist.errors import CaseError
from pathdist_storage.readers import pictures
from pathdist_storage.sources import locations

VERSION = 1
SUFFIXES = (".svs", ".ndpi", ".scn", ".mrxs", ".vms", ".vmu", ".bif", ".svslide", ".czi")
SHARED_SUFFIXES = (".tif", ".tiff")  # a slide or an ordinary picture

_BLOCK = 2048  # the side of the most pixels read at once
_PLAUSIBLE_MPP = (0.02, 20)  # a TIFF's stock 72 or 300 dots an inch is no measurement


def companions(location: str) -> tuple[str, ...]:
    """Return the other files of a MIRAX or Hamamatsu VMS slide, which hold its pixels."""
    stem, _, suffix = location.rpartition(".")
    if suffix.lower() == "mrxs" and locations.is_folder(stem):
        return tuple(f"{stem}/{name}" for name in locations.list_files(stem))
    if suffix.lower() in ("vms", "vmu") and locations.is_folder(folder := location.rpartition("/")[0]):
        files = (f"{folder}/{name}" for name in locations.list_files(folder))
        return tuple(file for file in files if file.startswith(stem) and file != location)
    return ()


def is_slide(path: Path) -> bool:
    """Tell a slide from a picture. A plain TIFF is a slide if it is a pyramid, or too large for a picture."""
    import openslide

    if path.suffix.lower() not in SHARED_SUFFIXES:
        return path.suffix.lower() in SUFFIXES
    vendor = openslide.OpenSlide.detect_format(path)
    if vendor != "generic-tiff":
        return vendor is not None
    try:
        with openslide.OpenSlide(path) as slide:
            return slide.level_count > 1 or math.prod(slide.dimensions) > pictures.MAX_PIXELS
    except openslide.OpenSlideError:  # the picture reader knows more compressions, or says what is wrong
        return False


class Slide:
    """Coordinates are full-resolution pixels from the top left of the scanned area.

    ``size`` is (height, width), and ``mpp`` the microns per pixel along each, or NaN.
    """

    def __init__(self, opened: Any) -> None:
        self._opened = opened

        def number(name: str, default: float) -> float:
            return float(opened.properties.get(f"openslide.{name}", default))

        width, height = opened.dimensions
        self._origin = int(number("bounds-y", 0)), int(number("bounds-x", 0))
        self.size = int(number("bounds-height", height)), int(number("bounds-width", width))
        mpp = number("mpp-y", math.nan), number("mpp-x", math.nan)
        plausible = all(_PLAUSIBLE_MPP[0] <= value <= _PLAUSIBLE_MPP[1] for value in mpp)
        self.mpp = mpp if plausible else (math.nan, math.nan)

    def overview(self, side: int) -> NDArray[np.uint8]:
        """Return the whole slide, no longer than ``side``."""
        scale = min(side / max(self.size), 1)
        return self.read((0, 0, *self.size[::-1]), [max(round(scale * length), 1) for length in self.size])

    def read(self, box: Sequence[int], shape: Sequence[int]) -> NDArray[np.uint8]:
        """Return (left, top, right, bottom) as (rows, columns, 3), white where nothing was scanned."""
        from pathdist.biopsy.pixels import resize

        corner = box[1] + self._origin[0], box[0] + self._origin[1]
        steps = (box[3] - box[1]) / shape[0], (box[2] - box[0]) / shape[1]
        level = self._opened.get_best_level_for_downsample(min(steps) * 1.01)
        coarseness = self._opened.level_downsamples[level]
        block = max(int(_BLOCK * coarseness / max(steps)), 1)
        rgb = np.empty((*shape, 3), np.uint8)
        for row, column in itertools.product(range(0, shape[0], block), range(0, shape[1], block)):
            piece = rgb[row : row + block, column : column + block]
            at = round(corner[1] + column * steps[1]), round(corner[0] + row * steps[0])
            size = [max(round(piece.shape[axis] * steps[axis] / coarseness), 1) for axis in (1, 0)]
            region = self._opened.read_region(at, level, size)
            white = Image.new("RGB", region.size, "white")
            white.paste(region, mask=region)
            piece[:] = resize(np.asarray(white), *piece.shape[:2])
        return rgb


@contextmanager
def open_slide(path: Path) -> Iterator[Slide]:
    """Whatever OpenSlide raises inside the block becomes a `CaseError`, less its text, which names files."""
    import openslide

    try:
        with openslide.OpenSlide(path) as opened:
            yield Slide(opened)
    except openslide.OpenSlideUnsupportedFormatError:
        raise CaseError("unsupported: OpenSlide finds no slide in this file; it may be cut short") from None
    except openslide.OpenSlideError:
        raise CaseError("unreadable: the slide is truncated or damaged; copy or export it again") from None
