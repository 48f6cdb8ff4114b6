"""`biopsy annotate`."""

import itertools
from collections.abc import Sequence

import numpy as np

from pathdist import miml
from pathdist.biopsy.settings import BiopsySettings
from pathdist.errors import RefusedError
from pathdist_jobs import workflow
from pathdist_jobs.biopsy._describe import Scale, describe_cases
from pathdist_jobs.biopsy.cases import Annotated, Described
from pathdist_jobs.biopsy.inputs import LAYOUT, read_scales
from pathdist_jobs.biopsy.outputs import answer_for, outputs_for
from pathdist_jobs.biopsy.stages.export import ScoredRegions, write_geojson
from pathdist_jobs.biopsy.stages.prediction import Predictions, SlidePrediction, predict_fields, predict_slide
from pathdist_jobs.workflow import Dataset, Executor, RunRecord, StrPath, job
from pathdist_storage.models.encoders import Encoder, find_encoder
from pathdist_storage.models.model import Model
from pathdist_storage.store.handles import Result, load_any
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
    export: str | Sequence[str] = (),
) -> Dataset:
    """Give each term's probability for each patient, image or slide, and region.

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
    export : {"geojson"}, optional
        Also write each case's regions for QuPath.
    $options

    Returns
    -------
    xarray.Dataset
        ``probability`` and ``present`` (image, term), ``patient_probability`` (subject, term),
        ``region_probability`` (region, term) with ``region_box`` in pixels, and ``status`` (image,).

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
    manifest = workflow.read_manifest(executor, input, LAYOUT)
    stated, encoders = read_scales(manifest), encoders_of(opened, encoder)
    inputs = workflow.resolve_inputs(executor, record, manifest)

    annotated = apply_model(executor, opened, encoders, inputs.cases, stated, model_mpp)

    terms = opened.about["terms"]
    if unlearnt := opened.about["not_learnt"]:
        record.note(f"The model has not learnt, and says nothing about: {'; '.join(unlearnt)}.")
    answers = [answer_for(case, each, terms) for case, each in zip(inputs.cases, annotated, strict=True)]
    outputs = outputs_for(inputs.cases, annotated, terms)
    if exporting:
        regions = [
            ScoredRegions(
                [piece.features for piece in case.described.pieces],
                case.probability,
                case.fields.region_probability,
                case.described.slide,
                answer.status,
                answer.reason,
            )
            for case, answer in zip(annotated, answers, strict=True)
            if case.fields and case.probability is not None
        ]
        outputs.files = workflow.export_files(
            record, answers, executor.map(write_geojson, regions, terms=terms), ".geojson"
        )
    return workflow.publish(executor, record, inputs, answers, outputs, opened.settings)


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
    encoders: Sequence[Encoder],
    cases: Sequence[Case],
    stated: dict[str, float],
    model_mpp: float | None,
) -> list[Annotated]:
    settings, about, shared = BiopsySettings.checked(model.settings), model.about, executor.share_model(model)
    scale = Scale(float(model_mpp) if model_mpp else about["mpp"], tuple(about["shape"]))
    described, _ = describe_cases(executor, cases, stated, settings, encoders, scale)
    predicted = executor.map_groups(predict_fields, [case.pieces for case in described], model=shared)
    loaded = iter(load_any([result for own in predicted for result in own]))
    rows = [row for row, case in enumerate(described) if case.slide and case.pieces and about["slide_bags"]]
    samples = [described[row].sample(settings) for row in rows]
    as_one_bag = dict(zip(rows, executor.map(predict_slide, samples, model=shared), strict=True))
    return [
        _gathered(
            case.after(own),
            [*filter(None, itertools.islice(loaded, len(own)))],
            as_one_bag.get(row),
            settings.slides.top_share,
        )
        for row, (case, own) in enumerate(zip(described, predicted, strict=True))
    ]


def _gathered(
    case: Described, pieces: list[Predictions], as_one_bag: Result[SlidePrediction] | None, top_share: float
) -> Annotated:
    case = case.after([as_one_bag]) if as_one_bag else case
    if not case.result.ok:
        return Annotated(case)
    fields = Predictions.read(lambda name: np.concatenate([getattr(piece, name) for piece in pieces]))
    if not case.slide:
        return Annotated(case, fields.probability[0], fields.novelty[0], fields)
    if as_one_bag:
        probability = as_one_bag.load().probability
    else:
        probability = miml.predictor.gather_probabilities(fields.probability, fields.tissue, top_share)
    novelty = np.quantile(fields.novelty, 0.5, weights=fields.tissue, method="inverted_cdf")
    return Annotated(case, probability.astype(np.float32), novelty, fields)
