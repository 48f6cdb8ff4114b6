"""From cases to stored regions and features, for images and slides alike."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pathdist.biopsy.fields import field_size, tissue_fields
from pathdist.biopsy.settings import FIELDS_PER_BATCH, BiopsySettings
from pathdist.errors import RefusedError
from pathdist_jobs.biopsy.cases import Described
from pathdist_jobs.biopsy.inputs import may_be_slide
from pathdist_jobs.biopsy.stages import features
from pathdist_jobs.biopsy.stages.features import Fields, Piece, Tiles
from pathdist_jobs.biopsy.stages.slides import Survey, SurveyedSlide, choose_fields, survey_slide
from pathdist_jobs.workflow import Executor
from pathdist_storage.encoding.schema import Array
from pathdist_storage.models.encoders import Encoder
from pathdist_storage.sources.source import Source
from pathdist_storage.store.handles import Result, load_any
from pathdist_storage.tables.manifest import Case

SAME_SCALE_WITHIN = 0.02
MOST_ENLARGEMENT = 1.5
TILED_ABOVE = 3  # fields' areas. Tiles of a smaller image would mostly overlap
TILES_PER_BATCH = 64  # each batch decodes the whole picture


@dataclass(frozen=True)
class Scale:
    """What a model's fields look like: their microns per pixel, if known, and their (height, width)."""

    mpp: float | None
    shape: tuple[int, int]


def describe_cases(
    executor: Executor,
    cases: Sequence[Case],
    stated: dict[str, float],
    settings: BiopsySettings,
    encoders: Sequence[Encoder],
    scale: Scale | None = None,
) -> tuple[list[Described], Scale]:
    """Cut and measure each case at a model's ``scale``. ``stated`` holds the manifest's microns per pixel.

    Without a scale these are training cases, and they set it.
    """
    surveys, in_files = _surveys(executor, cases)
    stated, training = in_files | stated, scale is None
    images = [row for row in range(len(cases)) if row not in surveys]
    mpps = [stated[cases[row].key] for row in images if cases[row].key in stated]
    mpp = scale.mpp if scale else statistics.median_low(mpps) if mpps else None
    if mpp is None and mpps and _zoom(max(mpps), min(mpps)) != 1:
        raise RefusedError(
            f"the images have from {min(mpps):g} to {max(mpps):g} microns per pixel, and the model does not "
            "know those of its training images; give them with --model-mpp, or train with a column 'mpp'"
        )
    fields = [Fields(cases[row].source, _zoom(stated.get(cases[row].key), mpp)) for row in images]
    common: dict[str, Any] = {"regions": settings.regions, "features": settings.features}
    results = executor.map(features.describe_fields, fields, **common)
    sizes = [cut.field_box[0, :1:-1] if cut else None for cut in load_any(results, "field_box")]
    scale = scale or Scale(mpp, _usual_shape(fields, sizes, settings))
    described = {
        row: Described(result, warning=_coarseness_warning(stated.get(cases[row].key), mpp))
        for row, result in zip(images, results, strict=True)
    }

    cut_up = {}
    for row, whole, result, size in zip(images, fields, results, sizes, strict=True):
        own_mpp = stated.get(cases[row].key)
        if not (settings.slides.tile_images and mpp and own_mpp and size is not None):
            continue
        if size.prod() * whole.zoom**2 > TILED_ABOVE * np.prod(scale.shape):
            described[row] = replace(described[row], whole=result, size=size.tolist(), pixel_area=own_mpp**2)
            cut_up[row] = _tiles(whole.source, size, own_mpp, mpp, scale.shape)

    slide_mpp = mpp or (settings.slides.mpp if training else None)
    slides = [SurveyedSlide(survey, stated.get(cases[row].key)) for row, survey in surveys.items()]
    plans = executor.map(choose_fields, slides, mpp=slide_mpp, shape=scale.shape)
    headers = load_any(list(surveys.values()), "mpp", "size")
    for row, plan, chosen, header in zip(surveys, plans, load_any(plans), headers, strict=True):
        own_mpp = stated.get(cases[row].key, float(header.mpp.max()) if header else None)
        described[row] = Described(plan, slide=surveys[row], warning=_coarseness_warning(own_mpp, slide_mpp))
        if chosen and header:
            pixel_area = stated[cases[row].key] ** 2 if cases[row].key in stated else float(header.mpp.prod())
            described[row] = replace(described[row], size=header.size.tolist(), pixel_area=pixel_area)
            whole = Fields(cases[row].source, shape=tuple(chosen.shape.tolist()))
            cut_up[row] = _batches(whole, chosen.field_box, FIELDS_PER_BATCH)

    uncut = [place for place, row in enumerate(images) if row not in cut_up]
    batches = [batch for own in cut_up.values() for batch in own]
    rows = [images[place] for place in uncut] + [row for row, own in cut_up.items() for _ in own]
    fields = [fields[place] for place in uncut] + batches
    results = [results[place] for place in uncut] + executor.map(
        features.describe_slide_fields, batches, **common
    )

    options = encoder_options(settings)
    encoded = [
        executor.map(
            features.encode_fields, map(features.CutFields, fields, results), encoder=each, **options
        )
        for each in encoders
    ]
    pieces: list[list[tuple[Fields, Piece]]] = [[] for _ in cases]
    for row, read, *piece in zip(rows, fields, results, *encoded, strict=True):
        pieces[row].append((read, Piece(piece)))
    whole_cases = [_with_pieces(described[row], own) for row, own in enumerate(pieces)]
    has_slides = any(case.slide and case.result.ok for case in whole_cases)
    return whole_cases, replace(scale, mpp=slide_mpp) if has_slides else scale


def encoder_options(settings: BiopsySettings) -> dict[str, Any]:
    """A field that is not cut has no use for feature maps: it takes the encoder's own summaries."""
    depths = () if settings.regions.method == "none" else settings.encoders.depths
    return {"depths": depths, "max_tiles": settings.encoders.max_tiles}


def includes_slides(executor: Executor, cases: Sequence[Case]) -> bool:
    return any(survey.ok for survey in _surveys(executor, cases)[0].values())


def _tiles(source: Source, size: Array, own_mpp: float, mpp: float, shape: tuple[int, int]) -> list[Fields]:
    field, (height, width) = field_size(size, own_mpp, shape, mpp)
    boxes = tissue_fields(np.ones((1, 1), bool), size.tolist(), field)
    return _batches(Tiles(source, shape=(height, width)), boxes, TILES_PER_BATCH)


def _batches(whole: Fields, field_box: Array, size: int) -> list[Fields]:
    boxes = tuple(map(tuple, field_box.tolist()))
    return [replace(whole, boxes=boxes[first : first + size]) for first in range(0, len(boxes), size)]


def _with_pieces(case: Described, pairs: list[tuple[Fields, Piece]]) -> Described:
    """Batches of glass are passed over, but one that failed fails its slide: the lesion may lie there."""
    pairs = [pair for pair in pairs if pair[1].features.status != "skipped"] or pairs
    reads, pieces = [read for read, _ in pairs], [piece for _, piece in pairs]
    return replace(case, reads=reads, pieces=pieces).after(result for piece in pieces for result in piece)


def _surveys(executor: Executor, cases: Sequence[Case]) -> tuple[dict[int, Result[Survey]], dict[str, float]]:
    """Return the survey of each case that is a slide, or that failed as one, by its row.

    Also return the microns per pixel of the pictures that state their own, by key.
    """
    rows = [row for row, case in enumerate(cases) if may_be_slide(case)]
    results = executor.map(survey_slide, [cases[row].source for row in rows])
    surveys, scales = {}, {}
    for row, result, survey in zip(rows, results, load_any(results, "size", "mpp"), strict=True):
        if not survey or survey.size.any():
            surveys[row] = result
        elif survey.mpp[0] > 0:
            scales[cases[row].key] = float(survey.mpp[0])
    return surveys, scales


def _zoom(mpp: float | None, model_mpp: float | None) -> float:
    ratio = mpp / model_mpp if mpp and model_mpp else 1.0
    return 1.0 if abs(ratio - 1) <= SAME_SCALE_WITHIN else round(ratio, 3)


def _coarseness_warning(mpp: float | None, model_mpp: float | None) -> str:
    """Enlarging restores no detail, and novelty does not always notice the blur."""
    if mpp and model_mpp and round(mpp / model_mpp, 1) > MOST_ENLARGEMENT:
        return (
            f"too coarse: enlarged from {mpp:.3g} microns per pixel to the model's {model_mpp:.3g}, so fine "
            "detail is missing; check mpp, and that the full resolution was exported"
        )
    return ""


def _usual_shape(
    fields: Sequence[Fields], own_sizes: Sequence[Array | None], settings: BiopsySettings
) -> tuple[int, int]:
    pairs = zip(fields, own_sizes, strict=True)
    sizes = [tuple(np.ceil(size[::-1] * each.zoom).tolist()) for each, size in pairs if size is not None]
    side = settings.slides.field_pixels
    width, height = statistics.median_low(sizes or [(side, side)])
    return int(height), int(width)
