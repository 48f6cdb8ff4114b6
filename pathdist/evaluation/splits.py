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
    """Return the (train, test) rows of each fold; there are fewer folds if there are fewer patients.

    ``strata`` is (rows,) or (rows, findings), above zero where a row has a finding. The patients with
    each finding are spread evenly over the folds, rarest finding first.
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
    """Return the (train, test) rows of independent random splits."""
    patient_of_row, count = _number(patients)
    training = int(np.clip(round(train_share * count), 1, count - 1))
    return [_rows(rng.permutation(count)[patient_of_row] >= training) for _ in range(splits)]


@check_arguments
def bootstrap_weights(patients: Patients, replicates: NonNegativeInt, *, rng: Generator) -> NDArray[np.int32]:
    """Return (replicates, rows): how often each row's patient was drawn, with replacement."""
    names, patient_of_row = np.unique(np.asarray(patients), return_inverse=True)
    require(len(names), "bootstrap_weights", "patients", "name at least 1 patient", "none")
    draws = rng.multinomial(len(names), np.full(len(names), 1 / len(names)), size=replicates)
    return draws.astype(np.int32)[:, patient_of_row]


@check_arguments
def percentile_interval(replicates: Replicates, level: Share = 0.95) -> NDArray[np.float64]:
    """Return (2, ...): the central interval over the first axis, ignoring undefined (NaN) replicates."""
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
