"""Boosted trees: grown by LightGBM, kept as arrays, and applied without it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pathdist.classifiers._trees import sum_leaves
from pathdist.errors import RefusedError


@dataclass(frozen=True)
class BoostedTrees:
    """Binary trees whose leaves add up to a logit. The arrays run over the nodes of all trees."""

    features: int
    roots: NDArray[np.int32]
    column: NDArray[np.int32]
    """The feature that a node tests, or -1 at a leaf."""
    value: NDArray[np.float64]
    """A leaf's logit, or a test's threshold: rows at or below it go on to the next node."""
    above: NDArray[np.int32]
    """The node that the other rows go to."""

    def __post_init__(self) -> None:
        # The kernel checks no index, and these may come from a model file.
        count, tests = len(self.column), np.flatnonzero(self.column >= 0)
        if not (
            len(self.value) == len(self.above) == count
            and ((self.roots >= 0) & (self.roots < count)).all()
            and (self.column < self.features).all()
            and ((self.above[tests] > tests) & (self.above[tests] < count)).all()
        ):
            raise RefusedError("these arrays do not describe trees")

    def logits(self, rows: ArrayLike) -> NDArray[np.float64]:
        """Return (rows,) log odds for finite (rows, features), which are best in Fortran's order."""
        rows = np.asfortranarray(rows, np.float32)
        if rows.shape[1:] != (self.features,):
            raise RefusedError(f"expected rows of {self.features} features, got an array of {rows.shape}")
        # LightGBM's own predict takes 1.5 times as long, after 1.4 s of import on every worker.
        return sum_leaves(rows.T, self.roots, self.column, self.value, self.above)


def boost_trees(
    rows: ArrayLike, labels: ArrayLike, *, rounds: int, seed: int, weights: Any = None, **options: Any
) -> BoostedTrees:
    """Fit finite (rows, features) to labels in {0, 1}, on one thread. ``options`` are LightGBM's."""
    import lightgbm

    rows = np.asarray(rows, np.float32)
    fixed = {"objective": "binary", "use_missing": False, "num_threads": 1, "verbosity": -1}
    options = {"deterministic": True, "force_col_wise": True, **options, **fixed, "seed": seed}
    data = lightgbm.Dataset(rows, np.asarray(labels, np.float32), weight=weights)
    column: list[int] = []
    value: list[float] = []
    above: list[int] = []

    def append(node: dict[str, Any]) -> int:
        index = len(column)
        column.append(node.get("split_feature", -1))
        value.append(node["threshold"] if "threshold" in node else node["leaf_value"])
        above.append(-1)
        if "threshold" in node:
            append(node["left_child"])
            above[index] = append(node["right_child"])
        return index

    trees = lightgbm.train(options, data, rounds).dump_model()["tree_info"]
    roots = np.array([append(tree["tree_structure"]) for tree in trees], np.int32)
    return BoostedTrees(rows.shape[1], roots, np.array(column, "i4"), np.array(value), np.array(above, "i4"))
