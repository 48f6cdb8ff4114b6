"""Splits and bootstrap draws by patient. None depends on the order of the rows."""

from typing import Annotated

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray
from pydantic import Field, NonNegativeInt, PositiveInt

from pathdist.errors import RefusedError
from pathdist.settings import Array, check_arguments, require

Split = tuple[NDArray[np.intp], NDArray[np.intp]]
Patients = Annotated[ArrayLike, Array("rows", kinds=None)]
Strata = Annotated[ArrayLike | None, Array("rows, ...", nan=True)]
Replicates = Annotated[ArrayLike, Array("replicates, ...", low=-np.inf, high=np.inf, nan=True)]
Share = Annotated[float, Field(gt=0, lt=1)]


@check_arguments
def patient_folds(
    patients: Patients, folds: Annotated[int, Field(ge=2)], *, rng: Generator, strata: Strata = None
) -> list[Split]:
    """Split rows for a cross-validation in which no patient is on both sides.

    Parameters
    ----------
    patients : (rows,)
        Each row's patient: names or numbers.
    folds
        At least 2. There are fewer if there are fewer patients.
    rng
        The source of the shuffle.
    strata : (rows,) or (rows, findings)
        Above zero where a row has a finding. The patients with each are spread evenly, rarest first.

    Returns
    -------
    list of (train, test)
        The row indices of each fold.

    Examples
    --------
    >>> folds = patient_folds(["a", "a", "b", "c"], 3, rng=np.random.default_rng(0))
    >>> sorted(test.tolist() for _, test in folds)
    [[0, 1], [2], [3]]
    """
    patient_of_row, count = _number(patients)
    folds = min(folds, count)
    has = np.zeros((count, 0), bool)
    if strata is not None:
        findings = np.asarray(strata).reshape(len(patient_of_row), -1) > 0
        has = np.zeros((count, findings.shape[1]), bool)
        np.logical_or.at(has, patient_of_row, findings)
    has = np.column_stack([has[:, np.argsort(has.sum(axis=0), kind="stable")], np.ones(count, bool)])
    rarest = has.argmax(axis=1)
    shuffled = rng.permutation(count)
    fold_of_patient = np.empty(count, np.intp)
    load = np.zeros((folds, has.shape[1]), np.intp)
    for patient in shuffled[np.argsort(rarest[shuffled], kind="stable")]:
        fold = np.lexsort((load[:, -1], load[:, rarest[patient]]))[0]
        fold_of_patient[patient] = fold
        load[fold] += has[patient]
    return [_rows(fold_of_patient[patient_of_row] == fold) for fold in range(folds)]


@check_arguments
def patient_holdouts(
    patients: Patients, train_share: Share, splits: PositiveInt, *, rng: Generator
) -> list[Split]:
    """Split rows by patient at random, several times over.

    Parameters
    ----------
    patients : (rows,)
        Each row's patient: names or numbers.
    train_share
        The share of the patients to train on, between 0 and 1. Each side gets at least one.
    splits
        How many independent splits.
    rng
        The source of the shuffles.

    Returns
    -------
    list of (train, test)
        The row indices of each split.

    Examples
    --------
    >>> splits = patient_holdouts(range(10), 0.3, 2, rng=np.random.default_rng(0))
    >>> [(len(train), len(test)) for train, test in splits]
    [(3, 7), (3, 7)]
    """
    patient_of_row, count = _number(patients)
    training = int(np.clip(round(train_share * count), 1, count - 1))
    return [_rows(rng.permutation(count)[patient_of_row] >= training) for _ in range(splits)]


@check_arguments
def bootstrap_weights(
    patients: Patients, replicates: NonNegativeInt, *, rng: Generator
) -> NDArray[np.float64]:
    """Reweight the patients at random: the Bayesian bootstrap.

    No weight is 0, so a score that the data define is defined in every replicate, however rare its finding.

    Parameters
    ----------
    patients : (rows,)
        Each row's patient: names or numbers.
    replicates
        How many weightings of the whole cohort.
    rng
        The source of the draws.

    Returns
    -------
    (replicates, rows)
        The weight of each row's patient. In each replicate the patients' weights have a mean of 1.

    Examples
    --------
    >>> weights = bootstrap_weights(["a", "a", "b"], 100, rng=np.random.default_rng(0))
    >>> weights.shape, bool((weights[:, 0] == weights[:, 1]).all())
    ((100, 3), True)
    """
    names, patient_of_row = np.unique(np.asarray(patients), return_inverse=True)
    require(len(names), "bootstrap_weights", "patients", "name at least 1 patient", "none")
    return len(names) * rng.dirichlet(np.ones(len(names)), size=replicates)[:, patient_of_row]


@check_arguments
def percentile_interval(replicates: Replicates, level: Share = 0.95) -> NDArray[np.float64]:
    """Find the central interval of bootstrap replicates.

    Parameters
    ----------
    replicates : (replicates, ...)
        Scores. Those that are NaN are left out.
    level
        The share that the interval covers, between 0 and 1.

    Returns
    -------
    (2, ...)
        The lower and the upper ends, NaN where no replicate is defined.

    Examples
    --------
    >>> percentile_interval(np.arange(101), level=0.9).round().tolist()
    [5.0, 95.0]
    """
    values = np.asarray(replicates, np.float64)
    defined = ~np.isnan(values).all(axis=0)
    bounds = np.nanquantile(np.where(defined, values, 0), [(1 - level) / 2, (1 + level) / 2], axis=0)
    return np.where(defined, bounds, np.nan)


def _number(patients: ArrayLike) -> tuple[NDArray[np.intp], int]:
    names, patient_of_row = np.unique(np.asarray(patients), return_inverse=True)
    if len(names) < 2:
        raise RefusedError(f"a split by patient needs at least 2 patients, got {len(names)}")
    return patient_of_row, len(names)


def _rows(held_out: NDArray[np.bool_]) -> Split:
    return np.flatnonzero(~held_out), np.flatnonzero(held_out)
