"""A model's probabilities, from stored features."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from pathdist import biopsy, miml
from pathdist.biopsy.settings import PREDICTION_VERSION
from pathdist.evaluation.multilabel import THRESHOLD
from pathdist.reports.vocabulary import Vocabulary
from pathdist_jobs.biopsy.stages.features import Embeddings, Features, RegionBoxes
from pathdist_jobs.runtime.stage import stage
from pathdist_storage.encoding.schema import Array, Record, stored
from pathdist_storage.store.handles import Result, Shared, load_all


class Piece(tuple[Result, ...]):
    """The features of an image or of a batch of a slide's fields, then each encoder's."""

    @property
    def features(self) -> Result[Features]:
        return self[0]


class Fitted(TypedDict):
    """What a biopsy model holds."""

    predictor: "miml.predictor.Predictor"
    vocabulary: "Vocabulary | None"


def bag_of(own: Features, *encoded: Embeddings) -> Array:
    """Join a piece's features side by side, for the regions that hold tissue."""
    return np.hstack([own.features, *(each.features for each in encoded)])[biopsy.in_bag(own.tissue)]


class Predictions(RegionBoxes):
    probability: Array = stored("field term", "float32", "probability that the field shows the term")
    novelty: Array = stored("field", "float32", "distance from the training data; above 1 is flagged")
    tissue: Array = stored("field", "float32", "mean share of tissue in the field's regions")
    region_probability: Array = stored("region term", "float32", "that the region shows it; NaN for glass")


@stage("biopsy-predictions", PREDICTION_VERSION, batch=1024, limit_s=600)
def predict_fields(piece: Piece, *, model: Shared[Fitted]) -> Predictions:
    predictor, own = model.load()["predictor"], piece.features.load("features", "tissue", "field", "box")
    kept = biopsy.in_bag(own.tissue)
    bags = np.split(bag_of(own, *load_all(piece[1:])), np.bincount(own.field[kept]).cumsum()[:-1])
    probability, located = predictor.located(bags)
    regions = np.full((len(kept), predictor.terms), np.nan)
    regions[kept] = np.concatenate(located)
    return Predictions(
        probability=probability,
        novelty=predictor.novelties(bags) / predictor.novelty.threshold,
        tissue=np.bincount(own.field, own.tissue) / np.bincount(own.field),
        region_probability=regions,
        box=own.box,
    )


class SlidePrediction(Record):
    probability: Array = stored("term", "float32", "for a slide as one bag, as in a model trained on slides")


@stage("biopsy-slide-predictions", PREDICTION_VERSION, batch=64)
def predict_slide(pieces: Sequence[Piece], *, model: Shared[Fitted]) -> SlidePrediction:
    bag = np.concatenate([bag_of(*load_all(piece)) for piece in pieces])
    return SlidePrediction(probability=model.load()["predictor"].probabilities([bag])[0])


def shown_regions(probability: Array, region_probability: Array) -> Array:
    """Mark, in a case's (regions, terms), those in the top of a present term's range."""
    of_tissue = region_probability[~np.isnan(region_probability[:, 0])]
    levels = np.quantile(of_tissue, [0.5, 1], axis=0, method="higher").mean(axis=0)
    return (region_probability >= levels) & (probability > THRESHOLD)
