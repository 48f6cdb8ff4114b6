"""Taking examples from marked images, and fitting detectors on them."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

from pathdist import mammo
from pathdist.mammo.marks import Marks
from pathdist.mammo.settings import DETECTOR_VERSION, MammoSettings
from pathdist_jobs.mammo.stages.detection import Measured, ScoredSpots, WithCandidates
from pathdist_jobs.mammo.stages.reading import READING, Input
from pathdist_jobs.runtime.stage import stage
from pathdist_storage.encoding.digests import random_stream
from pathdist_storage.encoding.schema import Array, Record, stored
from pathdist_storage.store.handles import Result, Shared

SharedCases = Shared[list["mammo.training.TrainingCase"]]


class MarkedImage(NamedTuple):
    image: Input
    marks: Marks


class Extracted(Measured):
    examples: "mammo.examples.Examples" = stored("", "object", "the labelled rows that training takes")


@stage("mammo-examples", (2, *READING), batch=16, limit_s=300)
def extract_examples(item: MarkedImage, *, settings: MammoSettings, seed: int) -> Extracted:
    tissue, view = item.image.tissue(settings.spacing_mm)
    rng = random_stream(seed, item.image.source.digest)
    examples, candidates = mammo.examples.extract(tissue, item.marks, settings, rng)
    return Extracted(**vars(view), examples=examples, candidates=candidates)


@dataclass(frozen=True)
class Fit:
    """Settings, and the rows of the cohort that they learn from."""

    settings: MammoSettings
    rows: Array
    seed: int

    def cases(self, cohort: SharedCases) -> list["mammo.training.TrainingCase"]:
        return [cohort.load()[row] for row in self.rows]


class WindowError(Record):
    error: float = stored("", "float64", "cross-validated share of misclassified windows")


@stage("mammo-window-errors", DETECTOR_VERSION, batch=2)
def window_error(fit: Fit, *, cohort: SharedCases) -> WindowError:
    return WindowError(error=mammo.training.window_error(fit.cases(cohort), fit.settings, fit.seed))


class FittedDetector(Record):
    detector: "mammo.detector.Detector" = stored("", "object", "the fitted detector, with no operating point")


@stage("mammo-detectors", DETECTOR_VERSION)
def fit_detector(fit: Fit, *, cohort: SharedCases) -> FittedDetector:
    return FittedDetector(detector=mammo.training.fit_detector(fit.cases(cohort), fit.settings, fit.seed))


class SvmFit(NamedTuple):
    fit: Fit
    earlier: Shared | None
    withdrawn: list[str]


class FittedSvm(FittedDetector):
    svm: Any = stored("", "object", "the solver's state, from which an update goes on")


@stage("mammo-svms", DETECTOR_VERSION)
def fit_svm(item: SvmFit, *, cohort: SharedCases) -> FittedSvm:
    """Add the fit's rows to an earlier SVM, less the withdrawn images, or fit them afresh."""
    cases, settings = item.fit.cases(cohort), item.fit.settings
    if item.earlier:
        svm = mammo.training.updated_svm(item.earlier.load(), cases, settings.svm.exact, item.withdrawn)
    else:
        svm = mammo.training.fit_machine(cases, settings, item.fit.seed)
    return FittedSvm(detector=mammo.training.detector_of(svm, cohort.load(), settings), svm=svm)


@functools.lru_cache(maxsize=1)
def _detector(fitted: Result[FittedDetector]) -> "mammo.detector.Detector":
    return fitted.load("detector").detector


class HeldOutCase(NamedTuple):
    detector: Result[FittedDetector]
    case: int | Input
    """A row of the cohort with stored candidates, or an image that has none and is scanned."""


class HeldOutSpots(ScoredSpots, WithCandidates):
    pass


@stage("mammo-held-out", (*READING, DETECTOR_VERSION), batch=32, limit_s=900)
def detect_held_out(item: HeldOutCase, *, cohort: SharedCases) -> HeldOutSpots:
    detector = _detector(item.detector)
    if not isinstance(item.case, Input):
        peaks: Any = cohort.load()[item.case].candidates
        return HeldOutSpots(**vars(detector.score(peaks)), candidates=None)
    tissue, _ = item.case.tissue(detector.settings.spacing_mm)
    spots = detector.scan(tissue)
    candidates = mammo.detector.scanned_candidates(tissue, spots, detector.settings)
    return HeldOutSpots(**vars(spots), candidates=candidates)
