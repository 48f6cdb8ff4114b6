"""Finding a mammogram's calcifications, and their clusters."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pathdist import mammo
from pathdist.mammo.marks import Floats, Spots
from pathdist.mammo.settings import DETECTOR_VERSION, MammoSettings
from pathdist_jobs.mammo.stages.reading import READING, Geometry, Input, View
from pathdist_jobs.runtime.stage import stage
from pathdist_storage.encoding.schema import Array, Record, stored
from pathdist_storage.store.handles import Result, Shared, load_all

CLOSE_SCORE = 0.5
SharedDetector = Shared["mammo.detector.Detector"]


class WithCandidates(Record):
    candidates: Any = stored("", "object", "peaks with their features or windows")


class Measured(View, WithCandidates):
    pass


@stage("mammo-candidates", READING, batch=32, limit_s=300)
def measure_image(image: Input, *, settings: MammoSettings) -> Measured:
    tissue, view = image.tissue(settings.spacing_mm)
    return Measured(**vars(view), candidates=mammo.examples.measure_candidates(tissue, settings))


class ScoredSpots(Record):
    xy_mm: Array = stored("spot axis", "float64", "position from the top-left corner", "mm")
    scores: Array = stored("spot", "float64", "the detector's score, falling")

    @property
    def spots(self) -> Spots:
        return Spots(self.xy_mm, self.scores)


class Band(NamedTuple):
    image: Input
    number: int
    of: int


class Scanned(View, ScoredSpots):
    count: int = stored("", "int32", "how many spots the whole image keeps")


@stage("mammo-scans", (*READING, DETECTOR_VERSION), batch=4, limit_s=900)
def scan_band(band: Band, *, model: SharedDetector) -> Scanned:
    detector = model.load()
    tissue, view = band.image.tissue(detector.settings.spacing_mm)
    spots = detector.scan(tissue, band.number, band.of)
    return Scanned(**vars(view), **vars(spots), count=mammo.examples.spot_count(tissue, detector.settings))


class Detections(Geometry, ScoredSpots):
    cluster_of_spot: Array = stored("spot", "int32", "the cluster that the spot is in, or -1")
    clusters: Array = stored("cluster field", "float64", "x, y and radius in mm, calcifications, score")
    near_miss: Array = stored("miss field", "float64", "with no cluster, one just under the threshold")
    score: float = stored("", "float64", "the highest threshold at which the image has a cluster")


@stage("mammo-detections", DETECTOR_VERSION, batch=512, limit_s=120)
def detect(read: Sequence[Result], *, model: SharedDetector) -> Detections:
    """Score an image's `Measured` candidates, or join its `Scanned` bands."""
    detector = model.load()
    if detector.settings.rows == "dense":
        bands = load_all(read, *ScoredSpots.fields, "count")
        spots = mammo.detector.join_bands([band.spots for band in bands], bands[0].count)
    else:
        spots = detector.score(read[0].load("candidates").candidates)
    return clustered(read[0].load(*Geometry.fields), spots, detector.threshold, detector.settings.link_mm)


def clustered(geometry: Geometry, spots: Spots, threshold: float, link_mm: float) -> Detections:
    def table(found: "mammo.Clusters") -> Floats:
        return np.column_stack([found.xy_mm, found.radius_mm, found.calcifications, found.scores])

    clusters = mammo.find_clusters(spots, threshold, link_mm)
    score = mammo.find_clusters(spots, -np.inf, link_mm).scores.max(initial=-np.inf)
    close = threshold - CLOSE_SCORE <= score < threshold
    return Detections(
        **vars(geometry),
        **vars(spots),
        cluster_of_spot=clusters.cluster_of_spot,
        clusters=table(clusters),
        near_miss=table(mammo.find_clusters(spots, score if close else np.inf, link_mm)),
        score=score,
    )
