"""GP-MIML: one Gaussian process over instances, with the covariance of the terms learnt."""

from typing import Any

import numpy as np

from pathdist.miml.bags import Floats, TrainingSet
from pathdist.miml.base import BagClassifier, MemberSpec
from pathdist.miml.laplace import Likelihood, better_covariance, posterior_mode
from pathdist.miml.mixture import Mixture
from pathdist.miml.settings import EnsembleSettings
from pathdist.miml.views import Basis, Expansion, View, view_named

DEFAULTS = EnsembleSettings()
MAX_WEIGHTS = 4096  # learning the covariance inverts a matrix of this side


class GPMIML(BagClassifier):
    """He, Gu and Wang's multi-instance, multi-label Gaussian process, in a low-rank form.

    ``rounds`` of evidence maximisation learn ``covariance_`` (terms, terms); with 0 it stays a multiple of
    the identity. With many terms, fewer than ``landmarks`` are used.
    """

    def __init__(
        self,
        *,
        view: str | View = "local",
        landmarks: int = DEFAULTS.landmarks,
        rounds: int = 5,
        random_state: Any = 0,
    ) -> None:
        self.view = view
        self.landmarks = landmarks
        self.rounds = rounds
        self.random_state = random_state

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
