"""The Gaussian-process posterior of a multi-instance, multi-label model, in weight space.

Instance scores are f = phi W, where the rows of W (rank, terms) are independent N(0, B). A bag's logit g
is a soft maximum of its instances' scores. The mode minimises

    J(W) = sum(softplus(g) - y g) + tr(W B^-1 W') / 2.

J is not convex, so its curvature is taken as Gauss-Newton's: A = B^-1 (x) I + blockdiag(H_l), with
H_l = sum_i p_il (1 - p_il) psi_il psi_il' and psi_il = dg_il/dW_l.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import linalg, optimize, sparse
from scipy.special import expit

from pathdist.errors import warn_unconverged
from pathdist.miml.bags import Bags, Floats
from pathdist.miml.views import soft_maximum

_FIRST_STEPS, _STEPS = 8, 200
_NEGLIGIBLE_NATS = 0.01


@dataclass(frozen=True)
class Likelihood:
    """Bags of basis features, and their (bags, terms) targets. A NaN target counts for nothing."""

    phi: Bags
    targets: Floats
    sharpness: float

    def loss(self, weights: Floats) -> tuple[float, Floats]:
        """Return the negative log likelihood and its gradient."""
        logits, shares = self._pool(weights)
        loss = np.nansum(np.logaddexp(0, logits) - self.targets * logits)
        residuals = np.nan_to_num(expit(logits) - self.targets).astype(shares.dtype)
        return float(loss), ((shares * self.phi.spread(residuals)).T @ self.phi.instances).T.astype(float)

    def linearised(self, weights: Floats) -> Iterator[tuple[Floats, Floats, Floats]]:
        """Yield, for each term, psi (bags, rank), the residuals y - p and H (rank, rank)."""
        logits, shares = self._pool(weights)
        instances = np.arange(len(shares))
        for term, probabilities in enumerate(expit(logits).T):
            psi = self.phi.instances
            if len(instances) > len(self.phi):
                psi = sparse.csr_array((shares[:, term].copy(), instances, self.phi.starts)) @ psi
            residuals = self.targets[:, term] - probabilities
            variances = probabilities * (1 - probabilities) * ~np.isnan(residuals)
            scaled = psi * np.sqrt(np.maximum(variances, 1e-20)).astype(psi.dtype)[:, None]
            yield psi, np.nan_to_num(residuals), (scaled.T @ scaled).astype(float)

    def curvatures(self, weights: Floats) -> Floats:
        return np.stack([curvature for *_, curvature in self.linearised(weights)])

    def _pool(self, weights: Floats) -> tuple[Floats, Floats]:
        scores = self.phi.instances @ weights.astype(self.phi.instances.dtype)
        logits, shares = soft_maximum(self.phi, scores, self.sharpness)
        return logits.astype(float), shares


def posterior_mode(
    likelihood: Likelihood, covariance: Floats, start: Floats | None = None, tolerance: float = 1e-6
) -> Floats:
    """Return the W that minimises J, by L-BFGS in coordinates that the curvature whitens."""
    precision = np.linalg.inv(covariance)
    if start is None:
        start = np.zeros((likelihood.phi.instances.shape[1], len(covariance)))
        start, _ = _descend(likelihood, precision, start, _FIRST_STEPS, tolerance)
    mode, converged = _descend(likelihood, precision, start, _STEPS, tolerance)
    if not converged:
        warn_unconverged("the Gaussian process did not converge; lower landmarks, or the view's sharpness")
    return mode


def _descend(
    likelihood: Likelihood, precision: Floats, start: Floats, steps: int, tolerance: float
) -> tuple[Floats, bool]:
    roots = _inverse_roots(likelihood.curvatures(start), np.diag(precision))

    def weights_at(point: Floats) -> Floats:
        return start + np.vecmat(point.reshape(len(roots), -1), roots).T

    def objective(point: Floats) -> tuple[float, Floats]:
        weights = weights_at(point)
        loss, gradient = likelihood.loss(weights)
        pull = weights @ precision
        return loss + np.vdot(pull, weights) / 2, np.matvec(roots, (gradient + pull).T).ravel()

    options = {"maxiter": steps, "ftol": tolerance, "gtol": 0}
    best = optimize.minimize(objective, np.zeros(start.size), jac=True, method="L-BFGS-B", options=options)
    # Rounding may end the line search at the mode. Whitened, half the squared gradient is the gain left.
    return weights_at(best.x), best.success or best.jac @ best.jac / 2 < _NEGLIGIBLE_NATS


def _inverse_roots(curvatures: Floats, precisions: Floats) -> Floats:
    """Return R_l with R_l' R_l = (H_l + precision_l I)^-1."""
    identity = np.eye(curvatures.shape[1])
    factors = (
        linalg.cholesky(curvature + precision * identity, lower=True, check_finite=False)
        for curvature, precision in zip(curvatures, precisions, strict=True)
    )
    return np.stack([linalg.lapack.dtrtri(factor, lower=True)[0] for factor in factors])


def neighbouring_modes(
    likelihood: Likelihood, mode: Floats, covariances: Floats, bag_weights: Floats
) -> Floats:
    """Return (rank, learners, terms): the modes under other priors and other weights of the bags.

    ``covariances`` is (learners, terms, terms) and ``bag_weights`` (bags, learners). Each is one
    Gauss-Newton step from ``mode``: A_q w = H w0 + sum_i weight_iq grad_i. All are solved together by
    preconditioned conjugate gradients, which never touch the instances.
    """
    precisions = np.linalg.inv(covariances)
    terms = len(precisions[0])
    curvatures = np.empty((terms, len(mode), len(mode)))
    right = np.empty((terms, len(covariances), len(mode)))
    for term, (psi, residuals, curvature) in enumerate(likelihood.linearised(mode)):
        curvatures[term] = curvature
        right[term] = curvature @ mode[:, term] + (bag_weights.T * residuals).astype(psi.dtype) @ psi
    roots = _inverse_roots(curvatures, np.diag(precisions.mean(axis=0)))
    inverses = roots.mT @ roots

    def apply(vectors: Floats) -> Floats:
        return vectors @ curvatures + (precisions @ vectors.swapaxes(0, 1)).swapaxes(0, 1)

    def dot(first: Floats, second: Floats) -> Floats:
        return np.einsum("lqm,lqm->q", first, second)[:, None] + 1e-100

    solution = np.broadcast_to(mode.T[:, None], right.shape).copy()
    residual = right - apply(solution)
    direction = residual @ inverses
    norm = first_norm = dot(residual, direction)
    for _ in range(40):  # a fixed budget: a learner need only lie near its mode
        image = apply(direction)
        step = norm / dot(direction, image)
        solution += step * direction
        residual -= step * image
        preconditioned = residual @ inverses
        previous, norm = norm, dot(residual, preconditioned)
        if (norm <= 1e-5 * first_norm).all():
            break
        direction = preconditioned + norm / previous * direction
    return solution.T


def better_covariance(likelihood: Likelihood, mode: Floats, covariance: Floats) -> Floats:
    """Return a B that raises Laplace's log Z = -J(W) - logdet(A) / 2 - (rank / 2) logdet(B).

    It solves B G B = W'W, with G = rank B^-1 - B^-1 T B^-1 and T[l, l'] the trace of block (l, l') of A^-1.
    """
    rank, terms = mode.shape
    precision = np.linalg.inv(covariance)
    # With R the factor's inverse, A^-1 = R'R: a block's trace is the product of two blocks of R's columns.
    factor = _posterior_factor(likelihood, mode, precision)
    blocks = linalg.lapack.dtrtri(factor, lower=True, overwrite_c=True)[0].T.reshape(terms, -1)
    # The jitter keeps a term that no label informs at its prior variance.
    jitter = 1e-6 * rank
    pull = (rank + jitter) * precision - precision @ (blocks @ blocks.T) @ precision
    root, inverse_root = _power(pull, 0.5), _power(pull, -0.5)
    better = inverse_root @ _power(root @ (mode.T @ mode + jitter * covariance) @ root, 0.5) @ inverse_root
    return better + 1e-3 * np.trace(better) / terms * np.eye(terms)


def _posterior_factor(likelihood: Likelihood, mode: Floats, precision: Floats) -> Floats:
    """Return the lower Cholesky factor of A, term by term."""
    rank = len(mode)
    matrix = np.kron(precision, np.eye(rank))
    for term, curvature in enumerate(likelihood.curvatures(mode)):
        matrix[term * rank : (term + 1) * rank, term * rank : (term + 1) * rank] += curvature
    return linalg.cholesky(matrix.T, lower=True, overwrite_a=True, check_finite=False)


def _power(symmetric: Floats, exponent: float) -> Floats:
    eigenvalues, vectors = np.linalg.eigh(symmetric)
    return vectors * eigenvalues.clip(1e-12) ** exponent @ vectors.T
