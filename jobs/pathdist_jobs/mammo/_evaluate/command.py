"""`mammo evaluate`."""

from collections.abc import Mapping, Sequence
from typing import Any

from pathdist.errors import RefusedError
from pathdist.mammo.settings import PRESETS
from pathdist_jobs import workflow
from pathdist_jobs.mammo._annotate import open_detector, recognise_own_marks
from pathdist_jobs.mammo._evaluate.held_out import apply_models, cross_validate
from pathdist_jobs.mammo._evaluate.scores import score
from pathdist_jobs.mammo.cohort import read_marked
from pathdist_jobs.workflow import Dataset, Executor, RunRecord, StrPath, job
from pathdist_jobs.workflow.evaluating import models_to_score

PAPER_METHODS = ("arvm", "rvm", "svm")


@job
def evaluate(
    executor: Executor,
    record: RunRecord,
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
) -> Dataset:
    """Give FROC curves: of methods on the same folds of patients, or of saved models on patients new to them.

    Parameters
    ----------
    manifest : path
        A table with the columns ``image`` and ``patient``, and optionally ``spacing_mm`` and ``complete``.
    $out
    marks : path
        A table with the columns ``image``, ``x`` and ``y``, and ``radius`` for a circled cluster; in pixels.
    model : path or list of paths, optional
        Models to score, in place of training any.
    method : {"boosted", "arvm", "rvm", "svm"} or list of those, optional
        By default, the preset's.
    $settings
    $options

    Returns
    -------
    xarray.Dataset
        ``sensitivity`` (learner, curve, rate, bound) at each rate of false positives, with its 95% interval;
        and the first learner's held-out clusters, as from `annotate`.

    Examples
    --------
    With the files that ``pathdist demo`` writes:

    >>> from pathdist_jobs import mammo
    >>> manifest, marks = "pathdist-demo/mammo/archive.csv", "pathdist-demo/mammo/archive-marks.csv"
    >>> scores = mammo.evaluate(manifest, marks=marks, model="pathdist-demo/mammo/calcifications.model")
    >>> scores["sensitivity"].sel(curve="image, 4 mm", rate=1, bound="value").item() > 0.5
    True
    """
    chosen = workflow.choose_settings(PRESETS, preset, config, settings)
    compared = (
        PAPER_METHODS if chosen.evaluation.paper_tables and chosen.method == "arvm" else [chosen.method]
    )
    variants = [chosen.changed({"method": name}) for name in workflow.several(method) or compared]
    models = [open_detector(record, path) for path in models_to_score(model, method)]
    marked = recognise_own_marks(executor, record, read_marked(executor, record, manifest, marks), models)
    if not any(each.complete for each in marked.marks.values()):
        raise RefusedError("no complete image has a reader's own marks, so no false positive can be counted")

    if models:
        comparison = apply_models(executor, marked, models)
    else:
        variants = [variant.on_grid(marked.spacings_mm) for variant in variants]
        comparison, chosen = cross_validate(executor, marked, variants, seed), variants[0]
    answers, outputs = score(executor, record, marked, comparison, chosen, seed)
    return workflow.publish(executor, record, marked.inputs, answers, outputs, chosen, seed)
