"""`organs evaluate`."""

from collections.abc import Mapping, Sequence
from typing import Any

from pathdist.organs.settings import PRESETS
from pathdist_jobs import workflow
from pathdist_jobs.organs._annotate import classes_of
from pathdist_jobs.organs._evaluate.held_out import apply_models, cross_validate
from pathdist_jobs.organs._evaluate.scores import score
from pathdist_jobs.organs.inputs import LAYOUT, named_classes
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
    classes: StrPath | None = None,
    preset: str = "default",
    config: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
) -> Dataset:
    """Score the method by cross-validation over patients, or saved models on patients new to them.

    Parameters
    ----------
    manifest : path
        A table with the columns ``image``, ``patient`` and ``mask``.
    $out
    model : path or list of paths, optional
        Models to score, in place of training any.
    method : {"naf"}, optional
        The neighbourhood approximation forest.
    classes : path, optional
        A table of what the masks' values mean, with the columns ``value``, ``name`` and ``aliases``.
    $settings
    $options

    Returns
    -------
    xarray.Dataset
        ``macro`` (learner, metric, bound) and ``per_class`` (learner, class, metric, bound), each a value
        with its 95% interval; each scan's ``score``; and the first learner's volumes, as from `annotate`.

    Examples
    --------
    With the files that ``pathdist demo`` writes:

    >>> from pathdist_jobs import organs
    >>> model = "pathdist-demo/organs/abdomen.model"
    >>> scores = organs.evaluate("pathdist-demo/organs/archive.csv", model=model)
    >>> scores["macro"].sel(metric="dice", bound="value").item() > 0.5
    True
    """
    (chosen,) = [
        workflow.choose_settings(PRESETS, preset, config, settings, name)
        for name in workflow.several(method) or [None]
    ]
    models = [record.open_model(path) for path in models_to_score(model, method)]
    named = named_classes(executor, classes)
    listed = workflow.read_manifest(executor, manifest, LAYOUT, "patient", "mask")
    inputs = workflow.resolve_inputs(executor, record, listed, masks=True)

    if models:
        comparison = apply_models(executor, record, models, inputs.cases, named or classes_of(models[0]))
    else:
        comparison = cross_validate(executor, record, inputs.cases, named, chosen, seed)
    answers, outputs = score(executor, record, inputs.cases, comparison, chosen, seed)
    return workflow.publish(executor, record, inputs, answers, outputs, chosen, seed)
