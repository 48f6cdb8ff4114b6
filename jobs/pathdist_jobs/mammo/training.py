"""`mammo train` and `mammo update`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pathdist import mammo
from pathdist.errors import RefusedError
from pathdist.mammo.settings import EXTRACT_VERSION, PRESETS, MammoSettings
from pathdist_jobs.admission import linked_groups
from pathdist_jobs.answers import Answer, Outputs
from pathdist_jobs.configuration import choose_settings
from pathdist_jobs.mammo import page
from pathdist_jobs.mammo.applying import open_detector
from pathdist_jobs.mammo.cohort import (
    Cohort,
    Marked,
    choose_kernels,
    extract_all,
    fit_all,
    read_marked,
    score_held_out,
    sweep_all,
    training_cases,
)
from pathdist_jobs.mammo.learning import SVMS, Fit
from pathdist_jobs.mammo.score_page import kernel_section
from pathdist_jobs.options import StrPath
from pathdist_jobs.run import Run, job
from pathdist_storage.encoding import codec
from pathdist_storage.encoding.digests import digest_of
from pathdist_storage.encoding.schema import Variable
from pathdist_storage.models.model import Model
from pathdist_storage.results.datasets import declared_dataset
from pathdist_storage.store.handles import Result, load_all

if TYPE_CHECKING:
    import xarray as xr

VARIABLES = {
    "marks": Variable(("image",), "int32", "marks that the image gave to training"),
    "threshold": Variable((), "float64", "the score of the operating point"),
}


@job
def train(
    run: Run,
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
) -> "xr.Dataset":
    """Fit a detector to ``marks``, choose its operating point out of fold, and save it to ``model``."""
    chosen = choose_settings(PRESETS, preset, config, settings, method)
    run.saves_to(model, overwrite=overwrite)
    run.writes_to(out)
    marked = read_marked(run, manifest, marks)
    return _fit_and_save(run, marked, chosen.on_grid(marked.spacings_mm), seed, None)


@job
def update(
    run: Run,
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
) -> "xr.Dataset":
    """Add new or re-marked images to ``model``, choose the operating point again, and ``save`` the result.

    The earlier images are not needed. ``preset`` chooses how an SVM is updated: exactly, or as in the paper.
    """
    old = open_detector(run, model)
    if Path(save).resolve().is_relative_to(old.path.resolve()):
        raise RefusedError(f"{save}: an update never changes the old model; save to another path")
    before = MammoSettings.checked(old.settings)
    scheme = {"svm.exact": choose_settings(PRESETS, preset).svm.exact} if preset else {}
    chosen = before.changed(scheme).changed(settings or {})
    fixed = [
        (each.method, each.for_extracts(), each.svm.changed({"exact": True})) for each in (before, chosen)
    ]
    if fixed[0] != fixed[1]:
        raise RefusedError("an update keeps the method, scan.*, examples.* and the SVM's kernel; train again")
    run.saves_to(save, overwrite=overwrite)
    run.writes_to(out)
    marked = read_marked(run, manifest, marks)
    return _fit_and_save(run, marked, chosen, old.about["seed"] if seed is None else seed, old)


def _fit_and_save(
    run: Run, marked: Marked, settings: MammoSettings, seed: int, old: Model | None
) -> "xr.Dataset":
    extracted = extract_all(run, marked, settings, seed)
    rows = marked.usable(extracted)
    history = codec.from_bytes(old.fitted["history"]) if old else {"cases": [], "owners": []}
    withdrawn = [case.key for case in history["cases"] if case.key in run.tombstones.digests]
    earlier = [case for case in history["cases"] if case.key not in withdrawn]
    patients = [(case.source.digest, case.patient) for case in (marked.cases[row] for row in marked.marks)]
    new = training_cases(marked, rows, extracted)
    cases, owners = _merged(earlier, history["owners"], new, patients)
    cohort = Cohort.of(run, cases, marked)
    whole, errors = Fit(settings, np.arange(len(cases)), seed), list[float]()
    if not old:
        ((settings, errors),) = choose_kernels(run, cohort, [whole])
        whole = replace(whole, settings=settings)

    folds = cohort.folds(settings.training.folds, seed)
    fits = [replace(whole, rows=train) for train, _ in folds]
    fitted = fit_all(run, cohort, fits if settings.method == "svm" else [*fits, whole])
    if settings.method == "svm":
        fitted += _fit_svm(run, cohort, whole, old, [case.key for case in new], withdrawn)
    final = fitted.pop().load()
    (scored,) = score_held_out(
        run, cohort, [[(one, test) for one, (_, test) in zip(fitted, folds, strict=True)]]
    )
    (swept,) = sweep_all(
        run, [scored], [(case.marks, case.size_mm) for case in cohort.cases], (settings.link_mm,)
    )
    sweeps = [record["image"][0][0] for record in load_all(swept, "image")]
    detector = mammo.training.with_operating_point(replace(final["detector"], settings=settings), sweeps)

    scans = load_all(scored, "candidates")
    cases = [
        replace(case, candidates=case.candidates or scan["candidates"])
        for case, scan in zip(cohort.cases, scans, strict=True)
    ]
    sensitivity, rate = mammo.froc.outcome_at(sweeps, detector.threshold)[0].tolist()
    about = {
        "threshold": detector.threshold,
        "held_out_sensitivity": None if math.isnan(sensitivity) else sensitivity,
        "held_out_false_positives_per_image": rate,
        "images": len(cases),
        "clusters": sum(len(sweep.hits) for sweep in sweeps),
        "seed": seed,
        "extract_version": EXTRACT_VERSION,
    }
    # One array, not several for each image, keeps the model a handful of files.
    kept = codec.to_bytes({"cases": cases, "owners": owners, "svm": final.get("svm")})
    trained_on = [marked.cases[row] for row in marked.marks if extracted[row].ok]
    run.save({"detector": detector, "history": kept}, settings, trained_on, about=about, earlier=old)
    if withdrawn:
        run.note(f"Left out the windows of {len(withdrawn)} images of withdrawn patients.")
    run.note(page.operating_point_text(about))

    counts = [len(marked.marks[row].xy_mm) if result.ok else 0 for row, result in enumerate(extracted)]
    outputs = Outputs(
        declared_dataset(VARIABLES, {"marks": counts, "threshold": detector.threshold}),
        sections=[kernel_section(settings, errors)] if errors else [],
    )
    doubts = [record.get("doubt", "") for record in load_all(extracted, "doubt")]
    answers = [Answer(*each) for each in zip(marked.cases, extracted, doubts, strict=True)]
    return run.finish(answers, outputs, settings=settings, seed=seed)


def _fit_svm(
    run: Run, cohort: Cohort, whole: Fit, old: Model | None, new: Sequence[str], withdrawn: list[str]
) -> list[Result]:
    """Go on from the old SVM, unless it has dropped rows that an exact solution needs."""
    fit, earlier = replace(whole, settings=whole.settings.for_fits()), None
    if old and (old.settings["svm"]["exact"] or not fit.settings.svm.exact):
        svm = codec.from_bytes(old.fitted["history"])["svm"]
        keys = [case.key for case in cohort.cases]
        earlier = run.share(svm, made_from=[*keys, *withdrawn])
        fit = replace(fit, rows=np.flatnonzero(np.isin(keys, new)))
    return run.map(SVMS, [(fit, earlier, withdrawn)], cohort=cohort.shared)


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
