"""What every multi-instance, multi-label learner offers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from pathdist.evaluation.multilabel import THRESHOLD
from pathdist.miml.bags import Floats, TrainingSet, checked_targets
from pathdist.miml.novelty import Novelty
from pathdist.miml.predictor import Predictor, Scorer
from pathdist.settings import RandomState, check_parameters


@dataclass(frozen=True)
class MemberSpec:
    """One independent piece of a fit."""

    seed: int
    group: int = 0
    fold: int | None = None
    """The fold held out, or None to train on every bag."""
    part: int = 0
    """Which of a `TermRouter`'s learners it is for. Stores hold it under this name."""

    def rng(self, *stream: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, len(stream), *stream])


@dataclass(frozen=True)
class Member:
    """What `fit_member` gives for a spec."""

    spec: MemberSpec
    result: Any


class BagClassifier(BaseEstimator, ABC):
    """A learner of terms from bags, each bag an (instances, features) array.

    Fitting is three pure steps, `plan`, `fit_member` and `combine`, so that a cluster can run the second.
    """

    random_state: RandomState

    def fit(self, bags: Sequence[ArrayLike], Y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Learn (bags, terms) targets of 0, 1 or NaN (unknown). ``groups`` names each bag's patient."""
        data = TrainingSet.of(bags, Y, groups)
        return self.combine(data, [self.fit_member(data, spec) for spec in self.plan(data)])

    def plan(self, data: TrainingSet) -> list[MemberSpec]:
        """List the independent pieces of the fit."""
        self._check(data)
        return self._plan(data, int(np.random.default_rng(self.random_state).integers(2**32)))

    def fit_member(self, data: TrainingSet, spec: MemberSpec) -> Member:
        return Member(spec, self._fit_member(data, spec))

    def combine(self, data: TrainingSet, members: Sequence[Member]) -> Self:
        """Finish the fit from every planned member, in any order."""
        scorer = self._combine(data, {member.spec: member.result for member in members})
        self.n_features_in_ = data.bags.instances.shape[1]
        novelty = Novelty.fit(data, members[0].spec.rng())
        self.predictor_ = Predictor(scorer, novelty, self.n_features_in_, data.targets.shape[1])
        return self

    def predict_proba(self, bags: Sequence[ArrayLike]) -> Floats:
        """Return (bags, terms) probabilities."""
        return self._fitted().probabilities(bags)

    def predict(self, bags: Sequence[ArrayLike]) -> NDArray[np.int64]:
        return (self.predict_proba(bags) > THRESHOLD).astype(np.int64)

    def predict_regions(self, bags: Sequence[ArrayLike]) -> list[Floats]:
        """Return (instances, terms) probabilities for each bag: where in it each term sits."""
        return self._fitted().located(bags)[1]

    def novelty(self, bags: Sequence[ArrayLike]) -> Floats:
        """Return (bags,) scores. Above `novelty_threshold_`, a bag is unlike the training data."""
        return self._fitted().novelties(bags)

    def score(self, bags: Sequence[ArrayLike], Y: ArrayLike) -> float:
        """Return the Hamming accuracy over the known targets."""
        said = self.predict(bags)
        truth = checked_targets("score", Y, {"bags": len(said), "terms": said.shape[1]})
        return 1 - float(np.nanmean(np.abs(said - truth)))

    @property
    def novelty_threshold_(self) -> float:
        return self._fitted().novelty.threshold

    def _fitted(self) -> Predictor:
        check_is_fitted(self, "predictor_")
        return self.predictor_

    def _check(self, data: TrainingSet) -> None:
        check_parameters(self)

    def _plan(self, data: TrainingSet, seed: int) -> list[MemberSpec]:
        return [MemberSpec(seed)]

    @abstractmethod
    def _fit_member(self, data: TrainingSet, spec: MemberSpec) -> Any: ...

    @abstractmethod
    def _combine(self, data: TrainingSet, results: dict[MemberSpec, Any]) -> Scorer: ...
