"""Fitting an estimator one member at a time."""

import functools
import time
from dataclasses import dataclass, replace
from typing import NamedTuple, TypedDict

import numpy as np

from pathdist import miml
from pathdist.biopsy.quality import QualityLimits
from pathdist.biopsy.settings import FIT_VERSION
from pathdist_jobs.runtime.stage import stage
from pathdist_storage.encoding.schema import Array, Record, stored
from pathdist_storage.store.handles import Result, Shared, load_all


class Lesson(Record):
    field: Array = stored("field", "int64", "the cohort's fields in this fit, less those left out as faulty")
    taught: Array = stored("field term", "float32", "1 if it is taken to show the term, 0 if not, or NaN")
    inherited: Array = stored("term", "bool", "whether every field has its specimen's label")
    chosen: Array = stored("field", "bool", "whether the learner of regions gets it")
    patients: Array = stored("field", "int64", "its patient's number")
    variation: Array | None = stored("", "object", "how features move under changes that mean nothing")
    limits: QualityLimits = stored("", "object", "what counts as blur, pen or a fold")


class CohortBags(TypedDict):
    """The regions of some of a cohort's ``fields``, in rising order."""

    bags: "miml.bags.Bags"
    fields: Array


@dataclass(frozen=True)
class Fit:
    """An unfitted estimator, and what it is to learn."""

    estimator: "miml.base.BagClassifier"
    lesson: Result[Lesson]


def training_set(cohort: CohortBags, lesson: Lesson) -> "miml.bags.TrainingSet":
    bags, chosen = cohort["bags"].split(cohort["bags"].instances), lesson.chosen
    own = [bags[row] for row in cohort["fields"].searchsorted(lesson.field[chosen])]
    data = miml.bags.TrainingSet.of(own, lesson.taught[chosen], lesson.patients[chosen])
    return replace(data, variation=lesson.variation)


@functools.lru_cache(maxsize=1)
def _training_set(cohort: Shared[CohortBags], lesson: Result[Lesson]) -> "miml.bags.TrainingSet":
    # A worker holds one copy of the features: neither the last training set, nor the cohort beside this one.
    _training_set.cache_clear()
    return training_set(cohort.read(), lesson.load())


class Timed(Record):
    seconds: float = stored("", "float64", "processor time that it took", "seconds")


class PlannedMember(NamedTuple):
    fit: Fit
    spec: "miml.base.MemberSpec"


class FittedMember(Timed):
    member: "miml.base.Member" = stored("", "object", "one independent piece of a fit")


@stage("biopsy-members", FIT_VERSION)
def fit_member(item: PlannedMember, *, cohort: Shared[CohortBags]) -> FittedMember:
    data, started = _training_set(cohort, item.fit.lesson), time.thread_time()
    return FittedMember(
        member=item.fit.estimator.fit_member(data, item.spec), seconds=time.thread_time() - started
    )


class Members(NamedTuple):
    fit: Fit
    members: list[Result[FittedMember]]


class FittedEstimator(Timed):
    predictor: "miml.predictor.Predictor" = stored("", "object", "the fitted learner")
    fold_scorers: list["miml.predictor.Scorer"] = stored("", "object", "what was learnt without each fold")
    fold_patients: list[Array] = stored("", "object", "the numbers of each fold's patients")


@stage("biopsy-estimators", FIT_VERSION)
def combine_members(item: Members, *, cohort: Shared[CohortBags], with_folds: bool) -> FittedEstimator:
    estimator, fitted = item.fit.estimator, load_all(item.members)
    data, started = _training_set(cohort, item.fit.lesson), time.thread_time()
    members, lesson = [each.member for each in fitted], item.fit.lesson.load("patients", "chosen")
    predictor = estimator.combine(data, members).predictor_
    folds = estimator.fold_scorers(data, members) if with_folds else []
    patients = lesson.patients[lesson.chosen][data.given_rows]
    return FittedEstimator(
        predictor=predictor,
        fold_scorers=[scorer for _, scorer in folds],
        fold_patients=[np.unique(patients[rows]) for rows, _ in folds],
        seconds=time.thread_time() - started + sum(each.seconds for each in fitted),
    )
