"""Held-out answers: from saved models, or from every method on the same patient-wise splits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pathdist.biopsy.settings import BiopsySettings
from pathdist.errors import RefusedError
from pathdist.evaluation.multilabel import THRESHOLD
from pathdist.reports.vocabulary import spelling_key
from pathdist_jobs.biopsy._annotate import apply_model, check_model_mpp, encoders_of
from pathdist_jobs.biopsy._evaluate.placement import MaskedRegions, MaskValues
from pathdist_jobs.biopsy._evaluate.splitting import Grouping, Round, held_out_rounds, random_rounds
from pathdist_jobs.biopsy._labelled import Cohort, Labelled, terms_to_learn
from pathdist_jobs.biopsy._learn import in_tasks, learn
from pathdist_jobs.biopsy.cases import Annotated, Described
from pathdist_jobs.biopsy.judging import Judge, Sensitivities, check_sensitivities
from pathdist_jobs.biopsy.stages.lessons import Asked
from pathdist_jobs.biopsy.stages.prediction import Predictions, Tested, predict_held_out
from pathdist_jobs.runtime.executor import whole
from pathdist_jobs.workflow import Executor, RunRecord, StrPath
from pathdist_jobs.workflow.evaluating import SAVED_MODELS, note_unscored, refuse_training_patients
from pathdist_storage.encoding.schema import Array
from pathdist_storage.models.encoders import find_encoder
from pathdist_storage.models.model import Model
from pathdist_storage.store.handles import load_all

PIECES_PER_TASK = 512


@dataclass(frozen=True)
class Request:
    """What is to be scored, whoever gives the answers."""

    labelled: Labelled
    mask_values: MaskValues
    sensitivities: Sensitivities
    grouping: Grouping | None


@dataclass
class HeldOutPredictions:
    """A method with a region maker, or a saved model, and what it said of images held out from it."""

    method: str
    maker: str
    probability: NDArray[np.float32]
    thresholds: NDArray[np.float32]
    """Both are (rounds, cohort rows, terms). A training row's probability is NaN."""
    masked: MaskedRegions
    located: dict[int, dict[int, Array]] = field(default_factory=dict)
    """By round and case with a mask, (regions, terms)."""
    doubts: dict[int, tuple[float, str]] = field(default_factory=dict)
    """By case: its novelty and its warning, the last time that it was held out."""
    seconds: tuple[float, float] | None = None
    """Processor time of one fit, and of predicting for one image."""

    @property
    def name(self) -> str:
        return f"{self.method}/{self.maker}" if self.maker else self.method

    def add(self, number: int, row: int, case: int, answer: Annotated, own: Any, columns: Any) -> None:
        """Enter a round's answer for a cohort's row: its ``own`` terms, in these ``columns``."""
        assert answer.fields and answer.probability is not None
        if case in self.masked.present:
            regions = answer.fields.region_probability
            regions = regions[~np.isnan(regions[:, 0])]
            placed = np.tile(self.probability[number, row], (len(regions), 1))
            placed[:, columns] = regions[:, own]
            self.located.setdefault(number, {})[case] = placed
        self.probability[number, row, columns] = answer.probability[own]
        self.thresholds[number, row, columns] = answer.thresholds[own]
        self.doubts[case] = answer.novelty, answer.warning


@dataclass(frozen=True)
class Comparison:
    """``majority`` is shaped as each prediction's probability. The rounds are ``splits`` runs of repeats.

    ``folds`` is (rounds, cohort rows): which of its round's splits held each row out. A term is
    ``untested`` if no split can both learn it and score it. ``members`` marks the rows of each group.
    """

    cohort: Cohort
    described: list[Described]
    predictions: list[HeldOutPredictions]
    majority: NDArray[Any]
    folds: NDArray[np.intp]
    untested: NDArray[np.bool_]
    protocol: str
    members: dict[str, Array]
    splits: int = 1

    @property
    def reuses_patients(self) -> bool:
        """Whether patients who are scored also trained the models that score others."""
        return self.splits > 1 or bool(self.folds.any())


def apply_models(
    executor: Executor,
    record: RunRecord,
    models: Sequence[Model],
    moved: StrPath | Sequence[StrPath] | None,
    model_mpp: float | None,
    request: Request,
    *,
    inherit: bool,
) -> Comparison:
    cases, known, stated = request.labelled.cases, request.labelled.known, request.labelled.stated
    refuse_training_patients(models, cases)
    for model in models:
        check_model_mpp(model, model_mpp)
    keys = [[spelling_key(term) for term in model.about["terms"]] for model in models]
    shared = set.intersection(*map(set, keys))
    terms = [term for term in models[0].about["terms"] if spelling_key(term) in shared]
    if shared.isdisjoint(map(spelling_key, known.terms)):
        raise RefusedError("the manifest has none of the terms that these models all know")
    note_unscored(record, [term for term in known.terms if spelling_key(term) not in shared])
    check_sensitivities(request.sensitivities, terms)
    judges = [
        Judge.of(model, record).at(request.sensitivities, model.about["terms"], record, str(model.path))
        for model in models
    ]
    applied = [
        apply_model(executor, model, judge, encoders_of(model, moved), cases, stated, model_mpp)
        for model, judge in zip(models, judges, strict=True)
    ]
    masks = [
        MaskedRegions.read(executor, cases, [each.described for each in own], request.mask_values)
        for own in applied
    ]
    cohort = request.labelled.cohort([described for _, described in masks], terms, inherit=inherit)
    columns = [[own.index(spelling_key(term)) for term in terms] for own in keys]
    prevalence = np.take(models[0].about["prevalence"], columns[0])
    majority, predictions = np.full((1, *cohort.targets.shape), prevalence, np.float32), []
    for model, annotated, own, (masked, _) in zip(models, applied, columns, masks, strict=True):
        predictions.append(_prevalence_so_far(str(model.path), "", majority, masked))
        for row, case in enumerate(cohort.rows):
            predictions[-1].add(0, row, case, annotated[case], own, slice(None))
    folds, untested = np.zeros(majority.shape[:2], np.intp), np.zeros(len(terms), bool)
    members = request.grouping.members(record, cases, cohort) if request.grouping else {}
    return Comparison(cohort, masks[0][1], predictions, majority, folds, untested, SAVED_MODELS, members)


def cross_validate(
    executor: Executor,
    record: RunRecord,
    variants: Mapping[tuple[str, Any], BiopsySettings],
    request: Request,
    seed: int,
) -> Comparison:
    def way(settings: BiopsySettings) -> tuple[Any, ...]:
        return settings.regions, settings.features, settings.encoders

    labelled, grouping, settings = request.labelled, request.grouping, next(iter(variants.values()))
    if request.sensitivities and not settings.calibrate:
        raise RefusedError("sensitivity needs held-out probabilities: give --set calibrate=true")
    check_sensitivities(request.sensitivities, labelled.known.terms)
    ways, encoders = {}, {}
    for key, own in {way(own): own for own in variants.values()}.items():
        encoders[key] = [find_encoder(name) for name in own.encoders.names]
        described, _ = labelled.describe(executor, own, encoders[key])
        ways[key] = MaskedRegions.read(executor, labelled.cases, described, request.mask_values)
    every_way = [described for _, described in ways.values()]
    cohort = labelled.cohort(every_way, labelled.known.terms, inherit=settings.inherit_terms)
    terms = terms_to_learn(record, cohort, settings.min_patients)
    cohort = replace(cohort, terms=[cohort.terms[term] for term in terms], targets=cohort.targets[:, terms])
    members = grouping.members(record, labelled.cases, cohort) if grouping else {}
    if grouping and grouping.hold_out:
        rounds, protocol = held_out_rounds(cohort, members, grouping.column, settings.evaluation.repeats)
    else:
        rounds, protocol = random_rounds(cohort, settings.evaluation, seed)
    folds = np.zeros((len(rounds), len(cohort.rows)), np.intp)
    majority = np.full((len(rounds), *cohort.targets.shape), np.nan, np.float32)
    asked, places = [], []
    for number, (repeat, splits) in enumerate(rounds):
        for fold, (train, test) in enumerate(splits):
            folds[number, test], majority[number, test] = fold, cohort.prevalence(train)
            if len(learnt := cohort.learnable(settings.min_patients, train)):
                asked.append(Asked(seed + repeat, train, learnt))
                places.append((number, test))
    if not asked:
        raise RefusedError("too few patients to evaluate: no split leaves enough of them to learn any term")

    predictions = []
    for (method, maker), own in variants.items():
        masked, described = ways[way(own)]
        fitted = learn(executor, cohort, described, own, encoders[way(own)], asked)
        held_out, seconds = _prevalence_so_far(method, maker, majority, masked), 0.0
        cases = [described[row] for row in cohort.rows]
        per_task = max(PIECES_PER_TASK // max(len(case.pieces) for case in cases), 1)
        tasks = [
            [
                Tested(each.estimator, [cases[row].pieces for row in rows])
                for rows in in_tasks(test.tolist(), per_task)
            ]
            for each, (_, test) in zip(fitted, places, strict=True)
        ]
        tested = whole(executor.map_groups(predict_held_out, tasks))
        for each, fit, (number, test), results in zip(fitted, asked, places, tested, strict=True):
            named = [cohort.terms[term] for term in fit.terms]
            judge = each.judge.at(request.sensitivities, named, record, "a split")
            for rows, result in zip(in_tasks(test.tolist(), per_task), results, strict=True):
                loaded = result.load()
                seconds += loaded.seconds / len(test) / len(places)
                for row, fields in zip(rows, loaded.cases, strict=True):
                    answer = judge.answer(cases[row], Predictions(**fields), named)
                    held_out.add(number, row, cohort.rows[row], answer, slice(None), fit.terms)
        training = [each.seconds for each in load_all([each.estimator for each in fitted], "seconds")]
        predictions.append(replace(held_out, seconds=(float(np.mean(training)), seconds)))
    untested, split_count = (
        _untested(cohort, rounds, settings.min_patients),
        len(rounds) // settings.evaluation.repeats,
    )
    return Comparison(
        cohort, ways[way(settings)][1], predictions, majority, folds, untested, protocol, members, split_count
    )


def _prevalence_so_far(method: str, maker: str, majority: Array, masked: MaskedRegions) -> HeldOutPredictions:
    """A split that cannot learn a term keeps that, and counts if another can: to drop it would flatter."""
    return HeldOutPredictions(method, maker, majority.copy(), np.full_like(majority, THRESHOLD), masked)


def _untested(cohort: Cohort, rounds: Sequence[Round], min_patients: int) -> NDArray[np.bool_]:
    """Find the terms of which no split that learns them holds out a patient with them, or none without."""
    tested = np.zeros((2, len(cohort.terms)), bool)
    for _, splits in rounds:
        for train, test in splits:
            learnt = cohort.learnable(min_patients, train)
            for value in (0, 1):
                tested[value, learnt] |= cohort.patients_with(value, test)[learnt] > 0
    return ~(tested[0] & tested[1])
