"""`biopsy evaluate`: held-out probabilities, from patient-wise splits or from saved models."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from pathdist.biopsy import make_estimator, spelling_key
from pathdist.biopsy.settings import PRESETS, BiopsySettings, EvaluationSettings
from pathdist.errors import RefusedError
from pathdist.evaluation import mean_defined, patient_folds, patient_holdouts
from pathdist_jobs.admission import refuse_training_patients
from pathdist_jobs.biopsy.annotation import apply_model, stacked
from pathdist_jobs.biopsy.cohort import Cohort, fit_all, gather_cohort
from pathdist_jobs.biopsy.inputs import LAYOUT, read_scales
from pathdist_jobs.biopsy.scoring import HeldOut, finish_with_scores
from pathdist_jobs.biopsy.stages import HELD_OUT, Fit
from pathdist_jobs.biopsy.truth import NO_REPORT, Truth, read_truth
from pathdist_jobs.configuration import choose_settings, several
from pathdist_jobs.options import StrPath
from pathdist_jobs.run import Run, job
from pathdist_storage.manifest import Case
from pathdist_storage.models import Model
from pathdist_storage.store import load_all

if TYPE_CHECKING:
    import xarray as xr

Rows = NDArray[np.intp]


@job
def evaluate(
    run: Run,
    manifest: StrPath,
    out: StrPath | None = None,
    *,
    model: StrPath | Sequence[StrPath] | None = None,
    method: str | Sequence[str] | None = None,
    vocabulary: StrPath | None = None,
    preset: str = "default",
    config: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
) -> "xr.Dataset":
    """Score each ``method`` on the same patient-wise splits, or each ``model`` on patients new to it."""
    variants = [
        choose_settings(PRESETS, preset, config, settings, name) for name in several(method) or [None]
    ]
    if model and method:
        raise RefusedError("give models to score or methods to cross-validate, not both")
    models = [run.open_model(path) for path in several(model)]
    run.writes_to(out)
    scales = read_scales(run.read(manifest, LAYOUT, required=["patient"]))
    truth = read_truth(run, vocabulary or (models[0].fitted["vocabulary"] if models else None))
    cases = run.admit()
    if models:
        held_out = _apply_models(run, models, cases, truth, scales)
    else:
        held_out = _cross_validate(run, variants, cases, truth, scales, seed)
    return finish_with_scores(run, cases, held_out, variants[0], seed)


def _apply_models(
    run: Run, models: Sequence[Model], cases: Sequence[Case], truth: Truth, scales: dict[str, float]
) -> HeldOut:
    for model in models:
        refuse_training_patients(model, cases)
    keys = [[spelling_key(term) for term in model.about["terms"]] for model in models]
    shared = set.intersection(*map(set, keys))
    terms = [term for term in models[0].about["terms"] if spelling_key(term) in shared]
    if shared.isdisjoint(map(spelling_key, truth.terms)):
        raise RefusedError(f"{run.manifest.table.path} has none of the terms that these models all know")
    if others := [term for term in truth.terms if spelling_key(term) not in shared]:
        run.note(f"Not scored, as a model has not learnt them: {'; '.join(others)}.")
    applied = [apply_model(run, model, cases, scales) for model in models]
    results = [
        min(each, key=lambda result: result.ok) if case.key in truth.findings else NO_REPORT
        for case, *each in zip(cases, *(predicted for _, predicted in applied), strict=True)
    ]
    cohort = Cohort.of(cases, results, truth.targets(cases, terms), None)
    columns = [[own.index(spelling_key(term)) for term in terms] for own in keys]
    probability = [
        stacked(load_all([predicted[row] for row in cohort.rows], "probability"), "probability")[None, :, own]
        for (_, predicted), own in zip(applied, columns, strict=True)
    ]
    majority = np.broadcast_to(np.take(models[0].about["prevalence"], columns[0]), probability[0].shape)
    names = [str(model.path) for model in models]
    protocol = "Saved models, on patients that they were not trained on."
    return HeldOut(cohort, applied[0][0], terms, names, np.stack([*probability, majority]), protocol)


def _cross_validate(
    run: Run,
    variants: Sequence[BiopsySettings],
    cases: Sequence[Case],
    truth: Truth,
    scales: dict[str, float],
    seed: int,
) -> HeldOut:
    settings = variants[0]
    cohort = gather_cohort(run, cases, truth, scales, settings)
    terms = cohort.learnable(settings.min_patients)
    rounds, protocol = _rounds(cohort, settings.evaluation, seed)
    probability = np.full((len(variants) + 1, len(rounds), *cohort.targets.shape), np.nan, np.float32)
    fits, places = [], []
    for number, (repeat, splits) in enumerate(rounds):
        for train, test in splits:
            # A term that this split cannot learn still counts, as its prevalence: to drop it would flatter.
            probability[:, number, test] = np.nan_to_num(mean_defined(cohort.targets[train], axis=0))
            learnt = cohort.learnable(settings.min_patients, train)
            for index, variant in enumerate(variants if len(learnt) else ()):
                fits.append(Fit(make_estimator(variant, seed + repeat), train, learnt))
                places.append((index, number, test))
    if not fits:
        raise RefusedError("too few patients to evaluate: no split leaves enough of them to learn any term")
    fitted, shared = fit_all(run, cohort, fits)
    tested = run.map(
        HELD_OUT, [(each, place[2]) for each, place in zip(fitted, places, strict=True)], cohort=shared
    )
    for fit, (index, number, test), result in zip(fits, places, tested, strict=True):
        probability[index, number][np.ix_(test, fit.terms)] = result.load()["probability"]
    scored = Cohort(cohort.described, cohort.rows, cohort.targets[:, terms], cohort.groups, cohort.mpp)
    names = [variant.method for variant in variants]
    return HeldOut(
        scored, cohort.described, [truth.terms[c] for c in terms], names, probability[..., terms], protocol
    )


def _rounds(
    cohort: Cohort, settings: EvaluationSettings, seed: int
) -> tuple[list[tuple[int, list[tuple[Rows, Rows]]]], str]:
    """Return each round's repeat and splits, which are scored together; and the protocol in words."""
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
