"""Sending chosen terms to another learner, as the paper suggests for terms that stand alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from pydantic import NonNegativeInt
from sklearn.base import clone

from pathdist.miml.bags import Bags, Floats, Indices, TrainingSet
from pathdist.miml.base import BagClassifier, MemberSpec
from pathdist.miml.predictor import Scorer
from pathdist.settings import RandomState, check_parameters, require


@dataclass(eq=False, repr=False)
class TermRouter(BagClassifier):
    """Two learners, each for some of the terms.

    Parameters
    ----------
    main
        The learner of the other terms.
    single
        The learner of ``terms``.
    terms
        Columns of ``Y``, from 0.
    random_state
        A seed or a generator. It takes the place of the two learners' own.

    Examples
    --------
    >>> from pathdist.miml import GPMIML, CitationKNN
    >>> bags = list(np.random.default_rng(0).normal(size=(60, 4, 3)))
    >>> Y = [bag[:, :2].max(axis=0) > 1 for bag in bags]
    >>> TermRouter(GPMIML(landmarks=16), CitationKNN(), [1]).fit(bags, Y).predict(bags[:5]).shape
    (5, 2)
    """

    main: BagClassifier
    single: BagClassifier
    terms: Sequence[NonNegativeInt]
    random_state: RandomState = field(default=0, kw_only=True)

    def _routes(self, data: TrainingSet) -> Iterator[tuple[BagClassifier, TrainingSet, Indices]]:
        chosen = np.isin(range(data.targets.shape[1]), self.terms)
        for learner, columns in ((self.main, ~chosen), (self.single, chosen)):
            if columns.any():
                yield learner, replace(data, targets=data.targets[:, columns]), np.flatnonzero(columns)

    def _check(self, data: TrainingSet) -> None:
        check_parameters(self)
        count = data.targets.shape[1]
        require(max(self.terms, default=0) < count, "TermRouter", "terms", f"be below {count}", self.terms)
        for learner, own, _ in self._routes(data):
            require(not isinstance(learner, TermRouter), "TermRouter", "learners", "not be routers", learner)
            learner._check(own)

    def _plan(self, data: TrainingSet, seed: int) -> list[MemberSpec]:
        plans = [learner._plan(own, seed) for learner, own, _ in self._routes(data)]
        return [replace(spec, part=route) for route, plan in enumerate(plans) for spec in plan]

    def _fit_member(self, data: TrainingSet, spec: MemberSpec) -> Any:
        learner, own, _ = list(self._routes(data))[spec.part]
        return learner._fit_member(own, replace(spec, part=0))

    def _combine(self, data: TrainingSet, results: dict[MemberSpec, Any]) -> Scorer:
        scorers, columns = [], []
        for route, (learner, own, terms) in enumerate(self._routes(data)):
            theirs = {replace(spec, part=0): result for spec, result in results.items() if spec.part == route}
            scorers.append(clone(learner)._combine(own, theirs))
            columns.append(terms)
        return Routes(scorers, np.concatenate(columns).argsort())


@dataclass(frozen=True)
class Routes(Scorer):
    """Several scorers' terms side by side, put back in ``order``."""

    scorers: list[Scorer]
    order: Indices

    def of_bags(self, bags: Bags) -> Floats:
        return self._joined([scorer.of_bags(bags) for scorer in self.scorers])

    def of_bags_and_instances(self, bags: Bags) -> tuple[Floats, Floats]:
        of_bags, of_instances = zip(*(each.of_bags_and_instances(bags) for each in self.scorers), strict=True)
        return self._joined(of_bags), self._joined(of_instances)

    def _joined(self, columns: Sequence[Floats]) -> Floats:
        return np.hstack(columns)[:, self.order]
