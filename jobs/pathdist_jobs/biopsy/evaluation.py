"""`biopsy evaluate`: held-out probabilities, from patient-wise splits or from saved models."""

import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pathdist.biopsy import spelling_key
from pathdist.biopsy.settings import BiopsySettings
from pathdist.errors import RefusedError
from pathdist_jobs.admission import refuse_training_patients
from pathdist_jobs.biopsy.applying import apply_model, encoders_of
from pathdist_jobs.biopsy.cohort import Cohort
from pathdist_jobs.biopsy.inputs import LAYOUT, biopsy_settings, read_scales
from pathdist_jobs.biopsy.placement import MaskValues, RegionTruth, read_mask_values
from pathdist_jobs.biopsy.scoring import HeldOut, Learner, finish_with_scores
from pathdist_jobs.biopsy.truth import Truth, read_truth
from pathdist_jobs.biopsy.validation import cross_validate
from pathdist_jobs.configuration import several
from pathdist_jobs.options import StrPath
from pathdist_jobs.run import Run, job
from pathdist_storage.manifest import Case
from pathdist_storage.models import Model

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
    regions: str | Sequence[str] | None = None,
    encoder: StrPath | Sequence[StrPath] | None = None,
    classes: StrPath | None = None,
    vocabulary: StrPath | None = None,
    preset: str = "default",
    config: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
) -> "xr.Dataset":
    """Score each ``method`` with each kind of ``regions`` on the same patient-wise splits, or else each
    ``model`` on patients new to it. With ``classes``, the manifest's masks score where terms are placed."""
    methods, makers = several(method) or [None], several(regions) or [None]
    variants: dict[tuple[str, Any], BiopsySettings] = {}
    for name, maker in itertools.product(methods, makers):
        chosen = biopsy_settings(preset, config, settings, name, maker, encoder)
        # A bag of features has no use for regions, so once is enough.
        if chosen.method != "bof-svm" or maker == makers[0]:
            variants[chosen.method, maker if len(makers) > 1 else ""] = chosen
    if model and (method or regions):
        raise RefusedError("give models to score or methods to cross-validate, not both")
    models = [run.open_model(path) for path in several(model)]
    run.writes_to(out)
    stated = read_scales(run.read(manifest, LAYOUT, required=["patient"]))
    truth = read_truth(run, vocabulary or (models[0].fitted["vocabulary"] if models else None))
    values = read_mask_values(run, classes, truth.terms)
    cases = run.admit(masks=bool(values))
    if models:
        held_out = _apply_models(run, models, encoder, cases, truth, stated, values)
    else:
        held_out = cross_validate(run, variants, cases, truth, stated, values, seed)
    return finish_with_scores(run, cases, held_out, next(iter(variants.values())), seed)


def _apply_models(
    run: Run,
    models: Sequence[Model],
    moved: StrPath | Sequence[StrPath] | None,
    cases: Sequence[Case],
    truth: Truth,
    stated: dict[str, float],
    values: MaskValues,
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
    protocol = "Saved models, on patients that they were not trained on."
    return HeldOut(cohort, masks[0][1], learners, majority, protocol)
