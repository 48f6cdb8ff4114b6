"""Held-out spots: from saved models, or from every method on the same patient-wise folds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from pathdist.mammo.settings import MammoSettings
from pathdist_jobs.mammo._annotate import apply_model
from pathdist_jobs.mammo._evaluate.report import cost_sections
from pathdist_jobs.mammo.cohort import Cohort, Marked
from pathdist_jobs.mammo.report import kernel_section
from pathdist_jobs.mammo.stages.scoring import Trial, compare_updates, measure_costs
from pathdist_jobs.mammo.stages.training import Fit
from pathdist_jobs.report.content import Section
from pathdist_jobs.workflow import Executor
from pathdist_jobs.workflow.evaluating import SAVED_MODELS, ok_for_all, refuse_training_patients
from pathdist_storage.models.model import Model
from pathdist_storage.store.handles import Result


@dataclass(frozen=True)
class HeldOutPredictions:
    name: str
    rounds: list[list[Result]]
    """The spots in each scored image, for each repeat."""
    link_mm: float
    threshold: float | None
    """A saved model's operating point."""


@dataclass(frozen=True)
class Comparison:
    results: list[Result]
    """For every case of the manifest: its status."""
    views: list[Result]
    """For every case: its geometry and thumbnail."""
    rows: list[int]
    """The cases that are scored."""
    predictions: list[HeldOutPredictions]
    protocol: str
    tables: Sequence[Section] = ()


def apply_models(executor: Executor, marked: Marked, models: Sequence[Model]) -> Comparison:
    refuse_training_patients(models, marked.inputs.cases)
    applied = [apply_model(executor, model, marked.images) for model in models]
    results = ok_for_all([detected for _, detected in applied])
    rows = marked.usable(results)
    predictions = [
        HeldOutPredictions(
            str(model.path),
            [[detected[row] for row in rows]],
            model.settings["link_mm"],
            model.about["threshold"],
        )
        for model, (_, detected) in zip(models, applied, strict=True)
    ]
    return Comparison(results, applied[0][0], rows, predictions, SAVED_MODELS)


def cross_validate(
    executor: Executor, marked: Marked, variants: Sequence[MammoSettings], seed: int
) -> Comparison:
    extracted = [marked.extract_all(executor, variant, seed) for variant in variants]
    results = ok_for_all(extracted)
    rows = marked.usable(results)
    evaluation = variants[0].evaluation
    predictions, kernels, costs, updates = [], list[Section](), dict[str, Any](), None
    for variant, own in zip(variants, extracted, strict=True):
        cohort = Cohort.of(executor, marked.training_cases(rows, own), marked)
        rounds = [cohort.folds(evaluation.folds, seed + repeat) for repeat in range(evaluation.repeats)]
        fits = [
            Fit(variant, train, seed + repeat) for repeat, folds in enumerate(rounds) for train, _ in folds
        ]
        chosen = cohort.choose_kernels(executor, fits)
        fits = [replace(fit, settings=settings) for fit, (settings, _) in zip(fits, chosen, strict=True)]
        fitted = iter(cohort.fit_all(executor, fits))
        scored = cohort.score_held_out(
            executor, [[(next(fitted), test) for _, test in folds] for folds in rounds]
        )
        predictions.append(HeldOutPredictions(variant.method, scored, variant.link_mm, None))
        if evaluation.paper_tables:
            test = rounds[0][0][1]
            first = replace(fits[0], settings=fits[0].settings.for_fits())
            trials = [Trial(first, test, cohort.images[cohort.cases[test[0]].key])]
            kernels += [kernel_section(*chosen[0])] if chosen[0][1] else []
            costs[variant.method] = executor.map(measure_costs, trials, cohort=cohort.shared)[0].load().costs
            if variant.method == "svm" or (updates is None and variant.method != "boosted"):
                updates = executor.map(compare_updates, trials, cohort=cohort.shared)[0].load().figures
    times = f", averaged over {evaluation.repeats} draws of the folds" * (evaluation.repeats > 1)
    protocol = f"{len(rounds[0])}-fold cross-validation by patient, scored on all folds together{times}."
    tables = [*kernels, *cost_sections(costs, updates)]
    return Comparison(results, extracted[0], rows, predictions, protocol, tables)
