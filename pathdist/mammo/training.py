"""Fitting detectors from stored examples. Each function is one pure step, which a job can run anywhere."""

import copy
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from pathdist import classifiers
from pathdist.classifiers.expansion import KernelExpansion
from pathdist.classifiers.settings import Kernel, Sparsity
from pathdist.errors import RefusedError
from pathdist.evaluation.splits import Split, patient_folds
from pathdist.mammo.clusters import true_clusters
from pathdist.mammo.detector import Detector
from pathdist.mammo.examples import Candidates, Examples
from pathdist.mammo.froc import Sweep, threshold_for
from pathdist.mammo.marks import Floats, Marks
from pathdist.mammo.settings import MammoSettings

_SCREEN_PASSES = 0.03


@dataclass(frozen=True)
class TrainingCase:
    """One marked image, without its pixels."""

    key: str
    """Names the image's content. A case with the same key replaces this one."""
    patient: str
    """Any text that the same patient's cases share."""
    marks: Marks
    size_mm: Floats
    examples: Examples
    candidates: Candidates | None
    """None for a dense scan, until the image has been scanned."""
    scored: bool = True
    """False if a model had a hand in the marks: they train, but would flatter any score."""


def case_folds(cases: Sequence[TrainingCase], folds: int, rng: np.random.Generator) -> list[Split]:
    """Split by patient, spreading clusters, marks and normal tissue. Patients' names play no one."""
    first: dict[str, str] = {}
    for case in sorted(cases, key=lambda case: case.key):
        first.setdefault(case.patient, case.key)
    strata = [[(true_clusters(c.marks) >= 0).any(), len(c.marks.xy_mm), c.marks.complete] for c in cases]
    return patient_folds([first[case.patient] for case in cases], folds, rng=rng, strata=np.array(strata))


def scoring_cases(cases: Sequence[TrainingCase]) -> NDArray[np.bool_]:
    """Tell which cases choose a kernel or a threshold: a reader's, or all if none is complete."""
    scored = np.array([case.scored for case in cases])
    return scored if any(case.scored and case.marks.complete for case in cases) else np.ones_like(scored)


def pooled(cases: Sequence[TrainingCase]) -> tuple[Examples, NDArray[np.int64]]:
    """Return the examples of all cases in the order of their keys, and a number for each row's case."""
    cases = sorted(cases, key=lambda case: case.key)
    each = [case.examples for case in cases]
    rows, positive, weights = zip(*((one.rows, one.positive, one.weights) for one in each), strict=True)
    examples = Examples(np.vstack(rows), np.concatenate(positive), np.concatenate(weights))
    return examples, np.repeat([_number(case.key) for case in cases], [len(one.rows) for one in each])


def fit_detector(cases: Sequence[TrainingCase], settings: MammoSettings, seed: int) -> Detector:
    """Fit the classifier. The operating point is left to ``with_operating_point``."""
    examples, _ = _both_classes(cases)
    if settings.method != "boosted":
        return detector_of(fit_machine(cases, settings, seed), cases, settings)
    trees = classifiers.trees.boost_trees(
        examples.rows,
        examples.positive,
        weights=examples.weights,
        seed=seed % 2**31,
        rounds=settings.boosted.rounds,
        num_leaves=settings.boosted.leaves,
        learning_rate=settings.boosted.learning_rate,
        extra_trees=True,  # random thresholds give a smoother score than the best ones do
        lambda_l2=10,
        feature_fraction=0.3,
        max_bin=63,
        min_data_in_leaf=30,
    )
    return Detector(settings, trees)


def fit_machine(cases: Sequence[TrainingCase], settings: MammoSettings, seed: int) -> Any:
    """Return the ARVM, RVM or SVM of ``settings.method``, fitted to the cases' windows."""
    examples, groups = _both_classes(cases)
    options = getattr(settings, settings.method).model_dump()
    if settings.method != "svm":
        machine = classifiers.ARVM if settings.method == "arvm" else classifiers.RVM
        return machine(**options, random_state=seed).fit(examples.rows, examples.positive)
    if options["gamma"] == "scale":
        # Windows are normalised, and a scale taken from the data would separate an update from a retrain.
        options["gamma"] = 1 / examples.rows.shape[1]
    return classifiers.IncrementalSVM(**options).fit(examples.rows, examples.positive, groups)


def updated_svm(svm: Any, cases: Sequence[TrainingCase], exact: bool, withdrawn: Sequence[str] = ()) -> Any:
    """Return a copy of the SVM less the ``withdrawn`` keys, with each case replacing any of its key."""
    examples, groups = pooled(cases)
    svm = copy.deepcopy(svm).set_params(exact=exact)
    numbers = [_number(key) for key in (*withdrawn, *(case.key for case in cases))]
    if np.isin(svm.groups_, numbers).any():
        svm.forget(numbers)
    return svm.partial_fit(examples.rows, examples.positive, groups=groups) if len(groups) else svm


def detector_of(machine: Any, cases: Sequence[TrainingCase], settings: MammoSettings) -> Detector:
    screened = settings.rows == "dense" and machine.n_bases_ > settings.scan.screen_above_bases
    return Detector(settings, machine.expansion_, _screen(pooled(cases)[0]) if screened else None)


def kernel_choices(settings: MammoSettings) -> list[dict[str, str]]:
    """Return the changes of setting that ``training.choose_kernel`` chooses among."""
    if settings.method == "boosted" or not settings.training.choose_kernel:
        return []
    kernels = [{f"{settings.method}.kernel": kernel} for kernel in get_args(Kernel)]
    if settings.method != "arvm":
        return kernels
    # The sparsest first, so that it wins a tie.
    return [kernel | {"arvm.sparsity": name} for kernel in kernels for name in get_args(Sparsity)[::-1]]


def window_error(cases: Sequence[TrainingCase], settings: MammoSettings, seed: int) -> float:
    """Return the share of windows that are misclassified in a cross-validation by patient."""
    wrong, scoring = [], scoring_cases(cases)
    for train, test in case_folds(cases, settings.training.folds, np.random.default_rng(seed)):
        if not scoring[test].any():
            continue
        machine = fit_machine([cases[index] for index in train], settings, seed)
        held_out, _ = pooled([cases[index] for index in test if scoring[index]])
        wrong.append((machine.expansion_(held_out.rows) > 0) != held_out.positive)
    return float(np.concatenate(wrong).mean())


def with_operating_point(detector: Detector, held_out: Sequence[Sweep]) -> Detector:
    """Set the threshold from sweeps of images by detectors that were not fitted on their patients."""
    rate = detector.settings.training.false_positives_per_image
    return replace(detector, threshold=threshold_for(held_out, rate))


def _both_classes(cases: Sequence[TrainingCase]) -> tuple[Examples, NDArray[np.int64]]:
    examples, groups = pooled(cases)
    if examples.positive.all():
        raise RefusedError(
            "a training fold has no normal tissue: at least 2 patients need an image that is complete"
        )
    if not examples.positive.any():
        raise RefusedError("a training fold has no calcification: at least 2 patients need marks")
    return examples, groups


def _screen(examples: Examples) -> KernelExpansion:
    """Return a ridge regression's filter, offset to pass a small share of the background."""
    rows = examples.rows.astype(np.float64)
    covariance = np.cov(rows.T)
    difference = rows[examples.positive].mean(axis=0) - rows[~examples.positive].mean(axis=0)
    direction = np.linalg.solve(covariance + np.diag(covariance).mean() * np.eye(len(covariance)), difference)
    level = np.quantile(rows[~examples.positive] @ direction, 1 - _SCREEN_PASSES)
    return KernelExpansion(direction[None], np.ones(1, np.int64), np.ones(1), np.ones(1), float(-level - 1))


def _number(key: str) -> int:
    return int.from_bytes(hashlib.sha256(key.encode()).digest()[:7])
