"""A TIFF pyramid of no scanner's own format, such as OME-TIFF, with the methods of an OpenSlide.

OpenSlide sees only those levels that are marked top-level pages, and reads no OME metadata.
"""

import itertools
import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TIFF, TiffFile, TiffPage

from pathdist.errors import CaseError
from pathdist_storage.readers import pictures
from pathdist_storage.readers.ome import EXPORT_RGB
from pathdist_storage.readers.quiet import decoding
from pathdist_storage.readers.tiff_layout import Level, TiffLayout

MAX_TILE_PIXELS = 4096**2

_TILES_SAMPLED = 32
_ALPHA_MODES: dict[int, str] = {EXTRASAMPLE.ASSOCALPHA: "RGBa", EXTRASAMPLE.UNASSALPHA: "RGBA"}
_JPEGS = (COMPRESSION.JPEG, COMPRESSION.OJPEG)

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # its messages quote file names


@contextmanager
def open_layout(path: Path) -> Iterator[TiffLayout]:
    with path.open("rb") as file:
        with decoding("the file"):
            layout = TiffLayout(TiffFile(file))
        yield layout


def has_plain_colours(page: TiffPage) -> bool:
    """Tell whether tiles decode to grey or RGB. A palette, CMYK and raw YCbCr are left to OpenSlide."""
    if page.photometric == PHOTOMETRIC.YCBCR:
        return page.compression in _JPEGS and page.planarconfig == 1
    plain = page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
    return plain and page.compression != COMPRESSION.APERIO_JP2000_YCBC


class Pyramid:
    """Raises `CaseError` for what the header shows cannot be read."""

    def __init__(self, layout: TiffLayout) -> None:
        self._levels, self._page = layout.levels, layout.page
        self._alpha_mode = _ALPHA_MODES.get(next(iter(self._page.extrasamples), EXTRASAMPLE.UNSPECIFIED))
        with decoding("the slide"):
            self._colours = self._colour_samples(layout)
            for page in itertools.chain(*self._levels):
                _check_tiles(page)
            self.properties = dict(zip(("openslide.mpp-y", "openslide.mpp-x"), layout.mpp, strict=True))
        height, width = layout.size
        self.dimensions = width, height
        self.level_downsamples = [
            (height / page.imagelength + width / page.imagewidth) / 2 for page, *_ in self._levels
        ]

    def get_best_level_for_downsample(self, downsample: float) -> int:
        return sum(each <= downsample for each in self.level_downsamples[1:])

    def read_region(self, location: Sequence[int], level: int, size: Sequence[int]) -> Image.Image:
        """Return (width, height) of a level from a full-resolution (x, y): RGBA, clear where unscanned."""
        x, y = (at / self.level_downsamples[level] for at in location)
        left, top, (width, height) = math.floor(x), math.floor(y), size
        with decoding("the slide"):
            region = self._window(self._levels[level], left, top, width + (x > left), height + (y > top))
        if (x, y) != (left, top):  # between pixels, as OpenSlide does
            shift = (1, 0, x - left, 0, 1, y - top)
            region = region.transform(
                (width, height), Image.Transform.AFFINE, shift, Image.Resampling.BILINEAR
            )
        region.info["icc_profile"] = self._page.iccprofile or b""
        return region

    def _colour_samples(self, layout: TiffLayout) -> list[int]:
        """Return which samples are red, green and blue."""
        pages, samples = len(self._levels[0]), self._page.samplesperpixel
        if self._page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR):
            if pages == 1:
                return [0, 1, 2]
        elif pages * samples == 1 + bool(self._alpha_mode):
            return [0, 0, 0]
        elif pages * samples == 3 and layout.ome:
            return layout.ome.colour_order()
        raise CaseError(f"unsupported: the slide is a stack of planes or channels; {EXPORT_RGB}")

    def _window(self, level: Level, left: int, top: int, width: int, height: int) -> Image.Image:
        page = level[0]
        rows, columns = _tile_shape(page)
        window = Image.new("RGBA", (width, height))
        if width and height:
            down = range(top // rows * rows, min(top + height, page.imagelength), rows)
            across = range(left // columns * columns, min(left + width, page.imagewidth), columns)
            for y, x in itertools.product(down, across):
                samples = _tile(level, y // rows * _tile_grid(page)[1] + x // columns)
                if samples is not None:
                    inside = samples[: page.imagelength - y, : page.imagewidth - x]
                    window.paste(self._as_image(inside), (x - left, y - top))
        return window

    def _as_image(self, samples: NDArray[Any]) -> Image.Image:
        colours = samples[..., :3] if self._colours == [0, 1, 2] else samples[..., self._colours]
        if self._page.bitspersample != 8:
            colours = pictures.scaled_to_bytes(colours, self._white)
        if self._page.photometric == PHOTOMETRIC.MINISWHITE:
            colours = 255 - colours
        if not self._alpha_mode:
            return Image.fromarray(colours)
        alpha = samples[..., max(self._colours) + 1]
        opaque = 1 if alpha.dtype.kind == "f" else 2**self._page.bitspersample - 1
        pixels = np.dstack([colours, pictures.scaled_to_bytes(alpha, opaque)])
        return Image.frombytes(self._alpha_mode, pixels.shape[1::-1], pixels.tobytes()).convert("RGBA")

    @cached_property
    def _white(self) -> int:
        """One value for the whole slide, from tiles spread over its smallest level."""
        level = self._levels[-1]
        stored = np.flatnonzero(level[0].databytecounts[: math.prod(_tile_grid(level[0]))])
        tiles = (_tile(level, index) for index in stored[:: len(stored) // _TILES_SAMPLED + 1].tolist())
        whites = [pictures.white_of(tile[..., self._colours]) for tile in tiles if tile is not None]
        return max(whites, default=2**self._page.bitspersample - 1)


def _tile_shape(page: TiffPage) -> tuple[int, int]:
    return (page.tilelength, page.tilewidth) if page.is_tiled else (page.rowsperstrip, page.imagewidth)


def _tile_grid(page: TiffPage) -> tuple[int, int]:
    rows, columns = _tile_shape(page)
    return math.ceil(page.imagelength / rows), math.ceil(page.imagewidth / columns)


def _check_tiles(page: TiffPage) -> None:
    if math.prod(_tile_shape(page)) > MAX_TILE_PIXELS:
        raise CaseError("unsupported: a tile is over 4096 x 4096 pixels; export the slide with smaller tiles")
    if page.imagedepth > 1:
        raise CaseError(f"unsupported: the slide holds {page.imagedepth} focal planes; {EXPORT_RGB}")
    if page.dtype is None or page.dtype.kind not in "uf":
        raise CaseError(
            "unsupported: the slide's samples are signed or of one bit; save it with 8 or 16 bits"
        )
    if page.compression not in TIFF.DECOMPRESSORS:
        raise CaseError(
            f"unsupported: no decoder for TIFF compression {page.compression:d}; export it as JPEG"
        )
    ends = np.add(page.dataoffsets, page.databytecounts)
    if len(ends) < math.prod(_tile_grid(page)) or ends.max() > page.parent.filehandle.size:
        raise EOFError


def _tile(level: Level, index: int) -> NDArray[Any] | None:
    """Return (rows, columns, samples), from however many planes and pages, or None if it was not scanned."""
    planes = []
    for page in level:
        file = page.parent.filehandle
        for segment in range(index, len(page.dataoffsets), math.prod(_tile_grid(page))):
            if not (page.dataoffsets[segment] and page.databytecounts[segment]):
                return None
            file.seek(page.dataoffsets[segment])
            data = file.read(page.databytecounts[segment])
            decoded: Any = page.decode(data, segment, jpegtables=page.jpegtables, jpegheader=page.jpegheader)[
                0
            ]
            planes.append(decoded[0])
    return planes[0] if len(planes) == 1 else np.dstack(planes)
