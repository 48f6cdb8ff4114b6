"""What workers run to give a model's probabilities, from stored features."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pathdist import biopsy, miml
from pathdist.biopsy.settings import PREDICTION_VERSION
from pathdist_jobs.biopsy.stages import BOX
from pathdist_jobs.runner.stage import Stage
from pathdist_storage.encoding.schema import Record, Variable
from pathdist_storage.store.handles import Result, Shared, load_all

Piece = tuple[Result, ...]
"""The features of an image or of a batch of a slide's fields, then each encoder's."""


def bag_of(records: Sequence[Record]) -> NDArray[np.float32]:
    """Join a piece's features side by side, for the regions that hold tissue."""
    return np.hstack([record["features"] for record in records])[biopsy.in_bag(records[0]["tissue"])]


def predict_fields(piece: Piece, *, model: Shared) -> Record:
    predictor: miml.predictor.Predictor = model.load()["predictor"]
    record = piece[0].load("features", "tissue", "field", "box")
    kept = biopsy.in_bag(record["tissue"])
    instances = bag_of([record, *load_all(piece[1:])])
    bags = np.split(instances, np.bincount(record["field"][kept]).cumsum()[:-1])
    probability, located = predictor.located(bags)
    regions = np.full((len(kept), predictor.terms), np.nan)
    regions[kept] = np.concatenate(located)
    return {
        "probability": probability,
        "novelty": predictor.novelties(bags) / predictor.novelty.threshold,
        "tissue": np.bincount(record["field"], record["tissue"]) / np.bincount(record["field"]),
        "region_probability": regions,
        "box": record["box"],
    }


PREDICTIONS = Stage(
    "biopsy-predictions",
    PREDICTION_VERSION,
    {
        "probability": Variable(("field", "term"), "float32", "probability that the field shows the term"),
        "novelty": Variable(("field",), "float32", "distance from the training data; above 1 is flagged"),
        "tissue": Variable(("field",), "float32", "mean share of tissue in the field's regions"),
        "region_probability": Variable(
            ("region", "term"), "float32", "probability that the region shows the term; NaN for glass"
        ),
        "box": BOX,
    },
    predict_fields,
    batch=1024,
    limit_s=600,
)


def predict_slide(pieces: Sequence[Piece], *, model: Shared) -> Record:
    bag = np.concatenate([bag_of(load_all(piece)) for piece in pieces])
    return {"probability": model.load()["predictor"].probabilities([bag])[0]}


SLIDE_PREDICTIONS = Stage(
    "biopsy-slide-predictions",
    PREDICTION_VERSION,
    {
        "probability": Variable(
            ("term",), "float32", "for a slide as one bag, as in a model trained on slides"
        )
    },
    predict_slide,
    batch=64,
)
