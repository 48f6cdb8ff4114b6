"""Sending chosen terms to another learner, as the paper suggests for terms that stand alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone

from pathdist.miml.bags import Bags, Floats, Indices, TrainingSet
from pathdist.miml.base import BagClassifier, MemberSpec
from pathdist.miml.predictor import Scorer


class TermRouter(BagClassifier):
    """``single`` learns the columns ``terms`` of Y, and ``main`` the others."""

    def __init__(
        self, main: BagClassifier, single: BagClassifier, terms: Sequence[int], *, random_state: Any = 0
    ) -> None:
        self.main = main
        self.single = single
        self.terms = terms
        self.random_state = random_state

    def _routes(self, data: TrainingSet) -> Iterator[tuple[BagClassifier, TrainingSet, Indices]]:
        chosen = np.isin(range(data.targets.shape[1]), self.terms)
        for learner, columns in ((self.main, ~chosen), (self.single, chosen)):
            if columns.any():
                yield learner, replace(data, targets=data.targets[:, columns]), np.flatnonzero(columns)

    def _plan(self, data: TrainingSet, seed: int) -> list[MemberSpec]:
        return [
            replace(spec, part=route)
            for route, (learner, own, _) in enumerate(self._routes(data))
            for spec in learner._plan(own, seed)
        ]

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
