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
    """He, Gu and Wang's multi-instance, multi-label Gaussian process, in a low-rank form.

    ``rounds`` of evidence maximisation learn ``covariance_`` (terms, terms); with 0 it stays a multiple of
    the identity. With many terms, fewer than ``landmarks`` are used.
    """

    view: ViewName | View = "local"
    landmarks: PositiveInt = DEFAULTS.landmarks
    rounds: NonNegativeInt = 5
    random_state: RandomState = 0

    @remedy("lower the view's prior, or rounds")
    def _fit_member(self, data: TrainingSet, spec: MemberSpec) -> tuple[Expansion, Floats]:
        view = view_named(self.view)
        terms = data.targets.shape[1]
        basis = Basis.fit(view, data.bags, min(self.landmarks, MAX_WEIGHTS // terms), spec.rng(0))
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
