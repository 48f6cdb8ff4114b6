"""`mammo train` and `mammo update`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from pathdist import mammo
from pathdist.errors import RefusedError
from pathdist.mammo.settings import EXTRACT_VERSION, PRESETS, MammoSettings
from pathdist_jobs import workflow
from pathdist_jobs.mammo._annotate import open_detector, recognise_own_marks
from pathdist_jobs.mammo.cohort import Cohort, Marked, read_marked, sweep_all
from pathdist_jobs.mammo.report import kernel_section, operating_point_text
from pathdist_jobs.mammo.stages.training import Fit, SvmFit, fit_svm
from pathdist_jobs.workflow import Answer, Dataset, Executor, Outputs, RunRecord, StrPath, job
from pathdist_jobs.workflow.patients import linked_groups
from pathdist_storage.encoding import codec
from pathdist_storage.encoding.digests import digest_of
from pathdist_storage.encoding.schema import Array, variable
from pathdist_storage.models.model import Model
from pathdist_storage.results.datasets import declared_dataset
from pathdist_storage.store.handles import Result, load_all, load_any

VARIABLES = {
    "marks": variable("image", "int32", "marks that the image gave to training"),
    "unmatched_marks": variable("image", "int32", "its other marks, at which no peak of the breast lies"),
    "threshold": variable("", "float64", "the score of the operating point"),
}


@job
def train(
    executor: Executor,
    record: RunRecord,
    manifest: StrPath,
    model: StrPath,
    out: StrPath | None = None,
    *,
    marks: StrPath,
    method: str | None = None,
    preset: str = "default",
    config: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> Dataset:
    """Fit a detector to the marks, choose its operating point out of fold, and save it.

    Parameters
    ----------
    manifest : path
        A table with the columns ``image`` and ``patient``, and optionally ``spacing_mm`` and ``complete``.
    model : path
        The folder to save the model as.
    $out
    marks : path
        A table with the columns ``image``, ``x`` and ``y``, and ``radius`` for a circled cluster; in pixels.
    method : {"boosted", "arvm", "rvm", "svm"}, optional
        By default, the preset's.
    $settings
    $overwrite
    $options

    Returns
    -------
    xarray.Dataset
        The ``threshold`` of the operating point, the ``marks`` (image,) that each image gave, and its
        ``unmatched_marks``.

    Examples
    --------
    With the files that ``pathdist demo`` writes:

    >>> from pathdist_jobs import mammo
    >>> manifest, marks = "pathdist-demo/mammo/train.csv", "pathdist-demo/mammo/train-marks.csv"
    >>> mammo.train(manifest, "calc.model", marks=marks, overwrite=True)["marks"].shape
    (16,)
    """
    chosen = workflow.choose_settings(PRESETS, preset, config, settings, method)
    destination = workflow.Destination(executor, record, model, overwrite)
    marked = read_marked(executor, record, manifest, marks)
    chosen = chosen.on_grid(marked.spacings_mm)
    return _fit_and_save(executor, record, destination, marked, chosen, seed, None)


@job
def update(
    executor: Executor,
    record: RunRecord,
    manifest: StrPath,
    model: StrPath,
    save: StrPath,
    out: StrPath | None = None,
    *,
    marks: StrPath,
    preset: str | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int | None = None,
    overwrite: bool = False,
) -> Dataset:
    """Add new or re-marked images to a model, choose the operating point again, and save the result.

    Parameters
    ----------
    manifest : path
        A table with the columns ``image`` and ``patient``, and optionally ``spacing_mm`` and ``complete``.
    model : path
        The model to go on from. It is not changed, and its images are not needed.
    save : path
        The folder to save the new model as.
    $out
    marks : path
        A table with the columns ``image``, ``x`` and ``y``, and ``radius`` for a circled cluster; in pixels.
    preset : {"default", "paper"}, optional
        Update an SVM exactly, or as in the paper. By default, as the model was trained.
    settings : mapping, optional
        Settings by dotted name, which override the model's. The method and features cannot change.
    seed : int, optional
        By default, the model's.
    $overwrite
    $options

    Returns
    -------
    xarray.Dataset
        The ``threshold`` of the operating point, the ``marks`` (image,) that each image gave, and its
        ``unmatched_marks``.

    Examples
    --------
    With the files that ``pathdist demo`` writes:

    >>> from pathdist_jobs import mammo
    >>> manifest, marks = "pathdist-demo/mammo/archive.csv", "pathdist-demo/mammo/archive-marks.csv"
    >>> old = "pathdist-demo/mammo/calcifications.model"
    >>> mammo.update(manifest, old, "updated.model", marks=marks, overwrite=True)["marks"].shape
    (12,)
    """
    old = open_detector(record, model)
    if Path(save).resolve().is_relative_to(old.path.resolve()):
        raise RefusedError(f"{save}: an update never changes the old model; save to another path")
    before = MammoSettings.checked(old.settings)
    scheme = {"svm.exact": workflow.choose_settings(PRESETS, preset).svm.exact} if preset else {}
    chosen = before.changed(scheme).changed(settings or {})
    fixed = [
        (each.method, each.for_extracts(), each.svm.changed({"exact": True})) for each in (before, chosen)
    ]
    if fixed[0] != fixed[1]:
        raise RefusedError("an update keeps the method, scan.*, examples.* and the SVM's kernel; train again")
    destination = workflow.Destination(executor, record, save, overwrite)
    marked = recognise_own_marks(executor, record, read_marked(executor, record, manifest, marks), [old])
    seed = old.about["seed"] if seed is None else seed
    return _fit_and_save(executor, record, destination, marked, chosen, seed, old)


def _fit_and_save(
    executor: Executor,
    record: RunRecord,
    destination: workflow.Destination,
    marked: Marked,
    settings: MammoSettings,
    seed: int,
    old: Model | None,
) -> Dataset:
    extracted = marked.extract_all(executor, settings, seed)
    rows = marked.usable(extracted)
    history = codec.from_bytes(old.fitted["history"]) if old else {"cases": [], "owners": []}
    withdrawn = [case.key for case in history["cases"] if case.key in executor.tombstones.digests]
    earlier = [case for case in history["cases"] if case.key not in withdrawn]
    readable = [marked.inputs.cases[row] for row in marked.marks]
    patients = [(case.source.digest, case.patient) for case in readable]
    new = marked.training_cases(rows, extracted)
    cases, owners = _merged(earlier, history["owners"], new, patients)
    cohort = Cohort.of(executor, cases, marked)
    whole, errors = Fit(settings, np.arange(len(cases)), seed), list[float]()
    if not old:
        ((settings, errors),) = cohort.choose_kernels(executor, [whole])
        whole = replace(whole, settings=settings)

    folds = cohort.folds(settings.training.folds, seed)
    fits = [replace(whole, rows=train) for train, _ in folds]
    fitted = cohort.fit_all(executor, fits if settings.method == "svm" else [*fits, whole])
    if settings.method == "svm":
        fitted += _fit_svm(executor, cohort, whole, old, [case.key for case in new], withdrawn)
    final = fitted.pop().load()
    tests = [(one, test) for one, (_, test) in zip(fitted, folds, strict=True)]
    truths = [(case.marks, case.size_mm) for case in cohort.cases]
    (scored,) = cohort.score_held_out(executor, [tests])
    (swept,) = sweep_all(executor, [scored], truths, (settings.link_mm,))
    sweeps = [each.image[0][0] for each in load_all(swept, "image")]
    choosing = list(compress(sweeps, mammo.training.scoring_cases(cohort.cases)))
    detector = mammo.training.with_operating_point(replace(final.detector, settings=settings), choosing)
    sweeps = [sweep for sweep, case in zip(sweeps, cohort.cases, strict=True) if case.scored]

    scans = load_all(scored, "candidates")
    cases = [
        replace(case, candidates=case.candidates or scan.candidates)
        for case, scan in zip(cohort.cases, scans, strict=True)
    ]
    sensitivity, _ = mammo.froc.outcome_at(sweeps, detector.threshold)[0].tolist()
    about = {
        "threshold": detector.threshold,
        "held_out_sensitivity": None if math.isnan(sensitivity) else sensitivity,
        "images": len(cases),
        "clusters": sum(len(sweep.hits) for sweep in sweeps),
        "seed": seed,
        "extract_version": EXTRACT_VERSION,
    }
    # One array, not several for each image, keeps the model a handful of files.
    kept = codec.to_bytes({"cases": cases, "owners": owners, "svm": getattr(final, "svm", None)})
    trained_on = [marked.inputs.cases[row] for row in marked.marks if extracted[row].ok]
    destination.save({"detector": detector, "history": kept}, settings, trained_on, about, old)
    if withdrawn:
        record.note(f"Left out the windows of {len(withdrawn)} images of withdrawn patients.")
    record.note(operating_point_text(about, settings.training.false_positives_per_image))
    if len(choosing) > len(sweeps):
        record.note("No complete image has a reader's own marks, so a model's marks set the operating point.")

    counts = _count_marks(record, marked, extracted)
    outputs = Outputs(
        declared_dataset(VARIABLES, {**counts, "threshold": detector.threshold}),
        sections=[kernel_section(settings, errors)] if errors else [],
    )
    warnings = [each.warning if each else "" for each in load_any(extracted, "warning")]
    answers = [Answer(*each) for each in zip(marked.inputs.cases, extracted, warnings, strict=True)]
    return workflow.publish(executor, record, marked.inputs, answers, outputs, settings, seed)


def _count_marks(record: RunRecord, marked: Marked, extracted: Sequence[Result]) -> dict[str, Array]:
    """Return how many of each image's marks trained and how many did not, and say if any did not."""
    given, unmatched = np.zeros((2, len(extracted)), np.int32)
    for row, each in enumerate(load_any(extracted, "examples")):
        if each:
            given[row], unmatched[row] = len(marked.given[row].xy_mm), each.examples.unmatched_marks
    if unmatched.any():
        record.note(
            f"{unmatched.sum():,} of {given.sum():,} marks, in {np.count_nonzero(unmatched):,} images, "
            "match no peak of the breast and did not train. The results count each image's unmatched_marks."
        )
    return {"marks": given - unmatched, "unmatched_marks": unmatched}


def _fit_svm(
    executor: Executor,
    cohort: Cohort,
    whole: Fit,
    old: Model | None,
    new: Sequence[str],
    withdrawn: list[str],
) -> list[Result]:
    """Go on from the old SVM, unless it has dropped rows that an exact solution needs."""
    fit, earlier = replace(whole, settings=whole.settings.for_fits()), None
    if old and (old.settings["svm"]["exact"] or not fit.settings.svm.exact):
        svm = codec.from_bytes(old.fitted["history"])["svm"]
        keys = [case.key for case in cohort.cases]
        earlier = executor.share(svm, [*keys, *withdrawn])
        fit = replace(fit, rows=np.flatnonzero(np.isin(keys, new)))
    return executor.map(fit_svm, [SvmFit(fit, earlier, withdrawn)], cohort=cohort.shared)


def _merged(
    earlier: Sequence["mammo.training.TrainingCase"],
    owners: Sequence[str],
    new: Sequence["mammo.training.TrainingCase"],
    patients: Sequence[tuple[str, str]],
) -> tuple[list["mammo.training.TrainingCase"], list[str]]:
    """Replace earlier cases by new ones, and keep each patient's cases in one group across updates.

    A model holds no id. ``owners`` are hashes of each patient's id salted with the key of one of their
    images, against which the (key, id) of the manifest's ``patients`` are tried.
    """
    cases = {case.key: case for case in (*earlier, *new)}
    known, salts = set(owners), {case.patient for case in earlier}
    first = {patient: key for key, patient in sorted(patients, reverse=True)}
    links = [(case.key, case.patient) for case in (*earlier, *new)]
    links += [
        (key, salt) for patient, key in first.items() for salt in salts if digest_of(salt + patient) in known
    ]
    links += [(key, first[patient]) for key, patient in patients]
    group = linked_groups(links)
    merged = [replace(case, patient=group[key]) for key, case in cases.items()]
    return merged, sorted(known | {digest_of(group[key] + patient) for patient, key in first.items()})
