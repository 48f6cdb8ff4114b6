"""The labelled cases of a manifest, and fitting learners on parts of them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pathdist import miml
from pathdist.biopsy.estimators import make_estimator
from pathdist.biopsy.settings import BiopsySettings
from pathdist.errors import RefusedError, RunFailedError
from pathdist.reports.vocabulary import spelling_key
from pathdist_jobs.admission import patient_groups
from pathdist_jobs.answers import too_few_cases
from pathdist_jobs.biopsy.describing import Described, Scale, describe_cases
from pathdist_jobs.biopsy.learning import ESTIMATORS, MEMBERS, Fit
from pathdist_jobs.biopsy.prediction import bag_of
from pathdist_jobs.biopsy.truth import NO_REPORT, Truth
from pathdist_jobs.run import Run
from pathdist_storage.models.encoders import Encoder
from pathdist_storage.store.handles import Result, Shared, load_all
from pathdist_storage.tables.manifest import Case

Rows = NDArray[np.intp]


@dataclass(frozen=True)
class Cohort:
    """The usable cases, sorted by content so that nothing depends on the manifest's order."""

    results: list[Result]
    """The status of every case of the manifest, in its order."""
    rows: list[int]
    """Which case each of the cohort's rows is."""
    terms: list[str]
    targets: NDArray[np.float64]
    groups: Rows

    @classmethod
    def of(
        cls, cases: Sequence[Case], ways: Iterable[Sequence[Described]], truth: Truth, terms: Sequence[str]
    ) -> "Cohort":
        """Keep the cases that every one of the ``ways`` to describe them could use."""
        results = [
            first.after(other.result for other in others).result if case.key in truth.findings else NO_REPORT
            for case, first, *others in zip(cases, *ways, strict=True)
        ]
        usable = [row for row, result in enumerate(results) if result.ok]
        chosen = [cases[row] for row in usable]
        groups, targets = (
            np.unique(patient_groups(chosen), return_inverse=True)[1],
            truth.targets(chosen, terms),
        )
        if groups.max(initial=0) < 1:
            raise too_few_cases("this needs usable, distinct images of at least 2 patients", cases, results)
        # By the files' bytes, which no processor rounds differently; results part the copies of one file.
        digests = [(results[row].digest, cases[row].source.digest) for row in usable]
        order = np.lexsort((*targets.T, *np.transpose(digests), groups))
        return cls(results, [usable[row] for row in order], list(terms), targets[order], groups[order])

    def patients_with(self, value: int, rows: Any = slice(None)) -> Rows:
        """Return, for each term, how many patients among ``rows`` have an image with this target."""
        return np.array(
            [len(set(self.groups[rows][column == value])) for column in self.targets[rows].T], int
        )

    def learnable(self, min_patients: int, rows: Any = slice(None)) -> Rows:
        return np.flatnonzero(
            np.minimum(self.patients_with(1, rows), self.patients_with(0, rows)) >= min_patients
        )


def describe_labelled(
    run: Run,
    cases: Sequence[Case],
    truth: Truth,
    stated: dict[str, float],
    settings: BiopsySettings,
    encoders: Sequence[Encoder],
) -> tuple[list[Described], Scale]:
    """Describe the cases whose terms are known, at their own usual scale."""
    known_terms = set(map(spelling_key, truth.terms))
    if unknown := [term for term in settings.single_label_terms if spelling_key(term) not in known_terms]:
        raise RefusedError(f"single_label_terms: {unknown[0]!r} is not among {'; '.join(truth.terms)}")
    known = [case for case in cases if case.key in truth.findings]
    described, scale = describe_cases(run, known, stated, settings, encoders)
    remaining = iter(described)
    return [next(remaining) if case.key in truth.findings else Described(NO_REPORT) for case in cases], scale


def terms_to_learn(run: Run, cohort: Cohort, min_patients: int) -> Rows:
    """Return the columns of the terms that are common enough, and say which are not."""
    learnable = cohort.learnable(min_patients)
    rule = f"{min_patients} patients with it and {min_patients} without"
    if not len(learnable):
        raise RunFailedError(
            f"no term can be learnt: each needs {rule}. 'pathdist biopsy labels' shows the terms"
        )
    if rare := [term for column, term in enumerate(cohort.terms) if column not in learnable]:
        run.note(f"Not learnt, as a term needs {rule}: {'; '.join(rare)}.")
    return learnable


def fit_all(
    run: Run,
    cohort: Cohort,
    described: Sequence[Described],
    settings: BiopsySettings,
    asked: Sequence[tuple[int, Rows, Rows]],
) -> tuple[list[Result], Shared]:
    """Fit an estimator for each (seed, rows, terms), on the cases as ``described``."""
    cases = [described[row] for row in cohort.rows]
    bags, blocks = _load_bags(cases, settings)
    data = miml.bags.TrainingSet(bags, cohort.targets, cohort.groups)
    shared = run.share(data, made_from=[case.result for case in cases])
    if any(case.slide for case in cases):
        # The extremes of a bag would grow with a slide's area.
        views = [view for view in settings.ensemble.views if not view.startswith("pooled")]
        settings = settings.changed({"ensemble.views": views or ["context"]})
    fits = [
        Fit(make_estimator(settings, seed, [cohort.terms[term] for term in terms], blocks), rows, terms)
        for seed, rows, terms in asked
    ]
    return fit_on_cluster(run, data, shared, fits), shared


def fit_on_cluster(
    run: Run, data: "miml.bags.TrainingSet", shared: Shared, fits: Sequence[Fit]
) -> list[Result]:
    """Fit every member of every estimator as its own task, then combine each estimator's."""
    plans = ([(fit, spec) for spec in fit.estimator.plan(data.subset(fit.rows, fit.terms))] for fit in fits)
    members = run.map_whole(MEMBERS, plans, cohort=shared)
    return run.map(ESTIMATORS, zip(fits, members, strict=True), cohort=shared)


def _load_bags(cases: Sequence[Described], settings: BiopsySettings) -> tuple["miml.bags.Bags", list[int]]:
    """Return the bags, and the widths of their blocks of features."""
    samples = [case.sample(settings) for case in cases]
    own, *encoded = zip(*(piece for sample in samples for piece in sample), strict=True)
    records = [*zip(load_all(own, "features", "tissue"), *map(load_all, encoded), strict=True)][::-1]
    blocks = [record["features"].shape[1] for record in records[0]]
    bags = [np.concatenate([bag_of(records.pop()) for _ in sample]) for sample in samples]
    return miml.bags.Bags.of(bags), blocks
