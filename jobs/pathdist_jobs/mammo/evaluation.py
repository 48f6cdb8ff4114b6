"""`mammo evaluate`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pathdist.errors import RefusedError
from pathdist.mammo.settings import PRESETS
from pathdist_jobs.configuration import choose_settings, several
from pathdist_jobs.evaluating import (
    models_to_score,
)
from pathdist_jobs.mammo.applying import open_detector
from pathdist_jobs.mammo.cohort import (
    read_marked,
)
from pathdist_jobs.mammo.scoring import finish_with_scores
from pathdist_jobs.mammo.validation import apply_models, cross_validate
from pathdist_jobs.options import StrPath
from pathdist_jobs.run import Run, job

if TYPE_CHECKING:
    import xarray as xr

PAPER_METHODS = ("arvm", "rvm", "svm")


@job
def evaluate(
    run: Run,
    manifest: StrPath,
    out: StrPath | None = None,
    *,
    marks: StrPath,
    model: StrPath | Sequence[StrPath] | None = None,
    method: str | Sequence[str] | None = None,
    preset: str = "default",
    config: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
) -> "xr.Dataset":
    """Score each ``method`` on the same folds of patients, or each ``model`` on patients new to it."""
    chosen = choose_settings(PRESETS, preset, config, settings)
    compared = (
        PAPER_METHODS if chosen.evaluation.paper_tables and chosen.method == "arvm" else [chosen.method]
    )
    variants = [chosen.changed({"method": name}) for name in several(method) or compared]
    models = [open_detector(run, path) for path in models_to_score(model, method)]
    run.writes_to(out)
    marked = read_marked(run, manifest, marks)
    if not any(each.complete for each in marked.marks.values()):
        raise RefusedError("no image is complete, so no false positive can be counted")
    if models:
        return finish_with_scores(run, marked, apply_models(run, marked, models), chosen, seed)
    variants = [variant.on_grid(marked.spacings_mm) for variant in variants]
    return finish_with_scores(run, marked, cross_validate(run, marked, variants, seed), variants[0], seed)
