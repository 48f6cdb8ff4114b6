"""GP-MIML: one Gaussian process over instances, with the covariance of the terms learnt."""

from dataclasses import dataclass

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from pathdist.classifiers.bayes import remedy
from pathdist.miml.bags import Floats, TrainingSet
from pathdist.miml.base import BagClassifier, MemberSpec
from pathdist.miml.laplace import Likelihood, better_covariance, posterior_mode
from pathdist.miml.mixture import Mixture
from pathdist.miml.settings import EnsembleSettings, ViewName
from pathdist.miml.views import Basis, Expansion, View, view_named
from pathdist.settings import RandomState

DEFAULTS = EnsembleSettings()
MAX_WEIGHTS = 4096  # learning the covariance inverts a matrix of this side


@dataclass(kw_only=True, eq=False, repr=False)
class GPMIML(BagClassifier):
    """One Gaussian process over the instances, in a low-rank form, that learns how the terms covary.

    Parameters
    ----------
    view
        The kernel: a `View`, or the name of one.
    landmarks
        The rank of the kernel's approximation. At most 4,096 / terms are used.
    rounds
        Rounds that raise the evidence by changing ``covariance_``. With 0 it is a multiple of the identity.
    random_state
        A seed or a generator. The same seed gives the same fit.

    Attributes
    ----------
    covariance_ : (terms, terms)
        The prior covariance of the terms' logits.

    References
    ----------
    He, Gu and Wang, "Bayesian multi-instance multi-label learning using Gaussian process prior", Machine
    Learning 88(2), 2012.

    Examples
    --------
    >>> bags = list(np.random.default_rng(0).normal(size=(60, 4, 3)))
    >>> Y = [bag[:, :2].max(axis=0) > 1 for bag in bags]
    >>> GPMIML(landmarks=32).fit(bags, Y).covariance_.shape
    (2, 2)
    """

    view: ViewName | View = "local"
    landmarks: PositiveInt = DEFAULTS.landmarks
    rounds: NonNegativeInt = 5
    random_state: RandomState = 0

    @remedy("lower the view's prior, or rounds")
    def _fit_member(self, data: TrainingSet, spec: MemberSpec) -> tuple[Expansion, Floats]:
        view = view_named(self.view)
        terms = data.targets.shape[1]
        basis = Basis.fit(view, data, min(self.landmarks, MAX_WEIGHTS // terms), spec.rng(0))
        likelihood = Likelihood(basis(data.bags), data.targets, view.sharpness)
        covariance: Floats = view.prior * np.eye(terms)
        mode = posterior_mode(likelihood, covariance)
        for _ in range(self.rounds):
            covariance = better_covariance(likelihood, mode, covariance)
            mode = posterior_mode(likelihood, covariance, mode)
        return basis.expansion(mode[:, None]), covariance

    def _combine(self, data: TrainingSet, results: dict[MemberSpec, tuple[Expansion, Floats]]) -> Mixture:
        [(expansion, self.covariance_)] = results.values()
        return Mixture([expansion], [np.ones((2, 1))], np.zeros(len(self.covariance_)))
