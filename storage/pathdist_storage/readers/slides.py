"""Whole slides, in sRGB. Memory depends on what is asked for, never on the slide's size."""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pathdist.errors import CaseError
from pathdist_storage.readers import colour, dicom_slides, pictures
from pathdist_storage.readers.quiet import decoding
from pathdist_storage.readers.slide_files import companions as companions

if TYPE_CHECKING:
    from pathdist_storage.readers.pyramids import Pyramid

VERSION = 2
SUFFIXES = (".svs", ".ndpi", ".scn", ".mrxs", ".vms", ".vmu", ".bif", ".svslide", ".czi")
# A slide or an ordinary picture.
SHARED_SUFFIXES = (".tif", ".tiff", ".btf", ".tf2", ".tf8", ".ptif", ".ptiff", ".qptiff")

_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_BLOCK = 2048  # the side of the most pixels read at once


def may_be_slide(name: str) -> bool:
    return name.lower().endswith(SUFFIXES + SHARED_SUFFIXES) or dicom_slides.may_be_dicom(name)


def is_slide(path: Path) -> bool:
    """Tell a slide from a picture. A tiled TIFF is a slide if it has levels or a scale, or is too large."""
    import openslide

    from pathdist_storage.readers import pyramids

    if dicom_slides.may_be_dicom(path.name):
        return dicom_slides.slide_member(str(path)) is not None
    if path.suffix.lower() not in SHARED_SUFFIXES:
        return path.suffix.lower() in SUFFIXES
    if not _is_plain_tiff(path):
        return openslide.OpenSlide.detect_format(path) is not None
    with pyramids.open_layout(path) as layout, decoding("the file"):
        return layout.is_slide


def picture_mpp(path: Path) -> float:
    """Return the microns per pixel that a TIFF states, though it is no slide, or else NaN."""
    from pathdist_storage.readers import pyramids

    if not _is_plain_tiff(path):
        return math.nan
    with pyramids.open_layout(path) as layout, decoding("the file"):
        layout.check_one_image()
        return pictures.plausible_mpp(layout.mpp)[0]


def _is_plain_tiff(path: Path) -> bool:
    """Tell a TIFF that is in no scanner's own format."""
    import openslide

    with path.open("rb") as file:
        is_tiff = file.read(4) in _TIFF_STARTS
    return is_tiff and openslide.OpenSlide.detect_format(path) in (None, "generic-tiff")


class Slide:
    """Coordinates are full-resolution pixels from the top left of the scanned area.

    ``size`` is (height, width), and ``mpp`` the microns per pixel along each, or NaN. ``origin`` is the row
    and column at which that area starts, in formats that lay it on a larger canvas.
    """

    def __init__(self, opened: Any) -> None:
        self._opened = opened

        def number(name: str, default: float) -> float:
            return float(opened.properties.get(f"openslide.{name}", default))

        width, height = opened.dimensions
        self.origin = int(number("bounds-y", 0)), int(number("bounds-x", 0))
        self.size = int(number("bounds-height", height)), int(number("bounds-width", width))
        self.mpp = pictures.plausible_mpp((number("mpp-y", math.nan), number("mpp-x", math.nan)))
        self._profile = opened.read_region((0, 0), 0, (0, 0)).info.get("icc_profile", b"")
        colour.transform_of(self._profile)  # so that a damaged profile is refused with the header

    def overview(self, side: int) -> NDArray[np.uint8]:
        """Return the whole slide, no longer than ``side``."""
        scale = min(side / max(self.size), 1)
        return self.read((0, 0, *self.size[::-1]), [max(round(scale * length), 1) for length in self.size])

    def read(self, box: Sequence[int], shape: Sequence[int]) -> NDArray[np.uint8]:
        """Return (left, top, right, bottom) as (rows, columns, 3), white where nothing was scanned."""
        from pathdist.biopsy.pixels import resize

        corner = box[1] + self.origin[0], box[0] + self.origin[1]
        steps = (box[3] - box[1]) / shape[0], (box[2] - box[0]) / shape[1]
        level = self._opened.get_best_level_for_downsample(min(steps) * 1.01)
        coarseness = self._opened.level_downsamples[level]
        block = max(int(_BLOCK * coarseness / max(steps)), 1)
        rgb = np.empty((*shape, 3), np.uint8)
        for row, column in itertools.product(range(0, shape[0], block), range(0, shape[1], block)):
            piece = rgb[row : row + block, column : column + block]
            at = round(corner[1] + column * steps[1]), round(corner[0] + row * steps[0])
            size = [max(round(piece.shape[axis] * steps[axis] / coarseness), 1) for axis in (1, 0)]
            region = colour.in_srgb(self._opened.read_region(at, level, size), self._profile)
            white = Image.new("RGB", region.size, "white")
            white.paste(region, mask=region)
            piece[:] = resize(np.asarray(white), *piece.shape[:2])
        return rgb


@contextmanager
def open_slide(path: Path) -> Iterator[Slide]:
    """Whatever OpenSlide raises inside the block becomes a `CaseError`, less its text, which names files."""
    import openslide

    if dicom_slides.may_be_dicom(path.name):
        dicom_slides.check_readable(str(path))
    try:
        with ExitStack() as stack:
            yield Slide(_plain_pyramid(path, stack) or stack.enter_context(openslide.OpenSlide(path)))
    except openslide.OpenSlideUnsupportedFormatError:
        raise CaseError("unsupported: OpenSlide finds no slide in this file; it may be cut short") from None
    except openslide.OpenSlideError:
        raise CaseError("unreadable: the slide is truncated or damaged; copy or export it again") from None


def _plain_pyramid(path: Path, stack: ExitStack) -> "Pyramid | None":
    from pathdist_storage.readers import pyramids

    if not _is_plain_tiff(path):
        return None
    layout = stack.enter_context(pyramids.open_layout(path))
    with decoding("the slide"):
        layout.check_one_image()
    return pyramids.Pyramid(layout) if pyramids.has_plain_colours(layout.page) else None
