"""Held-out spots: from saved models, or from every method on the same patient-wise folds."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pathdist.mammo.settings import MammoSettings
from pathdist_jobs.evaluating import (
    SAVED_MODELS,
    ok_for_all,
    refuse_training_patients,
)
from pathdist_jobs.mammo.applying import apply_model
from pathdist_jobs.mammo.cohort import (
    Cohort,
    Marked,
    choose_kernels,
    extract_all,
    fit_all,
    score_held_out,
    training_cases,
)
from pathdist_jobs.mammo.learning import COSTS, UPDATES, Fit, Rows
from pathdist_jobs.mammo.score_page import cost_sections, kernel_section
from pathdist_jobs.mammo.scoring import HeldOut, Learner
from pathdist_jobs.report.content import Section
from pathdist_jobs.run import Run
from pathdist_storage.models.model import Model


def apply_models(run: Run, marked: Marked, models: Sequence[Model]) -> HeldOut:
    refuse_training_patients(models, marked.cases)
    applied = [apply_model(run, model, marked.inputs) for model in models]
    results = ok_for_all([detected for _, detected in applied])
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
    return HeldOut(results, applied[0][0], rows, learners, SAVED_MODELS)


def cross_validate(run: Run, marked: Marked, variants: Sequence[MammoSettings], seed: int) -> HeldOut:
    extracted = [extract_all(run, marked, variant, seed) for variant in variants]
    results = ok_for_all(extracted)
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
            kernels += [kernel_section(*chosen[0])] if chosen[0][1] else []
            costs[variant.method] = _costs(run, cohort, first, test)
            if variant.method == "svm" or (updates is None and variant.method != "boosted"):
                updates = run.map(UPDATES, [(first, test)], cohort=cohort.shared)[0].load()["figures"]
    times = f", averaged over {evaluation.repeats} draws of the folds" * (evaluation.repeats > 1)
    protocol = f"{len(rounds[0])}-fold cross-validation by patient, scored on all folds together{times}."
    tables = [*kernels, *cost_sections(costs, updates)]
    return HeldOut(results, extracted[0], rows, learners, protocol, tables)


def _costs(run: Run, cohort: Cohort, fit: Fit, test: Rows) -> Any:
    item = fit, cohort.inputs[cohort.cases[test[0]].key]
    return np.asarray(run.map(COSTS, [item], cohort=cohort.shared)[0].load()["costs"])
