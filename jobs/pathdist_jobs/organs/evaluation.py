"""`organs evaluate`: held-out masks, from patient-wise splits or from saved models, and their scores."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pathdist.errors import RefusedError
from pathdist.evaluation import patient_folds
from pathdist.organs.settings import PRESETS, OrgansSettings
from pathdist_jobs.admission import refuse_training_patients
from pathdist_jobs.configuration import choose_settings, several
from pathdist_jobs.options import StrPath
from pathdist_jobs.organs.annotation import classes_of, segment_all
from pathdist_jobs.organs.cohort import fit_all, gather_cohort
from pathdist_jobs.organs.inputs import LAYOUT, input_of, named_classes
from pathdist_jobs.organs.scoring import HeldOut, Round, finish_with_scores
from pathdist_jobs.run import Run, job
from pathdist_storage.classes import Classes
from pathdist_storage.manifest import Case
from pathdist_storage.models import Model
from pathdist_storage.structures import name_key

if TYPE_CHECKING:
    import xarray as xr


@job
def evaluate(
    run: Run,
    manifest: StrPath,
    out: StrPath | None = None,
    *,
    model: StrPath | Sequence[StrPath] | None = None,
    method: str | Sequence[str] | None = None,
    classes: StrPath | None = None,
    preset: str = "default",
    config: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
) -> "xr.Dataset":
    """Score the method by cross-validation over patients, or each ``model`` on patients new to it."""
    (chosen,) = [
        choose_settings(PRESETS, preset, config, settings, name) for name in several(method) or [None]
    ]
    if model and method:
        raise RefusedError("give models to score or methods to cross-validate, not both")
    models, named = [run.open_model(path) for path in several(model)], named_classes(run, classes)
    run.writes_to(out)
    run.read(manifest, LAYOUT, required=["patient", "mask"])
    cases = run.admit(masks=True)
    if models:
        held_out = _apply_models(run, models, cases, named or classes_of(models[0]))
    else:
        held_out = _cross_validate(run, cases, named, chosen, seed)
    return finish_with_scores(run, cases, held_out, chosen, seed)


def _apply_models(run: Run, models: Sequence[Model], cases: Sequence[Case], named: Classes) -> HeldOut:
    """A model's class is the mask's class of the same name or alias; one without a name goes by its value."""
    value_of = {str(value): value for value in named}
    value_of |= {name_key(name): value for value, names in named.items() for name in names}
    matches = []
    for model in models:
        refuse_training_patients(model, cases)
        keys = [(name_key(name), own) for own, names in classes_of(model).items() for name in names]
        matches.append({value_of[key]: own for key, own in reversed(keys) if key in value_of})
    shared = {value: names for value, names in named.items() if all(value in match for match in matches)}
    if not shared:
        raise RefusedError("the masks have none of the classes that these models all know; check --classes")
    if others := [names[0] for value, names in named.items() if value not in shared]:
        run.note(f"Not scored, as a model has not learnt them: {'; '.join(others)}.")
    rounds = {}
    for model, match in zip(models, matches, strict=True):
        segmented = segment_all(run, list(map(input_of, cases)), run.share_model(model))
        rounds[str(model.path)] = [Round(segmented, [classes_of(model)] * len(cases), match)]
    return HeldOut(named, shared, rounds, "Saved models, on patients that they were not trained on.")


def _cross_validate(
    run: Run, cases: Sequence[Case], named: Classes, settings: OrgansSettings, seed: int
) -> HeldOut:
    cohort, rng = gather_cohort(run, cases, named, settings), np.random.default_rng(seed)
    folds, repeats = settings.evaluation.folds, settings.evaluation.repeats
    splits = [
        (repeat, train.tolist(), test.tolist())
        for repeat in range(repeats)
        for train, test in patient_folds(cohort.groups, folds, rng=rng, strata=cohort.holds)
    ]
    fitted = fit_all(run, cohort, [(train, seed + repeat) for repeat, train, _ in splits], settings)
    same = {value: value for value in cohort.classes}
    rounds = [Round(list(cohort.surveyed), [{}] * len(cases), same) for _ in range(repeats)]
    for (repeat, _, test), (training, model) in zip(splits, fitted, strict=True):
        for i, result in zip(test, segment_all(run, [cohort.inputs[i] for i in test], model), strict=True):
            rounds[repeat].segmented[cohort.rows[i]] = result
            rounds[repeat].learnt[cohort.rows[i]] = training.classes
    repeated = f", repeated {repeats} times" * (repeats > 1)
    protocol = f"{len(splits) // repeats}-fold cross-validation by patient{repeated}."
    return HeldOut(named, cohort.classes, {settings.method: rounds}, protocol)
