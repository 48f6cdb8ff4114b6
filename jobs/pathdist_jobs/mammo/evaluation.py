"""`mammo evaluate`: held-out spots, from cross-validation by patient or from saved models."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from pathdist.errors import RefusedError
from pathdist.mammo.settings import PRESETS, MammoSettings
from pathdist_jobs.admission import refuse_training_patients
from pathdist_jobs.configuration import choose_settings, several
from pathdist_jobs.mammo import page
from pathdist_jobs.mammo.annotation import apply_model, open_detector
from pathdist_jobs.mammo.cohort import (
    Cohort,
    Marked,
    choose_kernels,
    extract_all,
    fit_all,
    read_marked,
    score_held_out,
    training_cases,
)
from pathdist_jobs.mammo.fitting import COSTS, UPDATES, Fit, Rows
from pathdist_jobs.mammo.scoring import HeldOut, Learner, finish_with_scores
from pathdist_jobs.options import StrPath
from pathdist_jobs.report.content import Section
from pathdist_jobs.run import Run, job
from pathdist_storage.models import Model
from pathdist_storage.store import Result

if TYPE_CHECKING:
    import xarray as xr

PAPER_METHODS = ("arvm", "rvm", "svm")


@job
def evaluate(
    run: Run,
    manifest: StrPath,
    out: StrPath | None = None,
    *,
    marks: StrPath,
    model: StrPath | Sequence[StrPath] | None = None,
    method: str | Sequence[str] | None = None,
    preset: str = "default",
    config: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
) -> "xr.Dataset":
    """Score each ``method`` on the same folds of patients, or each ``model`` on patients new to it."""
    chosen = choose_settings(PRESETS, preset, config, settings)
    compared = (
        PAPER_METHODS if chosen.evaluation.paper_tables and chosen.method == "arvm" else [chosen.method]
    )
    variants = [chosen.changed({"method": name}) for name in several(method) or compared]
    if model and method:
        raise RefusedError("give models to score or methods to cross-validate, not both")
    models = [open_detector(run, path) for path in several(model)]
    run.writes_to(out)
    marked = read_marked(run, manifest, marks)
    if not any(each.complete for each in marked.marks.values()):
        raise RefusedError("no image is complete, so no false positive can be counted")
    if models:
        return finish_with_scores(run, marked, _apply_models(run, marked, models), chosen, seed)
    variants = [variant.on_grid(marked.spacings_mm) for variant in variants]
    return finish_with_scores(run, marked, _cross_validate(run, marked, variants, seed), variants[0], seed)


def _apply_models(run: Run, marked: Marked, models: Sequence[Model]) -> HeldOut:
    for model in models:
        refuse_training_patients(model, marked.cases)
    applied = [apply_model(run, model, marked.inputs) for model in models]
    results = _all_or_why_not([detected for _, detected in applied])
    rows = marked.usable(results)
    learners = [
        Learner(
            str(model.path),
            [[detected[row] for row in rows]],
            model.settings["link_mm"],
            model.about["threshold"],
        )
        for model, (_, detected) in zip(models, applied, strict=True)
    ]
    return HeldOut(
        results, applied[0][0], rows, learners, "Saved models, on patients that they were not trained on."
    )


def _cross_validate(run: Run, marked: Marked, variants: Sequence[MammoSettings], seed: int) -> HeldOut:
    extracted = [extract_all(run, marked, variant, seed) for variant in variants]
    results = _all_or_why_not(extracted)
    rows = marked.usable(results)
    evaluation = variants[0].evaluation
    learners, kernels, costs, updates = [], list[Section](), dict[str, Any](), None
    for variant, own in zip(variants, extracted, strict=True):
        cohort = Cohort.of(run, training_cases(marked, rows, own), marked)
        rounds = [cohort.folds(evaluation.folds, seed + repeat) for repeat in range(evaluation.repeats)]
        fits = [
            Fit(variant, train, seed + repeat) for repeat, folds in enumerate(rounds) for train, _ in folds
        ]
        chosen = choose_kernels(run, cohort, fits)
        fits = [replace(fit, settings=settings) for fit, (settings, _) in zip(fits, chosen, strict=True)]
        fitted = iter(fit_all(run, cohort, fits))
        scored = score_held_out(
            run, cohort, [[(next(fitted), test) for _, test in folds] for folds in rounds]
        )
        learners.append(Learner(variant.method, scored, variant.link_mm, None))
        if evaluation.paper_tables:
            first, test = replace(fits[0], settings=fits[0].settings.for_fits()), rounds[0][0][1]
            kernels += [page.kernel_section(*chosen[0])] if chosen[0][1] else []
            costs[variant.method] = _costs(run, cohort, first, test)
            if variant.method == "svm" or (updates is None and variant.method != "boosted"):
                updates = run.map(UPDATES, [(first, test)], cohort=cohort.shared)[0].load()["figures"]
    times = f", averaged over {evaluation.repeats} draws of the folds" * (evaluation.repeats > 1)
    protocol = f"{len(rounds[0])}-fold cross-validation by patient, scored on all folds together{times}."
    tables = [*kernels, *page.cost_sections(costs, updates)]
    return HeldOut(results, extracted[0], rows, learners, protocol, tables)


def _costs(run: Run, cohort: Cohort, fit: Fit, test: Rows) -> Any:
    item = fit, cohort.inputs[cohort.cases[test[0]].key]
    return np.asarray(run.map(COSTS, [item], cohort=cohort.shared)[0].load()["costs"])


def _all_or_why_not(results: Sequence[Sequence[Result]]) -> list[Result]:
    """Keep a case only if every learner has a result for it, so that comparisons are paired."""
    return [min(each, key=lambda result: result.ok) for each in zip(*results, strict=True)]
