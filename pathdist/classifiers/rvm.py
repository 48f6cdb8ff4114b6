"""The relevance vector machine with a fixed kernel, built up as by Tipping and Faul (2003)."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from pathdist.classifiers._estimator import BayesianClassifier
from pathdist.classifiers.bayes import remedy
from pathdist.classifiers.evidence import Basis, Model, Vacancy
from pathdist.classifiers.expansion import degree_of, kernel_matrix
from pathdist.classifiers.settings import RvmSettings
from pathdist.errors import warn_unconverged
from pathdist.settings import RandomState

_DEFAULTS = RvmSettings()
_NEGLIGIBLE_NATS = 1e-2
_TRIES = 3


@dataclass(kw_only=True, eq=False, repr=False)
class RVM(BayesianClassifier):
    """The relevance vector machine: a binary classifier on a few of the training rows.

    Parameters
    ----------
    kernel
        The kernel: a polynomial of degree 1 to 4, or a Gaussian.
    gamma
        The kernel's scale; ``scale`` is 1 / (features x variance).
    candidates
        How many training rows, drawn at random, may become relevance vectors.
    max_iter
        The most rounds of adding one vector and re-estimating the rest.
    random_state
        A seed or a generator. The same seed gives the same fit.

    Attributes
    ----------
    classes_ : (2,)
        The classes, sorted.
    gamma_
        The scale in use.
    n_bases_
        The kernel bases in the decision function.
    objective_
        The log evidence, in nats.
    n_iter_
        The rounds that were run.

    Warns
    -----
    ConvergenceWarning
        If the evidence is still rising after ``max_iter`` rounds.

    References
    ----------
    Tipping and Faul, Ninth International Workshop on Artificial Intelligence and Statistics, 2003.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(300, 2))
    >>> RVM(random_state=0).fit(X, np.hypot(*X.T) < 1).predict([[0, 0], [2, 0]]).tolist()
    [True, False]
    """

    kernel: str = _DEFAULTS.kernel
    gamma: float | str = _DEFAULTS.gamma
    candidates: int = _DEFAULTS.candidates
    max_iter: int = _DEFAULTS.max_iter
    random_state: RandomState = None

    @remedy("standardise the features, or lower gamma or the kernel's degree")
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Choose the relevance vectors and learn their weights.

        Parameters
        ----------
        X : (rows, features)
            Finite numbers.
        y : (rows,)
            Two classes.

        Returns
        -------
        self
            The fitted classifier.
        """
        settings = RvmSettings.of_estimator(self)
        rows, labels = self._begin(X, y, settings.gamma)
        degree = degree_of(settings.kernel)
        centres = rows[np.random.default_rng(self.random_state).permutation(len(rows))[: settings.candidates]]
        columns = kernel_matrix(rows, centres, degree, self.gamma_)
        model = Model.of_bias(labels == self.classes_[1], 0, logistic=True)
        for self.n_iter_ in range(1, settings.max_iter + 1):
            before, vacant = model.objective, len(model.bases)
            z, s = Vacancy(model, vacant).worth(columns)
            for best in np.argsort(-z)[: min(_TRIES, np.count_nonzero(z > 1))]:
                basis = Basis(centres[best], degree, self.gamma_)
                grown = model.with_basis(vacant, basis, columns[:, best], s[best] / (z[best] - 1))
                if grown.objective > before + _NEGLIGIBLE_NATS:
                    model = grown
                    break
            model = _reestimated(model)
            if model.objective < before + _NEGLIGIBLE_NATS:
                break
        else:
            warn_unconverged(f"RVM did not converge; raise max_iter (rvm.max_iter) from {settings.max_iter}")
        self.expansion_ = model.expansion(rows.shape[1])
        self.objective_ = model.objective
        return self


def _reestimated(model: Model) -> Model:
    """Move every precision at once and drop the least useful basis; failing that, change only one."""
    if not model.bases:
        return model
    fit = model.posterior
    variance, precisions = np.diag(fit.covariance)[1:], fit.precisions[1:]
    s, q = np.maximum(1 / variance - precisions, 1e-300), fit.mean[1:] / variance
    z = q**2 / s
    best = np.where(z > 1, s / np.maximum(z - 1, 1e-12), precisions)
    kept = (z > 1) | (z > z.min())
    held = (np.log(precisions / (precisions + s)) + q**2 / (precisions + s)) / 2
    gains = (np.maximum(z, 1) - 1 - np.log(np.maximum(z, 1))) / 2 - held
    one = np.arange(len(z)) == gains.argmax()
    for keep, proposal in ((kept, best), ((z > 1) | ~one, np.where(one, best, precisions))):
        changed = model.refitted(keep, proposal)
        if changed.objective > model.objective:
            return changed
    return model
