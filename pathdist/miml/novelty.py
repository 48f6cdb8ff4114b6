"""How unlike the training data a bag is."""

from dataclasses import dataclass

import numpy as np

from pathdist.evaluation import patient_folds
from pathdist.miml.bags import Bags, Floats, Indices, TrainingSet
from pathdist.miml.views import SAMPLE_INSTANCES, Scaling

WHITENING = 0.98
FOLDS = 3
USUAL_SHARE = 0.99
USUAL_QUARTILE_GAPS = 5
MARGIN = 1.15
FORGIVEN = 0.15  # of the variation that a learner discounts: it has seen changes only of their own size


@dataclass(frozen=True)
class Novelty:
    """The mean Mahalanobis distance of a bag's instances from the training instances, per feature."""

    scaling: Scaling
    threshold: float = np.inf

    @classmethod
    def fit(cls, data: TrainingSet, rng: np.random.Generator) -> "Novelty":
        """Set the threshold on held-out patients, since a new patient is always a little unfamiliar."""

        variation = None if data.variation is None else FORGIVEN * data.variation

        def fitted(rows: Indices | None = None) -> Scaling:
            sample = data.bags.sample(SAMPLE_INSTANCES, rng, rows)
            return Scaling.fit(sample.instances, WHITENING, variation)

        splits = patient_folds(data.groups, FOLDS, rng=rng)
        scores = [cls(fitted(train)).scores(data.bags.take(test)) for train, test in splits]
        median, quartile, tail = np.quantile(np.concatenate(scores), [0.5, 0.75, USUAL_SHARE]).tolist()
        # A few odd patients among the training data must not make everything pass for familiar.
        usual = min(tail, median + USUAL_QUARTILE_GAPS * (quartile - median))
        return cls(fitted(), MARGIN * usual or 1.0)

    def scores(self, bags: Bags) -> Floats:
        scores: list[Floats] = [np.empty(0)]
        for chunk in bags.chunks():
            whitened = self.scaling(chunk.instances)
            scores.append(chunk.means(np.sqrt(np.square(whitened).mean(axis=1))))
        return np.concatenate(scores)
