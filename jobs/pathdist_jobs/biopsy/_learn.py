"""From a described cohort to fitted learners with their rules, for `train` and `evaluate` alike."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from pathdist.biopsy.estimators import make_estimator
from pathdist.biopsy.fields import grid_cells
from pathdist.biopsy.quality import MEASURES
from pathdist.biopsy.rule import Rule
from pathdist.biopsy.settings import BiopsySettings
from pathdist.miml.bags import Bags
from pathdist_jobs.biopsy._describe import encoder_options
from pathdist_jobs.biopsy._labelled import Cohort
from pathdist_jobs.biopsy.cases import Described
from pathdist_jobs.biopsy.judging import Judge
from pathdist_jobs.biopsy.stages import lessons, training
from pathdist_jobs.biopsy.stages.copies import Changes, Copied, copy_fields
from pathdist_jobs.biopsy.stages.features import Piece, load_bags
from pathdist_jobs.biopsy.stages.lessons import Asked, CohortFields
from pathdist_jobs.biopsy.stages.training import CohortBags, Fit, FittedEstimator, Lesson
from pathdist_jobs.runtime.executor import whole
from pathdist_jobs.workflow import Executor
from pathdist_storage.encoding.schema import Array
from pathdist_storage.models.encoders import Encoder
from pathdist_storage.store.handles import Result, Shared, load_all

# A copy costs about as much as its original, unless the field is small and the cut is most of the work.
SMALL_FIELD_PIXELS = 100_000
SHARE_OF_LARGE_FIELDS_COPIED, FEWEST_COPIES = 0.25, 24
PIECES_PER_TASK = 256
Item = TypeVar("Item")


@dataclass(frozen=True)
class Learnt:
    estimator: Result[FittedEstimator]
    judge: Judge
    inherited: Array
    """(terms,): whether every field was taken to show what its report says."""


def learn(
    executor: Executor,
    cohort: Cohort,
    described: Sequence[Described],
    settings: BiopsySettings,
    encoders: Sequence[Encoder],
    asked: Sequence[Asked],
) -> list[Learnt]:
    """Fit a learner for each that is ``asked``, on the manifest's cases as ``described``."""
    cases = [described[row] for row in cohort.rows]
    pieces, used = [piece for case in cases for piece in case.pieces], [case.result for case in cases]
    fields, counts = _cohort_fields(executor, cohort, cases, settings, encoders)
    shared = executor.share(fields, used)
    (planned,) = whole([executor.map(lessons.plan_lesson, asked, cohort=shared)])
    del fields

    bags = _cohort_bags(pieces, counts, load_all(planned, "field", "chosen"))
    blocks = tuple(record.features.shape[1] for record in load_all(pieces[0], "features"))
    fits = [
        Fit(make_estimator(settings, each.seed, [cohort.terms[term] for term in each.terms], blocks), lesson)
        for each, lesson in zip(asked, planned, strict=True)
    ]
    fitted = fit_on_cluster(executor, bags, executor.share(bags, used), fits, with_folds=settings.calibrate)

    rules = _rules(executor, cohort, cases, shared, asked, planned, fitted)
    return [
        Learnt(estimator, Judge(rule, lesson.limits), lesson.inherited)
        for estimator, rule, lesson in zip(
            fitted, rules, load_all(planned, "limits", "inherited"), strict=True
        )
    ]


def fit_on_cluster(
    executor: Executor, bags: CohortBags, shared: Shared[CohortBags], fits: Sequence[Fit], *, with_folds: bool
) -> list[Result[FittedEstimator]]:
    """Fit every member of every estimator as its own task, then combine each estimator's."""
    plans = (
        [
            training.PlannedMember(fit, spec)
            for spec in fit.estimator.plan(training.training_set(bags, fit.lesson.load()))
        ]
        for fit in fits
    )
    members = map(
        training.Members, fits, whole(executor.map_groups(training.fit_member, plans, cohort=shared))
    )
    return whole([executor.map(training.combine_members, members, cohort=shared, with_folds=with_folds)])[0]


def in_tasks(items: Sequence[Item], size: int) -> list[list[Item]]:
    return [list(items[first : first + size]) for first in range(0, len(items), size)]


def _in_store_order(pieces: Sequence[Piece]) -> Iterator[tuple[int, Piece]]:
    """Each shard is then opened once."""
    return iter(sorted(enumerate(pieces), key=lambda pair: pair[1].features.shard))


def _cohort_fields(
    executor: Executor,
    cohort: Cohort,
    cases: Sequence[Described],
    settings: BiopsySettings,
    encoders: Sequence[Encoder],
) -> tuple[CohortFields, Array]:
    """Also return how many fields each piece has."""
    pieces = [piece for case in cases for piece in case.pieces]
    means = {
        number: np.array([bag.mean(axis=0) for bag in load_bags(piece)])
        for number, piece in _in_store_order(pieces)
    }
    records = load_all([piece.features for piece in pieces], "field_box", "quality")
    counts = np.array([len(record.quality) for record in records])
    case_of_piece = np.arange(len(cases)).repeat([len(case.pieces) for case in cases])
    starts = np.append(0, np.bincount(case_of_piece, counts).cumsum()).astype(np.intp)
    boxes = np.split(np.concatenate([record.field_box for record in records]), starts[1:-1])
    reads = [read for case in cases for read in case.reads]
    pixels = [
        np.prod(r.shape) or each.field_box[0, 2:].prod() * r.zoom**2
        for r, each in zip(reads, records, strict=True)
    ]
    wanted = _copies_wanted(
        pieces, counts, settings, is_cheap=not encoders and np.median(pixels) <= SMALL_FIELD_PIXELS
    )
    copies = _copies(
        executor, [Copied(reads[n], pieces[n], count) for n, count in wanted.items()], settings, encoders
    )
    fields = CohortFields(
        means=Bags(np.concatenate([means.pop(number) for number in range(len(pieces))]), starts),
        cells=np.concatenate([grid_cells(own) if len(own) > 1 else [[0, 0]] for own in boxes]),
        quality=np.concatenate([record.quality for record in records]),
        targets=cohort.targets,
        specimens=cohort.specimens,
        patients=cohort.groups,
        changes=[change for each in copies for change in np.split(each.change, each.regions.cumsum()[:-1])],
        copy_quality=np.concatenate([np.empty((0, len(MEASURES))), *(each.quality for each in copies)]),
        copied=case_of_piece[list(wanted)].repeat(list(wanted.values())),
    )
    return fields, counts


def _copies_wanted(
    pieces: Sequence[Piece], counts: Array, settings: BiopsySettings, *, is_cheap: bool
) -> dict[int, int]:
    """Return how many fields to copy, by piece. Chosen by digest, most stay the same as a cohort grows."""
    if settings.method not in ("s-mimlgp", "gp-miml"):
        return {}
    share = 1 if is_cheap else SHARE_OF_LARGE_FIELDS_COPIED
    copies = min(max(round(share * counts.sum()), FEWEST_COPIES), settings.copies)
    chosen = sorted(range(len(pieces)), key=lambda number: pieces[number].features.digest)[:copies]
    return {number: min(int(counts[number]), copies // len(chosen)) for number in sorted(chosen)}


def _copies(
    executor: Executor, wanted: Sequence[Copied], settings: BiopsySettings, encoders: Sequence[Encoder]
) -> list[Changes]:
    results = executor.map(
        copy_fields,
        wanted,
        regions=settings.regions,
        features=settings.features,
        encoders=list(encoders),
        encoding=encoder_options(settings),
    )
    return load_all(whole([results])[0])


def _cohort_bags(pieces: Sequence[Piece], counts: Array, planned: Sequence[Lesson]) -> CohortBags:
    """Load the regions of the fields that any fit has chosen."""
    is_chosen, firsts = np.zeros(counts.sum(), bool), np.append(0, counts.cumsum())
    for lesson in planned:
        is_chosen[lesson.field[lesson.chosen]] = True
    bags: dict[int, Array] = {}
    for number, piece in _in_store_order(pieces):
        if is_chosen[firsts[number] : firsts[number + 1]].any():
            numbered = enumerate(load_bags(piece), firsts[number])
            bags |= {field: bag.copy() for field, bag in numbered if is_chosen[field]}
    fields = np.flatnonzero(is_chosen)
    return CohortBags(bags=Bags.of([bags.pop(field) for field in fields.tolist()]), fields=fields)


def _rules(
    executor: Executor,
    cohort: Cohort,
    cases: Sequence[Described],
    shared: Shared[CohortFields],
    asked: Sequence[Asked],
    planned: Sequence[Result[Lesson]],
    fitted: Sequence[Result[FittedEstimator]],
) -> list[Rule]:
    """Fit each rule to what a fit's folds say of every field of the patients that they left out."""
    held_out, tasks = [], []
    for each, estimator in zip(asked, fitted, strict=True):
        patients = estimator.load("fold_patients").fold_patients
        folds = [each.cases[np.isin(cohort.groups[each.cases], own)] for own in patients]
        held_out.append(np.concatenate([np.empty(0, np.intp), *folds]))
        tasks.append([
            lessons.Fold(estimator, number, pieces)
            for number, rows in enumerate(folds)
            for pieces in in_tasks([piece for row in rows for piece in cases[row].pieces], PIECES_PER_TASK)
        ])  # fmt: skip
    predictions = whole(executor.map_groups(lessons.predict_fold, tasks))
    items = [
        item for item in map(lessons.Rehearsed, asked, planned, held_out, predictions) if item.predictions
    ]
    rules = iter(load_all(whole([executor.map(lessons.fit_rule, items, cohort=shared)])[0]))
    return [
        next(rules).rule if own else Rule.fixed(len(each.terms))
        for each, own in zip(asked, predictions, strict=True)
    ]
