"""S-MIMLGP: a sparse Bayesian ensemble of Gaussian processes with random priors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import expit, logit

from pathdist import classifiers
from pathdist.evaluation.splits import Split, patient_folds
from pathdist.miml.bags import Bags, Floats, TrainingSet
from pathdist.miml.base import BagClassifier, MemberSpec
from pathdist.miml.settings import EnsembleSettings
from pathdist.miml.views import VIEWS, Basis, Expansion, View

DEFAULTS = EnsembleSettings()


class SMIMLGP(BagClassifier):
    """Zhang, Zhong and Huang's ensemble. The keywords are those of `EnsembleSettings`.

    A member is the group of learners that share a view, on one fold or on all bags.
    """

    def __init__(
        self,
        *,
        learners: int = DEFAULTS.learners,
        views: Sequence[str | View] = DEFAULTS.views,
        landmarks: int = DEFAULTS.landmarks,
        folds: int = DEFAULTS.folds,
        bagging: bool = DEFAULTS.bagging,
        co_occurrence: bool = DEFAULTS.co_occurrence,
        random_state: Any = 0,
    ) -> None:
        self.learners = learners
        self.views = views
        self.landmarks = landmarks
        self.folds = folds
        self.bagging = bagging
        self.co_occurrence = co_occurrence
        self.random_state = random_state

    def _views(self) -> list[View]:
        return [VIEWS[view] if isinstance(view, str) else view for view in self.views][: self.learners]

    def _splits(self, data: TrainingSet, seed: int) -> list[Split]:
        return patient_folds(data.groups, self.folds, rng=MemberSpec(seed).rng(0), strata=data.targets)

    def _plan(self, data: TrainingSet, seed: int) -> list[MemberSpec]:
        folds = [None, *range(len(self._splits(data, seed)))]
        return [MemberSpec(seed, group, fold) for fold in folds for group in range(len(self._views()))]

    def _fit_member(self, data: TrainingSet, spec: MemberSpec) -> Expansion | Floats:
        """Return the group's learners, or on a fold their (held-out bags, learners, terms) logits."""
        from pathdist.miml.laplace import Likelihood, neighbouring_modes, posterior_mode

        views, terms = self._views(), data.targets.shape[1]
        view, learners = views[spec.group], len(range(spec.group, self.learners, len(views)))
        # The stream ignores the fold, so that a learner has the same prior and patient weights on each.
        rng = spec.rng(1, spec.group)
        covariances = view.prior * random_covariances(learners, terms, rng)
        shape = (data.groups.max() + 1, learners)
        patient_weights = rng.exponential(size=shape) if self.bagging else np.ones(shape)
        train = data
        if spec.fold is not None:
            train_rows, test_rows = self._splits(data, spec.seed)[spec.fold]
            train = data.take(train_rows)
        basis = Basis.fit(view, train.bags, self.landmarks, rng)
        likelihood = Likelihood(basis(train.bags), train.targets, view.sharpness)
        mode = posterior_mode(likelihood, view.prior * np.eye(terms))
        modes = neighbouring_modes(likelihood, mode, covariances, patient_weights[train.groups])
        expansion = basis.expansion(np.concatenate([modes, mode[:, None]], axis=1))
        if spec.fold is None:
            return expansion
        chunks = data.bags.take(test_rows).chunks()
        return np.concatenate([expansion.logits(chunk)[0] for chunk in chunks], dtype=np.float32)

    def _combine(self, data: TrainingSet, results: dict[MemberSpec, Any]) -> None:
        seed, groups = next(iter(results)).seed, range(len(self._views()))
        expansions = [results[MemberSpec(seed, group)] for group in groups]
        ends = np.cumsum([len(expansion.intercepts) for expansion in expansions])
        held_out = np.empty((*data.targets.shape, ends[-1] + 1))
        for fold, (_, rows) in enumerate(self._splits(data, seed)):
            logits = np.concatenate([results[MemberSpec(seed, group, fold)] for group in groups], axis=1)
            held_out[rows, :, :-1] = logits.mT
        # The last learner knows only how common each term is: where the others know no more, it wins.
        known = ~np.isnan(data.targets)
        held_out[..., -1] = prevalence = logit(
            (np.nansum(data.targets, axis=0) + 0.5) / (known.sum(axis=0) + 1)
        )
        weights = classifiers.sparse_weights(held_out[known], data.targets[known], nonnegative=True)
        self.intercepts_ = weights[-1] * prevalence
        self.correction_ = TermCorrection.fit(held_out @ weights, data) if self.co_occurrence else None
        self.expansions_, self.weights_ = [], []
        for expansion, part in zip(expansions, np.split(weights, ends), strict=False):
            if (kept := part > 0).any():
                pruned = {
                    "coefficients": expansion.coefficients[:, kept],
                    "intercepts": expansion.intercepts[kept],
                }
                self.expansions_.append(replace(expansion, **pruned))
                self.weights_.append(part[kept])

    def _bag_probabilities(self, bags: Bags) -> Floats:
        return expit(self._logits(bags)[0])

    def _instance_probabilities(self, bags: Bags) -> Floats:
        return expit(self._logits(bags)[1])

    def _logits(self, bags: Bags) -> tuple[Floats, Floats]:
        of_bags = np.tile(self.intercepts_, (len(bags), 1))
        of_instances = bags.spread(of_bags)
        for weights, expansion in zip(self.weights_, self.expansions_, strict=True):
            for total, logits in zip((of_bags, of_instances), expansion.logits(bags), strict=True):
                total += weights @ logits
        shift = np.zeros_like(of_bags) if self.correction_ is None else self.correction_(of_bags)
        return of_bags + shift, of_instances + bags.spread(shift)


@dataclass(frozen=True)
class TermCorrection:
    """A shift of each term's logit, linear in all terms' probabilities: some exclude or imply others."""

    centre: Floats
    interactions: Floats

    @classmethod
    def fit(cls, logits: Floats, data: TrainingSet) -> "TermCorrection":
        """Fit a logistic regression on held-out logits, with a unit prior against one vote a patient."""
        centre = expit(logits).mean(axis=0)
        design, precision = expit(logits) - centre, len(logits) / (data.groups.max() + 1)
        # p(1 - p) <= 1/4 bounds every term's curvature, so these steps need no line search.
        step = np.linalg.inv(design.T @ design / 4 + precision * np.eye(len(centre)))
        interactions = np.zeros_like(step)
        for _ in range(100):
            residuals = np.nan_to_num(data.targets - expit(logits + design @ interactions))
            interactions += step @ (design.T @ residuals - precision * interactions)
        return cls(centre, interactions)

    def __call__(self, logits: Floats) -> Floats:
        return (expit(logits) - self.centre) @ self.interactions


def random_covariances(count: int, terms: int, rng: np.random.Generator) -> Floats:
    """Draw (count, terms, terms): 4^U(-1, 1) times a Wishart correlation matrix, shrunk a little."""
    factors = rng.standard_normal((count, terms, terms + 2))
    factors /= np.linalg.norm(factors, axis=2, keepdims=True)
    return 4 ** rng.uniform(-1, 1, (count, 1, 1)) * (0.95 * factors @ factors.mT + 0.05 * np.eye(terms))
