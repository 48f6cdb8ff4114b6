"""`biopsy evaluate`."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from pathdist.biopsy.settings import BiopsySettings
from pathdist.errors import RefusedError
from pathdist_jobs import workflow
from pathdist_jobs.biopsy._evaluate.held_out import Request, apply_models, cross_validate
from pathdist_jobs.biopsy._evaluate.placement import read_mask_values
from pathdist_jobs.biopsy._evaluate.scores import score
from pathdist_jobs.biopsy._evaluate.splitting import Grouping
from pathdist_jobs.biopsy._labelled import Labelled
from pathdist_jobs.biopsy.inputs import LAYOUT, biopsy_settings, read_scales
from pathdist_jobs.biopsy.judging import Sensitivity, read_sensitivities
from pathdist_jobs.biopsy.terms import read_terms
from pathdist_jobs.workflow import Dataset, Executor, RunRecord, StrPath, job
from pathdist_jobs.workflow.evaluating import models_to_score


@job
def evaluate(
    executor: Executor,
    record: RunRecord,
    manifest: StrPath,
    out: StrPath | None = None,
    *,
    model: StrPath | Sequence[StrPath] | None = None,
    method: str | Sequence[str] | None = None,
    regions: str | Sequence[str] | None = None,
    encoder: StrPath | Sequence[StrPath] | None = None,
    model_mpp: float | None = None,
    sensitivity: Sensitivity = None,
    by: str | None = None,
    hold_out: bool = False,
    classes: StrPath | None = None,
    vocabulary: StrPath | None = None,
    preset: str = "default",
    config: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
) -> Dataset:
    """Score methods on the same patient-wise splits, or else saved models on patients new to them.

    Parameters
    ----------
    manifest : path
        A table with the columns ``image``, ``patient``, and ``labels`` or ``report``.
    $out
    model : path or list of paths, optional
        Models to score, in place of training any.
    method : {"s-mimlgp", "gp-miml", "citation-knn", "mimlsvm", "bof-svm"} or list of those, optional
        By default, the preset's.
    regions : {"ncut", "grid", "grid-sift", "kmeans", "none"} or list of those, optional
        Each method is tried with each of these.
    encoder : str, path or list of those, optional
        Pretrained encoders, by hub name or folder, whose features are added to the regions'.
    model_mpp : float, optional
        Microns per pixel of the models' training images, if their manifest did not say.
    sensitivity : float, or dict of term and float, optional
        Call each term, or these, at this sensitivity among the training patients, in place of its threshold.
    by : str, optional
        A column of the manifest, such as the site, each of whose values is also scored apart.
    hold_out : bool
        Test on each of those values after training on the others, in place of splitting at random.
    classes : path, optional
        A table of the term of each value in the manifest's masks, to score where terms are placed.
    vocabulary : path or str, optional
        A table of terms and their spellings, or breast, colorectal, gastric, prostate or skin. By default,
        skin, or any terms that ``labels`` names.
    $settings
    $options

    Returns
    -------
    xarray.Dataset
        ``macro`` (learner, metric, bound) and ``per_term`` (learner, term, metric, bound), each a value with
        its 95% interval, and the held-out ``probability`` (learner, image, term).

    Examples
    --------
    With the files that ``pathdist demo`` writes:

    >>> from pathdist_jobs import biopsy
    >>> scores = biopsy.evaluate("pathdist-demo/biopsy/archive.csv", model="pathdist-demo/biopsy/skin.model")
    >>> scores["macro"].sel(metric="auc", bound="value")[0].item() > 0.5
    True
    """
    methods, makers = workflow.several(method) or [None], workflow.several(regions) or [None]
    variants: dict[tuple[str, Any], BiopsySettings] = {}
    for name, maker in itertools.product(methods, makers):
        chosen = biopsy_settings(preset, config, settings, name, maker, encoder)
        # A bag of features has no use for regions, so once is enough.
        if chosen.method != "bof-svm" or maker == makers[0]:
            variants[chosen.method, maker if len(makers) > 1 else ""] = chosen
    models = [record.open_model(path) for path in models_to_score(model, method, regions)]
    if model_mpp is not None and not models:
        raise RefusedError("model_mpp is the scale of a saved model; without one, give a column 'mpp'")
    listed = workflow.read_manifest(executor, manifest, LAYOUT, "patient")
    stated = read_scales(listed)
    known = read_terms(
        executor, record, listed, vocabulary or (models[0].fitted["vocabulary"] if models else None)
    )
    wanted, grouping = (
        read_sensitivities(sensitivity),
        Grouping.of(listed, by, hold_out, has_models=bool(models)),
    )
    values = read_mask_values(record, listed, classes, known.terms)
    inputs = workflow.resolve_inputs(executor, record, listed, masks=bool(values))
    request = Request(Labelled(inputs.cases, known, stated), values, wanted, grouping)

    if not models:
        variants = {
            key: request.labelled.settings_for(executor, own, makers[0]) for key, own in variants.items()
        }
    chosen = next(iter(variants.values()))
    if models:
        comparison = apply_models(
            executor, record, models, encoder, model_mpp, request, inherit=chosen.inherit_terms
        )
    else:
        comparison = cross_validate(executor, record, variants, request, seed)
    answers, outputs = score(executor, record, inputs.cases, comparison, chosen.evaluation.replicates, seed)
    return workflow.publish(executor, record, inputs, answers, outputs, chosen, seed)
