"""What workers run on mammograms: to read them, and to find their clusters."""

import io
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pathdist import mammo
from pathdist.mammo.marks import Floats, Marks, Spots
from pathdist.mammo.settings import DETECTOR_VERSION, EXTRACT_VERSION, MammoSettings
from pathdist.mammo.tissue import Image, Mammogram, Tissue, find_tissue, resize
from pathdist_jobs.runner.stage import Stage
from pathdist_storage.encoding.digests import random_stream
from pathdist_storage.encoding.schema import Record, Variable
from pathdist_storage.readers import mammograms, pictures
from pathdist_storage.sources.source import Source
from pathdist_storage.store.handles import Result, Shared, load_all

READING = (1, mammograms.VERSION, pictures.VERSION, EXTRACT_VERSION)
THUMBNAIL_PIXELS = 480
CLOSE_UP_PIXELS = 320
CLOSE_SCORE = 0.5


@dataclass(frozen=True)
class Input:
    """All that decides how an image is read."""

    source: Source
    mask: Source | None
    spacing_mm: float | None

    def decode(self) -> tuple[Mammogram, mammograms.MammogramInfo]:
        pixels, info = mammograms.decode_mammogram(self.source.read(), self.spacing_mm)
        breast = mammograms.decode_breast_mask(self.mask.read(), info) if self.mask else None
        return Mammogram(pixels, info.pixel_mm, breast), info

    def tissue(self, spacing_mm: float) -> tuple[Tissue, Record]:
        """Return the breast on a detector's grid, and the ``VIEW`` of the image."""
        mammogram, info = self.decode()
        tissue = find_tissue(mammogram, spacing_mm)
        small = resize(mammogram.pixels, mammogram.size_mm * THUMBNAIL_PIXELS / mammogram.size_mm.max())
        darkest, brightest = np.percentile(tissue.pixels[::4, ::4], [0, 99.9])
        return tissue, _header(info) | {
            "doubt": info.warning or tissue.warning,
            "thumbnail": _jpeg(small, darkest, brightest),
        }


def _header(info: mammograms.MammogramInfo) -> Record:
    return {
        "size": (info.width, info.height),
        "pixel_mm": info.pixel_mm,
        "spacing_source": info.spacing_source,
    }


def _jpeg(pixels: Image, black: float, white: float) -> bytes:
    return pictures.encode_jpeg(
        np.clip((pixels - black) * 255 / (white - black or 1), 0, 255).astype(np.uint8)
    )


HEADER = {
    "size": Variable(("axis",), "int32", "width and height of the image", "pixels"),
    "pixel_mm": Variable(("axis",), "float64", "width and height of a pixel at the breast", "mm"),
    "spacing_source": Variable((), "str", "what gave the pixel size"),
}
GEOMETRY = HEADER | {"doubt": Variable((), "str", "why the image is flagged, if it is")}
VIEW = GEOMETRY | {"thumbnail": Variable((), "bytes", "the whole image, in JPEG")}
SPOTS = {
    "xy_mm": Variable(("spot", "axis"), "float64", "position from the top-left corner", "mm"),
    "scores": Variable(("spot",), "float64", "the detector's score, falling"),
}


def spots_of(record: Record) -> Spots:
    return Spots(record["xy_mm"], record["scores"])


def read_header(image: Input) -> Record:
    return _header(mammograms.inspect_mammogram(io.BytesIO(image.source.read()), image.spacing_mm))


HEADERS = Stage("mammo-headers", READING, HEADER, read_header, batch=256, limit_s=120)


def extract_examples(item: tuple[Input, Marks], *, settings: MammoSettings, seed: int) -> Record:
    image, marks = item
    tissue, view = image.tissue(settings.spacing_mm)
    examples, candidates = mammo.examples.extract(
        tissue, marks, settings, random_stream(seed, image.source.digest)
    )
    return view | {"examples": examples, "candidates": candidates}


CANDIDATE_ROWS = {"candidates": Variable((), "object", "peaks with their features or windows")}
EXAMPLES = Stage(
    "mammo-examples",
    READING,
    VIEW | CANDIDATE_ROWS | {"examples": Variable((), "object", "the labelled rows that training takes")},
    extract_examples,
    batch=16,
    limit_s=300,
)


def describe_image(image: Input, *, settings: MammoSettings) -> Record:
    tissue, view = image.tissue(settings.spacing_mm)
    return view | {"candidates": mammo.examples.measure_candidates(tissue, settings)}


CANDIDATES = Stage("mammo-candidates", READING, VIEW | CANDIDATE_ROWS, describe_image, batch=32, limit_s=300)


def scan_band(item: tuple[Input, int, int], *, model: Shared) -> Record:
    image, band, bands = item
    detector = model.load()
    tissue, view = image.tissue(detector.settings.spacing_mm)
    return (
        view
        | vars(detector.scan(tissue, band, bands))
        | {"count": mammo.examples.spot_count(tissue, detector.settings)}
    )


SCANS = Stage(
    "mammo-scans",
    (*READING, DETECTOR_VERSION),
    VIEW | SPOTS | {"count": Variable((), "int32", "how many spots the whole image keeps")},
    scan_band,
    batch=4,
    limit_s=900,
)


def detect(read: list[Result], *, model: Shared) -> Record:
    """Score an image's candidates, or join the bands of its scan."""
    detector = model.load()
    if detector.settings.rows == "dense":
        bands = load_all(read, *SPOTS, "count")
        spots = mammo.detector.join_parts(list(map(spots_of, bands)), bands[0]["count"])
    else:
        spots = detector.score(read[0].load("candidates")["candidates"])
    return read[0].load(*GEOMETRY) | clustered(spots, detector.threshold, detector.settings.link_mm)


def clustered(spots: Spots, threshold: float, link_mm: float) -> Record:
    def table(found: "mammo.Clusters") -> Floats:
        return np.column_stack([found.xy_mm, found.radius_mm, found.calcifications, found.scores])

    clusters = mammo.find_clusters(spots, threshold, link_mm)
    score = mammo.find_clusters(spots, -np.inf, link_mm).scores.max(initial=-np.inf)
    close = threshold - CLOSE_SCORE <= score < threshold
    return vars(spots) | {
        "cluster_of_spot": clusters.cluster_of_spot,
        "clusters": table(clusters),
        "near_miss": table(mammo.find_clusters(spots, score if close else np.inf, link_mm)),
        "score": score,
    }


DETECTIONS = Stage(
    "mammo-detections",
    DETECTOR_VERSION,
    GEOMETRY
    | SPOTS
    | {
        "cluster_of_spot": Variable(("spot",), "int32", "the cluster that the spot is in, or -1"),
        "clusters": Variable(("cluster", "field"), "float64", "x, y and radius in mm, calcifications, score"),
        "near_miss": Variable(("miss", "field"), "float64", "with no cluster, one just under the threshold"),
        "score": Variable((), "float64", "the highest threshold at which the image has a cluster"),
    },
    detect,
    batch=512,
    limit_s=120,
)


def draw_close_ups(item: tuple[Input, Floats]) -> Record:
    """Draw each of the (squares, 3) given by left, top and side in mm; beyond the image they are black."""
    import cv2

    image, squares = item
    mammogram, _ = replace(image, mask=None).decode()
    pictures = []
    for left, top, side in squares:
        step = side / CLOSE_UP_PIXELS
        (x, y), (across, down) = (
            mammo.marks.mm_to_pixels(np.add((left, top), step / 2), mammogram.pixel_mm),
            step / np.array(mammogram.pixel_mm),
        )
        options: dict[str, Any] = {"flags": cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP, "borderValue": np.nan}
        crop = cv2.warpAffine(
            mammogram.pixels, np.array([[across, 0, x], [0, down, y]]), (CLOSE_UP_PIXELS,) * 2, **options
        )
        black, white = np.nanpercentile(crop, [1, 99.98])
        pictures.append(_jpeg(np.nan_to_num(crop, nan=black), black, white))
    return {"pictures": pictures}


CLOSE_UPS = Stage(
    "mammo-close-ups",
    READING,
    {"pictures": Variable((), "object", "a JPEG of each cluster, for the report")},
    draw_close_ups,
    batch=32,
    limit_s=300,
)
