"""Reading a mammogram: its header, its breast, and pictures of it."""

import io
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import cv2
import numpy as np

from pathdist.mammo.marks import Floats, mm_to_pixels
from pathdist.mammo.settings import EXTRACT_VERSION
from pathdist.mammo.tissue import NEGATIVE, Image, Mammogram, Tissue, as_positive, find_tissue, resize
from pathdist_jobs.runtime.stage import stage
from pathdist_storage.encoding.schema import Array, Record, stored
from pathdist_storage.readers import mammograms, pictures
from pathdist_storage.sources.large import inspect_if_large
from pathdist_storage.sources.source import Source

READING = (2, mammograms.VERSION, pictures.VERSION, EXTRACT_VERSION)
THUMBNAIL_PIXELS = 480
CLOSE_UP_PIXELS = 320
REVERSED = (
    "a negative, with the background brighter than the breast; it was read with its grey levels reversed"
)


class Header(Record):
    size: Array = stored("axis", "int32", "width and height of the image", "pixels")
    pixel_mm: Array = stored("axis", "float64", "width and height of a pixel at the breast", "mm")
    spacing_source: str = stored("", "str", "what gave the pixel size")


class Geometry(Header):
    warning: str = stored("", "str", "why the image is flagged, if it is", name="doubt")


class View(Geometry):
    thumbnail: bytes = stored("", "bytes", "the whole image, in JPEG")


@dataclass(frozen=True)
class Input:
    """All that decides how an image is read."""

    source: Source
    mask: Source | None
    spacing_mm: float | None

    def read(self) -> bytes:
        inspect_if_large(self.source, lambda file: mammograms.inspect_mammogram(file, self.spacing_mm))
        return self.source.read()

    def decode(self) -> tuple[Mammogram, mammograms.MammogramInfo]:
        pixels, info = mammograms.decode_mammogram(self.read(), self.spacing_mm)
        breast = mammograms.decode_breast_mask(self.mask.read(), info) if self.mask else None
        return Mammogram(pixels, info.pixel_mm, breast), info

    def tissue(self, spacing_mm: float) -> tuple[Tissue, View]:
        """Return the breast on a detector's grid, and a view of the image."""
        mammogram, info = self.decode()
        tissue = find_tissue(mammogram, spacing_mm)
        if tissue.warning == NEGATIVE:
            mammogram = as_positive(mammogram)
            tissue = replace(find_tissue(mammogram, spacing_mm), warning=REVERSED)
        small = resize(mammogram.pixels, mammogram.size_mm * THUMBNAIL_PIXELS / mammogram.size_mm.max())
        darkest, brightest = np.percentile(tissue.pixels[::4, ::4], [0, 99.9])
        warning = "; ".join(filter(None, (info.warning, tissue.warning)))
        thumbnail = windowed_jpeg(small, darkest, brightest)
        return tissue, View(**vars(_header(info)), warning=warning, thumbnail=thumbnail)


@stage("mammo-headers", READING, batch=256, limit_s=120)
def read_header(image: Input) -> Header:
    return _header(mammograms.inspect_mammogram(io.BytesIO(image.read()), image.spacing_mm))


def _header(info: mammograms.MammogramInfo) -> Header:
    size = np.array([info.width, info.height])
    return Header(size=size, pixel_mm=np.array(info.pixel_mm), spacing_source=info.spacing_source)


class Squares(NamedTuple):
    image: Input
    squares_mm: Floats
    """(squares, 3): left, top and side."""


class CloseUps(Record):
    pictures: list[bytes] = stored("", "object", "a JPEG of each cluster, for the report")


@stage("mammo-close-ups", READING, batch=32, limit_s=300)
def draw_close_ups(item: Squares) -> CloseUps:
    """Beyond the image, a square is black."""
    mammogram = as_positive(replace(item.image, mask=None).decode()[0])
    drawn = []
    for left, top, side in item.squares_mm:
        step = side / CLOSE_UP_PIXELS
        x, y = mm_to_pixels(np.add((left, top), step / 2), mammogram.pixel_mm)
        across, down = step / np.array(mammogram.pixel_mm)
        options: dict[str, Any] = {"flags": cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP, "borderValue": np.nan}
        crop = cv2.warpAffine(
            mammogram.pixels, np.array([[across, 0, x], [0, down, y]]), (CLOSE_UP_PIXELS,) * 2, **options
        )
        black, white = np.nanpercentile(crop, [1, 99.98])
        drawn.append(windowed_jpeg(np.nan_to_num(crop, nan=black), black, white))
    return CloseUps(pictures=drawn)


def windowed_jpeg(pixels: Image, black: float, white: float) -> bytes:
    return pictures.encode_jpeg(
        np.clip((pixels - black) * 255 / (white - black or 1), 0, 255).astype(np.uint8)
    )
