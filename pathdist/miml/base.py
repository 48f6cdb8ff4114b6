"""What every multi-instance, multi-label learner offers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from pathdist.miml.bags import Bags, Floats, TrainingSet
from pathdist.miml.novelty import Novelty


@dataclass(frozen=True)
class MemberSpec:
    """One independent piece of a fit."""

    seed: int
    group: int = 0
    fold: int | None = None
    """The fold held out, or None to train on every bag."""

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

    random_state: int | np.random.Generator | np.random.RandomState | None

    def fit(self, bags: Sequence[ArrayLike], Y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Learn (bags, terms) targets of 0, 1 or NaN (unknown). ``groups`` names each bag's patient."""
        data = TrainingSet.of(bags, Y, groups)
        return self.combine(data, [self.fit_member(data, spec) for spec in self.plan(data)])

    def plan(self, data: TrainingSet) -> list[MemberSpec]:
        """List the independent pieces of the fit."""
        return self._plan(data, int(np.random.default_rng(self.random_state).integers(2**32)))

    def fit_member(self, data: TrainingSet, spec: MemberSpec) -> Member:
        return Member(spec, self._fit_member(data, spec))

    def combine(self, data: TrainingSet, members: Sequence[Member]) -> Self:
        """Finish the fit from every planned member, in any order."""
        self.n_features_in_, self.n_terms_ = data.bags.instances.shape[1], data.targets.shape[1]
        self._combine(data, {member.spec: member.result for member in members})
        self.novelty_ = Novelty.fit(data, members[0].spec.rng())
        return self

    def predict_proba(self, bags: Sequence[ArrayLike]) -> Floats:
        """Return (bags, terms) probabilities."""
        chunks = self._checked(bags).chunks()
        return np.concatenate([np.empty((0, self.n_terms_)), *map(self._bag_probabilities, chunks)])

    def predict(self, bags: Sequence[ArrayLike]) -> NDArray[np.int64]:
        return (self.predict_proba(bags) > 0.5).astype(np.int64)

    def predict_regions(self, bags: Sequence[ArrayLike]) -> list[Floats]:
        """Return (instances, terms) probabilities for each bag: where in it each term sits."""
        chunks = self._checked(bags).chunks()
        return [each for chunk in chunks for each in chunk.split(self._instance_probabilities(chunk))]

    def novelty(self, bags: Sequence[ArrayLike]) -> Floats:
        """Return (bags,) scores. Above `novelty_threshold_`, a bag is unlike the training data."""
        checked = self._checked(bags)
        return self.novelty_.scores(checked)

    @property
    def novelty_threshold_(self) -> float:
        return self.novelty_.threshold

    def _checked(self, bags: Sequence[ArrayLike]) -> Bags:
        check_is_fitted(self)
        return Bags.of(bags, self.n_features_in_)

    def _plan(self, data: TrainingSet, seed: int) -> list[MemberSpec]:
        return [MemberSpec(seed)]

    @abstractmethod
    def _fit_member(self, data: TrainingSet, spec: MemberSpec) -> Any: ...

    @abstractmethod
    def _combine(self, data: TrainingSet, results: dict[MemberSpec, Any]) -> None: ...

    @abstractmethod
    def _bag_probabilities(self, bags: Bags) -> Floats: ...

    def _instance_probabilities(self, bags: Bags) -> Floats:
        """Score each instance as a bag of its own, unless the learner knows better."""
        return self._bag_probabilities(Bags(bags.instances, np.arange(len(bags.instances) + 1)))


def gather_probabilities(probabilities: ArrayLike) -> Floats:
    """Return a patient's (terms,) probabilities from those of their images, (images, terms).

    One report labels all of a patient's images, so each image's probability already estimates the
    patient's. Their mean stays calibrated; their maximum would rise with the number of images.

    >>> gather_probabilities([[0.25, 1.0], [0.75, 0.5]]).tolist()
    [0.5, 0.75]
    """
    return np.asarray(probabilities, float).mean(axis=0)
