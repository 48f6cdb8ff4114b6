import numpy as np
import pytest
from scipy import optimize
from scipy.special import expit, logsumexp, softmax
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.gaussian_process.kernels import RBF, ConstantKernel

from pathdist.miml.bags import Bags
from pathdist.miml.ensemble import random_covariances
from pathdist.miml.laplace import (
    Likelihood,
    _posterior_factor,
    better_covariance,
    neighbouring_modes,
    posterior_mode,
)
from pathdist.miml.views import soft_maximum
from tests.biopsy_support import planted_bags

COVARIANCE = np.array([[3.0, 1.5], [1.5, 2.0]])


def log_evidence(likelihood, mode, covariance):
    """Return Laplace's log Z = -J(W) - logdet(A) / 2 - (rank / 2) logdet(B)."""
    precision = np.linalg.inv(covariance)
    objective = likelihood.loss(mode)[0] + np.vdot(mode @ precision, mode) / 2
    half_logdet = np.log(np.diag(_posterior_factor(likelihood, mode, precision))).sum()
    return float(-objective - half_logdet - len(mode) / 2 * np.linalg.slogdet(covariance)[1])


def root(gram):
    values, vectors = np.linalg.eigh(gram)
    return vectors * np.sqrt(values.clip(0))


def linear_problem(count, sharpness=1.0, **options):
    bags, Y, _ = planted_bags(count, **options)
    joined = Bags.of(bags)
    phi = np.column_stack([joined.instances / 3, np.ones(len(joined.instances))])
    return Likelihood(Bags(phi, joined.starts), Y, sharpness)


def dense_posterior(gram, starts, Y, covariance, sharpness):
    """Damped Gauss-Newton in function space, where the prior is C = B (x) K."""
    prior, instances, known = np.kron(covariance, gram), len(gram), ~np.isnan(Y.T.ravel())
    targets, alpha = np.nan_to_num(Y.T.ravel()), np.zeros(len(prior))
    for _ in range(60):
        f, logits, slopes = prior @ alpha, np.zeros(Y.size), np.zeros((Y.size, len(prior)))
        for row, (term, bag) in enumerate(np.ndindex(Y.T.shape)):
            own = slice(term * instances + starts[bag], term * instances + starts[bag + 1])
            logits[row] = logsumexp(sharpness * f[own], b=1 / len(f[own])) / sharpness
            slopes[row, own] = softmax(sharpness * f[own]) * known[row]
        p = expit(logits)
        scaled = np.sqrt(p * (1 - p))[:, None] * slopes
        inner = np.eye(Y.size) + scaled @ prior @ scaled.T
        right = scaled.T @ scaled @ f + slopes.T @ (targets - p)
        alpha += 0.5 * (right - scaled.T @ np.linalg.solve(inner, scaled @ prior @ right) - alpha)
    likelihood = known @ (targets * logits - np.logaddexp(0, logits))
    return f.reshape(-1, instances).T, likelihood - alpha @ f / 2 - np.linalg.slogdet(inner)[1] / 2


def test_mode_and_evidence_match_the_dense_function_space_model():
    bags, Y, _ = planted_bags(12, terms=2, features=3, sizes=(1, 5))
    Y[3, 1] = np.nan
    joined = Bags.of(bags)
    gram = RBF(2.0)(joined.instances.astype(float))
    likelihood = Likelihood(Bags(root(gram), joined.starts), Y, 0.7)
    mode = posterior_mode(likelihood, COVARIANCE, tolerance=1e-15)
    scores, evidence = dense_posterior(gram, joined.starts, Y, COVARIANCE, 0.7)
    np.testing.assert_allclose(likelihood.phi.instances @ mode, scores, atol=1e-6)
    assert log_evidence(likelihood, mode, COVARIANCE) == pytest.approx(evidence, abs=1e-6)


def test_one_instance_a_bag_is_scikit_learns_gaussian_process_classifier():
    bags, Y, _ = planted_bags(40, terms=1, features=2, sizes=(1, 2))
    points, prior = np.vstack(bags).astype(float), np.array([[4.0]])
    likelihood = Likelihood(Bags(root(RBF(1.5)(points)), np.arange(41)), Y, 1.0)
    peer = GaussianProcessClassifier(ConstantKernel(4.0) * RBF(1.5), optimizer=None).fit(points, Y[:, 0])
    evidence = log_evidence(likelihood, posterior_mode(likelihood, prior, tolerance=1e-15), prior)
    assert evidence == pytest.approx(peer.log_marginal_likelihood_value_, abs=1e-6)


@pytest.mark.parametrize("sharpness", [0, 0.3, 3])
def test_the_gradient_is_the_numerical_one(sharpness):
    likelihood = linear_problem(15, sharpness)
    likelihood.targets[::4, 1] = np.nan
    weights = np.random.default_rng(0).normal(size=(7, 3))
    numerical = optimize.approx_fprime(weights.ravel(), lambda w: likelihood.loss(w.reshape(7, 3))[0])
    np.testing.assert_allclose(likelihood.loss(weights)[1].ravel(), numerical, atol=1e-5)


def test_pooling_runs_from_the_mean_to_the_maximum_and_ignores_bag_size():
    scores = np.array([[0.0], [4.0]] * 4)
    bags = Bags(scores, np.array([0, 2, 8]))
    for sharpness, expected in [(0, 2), (1e-4, 2), (1, np.log((1 + np.exp(4)) / 2)), (1e4, 4)]:
        np.testing.assert_allclose(soft_maximum(bags, scores, sharpness)[0], expected, atol=1e-3)


def test_one_step_from_the_reference_comes_close_to_each_full_fit():
    likelihood, rng = linear_problem(300), np.random.default_rng(0)
    mode = posterior_mode(likelihood, 8 * np.eye(3), tolerance=1e-12)
    covariances = 8 * random_covariances(5, 3, rng)
    counts = rng.multinomial(300, np.full(300, 1 / 300), size=5).T
    stepped, missed, moved = neighbouring_modes(likelihood, mode, covariances, counts), [], []
    for learner, covariance in enumerate(covariances):
        rows = np.arange(300).repeat(counts[:, learner])
        full = posterior_mode(
            Likelihood(likelihood.phi.take(rows), likelihood.targets[rows], 1.0), covariance
        )
        missed.append(np.linalg.norm(stepped[:, learner] - full))
        moved.append(np.linalg.norm(mode - full))
    assert np.mean(missed) < np.mean(moved) / 2


def test_the_step_solves_its_linear_system():
    likelihood = linear_problem(60)
    mode = posterior_mode(likelihood, 8 * np.eye(3))
    covariances = 8 * random_covariances(2, 3, np.random.default_rng(0))
    stepped, curvatures = (
        neighbouring_modes(likelihood, mode, covariances, np.ones((60, 2))),
        likelihood.curvatures(mode),
    )
    for learner, covariance in enumerate(covariances):
        change = np.matvec(curvatures, (stepped[:, learner] - mode).T).T
        pull = stepped[:, learner] @ np.linalg.inv(covariance)
        np.testing.assert_allclose(change + pull, -likelihood.loss(mode)[1], atol=0.02)


def test_learning_the_covariance_raises_the_evidence_and_finds_related_terms():
    likelihood, covariance, evidences = linear_problem(150), np.eye(3), []
    likelihood.targets[:, 2] = likelihood.targets[:, 0]
    for _ in range(4):
        mode = posterior_mode(likelihood, covariance)
        evidences.append(log_evidence(likelihood, mode, covariance))
        covariance = better_covariance(likelihood, mode, covariance)
    assert evidences[0] + 5 < evidences[1] < evidences[-1]
    assert covariance[0, 2] > 0.9 * np.sqrt(covariance[0, 0] * covariance[2, 2])


def test_the_covariance_update_uses_the_traces_of_the_posteriors_blocks():
    likelihood = linear_problem(40, terms=2)
    mode, precision = posterior_mode(likelihood, COVARIANCE), np.linalg.inv(COVARIANCE)
    first, second = likelihood.curvatures(mode)
    posterior = np.linalg.inv(
        np.kron(precision, np.eye(7)) + np.block([[first, 0 * first], [0 * first, second]])
    )
    pull = 7 * precision - precision @ posterior.reshape(2, 7, 2, 7).trace(axis1=1, axis2=3) @ precision
    better = better_covariance(likelihood, mode, COVARIANCE)
    np.testing.assert_allclose(better @ pull @ better, mode.T @ mode, rtol=0.01, atol=0.05)
