"""A support vector machine that takes new rows, and gives up old ones, without starting again."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.validation import check_is_fitted, validate_data

from pathdist.classifiers._estimator import KernelClassifier
from pathdist.classifiers._smo import minimise, subtract_rows
from pathdist.classifiers.expansion import Floats, KernelExpansion, degree_of, from_products, squared_norms
from pathdist.classifiers.settings import SvmSettings
from pathdist.errors import RunFailedError, warn_unconverged
from pathdist.settings import Array, require

_DEFAULTS = SvmSettings()
_CACHE_VALUES = 2**26
_LEAST_ROUNDS = 100
_MOST_FREE = 1024
_VIOLATORS = 64
_NEAR_MARGIN = 0.05


class IncrementalSVM(KernelClassifier):
    """A binary support vector machine that takes new rows, and gives up old ones, without starting again.

    New rows enter the last solution with no weight, which is feasible, and the solver carries on from
    there. With ``exact`` the result is that of a full retrain at the same ``gamma_``.

    Parameters
    ----------
    kernel
        The kernel: a polynomial of degree 1 to 4, or a Gaussian.
    gamma
        The kernel's scale; ``scale`` is 1 / (features x variance) of the first rows, and then stays.
    C
        The penalty on rows inside the margin.
    exact
        Keep every row, so that an update equals a full retrain; else only support vectors, as in the paper.
    tol
        The largest violation of the KKT conditions that is left.

    Attributes
    ----------
    classes_ : (2,)
        The classes, sorted.
    gamma_
        The scale in use.
    n_bases_
        The kernel bases in the decision function.
    intercept_
        The constant of the decision function.
    rows_ : (rows, features)
        The training rows that it keeps.

    Warns
    -----
    ConvergenceWarning
        If the solver cannot reach ``tol``.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(300, 2))
    >>> y = np.hypot(*X.T) < 1
    >>> model = IncrementalSVM().fit(X[:200], y[:200]).partial_fit(X[200:], y[200:], groups=7)
    >>> model.predict([[0, 0], [2, 0]]).tolist()
    [True, False]
    >>> model.forget([7]).rows_.shape
    (200, 2)
    """

    signed_: Floats
    """(rows,) label times alpha, for each of ``rows_``."""

    def __init__(
        self,
        *,
        kernel: str = _DEFAULTS.kernel,
        gamma: float | str = _DEFAULTS.gamma,
        C: float = _DEFAULTS.C,
        exact: bool = _DEFAULTS.exact,
        tol: float = _DEFAULTS.tol,
    ) -> None:
        self.kernel = kernel
        self.gamma = gamma
        self.C = C
        self.exact = exact
        self.tol = tol

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Start afresh.

        Parameters
        ----------
        X : (rows, features)
            Finite numbers.
        y : (rows,)
            Two classes.
        groups : (rows,)
            Integers by which rows can later be forgotten, or one for them all.

        Returns
        -------
        self
            The fitted classifier.
        """
        return self._start(X, y, None, groups)

    def partial_fit(
        self, X: ArrayLike, y: ArrayLike, classes: Any = None, groups: ArrayLike | None = None
    ) -> Self:
        """Add rows.

        Parameters
        ----------
        X : (rows, features)
            Finite numbers.
        y : (rows,)
            Their classes.
        classes : (2,)
            Needed only if the first rows do not hold both.
        groups : (rows,)
            As in `fit`.

        Returns
        -------
        self
            The updated classifier.
        """
        if not hasattr(self, "rows_"):
            return self._start(X, y, classes, groups)
        SvmSettings.of_estimator(self)
        rows, labels = validate_data(self, X, y, dtype=np.float64, reset=False)
        self._drop_history()
        return self._add(rows, labels, groups, only_violators=not self.exact)

    def forget(self, groups: ArrayLike) -> Self:
        """Take rows out, and solve again without them.

        Parameters
        ----------
        groups
            The integers under which those rows were added.

        Returns
        -------
        self
            The updated classifier.
        """
        check_is_fitted(self)
        gone = np.isin(self.groups_, Array("...", "biu").checked("IncrementalSVM", "groups", groups, {}))
        signed = np.where(gone, 0, self.signed_)
        # The weights must still sum to zero, so the heavier class is scaled down to the other.
        heavier = self.labels_ * signed.sum() > 0
        if heavier.any():
            signed[heavier] *= np.clip(-signed[~heavier].sum() / signed[heavier].sum(), 0, 1)
        self._keep(~gone)
        self.signed_ = signed[~gone]
        self.slack_ = self.labels_ - self._expansion(0.0)(self.rows_)
        return self._solve()

    @property
    def expansion_(self) -> KernelExpansion:  # type: ignore[override]
        return self._expansion(self.intercept_)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_cache"}

    def _expansion(self, bias: float) -> KernelExpansion:
        support = np.flatnonzero(self.signed_)
        degrees, gammas = np.full(len(support), self.degree_), np.full(len(support), self.gamma_)
        return KernelExpansion(self.rows_[support], degrees, gammas, self.signed_[support], bias)

    def _start(self, X: ArrayLike, y: ArrayLike, classes: Any, groups: ArrayLike | None) -> Self:
        settings = SvmSettings.of_estimator(self)
        rows, labels = self._begin(X, y, settings.gamma, classes)
        self.degree_, self.penalty_, self.intercept_ = degree_of(settings.kernel), settings.C, 0.0
        self.rows_, self.groups_ = rows[:0], np.empty(0, np.int64)
        self.labels_, self.signed_, self.slack_ = np.empty((3, 0))
        self._cache: _KernelRows | None = None
        return self._add(rows, labels, groups, only_violators=False)

    def _add(self, rows: Floats, labels: NDArray, groups: ArrayLike | None, only_violators: bool) -> Self:
        unknown = np.setdiff1d(labels, self.classes_)
        require(not unknown.size, "IncrementalSVM", "y", f"hold only {self.classes_}", unknown)
        labels = np.where(labels == self.classes_[1], 1.0, -1.0)
        groups = np.asarray(-1 if groups is None else groups)
        groups = groups if groups.ndim else groups.repeat(len(rows))
        groups = Array("rows", "biu").checked("IncrementalSVM", "groups", groups, {"rows": len(rows)})
        if only_violators:
            # KKT: a row outside the margin would get no weight. Being classified rightly is not enough.
            inside = labels * self.expansion_(rows) < 1 - self.tol
            rows, labels, groups = rows[inside], labels[inside], groups[inside]
        cache = self._kernel_rows()
        self.slack_ = np.append(self.slack_, labels - cache.append(rows, self.signed_))
        self.rows_, self.labels_ = cache.rows, np.append(self.labels_, labels)
        self.signed_ = np.append(self.signed_, np.zeros(len(rows)))
        self.groups_ = np.append(self.groups_, groups.astype(np.int64))
        return self._solve()

    def _solve(self) -> Self:
        """Solve for the rows on the margin and the worst violators, and repeat until no row violates."""
        cache, signed, slack = self._kernel_rows(), self.signed_, self.slack_
        low, high = np.minimum(self.labels_, 0) * self.penalty_, np.maximum(self.labels_, 0) * self.penalty_
        for remaining in reversed(range(_LEAST_ROUNDS + len(slack))):
            rising, falling = np.where(signed < high, slack, -np.inf), np.where(signed > low, slack, np.inf)
            top, bottom = rising.max(initial=-np.inf), falling.min(initial=np.inf)
            if top - bottom < self.tol:
                break
            if not remaining:
                warn_unconverged("IncrementalSVM did not converge; raise tol, or lower C or gamma")
                break
            near = (rising > self.intercept_ - _NEAR_MARGIN) | (falling < self.intercept_ + _NEAR_MARGIN)
            known = np.flatnonzero(near & (cache.slot_of_row >= 0))
            known = known[np.argsort(np.abs(slack[known] - self.intercept_))[:_MOST_FREE]]
            worst = [_highest(rising, bottom + self.tol / 2), _highest(-falling, self.tol / 2 - top)]
            working = np.unique(np.concatenate([known, *worst]))
            slots, solved, local = cache.fetch(working), signed[working], slack[working]
            # Far from the optimum, most of a precise solution would be undone by the next rows.
            tol = max(self.tol / 2, (top - bottom) / 10 * (len(worst[0]) + len(worst[1]) == 2 * _VIOLATORS))
            minimise(cache.values, slots, working, solved, local, (low[working], high[working]), tol)
            subtract_rows(slack, cache.values, slots, solved - signed[working])
            signed[working] = solved
            free = (solved > low[working]) & (solved < high[working])
            self.intercept_ = float(local[free].mean()) if free.any() else self.intercept_
        if not np.isfinite([signed, slack]).all():
            raise RunFailedError("the kernel overflowed; standardise the features, or lower gamma")
        free = (signed > low) & (signed < high)
        bounds = [bound for bound in (top, bottom) if np.isfinite(bound)]
        self.intercept_ = float(slack[free].mean() if free.any() else np.mean(bounds or 0))
        self._drop_history()
        return self

    def _drop_history(self) -> None:
        if not self.exact and self.signed_.any() and not self.signed_.all():
            self._keep(self.signed_ != 0)

    def _keep(self, kept: NDArray[np.bool_]) -> None:
        self.rows_, self.labels_, self.groups_ = self.rows_[kept], self.labels_[kept], self.groups_[kept]
        self.signed_, self.slack_, self._cache = self.signed_[kept], self.slack_[kept], None

    def _kernel_rows(self) -> "_KernelRows":
        cache = getattr(self, "_cache", None)
        if cache is None:
            cache = self._cache = _KernelRows(self.rows_, self.degree_, self.gamma_)
        return cache


class _KernelRows:
    """The training rows and the kernel rows computed so far, both with room to grow."""

    values: NDArray[np.float32]
    norms: Floats
    cached: NDArray[np.intp]
    slot_of_row: NDArray[np.intp]

    def __init__(self, rows: Floats, degree: int, gamma: float) -> None:
        self.degree, self.gamma, self.rows = degree, gamma, rows
        self._allocate(len(rows))

    def append(self, rows: Floats, signed: Floats) -> Floats:
        """Add training rows; return their kernel sums, given the weights of the rows before."""
        old, count = len(self.rows), len(self.rows) + len(rows)
        if count > len(self.room):
            self._allocate(count)
        self.room[old:count] = rows
        self.rows, self.norms = self.room[:count], np.append(self.norms, squared_norms(rows))
        self.slot_of_row = np.append(self.slot_of_row, np.full(len(rows), -1))
        sums = np.zeros(len(rows))
        for start in range(old, count if old else 0, _VIOLATORS):
            block = np.arange(start, min(start + _VIOLATORS, count))
            kernel = self._against(self.rows[block])
            self.values[: len(self.cached), block] = kernel[:, self.cached].T
            sums[block - old] = kernel[:, :old] @ signed
            if len(rows) <= _VIOLATORS and len(self.cached) + len(rows) <= len(self.values):
                self._store(block, kernel)
        return sums

    def fetch(self, indices: NDArray[np.intp]) -> NDArray[np.intp]:
        """Return the slots of ``values`` that hold the kernel rows of these training rows."""
        missing = indices[self.slot_of_row[indices] < 0]
        if len(self.cached) + len(missing) > len(self.values):
            self.slot_of_row[:], self.cached, missing = -1, indices[:0], indices
        for start in range(0, len(missing), _VIOLATORS):
            block = missing[start : start + _VIOLATORS]
            self._store(block, self._against(self.rows[block]))
        return self.slot_of_row[indices]

    def _store(self, indices: NDArray[np.intp], kernel: Floats) -> None:
        slots = len(self.cached) + np.arange(len(indices))
        self.values[slots, : len(self.rows)] = kernel
        self.slot_of_row[indices], self.cached = slots, np.append(self.cached, indices)

    def _against(self, rows: Floats) -> Floats:
        norms = squared_norms(rows)[:, None] + self.norms
        return from_products(rows @ self.rows.T, norms, self.degree, self.gamma)

    def _allocate(self, count: int) -> None:
        capacity = count + count // 4 + 64
        self.room = np.empty((capacity, self.rows.shape[1]))
        self.room[: len(self.rows)] = self.rows
        self.rows, self.norms = self.room[: len(self.rows)], squared_norms(self.rows)
        slots = min(capacity, max(_CACHE_VALUES // capacity, _MOST_FREE + 2 * _VIOLATORS))
        self.values = np.empty((slots, capacity), np.float32)
        self.slot_of_row, self.cached = np.full(len(self.rows), -1), np.empty(0, np.intp)


def _highest(values: Floats, above: float) -> NDArray[np.intp]:
    passing = np.flatnonzero(values > above)
    return passing[np.argsort(-values[passing], kind="stable")[:_VIOLATORS]]
