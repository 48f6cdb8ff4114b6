"""Building a sparse Bayesian model one basis at a time, for the RVM and the ARVM.

The objective is J = log evidence - sparsity * degrees of freedom - the bases' own costs.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from pathdist.classifiers.bayes import Floats, Posterior, gaussian_posterior, invert, logistic_posterior
from pathdist.classifiers.expansion import KernelExpansion

_BIAS_PRECISION = 1e-3
_CANCELLATION = 1e-6
_FAINTEST = 1e-4  # z ignores a column's size, and would let an RBF fade until its weight overflows
_HIGHEST_NOISE_PRECISION = 1e6


@dataclass(frozen=True)
class Basis:
    centre: Floats
    degree: int
    gamma: float
    cost: float = 0.0
    """Nats charged for having it."""


@dataclass(frozen=True)
class Model:
    """Bases with their posterior. Column 0 of the design is the bias, and column i + 1 is basis i."""

    targets: Floats
    sparsity: float
    noise_precision: float | None
    """None for the logistic likelihood."""
    bases: tuple[Basis, ...]
    design: Floats
    posterior: Posterior

    @classmethod
    def of_bias(cls, positive: NDArray[np.bool_], sparsity: float, logistic: bool) -> "Model":
        targets = np.where(positive, 1.0, 0.0 if logistic else -1.0)
        design, precisions = np.ones((len(targets), 1)), np.array([_BIAS_PRECISION])
        noise = None if logistic else float(1 / targets.var())
        posterior = _solve(design, targets, precisions, np.zeros(1), noise)
        return cls(targets, sparsity, noise, (), design, posterior)

    @property
    def objective(self) -> float:
        costs = sum(basis.cost for basis in self.bases)
        return self.posterior.log_evidence - self.sparsity * self.posterior.degrees_of_freedom - costs

    def refitted(self, kept: NDArray[np.bool_], precisions: Floats) -> "Model":
        """Return the model with the ``kept`` bases alone, given (bases,) precisions."""
        columns = np.append(True, kept)
        bases = tuple(basis for basis, keep in zip(self.bases, kept, strict=True) if keep)
        precisions = np.append(_BIAS_PRECISION, precisions[kept])
        return self._solved(bases, self.design[:, columns], precisions, self.posterior.mean[columns])

    def without(self, index: int) -> "Model":
        return self.refitted(np.arange(len(self.bases)) != index, self.posterior.precisions[1:])

    def with_basis(self, index: int, basis: Basis, column: Floats, precision: float) -> "Model":
        """Replace basis ``index``, or add one if that is the number of bases."""
        before, after = slice(index + 1), slice(index + 2, None)
        precisions, mean = self.posterior.precisions, self.posterior.mean
        return self._solved(
            (*self.bases[:index], basis, *self.bases[index + 1 :]),
            np.vstack([self.design.T[before], column, self.design.T[after]]).T,
            np.concatenate([precisions[before], [precision], precisions[after]]),
            np.append(mean, 0)[: max(len(mean), index + 2)],
        )

    def with_noise_updated(self) -> "Model":
        """Take one step of beta <- (rows - df - 2 sparsity k) / |error|^2, with k = tr(AS) - tr((AS)^2)."""
        if self.noise_precision is None:
            return self
        fit = self.posterior
        shrinkage = fit.precisions[:, None] * fit.covariance
        k = np.trace(shrinkage) - (shrinkage * shrinkage.T).sum()
        freedom = max(len(self.targets) - fit.degrees_of_freedom - 2 * self.sparsity * k, 1e-3)
        error = fit.residual / self.noise_precision
        noise = freedom / max(float(error @ error), freedom / _HIGHEST_NOISE_PRECISION)
        return replace(self, noise_precision=noise)._solved(self.bases, self.design, fit.precisions, fit.mean)

    def expansion(self, features: int) -> KernelExpansion:
        """Return the log odds of the positive class."""
        # With Gaussian noise on targets of -1 and 1, the log odds are 2 beta f.
        weights = self.posterior.mean * (1 if self.noise_precision is None else 2 * self.noise_precision)
        centres = np.array([basis.centre for basis in self.bases], np.float64).reshape(-1, features)
        degrees = np.array([basis.degree for basis in self.bases], np.int64)
        gammas = np.array([basis.gamma for basis in self.bases], np.float64)
        return KernelExpansion(centres, degrees, gammas, weights[1:], float(weights[0]))

    def _solved(self, bases: tuple[Basis, ...], design: Floats, precisions: Floats, start: Floats) -> "Model":
        posterior = _solve(design, self.targets, precisions, start, self.noise_precision)
        return replace(self, bases=bases, design=design, posterior=posterior)


class Vacancy:
    """What a column would add to a model from which basis ``index`` is taken out, if it has one.

    A column's worth is z = (q^2 - 2 sparsity r) / s. Above 1, its best precision is s / (z - 1) and J
    gains (z - 1 - ln z) / 2. That is exact for Gaussian noise; for the logistic likelihood, held
    quadratic at the mode, it only proposes a step.
    """

    def __init__(self, model: Model, index: int, *, cautious: bool = False) -> None:
        fit = model.posterior
        others = np.arange(len(fit.mean)) != index + 1
        self.sparsity, self.curvature, self.precisions = model.sparsity, fit.curvature, fit.precisions[others]
        if cautious and model.noise_precision is None:
            # A confident mistake has no curvature, so a basis that moved onto it would promise any gain.
            self.curvature = np.maximum(fit.curvature, fit.residual**2)
        self.faintest = _FAINTEST**2 * self.curvature.sum()
        design = model.design[:, others]
        self.weighted = design * self.curvature[:, None]
        self.covariance, _ = invert(design.T @ self.weighted + np.diag(self.precisions))
        # B t, without dividing by a curvature that may be zero.
        working = self.curvature * (model.design @ fit.mean) + fit.residual
        self.error = working - self.weighted @ (self.covariance @ (working @ design))

    def worth(self, columns: NDArray) -> tuple[Floats, Floats]:
        """Return z and s for (rows, candidates). z is 0 for a column that the model already spans."""
        kind = columns.dtype
        overlap = (self.weighted.T.astype(kind, copy=False) @ columns).astype(np.float64)
        u = self.covariance @ overlap
        length = np.einsum("i,ij,ij->j", self.curvature.astype(kind, copy=False), columns, columns)
        s = length - (overlap * u).sum(axis=0)
        q = self.error.astype(kind, copy=False) @ columns
        r = s - self.precisions @ u**2
        new = s > max(_CANCELLATION, 1000 * np.finfo(kind).eps) * length + self.faintest
        return np.where(new, (q**2 - 2 * self.sparsity * r) / np.where(new, s, 1), 0), s

    def slope(self, column: Floats) -> tuple[float, Floats]:
        """Return z of one column, and its (rows,) gradient."""
        overlap = column @ self.weighted
        u = self.covariance @ overlap
        scaled = self.curvature * column
        length = scaled @ column
        s, q = length - overlap @ u, self.error @ column
        if not s > _CANCELLATION * length + self.faintest:
            return 0.0, np.zeros_like(column)
        c = self.sparsity
        z = (q**2 - 2 * c * (s - self.precisions @ u**2)) / s
        # With v = B(column - design u): ds = 2v, dq = error, and dr = 2v - 2 B design Sigma A u.
        through_design = (2 * c + z) * u + 2 * c * self.covariance @ (self.precisions * u)
        return z, (q * self.error - (2 * c + z) * scaled + self.weighted @ through_design) * (2 / s)


def _solve(
    design: Floats, targets: Floats, precisions: Floats, start: Floats, noise: float | None
) -> Posterior:
    if noise is None:
        return logistic_posterior(design, targets, precisions, start)
    return gaussian_posterior(design, targets, precisions, noise)
