"""`biopsy evaluate`."""

import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pathdist.biopsy.settings import BiopsySettings
from pathdist_jobs.biopsy.inputs import LAYOUT, biopsy_settings, read_scales
from pathdist_jobs.biopsy.placement import read_mask_values
from pathdist_jobs.biopsy.scoring import finish_with_scores
from pathdist_jobs.biopsy.truth import read_truth
from pathdist_jobs.biopsy.validation import apply_models, cross_validate
from pathdist_jobs.configuration import several
from pathdist_jobs.evaluating import (
    models_to_score,
)
from pathdist_jobs.options import StrPath
from pathdist_jobs.run import Run, job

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
    models = [run.open_model(path) for path in models_to_score(model, method, regions)]
    run.writes_to(out)
    stated = read_scales(run.read(manifest, LAYOUT, required=["patient"]))
    truth = read_truth(run, vocabulary or (models[0].fitted["vocabulary"] if models else None))
    values = read_mask_values(run, classes, truth.terms)
    cases = run.admit(masks=bool(values))
    if models:
        held_out = apply_models(run, models, encoder, cases, truth, stated, values)
    else:
        held_out = cross_validate(run, variants, cases, truth, stated, values, seed)
    return finish_with_scores(run, cases, held_out, next(iter(variants.values())), seed)
