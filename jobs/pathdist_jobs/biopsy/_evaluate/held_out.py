"""Held-out probabilities: from saved models, or from every method on the same patient-wise splits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pathdist.biopsy import in_bag
from pathdist.biopsy.settings import BiopsySettings, EvaluationSettings
from pathdist.errors import RefusedError
from pathdist.evaluation import patient_folds, patient_holdouts
from pathdist.evaluation.multilabel import mean_defined
from pathdist.reports.vocabulary import spelling_key
from pathdist_jobs.biopsy._annotate import apply_model, check_model_mpp, encoders_of
from pathdist_jobs.biopsy._evaluate.placement import MaskedRegions, MaskValues
from pathdist_jobs.biopsy._train import Cohort, Labelled, fit_all, terms_to_learn
from pathdist_jobs.biopsy.cases import Described
from pathdist_jobs.biopsy.stages.scoring import Split, predict_held_out
from pathdist_jobs.workflow import Executor, RunRecord, StrPath
from pathdist_jobs.workflow.evaluating import SAVED_MODELS, note_unscored, refuse_training_patients
from pathdist_storage.encoding.schema import Array
from pathdist_storage.models.encoders import find_encoder
from pathdist_storage.models.model import Model
from pathdist_storage.store.handles import load_all

Round = tuple[int, list[tuple[Array, Array]]]
"""A repeat, and the splits whose test images are scored together."""


@dataclass(frozen=True)
class HeldOutPredictions:
    """A method with a region maker, or a saved model, and what it said of images held out from it."""

    method: str
    maker: str
    probability: NDArray[Any]
    """(rounds, cohort rows, terms), NaN for training rows."""
    located: list[dict[int, NDArray[Any]]]
    """For each round and case, (regions, terms)."""
    masked: MaskedRegions
    seconds: tuple[float, float] | None = None
    """Processor time of one fit, and of predicting for one image."""

    @property
    def name(self) -> str:
        return f"{self.method}/{self.maker}" if self.maker else self.method


@dataclass(frozen=True)
class Comparison:
    """``majority`` is shaped as each prediction's probability. The rounds are ``splits`` runs of repeats.

    ``folds`` is (rounds, cohort rows): which of its round's splits held each row out. A term is
    ``untested`` if no split can both learn it and score it.
    """

    cohort: Cohort
    described: list[Described]
    predictions: list[HeldOutPredictions]
    majority: NDArray[Any]
    folds: NDArray[np.intp]
    untested: NDArray[np.bool_]
    protocol: str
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
    labelled: Labelled,
    values: MaskValues,
) -> Comparison:
    cases, known = labelled.cases, labelled.known
    refuse_training_patients(models, cases)
    for model in models:
        check_model_mpp(model, model_mpp)
    keys = [[spelling_key(term) for term in model.about["terms"]] for model in models]
    shared = set.intersection(*map(set, keys))
    terms = [term for term in models[0].about["terms"] if spelling_key(term) in shared]
    if shared.isdisjoint(map(spelling_key, known.terms)):
        raise RefusedError("the manifest has none of the terms that these models all know")
    note_unscored(record, [term for term in known.terms if spelling_key(term) not in shared])
    applied = [
        apply_model(executor, model, encoders_of(model, moved), cases, labelled.stated, model_mpp)
        for model in models
    ]
    masks = [MaskedRegions.read(executor, cases, [each.described for each in own], values) for own in applied]
    cohort = labelled.cohort([described for _, described in masks], terms)
    columns = [[own.index(spelling_key(term)) for term in terms] for own in keys]
    predictions = []
    for model, annotated, own, (masked, _) in zip(models, applied, columns, masks, strict=True):
        probability = np.array([[annotated[row].probability for row in cohort.rows]])[..., own]
        located = {
            row: each.fields.region_probability[:, own] for row, each in enumerate(annotated) if each.fields
        }
        located = {row: regions[~np.isnan(regions[:, 0])] for row, regions in located.items()}
        predictions.append(HeldOutPredictions(str(model.path), "", probability, [located], masked))
    majority = np.broadcast_to(np.take(models[0].about["prevalence"], columns[0]), probability.shape)
    folds, untested = np.zeros(probability.shape[:2], np.intp), np.zeros(len(terms), bool)
    return Comparison(cohort, masks[0][1], predictions, majority, folds, untested, SAVED_MODELS)


def cross_validate(
    executor: Executor,
    record: RunRecord,
    variants: Mapping[tuple[str, Any], BiopsySettings],
    labelled: Labelled,
    values: MaskValues,
    seed: int,
) -> Comparison:
    def way(settings: BiopsySettings) -> tuple[Any, ...]:
        return settings.regions, settings.features, settings.encoders

    ways = {}
    for key, settings in {way(settings): settings for settings in variants.values()}.items():
        encoders = [find_encoder(name) for name in settings.encoders.names]
        described, _ = labelled.describe(executor, settings, encoders)
        ways[key] = MaskedRegions.read(executor, labelled.cases, described, values)
    settings = next(iter(variants.values()))
    cohort = labelled.cohort([described for _, described in ways.values()], labelled.known.terms)
    terms = terms_to_learn(record, cohort, settings.min_patients)
    cohort = replace(cohort, terms=[cohort.terms[term] for term in terms], targets=cohort.targets[:, terms])
    rounds, protocol = _rounds(cohort, settings.evaluation, seed)
    folds = np.zeros((len(rounds), len(cohort.rows)), np.intp)
    majority = np.full((len(rounds), *cohort.targets.shape), np.nan, np.float32)
    for number, (_, splits) in enumerate(rounds):
        for fold, (train, test) in enumerate(splits):
            folds[number, test] = fold
            majority[number, test] = np.nan_to_num(mean_defined(cohort.targets[train], axis=0))
    predictions = []
    for (method, maker), own in variants.items():
        masked, described = ways[way(own)]
        prevalence = HeldOutPredictions(method, maker, majority.copy(), [], masked)
        predictions.append(_predicted(executor, prevalence, cohort, described, own, rounds, seed))
    untested = _untested(cohort, rounds, settings.min_patients)
    split_count = len(rounds) // settings.evaluation.repeats
    return Comparison(
        cohort, ways[way(settings)][1], predictions, majority, folds, untested, protocol, split_count
    )


def _untested(cohort: Cohort, rounds: Sequence[Round], min_patients: int) -> NDArray[np.bool_]:
    """Find the terms of which no split that learns them holds out a patient with them, or none without."""
    tested = np.zeros((2, len(cohort.terms)), bool)
    for _, splits in rounds:
        for train, test in splits:
            learnt = cohort.learnable(min_patients, train)
            for value in (0, 1):
                tested[value, learnt] |= cohort.patients_with(value, test)[learnt] > 0
    return ~(tested[0] & tested[1])


def _predicted(
    executor: Executor,
    held_out: HeldOutPredictions,
    cohort: Cohort,
    described: Sequence[Described],
    settings: BiopsySettings,
    rounds: Sequence[Round],
    seed: int,
) -> HeldOutPredictions:
    """Fill in predictions that so far give each term its prevalence.

    A split that cannot learn a term keeps that, and counts if another can: to drop it would flatter.
    """
    asked, places = [], []
    for number, (repeat, splits) in enumerate(rounds):
        for train, test in splits:
            if len(learnt := cohort.learnable(settings.min_patients, train)):
                asked.append((seed + repeat, train, learnt))
                places.append((number, test, learnt))
    if not asked:
        raise RefusedError("too few patients to evaluate: no split leaves enough of them to learn any term")
    fitted, shared = fit_all(executor, cohort, described, settings, asked)
    items = [Split(each, test) for each, (_, test, _) in zip(fitted, places, strict=True)]
    locate = bool(held_out.masked.present)
    tested = executor.map(predict_held_out, items, cohort=shared, locate=locate)
    sizes = _bag_sizes([described[row] for row in cohort.rows], settings) if locate else None
    located: list[dict[int, Any]] = [{} for _ in rounds]
    seconds = 0.0
    for (number, test, learnt), result in zip(places, tested, strict=True):
        split = result.load()
        held_out.probability[number][np.ix_(test, learnt)] = split.probability
        seconds += split.seconds / len(test) / len(places)
        if sizes is not None:
            regions = held_out.probability[number, test].repeat(sizes[test], axis=0)
            regions[:, learnt] = split.region_probability
            by_case = np.split(regions, sizes[test].cumsum()[:-1])
            located[number] |= {cohort.rows[row]: own for row, own in zip(test, by_case, strict=True)}
    training = float(np.mean([each.seconds for each in load_all(fitted, "seconds")]))
    return replace(held_out, located=located, seconds=(training, seconds))


def _bag_sizes(cases: Sequence[Described], settings: BiopsySettings) -> Array:
    samples = [case.sample(settings) for case in cases]
    records = iter(load_all([piece.features for sample in samples for piece in sample], "tissue"))
    return np.array([sum(in_bag(next(records).tissue).sum() for _ in sample) for sample in samples])


def _rounds(cohort: Cohort, settings: EvaluationSettings, seed: int) -> tuple[list[Round], str]:
    """Return the rounds, split by split, and the protocol in words."""
    rng = np.random.default_rng(seed)
    if settings.protocol == "folds":
        together = [patient_folds(cohort.groups, settings.folds, rng=rng, strata=cohort.targets)]
        protocol = f"{len(together[0])}-fold cross-validation by patient, with AUC ranked within each fold"
    else:
        splits = patient_holdouts(cohort.groups, settings.train_share, settings.splits, rng=rng)
        together = [[split] for split in splits]
        protocol = f"The mean of {settings.splits} splits, training on {settings.train_share:.0%} of patients"
    repeated = f", each fitted {settings.repeats} times" if settings.repeats > 1 else ""
    rounds = [(repeat, splits) for splits in together for repeat in range(settings.repeats)]
    return rounds, f"{protocol}{repeated}."
