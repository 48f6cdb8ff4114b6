"""The marked images of a manifest, and fitting detectors on parts of them."""

import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from pathdist import mammo
from pathdist.errors import RefusedError
from pathdist.mammo.marks import Floats, Marks
from pathdist.mammo.settings import MammoSettings
from pathdist_jobs.mammo.inputs import LAYOUT, resolve_images
from pathdist_jobs.mammo.stages import training
from pathdist_jobs.mammo.stages.reading import Input, read_header
from pathdist_jobs.mammo.stages.scoring import ScoredImage, sweep_image
from pathdist_jobs.mammo.stages.training import Fit
from pathdist_jobs.runtime.executor import whole
from pathdist_jobs.workflow import Executor, Inputs, RunRecord, StrPath, read_manifest, too_few_cases
from pathdist_jobs.workflow.patients import patient_groups
from pathdist_storage.encoding.digests import fingerprint
from pathdist_storage.encoding.schema import Array
from pathdist_storage.store.handles import Result, load_all, load_any
from pathdist_storage.tables.marks import MarksFile, read_marks

NO_TRUTH = Marks(np.empty((0, 2)), np.empty(0), complete=False)


@dataclass(frozen=True)
class Marked:
    """A manifest's cases with their marks. The dictionaries have the rows whose header could be read."""

    inputs: Inputs
    images: list[Input]
    headers: list[Result]
    file: MarksFile
    given: dict[int, Marks]
    """Every mark of the file. All of them train."""
    size_mm: dict[int, Floats]
    spacings_mm: list[float]
    unscored: frozenset[int] = frozenset()

    @functools.cached_property
    def marks(self) -> dict[int, Marks]:
        """The truth to score by. An unscored image has no cluster to find, and counts no false one."""
        return {row: NO_TRUTH if row in self.unscored else marks for row, marks in self.given.items()}

    def with_models_marks(self, record: RunRecord, rows: Collection[int]) -> "Marked":
        """Keep from every score the rows that have a model's marks, and say so.

        Whole images are left out: what a reader adds to such marks is only what the model missed. So are
        the images with no mark, which are those in which the model found nothing.
        """
        digests = {self.images[row].source.digest for row in rows}
        if not digests:
            return self
        made = {row for row in self.given if self.images[row].source.digest in digests}
        bare = {row for row, marks in self.given.items() if not len(marks.xy_mm)} - made
        also = f", and the {len(bare):,} with no mark," if bare else ""
        record.note(
            f"{len(made):,} of {len(self.given):,} images have marks that are as a model made them. "
            f"Those{also} may train a model but never score one."
        )
        return replace(self, unscored=self.unscored | made | bare)

    def usable(self, results: Sequence[Result]) -> list[int]:
        """Return the rows with a result, each image once, in the order of their content."""
        rows = [row for row in self.marks if results[row].ok]
        if not rows:
            raise too_few_cases("no image could be used", self.inputs.cases, results)
        first: dict[str, int] = {}
        for row in sorted(rows, key=lambda row: self.images[row].source.digest):
            other = first.setdefault(self.images[row].source.digest, row)
            if other != row and len({fingerprint([self.images[r], self.given[r]]) for r in (row, other)}) > 1:
                names = " and ".join(repr(self.inputs.cases[r].image) for r in (other, row))
                raise RefusedError(f"{names} are one image with different marks or values; keep one of them")
        return list(first.values())

    def groups(self, rows: Sequence[int]) -> NDArray[np.str_]:
        """Return the group that each row is split and resampled by."""
        groups = patient_groups([self.inputs.cases[row] for row in self.marks])
        readable = dict(zip(self.marks, groups, strict=True))
        return np.array([readable[row] for row in rows])

    def extract_all(self, executor: Executor, settings: MammoSettings, seed: int) -> list[Result]:
        """Return every case's examples, or why it has none."""
        items = [training.MarkedImage(self.images[row], marks) for row, marks in self.given.items()]
        results = executor.map(training.extract_examples, items, settings=settings.for_extracts(), seed=seed)
        extracted = dict(zip(self.marks, results, strict=True))
        return [extracted.get(row, header) for row, header in enumerate(self.headers)]

    def training_cases(
        self, rows: Sequence[int], extracted: Sequence[Result]
    ) -> list["mammo.training.TrainingCase"]:
        records = load_all([extracted[row] for row in rows], "examples", "candidates")
        return [
            mammo.training.TrainingCase(
                self.images[row].source.digest,
                group,
                self.given[row],
                self.size_mm[row],
                **vars(record),
                scored=row not in self.unscored,
            )
            for row, group, record in zip(rows, self.groups(rows).tolist(), records, strict=True)
        ]


def read_marked(executor: Executor, record: RunRecord, manifest: StrPath, marks: StrPath) -> Marked:
    listed = read_manifest(executor, manifest, LAYOUT, "patient")
    marks_file = read_marks(listed, marks)
    inputs, images = resolve_images(executor, record, listed)
    headers = executor.map(read_header, [replace(image, mask=None) for image in images])
    read = {row: header for row, header in enumerate(load_any(headers)) if header}
    placed = {
        row: marks_file.marks_of(inputs.cases[row], own.size, own.pixel_mm) for row, own in read.items()
    }
    marks_file.table.check()
    size_mm = {row: header.size * header.pixel_mm for row, header in read.items()}
    spacings_mm = [header.pixel_mm.max().item() for header in read.values()]
    marked = Marked(inputs, images, headers, marks_file, placed, size_mm, spacings_mm)
    marked.usable(headers)
    made_by_model = [row for row in placed if inputs.cases[row].key in marks_file.made_by_model]
    return marked.with_models_marks(record, made_by_model)


@dataclass(frozen=True)
class Cohort:
    """Training cases in the order of their keys, as the driver and the workers see them."""

    cases: list["mammo.training.TrainingCase"]
    images: dict[str, Input]
    """By key, for the images of this run's manifest."""
    shared: training.SharedCases

    @classmethod
    def of(
        cls, executor: Executor, cases: Sequence["mammo.training.TrainingCase"], marked: Marked
    ) -> "Cohort":
        cases = sorted(cases, key=lambda case: case.key)
        if not any(len(case.marks.xy_mm) for case in cases):
            raise RefusedError("no usable image has a mark; a detector needs calcifications to learn from")
        if len({case.patient for case in cases if case.marks.complete}) < 2:
            raise RefusedError(
                "this needs complete images of at least 2 patients: normal tissue is learnt, and false "
                "positives are counted, only where every calcification is marked"
            )
        images = {marked.images[row].source.digest: marked.images[row] for row in marked.marks}
        return cls(cases, images, executor.share(cases, [case.key for case in cases]))

    def folds(self, folds: int, seed: int) -> list[tuple[Array, Array]]:
        return mammo.training.case_folds(self.cases, folds, np.random.default_rng(seed))

    def choose_kernels(
        self, executor: Executor, fits: Sequence[Fit]
    ) -> list[tuple[MammoSettings, list[float]]]:
        """Return each fit's settings with the kernel of least window error, and the error of every choice."""
        choices = [
            [fit.settings.changed(change) for change in mammo.training.kernel_choices(fit.settings)]
            for fit in fits
        ]
        items = (
            [
                replace(fit, settings=each.for_fits().changed({"training.folds": each.training.folds}))
                for each in own
            ]
            for fit, own in zip(fits, choices, strict=True)
        )
        results = whole(executor.map_groups(training.window_error, items, cohort=self.shared))
        errors = [[record.error for record in load_all(own)] for own in results]
        return [
            (own[np.argmin(error)] if own else fit.settings, error)
            for fit, own, error in zip(fits, choices, errors, strict=True)
        ]

    def fit_all(self, executor: Executor, fits: Sequence[Fit]) -> list[Result]:
        items = [replace(fit, settings=fit.settings.for_fits()) for fit in fits]
        return executor.map(training.fit_detector, items, cohort=self.shared)

    def score_held_out(
        self, executor: Executor, rounds: Sequence[Sequence[tuple[Result, Array]]]
    ) -> list[list[Result]]:
        """Return each round's spots in every case, given each of its folds' detector and test rows."""
        cases = [row if case.candidates else self.images[case.key] for row, case in enumerate(self.cases)]
        fitted = [{row: detector for detector, test in folds for row in test.tolist()} for folds in rounds]
        items = ([training.HeldOutCase(own[row], case) for row, case in enumerate(cases)] for own in fitted)
        return whole(executor.map_groups(training.detect_held_out, items, cohort=self.shared))


def sweep_all(
    executor: Executor,
    rounds: Sequence[Sequence[Result]],
    truths: Sequence[tuple[Marks, Floats]],
    links_mm: tuple[float, ...],
    *,
    strict: bool = False,
) -> list[list[Result]]:
    """Sweep the spots of each round in each image, given the image's marks and size."""
    items = (
        [ScoredImage(spots, *truth) for spots, truth in zip(scored, truths, strict=True)] for scored in rounds
    )
    return whole(executor.map_groups(sweep_image, items, links_mm=links_mm, strict=strict))
