"""A fit that stops short warns, and one that breaks down names a remedy. Elsewhere, warnings are errors."""

import subprocess
import sys

import numpy as np
import pytest
from sklearn.datasets import make_moons
from sklearn.exceptions import ConvergenceWarning

from pathdist import errors
from pathdist.classifiers import ARVM, RVM, IncrementalSVM, bayes
from pathdist.miml import GPMIML, SMIMLGP, View, laplace

X, y = make_moons(100, noise=0.2, random_state=0)
BAGS, Y = list(X.reshape(50, 2, 2)), y.reshape(50, 2).max(axis=1, keepdims=True)


def test_the_warning_is_scikit_learns_and_is_imported_on_use():
    assert errors.ConvergenceWarning is ConvergenceWarning and not hasattr(errors, "OtherWarning")
    subprocess.run(
        [sys.executable, "-c", "import sys, pathdist.errors; sys.exit('sklearn' in sys.modules)"], check=True
    )


@pytest.mark.parametrize(
    ("model", "setting"),
    [
        (ARVM(max_iter=1, random_state=0), "raise max_iter"),
        (RVM(max_iter=2, random_state=0), "raise max_iter"),
        (IncrementalSVM(tol=1e-300), "raise tol"),
    ],
)
def test_a_classifier_that_stops_short_warns_and_still_answers(model, setting):
    with pytest.warns(ConvergenceWarning, match=setting):
        assert model.fit(X, y).score(X, y) > 0.7


@pytest.mark.parametrize(
    ("model", "module", "budget", "setting"),
    [
        (GPMIML(view=View(prior=1e4, sharpness=20)), laplace, "_STEPS", "landmarks"),
        (SMIMLGP(), bayes, "_LAPLACE_ROUNDS", "learners"),
        (SMIMLGP(), bayes, "_NEWTON_STEPS", "gamma"),
    ],
)
def test_a_bag_learner_that_stops_short_warns(monkeypatch, model, module, budget, setting):
    monkeypatch.setattr(module, budget, 1)
    with pytest.warns(ConvergenceWarning) as caught:
        model.fit(BAGS, Y)
    assert any(setting in str(each.message) for each in caught)


@pytest.mark.parametrize("model", [GPMIML, lambda view: SMIMLGP(views=[view])])
def test_a_failed_factorisation_names_a_remedy(model):
    with pytest.raises(errors.RunFailedError, match=r"lower the view.* prior"):
        model(view=View(prior=1e30)).fit(BAGS, Y)


def test_a_kernel_that_overflows_names_a_remedy():
    with np.errstate(all="ignore"), pytest.raises(errors.RunFailedError, match="lower gamma"):
        IncrementalSVM(kernel="poly4", gamma=1e30).fit(X, y)
