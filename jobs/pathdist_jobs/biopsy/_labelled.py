"""The cases that can be learnt from or scored, and the specimens that their labels are about."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pathdist.biopsy.settings import BiopsySettings
from pathdist.errors import RefusedError, RunFailedError
from pathdist.evaluation.multilabel import mean_defined
from pathdist.reports.vocabulary import spelling_key
from pathdist_jobs import workflow
from pathdist_jobs.biopsy._describe import Scale, describe_cases, includes_slides
from pathdist_jobs.biopsy.cases import Described
from pathdist_jobs.biopsy.terms import NO_REPORT, KnownTerms
from pathdist_jobs.workflow import Executor, RunRecord
from pathdist_jobs.workflow.patients import patient_groups
from pathdist_storage.encoding.schema import Array
from pathdist_storage.models.encoders import Encoder
from pathdist_storage.store.handles import Result
from pathdist_storage.tables.manifest import Case


@dataclass(frozen=True)
class Labelled:
    """A manifest's cases, their terms, and the microns per pixel that it states."""

    cases: Sequence[Case]
    known: KnownTerms
    stated: dict[str, float]

    def settings_for(
        self, executor: Executor, settings: BiopsySettings, regions: str | None
    ) -> BiopsySettings:
        """An encoder takes a slide's fields whole, unless ``regions`` were asked for."""
        is_default = not regions and settings.regions.method == "ncut"
        if settings.encoders.names and is_default and includes_slides(executor, self.cases):
            return settings.changed({"regions.method": "none"})
        return settings

    def describe(
        self, executor: Executor, settings: BiopsySettings, encoders: Sequence[Encoder]
    ) -> tuple[list[Described], Scale]:
        """Describe the cases whose terms are known, at their own usual scale."""
        terms, findings = self.known.terms, self.known.findings
        for term in settings.single_label_terms:
            if spelling_key(term) not in map(spelling_key, terms):
                raise RefusedError(f"single_label_terms: {term!r} is not among {'; '.join(terms)}")
        with_terms = [case for case in self.cases if case.key in findings]
        described, scale = describe_cases(executor, with_terms, self.stated, settings, encoders)
        rest = iter(described)
        return [next(rest) if case.key in findings else Described(NO_REPORT) for case in self.cases], scale

    def cohort(self, ways: Iterable[Sequence[Described]], terms: Sequence[str], *, inherit: bool) -> "Cohort":
        """Keep the cases that every one of the ``ways`` to describe them could use.

        If they ``inherit`` their reports' terms, each is a specimen by itself.
        """
        cases, known = self.cases, self.known
        results = [
            first.after(other.result for other in others).result if case.key in known.findings else NO_REPORT
            for case, first, *others in zip(cases, *ways, strict=True)
        ]
        usable = [row for row, result in enumerate(results) if result.ok]
        chosen = [cases[row] for row in usable]
        _, groups = np.unique(patient_groups(chosen), return_inverse=True)
        if groups.max(initial=0) < 1:
            raise workflow.too_few_cases(
                "this needs usable, distinct images of at least 2 patients", cases, results
            )
        # By the files' bytes, and for copies of one file by how they are read.
        digests = [(results[row].digest, cases[row].source.digest) for row in usable]
        targets = known.targets(chosen, terms)
        names = [None if inherit else known.specimens.get(case.key) for case in cases]
        # The term may be in the very image that could not be read.
        failed = {
            name for name, result in zip(names, results, strict=True) if name and result.status == "failed"
        }
        targets[np.array([[names[row] in failed] for row in usable]) & (targets == 1)] = np.nan
        order = np.lexsort((*targets.T, *np.transpose(digests), groups))
        rows, numbers = [usable[row] for row in order], dict[tuple[int, str | int], int]()
        specimens = [
            numbers.setdefault((group, names[row] or row), len(numbers))
            for row, group in zip(rows, groups[order].tolist(), strict=True)
        ]
        return Cohort(results, rows, list(terms), targets[order], groups[order], np.array(specimens))


@dataclass(frozen=True)
class Cohort:
    """The usable cases, sorted by content so that nothing depends on the manifest's order."""

    results: list[Result]
    """The status of every case of the manifest, in its order."""
    rows: list[int]
    """Which case each of the cohort's rows is."""
    terms: list[str]
    targets: NDArray[np.float64]
    groups: Array
    specimens: Array
    """Cases with one number share their targets: at least one of them shows each term that is 1."""

    @property
    def firsts(self) -> Array:
        """The row of one case of each specimen."""
        return np.unique(self.specimens, return_index=True)[1]

    @property
    def members(self) -> list[Array]:
        """The rows of each specimen."""
        return np.split(self.specimens.argsort(kind="stable"), np.bincount(self.specimens).cumsum()[:-1])

    def prevalence(self, rows: Any = slice(None)) -> Array:
        """Return each term's share of the specimens among ``rows``."""
        firsts = np.intersect1d(self.firsts, np.arange(len(self.rows))[rows])
        return np.nan_to_num(mean_defined(self.targets[firsts], axis=0))

    @property
    def used(self) -> list[Result]:
        return [self.results[row] for row in self.rows]

    def patients_with(self, value: int, rows: Any = slice(None)) -> Array:
        """Return, for each term, how many patients among ``rows`` have an image with this target."""
        groups = self.groups[rows]
        return np.array([len(set(groups[column == value])) for column in self.targets[rows].T], int)

    def learnable(self, min_patients: int, rows: Any = slice(None)) -> Array:
        fewer = np.minimum(self.patients_with(1, rows), self.patients_with(0, rows))
        return np.flatnonzero(fewer >= min_patients)


def terms_to_learn(record: RunRecord, cohort: Cohort, min_patients: int) -> Array:
    """Return the columns of the terms that are common enough, and say which are not."""
    learnable = cohort.learnable(min_patients)
    rule = f"{min_patients} patients with it and {min_patients} without"
    if not len(learnable):
        raise RunFailedError(
            f"no term can be learnt: each needs {rule}. 'pathdist biopsy labels' shows the terms"
        )
    if rare := [term for column, term in enumerate(cohort.terms) if column not in learnable]:
        record.note(f"Not learnt, as a term needs {rule}: {'; '.join(rare)}.")
    return learnable
