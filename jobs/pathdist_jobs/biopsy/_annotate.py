"""`biopsy annotate`."""

import itertools
from collections.abc import Sequence

import numpy as np

from pathdist.errors import RefusedError
from pathdist_jobs import workflow
from pathdist_jobs.biopsy._describe import Scale, describe_cases
from pathdist_jobs.biopsy.cases import Annotated
from pathdist_jobs.biopsy.files import geojson_files, heat_map_files
from pathdist_jobs.biopsy.inputs import LAYOUT, read_scales, settings_of
from pathdist_jobs.biopsy.judging import Judge, Sensitivity, check_sensitivities, read_sensitivities
from pathdist_jobs.biopsy.outputs import answer_for, outputs_for
from pathdist_jobs.biopsy.stages.prediction import joined, predict_fields
from pathdist_jobs.workflow import Dataset, Executor, RunRecord, StrPath, job
from pathdist_storage.models.encoders import Encoder, find_encoder
from pathdist_storage.models.model import Model
from pathdist_storage.store.handles import load_any
from pathdist_storage.tables.manifest import Case


@job
def annotate(
    executor: Executor,
    record: RunRecord,
    input: StrPath,
    model: StrPath,
    out: StrPath | None = None,
    *,
    encoder: StrPath | Sequence[StrPath] | None = None,
    model_mpp: float | None = None,
    sensitivity: Sensitivity = None,
    export: str | Sequence[str] = (),
) -> Dataset:
    """Give each term's probability for each patient, accession, image or slide, and region.

    Parameters
    ----------
    input : path or s3:// URL
        A manifest, a folder, an image or a slide.
    model : path
        A model saved by `train`.
    $out
    encoder : path or list of paths, optional
        Where the model's encoders now are, if they have moved.
    model_mpp : float, optional
        Microns per pixel of the training images, if their manifest did not say. Such a model needs it for
        slides, and for images of differing scales.
    sensitivity : float, or dict of term and float, optional
        Call each term, or these, at this held-out sensitivity, in place of the model's own thresholds.
    export : {"geojson"}, optional
        Also write each case's findings and regions for QuPath.
    $options

    Returns
    -------
    xarray.Dataset
        ``probability`` and ``present`` (image, term), ``threshold`` (term,), ``patient_probability``
        (subject, term), ``region_probability`` (region, term) with ``region_box`` in pixels, and ``status``
        (image,).

    Examples
    --------
    With the files that ``pathdist demo`` writes:

    >>> from pathdist_jobs import biopsy
    >>> results = biopsy.annotate("pathdist-demo/biopsy/archive", "pathdist-demo/biopsy/skin.model")
    >>> results["probability"].sel(term="acanthosis").shape
    (24,)
    """
    exporting, opened = workflow.is_wanted(export, "geojson", out), record.open_model(model)
    check_model_mpp(opened, model_mpp)
    terms, wanted = opened.about["terms"], read_sensitivities(sensitivity)
    check_sensitivities(wanted, terms)
    judge = Judge.of(opened, record).at(wanted, terms, record, str(model))
    manifest = workflow.read_manifest(executor, input, LAYOUT)
    stated, encoders = read_scales(manifest), encoders_of(opened, encoder)
    inputs = workflow.resolve_inputs(executor, record, manifest)

    annotated = apply_model(executor, opened, judge, encoders, inputs.cases, stated, model_mpp)

    if unlearnt := opened.about["not_learnt"]:
        record.note(f"The model has not learnt, and says nothing about: {'; '.join(unlearnt)}.")
    answers = [answer_for(case, each, terms) for case, each in zip(inputs.cases, annotated, strict=True)]
    outputs = outputs_for(answers, annotated, terms, judge.rule.thresholds)
    if out is not None:
        exports = geojson_files(executor, record, answers, annotated, terms) if exporting else ()
        outputs.files = itertools.chain(exports, heat_map_files(executor, answers, annotated, terms))
    outputs.operating_point = str(judge.rule.thresholds.tolist()) if wanted else ""
    settings = opened.settings | ({"sensitivity": wanted} if wanted else {})
    return workflow.publish(executor, record, inputs, answers, outputs, settings)


def encoders_of(model: Model, moved: StrPath | Sequence[StrPath] | None) -> list[Encoder]:
    """Find the very encoders that a model was trained with, where they were or among ``moved``."""
    wanted = [Encoder(**each) for each in model.about["encoders"]]
    offered = {
        encoder.digest: encoder for encoder in (find_encoder(str(name)) for name in workflow.several(moved))
    }
    found = [offered.get(each.digest) or find_encoder(each.name, each.revision) for each in wanted]
    for encoder, original in zip(found, wanted, strict=True):
        if encoder.digest != original.digest:
            raise RefusedError(
                f"encoder {encoder.name} has changed since {model.path} was trained; "
                "name a copy of the original with --encoder, or train again"
            )
    return found


def check_model_mpp(model: Model, model_mpp: float | None) -> None:
    if model_mpp is not None and not 0 < model_mpp < np.inf:
        raise RefusedError(f"model_mpp must be above 0, got {model_mpp}")
    if model_mpp and model.about["mpp"] not in (None, model_mpp):
        raise RefusedError(
            f"model_mpp is for a model that does not know its scale; this one's is {model.about['mpp']:g}"
        )


def apply_model(
    executor: Executor,
    model: Model,
    judge: Judge,
    encoders: Sequence[Encoder],
    cases: Sequence[Case],
    stated: dict[str, float],
    model_mpp: float | None,
) -> list[Annotated]:
    about, shared = model.about, executor.share_model(model)
    scale = Scale(float(model_mpp) if model_mpp else about["mpp"], tuple(about["shape"]))
    described, _ = describe_cases(executor, cases, stated, settings_of(model), encoders, scale)
    predicted = executor.map_groups(predict_fields, [case.pieces for case in described], model=shared)
    loaded, annotated = iter(load_any([result for own in predicted for result in own])), []
    for case, own in zip(described, predicted, strict=True):
        case, pieces = case.after(own), [*filter(None, itertools.islice(loaded, len(own)))]
        annotated.append(
            judge.answer(case, joined(pieces), about["terms"]) if case.result.ok else Annotated(case)
        )
    return annotated
