"""Bags of instances as two flat arrays, and labelled bags in an order of their own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pathdist.errors import RefusedError
from pathdist.settings import Array, require

Floats = NDArray[np.floating]
Indices = NDArray[np.intp]

CHUNK_INSTANCES = 4096
SAMPLED_PER_BAG = 16  # all of an image's regions
# reduceat walks down each column, which is slow for bags of this many values or more.
QUICKER_BAG_BY_BAG = 1000
OWN_CHANGE, SHARED_CHANGE = 2.0, 14.0  # chosen by cross-validation
_BAG = Array("instances, features", low=-1e38, high=1e38)  # what single precision can hold


@dataclass(frozen=True)
class Bags:
    """Bag ``i`` is ``instances[starts[i]:starts[i + 1]]``; no bag is empty."""

    instances: NDArray[Any]
    starts: Indices

    @classmethod
    def of(cls, bags: Sequence[ArrayLike]) -> "Bags":
        """Check and join (instances, features) arrays."""
        arrays = checked_bags("fit", bags)
        instances = np.concatenate(arrays) if arrays else np.empty((0, 0), np.float32)
        return cls(instances, np.cumsum([0, *map(len, arrays)]))

    def __len__(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def sizes(self) -> Indices:
        return np.diff(self.starts)

    def take(self, rows: Indices) -> "Bags":
        sizes = self.sizes[rows]
        starts = np.append(0, sizes.cumsum())
        shift = (self.starts[rows] - starts[:-1]).repeat(sizes)
        return Bags(self.instances[shift + np.arange(starts[-1])], starts)

    def singletons(self) -> "Bags":
        return Bags(self.instances, np.arange(len(self.instances) + 1))

    def sample(
        self, instances: int, rng: np.random.Generator, rows: Indices | None = None, *, whole: bool = False
    ) -> "Bags":
        """Return about this many instances, or else them all, from random bags among ``rows``.

        A few large bags, such as slides, must not fill the sample. Each gives an equal share, drawn at
        random; or, if bags must stay ``whole``, counts as a small one.
        """
        order = rng.permutation(np.arange(len(self)) if rows is None else rows)
        counted = self.sizes[order].clip(max=SAMPLED_PER_BAG).cumsum()
        chosen = np.sort(order[: np.searchsorted(counted, instances) + 1])
        sizes, share = self.sizes[chosen], max(instances // len(chosen), SAMPLED_PER_BAG)
        if whole or sizes.sum() <= instances or sizes.max() <= share:
            return self.take(chosen)
        kept = [
            start + np.sort(rng.permutation(size)[:share])
            for start, size in zip(self.starts[chosen], sizes, strict=True)
        ]
        return Bags(self.instances[np.concatenate(kept)], np.append(0, sizes.clip(max=share).cumsum()))

    def chunks(self) -> Iterator["Bags"]:
        """Yield runs of whole bags, short enough that what is computed from them stays small."""
        if len(self) == 1:
            yield self
            return
        firsts = np.searchsorted(self.starts, range(0, self.starts[-1], CHUNK_INSTANCES))
        for first, last in pairwise(np.unique([*firsts, len(self)])):
            starts = self.starts[first : last + 1]
            yield Bags(self.instances[starts[0] : starts[-1]], starts - starts[0])

    def reduce(self, operation: np.ufunc, values: Floats) -> Floats:
        """Reduce (instances, ...) values to (bags, ...)."""
        if values.size < QUICKER_BAG_BY_BAG * (len(self) - 1):
            return operation.reduceat(values, self.starts[:-1], axis=0)
        return np.array([operation.reduce(values[start:stop]) for start, stop in pairwise(self.starts)])

    def means(self, values: Floats) -> Floats:
        sums = self.reduce(np.add, values)
        return (sums.T / self.sizes.astype(sums.dtype)).T

    def spread(self, values: NDArray[Any]) -> NDArray[Any]:
        """Repeat (bags, ...) values for each instance."""
        return values.repeat(self.sizes, axis=0)

    def split(self, values: NDArray[Any]) -> list[NDArray[Any]]:
        return np.split(values, self.starts[1:])[:-1]


@dataclass(frozen=True)
class TrainingSet:
    """Labelled bags. Their order decides every fold and landmark that a seed draws."""

    bags: Bags
    targets: Floats
    """(bags, terms): 0, 1, or NaN where unknown."""
    groups: Indices
    """(bags,): patients, numbered from 0."""
    variation: Floats | None = None
    """(features, features): see `variation_of`."""
    given_rows: Indices | None = None
    """(bags,): where each came in the list that `of` was given."""

    @classmethod
    def of(
        cls,
        bags: Sequence[ArrayLike],
        Y: ArrayLike,
        groups: ArrayLike | None = None,
        changes: Sequence[ArrayLike] = (),
    ) -> "TrainingSet":
        """Check the bags, and order them so that row order, patients' names and rounding change no fit."""
        arrays = checked_bags("fit", bags)
        targets = checked_targets("fit", Y, {"bags": len(arrays)})
        names = np.arange(len(arrays)) if groups is None else groups
        names = Array("bags", kinds=None).checked("fit", "groups", names, {"bags": len(arrays)})
        distinct, group = np.unique(names, return_inverse=True)
        if len(distinct) < 2:
            raise RefusedError(f"training needs at least 2 patients, got {len(distinct)}")
        keys = list(map(_sorting_key, arrays, np.nan_to_num(targets, nan=2)))
        rows_of_group: list[list[int]] = [[] for _ in distinct]
        for row in sorted(range(len(arrays)), key=keys.__getitem__):
            rows_of_group[group[row]].append(row)
        rows_of_group.sort(key=lambda rows: list(zip(*(keys[row] for row in rows), strict=True)))
        order = np.concatenate(rows_of_group)
        numbers = np.arange(len(distinct)).repeat([len(rows) for rows in rows_of_group])
        variation = variation_of(checked_bags("fit", changes, arrays[0].shape[1]))
        return cls(Bags.of([arrays[row] for row in order]), targets[order], numbers, variation, order)

    @property
    def prevalence(self) -> Floats:
        """(terms,): the share of bags with each term, kept off 0 and 1."""
        return (np.nansum(self.targets, axis=0) + 0.5) / ((~np.isnan(self.targets)).sum(axis=0) + 1)


def variation_of(changes: Sequence[Floats]) -> Floats | None:
    """Return the weighted second moment of changes that leave a bag's terms as they are.

    To first order, measuring distance against it is training on many copies with such changes, at the cost of
    none. A change that a bag's instances share counts most, as pooling does not average it away.
    """
    if not changes:
        return None
    bags = Bags.of(changes)
    own = bags.instances.astype(float)
    shared = bags.means(own)
    return OWN_CHANGE / len(own) * (own.T @ own) + SHARED_CHANGE / len(shared) * (shared.T @ shared)


def _sorting_key(bag: Floats, labels: Floats) -> tuple[list[float], int, float]:
    """What is exact, then a continuous summary: rounding can swap only near twins, and moves no other bag."""
    across, down = (2 + np.sin(np.arange(size)) for size in bag.shape[::-1])
    return labels.tolist(), len(bag), float(np.abs(bag @ across) @ down)


def checked_bags(owner: str, bags: Sequence[ArrayLike], features: int | None = None) -> list[Floats]:
    """Return each bag in single precision. All have ``features``, or else as many as the first."""
    require(np.iterable(bags), owner, "bags", "be a list of arrays", type(bags).__name__)
    arrays: list[Floats] = []
    for index, given in enumerate(bags):
        bag = _BAG.checked(owner, f"bag {index}", given, {"features": features} if features else {})
        require(bag.size, owner, f"bag {index}", "not be empty", bag.shape)
        features = bag.shape[1]
        arrays.append(np.ascontiguousarray(bag, np.float32))
    return arrays


def checked_targets(owner: str, Y: ArrayLike, lengths: dict[str, int]) -> Floats:
    targets = Array("bags, terms", nan=True).checked(owner, "Y", Y, lengths).astype(np.float64)
    known = np.unique(targets[~np.isnan(targets)])
    require(set(known) in ({0}, {1}, {0, 1}), owner, "Y", "hold 0 or 1, and NaN where unknown", known[:5])
    return targets
