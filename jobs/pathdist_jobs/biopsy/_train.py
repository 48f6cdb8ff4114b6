"""`biopsy train`."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from pathdist_jobs import workflow
from pathdist_jobs.biopsy._labelled import Labelled, terms_to_learn
from pathdist_jobs.biopsy._learn import learn
from pathdist_jobs.biopsy.inputs import LAYOUT, biopsy_settings, read_scales
from pathdist_jobs.biopsy.judging import note_chance
from pathdist_jobs.biopsy.stages.lessons import Asked
from pathdist_jobs.biopsy.stages.prediction import Fitted
from pathdist_jobs.biopsy.terms import TRUTH, read_terms
from pathdist_jobs.report.content import Section
from pathdist_jobs.workflow import Answer, Dataset, Executor, Outputs, RunRecord, StrPath, job
from pathdist_storage.encoding.schema import variable
from pathdist_storage.models.encoders import find_encoder
from pathdist_storage.results.datasets import declared_dataset

VARIABLES = TRUTH | {
    "learnt": variable("term", "bool", "whether the model has the term"),
    "patients_with": variable("term", "int32", "training patients with the term"),
    "patients_without": variable("term", "int32", "training patients without the term"),
    "threshold": variable("term", "float32", "the probability above which the model calls the term"),
    "focal": variable("term", "bool", "whether only some fields of a specimen with the term seem to show it"),
}


@job
def train(
    executor: Executor,
    record: RunRecord,
    manifest: StrPath,
    model: StrPath,
    out: StrPath | None = None,
    *,
    vocabulary: StrPath | None = None,
    method: str | None = None,
    regions: str | None = None,
    encoder: StrPath | Sequence[StrPath] | None = None,
    preset: str = "default",
    config: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> Dataset:
    """Fit a model on the manifest's ``labels`` or reports, and save it.

    Parameters
    ----------
    manifest : path
        A table with the columns ``image``, ``patient``, and ``labels`` or ``report``.
    model : path
        The folder to save the model as.
    $out
    vocabulary : path or str, optional
        A table of terms and their spellings, or breast, colorectal, gastric, prostate or skin. By default,
        skin, or any terms that ``labels`` names.
    method : {"s-mimlgp", "gp-miml", "citation-knn", "mimlsvm", "bof-svm"}, optional
        By default, the preset's.
    regions : {"ncut", "grid", "grid-sift", "kmeans", "none"}, optional
        How images are cut into regions. By default, the preset's; or none, for an encoder on slides.
    encoder : str, path or list of those, optional
        Pretrained encoders, by hub name or folder, whose features are added to the regions'.
    $settings
    $overwrite
    $options

    Returns
    -------
    xarray.Dataset
        ``truth`` (image, term), and by term ``learnt``, ``threshold``, ``focal``, ``patients_with`` and
        ``patients_without``.

    Examples
    --------
    With the files that ``pathdist demo`` writes:

    >>> from pathdist_jobs import biopsy
    >>> trained = biopsy.train("pathdist-demo/biopsy/train.csv", "skin.model", overwrite=True)
    >>> trained["learnt"].sel(term="acanthosis").item()
    True
    """
    chosen = biopsy_settings(preset, config, settings, method, regions, encoder)
    destination = workflow.Destination(executor, record, model, overwrite)
    listed = workflow.read_manifest(executor, manifest, LAYOUT, "patient")
    stated, known = read_scales(listed), read_terms(executor, record, listed, vocabulary)
    encoders = [find_encoder(name) for name in chosen.encoders.names]
    inputs = workflow.resolve_inputs(executor, record, listed)
    labelled = Labelled(inputs.cases, known, stated)

    chosen = labelled.settings_for(executor, chosen, regions)
    described, scale = labelled.describe(executor, chosen, encoders)
    cohort = labelled.cohort([described], known.terms, inherit=chosen.inherit_terms)
    learnt = terms_to_learn(record, cohort, chosen.min_patients)
    if any(described[row].slide for row in cohort.rows):
        chosen = chosen.changed({"slides.mpp": scale.mpp})
    everything = Asked(seed, np.arange(len(cohort.rows)), learnt)
    (fitted,) = learn(executor, cohort, described, chosen, encoders, [everything])

    rule, predictor = fitted.judge.rule, fitted.estimator.load("predictor").predictor
    about = asdict(scale) | {
        "encoders": list(map(asdict, encoders)),
        "terms": [known.terms[column] for column in learnt],
        "not_learnt": [term for column, term in enumerate(known.terms) if column not in learnt],
        "prevalence": cohort.prevalence()[learnt].tolist(),
        "thresholds": rule.thresholds.tolist(),
    }
    note_chance(record, rule, about["terms"])
    held = Fitted(predictor=predictor, vocabulary=known.vocabulary, rule=rule, limits=fitted.judge.limits)
    destination.save(held, chosen, [inputs.cases[row] for row in cohort.rows], about)

    thresholds, focal = np.full(len(known.terms), np.nan), np.zeros(len(known.terms), bool)
    thresholds[learnt], focal[learnt] = rule.thresholds, ~fitted.inherited
    values = {
        "learnt": np.isin(range(len(known.terms)), learnt),
        "patients_with": cohort.patients_with(1),
        "patients_without": cohort.patients_with(0),
        "threshold": thresholds,
        "focal": focal,
    }
    columns = ["term", "learnt", "patients with", "patients without", "threshold", "learnt from"]
    rows = [
        [term, "yes" if has else "no", f"{positive:,}", f"{negative:,}"]
        + ([f"{threshold:.2f}", "the likely fields" if is_focal else "every field"] if has else ["–", "–"])
        for term, has, positive, negative, threshold, is_focal in zip(
            known.terms, *values.values(), strict=True
        )
    ]
    outputs = Outputs(
        declared_dataset(
            VARIABLES, values | {"truth": known.targets(inputs.cases, known.terms)}, term=list(known.terms)
        ),
        sections=[Section("Terms", "", columns, rows)],
    )
    answers = list(map(Answer, inputs.cases, cohort.results))
    return workflow.publish(executor, record, inputs, answers, outputs, chosen, seed)
