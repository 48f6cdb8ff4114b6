"""The biopsy report's pictures, and its count of terms."""

from collections.abc import Sequence

import numpy as np

from pathdist_jobs.biopsy.cases import Annotated
from pathdist_jobs.report.content import Picture, Section, Shape, outline
from pathdist_storage.encoding.schema import Array

REGIONS_LAYER, LEFT_OUT_LAYER = "regions", "left out"
MAX_FIELDS_MARKED = 200
SLIDE_WIDTH = 400


def case_pictures(case: Annotated, terms: Sequence[str]) -> list[Picture]:
    """Draw an image's regions or a slide's fields, and fill those where each term present sits."""
    if case.probability is None:
        return []
    if overview := case.described.overview:
        scale, thumbnail = SLIDE_WIDTH / case.described.size[1], overview.load("thumbnail").thumbnail
        height, width = max(round(scale * case.described.size[0]), 1), SLIDE_WIDTH
        shapes = _field_shapes(case, terms, scale)
    else:
        cut = case.described.pieces[0].features.load("thumbnail", "label_map")
        (height, width), thumbnail = cut.label_map.shape[1:], cut.thumbnail
        shapes = _region_shapes(case, cut.label_map[0], terms)
    found = [f"{terms[term]} {case.probability[term]:.2f}" for term in np.flatnonzero(case.present).tolist()]
    return [Picture(thumbnail, width, height, shapes, ", ".join(found) or "no term")]


def _region_shapes(case: Annotated, label_map: Array, terms: Sequence[str]) -> list[Shape]:
    if not case.fields:
        return []
    scores = case.fields.region_probability
    paths = {
        region: outline(label_map == region) for region in np.flatnonzero(~np.isnan(scores[:, 0])).tolist()
    }
    return [Shape(path, REGIONS_LAYER, faint=True) for path in paths.values()] + [
        _filled(paths[region], terms[column], scores[region, column])
        for column, region in np.argwhere(case.shown_regions().T).tolist()
    ]


def _field_shapes(case: Annotated, terms: Sequence[str], scale: float) -> list[Shape]:
    if not (fields := case.fields):
        return []
    boxes = fields.field_box * scale

    def path(chosen: Array) -> str:
        return "".join(
            f"M{left:.1f} {top:.1f}H{right:.1f}V{bottom:.1f}H{left:.1f}Z"
            for left, top, right, bottom in chosen
        )

    shapes = [Shape(path(boxes), REGIONS_LAYER, faint=True)] if len(boxes) <= MAX_FIELDS_MARKED else []
    if (left_out := np.isnan(fields.probability[:, 0])).any():
        shapes.append(Shape(path(boxes[left_out][:MAX_FIELDS_MARKED]), LEFT_OUT_LAYER, "blur, pen or a fold"))
    for term in np.flatnonzero(case.present).tolist():
        scores = fields.probability[:, term]
        marked = np.unique(
            np.concatenate([fields.field[each.regions] for each in case.lesions if each.term == term])
        )
        best = marked[np.argsort(-scores[marked], kind="stable")[:MAX_FIELDS_MARKED]]
        shapes += [_filled(path(boxes[[row]]), terms[term], scores[row]) for row in best.tolist()]
    return shapes


def _filled(path: str, term: str, score: float) -> Shape:
    return Shape(path, term, f"{term} {score:.2f}", filled=True)


def terms_section(terms: Sequence[str], thresholds: Array, probability: Array, patients: Array) -> Section:
    counts = [(each > thresholds).sum(axis=0) for each in (probability, patients)]
    rows = [
        [term, f"{threshold:.2f}", f"{images:,}", f"{people:,}"]
        for term, threshold, images, people in zip(terms, thresholds, *counts, strict=True)
    ]
    text = "Where the probability is above the term's threshold."
    return Section("Terms found", text, ["term", "threshold", "images", "patients"], rows)
