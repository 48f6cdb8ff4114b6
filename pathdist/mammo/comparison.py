"""The two papers' tables of cost, measured on the user's data and machine."""

import copy
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pathdist.classifiers import IncrementalSVM
from pathdist.classifiers.expansion import KernelExpansion
from pathdist.mammo.marks import Floats
from pathdist.mammo.settings import MammoSettings
from pathdist.mammo.tissue import Mammogram
from pathdist.mammo.training import TrainingCase, fit_detector, pooled

_OLD_PER_CLASS = 180
_NEW = 10


def method_costs(
    cases: Sequence[TrainingCase], mammogram: Mammogram, settings: MammoSettings, seed: int
) -> Floats:
    """Return the bases (NaN for trees), and the CPU seconds to fit and to detect in one image."""
    fit_detector(cases, settings, seed).detect(mammogram)  # so that imports and compiling are not timed
    detector, fit_s = _timed(lambda: fit_detector(cases, settings, seed))
    _, detect_s = _timed(lambda: detector.detect(mammogram))
    bases = len(detector.classifier.weights) if isinstance(detector.classifier, KernelExpansion) else np.nan
    return np.array([bases, fit_s, detect_s])


def update_against_retrain(
    train: Sequence[TrainingCase], test: Sequence[TrainingCase], settings: MammoSettings, seed: int
) -> Floats:
    """Add 10 windows to an SVM of up to 180 of each class: by retraining, as in the paper, and exactly.

    Returns (3, 6): the rows solved over, support vectors, CPU seconds, error on the test windows, share of
    test calcifications found, and the largest difference from the retrain's decision values.
    """
    if not any(case.scored for case in test):
        return np.full((3, 6), np.nan)
    examples, held_out = pooled(train)[0], pooled([case for case in test if case.scored])[0]
    order = np.random.default_rng(seed).permutation(len(examples.rows))
    new, rest = np.split(order, [min(_NEW, len(order) // 10 + 1)])
    old = np.concatenate([rest[examples.positive[rest] == side][:_OLD_PER_CLASS] for side in (True, False)])
    rows, labels = examples.rows.astype(np.float64), examples.positive
    options: dict[str, Any] = settings.svm.model_dump() | {"exact": True}
    base = IncrementalSVM(**options).fit(rows[old], labels[old])
    both = np.concatenate([old, new])
    paper, exact = copy.deepcopy(base).set_params(exact=False), base
    retrain = IncrementalSVM(**options).set_params(gamma=base.gamma_)
    violators = np.where(labels[new], 1, -1) * base.decision_function(rows[new]) < 1 - base.tol
    sizes = len(both), base.n_bases_ + violators.sum(), len(both)
    runs = [
        _timed(lambda: retrain.fit(rows[both], labels[both])),
        _timed(lambda: paper.partial_fit(rows[new], labels[new])),
        _timed(lambda: exact.partial_fit(rows[new], labels[new])),
    ]
    values = np.array([svm.expansion_(held_out.rows) for svm, _ in runs])
    found = (values[:, held_out.positive] > 0).sum(axis=1) / (held_out.positive.sum() or np.nan)
    error = ((values > 0) != held_out.positive).sum(axis=1) / (len(held_out.positive) or np.nan)
    costs = [(size, svm.n_bases_, seconds) for size, (svm, seconds) in zip(sizes, runs, strict=True)]
    return np.column_stack([costs, error, found, np.abs(values - values[0]).max(axis=1, initial=0)])


def _timed(function: Callable[[], Any]) -> tuple[Any, float]:
    started = time.thread_time()
    return function(), time.thread_time() - started
