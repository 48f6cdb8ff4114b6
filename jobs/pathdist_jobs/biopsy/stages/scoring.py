"""Reading masks, and scoring under the bootstrap."""

from typing import NamedTuple, TypedDict

import numpy as np

from pathdist import evaluation
from pathdist.biopsy.pixels import resample_labels
from pathdist.errors import CaseError
from pathdist.evaluation.calls import CALL_METRICS, estimate_calls
from pathdist.evaluation.multilabel import TERM_METRICS
from pathdist_jobs.biopsy.stages.features import Features
from pathdist_jobs.runtime.stage import stage
from pathdist_storage.encoding.schema import Array, Record, stored
from pathdist_storage.readers import pictures
from pathdist_storage.sources.source import Source
from pathdist_storage.store.handles import Result, Shared

METRICS = tuple(dict.fromkeys(TERM_METRICS + CALL_METRICS))


class MaskedImage(NamedTuple):
    mask: Source
    features: Result[Features]


class MaskCounts(Record):
    pixels: Array = stored("region class", "int64", "how much of each class is in the region", "pixels")


@stage("biopsy-masks", (1, pictures.VERSION), batch=256, limit_s=120)
def count_mask(image: MaskedImage, *, values: tuple[int, ...]) -> MaskCounts:
    from pathdist_storage.readers import scans

    cut = image.features.load("field_box", "label_map")
    try:
        mask = scans.picture_labels(image.mask.read())
    except CaseError as error:
        raise CaseError(f"mask: {error}") from None
    width, height = cut.field_box[0, 2:]
    if mask.shape != (height, width):
        raise CaseError(
            f"mask: it is {mask.shape[1]} x {mask.shape[0]} pixels, but its image {width} x {height}"
        )
    regions = resample_labels(cut.label_map[0], mask.shape)
    counts = [np.bincount(regions[mask == value], minlength=cut.label_map.max() + 1) for value in values]
    return MaskCounts(pixels=np.column_stack(counts))


class Scored(TypedDict):
    """(..., rounds, rows, terms) probabilities and the thresholds that call them, their (rows, terms) truth,
    each row's patient, and the (rounds, rows) fold that it was held out in."""

    probability: Array
    thresholds: Array
    truth: Array
    groups: Array
    folds: Array


class Replicates(Record):
    value: Array = stored("term metric", "float64", "the score of the data as they are")
    low: Array = stored("replicate term metric", "float32", "replicates behind its interval's lower end")
    high: Array = stored("replicate term metric", "float32", "those behind its upper end")
    shares: Array = stored("group term metric", "float32", "each patient's share of the score")


@stage("biopsy-scores", 4, batch=4)
def score_round(index: tuple[int, ...], *, scored: Shared[Scored], replicates: int, seed: int) -> Replicates:
    """Score one round of one method. Every round weights the patients alike, so differences are paired."""
    data, rng = scored.load(), np.random.default_rng(seed)
    truth, probability, folds = data["truth"], data["probability"][index], data["folds"][index[-1]]
    found = evaluation.multilabel.estimate_terms(
        truth, probability, data["groups"], replicates, rng=rng, folds=folds
    )
    called = np.where(np.isnan(probability), np.nan, probability > data["thresholds"][index])
    calls = estimate_calls(truth, called, data["groups"], replicates, rng=np.random.default_rng(seed))
    # Those of the first that call a term above a half give way to those at its threshold.
    columns = [
        len(TERM_METRICS) + CALL_METRICS.index(name) if name in CALL_METRICS else TERM_METRICS.index(name)
        for name in METRICS
    ]
    value, low, high, shares = (
        np.concatenate([getattr(found, name), getattr(calls, name)], axis=-1)[..., columns]
        for name in Replicates.fields
    )
    return Replicates(value=value[0], low=low, high=high, shares=shares)
