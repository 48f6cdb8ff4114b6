"""Which pages of a TIFF are the levels of one image, and how large its pixels are."""

import itertools
import math
import re
from collections import defaultdict

from tifffile import RESUNIT, TiffFile, TiffPage

from pathdist.errors import CaseError
from pathdist_storage.readers import ome, pictures

Level = list[TiffPage]
"""The pages of one size: one, or one for each channel."""

_MOST_PAGES = 256
_BESIDE_THE_TISSUE = re.compile(r"\b(label|macro|overview|thumbnail|preview)\b", re.IGNORECASE)
_MICRONS_IN: dict[int, float] = {
    RESUNIT.INCH: 25400,
    RESUNIT.CENTIMETER: 1e4,
    RESUNIT.MILLIMETER: 1e3,
    RESUNIT.MICROMETER: 1,
}
# ImageJ names in its description the units that TIFF lacks, and escapes the micro sign.
_MICRONS_IN_IMAGEJ = {"nm": 1e-3, "mm": 1e3} | dict.fromkeys(
    ("um", "\u00b5m", "\u03bcm", r"\u00b5m", r"\u03bcm", "micron", "microns", "micrometer"), 1.0
)
_FINEST_PRINT_MPP = 10  # 2400 dots an inch are 10.6 microns
_NO_MPP = math.nan, math.nan


class TiffLayout:
    """The largest image of a file. ``levels`` go from it to its smallest; ``size`` is (height, width)."""

    def __init__(self, file: TiffFile) -> None:
        pages = [page.aspage() for page in itertools.islice(file.pages, _MOST_PAGES)]
        base, *self._others = _by_size([page for page in pages if not page.is_mask])
        self.page, self.size = base[0], _size(base[0])
        if self.page.is_tiled and len(pages) < _MOST_PAGES and _has_lost_pages(file, self.page):
            raise EOFError
        self._described = ome.read_images(file.ome_metadata) if file.ome_metadata else []
        self.ome = next((image for image in self._described if image.size == self.size), None)
        self._imagej_unit = str((file.imagej_metadata or {}).get("unit", "")).lower()
        nested = _by_size([below.aspage() for page in base for below in page.pages or []])
        smaller = nested or [level for level in self._others if self._may_be_level(level[0])]
        self.levels = [
            base,
            *(level for level in smaller if len(level) == len(base) and self._fits(level[0])),
        ]
        self._has_smaller_tiles = any(level[0].is_tiled for level in smaller)

    @property
    def is_slide(self) -> bool:
        """Whether it is to be cut into fields, and not read whole as a picture."""
        if self.ome and (self.page.is_tiled or len(self.levels) > 1 or len(self.levels[0]) > 1):
            return True
        down, across = pictures.plausible_mpp(self.mpp)
        oblong_pixels = abs(down / across - 1) > 0.02  # a picture has one scale for both axes
        if oblong_pixels or (self.page.is_tiled and not math.isnan(down)):
            return True
        too_large = math.prod(self.size) > pictures.MAX_PIXELS
        return self.page.is_tiled and (self._has_smaller_tiles or too_large)

    @property
    def mpp(self) -> tuple[float, float]:
        """The height and width of a pixel in microns, or NaN. A resolution for printing is no size."""
        if self.ome and self.ome.mpp:
            return self.ome.mpp
        across, down = self.page.resolution
        if not (across and down and "XResolution" in self.page.tags):
            return _NO_MPP
        if unit := _MICRONS_IN_IMAGEJ.get(self._imagej_unit):
            return unit / down, unit / across
        unit = _MICRONS_IN.get(self.page.resolutionunit, math.nan)
        return (unit / down, unit / across) if unit / min(down, across) <= _FINEST_PRINT_MPP else _NO_MPP

    def check_one_image(self) -> None:
        """Refuse a file with a second piece of tissue, which would go unread."""
        if self.ome:
            self.ome.check_brightfield(len(self.levels[0]) * self.page.samplesperpixel)
        scanned = [
            image
            for image in self._described
            if image is not self.ome and not _BESIDE_THE_TISSUE.search(image.name)
            if image.size == self.size
            or (image.mpp and math.isclose(image.mpp[0], self.mpp[0], rel_tol=0.25))
        ]
        if scanned or any(self._is_another_scan(level[0]) for level in self._others):
            raise CaseError("unsupported: the file holds several scanned images; export each as its own file")

    def _is_another_scan(self, page: TiffPage) -> bool:
        if not (self.page.is_tiled and page.is_tiled) or page.is_reduced or self._is_extra(page):
            return False
        same_scale = page.resolution == self.page.resolution and self.mpp[0] <= pictures.PLAUSIBLE_MPP[1]
        return bool(page.subifds) or (same_scale and not self._described and not self._fits(page))

    def _is_extra(self, page: TiffPage) -> bool:
        names = [image.name for image in self._described if image.size == _size(page)]
        return any(map(_BESIDE_THE_TISSUE.search, names or [page.description]))

    def _may_be_level(self, page: TiffPage) -> bool:
        """Not every writer marks its levels. An unmarked one is a whole number of times smaller."""
        if not page.is_tiled or self._is_extra(page):
            return False
        factor = round(self.size[1] / page.imagewidth)
        return page.is_reduced or (factor > 1 and abs(self.size[1] / factor - page.imagewidth) < 2)

    def _fits(self, page: TiffPage) -> bool:
        (height, width), (rows, columns) = self.size, _size(page)
        same_shape = abs(rows * width - columns * height) < 2 * max(height, width)
        same_samples = (page.samplesperpixel, page.dtype) == (self.page.samplesperpixel, self.page.dtype)
        return columns < width and same_shape and same_samples


def _has_lost_pages(file: TiffFile, base: TiffPage) -> bool:
    """tifffile ignores pages beyond the end, and a pyramid without its levels would pass for a picture."""
    file.filehandle.seek(file.pages.next_page_offset or 0)
    leads_on = any(file.filehandle.read(file.tiff.offsetsize))
    return leads_on or any(offset >= file.filehandle.size for offset in base.subifds or ())


def _size(page: TiffPage) -> tuple[int, int]:
    return page.imagelength, page.imagewidth


def _by_size(pages: list[TiffPage]) -> list[Level]:
    levels = defaultdict(list)
    for page in pages:
        levels[_size(page)].append(page)
    return [levels[size] for size in sorted(levels, key=math.prod, reverse=True)]
