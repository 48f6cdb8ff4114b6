"""`biopsy train`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pathdist import miml
from pathdist.biopsy.estimators import make_estimator
from pathdist.biopsy.settings import BiopsySettings
from pathdist.errors import RefusedError, RunFailedError
from pathdist.reports.vocabulary import spelling_key
from pathdist_jobs import workflow
from pathdist_jobs.biopsy._describe import Scale, describe_cases
from pathdist_jobs.biopsy.cases import Described
from pathdist_jobs.biopsy.inputs import LAYOUT, biopsy_settings, read_scales
from pathdist_jobs.biopsy.stages import training
from pathdist_jobs.biopsy.stages.prediction import Fitted, bag_of
from pathdist_jobs.biopsy.stages.training import Fit, FittedEstimator, SharedBags
from pathdist_jobs.biopsy.terms import NO_REPORT, TRUTH, KnownTerms, read_terms
from pathdist_jobs.report.content import Section
from pathdist_jobs.runtime.executor import whole
from pathdist_jobs.workflow import Answer, Dataset, Executor, Outputs, RunRecord, StrPath, job
from pathdist_jobs.workflow.patients import patient_groups
from pathdist_storage.encoding.schema import Array, variable
from pathdist_storage.models.encoders import Encoder, find_encoder
from pathdist_storage.results.datasets import declared_dataset
from pathdist_storage.store.handles import Result, load_all
from pathdist_storage.tables.manifest import Case

VARIABLES = TRUTH | {
    "learnt": variable("term", "bool", "whether the model has the term"),
    "patients_with": variable("term", "int32", "training patients with the term"),
    "patients_without": variable("term", "int32", "training patients without the term"),
}


@job
def train(
    executor: Executor,
    record: RunRecord,
    manifest: StrPath,
    model: StrPath,
    out: StrPath | None = None,
    *,
    vocabulary: StrPath | None = None,
    method: str | None = None,
    regions: str | None = None,
    encoder: StrPath | Sequence[StrPath] | None = None,
    preset: str = "default",
    config: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> Dataset:
    """Fit a model on the manifest's ``labels`` or reports, and save it.

    Parameters
    ----------
    manifest : path
        A table with the columns ``image``, ``patient``, and ``labels`` or ``report``.
    model : path
        The folder to save the model as.
    $out
    vocabulary : path, optional
        A table of terms and their spellings. By default, the 15 skin terms, or any that ``labels`` names.
    method : {"s-mimlgp", "gp-miml", "citation-knn", "mimlsvm", "bof-svm"}, optional
        By default, the preset's.
    regions : {"ncut", "grid", "grid-sift", "kmeans"}, optional
        How images are cut into regions. By default, the preset's.
    encoder : str, path or list of those, optional
        Pretrained encoders, by hub name or folder, whose features are added to the regions'.
    $settings
    $overwrite
    $options

    Returns
    -------
    xarray.Dataset
        ``truth`` (image, term), and ``learnt``, ``patients_with`` and ``patients_without`` (term,).

    Examples
    --------
    With the files that ``pathdist demo`` writes:

    >>> from pathdist_jobs import biopsy
    >>> trained = biopsy.train("pathdist-demo/biopsy/train.csv", "skin.model", overwrite=True)
    >>> trained["learnt"].sel(term="acanthosis").item()
    True
    """
    chosen = biopsy_settings(preset, config, settings, method, regions, encoder)
    destination = workflow.Destination(executor, record, model, overwrite)
    listed = workflow.read_manifest(executor, manifest, LAYOUT, "patient")
    stated, known = read_scales(listed), read_terms(executor, record, listed, vocabulary)
    encoders = [find_encoder(name) for name in chosen.encoders.names]
    inputs = workflow.resolve_inputs(executor, record, listed)
    labelled = Labelled(inputs.cases, known, stated)

    described, scale = labelled.describe(executor, chosen, encoders)
    cohort = labelled.cohort([described], known.terms)
    learnt = terms_to_learn(record, cohort, chosen.min_patients)
    used = [described[row] for row in cohort.rows]
    chosen, has_slides = settings_used(chosen, used), any(case.slide for case in used)
    if has_slides:
        chosen = chosen.changed({"slides.mpp": scale.mpp})
    (fitted,), _ = fit_all(executor, cohort, described, chosen, [(seed, np.arange(len(cohort.rows)), learnt)])

    about = asdict(scale) | {
        "encoders": list(map(asdict, encoders)),
        "slide_bags": has_slides,  # as it learnt them, and as cross-validation scores them
        "terms": [known.terms[column] for column in learnt],
        "not_learnt": [term for column, term in enumerate(known.terms) if column not in learnt],
        "prevalence": np.nanmean(cohort.targets[:, learnt], axis=0).tolist(),
    }
    held = Fitted(predictor=fitted.load().predictor, vocabulary=known.vocabulary)
    destination.save(held, chosen, [inputs.cases[row] for row in cohort.rows], about)

    values = {
        "learnt": np.isin(range(len(known.terms)), learnt),
        "patients_with": cohort.patients_with(1),
        "patients_without": cohort.patients_with(0),
    }
    rows = [
        [term, "yes" if has else "no", f"{positive:,}", f"{negative:,}"]
        for term, has, positive, negative in zip(known.terms, *values.values(), strict=True)
    ]
    outputs = Outputs(
        declared_dataset(
            VARIABLES, values | {"truth": known.targets(inputs.cases, known.terms)}, term=list(known.terms)
        ),
        sections=[Section("Terms", "", ["term", "learnt", "patients with", "patients without"], rows)],
    )
    answers = list(map(Answer, inputs.cases, cohort.results))
    return workflow.publish(executor, record, inputs, answers, outputs, chosen, seed)


@dataclass(frozen=True)
class Labelled:
    """A manifest's cases, their terms, and the microns per pixel that it states."""

    cases: Sequence[Case]
    known: KnownTerms
    stated: dict[str, float]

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

    def cohort(self, ways: Iterable[Sequence[Described]], terms: Sequence[str]) -> "Cohort":
        """Keep the cases that every one of the ``ways`` to describe them could use."""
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
        order = np.lexsort((*targets.T, *np.transpose(digests), groups))
        return Cohort(results, [usable[row] for row in order], list(terms), targets[order], groups[order])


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


def settings_used(settings: BiopsySettings, cases: Sequence[Described]) -> BiopsySettings:
    """With any slide, leave out the pooled views: the extremes of a bag would grow with a slide's area."""
    if not any(case.slide for case in cases):
        return settings
    views = [view for view in settings.ensemble.views if not view.startswith("pooled")]
    return settings.changed({"ensemble.views": views or ["context"]})


def fit_all(
    executor: Executor,
    cohort: Cohort,
    described: Sequence[Described],
    settings: BiopsySettings,
    asked: Sequence[tuple[int, Array, Array]],
) -> tuple[list[Result[FittedEstimator]], SharedBags]:
    """Fit an estimator for each (seed, rows, terms), on the cases as ``described``."""
    cases = [described[row] for row in cohort.rows]
    bags, blocks = _load_bags(cases, settings)
    data = miml.bags.TrainingSet(bags, cohort.targets, cohort.groups)
    shared = executor.share(data, [case.result for case in cases])
    settings = settings_used(settings, cases)
    fits = [
        Fit(make_estimator(settings, seed, [cohort.terms[term] for term in terms], blocks), rows, terms)
        for seed, rows, terms in asked
    ]
    return fit_on_cluster(executor, data, shared, fits), shared


def fit_on_cluster(
    executor: Executor, data: "miml.bags.TrainingSet", shared: SharedBags, fits: Sequence[Fit]
) -> list[Result[FittedEstimator]]:
    """Fit every member of every estimator as its own task, then combine each estimator's."""
    plans = (
        [
            training.PlannedMember(fit, spec)
            for spec in fit.estimator.plan(training.training_set(data, fit.rows, fit.terms))
        ]
        for fit in fits
    )
    members = whole(executor.map_groups(training.fit_member, plans, cohort=shared))
    return executor.map(training.combine_members, map(training.Members, fits, members), cohort=shared)


def _load_bags(cases: Sequence[Described], settings: BiopsySettings) -> tuple["miml.bags.Bags", list[int]]:
    """Return the bags, and the widths of their blocks of features."""
    samples = [case.sample(settings) for case in cases]
    own, *encoded = zip(*(piece for sample in samples for piece in sample), strict=True)
    records = [*zip(load_all(own, "features", "tissue"), *map(load_all, encoded), strict=True)][::-1]
    blocks = [record.features.shape[1] for record in records[0]]
    bags = [np.concatenate([bag_of(*records.pop()) for _ in sample]) for sample in samples]
    return miml.bags.Bags.of(bags), blocks
