"""The biopsy report's pictures, and its count of terms."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pathdist.evaluation.multilabel import THRESHOLD
from pathdist_jobs.biopsy.applying import Annotated
from pathdist_jobs.report.content import Picture, Section, Shape, outline
from pathdist_storage.store.handles import load_all

REGIONS_LAYER = "regions"
MAX_FIELDS_MARKED = 200
SLIDE_WIDTH = 400


def case_picture(case: Annotated, terms: Sequence[str]) -> Picture:
    """Draw an image's regions or a slide's fields, and fill those where each term present sits."""
    slide, probability = case.described.slide, case.record["probability"].tolist()
    located = "region_probability" in case.record
    if slide:
        stored = slide.load("thumbnail", "size")
        scale = SLIDE_WIDTH / stored["size"][1]
        height, width = max(round(scale * stored["size"][0]), 1), SLIDE_WIDTH
        shapes = _field_shapes(case, terms, scale) if located else []
    else:
        stored = case.described.pieces[0][0].load("thumbnail", "label_map")
        height, width = stored["label_map"].shape[1:]
        shapes = _region_shapes(case, terms) if located else []
    found = [
        f"{term} {value:.2f}" for term, value in zip(terms, probability, strict=True) if value > THRESHOLD
    ]
    return Picture(stored["thumbnail"], width, height, shapes, ", ".join(found) or "no term")


def _region_shapes(case: Annotated, terms: Sequence[str]) -> list[Shape]:
    [(label_map, _, scores)] = case.fields()
    paths = {
        region: outline(label_map == region) for region in np.flatnonzero(~np.isnan(scores[:, 0])).tolist()
    }
    return [Shape(path, REGIONS_LAYER, faint=True) for path in paths.values()] + [
        _filled(paths[region], terms[column], scores[region, column])
        for column, region in np.argwhere(case.shown(scores).T).tolist()
    ]


def _field_shapes(case: Annotated, terms: Sequence[str], scale: float) -> list[Shape]:
    records = load_all([piece[0] for piece in case.described.pieces], "field_box")
    boxes = np.concatenate([record["field_box"] for record in records]) * scale
    paths = [
        f"M{left:.1f} {top:.1f}H{right:.1f}V{bottom:.1f}H{left:.1f}Z" for left, top, right, bottom in boxes
    ]
    shapes = [Shape("".join(paths), REGIONS_LAYER, faint=True)] if len(paths) <= MAX_FIELDS_MARKED else []
    for column in np.flatnonzero(case.record["probability"] > THRESHOLD).tolist():
        scores = case.record["field_probability"][:, column]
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
