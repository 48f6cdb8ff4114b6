"""The labelled images of a manifest, and fitting learners on parts of them."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pathdist import miml
from pathdist.biopsy.settings import BiopsySettings
from pathdist.errors import RunFailedError
from pathdist_jobs.admission import patient_groups
from pathdist_jobs.answers import Answer, reasons_listed
from pathdist_jobs.biopsy.inputs import describe_cases
from pathdist_jobs.biopsy.stages import ESTIMATORS, MEMBERS, Fit, bag_of, training_set
from pathdist_jobs.biopsy.truth import NO_REPORT, Truth
from pathdist_jobs.run import Run
from pathdist_storage.manifest import Case
from pathdist_storage.store import Result, Shared, load_all


@dataclass(frozen=True)
class Cohort:
    """The usable cases, sorted by content so that nothing depends on the manifest's order."""

    described: list[Result]
    """For every case of the manifest, in its order."""
    rows: NDArray[np.intp]
    """Which case each of the cohort's rows is."""
    targets: NDArray[np.float64]
    groups: NDArray[np.intp]
    mpp: float | None

    @classmethod
    def of(
        cls, cases: Sequence[Case], described: list[Result], targets: NDArray[np.float64], mpp: float | None
    ) -> "Cohort":
        usable = np.flatnonzero([result.ok for result in described])
        groups = np.unique(patient_groups([cases[row] for row in usable]), return_inverse=True)[1]
        if groups.max(initial=0) < 1:
            reasons = reasons_listed([Answer(*pair) for pair in zip(cases, described, strict=True)])
            raise RunFailedError(
                f"this needs usable, distinct images of at least 2 patients\n{reasons}".strip()
            )
        order = np.lexsort((*targets[usable].T, [described[row].digest for row in usable], groups))
        return cls(described, usable[order], targets[usable[order]], groups[order], mpp)

    def patients_with(self, value: int, rows: Any = slice(None)) -> NDArray[np.intp]:
        """Return, for each term, how many patients among ``rows`` have an image with this target."""
        return np.array(
            [len(set(self.groups[rows][column == value])) for column in self.targets[rows].T], int
        )

    def learnable(self, min_patients: int, rows: Any = slice(None)) -> NDArray[np.intp]:
        return np.flatnonzero(
            np.minimum(self.patients_with(1, rows), self.patients_with(0, rows)) >= min_patients
        )


def gather_cohort(
    run: Run, cases: Sequence[Case], truth: Truth, scales: dict[str, float], settings: BiopsySettings
) -> Cohort:
    """Describe the images whose terms are known, at their median scale, and say which terms are too rare."""
    known = [case for case in cases if case.key in truth.findings]
    stated = [scales[case.key] for case in known if case.key in scales]
    mpp = statistics.median_low(stated) if stated else None
    results = iter(describe_cases(run, known, settings, scales, mpp))
    described = [next(results) if case.key in truth.findings else NO_REPORT for case in cases]
    cohort = Cohort.of(cases, described, truth.targets(cases, truth.terms), mpp)
    learnable = cohort.learnable(settings.min_patients)
    rule = f"{settings.min_patients} patients with it and {settings.min_patients} without"
    if not len(learnable):
        raise RunFailedError(
            f"no term can be learnt: each needs {rule}. 'pathdist biopsy labels' shows the terms"
        )
    if rare := [term for column, term in enumerate(truth.terms) if column not in learnable]:
        run.note(f"Not learnt, as a term needs {rule}: {'; '.join(rare)}.")
    return cohort


def fit_all(run: Run, cohort: Cohort, fits: Sequence[Fit]) -> tuple[list[Result], Shared]:
    """Fit every member of every estimator as its own task, then combine each estimator's."""
    records = load_all([cohort.described[row] for row in cohort.rows], "features", "tissue")
    data = {
        "bags": miml.Bags.of(list(map(bag_of, records))),
        "targets": cohort.targets,
        "groups": cohort.groups,
    }
    del records
    shared = run.share(data, made_from=[cohort.described[row] for row in cohort.rows])
    plans = [fit.estimator.plan(training_set(data, fit.rows, fit.terms)) for fit in fits]
    items = [(fit, spec) for fit, specs in zip(fits, plans, strict=True) for spec in specs]
    members = iter(run.map(MEMBERS, items, cohort=shared))
    grouped = [(fit, [next(members) for _ in specs]) for fit, specs in zip(fits, plans, strict=True)]
    return run.map(ESTIMATORS, grouped, cohort=shared), shared
