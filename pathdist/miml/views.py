"""Views: the kernels through which a Gaussian process sees the instances, and their low-rank bases."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from pathdist.miml.bags import Bags, Floats, Indices, TrainingSet
from pathdist.miml.distances import Targets, kmeans
from pathdist.settings import Checked, require

SAMPLE_INSTANCES = 12_000  # enough to estimate a scale and a covariance
SAMPLE_VALUES, POINTS_PER_LANDMARK = 1_900_000, 16  # with many features, landmarks come from fewer instances
OUTLIER_DEVIATIONS = 6


@dataclass(frozen=True)
class View(Checked):
    """A kernel, and the prior and the pooling that go with it.

    The named views are ``local``, ``focal``, ``broad``, ``linear``, ``context``, ``pooled`` and
    ``pooled-white``. The defaults are those of ``local``.

    Parameters
    ----------
    length
        The RBF's length as a multiple of the median distance, or 0 for a linear kernel.
    whitening
        From 0, which only standardises each feature, to just under 1, which also decorrelates them.
    context
        ``joined`` joins each instance with its bag's mean. ``pooled`` replaces a bag's instances by their
        mean and extremes.
    sharpness
        The pooling of instance scores into the bag's: 0 is their mean, and large is their maximum.
    prior
        The prior variance of an instance's logit.
    columns
        The start and stop of the features that it sees, if not all.

    Examples
    --------
    >>> from pathdist.miml import GPMIML
    >>> bags = list(np.random.default_rng(0).normal(size=(60, 4, 3)))
    >>> Y = [bag[:, :2].max(axis=0) > 1 for bag in bags]
    >>> GPMIML(view=View(length=0, columns=(0, 2))).fit(bags, Y).score(bags, Y) > 0.7
    True
    """

    length: NonNegativeFloat = 0.7
    whitening: Annotated[float, Field(ge=0, lt=1)] = 0.0
    context: Literal["none", "joined", "pooled"] = "none"
    sharpness: NonNegativeFloat = 1.0
    prior: PositiveFloat = 8.0
    columns: tuple[NonNegativeInt, PositiveInt] | None = None


VIEWS = {
    "local": View(),
    "focal": View(whitening=0.5, prior=16),
    "broad": View(length=1.5, sharpness=0.3, prior=32),
    "linear": View(length=0, whitening=0.5, sharpness=0.5),
    "context": View(whitening=0.6, context="joined", sharpness=0, prior=24),
    "pooled": View(context="pooled", sharpness=0, prior=16),
    "pooled-white": View(whitening=0.9, context="pooled", sharpness=0, prior=16),
}


def view_named(view: str | View) -> View:
    return VIEWS[view] if isinstance(view, str) else view


@dataclass(frozen=True)
class Scaling:
    """Standardises features, tames their outliers, may decorrelate them, and shrinks mere variation."""

    centre: Floats
    deviation: Floats
    rotation: Floats | None = None

    @classmethod
    def fit(cls, instances: Floats, whitening: float = 0, variation: Floats | None = None) -> "Scaling":
        """``variation`` is the (features, features) second moment of changes that mean nothing."""
        instances = instances[:: len(instances) // (2 * SAMPLE_INSTANCES) + 1]
        centre = instances.mean(axis=0, dtype=float).astype(np.float32)
        deviation = np.sqrt(np.square(instances - centre).mean(axis=0, dtype=float)).astype(np.float32)
        scaling = cls(centre, np.where(deviation > 1e-6 * np.abs(centre), deviation, np.inf))
        if variation is not None:
            return scaling.rotated(_discounting(scaling(instances), whitening, variation, scaling.deviation))
        if not whitening:
            return scaling
        variances, axes = principal_axes(scaling(instances))
        return scaling.rotated(axes / np.sqrt(whitening * variances + 1 - whitening))

    def rotated(self, rotation: Floats) -> "Scaling":
        return replace(self, rotation=rotation.astype(np.float32, order="C"))

    def __call__(self, instances: Floats) -> Floats:
        scaled = instances - self.centre
        scaled /= self.deviation
        scaled.clip(-OUTLIER_DEVIATIONS, OUTLIER_DEVIATIONS, out=scaled)
        return scaled if self.rotation is None else scaled @ self.rotation


@dataclass(frozen=True)
class Kernel:
    """A view fitted to data. It maps instances to their kernel values against the landmarks."""

    view: View
    scaling: Scaling
    landmarks: Floats | None = None
    squared_length: float = 1.0

    @classmethod
    def fit(
        cls, view: View, bags: Bags, landmarks: int, rng: np.random.Generator, variation: Floats | None
    ) -> "Kernel":
        features = bags.instances.shape[1]
        start, stop = view.columns or (0, features)
        require(start < stop <= features, "View", "columns", f"lie within 0 to {features}", view.columns)
        variation = None if variation is None else variation[start:stop, start:stop]
        kernel = cls(view, Scaling.fit(bags.instances[:, start:stop], view.whitening, variation))
        if not view.length:
            return kernel
        points = np.concatenate([kernel(chunk).instances for chunk in bags.chunks()])
        pairs = points[rng.integers(len(points), size=(2, 2000))]
        squares = np.square(pairs[0] - pairs[1]).sum(axis=1)
        median = float(np.median(squares[squares > 0])) if squares.any() else 1.0
        return cls(view, kernel.scaling, kmeans(points, landmarks, rng), view.length**2 * median)

    def __call__(self, bags: Bags) -> Bags:
        """A pooled view gives one instance for each bag."""
        points, starts = self.scaling(bags.instances[:, _columns(self.view)]), bags.starts
        if self.view.context == "joined":
            points = np.hstack([points, bags.spread(bags.means(points))])
        elif self.view.context == "pooled":
            extremes = [bags.reduce(extreme, points) / 2 for extreme in (np.minimum, np.maximum)]
            points, starts = np.hstack([bags.means(points), *extremes]), np.arange(len(bags) + 1)
        if self.landmarks is None:
            return Bags(points, starts)
        exponent = self._targets.squared_distances(points)
        exponent /= -2 * self.squared_length
        return Bags(np.exp(exponent.clip(-60, 0, out=exponent), out=exponent), starts)

    @cached_property
    def _targets(self) -> Targets:
        return Targets(np.asarray(self.landmarks))


@dataclass(frozen=True)
class Basis:
    """Nystrom features phi = k(x, Z) K_ZZ^(-1/2): centred, on principal axes, of total variance 1.

    A constant 1 is appended, so ``weights`` below are (rank + 1, ...).
    """

    kernel: Kernel
    centre: Floats
    projection: Floats

    @classmethod
    def fit(
        cls,
        view: View,
        data: TrainingSet,
        landmarks: int,
        rng: np.random.Generator,
        rows: Indices | None = None,
    ) -> "Basis":
        pooled = view.context == "pooled"  # part of a bag has other extremes
        affordable = min(SAMPLE_VALUES // data.bags.instances.shape[1], SAMPLE_INSTANCES)
        enough = (
            4 * SAMPLE_INSTANCES if pooled else max(affordable, POINTS_PER_LANDMARK * max(landmarks, 256))
        )
        sample = data.bags.sample(enough, rng, rows, whole=pooled)
        kernel = Kernel.fit(view, sample, landmarks, rng, data.variation)
        values = np.concatenate([kernel(chunk).instances for chunk in sample.chunks()], dtype=float)
        centre, root = values.mean(axis=0), np.eye(values.shape[1])
        if kernel.landmarks is not None:
            points = kernel.landmarks.astype(float)
            gram = np.exp(Targets(points).squared_distances(points) / (-2 * kernel.squared_length))
            eigenvalues, vectors = np.linalg.eigh(gram)
            # Smaller ones would magnify the rounding of single-precision kernel values.
            kept = eigenvalues > 1e-8 * eigenvalues[-1]
            root = vectors[:, kept] / np.sqrt(eigenvalues[kept])
        values -= centre
        variances, axes = np.linalg.eigh(root.T @ (values.T @ values / len(values)) @ root)
        scale = max(variances[-landmarks:].sum(), 1e-12) ** -0.5
        return cls(kernel, centre, root @ axes[:, -landmarks:] * scale)

    def __call__(self, bags: Bags) -> Bags:
        """Return phi in single precision; where scores are pooled by their mean, each bag's mean phi."""
        each_instance = self.kernel.view.sharpness and self.kernel.view.context != "pooled"
        starts = bags.starts if each_instance else np.arange(len(bags) + 1)
        phi, done = np.ones((starts[-1], self.projection.shape[1] + 1), np.float32), 0
        for chunk in map(self.kernel, bags.chunks()):
            values = chunk.instances - self.centre.astype(np.float32)
            values = values if each_instance else chunk.means(values)
            phi[done : done + len(values), :-1] = values @ self.projection.astype(np.float32)
            done += len(values)
        return Bags(phi, starts)

    def expansion(self, weights: Floats) -> "Expansion":
        """Fold the projection into (rank + 1, learners, terms) weights."""
        coefficients = np.tensordot(self.projection, weights[:-1], 1)
        return Expansion(self.kernel, coefficients, weights[-1] - np.tensordot(self.centre, coefficients, 1))


@dataclass(frozen=True)
class Expansion:
    """Latent functions f(x) = k(x, Z) @ coefficients + intercepts, for (learners, terms)."""

    kernel: Kernel
    coefficients: Floats
    intercepts: Floats

    def only(self, learners: NDArray[np.bool_]) -> "Expansion":
        return Expansion(self.kernel, self.coefficients.compress(learners, axis=1), self.intercepts[learners])

    def logits(self, bags: Bags) -> tuple[Floats, Floats]:
        """Return (bags, learners, terms) and (instances, learners, terms)."""
        values = self.kernel(bags).instances
        scores = values @ self.coefficients.reshape(values.shape[1], -1)
        scores = scores.reshape(-1, *self.intercepts.shape) + self.intercepts
        if self.kernel.view.context == "pooled":
            return scores, bags.spread(scores)
        return soft_maximum(bags, scores, self.kernel.view.sharpness)[0], scores


def soft_maximum(bags: Bags, scores: Floats, sharpness: float) -> tuple[Floats, Floats]:
    """Pool (instances, ...) scores into g = log(mean exp(beta f)) / beta, and return g and dg/df.

    The mean, not the sum, so that the size of a bag does not shift its score.
    """
    sizes = bags.sizes.astype(scores.dtype).reshape(-1, *[1] * (scores.ndim - 1))
    if not sharpness or len(scores) == len(bags):
        return bags.means(scores), np.broadcast_to(bags.spread(1 / sizes), scores.shape)
    top = bags.reduce(np.maximum, scores)
    shares = np.exp(np.maximum(sharpness * (scores - bags.spread(top)), -60))
    total = bags.reduce(np.add, shares)
    return top + np.log(total / sizes) / sharpness, shares / bags.spread(total)


def principal_axes(centred: Floats) -> tuple[Floats, Floats]:
    variances, axes = np.linalg.eigh((centred.T @ centred).astype(float) / len(centred))
    return variances.clip(0), axes


def _discounting(standard: Floats, whitening: float, variation: Floats, deviation: Floats) -> Floats:
    """Return (whitening C + (1 - whitening) I + variation)^(-1/2), for standardised instances.

    The symmetric root, because the axes of equal eigenvalues would be left to rounding.
    """
    spread = variation / np.outer(deviation, deviation) + (1 - whitening) * np.eye(len(deviation))
    if whitening:
        spread += whitening * (standard.T @ standard) / len(standard)
    variances, axes = np.linalg.eigh(spread)
    return axes / np.sqrt(variances.clip(1 - whitening)) @ axes.T


def _columns(view: View) -> slice:
    return slice(*view.columns or [None])
