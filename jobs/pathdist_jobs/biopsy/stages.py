"""What workers run on images, slides and masks."""

import io
from collections.abc import Iterator
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.typing import NDArray

from pathdist import biopsy
from pathdist.biopsy.pixels import Image, preview, resample_labels, resize
from pathdist.biopsy.settings import DESCRIPTION_VERSION, FeatureSettings, RegionSettings
from pathdist.errors import CaseError, SkippedCase
from pathdist_jobs.runner.stage import Stage
from pathdist_storage.encoding.schema import Record, Variable
from pathdist_storage.models import encoders
from pathdist_storage.models.encoders import Encoder
from pathdist_storage.readers import pictures, slides
from pathdist_storage.sources.source import Source
from pathdist_storage.store.handles import Result

OVERVIEW_SIDE = 2048
PREVIEW_QUALITY = 55
NO_TISSUE = "no tissue: the slide shows only glass"
NO_MPP = "no resolution: the slide does not state its microns per pixel; give them in a column 'mpp'"
READERS = (pictures.VERSION, slides.VERSION)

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
        data = self.source.read()
        rgb = pictures.decode_rgb(data)
        height, width = rgb.shape[:2]
        if height * width * self.zoom**2 > pictures.MAX_PIXELS:
            raise CaseError(f"at the model's scale it would be {self.zoom:g} times as wide; check mpp")
        if self.zoom != 1:
            rgb = resize(rgb, max(1, round(height * self.zoom)), max(1, round(width * self.zoom)))
        yield rgb, (0, 0, width, height), pictures.inspect_image(io.BytesIO(data)).orientation


def describe_fields(fields: Fields, *, regions: RegionSettings, features: FeatureSettings) -> Record:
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
    return {
        "features": np.concatenate([each.features for each in found]),
        "tissue": np.concatenate([each.tissue for each in found]),
        "field": np.arange(len(found)).repeat([len(each.tissue) for each in found]),
        "box": np.concatenate([_boxes(each.label_map, box) for each, box in zip(found, boxes, strict=True)]),
        "field_box": boxes,
        "label_map": [each.label_map for each in found],
        "thumbnail": b"" if fields.boxes else pictures.encode_jpeg(found[0].preview, PREVIEW_QUALITY),
        "orientation": orientation,
    }


def _boxes(label_map: Image, field: Box) -> NDArray[np.float64]:
    masks = ((label_map == region).view(np.uint8) for region in range(label_map.max() + 1))
    boxes = np.array([cv2.boundingRect(mask) for mask in masks])
    boxes[:, 2:] += boxes[:, :2]
    scale = np.subtract(field[2:], field[:2]) / label_map.shape[::-1]
    return np.rint(boxes * np.tile(scale, 2) + np.tile(field[:2], 2))


EDGES = "left, top, right and bottom"
BOX = Variable(("region", "edge"), "int32", f"{EDGES} of the region in the image or slide", "pixels")
FIELD_BOX = Variable(("field", "edge"), "int32", f"{EDGES} of each field; an image is one field", "pixels")
FEATURES = Stage(
    "biopsy-features",
    (2, DESCRIPTION_VERSION, *READERS),
    {
        "features": Variable(("region", "feature"), "float32", "what the feature settings ask for"),
        "tissue": Variable(("region",), "float32", "share of the region that is tissue"),
        "field": Variable(("region",), "int32", "the field that the region is in"),
        "box": BOX,
        "field_box": FIELD_BOX,
        "label_map": Variable(
            ("field", "row", "column"), "uint8", "each thumbnail pixel's region in its field"
        ),
        "thumbnail": Variable((), "bytes", "a small copy of an image, in JPEG; empty for a slide"),
        "orientation": Variable((), "uint8", "the EXIF orientation that was applied"),
    },
    describe_fields,
    batch=64,
    limit_s=120,
)
SLIDE_FEATURES = replace(FEATURES, name="biopsy-slide-features", batch=4, limit_s=1800)


def encode_fields(
    item: tuple[Fields, Result], *, encoder: Encoder, depths: tuple[float, ...], max_tiles: int
) -> Record:
    fields, described = item
    network, record = encoders.load_network(encoder, depths), described.load("field_box", "label_map")
    if fields.boxes:
        fields = replace(fields, boxes=tuple(map(tuple, record["field_box"].tolist())))
    pooled = [
        biopsy.tiles.encode_regions(rgb, label_map, network, side=network.side, max_tiles=max_tiles)
        for (rgb, *_), label_map in zip(fields.read(), record["label_map"], strict=True)
    ]
    return {"features": np.concatenate(pooled)}


EMBEDDINGS = Stage(
    "biopsy-embeddings",
    (1, encoders.VERSION, *READERS),
    {"features": Variable(("region", "feature"), "float32", "an encoder's feature maps, pooled")},
    encode_fields,
    batch=32,
    limit_s=7200,
)


def survey_slide(source: Source) -> Record:
    with source.on_disk() as path:
        if not slides.is_slide(path):
            return {"size": (0, 0), "mpp": (0, 0), "tissue": np.zeros((0, 0), bool), "thumbnail": b""}
        with slides.open_slide(path) as slide:
            overview = slide.overview(OVERVIEW_SIDE)
    thumbnail = pictures.encode_jpeg(preview(overview), PREVIEW_QUALITY)
    return {
        "size": slide.size,
        "mpp": slide.mpp,
        "tissue": biopsy.tissue_mask(overview),
        "thumbnail": thumbnail,
    }


SURVEYS = Stage(
    "biopsy-slides",
    (1, DESCRIPTION_VERSION, *READERS),
    {
        "size": Variable(("axis",), "int64", "height and width; zeros for a TIFF that is no slide", "pixels"),
        "mpp": Variable(("axis",), "float64", "height and width of a pixel, or NaN", "microns"),
        "tissue": Variable(("row", "column"), "bool", "where an overview shows tissue"),
        "thumbnail": Variable((), "bytes", "the whole slide, in JPEG"),
    },
    survey_slide,
    batch=16,
)


def choose_fields(item: tuple[Result, float | None], *, mpp: float, shape: tuple[int, int]) -> Record:
    surveyed, stated = item
    record = surveyed.load("size", "mpp", "tissue")
    own = np.full(2, stated) if stated else record["mpp"]
    if np.isnan(own).any():
        raise CaseError(NO_MPP)
    field = np.rint(np.multiply(shape, mpp) / own).astype(int).clip(1, record["size"])
    boxes = biopsy.fields.tissue_fields(record["tissue"], record["size"].tolist(), field.tolist())
    if not len(boxes):
        raise SkippedCase(NO_TISSUE)
    return {"field_box": boxes, "shape": np.rint(field * own / mpp).clip(1, shape)}


SLIDE_FIELDS = Stage(
    "biopsy-slide-fields",
    2,
    {
        "field_box": FIELD_BOX,
        "shape": Variable(("axis",), "int32", "height and width at which a field is read", "pixels"),
    },
    choose_fields,
    batch=64,
    limit_s=120,
)


def read_mask(item: tuple[Source, Result], *, values: tuple[int, ...]) -> Record:
    from pathdist_storage.readers import scans

    source, described = item
    record = described.load("field_box", "label_map")
    try:
        mask = scans.picture_labels(source.read())
    except CaseError as error:
        raise CaseError(f"mask: {error}") from None
    width, height = record["field_box"][0, 2:]
    if mask.shape != (height, width):
        raise CaseError(
            f"mask: it is {mask.shape[1]} x {mask.shape[0]} pixels, but its image {width} x {height}"
        )
    regions = resample_labels(record["label_map"][0], mask.shape)
    counts = [
        np.bincount(regions[mask == value], minlength=record["label_map"].max() + 1) for value in values
    ]
    return {"pixels": np.column_stack(counts)}


MASKS = Stage(
    "biopsy-masks",
    (1, pictures.VERSION),
    {"pixels": Variable(("region", "class"), "int64", "how much of each class is in the region", "pixels")},
    read_mask,
    batch=256,
    limit_s=120,
)
