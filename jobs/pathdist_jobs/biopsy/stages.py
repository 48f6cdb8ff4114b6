"""The biopsy stages: what workers run."""

import functools
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from pathdist import biopsy, evaluation, miml
from pathdist.biopsy.settings import DESCRIPTION_VERSION, FeatureSettings, RegionSettings
from pathdist.errors import CaseError
from pathdist_jobs.runner.stage import Stage
from pathdist_storage import images
from pathdist_storage.schema import Record, Variable
from pathdist_storage.sources import Source
from pathdist_storage.store import Result, Shared, load_all

LEARNER_VERSION = 1


def describe_image(
    item: tuple[Source, float], *, regions: RegionSettings, features: FeatureSettings
) -> Record:
    source, zoom = item
    rgb = images.decode_rgb(source.read())
    height, width = rgb.shape[:2]
    if zoom != 1:
        if height * width * zoom**2 > images.MAX_PIXELS:
            raise CaseError(f"at the model's scale it would be {zoom:g} times as wide, too large; check mpp")
        size = max(1, round(width * zoom)), max(1, round(height * zoom))
        rgb = np.asarray(cv2.resize(rgb, size, interpolation=cv2.INTER_AREA if zoom < 1 else cv2.INTER_CUBIC))
    described = biopsy.describe(rgb, regions, features)
    label_map = described.label_map
    boxes = np.array(
        [cv2.boundingRect((label_map == r).view(np.uint8)) for r in range(len(described.tissue))]
    )
    boxes[:, 2:] += boxes[:, :2]
    return {
        "features": described.features,
        "tissue": described.tissue,
        "box": np.rint(boxes * np.tile([width / label_map.shape[1], height / label_map.shape[0]], 2)),
        "label_map": label_map,
        "thumbnail": images.encode_jpeg(described.thumbnail),
        "size": (height, width),
    }


BOX = Variable(
    ("region", "edge"), "int32", "left, top, right and bottom of the region in the image", "pixels"
)
FEATURES = Stage(
    "biopsy-features",
    (1, DESCRIPTION_VERSION, images.VERSION),
    {
        "features": Variable(("region", "feature"), "float32", "the paper's 9 features, then any others"),
        "tissue": Variable(("region",), "float32", "share of the region that is tissue"),
        "box": BOX,
        "label_map": Variable(("row", "column"), "uint8", "the region of each pixel of the thumbnail"),
        "thumbnail": Variable((), "bytes", "the image as it was cut, in JPEG"),
        "size": Variable(("axis",), "int32", "height and width of the image, as displayed", "pixels"),
    },
    describe_image,
    batch=64,
    limit_s=120,
)


def bag_of(described: Record) -> NDArray[np.float32]:
    return described["features"][biopsy.in_bag(described["tissue"])]


@dataclass(frozen=True)
class Fit:
    """An unfitted estimator, and the rows and terms of the cohort that it learns from."""

    estimator: "miml.BagClassifier"
    rows: NDArray[np.intp]
    terms: NDArray[np.intp]


def training_set(
    cohort: dict[str, Any], rows: NDArray[np.intp], terms: NDArray[np.intp]
) -> "miml.TrainingSet":
    targets = cohort["targets"][np.ix_(rows, terms)]
    return miml.TrainingSet.of(bags_of(cohort, rows), targets, cohort["groups"][rows])


def bags_of(cohort: dict[str, Any], rows: NDArray[np.intp]) -> list[NDArray[np.float32]]:
    instances, starts = cohort["bags"].instances, cohort["bags"].starts
    return [instances[starts[row] : starts[row + 1]] for row in rows]


@functools.lru_cache(maxsize=1)
def _training_set(cohort: Shared, rows: tuple[int, ...], terms: tuple[int, ...]) -> "miml.TrainingSet":
    return training_set(cohort.load(), np.array(rows), np.array(terms))


def fit_member(item: tuple[Fit, "miml.MemberSpec"], *, cohort: Shared) -> Record:
    fit, spec = item
    return {
        "member": fit.estimator.fit_member(_training_set(cohort, tuple(fit.rows), tuple(fit.terms)), spec)
    }


MEMBERS = Stage(
    "biopsy-members",
    LEARNER_VERSION,
    {"member": Variable((), "object", "a group of base learners, fitted on one fold")},
    fit_member,
)


def combine_members(item: tuple[Fit, list[Result]], *, cohort: Shared) -> Record:
    fit, members = item
    data = _training_set(cohort, tuple(fit.rows), tuple(fit.terms))
    return {"estimator": fit.estimator.combine(data, [record["member"] for record in load_all(members)])}


ESTIMATORS = Stage(
    "biopsy-estimators",
    LEARNER_VERSION,
    {"estimator": Variable((), "object", "the fitted learner")},
    combine_members,
)


def predict_image(described: Result, *, model: Shared) -> Record:
    estimator, record = model.load()["estimator"], described.load("features", "tissue", "box")
    bags = [bag_of(record)]
    regions = np.flatnonzero(biopsy.in_bag(record["tissue"]))
    return {
        "probability": estimator.predict_proba(bags)[0],
        "novelty": estimator.novelty(bags)[0] / estimator.novelty_threshold_,
        "region": regions,
        "region_probability": estimator.predict_regions(bags)[0],
        "box": record["box"][regions],
    }


PREDICTIONS = Stage(
    "biopsy-predictions",
    LEARNER_VERSION,
    {
        "probability": Variable(("term",), "float32", "probability that the image shows the term"),
        "novelty": Variable((), "float32", "distance from the training data; above 1 is flagged"),
        "region": Variable(("region",), "int32", "number of each region that holds tissue"),
        "region_probability": Variable(
            ("region", "term"), "float32", "probability that the region shows the term"
        ),
        "box": BOX,
    },
    predict_image,
    batch=1024,
    limit_s=120,
)


def predict_held_out(item: tuple[Result, NDArray[np.intp]], *, cohort: Shared) -> Record:
    fitted, rows = item
    return {"probability": fitted.load()["estimator"].predict_proba(bags_of(cohort.load(), rows))}


HELD_OUT = Stage(
    "biopsy-held-out",
    LEARNER_VERSION,
    {"probability": Variable(("image", "term"), "float32", "probabilities for a split's test images")},
    predict_held_out,
)


def score_round(index: tuple[int, ...], *, scored: Shared, replicates: int, seed: int) -> Record:
    """Score one round of one method. Every unit draws the same patients, so differences are paired."""
    data = scored.load()
    probability, truth = data["probability"][index], data["truth"]
    drawn = evaluation.bootstrap_weights(data["groups"], replicates, rng=np.random.default_rng(seed))
    weights = np.vstack([np.ones_like(drawn[:1]), drawn])
    return {
        "scores": evaluation.score_terms(truth, probability, weights),
        "calibration": evaluation.calibration_sums(truth, probability, weights),
    }


SCORES = Stage(
    "biopsy-scores",
    1,
    {
        "scores": Variable(("replicate", "term", "metric"), "float32", "replicate 0 is the data as they are"),
        "calibration": Variable(
            ("replicate", "bin", "sum"), "float32", "weight, predicted and true positives"
        ),
    },
    score_round,
    batch=4,
)
