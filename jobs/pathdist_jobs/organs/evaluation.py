"""`organs evaluate`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pathdist.organs.settings import PRESETS
from pathdist_jobs.configuration import choose_settings, several
from pathdist_jobs.evaluating import (
    models_to_score,
)
from pathdist_jobs.options import StrPath
from pathdist_jobs.organs.applying import classes_of
from pathdist_jobs.organs.inputs import LAYOUT, named_classes
from pathdist_jobs.organs.scoring import finish_with_scores
from pathdist_jobs.organs.validation import apply_models, cross_validate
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
    models, named = (
        [run.open_model(path) for path in models_to_score(model, method)],
        named_classes(run, classes),
    )
    run.writes_to(out)
    run.read(manifest, LAYOUT, required=["patient", "mask"])
    cases = run.admit(masks=True)
    if models:
        held_out = apply_models(run, models, cases, named or classes_of(models[0]))
    else:
        held_out = cross_validate(run, cases, named, chosen, seed)
    return finish_with_scores(run, cases, held_out, chosen, seed)
