"""`biopsy annotate`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from pathdist.errors import RefusedError
from pathdist_jobs.biopsy.applying import apply_model, encoders_of
from pathdist_jobs.biopsy.exports import geojson_files
from pathdist_jobs.biopsy.findings import answer_for, outputs_for
from pathdist_jobs.biopsy.inputs import LAYOUT, read_scales
from pathdist_jobs.exporting import is_wanted
from pathdist_jobs.options import StrPath
from pathdist_jobs.run import Run, job

if TYPE_CHECKING:
    import xarray as xr


@job
def annotate(
    run: Run,
    input: StrPath,
    model: StrPath,
    out: StrPath | None = None,
    *,
    encoder: StrPath | Sequence[StrPath] | None = None,
    model_mpp: float | None = None,
    export: str | Sequence[str] = (),
) -> "xr.Dataset":
    """Give each term's probability for each patient, image or slide, and region."""
    exporting = is_wanted(export, "geojson", out)
    opened = run.open_model(model)
    if model_mpp is not None and (opened.about["mpp"] or not 0 < model_mpp < np.inf):
        raise RefusedError("model_mpp must be above 0, and is only for a model that does not know its scale")
    run.writes_to(out)
    stated = read_scales(run.read(input, LAYOUT))
    encoders = encoders_of(opened, encoder)
    cases = run.admit()
    annotated = apply_model(run, opened, encoders, cases, stated, model_mpp)

    terms = opened.about["terms"]
    if opened.about["not_learnt"]:
        run.note(
            f"The model has not learnt, and says nothing about: {'; '.join(opened.about['not_learnt'])}."
        )
    answers = [
        answer_for(case, each.described.result, each.record, terms)
        for case, each in zip(cases, annotated, strict=True)
    ]
    outputs = outputs_for(cases, annotated, terms)
    if exporting:
        outputs.files = geojson_files(run, answers, annotated, terms)
    return run.finish(answers, outputs, settings=opened.settings)
