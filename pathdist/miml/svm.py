"""Two baselines that turn a bag into one vector, and then fit a support vector machine for each term."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from pydantic import Field, PositiveInt

from pathdist.classifiers.bayes import logistic_posterior
from pathdist.evaluation import patient_folds
from pathdist.miml.bags import Bags, Floats, TrainingSet
from pathdist.miml.base import BagClassifier, MemberSpec
from pathdist.miml.distances import Targets, kmeans
from pathdist.miml.hausdorff import Hausdorff, leading_axes, scaled
from pathdist.miml.predictor import Scorer, sigmoid
from pathdist.miml.views import SAMPLE_INSTANCES, Expansion, Kernel, Scaling, View
from pathdist.settings import RandomState, require

PENALTIES = (1.0, 10.0)
FOLDS = 3
MEDOID_ROUNDS = 2


@dataclass(frozen=True)
class MedoidDistances:
    """A bag's Hausdorff distances from some typical bags."""

    scaling: Scaling
    medoids: Bags

    def __call__(self, bags: Bags) -> Floats:
        return self._distances(scaled(bags, self.scaling))

    @cached_property
    def _distances(self) -> Hausdorff:
        return Hausdorff(self.medoids, average=False)


@dataclass(frozen=True)
class WordCounts:
    """The square root of each word's share among a bag's patches."""

    scaling: Scaling
    words: Floats

    def __call__(self, bags: Bags) -> Floats:
        counts, words = [], Targets(self.words)
        for bag in bags.split(bags.instances):
            patches = self.scaling(bag.reshape(-1, self.words.shape[1]))
            nearest = words.nearest(patches)
            counts.append(np.bincount(nearest, minlength=len(self.words)) / len(patches))
        return np.sqrt(counts, dtype=np.float32)


@dataclass(frozen=True)
class Machines(Scorer):
    """Every term's support vector machine, as one expansion whose values are log odds."""

    embedding: MedoidDistances | WordCounts
    expansion: Expansion

    def of_bags(self, bags: Bags) -> Floats:
        return sigmoid(self.expansion.logits(Bags(self.embedding(bags), np.arange(len(bags) + 1)))[0][:, 0])


class EmbeddingSVM(BagClassifier):
    @abstractmethod
    def _embedding(self, bags: Bags, rng: np.random.Generator) -> MedoidDistances | WordCounts: ...

    def _fit_member(self, data: TrainingSet, spec: MemberSpec) -> Machines:
        rng = spec.rng(0)
        embedding = self._embedding(data.bags, rng)
        vectors = Bags(embedding(data.bags), np.arange(len(data.bags) + 1))
        # Distances, or shares, are on one scale already.
        scaling = Scaling(vectors.instances.mean(axis=0), np.full(1, 10 * vectors.instances.std() or 1))
        points = scaling(vectors.instances)
        kernel = Kernel(View(sharpness=0), scaling, points, float(points.var(axis=0).sum()) or 1)
        gram = kernel(vectors).instances
        machines = [_calibrated_svm(gram, targets, data.groups, rng) for targets in data.targets.T]
        coefficients, intercepts = (np.stack(each, axis=-1) for each in zip(*machines, strict=True))
        return Machines(embedding, Expansion(kernel, coefficients[:, None], intercepts[None]))

    def _combine(self, data: TrainingSet, results: dict[MemberSpec, Machines]) -> Scorer:
        [machines] = results.values()
        return machines


@dataclass(kw_only=True, eq=False, repr=False)
class MIMLSVM(EmbeddingSVM):
    """A support vector machine for each term, on a bag's Hausdorff distances from k-medoids.

    Parameters
    ----------
    medoid_share
        The share of the training bags that become medoids: above 0, and at most 1.
    random_state
        A seed or a generator. The same seed gives the same fit.

    References
    ----------
    Zhou, Zhang, Huang and others, "Multi-instance multi-label learning", Artificial Intelligence 176(1),
    2012.

    Examples
    --------
    >>> bags = list(np.random.default_rng(0).normal(size=(60, 4, 3)))
    >>> Y = [bag[:, :2].max(axis=0) > 1 for bag in bags]
    >>> MIMLSVM().fit(bags, Y).predict_proba(bags[:5]).shape
    (5, 2)
    """

    medoid_share: Annotated[float, Field(gt=0, le=1)] = 0.2
    random_state: RandomState = 0

    def _embedding(self, bags: Bags, rng: np.random.Generator) -> MedoidDistances:
        scaling = leading_axes(bags, rng)
        bags = scaled(bags, scaling)
        medoids = rng.permutation(len(bags))[: max(round(self.medoid_share * len(bags)), 2)]
        for _ in range(MEDOID_ROUNDS):
            nearest = Hausdorff(bags.take(medoids), average=False)(bags).argmin(axis=1)
            for cluster in np.unique(nearest):
                members = bags.take(rows := np.flatnonzero(nearest == cluster))
                distances = Hausdorff(members, average=False)(members)
                # Exactly symmetric, so that order and not rounding settles a tie, as in every pair.
                distances = np.triu(distances, 1).astype(float)
                medoids[cluster] = rows[(distances + distances.T).sum(axis=1).argmin()]
        return MedoidDistances(scaling, bags.take(medoids))


@dataclass(kw_only=True, eq=False, repr=False)
class BagOfFeaturesSVM(EmbeddingSVM):
    """A support vector machine for each term, on a bag's histogram over a k-means codebook.

    Parameters
    ----------
    words
        The size of the codebook.
    patch_values
        The length of a patch, where an instance is several in a row. By default it is one patch.
    random_state
        A seed or a generator. The same seed gives the same fit.

    Examples
    --------
    >>> bags = list(np.random.default_rng(0).normal(size=(60, 4, 3)))
    >>> Y = [bag[:, :2].max(axis=0) > 1 for bag in bags]
    >>> BagOfFeaturesSVM(words=12).fit(bags, Y).predict_proba(bags[:5]).shape
    (5, 2)
    """

    words: PositiveInt = 250
    patch_values: PositiveInt | None = None
    random_state: RandomState = 0

    def _embedding(self, bags: Bags, rng: np.random.Generator) -> WordCounts:
        features = bags.instances.shape[1]
        values = self.patch_values or features
        require(features % values == 0, type(self).__name__, "patch_values", f"divide {features}", values)
        patches = bags.instances.reshape(-1, values)
        sample = patches[rng.choice(len(patches), min(len(patches), 4 * SAMPLE_INSTANCES), replace=False)]
        scaling = Scaling.fit(sample)
        return WordCounts(scaling, kmeans(scaling(sample), self.words, rng, rounds=10))


def _calibrated_svm(
    gram: Floats, targets: Floats, groups: Any, rng: np.random.Generator
) -> tuple[Floats, Any]:
    """Return one term's (bags,) coefficients and its intercept, scaled to log odds by Platt's method.

    Held-out patients choose the penalty and fit the scale.
    """
    from sklearn.svm import SVC

    def fit(rows: Any, penalty: float) -> tuple[Floats, float]:
        coefficients = np.zeros(len(gram))
        if len(np.unique(targets[rows])) < 2:
            return coefficients, float(np.sign(targets[rows].sum() - 0.5))
        machine = SVC(C=penalty, kernel="precomputed").fit(gram[np.ix_(rows, rows)], targets[rows])
        coefficients[rows[machine.support_]] = machine.dual_coef_[0]
        return coefficients, machine.intercept_[0]

    known, trials = ~np.isnan(targets), []
    splits = patient_folds(groups, FOLDS, rng=rng, strata=targets)
    for penalty in PENALTIES:
        design = np.ones((len(gram), 2))
        for train, test in splits:
            coefficients, intercept = fit(train[known[train]], penalty)
            design[test, 0] = gram[test] @ coefficients.astype(gram.dtype) + intercept
        platt = logistic_posterior(design[known], targets[known].astype(float), np.full(2, 0.1), np.zeros(2))
        trials.append((platt.log_evidence, penalty, *platt.mean))
    _, penalty, slope, offset = max(trials)
    if slope <= 0:  # the machine ranks held-out patients no better than chance
        slope, offset = 1e-3, np.log((np.nansum(targets) + 0.5) / (np.nansum(1 - targets) + 0.5))
    coefficients, intercept = fit(np.flatnonzero(known), penalty)
    return slope * coefficients, slope * intercept + offset
