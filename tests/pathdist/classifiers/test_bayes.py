import numpy as np
import pytest
from scipy.special import expit, logsumexp
from scipy.stats import multivariate_normal

from pathdist.classifiers.bayes import gaussian_posterior, logistic_posterior, sparse_weights
from pathdist.errors import RefusedError


def test_gaussian_evidence_and_freedom_equal_the_dense_forms():
    rng = np.random.default_rng(0)
    design, targets, precisions = rng.normal(size=(30, 4)), rng.normal(size=30), rng.uniform(0.1, 3, 4)
    fit = gaussian_posterior(design, targets, precisions, 2.5)
    prior = design / precisions @ design.T
    total = prior + np.eye(30) / 2.5
    assert fit.log_evidence == pytest.approx(multivariate_normal(cov=total).logpdf(targets), abs=1e-9)
    assert fit.degrees_of_freedom == pytest.approx(np.trace(prior @ np.linalg.inv(total)), abs=1e-9)


def test_laplace_evidence_is_close_to_quadrature():
    rng = np.random.default_rng(1)
    design, precisions = rng.normal(size=(200, 2)), np.array([0.5, 2.0])
    targets = (design @ [1, -0.5] + rng.logistic(size=200) > 0) * 1.0
    axis = np.linspace(-3, 3, 151)
    grid = np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 2)
    scores = grid @ design.T
    joint = scores @ targets - np.logaddexp(0, scores).sum(1)
    joint += multivariate_normal(cov=np.diag(1 / precisions)).logpdf(grid)
    fit = logistic_posterior(design, targets, precisions, np.array([40.0, 40.0]))
    assert fit.log_evidence == pytest.approx(logsumexp(joint) + 2 * np.log(axis[1] - axis[0]), abs=0.02)


@pytest.mark.parametrize("nonnegative", [True, False])
def test_planted_weights_are_found(nonnegative):
    rng = np.random.default_rng(2)
    design, planted = rng.normal(size=(8000, 20)), np.zeros(20)
    planted[[3, 7, 11]] = 1.0, 0.6, -0.8
    weights = sparse_weights(design, design @ planted + rng.logistic(size=8000) > 0, nonnegative)
    assert np.count_nonzero(weights) < 12
    assert (weights.min() >= 0) == nonnegative
    np.testing.assert_allclose(weights, np.maximum(planted, 0) if nonnegative else planted, atol=0.15)


def test_duplicate_columns_on_a_separable_set_stay_finite():
    column = np.array([-30.0, -2, -1, 1, 2, 30])
    design = np.column_stack([column, column, np.zeros(6)])
    weights = sparse_weights(design, column > 0)
    assert np.isfinite(weights).all() and weights[2] == 0
    np.testing.assert_array_equal(expit(design @ weights) > 0.5, column > 0)


def test_one_column_is_kept_when_none_helps():
    column = np.linspace(-1, 1, 40)
    weights = sparse_weights(np.column_stack([column, 2 * column]), column < 0)
    assert np.count_nonzero(weights) == 1 and 0 < weights.max() < 0.01


def test_bad_input_is_refused():
    with pytest.raises(RefusedError, match="finite"):
        sparse_weights([[np.nan]], [1])
    with pytest.raises(RefusedError, match="rows"):
        sparse_weights([[1.0]], [1, 0])
