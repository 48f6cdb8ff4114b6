"""`organs train`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pathdist import organs
from pathdist.errors import RefusedError
from pathdist.organs.settings import PRESETS, EvaluationSettings, OrgansSettings
from pathdist_jobs import workflow
from pathdist_jobs.organs.inputs import LAYOUT, input_of, named_classes
from pathdist_jobs.organs.report import plan_section
from pathdist_jobs.organs.stages import training
from pathdist_jobs.organs.stages.segmentation import Input, Trained
from pathdist_jobs.organs.stages.training import Training
from pathdist_jobs.runtime.executor import whole
from pathdist_jobs.workflow import Answer, Dataset, Executor, Outputs, RunRecord, StrPath, job
from pathdist_jobs.workflow.patients import patient_groups
from pathdist_storage.encoding.digests import fingerprint
from pathdist_storage.encoding.schema import variable
from pathdist_storage.results.datasets import declared_dataset
from pathdist_storage.store.handles import Result, load_all, load_any
from pathdist_storage.tables.classes import Classes
from pathdist_storage.tables.manifest import Case

VARIABLES = {"contoured": variable("image class", "bool", "whether the model learnt the organ from it")}
NO_ORGAN: Result = Result(
    "", "skipped", "the mask holds none of the classes, so nothing is known of this scan"
)
HOLDS_PATCHES = "The model holds patches of its training scans: guard and share it as you would the scans."


@job
def train(
    executor: Executor,
    record: RunRecord,
    manifest: StrPath,
    model: StrPath,
    out: StrPath | None = None,
    *,
    classes: StrPath | None = None,
    method: str | None = None,
    preset: str = "default",
    config: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> Dataset:
    """Fit a model on the manifest's scans and masks, and save it. The model holds patches of the scans.

    Parameters
    ----------
    manifest : path
        A table with the columns ``image``, ``patient`` and ``mask``.
    model : path
        The folder to save the model as.
    $out
    classes : path, optional
        A table of what the masks' values mean, with the columns ``value``, ``name`` and ``aliases``.
    method : {"naf"}, optional
        The neighbourhood approximation forest.
    $settings
    $overwrite
    $options

    Returns
    -------
    xarray.Dataset
        ``contoured`` (image, class): the organs that the model learnt from each scan.

    Examples
    --------
    With the files that ``pathdist demo`` writes:

    >>> from pathdist_jobs import organs
    >>> manifest, config = "pathdist-demo/organs/train.csv", "pathdist-demo/organs/quick.toml"
    >>> organs.train(manifest, "abdomen.model", config=config, overwrite=True)["contoured"].shape
    (6, 4)
    """
    chosen = workflow.choose_settings(PRESETS, preset, config, settings, method)
    named, destination = (
        named_classes(executor, classes),
        workflow.Destination(executor, record, model, overwrite),
    )
    listed = workflow.read_manifest(executor, manifest, LAYOUT, "patient", "mask")
    inputs = workflow.resolve_inputs(executor, record, listed, masks=True)

    cohort = gather_cohort(executor, record, inputs.cases, named, chosen)
    ((trained, fitted),) = fit_all(executor, cohort, [(list(range(len(cohort.rows))), seed)], chosen)

    plan = trained.planned.load("kind", "spacing", "partners", "edges")
    about = {
        "classes": [[value, *names] for value, names in cohort.classes.items()],
        "kind": plan.kind,
        "spacing_mm": plan.spacing.tolist(),
        "holds": "patches of the training scans",
    }
    destination.save(vars(fitted.load()), chosen, [inputs.cases[row] for row in cohort.rows], about)
    record.note(HOLDS_PATCHES)

    names = [names[0] for names in cohort.classes.values()]
    contoured = np.zeros((len(inputs.cases), len(names)), bool)
    contoured[cohort.rows] = cohort.holds
    outputs = Outputs(
        declared_dataset(VARIABLES, {"contoured": contoured}, **{"class": names}),
        sections=[plan_section(names, cohort.holds.sum(axis=0), plan)],
    )
    return workflow.publish(
        executor, record, inputs, list(map(Answer, inputs.cases, cohort.surveyed)), outputs, chosen, seed
    )


@dataclass(frozen=True)
class Cohort:
    """``surveyed`` has a result for every case; the rest is about the usable ``rows``, in order of content.

    ``named`` is the classes file, or empty. ``holds`` is (rows, ``classes``): what each mask has.
    """

    surveyed: list[Result]
    rows: list[int]
    inputs: list[Input]
    groups: NDArray[np.str_]
    named: Classes
    classes: Classes
    holds: NDArray[np.bool_]


def gather_cohort(
    executor: Executor, record: RunRecord, cases: Sequence[Case], named: Classes, settings: OrgansSettings
) -> Cohort:
    """Read every scan and mask once, and find which classes they hold."""
    inputs = [input_of(case) for case in cases]
    surveyed = executor.map(training.survey_scan, inputs, named=named)
    found = {row: each for row, each in enumerate(load_any(surveyed, "values", "unnamed", "survey")) if each}
    for row, each in found.items():
        if not len(each.values) and settings.patches.absent == "unknown":
            surveyed[row] = NO_ORGAN
    kinds = {row: each.survey.kind for row, each in found.items() if surveyed[row].ok}
    for row in organs.planning.not_ct_among_ct(kinds):
        surveyed[row] = Result("", "failed", organs.planning.NOT_HOUNSFIELD)
    rows = sorted((row for row in found if surveyed[row].ok), key=lambda row: fingerprint(inputs[row]))
    held = sorted({value for row in rows for value in found[row].values.tolist()})
    if not held:
        raise workflow.too_few_cases("no case has an organ to learn from.", cases, surveyed)
    if unnamed := sorted({value for each in found.values() for value in each.unnamed}):
        record.note(
            f"Mask values not in the classes file count as background: {', '.join(map(str, unnamed))}."
        )
    if unseen := [names[0] for value, names in named.items() if value not in held]:
        record.note(f"Not learnt, as no mask holds them: {'; '.join(unseen)}.")
    return Cohort(
        surveyed,
        rows,
        [inputs[row] for row in rows],
        patient_groups([cases[row] for row in rows]),
        named,
        {value: named.get(value, (str(value),)) for value in held},
        np.array([np.isin(held, found[row].values) for row in rows]),
    )


def fit_all(
    executor: Executor, cohort: Cohort, fits: Sequence[tuple[Sequence[int], int]], settings: OrgansSettings
) -> list[tuple[Training, Result[Trained]]]:
    """Train a model for each (indices into the cohort, seed), all in step, so that a cluster stays busy."""
    classes = [
        {value: names for i, (value, names) in enumerate(cohort.classes.items()) if cohort.holds[at, i].any()}
        for at, _ in fits
    ]
    if not all(classes):
        raise RefusedError("too few patients to evaluate: a split leaves no organ to learn from")
    surveys = [
        training.Surveys(
            [cohort.surveyed[cohort.rows[i]] for i in at], cohort.groups[at].tolist(), list(learnt), seed
        )
        for (at, seed), learnt in zip(fits, classes, strict=True)
    ]
    for_plans = settings.model_copy(update={"evaluation": EvaluationSettings()})
    [plans] = whole([executor.map(training.plan_training, surveys, settings=for_plans)])
    trainings = list(map(Training, classes, plans, (seed for _, seed in fits)))
    inputs, numbered = [[cohort.inputs[i] for i in at] for at, _ in fits], list(enumerate(trainings))

    scans = [[training.TrainingScan(t, given, i) for i, given in enumerate(inputs[n])] for n, t in numbered]
    sampled = whole(executor.map_groups(training.sample_scan, scans, named=cohort.named))
    [embedded] = whole([executor.map(training.bin_and_embed, map(training.Samples, trainings, sampled))])
    planned = [
        [training.PlannedTree(t, embedded[n], i) for i in range(settings.forest.trees)] for n, t in numbered
    ]
    trees = whole(executor.map_groups(training.grow_tree, planned))
    [forests] = whole([executor.map(training.gather_forest, map(training.Grown, sampled, trees))])

    folds = [plan.folds.tolist() for plan in load_all(plans, "folds")]
    unseen = [
        [
            training.UnseenScan(t, forests[n], inputs[n][i], fold)
            for i, fold in enumerate(folds[n])
            if fold >= 0
        ]
        for n, t in numbered
    ]
    voted = whole(executor.map_groups(training.vote_out_of_fold, unseen, named=cohort.named))
    by_organ = [
        [training.VotedOrgan(t, voted[n], label + 1) for label in range(len(t.classes))] for n, t in numbered
    ]
    refiners = whole(executor.map_groups(training.fit_refiner, by_organ))
    [models] = whole(
        [executor.map(training.assemble_model, map(training.Components, trainings, forests, voted, refiners))]
    )
    return list(zip(trainings, models, strict=True))
