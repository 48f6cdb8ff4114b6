"""What the Gaussian-process learners learn: a weighted sum of latent functions' logits."""

from dataclasses import dataclass

import numpy as np

from pathdist.miml.bags import Bags, Floats, TrainingSet
from pathdist.miml.predictor import Scorer, sigmoid
from pathdist.miml.views import Expansion


@dataclass(frozen=True)
class TermCorrection:
    """A shift of each term's logit, linear in all terms' probabilities: some exclude or imply others."""

    centre: Floats
    interactions: Floats

    @classmethod
    def fit(cls, logits: Floats, data: TrainingSet) -> "TermCorrection":
        """Fit a logistic regression on held-out logits, with a unit prior against one vote a patient."""
        centre = sigmoid(logits).mean(axis=0)
        design, precision = sigmoid(logits) - centre, len(logits) / (data.groups.max() + 1)
        # p(1 - p) <= 1/4 bounds every term's curvature, so these steps need no line search.
        step = np.linalg.inv(design.T @ design / 4 + precision * np.eye(len(centre)))
        interactions = np.zeros_like(step)
        for _ in range(100):
            residuals = np.nan_to_num(data.targets - sigmoid(logits + design @ interactions))
            interactions += step @ (design.T @ residuals - precision * interactions)
        return cls(centre, interactions)

    def __call__(self, logits: Floats) -> Floats:
        return (sigmoid(logits) - self.centre) @ self.interactions


@dataclass(frozen=True)
class Mixture(Scorer):
    """For each expansion, ``weights`` (2, learners) sum its learners: first for the bag, then for the place.

    A bag has a term if any instance does, so its best instance takes the bag's probability, and the others
    fall below that as their scores do. ``intercepts`` is (terms,).
    """

    expansions: list[Expansion]
    weights: list[Floats]
    intercepts: Floats
    correction: TermCorrection | None = None

    def of_bags(self, bags: Bags) -> Floats:
        return self.of_bags_and_instances(bags)[0]

    def of_bags_and_instances(self, bags: Bags) -> tuple[Floats, Floats]:
        logits = np.tile(self.intercepts, (len(bags), 1))
        scores = np.zeros((len(bags.instances), len(self.intercepts)))
        for (of_bag, of_place), expansion in zip(self.weights, self.expansions, strict=True):
            bag_logits, instance_scores = expansion.logits(bags)
            logits += of_bag @ bag_logits
            scores += of_place @ instance_scores
        if self.correction:
            logits += self.correction(logits)
        return sigmoid(logits), sigmoid(scores + bags.spread(logits - bags.reduce(np.maximum, scores)))
