"""Citation-KNN: a bag's terms are voted by its nearest bags, and by those that count it among theirs."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from pydantic import PositiveInt
from scipy import sparse

from pathdist.miml.bags import Bags, Floats, Indices, TrainingSet
from pathdist.miml.base import BagClassifier, MemberSpec
from pathdist.miml.hausdorff import Hausdorff, leading_axes, scaled
from pathdist.miml.predictor import Scorer
from pathdist.miml.views import Scaling
from pathdist.settings import RandomState

BAGS_PER_MEMBER = 512
REFERENCES_TRIED = range(2, 21)
MORE_CITERS = 2


@dataclass(kw_only=True, eq=False, repr=False)
class CitationKNN(BagClassifier):
    """A lazy learner under the average Hausdorff distance. Terms are voted one by one.

    Parameters
    ----------
    references
        The voters are this many nearest bags, and every bag that has this one among its own nearest
        ``references + 2``. By default it is chosen from 2 to 20, by leaving out each patient in turn.
    random_state
        A seed or a generator. The same seed gives the same fit.

    Attributes
    ----------
    references_
        The number in use.

    References
    ----------
    Wang and Zucker, "Solving the multiple-instance problem: a lazy learning approach", International
    Conference on Machine Learning, 2000.

    Examples
    --------
    >>> bags = list(np.random.default_rng(0).normal(size=(60, 4, 3)))
    >>> Y = [bag[:, :2].max(axis=0) > 1 for bag in bags]
    >>> CitationKNN(references=3).fit(bags, Y).predict(bags[:5]).shape
    (5, 2)
    """

    references: PositiveInt | None = None
    random_state: RandomState = 0

    def _choices(self) -> list[int]:
        return [self.references] if self.references else list(REFERENCES_TRIED)

    def _plan(self, data: TrainingSet, seed: int) -> list[MemberSpec]:
        return [MemberSpec(seed, block) for block in range(-(-len(data.bags) // BAGS_PER_MEMBER))]

    def _fit_member(self, data: TrainingSet, spec: MemberSpec) -> tuple[Indices, Floats]:
        """Return the nearest bags of other patients, and their distances, for a block of bags."""
        bags = scaled(data.bags, leading_axes(data.bags, spec.rng(0)))
        rows = np.arange(len(bags))[spec.group * BAGS_PER_MEMBER :][:BAGS_PER_MEMBER]
        distances = Hausdorff(bags, average=True)(bags.take(rows))
        distances[data.groups[rows, None] == data.groups] = np.inf
        nearest = distances.argsort(axis=1, kind="stable")[:, : max(self._choices()) + MORE_CITERS]
        return nearest, np.take_along_axis(distances, nearest, axis=1)

    def _combine(self, data: TrainingSet, results: dict[MemberSpec, tuple[Indices, Floats]]) -> Scorer:
        specs = sorted(results, key=lambda spec: spec.group)
        nearest, distances = (np.concatenate(each) for each in zip(*map(results.get, specs), strict=True))

        def links(count: int) -> sparse.csr_array:
            rows, ranks = np.nonzero(np.isfinite(distances[:, :count]))
            return sparse.csr_array((np.ones(len(rows)), (rows, nearest[rows, ranks])), (len(nearest),) * 2)

        def brier(references: int) -> float:
            voters = links(references) + links(references + MORE_CITERS).T
            return float(np.nansum((_vote(voters, data) - data.targets) ** 2))

        self.references_ = min(self._choices(), key=brier)
        reach = distances[:, : self.references_ + MORE_CITERS][:, -1]
        scaling = leading_axes(data.bags, specs[0].rng(0))
        kept = TrainingSet(scaled(data.bags, scaling), data.targets, np.empty(0, np.intp))
        return Citations(scaling, kept, reach, self.references_)


@dataclass(frozen=True)
class Citations(Scorer):
    """The scaled training bags, and the distance within which each one cites another."""

    scaling: Scaling
    training: TrainingSet
    reach: Floats
    references: int

    @cached_property
    def _distances(self) -> Hausdorff:
        return Hausdorff(self.training.bags, average=True)

    def of_bags(self, bags: Bags) -> Floats:
        distances = self._distances(scaled(bags, self.scaling))
        rank = min(self.references, distances.shape[1]) - 1
        farthest = np.partition(distances, rank, axis=1)[:, rank, None]
        return _vote((distances <= farthest).astype(float) + (distances <= self.reach), self.training)


def _vote(voters: Any, data: TrainingSet) -> Floats:
    """Return the share of votes, with one more cast for the prevalence so that no share is 0 or 1."""
    known = (~np.isnan(data.targets)).astype(float)
    return (voters @ np.nan_to_num(data.targets) + data.prevalence) / (voters @ known + 1)
