"""Cutting images, or a slide's fields, into regions, and measuring those."""

import io
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from pathdist import biopsy
from pathdist.biopsy.pixels import Image, resize
from pathdist.biopsy.settings import DESCRIPTION_VERSION, FeatureSettings, RegionSettings
from pathdist.errors import CaseError, SkippedCase
from pathdist_jobs.runtime.stage import stage
from pathdist_storage.encoding.schema import Array, Record, stored
from pathdist_storage.models import encoders
from pathdist_storage.models.encoders import Encoder
from pathdist_storage.readers import pictures, slides
from pathdist_storage.sources.large import inspect_if_large
from pathdist_storage.sources.source import Source
from pathdist_storage.store.handles import Result, load_all

PREVIEW_QUALITY = 55
NO_TISSUE = "no tissue: the slide shows only glass"
READERS = (pictures.VERSION, slides.VERSION)
FEATURES_VERSION = (2, DESCRIPTION_VERSION, *READERS)
EDGES = "left, top, right and bottom"

Box = tuple[int, int, int, int]


@dataclass(frozen=True)
class Fields:
    """A whole image to be enlarged by ``zoom``, or ``boxes`` of a slide to be read at ``shape``."""

    source: Source
    zoom: float = 1.0
    boxes: tuple[Box, ...] = ()
    shape: tuple[int, int] = (0, 0)

    def read(self) -> Iterator[tuple[Image, Box, int]]:
        """Yield each field's pixels, its box and its EXIF orientation."""
        if self.boxes:
            with self.source.on_disk() as path, slides.open_slide(path) as slide:
                yield from ((slide.read(box, self.shape), box, 1) for box in self.boxes)
            return
        rgb, orientation = self._picture()
        height, width = rgb.shape[:2]
        if height * width * self.zoom**2 > pictures.MAX_PIXELS:
            raise CaseError(f"at the model's scale it would be {self.zoom:g} times as wide; check mpp")
        if self.zoom != 1:
            rgb = resize(rgb, max(1, round(height * self.zoom)), max(1, round(width * self.zoom)))
        yield rgb, (0, 0, width, height), orientation

    def only(self, boxes: Array) -> "Fields":
        """Return these of the fields, such as those that proved to hold tissue."""
        return replace(self, boxes=tuple(map(tuple, boxes.tolist()))) if self.boxes else self

    def _picture(self) -> tuple[Image, int]:
        inspect_if_large(self.source, pictures.inspect_image)
        data = self.source.read()
        return pictures.decode_rgb(data), pictures.inspect_image(io.BytesIO(data)).orientation


@dataclass(frozen=True)
class Tiles(Fields):
    """``boxes`` of a large picture."""

    def read(self) -> Iterator[tuple[Image, Box, int]]:
        rgb, orientation = self._picture()
        for left, top, right, bottom in self.boxes:
            yield resize(rgb[top:bottom, left:right], *self.shape), (left, top, right, bottom), orientation


class RegionBoxes(Record):
    box: Array = stored("region edge", "int32", f"{EDGES} of the region in the image or slide", "pixels")


class FieldBoxes(Record):
    field_box: Array = stored(
        "field edge", "int32", f"{EDGES} of each field; an image is one field", "pixels"
    )


class FieldQuality(Record):
    quality: Array = stored("field measure", "float32", "sharpness; ink, fold and stain density; tissue")


class Features(RegionBoxes, FieldBoxes, FieldQuality):
    features: Array = stored("region feature", "float32", "what the feature settings ask for")
    tissue: Array = stored("region", "float32", "share of the region that is tissue")
    share: Array = stored("region", "float32", "share of its field that the region is")
    field: Array = stored("region", "int32", "the field that the region is in")
    label_map: Array = stored("field row column", "uint8", "each thumbnail pixel's region in its field")
    thumbnail: bytes = stored("", "bytes", "a small copy of an image, in JPEG; empty for a slide")
    orientation: int = stored("", "uint8", "the EXIF orientation that was applied")


@stage("biopsy-features", FEATURES_VERSION, batch=64, limit_s=120)
def describe_fields(fields: Fields, *, regions: RegionSettings, features: FeatureSettings) -> Features:
    found, boxes, orientation = [], [], 1
    for rgb, box, orientation in fields.read():  # noqa: B007
        try:
            found.append(biopsy.describe(rgb, regions, features))
            boxes.append(box)
        except SkippedCase:
            if not fields.boxes:
                raise
    if not found:
        raise SkippedCase(NO_TISSUE)
    return Features(
        features=np.concatenate([each.features for each in found]),
        tissue=np.concatenate([each.tissue for each in found]),
        share=np.concatenate([each.share for each in found]),
        field=np.arange(len(found)).repeat([len(each.tissue) for each in found]),
        box=np.concatenate([_boxes(each.label_map, box) for each, box in zip(found, boxes, strict=True)]),
        field_box=np.array(boxes),
        quality=np.array([each.quality for each in found]),
        label_map=np.array([each.label_map for each in found]),
        thumbnail=b"" if fields.boxes else pictures.encode_jpeg(found[0].preview, PREVIEW_QUALITY),
        orientation=orientation,
    )


@stage("biopsy-slide-features", FEATURES_VERSION, batch=4, limit_s=1800)
def describe_slide_fields(fields: Fields, *, regions: RegionSettings, features: FeatureSettings) -> Features:
    return describe_fields.compute(fields, regions=regions, features=features)


def _boxes(label_map: Image, field: Box) -> NDArray[np.float64]:
    masks = ((label_map == region).view(np.uint8) for region in range(label_map.max() + 1))
    boxes = np.array([cv2.boundingRect(mask) for mask in masks])
    boxes[:, 2:] += boxes[:, :2]
    scale = np.subtract(field[2:], field[:2]) / label_map.shape[::-1]
    return np.rint(boxes * np.tile(scale, 2) + np.tile(field[:2], 2))


class CutFields(NamedTuple):
    fields: Fields
    features: Result[Features]


class Embeddings(Record):
    features: Array = stored("region feature", "float32", "an encoder's feature maps, pooled")


@stage("biopsy-embeddings", (1, encoders.VERSION, *READERS), batch=32, limit_s=7200)
def encode_fields(
    item: CutFields, *, encoder: Encoder, depths: tuple[float, ...], max_tiles: int
) -> Embeddings:
    cut = item.features.load("field_box", "label_map")
    pooled = [
        encode(rgb, label_map, encoder, depths, max_tiles)
        for (rgb, *_), label_map in zip(item.fields.only(cut.field_box).read(), cut.label_map, strict=True)
    ]
    return Embeddings(features=np.concatenate(pooled))


def encode(
    rgb: Image, label_map: Image, encoder: Encoder, depths: tuple[float, ...], max_tiles: int
) -> Array:
    network = encoders.load_network(encoder, depths)
    return biopsy.tiles.encode_regions(rgb, label_map, network, side=network.side, max_tiles=max_tiles)


class Piece(tuple[Result, ...]):
    """The features of an image or of a batch of a slide's fields, then each encoder's."""

    @property
    def features(self) -> Result[Features]:
        return self[0]


def bags_of(own: Features, *encoded: Embeddings) -> list[Array]:
    """Join a piece's features side by side. Each field's bag is its regions that hold tissue."""
    kept = biopsy.in_bag(own.tissue)
    joined = np.hstack([own.features, *(each.features for each in encoded)])[kept]
    return np.split(joined, np.bincount(own.field[kept]).cumsum()[:-1])


def load_bags(piece: Piece) -> list[Array]:
    return bags_of(piece.features.load("features", "tissue", "field"), *load_all(piece[1:]))
