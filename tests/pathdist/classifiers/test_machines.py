import copy
from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from sklearn.metrics.pairwise import polynomial_kernel, rbf_kernel
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from pathdist.classifiers import ARVM, RVM, IncrementalSVM, svm
from pathdist.classifiers.arvm import _families
from pathdist.classifiers.evidence import Basis, Model, Vacancy
from pathdist.classifiers.expansion import KernelExpansion
from pathdist.classifiers.settings import ArvmSettings
from pathdist.errors import RefusedError
from pathdist_storage.encoding import codec


def rings(count, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(count, 3))
    return X, np.hypot(X[:, 0], X[:, 1]) + 0.2 * rng.normal(size=count) < 1.1


def windows(count, seed):
    """9 x 9 noise, a third of it with a faint speck in the middle."""
    rng = np.random.default_rng(seed)
    y = rng.random(count) < 1 / 3
    speck = np.exp(-((np.indices((9, 9)) - 4) ** 2).sum(axis=0) / 3).ravel()
    return rng.normal(size=(count, 81)) + np.outer(y * rng.uniform(1, 2.5, count), speck), y


def gaussian_model(sparsity):
    X, y = rings(40)
    model = Model.of_bias(y, sparsity, logistic=False)
    for index, column in enumerate(rbf_kernel(X[:3], X)):
        model = model.with_basis(index, Basis(X[index], 0, 1 / 3), column, 0.5 + index)
    return X, model


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks([ARVM(max_iter=4), RVM(max_iter=10), IncrementalSVM()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_a_mixed_expansion_equals_scikit_learns_kernels():
    rng = np.random.default_rng(0)
    X, centres, weights = rng.normal(size=(20, 4)), rng.normal(size=(5, 4)), rng.normal(size=5)
    gammas = rng.uniform(0.1, 1, 5)
    columns = [rbf_kernel(X, centres[:1], gammas[0])]
    columns += [polynomial_kernel(X, centres[[d]], d, gammas[d], 1) for d in range(1, 5)]
    values = KernelExpansion(centres, np.arange(5), gammas, weights, 0.3)(X)
    np.testing.assert_allclose(values, np.hstack(columns) @ weights + 0.3)


@pytest.mark.parametrize("sparsity", [0, 1.8])
def test_a_columns_precision_and_gain_equal_a_search(sparsity):
    X, model = gaussian_model(sparsity)
    column = np.exp(-(X[:, :2] ** 2).sum(axis=1))
    (z,), (s,) = Vacancy(model, 1).worth(column[:, None])
    best = minimize_scalar(lambda log: -model.with_basis(1, model.bases[1], column, np.exp(log)).objective)
    assert z > 2 and s / (z - 1) == pytest.approx(np.exp(best.x), rel=1e-5)
    assert (z - 1 - np.log(z)) / 2 == pytest.approx(-best.fun - model.without(1).objective, abs=1e-8)


def test_the_noise_settles_where_the_objective_peaks():
    _, model = gaussian_model(1.8)
    for _ in range(30):
        model = model.with_noise_updated()

    def loss(log):
        return -replace(model, noise_precision=np.exp(log)).without(-1).objective

    assert model.noise_precision == pytest.approx(np.exp(minimize_scalar(loss).x), rel=1e-5)


@pytest.mark.parametrize("kernel", ["poly1", "poly2", "poly3", "poly4", "rbf"])
def test_gradients_equal_central_differences(kernel):
    X, model = gaussian_model(1.8)
    ((family,),) = _families(X, 0.3, ArvmSettings(kernel=kernel))
    family, vacancy = replace(family, coordinates=X * 0.3**0.5), Vacancy(model, 3)
    point = np.array([0.4, -0.3, 0.2, 0.5])[: 3 + (kernel == "rbf")]

    def worth(parameters):
        return vacancy.worth(family.column(parameters)[:, None])[0].item()

    numeric = [(worth(point + step) - worth(point - step)) / 2e-6 for step in 1e-6 * np.eye(len(point))]
    z, gradient = family.worth_and_gradient(point, vacancy)
    assert z == pytest.approx(worth(point))
    np.testing.assert_allclose(gradient, numeric, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("likelihood", ["logistic", "gaussian"])
@pytest.mark.parametrize("kernel", ["poly2", "poly4", "rbf"])
def test_the_objective_never_falls(kernel, likelihood):
    model = ARVM(kernel=kernel, likelihood=likelihood, parameter_cost=0, random_state=0).fit(*rings(300))
    assert len(model.objectives_) > 2 and (np.diff(model.objectives_) >= 0).all()
    assert model.score(*rings(1000, 1)) > 0.85


def test_one_model_mixes_kinds_of_basis():
    X = np.random.default_rng(0).uniform(-3, 3, (1500, 2))
    y = (X[:, 0] * X[:, 1] > 1.5) | (np.hypot(X[:, 0] - 1.5, X[:, 1] + 1.5) < 0.7)
    model = ARVM(kernel="poly2+rbf", random_state=0).fit(X, y)
    assert set(model.expansion_.degrees) == {0, 2} and model.score(X, y) > 0.95


def test_few_bases_do_as_well_as_an_svm_on_windows():
    train, test = windows(1000, 0), windows(4000, 1)
    model = ARVM(random_state=0).fit(*train)
    assert model.n_bases_ <= 5 and model.score(*test) > SVC().fit(*train).score(*test) - 0.005
    assert ARVM(parameter_cost=0, symmetric_bases=False, random_state=0).fit(*train).score(
        *test
    ) < model.score(*test)


def test_relevance_vectors_are_a_few_training_rows():
    X, y = rings(400)
    model = RVM(random_state=0).fit(X, y)
    assert model.n_bases_ < 15 and np.isin(model.expansion_.centres, X).all()
    assert model.score(*rings(2000, 1)) > SVC().fit(X, y).score(*rings(2000, 1)) - 0.02


@pytest.mark.parametrize("kernel", ["rbf", "poly2"])
def test_updates_and_forgetting_equal_a_retrain(kernel):
    X, y = rings(900)
    groups = np.arange(900) // 30
    model = IncrementalSVM(kernel=kernel, C=2).fit(X[:300], y[:300], groups[:300])
    reference = SVC(kernel=kernel.rstrip("2"), degree=2, coef0=1, C=2, gamma=model.gamma_, tol=1e-6)
    for rows in np.split(np.arange(300, 900), 12):
        model.partial_fit(X[rows], y[rows], groups=groups[rows])
    np.testing.assert_allclose(
        model.decision_function(X), reference.fit(X, y).decision_function(X), 1e-4, atol=2e-3
    )
    kept = groups % 3 > 0
    model.forget(groups[~kept])
    np.testing.assert_allclose(
        model.decision_function(X), reference.fit(X[kept], y[kept]).decision_function(X), 1e-4, atol=2e-3
    )


def test_a_full_kernel_cache_changes_nothing(monkeypatch):
    X, y = rings(900)
    expected = IncrementalSVM().fit(X, y).decision_function(X)
    for name, value in {"_CACHE_VALUES": 0, "_MOST_FREE": 40, "_VIOLATORS": 8}.items():
        monkeypatch.setattr(svm, name, value)
    np.testing.assert_allclose(IncrementalSVM().fit(X, y).decision_function(X), expected, atol=2e-3)


def test_the_papers_update_retrains_on_support_vectors_and_violators():
    X, y = rings(500)
    old = IncrementalSVM(exact=False).fit(X[:300], y[:300])
    margins = np.where(y[300:], 1, -1) * old.decision_function(X[300:])
    assert ((margins > 0) & (margins < 1)).any() and len(old.rows_) == old.n_bases_ < 200
    rows, labels = (
        np.vstack([old.rows_, X[300:][margins < 1]]),
        np.append(old.labels_ > 0, y[300:][margins < 1]),
    )
    reference = SVC(gamma=old.gamma_, tol=1e-6).fit(rows, labels)
    new = copy.deepcopy(old).partial_fit(X[300:], y[300:])
    np.testing.assert_allclose(new.decision_function(X), reference.decision_function(X), atol=2e-3)


def test_a_first_batch_may_hold_one_class():
    X, y = rings(200)
    model = IncrementalSVM(gamma=0.3).partial_fit(X[y], y[y], classes=[False, True]).partial_fit(X[~y], y[~y])
    np.testing.assert_allclose(
        model.decision_function(X), SVC(gamma=0.3).fit(X, y).decision_function(X), atol=3e-3
    )


def test_a_saved_svm_goes_on_learning():
    X, y = rings(300)
    model = IncrementalSVM().fit(X[:200], y[:200])
    loaded = codec.from_bytes(codec.to_bytes(model)).partial_fit(X[200:], y[200:])
    np.testing.assert_allclose(
        loaded.decision_function(X), model.partial_fit(X[200:], y[200:]).decision_function(X), atol=2e-3
    )


def test_a_wrong_parameter_is_named():
    with pytest.raises(RefusedError, match=r"kernel.*'sigmoid'"):
        ARVM(kernel="sigmoid").fit(*rings(20))
