"""Before a fit, what each field is to teach; after it, the rule that turns fields into answers."""

from typing import NamedTuple, TypedDict

import numpy as np

from pathdist import biopsy, miml
from pathdist.biopsy.quality import FAULTS, QualityLimits, usable_fields
from pathdist.biopsy.rule import Rule
from pathdist.biopsy.settings import FIT_VERSION
from pathdist.miml.bags import Bags, TrainingSet, variation_of
from pathdist_jobs.biopsy.stages.features import Piece, load_bags
from pathdist_jobs.biopsy.stages.training import FittedEstimator, Lesson
from pathdist_jobs.runtime.stage import stage
from pathdist_storage.encoding.schema import Array, Record, stored
from pathdist_storage.store.handles import Result, Shared, load_all

# Of each slide, the learner of regions gets fields from all over its tissue, and those that matter most.
SPREAD_FIELDS, TELLING_FIELDS = 24, 32
SMALL_COHORT_FIELDS = 3000


class CohortFields(TypedDict):
    """Every field of a cohort, as the mean of its regions, in a bag for each case."""

    means: Bags
    cells: Array
    quality: Array
    targets: Array
    specimens: Array
    patients: Array
    """These three are by case. ``changes`` and their ``copy_quality`` are by copy, of the case ``copied``."""
    changes: list[Array]
    copy_quality: Array
    copied: Array


class Asked(NamedTuple):
    """A fit: its seed, and the cohort's cases and terms that it learns from."""

    seed: int
    cases: Array
    terms: Array


@stage("biopsy-lessons", FIT_VERSION)
def plan_lesson(asked: Asked, *, cohort: Shared[CohortFields]) -> Lesson:
    data = cohort.read()
    means, quality = data["means"], data["quality"]
    numbered = Bags(np.arange(len(quality)), means.starts).take(asked.cases)
    copies = np.flatnonzero(np.isin(data["copied"], asked.cases))
    limits = QualityLimits.fit(quality[numbered.instances], data["copy_quality"][copies])
    faults = limits.faults(quality)
    faults[:, FAULTS.index("fold")] = False  # the densest tissue may be the very focus
    fields = np.concatenate(
        [own[usable_fields(faults[own], quality[own])] for own in numbered.split(numbered.instances)]
    )
    cases = means.spread(np.arange(len(means)))[fields]
    changes = [data["changes"][copy] for copy in copies]
    found = _attribution(data, fields, cases, changes, asked)
    chosen = _chosen(found, cases)
    return Lesson(
        field=fields,
        taught=found.targets,
        inherited=found.inherited,
        chosen=chosen,
        patients=data["patients"][cases],
        variation=variation_of(changes),
        limits=limits,
    )


def _attribution(
    data: CohortFields, fields: Array, cases: Array, changes: list[Array], asked: Asked
) -> "miml.attribution.Attribution":
    """Find which fields show each term, with the specimens as bags and all their fields as instances."""
    order = data["specimens"][cases].argsort(kind="stable")
    members = np.split(order, np.flatnonzero(np.diff(data["specimens"][cases[order]])) + 1)
    first = cases[[own[0] for own in members]]
    specimens = TrainingSet.of(
        [data["means"].instances[fields[own]] for own in members],
        data["targets"][np.ix_(first, asked.terms)],
        data["patients"][first],
        [change.mean(axis=0, keepdims=True) for change in changes],
    )
    found = miml.attribution.attribute(specimens, np.random.default_rng(asked.seed))
    back = np.concatenate([members[row] for row in np.asarray(specimens.given_rows)]).argsort()
    return found._replace(targets=found.targets[back], scores=found.scores[back])


def _chosen(found: "miml.attribution.Attribution", cases: Array) -> Array:
    """Mark a slide's first fields, which are spread over it, and for each focal term its most suspect.

    Those are the focus in a slide that has the term, and what most looks like it in one that has not.
    """
    _, firsts, sizes = np.unique(cases, return_index=True, return_counts=True)
    spread = max(SPREAD_FIELDS, SMALL_COHORT_FIELDS // len(sizes))
    chosen, focal = np.zeros(len(cases), bool), np.flatnonzero(~found.inherited)
    each = max(TELLING_FIELDS // max(len(focal), 1), 4)
    for first, size in zip(firsts, sizes, strict=True):
        chosen[first : first + min(size, spread)] = True
        for term in focal if size > spread else ():
            ranked = first + np.argsort(-found.scores[first : first + size, term], kind="stable")[:each]
            chosen[ranked[: each // 4]] = True
            chosen[ranked[found.targets[ranked, term] == 1]] = True
    return chosen


class Fold(NamedTuple):
    """Pieces of patients that this fold of a fit left out."""

    estimator: Result[FittedEstimator]
    number: int
    pieces: list[Piece]


class FoldPredictions(Record):
    probability: Array = stored("field term", "float32", "from a learner that never saw the field's patient")


@stage("biopsy-fold-predictions", FIT_VERSION, batch=4)
def predict_fold(fold: Fold) -> FoldPredictions:
    scorer = fold.estimator.load("fold_scorers").fold_scorers[fold.number]
    bags = Bags.of([bag for piece in fold.pieces for bag in load_bags(piece)])
    return FoldPredictions(probability=np.concatenate([scorer.of_bags(chunk) for chunk in bags.chunks()]))


class Rehearsed(NamedTuple):
    """A fit, and the predictions for all the fields of its ``cases``, in that order."""

    asked: Asked
    lesson: Result[Lesson]
    cases: Array
    predictions: list[Result[FoldPredictions]]


class FittedRule(Record):
    rule: Rule = stored("", "object", "how fields become answers, and the thresholds")


@stage("biopsy-rules", FIT_VERSION)
def fit_rule(item: Rehearsed, *, cohort: Shared[CohortFields]) -> FittedRule:
    data, lesson = cohort.read(), item.lesson.load("field", "taught", "inherited", "chosen")
    numbered = Bags(np.arange(len(data["cells"])), data["means"].starts).take(item.cases)
    is_used = np.isin(numbered.instances, lesson.field)
    fields, starts = numbered.instances[is_used], np.append(0, is_used.cumsum())[numbered.starts]
    probability = np.concatenate([each.probability for each in load_all(item.predictions)])[is_used]
    order = lesson.field.argsort()
    held_out = biopsy.calibration.HeldOutFields(
        Bags(probability, starts),
        data["cells"][fields],
        lesson.taught[order[lesson.field.searchsorted(fields, sorter=order)]],
        data["targets"][np.ix_(item.cases, item.asked.terms)],
        data["specimens"][item.cases],
        data["patients"][item.cases],
    )
    prevalence = np.nanmean(lesson.taught[lesson.chosen], axis=0)
    return FittedRule(
        rule=biopsy.calibration.fit_rule(held_out, lesson.inherited, prevalence, item.asked.seed)
    )
