"""A fitted learner as plain data. It needs NumPy alone, so annotating starts quickly."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from pathdist.miml.bags import Bags, Floats, checked_bags
from pathdist.miml.novelty import Novelty


class Scorer(ABC):
    """What a learner has learnt."""

    @abstractmethod
    def of_bags(self, bags: Bags) -> Floats:
        """Return (bags, terms) probabilities."""

    def of_bags_and_instances(self, bags: Bags) -> tuple[Floats, Floats]:
        """Also return (instances, terms). Unless the learner knows better, each is a bag of its own."""
        return self.of_bags(bags), self.of_bags(bags.singletons())


@dataclass(frozen=True)
class Predictor:
    """Answers for lists of (instances, features) arrays.

    Bags are taken one at a time, because a product's rounding depends on its shape: this way a bag's
    answer is the same in any company.
    """

    scorer: Scorer
    novelty: Novelty
    features: int
    terms: int

    def probabilities(self, bags: Sequence[ArrayLike]) -> Floats:
        """Return (bags, terms)."""
        return np.reshape([self.scorer.of_bags(bag) for bag in self._each(bags)], (-1, self.terms))

    def located(self, bags: Sequence[ArrayLike]) -> tuple[Floats, list[Floats]]:
        """Return (bags, terms), and (instances, terms) for each bag."""
        pairs = [self.scorer.of_bags_and_instances(bag) for bag in self._each(bags)]
        return np.reshape([pair[0] for pair in pairs], (-1, self.terms)), [pair[1] for pair in pairs]

    def novelties(self, bags: Sequence[ArrayLike]) -> Floats:
        """Return (bags,). Above ``novelty.threshold``, a bag is unlike the training data."""
        return np.ravel([self.novelty.scores(bag) for bag in self._each(bags)])

    def _each(self, bags: Sequence[ArrayLike]) -> Iterator[Bags]:
        return (Bags(bag, np.array([0, len(bag)])) for bag in checked_bags("predict", bags, self.features))


def sigmoid(logits: Floats) -> Floats:
    return np.exp(-np.logaddexp(0, -logits))  # SciPy's expit would add 0.2 s of import to annotating
