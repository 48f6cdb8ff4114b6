"""Biopsy findings and regions as GeoJSON that QuPath imports."""

import colorsys
import json
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pathdist.biopsy.pixels import resample_labels
from pathdist_storage.results.outlines import polygons

MOST_ANNOTATIONS_OF_A_TERM = 100
MOST_DETECTIONS = 20_000
CELLS_OF_A_FIELD = 48  # along a side, where a case has many fields
CELLS_OF_A_FINDING = 768
_GOLDEN_ANGLE = 0.381966


class Regions(NamedTuple):
    """An image, or one field of a slide.

    ``label_map`` (rows, columns) numbers its regions from 0, and covers ``box``: left, top, right and bottom,
    in pixels of the image as displayed.
    """

    label_map: NDArray[np.uint8]
    box: Sequence[float]


class Finding(NamedTuple):
    """Where a term sits: ``regions`` are numbered through all of a case's fields."""

    term: int
    regions: NDArray[np.integer[Any]]
    measurements: dict[str, float]


class Frame(NamedTuple):
    """An image's (height, width) as displayed, its EXIF orientation, and a slide's (x, y) offset."""

    size: Sequence[int]
    orientation: int = 1
    offset: Sequence[int] = (0, 0)

    def as_stored(self, points: NDArray[Any]) -> NDArray[Any]:
        """Undo the orientation of (points, 2) x and y, as QuPath ignores it."""
        flipped = self.orientation in (2, 3, 6, 7), self.orientation in (3, 4, 7, 8)
        points = np.where(flipped, np.subtract(self.size[::-1], points), points)
        points = points[:, ::-1] if self.orientation >= 5 else points
        # A mirror turns a ring the other way round.
        return points[::-1] if self.orientation in (2, 4, 5, 7) else points


def regions_geojson(
    fields: Iterable[Regions],
    probabilities: NDArray[np.floating[Any]],
    findings: Sequence[Finding],
    terms: Sequence[str],
    frame: Frame,
    *,
    status: str = "ok",
    reason: str = "",
) -> bytes:
    """Return an annotation for each finding, and a detection for each region of tissue.

    ``probabilities`` is (regions, terms), with NaN where there is no answer. ``findings`` come most probable
    first. The file and each object carry the case's ``status``, and the ``reason`` for a flag.
    """
    about = {"status": status} | ({"reason": reason} if reason else {})
    # QuPath keeps an object's metadata, and shows this key as its description.
    metadata = about | ({"ANNOTATION_DESCRIPTION": f"{status}: {reason}"} if reason else {})
    cut, firsts = [], [0]
    for label_map, box in fields:
        firsts.append(firsts[-1] + int(label_map.max()) + 1)
        is_whole = tuple(box) == (0, 0, *frame.size[::-1])
        shape = label_map.shape if is_whole else np.minimum(label_map.shape, CELLS_OF_A_FIELD).tolist()
        cut.append(Regions(resample_labels(label_map, shape), box))
    field_of_region = np.arange(len(cut)).repeat(np.diff(firsts))
    shown = np.zeros(probabilities.shape, bool)
    for finding in findings:
        shown[finding.regions, finding.term] = True

    def feature(mask: NDArray[np.bool_], box: Sequence[float], properties: dict[str, Any]) -> list[Any]:
        scale = np.subtract(box[2:], box[:2]) / mask.shape[::-1]
        pieces = [
            [frame.as_stored(ring * scale + box[:2]).round(2).tolist() for ring in rings]
            for rings in polygons(mask)
        ]
        kind, coordinates = ("Polygon", pieces[0]) if len(pieces) == 1 else ("MultiPolygon", pieces)
        geometry = {"type": kind, "coordinates": coordinates}
        return [
            {"type": "Feature", "geometry": geometry, "properties": properties | {"metadata": metadata}}
        ] * bool(pieces)

    features, drawn = [], np.zeros(len(terms), int)
    for term, regions, measurements in findings:
        drawn[term] += 1
        if drawn[term] <= MOST_ANNOTATIONS_OF_A_TERM:
            owners = field_of_region[regions]
            parts = [(cut[own], regions[owners == own] - firsts[own]) for own in np.unique(owners)]
            properties = {"objectType": "annotation", "measurements": measurements} | _classed(terms, [term])
            features += feature(*_merged(parts), properties)
    answered = np.flatnonzero(~np.isnan(probabilities).all(axis=1))
    urgency = np.nan_to_num(probabilities[answered]).max(axis=1) + shown[answered].any(axis=1)
    for region in np.sort(answered[np.argsort(-urgency, kind="stable")[:MOST_DETECTIONS]]):
        field, own = cut[field_of_region[region]], probabilities[region]
        scores = {term: round(float(p), 4) for term, p in zip(terms, own, strict=True) if not np.isnan(p)}
        found = [int(term) for term in np.argsort(-own, kind="stable") if shown[region, term]]
        mask = field.label_map == region - firsts[field_of_region[region]]
        features += feature(
            mask, field.box, {"objectType": "detection", "measurements": scores} | _classed(terms, found)
        )
    left_out = {
        "annotations": int((drawn - MOST_ANNOTATIONS_OF_A_TERM).clip(0).sum()),
        "detections": max(len(answered) - MOST_DETECTIONS, 0),
    }
    origin = "top left of the scanned area" if any(frame.offset) else "top left of the image as stored"
    collection = {
        "type": "FeatureCollection",
        **about,
        "frame": {
            "units": "pixels",
            "origin": origin,
            "offset": list(frame.offset),
            "exif_orientation": frame.orientation,
        },
        **({"left_out": left_out} if any(left_out.values()) else {}),
        "features": features,
    }
    return json.dumps(collection, ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode()


def _merged(parts: Sequence[tuple[Regions, NDArray[Any]]]) -> tuple[NDArray[np.bool_], list[float]]:
    """Paint some regions of each of some fields on one mask, and return it with its box."""
    boxes = np.array([field.box for field, _ in parts], float)
    corner, extent = boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0) - boxes[:, :2].min(axis=0)
    cells = extent * parts[0][0].label_map.shape[::-1] / (boxes[0, 2:] - boxes[0, :2])
    cells = np.rint(cells * min(CELLS_OF_A_FINDING / cells.max(), 1)).clip(1).astype(int)
    mask = np.zeros(cells[::-1], bool)
    edges = np.rint((boxes - np.tile(corner, 2)) * np.tile(cells / extent, 2)).astype(int)
    for (field, regions), (left, top, right, bottom) in zip(parts, edges, strict=True):
        if (window := mask[top:bottom, left:right]).size:
            window |= np.isin(resample_labels(field.label_map, window.shape), regions)
    return mask, [*corner, *corner + extent]


def _classed(terms: Sequence[str], found: Sequence[int]) -> dict[str, Any]:
    if not found:
        return {}
    levels = colorsys.hsv_to_rgb((0.45 + found[0] * _GOLDEN_ANGLE) % 1, 0.9, 0.8)
    classification = {"name": terms[found[0]], "color": [round(255 * level) for level in levels]}
    return {"name": "; ".join(terms[term] for term in found), "classification": classification}
