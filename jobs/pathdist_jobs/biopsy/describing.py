"""From cases to stored regions and features, for images and slides alike."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from pathdist.biopsy.settings import FIELDS_PER_BATCH, BiopsySettings
from pathdist_jobs.biopsy import stages
from pathdist_jobs.biopsy.inputs import may_be_slide
from pathdist_jobs.biopsy.prediction import Piece
from pathdist_jobs.biopsy.stages import Fields
from pathdist_jobs.run import Run
from pathdist_storage.models.encoders import Encoder
from pathdist_storage.store.handles import Result, load_all
from pathdist_storage.tables.manifest import Case

SAME_SCALE_WITHIN = 0.02


@dataclass(frozen=True)
class Scale:
    """What a model's fields look like: their microns per pixel, if known, and their (height, width)."""

    mpp: float | None
    shape: tuple[int, int]


@dataclass(frozen=True)
class Described:
    """One case. ``result`` gives its status; only if that is ``ok`` has it ``pieces``, all ``ok``."""

    result: Result
    pieces: list[Piece] = field(default_factory=list)
    slide: Result | None = None
    """The survey of a slide."""

    def after(self, results: Iterable[Result]) -> "Described":
        """Take on the failure, or the freshness, of further results about this case."""
        results = [self.result, *results]
        worst = min(results, key=lambda result: result.ok)
        if not worst.ok:
            return Described(worst)
        return replace(self, result=replace(worst, fresh=any(result.fresh for result in results)))

    def sample(self, settings: BiopsySettings) -> list[Piece]:
        """Return the pieces that stand for the case in one bag."""
        return self.pieces[: settings.slides.bag_fields // FIELDS_PER_BATCH]


def describe_cases(
    run: Run,
    cases: Sequence[Case],
    stated: dict[str, float],
    settings: BiopsySettings,
    encoders: Sequence[Encoder],
    scale: Scale | None = None,
) -> tuple[list[Described], Scale]:
    """Cut and measure each case at a model's ``scale``. ``stated`` holds the manifest's microns per pixel.

    Without a scale these are training cases: they set it, and of a slide only its sample is read.
    """
    surveys = _surveys(run, cases)
    pictures = [row for row in range(len(cases)) if row not in surveys]
    mpp = (
        scale.mpp
        if scale
        else _median(stated[cases[row].key] for row in pictures if cases[row].key in stated)
    )
    items = [(row, Fields(cases[row].source, _zoom(stated.get(cases[row].key), mpp))) for row in pictures]
    common = {"regions": settings.regions, "features": settings.features}
    results = run.map(stages.FEATURES, [fields for _, fields in items], **common)
    most_fields = None if scale else settings.slides.bag_fields
    scale = scale or Scale(mpp, _usual_shape([fields for _, fields in items], results, settings))
    described = {row: Described(result) for row, result in zip(pictures, results, strict=True)}
    if surveys:
        if any(survey.ok for survey in surveys.values()):
            scale = Scale(scale.mpp or settings.slides.mpp, scale.shape)
        asked = [(survey, stated.get(cases[row].key)) for row, survey in surveys.items()]
        plans = run.map(stages.SLIDE_FIELDS, asked, mpp=scale.mpp, shape=scale.shape)
        for row, plan, record in zip(surveys, plans, load_all(plans), strict=True):
            described[row] = Described(plan, slide=surveys[row])
            boxes = tuple(map(tuple, record["field_box"][:most_fields].tolist())) if record else ()
            for first in range(0, len(boxes), FIELDS_PER_BATCH):
                batch = boxes[first : first + FIELDS_PER_BATCH]
                items.append(
                    (row, Fields(cases[row].source, boxes=batch, shape=tuple(record["shape"].tolist())))
                )
        results += run.map(stages.SLIDE_FEATURES, [fields for _, fields in items[len(pictures) :]], **common)
    cut = [(fields, result) for (_, fields), result in zip(items, results, strict=True)]
    options = settings.encoders.model_dump(exclude={"names"})
    encoded = [run.map(stages.EMBEDDINGS, cut, encoder=encoder, **options) for encoder in encoders]
    pieces: list[list[Piece]] = [[] for _ in cases]
    for (row, _), *piece in zip(items, results, *encoded, strict=True):
        pieces[row].append(tuple(piece))
    return [_with_pieces(described[row], own) for row, own in enumerate(pieces)], scale


def _with_pieces(case: Described, pieces: list[Piece]) -> Described:
    """Batches of glass are passed over, but one that failed fails its slide: the lesion may lie there."""
    pieces = [piece for piece in pieces if piece[0].status != "skipped"] or pieces
    return replace(case, pieces=pieces).after(result for piece in pieces for result in piece)


def _surveys(run: Run, cases: Sequence[Case]) -> dict[int, Result]:
    """Return the survey of each case that is a slide, or that failed as one, by its row."""
    rows = [row for row, case in enumerate(cases) if may_be_slide(case)]
    results = run.map(stages.SURVEYS, [cases[row].source for row in rows])
    triples = zip(rows, results, load_all(results, "size"), strict=True)
    return {row: result for row, result, record in triples if not record or record["size"].any()}


def _zoom(mpp: float | None, model_mpp: float | None) -> float:
    ratio = mpp / model_mpp if mpp and model_mpp else 1.0
    return 1.0 if abs(ratio - 1) <= SAME_SCALE_WITHIN else round(ratio, 3)


def _usual_shape(
    fields: Sequence[Fields], results: Sequence[Result], settings: BiopsySettings
) -> tuple[int, int]:
    pairs = zip(fields, load_all(results, "field_box"), strict=True)
    sizes = [
        tuple(np.ceil(record["field_box"][0, 2:] * each.zoom).tolist()) for each, record in pairs if record
    ]
    side = settings.slides.field_pixels
    width, height = statistics.median_low(sizes or [(side, side)])
    return int(height), int(width)


def _median(values: Iterable[float]) -> float | None:
    listed = list(values)
    return statistics.median_low(listed) if listed else None
