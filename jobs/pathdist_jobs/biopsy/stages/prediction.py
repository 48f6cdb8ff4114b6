"""A learner's probabilities for fields and regions, from stored features."""

import time
from collections.abc import Sequence
from typing import NamedTuple, NotRequired, TypedDict

import numpy as np

from pathdist import biopsy, miml
from pathdist.biopsy.quality import QualityLimits
from pathdist.biopsy.rule import Rule
from pathdist.biopsy.settings import PREDICTION_VERSION
from pathdist.reports.vocabulary import Vocabulary
from pathdist_jobs.biopsy.stages.features import FieldBoxes, FieldQuality, Piece, RegionBoxes, bags_of
from pathdist_jobs.biopsy.stages.training import FittedEstimator, Timed
from pathdist_jobs.runtime.stage import stage
from pathdist_storage.encoding.schema import Array, stored
from pathdist_storage.store.handles import Result, Shared, load_all


class Fitted(TypedDict):
    """What a biopsy model holds. One of format 1 has no ``rule`` and no ``limits``."""

    predictor: "miml.predictor.Predictor"
    vocabulary: "Vocabulary | None"
    rule: NotRequired[Rule]
    limits: NotRequired[QualityLimits]


class Predictions(RegionBoxes, FieldBoxes, FieldQuality):
    probability: Array = stored("field term", "float32", "the learner's, that the field shows the term")
    novelty: Array = stored("field", "float32", "distance from the training data; above 1 is flagged")
    tissue: Array = stored("field", "float32", "mean share of tissue in the field's regions")
    region_probability: Array = stored("region term", "float32", "that the region shows it; NaN for glass")
    field: Array = stored("region", "int32", "the field that the region is in")
    region_share: Array = stored("region", "float32", "share of a slide's field that is the region's tissue")


def joined(pieces: Sequence[Predictions]) -> Predictions:
    """Return the predictions of a case, with its fields numbered through all its pieces."""
    if len(pieces) == 1:
        return pieces[0]
    whole = Predictions.read(lambda name: np.concatenate([getattr(piece, name) for piece in pieces]))
    firsts = np.cumsum([0, *(len(piece.tissue) for piece in pieces[:-1])])
    whole.field = whole.field + firsts.repeat([len(piece.field) for piece in pieces])
    return whole


@stage("biopsy-predictions", PREDICTION_VERSION, batch=1024, limit_s=600)
def predict_fields(piece: Piece, *, model: Shared[Fitted]) -> Predictions:
    return _predict(piece, model.load()["predictor"])


def _predict(piece: Piece, predictor: "miml.predictor.Predictor") -> Predictions:
    own = piece.features.load("features", "tissue", "field", "box", "field_box", "quality", "share")
    bags, kept = bags_of(own, *load_all(piece[1:])), biopsy.in_bag(own.tissue)
    probability, located = predictor.located(bags)
    regions = np.full((len(kept), predictor.terms), np.nan, np.float32)
    regions[kept] = np.concatenate(located)
    return Predictions(
        probability=probability.astype(np.float32),
        novelty=predictor.novelties(bags) / predictor.novelty.threshold,
        tissue=np.bincount(own.field, own.tissue) / np.bincount(own.field),
        region_probability=regions,
        region_share=own.share * own.tissue,
        **{name: getattr(own, name) for name in ("field", "box", "field_box", "quality")},
    )


class Tested(NamedTuple):
    estimator: Result[FittedEstimator]
    cases: list[list[Piece]]


class HeldOutCases(Timed):
    cases: list[dict[str, Array]] = stored("", "object", "for each case, the variables of its predictions")


@stage("biopsy-held-out", PREDICTION_VERSION)
def predict_held_out(tested: Tested) -> HeldOutCases:
    predictor, started = tested.estimator.load("predictor").predictor, time.thread_time()
    cases = [vars(joined([_predict(piece, predictor) for piece in pieces])) for pieces in tested.cases]
    return HeldOutCases(cases=cases, seconds=time.thread_time() - started)
