"""Biopsy regions as GeoJSON that QuPath imports."""

import colorsys
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pathdist_storage.readers.pictures import as_displayed
from pathdist_storage.results.outlines import polygons

_UNDO_ORIENTATION = {6: 8, 8: 6}  # the other six undo themselves
_GOLDEN_ANGLE = 0.381966


@dataclass(frozen=True)
class Regions:
    """The regions of an image, or of one tile of a slide.

    ``label_map`` (rows, columns) holds region indices and covers ``box``: left, top, right and bottom, in
    pixels of the image as displayed. ``probabilities`` is (regions, terms), with NaN for bare glass.
    ``shown`` is (regions, terms): true where the region is to be classed with the term.
    """

    label_map: NDArray[np.integer[Any]]
    box: Sequence[float]
    probabilities: NDArray[np.floating[Any]]
    shown: NDArray[np.bool_]


def regions_geojson(
    tiles: Iterable[Regions],
    terms: Sequence[str],
    *,
    orientation: int = 1,
    offset: Sequence[int] = (0, 0),
    status: str = "ok",
    reason: str = "",
) -> bytes:
    """Return one annotation for each region of tissue, classed by its likeliest shown term.

    Coordinates are pixels of the image as stored, from its top left corner: QuPath ignores the EXIF
    ``orientation`` that the regions were found under, so it is undone here. Only whole images have one.
    Where a slide's scanned area starts at an (x, y) ``offset``, they start there too, as QuPath's do.
    The file and each annotation carry the case's ``status``, and the ``reason`` for a flag.
    """
    about = {"status": status} | ({"reason": reason} if reason else {})
    # QuPath keeps an object's metadata, and shows this key as its description.
    metadata = about | ({"ANNOTATION_DESCRIPTION": f"{status}: {reason}"} if reason else {})
    features = []
    for tile in tiles:
        left, top, right, bottom = tile.box
        width, height = right - left, bottom - top
        if orientation >= 5:
            width, height = height, width
        label_map = as_displayed(tile.label_map, _UNDO_ORIENTATION.get(orientation, orientation))
        scale = np.array([width / label_map.shape[1], height / label_map.shape[0]])
        for region in np.flatnonzero(~np.isnan(tile.probabilities).all(axis=1)):
            pieces = [
                [(ring * scale + (left, top)).round(2).tolist() for ring in rings]
                for rings in polygons(label_map == region)
            ]
            if pieces:
                kind, coordinates = ("Polygon", pieces[0]) if len(pieces) == 1 else ("MultiPolygon", pieces)
                properties = _properties(terms, tile.probabilities[region], tile.shown[region])
                features.append({
                    "type": "Feature",
                    "geometry": {"type": kind, "coordinates": coordinates},
                    "properties": properties | {"metadata": metadata},
                })  # fmt: skip
    origin = "top left of the scanned area" if any(offset) else "top left of the image as stored"
    frame = {"units": "pixels", "origin": origin, "offset": list(offset), "exif_orientation": orientation}
    collection = {"type": "FeatureCollection", **about, "frame": frame, "features": features}
    return json.dumps(collection, ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode()


def _properties(
    terms: Sequence[str], probabilities: NDArray[Any], shown: NDArray[np.bool_]
) -> dict[str, Any]:
    scores = {
        term: round(float(p), 4) for term, p in zip(terms, probabilities, strict=True) if not np.isnan(p)
    }
    properties: dict[str, Any] = {"objectType": "annotation", "measurements": scores}
    if found := [int(term) for term in np.argsort(-probabilities, kind="stable") if shown[term]]:
        colour = [
            round(255 * level)
            for level in colorsys.hsv_to_rgb((0.45 + found[0] * _GOLDEN_ANGLE) % 1, 0.9, 0.8)
        ]
        properties["name"] = "; ".join(terms[term] for term in found)
        properties["classification"] = {"name": terms[found[0]], "color": colour}
    return properties
