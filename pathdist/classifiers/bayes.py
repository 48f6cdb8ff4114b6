"""Sparse Bayesian learning: the weight posterior that the RVM, the ARVM and ensemble weights share.

The model is f = design @ w with independent priors w_i ~ N(0, 1 / precision_i).
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pathdist.classifiers.expansion import Floats
from pathdist.errors import RunFailedError, warn_unconverged
from pathdist.settings import Array, check_arguments

Design = Annotated[ArrayLike, Array("rows, columns")]
PRUNE_PRECISION = 1e6
_NEWTON_STEPS = 50
_NEWTON_TOLERANCE_NATS = 1e-7
_HALVINGS = 30
_LAPLACE_ROUNDS = 30
_PRECISION_ROUNDS = 500
_LOG_PRECISION_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Posterior:
    """The Gaussian posterior of the weights; for the logistic likelihood, its Laplace approximation."""

    precisions: Floats
    """(columns,) alpha."""
    mean: Floats
    """(columns,) mu."""
    covariance: Floats
    """(columns, columns) Sigma = (gram + diag(alpha))^-1."""
    gram: Floats
    """(columns, columns) design' B design."""
    curvature: Floats
    """(rows,) B: minus the second derivative of the log likelihood in f."""
    residual: Floats
    """(rows,) the first derivative of the log likelihood in f."""
    log_evidence: float

    @property
    def degrees_of_freedom(self) -> float:
        """The trace of the smoothing matrix, which the sparsity prior charges for."""
        return float(len(self.mean) - self.precisions @ np.diag(self.covariance))


@contextmanager
def remedy(advice: str) -> Iterator[None]:
    """Decorate a fit, so that a factorisation that fails says what to change."""
    try:
        yield
    except np.linalg.LinAlgError as error:
        raise RunFailedError(f"the fit broke down numerically ({error}); {advice}") from error


def gaussian_posterior(
    design: Floats, targets: Floats, precisions: Floats, noise_precision: float
) -> Posterior:
    """Return the exact posterior for targets ~ N(f, 1 / noise_precision)."""
    gram = noise_precision * (design.T @ design)
    covariance, log_determinant = invert(gram + np.diag(precisions))
    mean = covariance @ (noise_precision * (targets @ design))
    error = targets - design @ mean
    likelihood = (len(targets) * np.log(noise_precision / (2 * np.pi)) - noise_precision * error @ error) / 2
    evidence = likelihood + (np.log(precisions).sum() - precisions @ mean**2 - log_determinant) / 2
    curvature = np.full(len(targets), noise_precision)
    return Posterior(precisions, mean, covariance, gram, curvature, curvature * error, float(evidence))


def logistic_posterior(design: Floats, targets: Floats, precisions: Floats, start: Floats) -> Posterior:
    """Return the Laplace posterior for targets in {0, 1}, by Newton's method from the weights ``start``."""

    def evaluate(weights: Floats) -> tuple[float, Floats]:
        scores = design @ weights
        decay = np.exp(-np.abs(scores))
        likelihood = targets @ scores - np.maximum(scores, 0).sum() - np.log1p(decay).sum()
        return likelihood - precisions @ weights**2 / 2, np.where(scores > 0, 1, decay) / (1 + decay)

    mean = start
    log_joint, probability = evaluate(mean)
    if log_joint < -len(targets) * np.log(2):  # a start that is worse than no weights at all
        mean = np.zeros_like(start)
        log_joint, probability = evaluate(mean)
    for remaining in reversed(range(_NEWTON_STEPS)):
        curvature, residual = probability * (1 - probability), targets - probability
        scaled = design * np.sqrt(curvature)[:, None]
        gram = scaled.T @ scaled
        covariance, log_determinant = invert(gram + np.diag(precisions))
        gradient = residual @ design - precisions * mean
        step = covariance @ gradient
        if gradient @ step < _NEWTON_TOLERANCE_NATS:
            break
        if not remaining:
            warn_unconverged("the weights did not converge; standardise the features, or lower gamma")
            break
        # Full steps diverge on small, nearly separable sets.
        for _ in range(_HALVINGS):
            trial, trial_probability = evaluate(mean + step)
            if trial > log_joint:
                mean, log_joint, probability = mean + step, trial, trial_probability
                break
            step /= 2
        else:
            break
    evidence = log_joint + (np.log(precisions).sum() - log_determinant) / 2
    return Posterior(precisions, mean, covariance, gram, curvature, residual, float(evidence))


@check_arguments
def sparse_weights(
    design: Design, targets: Annotated[ArrayLike, Array("rows")], nonnegative: bool = True
) -> Floats:
    """Return (columns,) weights, most of them zero, such that sigmoid(design @ weights) fits the targets.

    ``design`` is (rows, columns), on the scale of logits, and ``targets`` is (rows,) in {0, 1}. There is
    no intercept. At least one weight is not zero, and with ``nonnegative`` none is below zero.

    >>> rng = np.random.default_rng(0)
    >>> logits = 2 * rng.normal(size=(5000, 3))
    >>> sparse_weights(logits, logits[:, 1] + rng.logistic(size=5000) > 0).round(1)
    array([0., 1., 0.])
    """
    design, targets = np.asfortranarray(design, np.float64), np.asarray(targets, np.float64)
    count = design.shape[1]
    kept, precisions, mean = np.arange(count), np.ones(count), np.full(count, 1 / count)
    for _ in range(_LAPLACE_ROUNDS):
        columns = design[:, kept]
        fit = logistic_posterior(columns, targets, precisions, mean)
        survivors, precisions, mean = _prune(fit, fit.gram @ fit.mean + fit.residual @ columns, nonnegative)
        settled = len(survivors) == len(kept) and _close(precisions, fit.precisions)
        kept = kept[survivors]
        if settled:
            break
    else:
        warn_unconverged("the ensemble's weights did not converge; lower learners (ensemble.learners)")
    weights = np.zeros(count)
    # A last column that does not help gets the prior's own spread, which keeps its ranking of the rows.
    useless = (mean <= 0) if nonnegative else (mean == 0)
    weights[kept] = np.where(useless, PRUNE_PRECISION**-0.5, mean)
    return weights


def _prune(fit: Posterior, projection: Floats, nonnegative: bool) -> tuple[NDArray[np.intp], Floats, Floats]:
    """Run MacKay's updates with the likelihood held quadratic, so that no round touches the rows."""
    kept, precisions, settled = np.arange(len(fit.mean)), fit.precisions, False
    rounds = _PRECISION_ROUNDS
    while True:
        covariance, _ = invert(fit.gram[np.ix_(kept, kept)] + np.diag(precisions))
        mean = covariance @ projection[kept]
        negative = nonnegative and len(kept) > 1 and mean.min() < 0
        if (settled or rounds <= 0) and not negative:
            return kept, precisions, mean
        # alpha <- (1 - alpha Sigma_ii) / mu^2
        determined = np.maximum(1 - precisions * np.diag(covariance), 1e-12)
        updated = np.clip(determined / np.maximum(mean**2, 1e-300), 1 / PRUNE_PRECISION, PRUNE_PRECISION)
        keep = updated < PRUNE_PRECISION
        if negative:
            keep[mean.argmin()] = False
        if not keep.any():
            keep[mean.argmax()] = True
        settled = bool(keep.all()) and _close(updated, precisions)
        kept, precisions, rounds = kept[keep], updated[keep], rounds - 1


def _close(precisions: Floats, previous: Floats) -> bool:
    return bool(np.abs(np.log(precisions / previous)).max() < _LOG_PRECISION_TOLERANCE)


def invert(matrix: Floats) -> tuple[Floats, float]:
    """Return the inverse and log determinant of a positive definite matrix."""
    # Scaled to a unit diagonal, as bases of a polynomial kernel differ in size by orders of magnitude.
    scale = np.diag(matrix) ** -0.5
    unit = matrix * scale * scale[:, None]
    np.fill_diagonal(unit, 1 + 1e-13)  # exact duplicates of a column must still factorise
    lower = np.linalg.cholesky(unit)
    root = np.linalg.inv(lower) * scale
    return root.T @ root, float(2 * np.log(np.diag(lower) / scale).sum())
