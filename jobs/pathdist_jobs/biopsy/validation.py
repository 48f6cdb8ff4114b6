"""Held-out probabilities: from saved models, or from every learner on the same patient-wise splits."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pathdist.biopsy import in_bag
from pathdist.biopsy.settings import BiopsySettings, EvaluationSettings
from pathdist.errors import RefusedError
from pathdist.evaluation import patient_folds, patient_holdouts
from pathdist.evaluation.multilabel import mean_defined
from pathdist.reports.vocabulary import spelling_key
from pathdist_jobs.biopsy.applying import apply_model, encoders_of
from pathdist_jobs.biopsy.cohort import Cohort, Rows, describe_labelled, fit_all, terms_to_learn
from pathdist_jobs.biopsy.describing import Described
from pathdist_jobs.biopsy.learning import HELD_OUT
from pathdist_jobs.biopsy.placement import MaskValues, RegionTruth
from pathdist_jobs.biopsy.scoring import HeldOut, Learner
from pathdist_jobs.biopsy.truth import Truth
from pathdist_jobs.evaluating import (
    SAVED_MODELS,
    note_unscored,
    refuse_training_patients,
)
from pathdist_jobs.options import StrPath
from pathdist_jobs.run import Run
from pathdist_storage.models.encoders import find_encoder
from pathdist_storage.models.model import Model
from pathdist_storage.store.handles import load_all
from pathdist_storage.tables.manifest import Case

Round = tuple[int, list[tuple[Rows, Rows]]]
"""A repeat, and the splits whose test images are scored together."""


def apply_models(
    run: Run,
    models: Sequence[Model],
    moved: StrPath | Sequence[StrPath] | None,
    cases: Sequence[Case],
    truth: Truth,
    stated: dict[str, float],
    values: MaskValues,
) -> HeldOut:
    refuse_training_patients(models, cases)
    keys = [[spelling_key(term) for term in model.about["terms"]] for model in models]
    shared = set.intersection(*map(set, keys))
    terms = [term for term in models[0].about["terms"] if spelling_key(term) in shared]
    if shared.isdisjoint(map(spelling_key, truth.terms)):
        raise RefusedError(f"{run.manifest.table.path} has none of the terms that these models all know")
    note_unscored(run, [term for term in truth.terms if spelling_key(term) not in shared])
    applied = [apply_model(run, model, encoders_of(model, moved), cases, stated) for model in models]
    masks = [RegionTruth.read(run, cases, [each.described for each in own], values) for own in applied]
    cohort = Cohort.of(cases, [described for _, described in masks], truth, terms)
    columns = [[own.index(spelling_key(term)) for term in terms] for own in keys]
    learners = []
    for model, annotated, own, (region_truth, _) in zip(models, applied, columns, masks, strict=True):
        probability = np.array([[annotated[row].record["probability"][own] for row in cohort.rows]])
        located = {row: annotated[row].record["region_probability"][:, own] for row in cohort.rows}
        located = {row: regions[~np.isnan(regions[:, 0])] for row, regions in located.items()}
        learners.append(Learner(str(model.path), "", probability, [located], region_truth))
    majority = np.broadcast_to(np.take(models[0].about["prevalence"], columns[0]), probability.shape)
    return HeldOut(cohort, masks[0][1], learners, majority, SAVED_MODELS)


def cross_validate(
    run: Run,
    variants: Mapping[tuple[str, Any], BiopsySettings],
    cases: Sequence[Case],
    truth: Truth,
    stated: dict[str, float],
    values: MaskValues,
    seed: int,
) -> HeldOut:
    def way(settings: BiopsySettings) -> tuple[Any, ...]:
        return settings.regions, settings.features, settings.encoders

    ways = {}
    for key, settings in {way(settings): settings for settings in variants.values()}.items():
        encoders = [find_encoder(name) for name in settings.encoders.names]
        described, _ = describe_labelled(run, cases, truth, stated, settings, encoders)
        ways[key] = RegionTruth.read(run, cases, described, values)
    settings = next(iter(variants.values()))
    cohort = Cohort.of(cases, [described for _, described in ways.values()], truth, truth.terms)
    terms = terms_to_learn(run, cohort, settings.min_patients)
    cohort = replace(cohort, terms=[truth.terms[term] for term in terms], targets=cohort.targets[:, terms])
    rounds, protocol = _rounds(cohort, settings.evaluation, seed)
    majority = np.full((len(rounds), *cohort.targets.shape), np.nan, np.float32)
    for number, (_, splits) in enumerate(rounds):
        for train, test in splits:
            majority[number, test] = np.nan_to_num(mean_defined(cohort.targets[train], axis=0))
    learners = [
        _held_out(
            run,
            Learner(*names, majority.copy(), [], ways[way(own)][0]),
            cohort,
            ways[way(own)][1],
            own,
            rounds,
            seed,
        )
        for names, own in variants.items()
    ]
    split_count = len(rounds) // settings.evaluation.repeats
    return HeldOut(cohort, ways[way(settings)][1], learners, majority, protocol, split_count)


def _held_out(
    run: Run,
    learner: Learner,
    cohort: Cohort,
    described: Sequence[Described],
    settings: BiopsySettings,
    rounds: Sequence[Round],
    seed: int,
) -> Learner:
    """Fill in a learner that so far gives each term its prevalence.

    A term that a split cannot learn keeps that, and still counts: to drop it would flatter.
    """
    asked, places = [], []
    for number, (repeat, splits) in enumerate(rounds):
        for train, test in splits:
            if len(learnt := cohort.learnable(settings.min_patients, train)):
                asked.append((seed + repeat, train, learnt))
                places.append((number, test, learnt))
    if not asked:
        raise RefusedError("too few patients to evaluate: no split leaves enough of them to learn any term")
    fitted, shared = fit_all(run, cohort, described, settings, asked)
    items = [(each, test) for each, (_, test, _) in zip(fitted, places, strict=True)]
    locate = bool(learner.region_truth.present)
    tested = run.map(HELD_OUT, items, cohort=shared, locate=locate)
    sizes = _bag_sizes([described[row] for row in cohort.rows], settings) if locate else None
    located: list[dict[int, Any]] = [{} for _ in rounds]
    seconds = 0.0
    for (number, test, learnt), result in zip(places, tested, strict=True):
        record = result.load()
        learner.probability[number][np.ix_(test, learnt)] = record["probability"]
        seconds += record["seconds"] / len(test) / len(places)
        if sizes is not None:
            regions = learner.probability[number, test].repeat(sizes[test], axis=0)
            regions[:, learnt] = record["region_probability"]
            parts = np.split(regions, sizes[test].cumsum()[:-1])
            located[number] |= {cohort.rows[row]: part for row, part in zip(test, parts, strict=True)}
    training = float(np.mean([record["seconds"] for record in load_all(fitted, "seconds")]))
    return replace(learner, located=located, seconds=(training, seconds))


def _bag_sizes(cases: Sequence[Described], settings: BiopsySettings) -> Rows:
    samples = [case.sample(settings) for case in cases]
    records = iter(load_all([piece[0] for sample in samples for piece in sample], "tissue"))
    return np.array([sum(in_bag(next(records)["tissue"]).sum() for _ in sample) for sample in samples])


def _rounds(cohort: Cohort, settings: EvaluationSettings, seed: int) -> tuple[list[Round], str]:
    """Return the rounds, split by split, and the protocol in words."""
    rng = np.random.default_rng(seed)
    if settings.protocol == "folds":
        together = [patient_folds(cohort.groups, settings.folds, rng=rng, strata=cohort.targets)]
        protocol = f"{len(together[0])}-fold cross-validation by patient, scored on all folds together"
    else:
        splits = patient_holdouts(cohort.groups, settings.train_share, settings.splits, rng=rng)
        together = [[split] for split in splits]
        protocol = f"The mean of {settings.splits} splits, training on {settings.train_share:.0%} of patients"
    repeated = f", each fitted {settings.repeats} times" if settings.repeats > 1 else ""
    return [
        (repeat, splits) for splits in together for repeat in range(settings.repeats)
    ], f"{protocol}{repeated}."
