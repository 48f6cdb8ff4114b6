"""The cases that can be learnt from, and the run of stages that turns some of them into a model."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pathdist.errors import RefusedError
from pathdist.organs.settings import EvaluationSettings, OrgansSettings
from pathdist_jobs.admission import patient_groups
from pathdist_jobs.answers import too_few_cases
from pathdist_jobs.organs import learning
from pathdist_jobs.organs.inputs import input_of
from pathdist_jobs.organs.learning import Training
from pathdist_jobs.organs.stages import Input
from pathdist_jobs.run import Run
from pathdist_jobs.runner.stage import Stage
from pathdist_storage.encoding.digests import fingerprint
from pathdist_storage.store.handles import Result, load_all
from pathdist_storage.tables.classes import Classes
from pathdist_storage.tables.manifest import Case

NO_ORGAN = Result("", "skipped", "the mask holds none of the classes, so nothing is known of this scan")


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


def gather_cohort(run: Run, cases: Sequence[Case], named: Classes, settings: OrgansSettings) -> Cohort:
    """Read every scan and mask once, and find which classes they hold."""
    inputs = [input_of(case) for case in cases]
    surveyed = run.map(learning.SURVEYS, inputs, named=named)
    records = load_all(surveyed, "values", "unnamed")
    for row, record in enumerate(records):
        if record and not len(record["values"]) and settings.patches.absent == "unknown":
            surveyed[row] = NO_ORGAN
    rows = sorted((row for row, r in enumerate(surveyed) if r.ok), key=lambda row: fingerprint(inputs[row]))
    held = sorted({value for row in rows for value in records[row]["values"].tolist()})
    if not held:
        raise too_few_cases("no case has an organ to learn from.", cases, surveyed)
    if unnamed := sorted({value for record in records for value in record.get("unnamed", ())}):
        run.note(f"Mask values not in the classes file count as background: {', '.join(map(str, unnamed))}.")
    if unseen := [names[0] for value, names in named.items() if value not in held]:
        run.note(f"Not learnt, as no mask holds them: {'; '.join(unseen)}.")
    return Cohort(
        surveyed,
        rows,
        [inputs[row] for row in rows],
        patient_groups([cases[row] for row in rows]),
        named,
        {value: named.get(value, (str(value),)) for value in held},
        np.array([np.isin(held, records[row]["values"]) for row in rows]),
    )


def fit_all(
    run: Run, cohort: Cohort, fits: Sequence[tuple[Sequence[int], int]], settings: OrgansSettings
) -> list[tuple[Training, Result]]:
    """Train a model for each (indices into the cohort, seed), all in step, so that a cluster stays busy."""

    def one(stage: Stage, items: Iterable[Any], **common: Any) -> list[Result]:
        return run.map_whole(stage, [items], **common)[0]

    classes = [
        {value: names for i, (value, names) in enumerate(cohort.classes.items()) if cohort.holds[at, i].any()}
        for at, _ in fits
    ]
    if not all(classes):
        raise RefusedError("too few patients to evaluate: a split leaves no organ to learn from")
    outlines = [
        ([cohort.surveyed[cohort.rows[i]] for i in at], cohort.groups[at].tolist(), list(learnt), seed)
        for (at, seed), learnt in zip(fits, classes, strict=True)
    ]
    plans = one(
        learning.PLANS, outlines, settings=settings.model_copy(update={"evaluation": EvaluationSettings()})
    )
    trainings = list(map(Training, classes, plans, (seed for _, seed in fits)))
    inputs = [[cohort.inputs[i] for i in at] for at, _ in fits]
    numbered = list(enumerate(trainings))

    scans = [[(t, given, i) for i, given in enumerate(inputs[n])] for n, t in numbered]
    sampled = run.map_whole(learning.PATCHES, scans, named=cohort.named)
    embedded = one(learning.EMBEDDINGS, zip(trainings, sampled, strict=True))
    trees = [[(t, embedded[n], i) for i in range(settings.forest.trees)] for n, t in numbered]
    forests = one(learning.FORESTS, zip(sampled, run.map_whole(learning.TREES, trees), strict=True))
    folds = [record["folds"].tolist() for record in load_all(plans, "folds")]
    unseen = [
        [(t, forests[n], given, fold) for given, fold in zip(inputs[n], folds[n], strict=True) if fold >= 0]
        for n, t in numbered
    ]
    rehearsed = run.map_whole(learning.REHEARSALS, unseen, named=cohort.named)
    labels = [[(t, rehearsed[n], label + 1) for label in range(len(t.classes))] for n, t in numbered]
    refined = run.map_whole(learning.REFINERS, labels)
    models = one(learning.MODELS, zip(trainings, forests, rehearsed, refined, strict=True))
    return list(zip(trainings, models, strict=True))
