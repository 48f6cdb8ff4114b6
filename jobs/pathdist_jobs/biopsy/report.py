"""The biopsy report's pictures, and its count of terms."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pathdist.evaluation.multilabel import THRESHOLD
from pathdist_jobs.biopsy.cases import Annotated
from pathdist_jobs.biopsy.stages.prediction import Piece, shown_regions
from pathdist_jobs.report.content import Picture, Section, Shape, outline
from pathdist_storage.encoding.schema import Array
from pathdist_storage.store.handles import load_all

REGIONS_LAYER = "regions"
MAX_FIELDS_MARKED = 200
SLIDE_WIDTH = 400


def case_pictures(case: Annotated, terms: Sequence[str]) -> list[Picture]:
    """Draw an image's regions or a slide's fields, and fill those where each term present sits."""
    probability, fields, pieces = case.probability, case.fields, case.described.pieces
    if probability is None:
        return []
    if case.described.slide:
        survey = case.described.slide.load("thumbnail", "size")
        scale, thumbnail = SLIDE_WIDTH / survey.size[1], survey.thumbnail
        height, width = max(round(scale * survey.size[0]), 1), SLIDE_WIDTH
        shapes = _field_shapes(pieces, probability, fields.probability, terms, scale) if fields else []
    else:
        cut = pieces[0].features.load("thumbnail", "label_map")
        (height, width), thumbnail = cut.label_map.shape[1:], cut.thumbnail
        shapes = (
            _region_shapes(cut.label_map[0], probability, fields.region_probability, terms) if fields else []
        )
    found = [
        f"{term} {value:.2f}" for term, value in zip(terms, probability, strict=True) if value > THRESHOLD
    ]
    return [Picture(thumbnail, width, height, shapes, ", ".join(found) or "no term")]


def _region_shapes(label_map: Array, probability: Array, scores: Array, terms: Sequence[str]) -> list[Shape]:
    paths = {
        region: outline(label_map == region) for region in np.flatnonzero(~np.isnan(scores[:, 0])).tolist()
    }
    return [Shape(path, REGIONS_LAYER, faint=True) for path in paths.values()] + [
        _filled(paths[region], terms[column], scores[region, column])
        for column, region in np.argwhere(shown_regions(probability, scores).T).tolist()
    ]


def _field_shapes(
    pieces: Sequence[Piece], probability: Array, by_field: Array, terms: Sequence[str], scale: float
) -> list[Shape]:
    cuts = load_all([piece.features for piece in pieces], "field_box")
    boxes = np.concatenate([cut.field_box for cut in cuts]) * scale
    paths = [
        f"M{left:.1f} {top:.1f}H{right:.1f}V{bottom:.1f}H{left:.1f}Z" for left, top, right, bottom in boxes
    ]
    shapes = [Shape("".join(paths), REGIONS_LAYER, faint=True)] if len(paths) <= MAX_FIELDS_MARKED else []
    for column in np.flatnonzero(probability > THRESHOLD).tolist():
        scores = by_field[:, column]
        best = [row for row in np.argsort(-scores)[:MAX_FIELDS_MARKED] if scores[row] > THRESHOLD]
        shapes += [_filled(paths[row], terms[column], scores[row]) for row in best]
    return shapes


def _filled(path: str, term: str, score: float) -> Shape:
    return Shape(path, term, f"{term} {score:.2f}", filled=True)


def terms_section(
    terms: Sequence[str], probability: NDArray[Any], patients: Sequence[NDArray[Any]]
) -> Section:
    counts = [
        (np.reshape(each, (-1, len(terms))) > THRESHOLD).sum(axis=0) for each in (probability, patients)
    ]
    rows = [[term, f"{images:,}", f"{people:,}"] for term, images, people in zip(terms, *counts, strict=True)]
    return Section("Terms found", "Where the probability is above 0.5.", ["term", "images", "patients"], rows)
