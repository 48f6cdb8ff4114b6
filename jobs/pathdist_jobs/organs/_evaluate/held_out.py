"""Held-out masks: from saved models, or from models trained on patient-wise folds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pathdist.errors import RefusedError
from pathdist.evaluation import patient_folds
from pathdist.organs.settings import OrgansSettings
from pathdist_jobs.organs._annotate import apply_model, classes_of
from pathdist_jobs.organs._train import fit_all, gather_cohort
from pathdist_jobs.organs.inputs import input_of
from pathdist_jobs.workflow import Executor, RunRecord
from pathdist_jobs.workflow.evaluating import SAVED_MODELS, note_unscored, refuse_training_patients
from pathdist_storage.models.model import Model
from pathdist_storage.readers.structures import name_key
from pathdist_storage.store.handles import Result
from pathdist_storage.tables.classes import Classes
from pathdist_storage.tables.manifest import Case


@dataclass(frozen=True)
class HeldOutPredictions:
    """Each case's mask, and the classes of the model behind it. ``match`` maps true values to its values."""

    segmented: list[Result]
    learnt: list[Classes]
    match: dict[int, int]


@dataclass(frozen=True)
class Comparison:
    """``named`` says how to read the true masks, whose ``classes`` are scored. ``rounds`` are by method."""

    named: Classes
    classes: Classes
    rounds: dict[str, list[HeldOutPredictions]]
    protocol: str


def apply_models(
    executor: Executor, record: RunRecord, models: Sequence[Model], cases: Sequence[Case], named: Classes
) -> Comparison:
    """A model's class is the mask's class of the same name or alias; one without a name goes by its value."""
    refuse_training_patients(models, cases)
    value_of = {str(value): value for value in named}
    value_of |= {name_key(name): value for value, names in named.items() for name in names}
    matches = []
    for model in models:
        keys = [(name_key(name), own) for own, names in classes_of(model).items() for name in names]
        matches.append({value_of[key]: own for key, own in reversed(keys) if key in value_of})
    shared = {value: names for value, names in named.items() if all(value in match for match in matches)}
    if not shared:
        raise RefusedError("the masks have none of the classes that these models all know; check --classes")
    note_unscored(record, [names[0] for value, names in named.items() if value not in shared])
    rounds = {}
    for model, match in zip(models, matches, strict=True):
        segmented = apply_model(executor, list(map(input_of, cases)), executor.share_model(model))
        rounds[str(model.path)] = [HeldOutPredictions(segmented, [classes_of(model)] * len(cases), match)]
    return Comparison(named, shared, rounds, SAVED_MODELS)


def cross_validate(
    executor: Executor,
    record: RunRecord,
    cases: Sequence[Case],
    named: Classes,
    settings: OrgansSettings,
    seed: int,
) -> Comparison:
    cohort, rng = gather_cohort(executor, record, cases, named, settings), np.random.default_rng(seed)
    folds, repeats = settings.evaluation.folds, settings.evaluation.repeats
    splits = [
        (repeat, train.tolist(), test.tolist())
        for repeat in range(repeats)
        for train, test in patient_folds(cohort.groups, folds, rng=rng, strata=cohort.holds)
    ]
    fitted = fit_all(executor, cohort, [(train, seed + repeat) for repeat, train, _ in splits], settings)
    same = {value: value for value in cohort.classes}
    rounds = [HeldOutPredictions(list(cohort.surveyed), [{}] * len(cases), same) for _ in range(repeats)]
    for (repeat, _, test), (training, model) in zip(splits, fitted, strict=True):
        for i, result in zip(
            test, apply_model(executor, [cohort.inputs[i] for i in test], model), strict=True
        ):
            rounds[repeat].segmented[cohort.rows[i]] = result
            rounds[repeat].learnt[cohort.rows[i]] = training.classes
    repeated = f", repeated {repeats} times" * (repeats > 1)
    protocol = f"{len(splits) // repeats}-fold cross-validation by patient{repeated}."
    return Comparison(named, cohort.classes, {settings.method: rounds}, protocol)
