"""S-MIMLGP: a sparse Bayesian ensemble of Gaussian processes with random priors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Annotated, Any, cast

import numpy as np
from pydantic import Field, PositiveInt
from scipy.special import logit

from pathdist.classifiers.bayes import remedy, sparse_weights
from pathdist.evaluation.splits import Split, patient_folds
from pathdist.miml.bags import Floats, Indices, TrainingSet
from pathdist.miml.base import BagClassifier, Member, MemberSpec
from pathdist.miml.laplace import Likelihood, neighbouring_modes, posterior_mode
from pathdist.miml.mixture import Mixture, TermCorrection
from pathdist.miml.predictor import Scorer
from pathdist.miml.settings import EnsembleSettings, ViewName
from pathdist.miml.views import Basis, Expansion, View, view_named
from pathdist.settings import RandomState, require

DEFAULTS = EnsembleSettings()
PLACING_SHARE = 2 / 3  # instances are never labelled, so their scores are trusted less than the bags'


@dataclass(kw_only=True, eq=False, repr=False)
class SMIMLGP(BagClassifier):
    """A sparse Bayesian ensemble of Gaussian processes with random priors.

    The learners that share a view are fitted together, round one reference model.

    Parameters
    ----------
    learners
        Base learners, each with its own random prior, dealt out among the views. From 1 to 1,000.
    views
        The kernels through which they see the features: each a `View`, or the name of one.
    landmarks
        The rank of each kernel's approximation. From 1 to 4,096.
    folds
        The folds by patient whose held-out predictions weight the learners. From 2 to 20.
    bagging
        Give each learner its own random weight for every patient.
    co_occurrence
        Correct each term's probability by those of the other terms.
    blocks
        The widths of runs of features that are viewed apart, such as each encoder's. They add up to the
        features, and take the place of the views' own ``columns``.
    random_state
        A seed or a generator. The same seed gives the same fit.

    Attributes
    ----------
    weights_ : (learners + references + 1,)
        Non-negative, and mostly 0: each view's learners, then its reference, and last the prevalence.

    References
    ----------
    Zhang, Zhong and Huang, "A machine learning method for histopathological image automatic annotation",
    Journal of Computer Research and Development 52(9), 2015.

    Examples
    --------
    >>> bags = list(np.random.default_rng(0).normal(size=(60, 4, 3)))
    >>> Y = [bag[:, :2].max(axis=0) > 1 for bag in bags]
    >>> SMIMLGP(learners=10, landmarks=32).fit(bags, Y).score(bags, Y) > 0.8
    True
    """

    learners: int = DEFAULTS.learners
    views: Annotated[Sequence[ViewName | View], Field(min_length=1)] = DEFAULTS.views
    landmarks: int = DEFAULTS.landmarks
    folds: int = DEFAULTS.folds
    bagging: bool = DEFAULTS.bagging
    co_occurrence: bool = DEFAULTS.co_occurrence
    blocks: Sequence[PositiveInt] = ()
    random_state: RandomState = 0

    def _views(self) -> list[View]:
        edges = np.cumsum([0, *self.blocks]).tolist()
        # Views vary slowest, so that even a few learners reach every block.
        spans, views = list(pairwise(edges)), list(map(view_named, self.views))
        return ([replace(view, columns=span) for view in views for span in spans] or views)[: self.learners]

    def _splits(self, data: TrainingSet, seed: int) -> list[Split]:
        return patient_folds(data.groups, self.folds, rng=MemberSpec(seed).rng(0), strata=data.targets)

    def _check(self, data: TrainingSet) -> None:
        EnsembleSettings.of_estimator(self)
        features = data.bags.instances.shape[1]
        require(sum(self.blocks) in (0, features), "SMIMLGP", "blocks", f"add up to {features}", self.blocks)

    def _plan(self, data: TrainingSet, seed: int) -> list[MemberSpec]:
        folds = [None, *range(len(self._splits(data, seed)))]
        return [MemberSpec(seed, group, fold) for fold in folds for group in range(len(self._views()))]

    @remedy("lower the views' prior, or landmarks (ensemble.landmarks)")
    def _fit_member(self, data: TrainingSet, spec: MemberSpec) -> tuple[Expansion, Floats | None]:
        """Return the group's learners, and on a fold their (held-out bags, learners, terms) logits."""
        views, terms = self._views(), data.targets.shape[1]
        view, learners = views[spec.group], len(range(spec.group, self.learners, len(views)))
        # The stream ignores the fold, so that a learner has the same prior and patient weights on each.
        rng = spec.rng(1, spec.group)
        covariances = view.prior * random_covariances(learners, terms, rng)
        shape = (data.groups.max() + 1, learners)
        patient_weights = rng.exponential(size=shape) if self.bagging else np.ones(shape)
        train, test = (None, None) if spec.fold is None else self._splits(data, spec.seed)[spec.fold]
        basis = Basis.fit(view, data, self.landmarks, rng, train)
        rows = slice(None) if train is None else train
        phi = basis(data.bags if train is None else data.bags.take(train))
        likelihood = Likelihood(phi, data.targets[rows], view.sharpness)
        mode = posterior_mode(likelihood, view.prior * np.eye(terms))
        modes = neighbouring_modes(likelihood, mode, covariances, patient_weights[data.groups[rows]])
        expansion = basis.expansion(np.concatenate([modes, mode[:, None]], axis=1))
        if test is None:
            return expansion, None
        chunks = data.bags.take(test).chunks()
        return expansion, np.concatenate([expansion.logits(chunk)[0] for chunk in chunks], dtype=np.float32)

    def _combine(self, data: TrainingSet, results: dict[MemberSpec, Any]) -> Mixture:
        seed, groups = next(iter(results)).seed, range(len(self._views()))
        expansions: list[Expansion] = [results[MemberSpec(seed, group)][0] for group in groups]
        ends = np.cumsum([len(expansion.intercepts) for expansion in expansions])
        held_out = np.empty((*data.targets.shape, ends[-1] + 1))
        for fold, (_, rows) in enumerate(self._splits(data, seed)):
            logits = np.concatenate([results[MemberSpec(seed, group, fold)][1] for group in groups], axis=1)
            held_out[rows, :, :-1] = logits.mT
        # The last learner knows only how common each term is: where the others know no more, it wins.
        held_out[..., -1] = logit(data.prevalence)
        known = ~np.isnan(data.targets)
        design, targets, references = held_out[known], data.targets[known], [*(ends - 1), ends[-1]]
        # Among many noisy learners the choice overfits a little, so the references alone get half the say.
        self.weights_ = sparse_weights(design, targets, nonnegative=True) / 2
        self.weights_[references] += sparse_weights(design[:, references], targets, nonnegative=True) / 2
        correction = TermCorrection.fit(held_out @ self.weights_, data) if self.co_occurrence else None
        return self._mixture(data, expansions, correction)

    def fold_scorers(self, data: TrainingSet, members: Sequence[Member]) -> list[tuple[Indices, Scorer]]:
        """Weigh each fold's learners as the whole fit's are: they cost nothing more.

        :meta private:
        """
        expansions, seed = {member.spec: member.result[0] for member in members}, members[0].spec.seed
        correction = cast(Mixture, self.predictor_.scorer).correction
        scorers: list[tuple[Indices, Scorer]] = []
        for fold, (_, rows) in enumerate(self._splits(data, seed)):
            own = [expansions[MemberSpec(seed, group, fold)] for group in range(len(self._views()))]
            scorers.append((rows, self._mixture(data, own, correction)))
        return scorers

    def _mixture(
        self, data: TrainingSet, expansions: list[Expansion], correction: TermCorrection | None
    ) -> Mixture:
        ends = np.cumsum([len(expansion.intercepts) for expansion in expansions])
        # Bag labels cannot tell which view places a term best, so all that score instances share that task.
        placing = ends[[expansion.kernel.view.context != "pooled" for expansion in expansions]] - 1
        both = np.array([self.weights_, np.zeros_like(self.weights_)])
        both[1, placing] = PLACING_SHARE * self.weights_[:-1].sum() / max(len(placing), 1)
        used = [pair for pair in zip(expansions, np.split(both, ends, axis=1), strict=False) if pair[1].any()]
        return Mixture(
            [expansion.only(weights.any(axis=0)) for expansion, weights in used],
            [weights[:, weights.any(axis=0)] for _, weights in used],
            self.weights_[-1] * logit(data.prevalence),
            correction,
        )


def random_covariances(count: int, terms: int, rng: np.random.Generator) -> Floats:
    """Draw (count, terms, terms): 4^U(-1, 1) times a Wishart correlation matrix, shrunk a little."""
    factors = rng.standard_normal((count, terms, terms + 2))
    factors /= np.linalg.norm(factors, axis=2, keepdims=True)
    return 4 ** rng.uniform(-1, 1, (count, 1, 1)) * (0.95 * factors @ factors.mT + 0.05 * np.eye(terms))
