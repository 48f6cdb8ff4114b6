"""What every multi-instance, multi-label learner offers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import check_is_fitted

from pathdist.evaluation.multilabel import THRESHOLD
from pathdist.evaluation.splits import patient_folds
from pathdist.miml.bags import Floats, Indices, TrainingSet, checked_targets
from pathdist.miml.novelty import FOLDS, Novelty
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
    """The base of the learners of terms from bags. A bag is an (instances, features) array.

    Fitting is three pure steps, plan, fit each member and combine, so that a cluster can run the second.

    Attributes
    ----------
    n_features_in_
        The features of an instance.
    novelty_threshold_
        The `novelty` above which a bag is unlike the training data.

    Examples
    --------
    >>> bags = list(np.random.default_rng(0).normal(size=(60, 4, 3)))
    >>> Y = [bag[:, :2].max(axis=0) > 1 for bag in bags]
    >>> from pathdist.miml import GPMIML
    >>> model = GPMIML(landmarks=16).fit(bags, Y, groups=np.arange(60) // 2)
    >>> model.predict_proba(bags[:3]).shape, model.predict_regions(bags[:3])[0].shape
    ((3, 2), (4, 2))
    >>> (model.novelty([bags[0] + 50]) > model.novelty_threshold_).tolist()
    [True]
    """

    random_state: RandomState

    def fit(
        self,
        bags: Sequence[ArrayLike],
        Y: ArrayLike,
        groups: ArrayLike | None = None,
        changes: Sequence[ArrayLike] = (),
    ) -> Self:
        """Learn the terms from labelled bags. The order of the bags changes nothing.

        Parameters
        ----------
        bags
            Finite (instances, features) arrays, none of them empty.
        Y : (bags, terms)
            1 where a bag has a term, 0 where it has not, and NaN where that is unknown.
        groups : (bags,)
            Each bag's patient, who is never on both sides of a fold. By default each bag has its own.
        changes
            (instances, features) arrays: how some bags' features moved under changes that mean nothing, such
            as another stain. The Gaussian processes and `novelty` learn to discount such moves.

        Returns
        -------
        self
            The fitted learner.
        """
        data = TrainingSet.of(bags, Y, groups, changes)
        return self.combine(data, [self.fit_member(data, spec) for spec in self.plan(data)])

    def plan(self, data: TrainingSet) -> list[MemberSpec]:
        """List the independent pieces of the fit.

        :meta private:
        """
        self._check(data)
        return self._plan(data, int(np.random.default_rng(self.random_state).integers(2**32)))

    def fit_member(self, data: TrainingSet, spec: MemberSpec) -> Member:
        """Do one piece of the fit.

        :meta private:
        """
        return Member(spec, self._fit_member(data, spec))

    def combine(self, data: TrainingSet, members: Sequence[Member]) -> Self:
        """Finish the fit from every planned member, in any order.

        :meta private:
        """
        scorer = self._combine(data, {member.spec: member.result for member in members})
        self.n_features_in_ = data.bags.instances.shape[1]
        novelty = Novelty.fit(data, members[0].spec.rng())
        self.predictor_ = Predictor(scorer, novelty, self.n_features_in_, data.targets.shape[1])
        return self

    def fold_scorers(self, data: TrainingSet, members: Sequence[Member]) -> list[tuple[Indices, Scorer]]:
        """After `combine`, give the bags of each fold by patient, and what was learnt without them.

        :meta private:
        """
        seed, scorers = members[0].spec.seed, []
        for train, test in patient_folds(
            data.groups, FOLDS, rng=MemberSpec(seed).rng(0), strata=data.targets
        ):
            _, groups = np.unique(data.groups[train], return_inverse=True)
            if groups.max() > 0:
                part = TrainingSet(data.bags.take(train), data.targets[train], groups, data.variation)
                learner = clone(self)
                results = {spec: learner._fit_member(part, spec) for spec in learner._plan(part, seed)}
                scorers.append((test, learner._combine(part, results)))
        return scorers

    def predict_proba(self, bags: Sequence[ArrayLike]) -> Floats:
        """Estimate how probable each term is in each bag.

        Parameters
        ----------
        bags
            (instances, features) arrays.

        Returns
        -------
        (bags, terms)
            Probabilities. A bag's do not depend on the other bags.
        """
        return self._fitted().probabilities(bags)

    def predict(self, bags: Sequence[ArrayLike]) -> NDArray[np.int64]:
        """Say which terms each bag has.

        Parameters
        ----------
        bags
            (instances, features) arrays.

        Returns
        -------
        (bags, terms)
            1 where the probability is above a half, else 0.
        """
        return (self.predict_proba(bags) > THRESHOLD).astype(np.int64)

    def predict_regions(self, bags: Sequence[ArrayLike]) -> list[Floats]:
        """Say where in each bag each term sits.

        Parameters
        ----------
        bags
            (instances, features) arrays.

        Returns
        -------
        list of (instances, terms)
            The probabilities of each bag's instances.
        """
        return self._fitted().located(bags)[1]

    def novelty(self, bags: Sequence[ArrayLike]) -> Floats:
        """Measure how unlike the training data each bag is.

        Parameters
        ----------
        bags
            (instances, features) arrays.

        Returns
        -------
        (bags,)
            The mean Mahalanobis distance of the instances, per feature. Compare with ``novelty_threshold_``.
        """
        return self._fitted().novelties(bags)

    def score(self, bags: Sequence[ArrayLike], Y: ArrayLike) -> float:
        """Measure the Hamming accuracy.

        Parameters
        ----------
        bags
            (instances, features) arrays.
        Y : (bags, terms)
            1, 0, or NaN where unknown.

        Returns
        -------
        float
            The share of the known targets that `predict` gets right.
        """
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
