"""Fitting an estimator one member at a time."""

import functools
import time
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pathdist import miml
from pathdist.biopsy.settings import FIT_VERSION
from pathdist_jobs.runtime.stage import stage
from pathdist_storage.encoding.schema import Array, Record, stored
from pathdist_storage.store.handles import Result, Shared, load_all

SharedBags = Shared["miml.bags.TrainingSet"]


@dataclass(frozen=True)
class Fit:
    """An unfitted estimator, and the rows and terms of the cohort that it learns from."""

    estimator: "miml.base.BagClassifier"
    rows: Array
    terms: Array


def training_set(cohort: "miml.bags.TrainingSet", rows: Array, terms: Array) -> "miml.bags.TrainingSet":
    bags, targets = cohort.bags.split(cohort.bags.instances), cohort.targets[np.ix_(rows, terms)]
    return miml.bags.TrainingSet.of([bags[row] for row in rows], targets, cohort.groups[rows])


@functools.lru_cache(maxsize=1)
def _training_set(
    cohort: SharedBags, rows: tuple[int, ...], terms: tuple[int, ...]
) -> "miml.bags.TrainingSet":
    # A worker holds one copy of the features: neither the last training set, nor the cohort beside this one.
    _training_set.cache_clear()
    return training_set(cohort.read(), np.array(rows), np.array(terms))


class Timed(Record):
    seconds: float = stored("", "float64", "processor time that it took", "seconds")


class PlannedMember(NamedTuple):
    fit: Fit
    spec: "miml.base.MemberSpec"


class FittedMember(Timed):
    member: "miml.base.Member" = stored("", "object", "one independent piece of a fit")


@stage("biopsy-members", FIT_VERSION)
def fit_member(item: PlannedMember, *, cohort: SharedBags) -> FittedMember:
    data, started = _training_set(cohort, tuple(item.fit.rows), tuple(item.fit.terms)), time.thread_time()
    return FittedMember(
        member=item.fit.estimator.fit_member(data, item.spec), seconds=time.thread_time() - started
    )


class Members(NamedTuple):
    fit: Fit
    members: list[Result[FittedMember]]


class FittedEstimator(Timed):
    predictor: "miml.predictor.Predictor" = stored("", "object", "the fitted learner")


@stage("biopsy-estimators", FIT_VERSION)
def combine_members(item: Members, *, cohort: SharedBags) -> FittedEstimator:
    fit, members = item.fit, load_all(item.members)
    data, started = _training_set(cohort, tuple(fit.rows), tuple(fit.terms)), time.thread_time()
    predictor = fit.estimator.combine(data, [each.member for each in members]).predictor_
    seconds = time.thread_time() - started + sum(each.seconds for each in members)
    return FittedEstimator(predictor=predictor, seconds=seconds)
