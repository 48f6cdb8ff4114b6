"""Turn any symmetric distance into coordinates, so that a forest needs no n x n matrix.

The coordinates satisfy rho(i, j) = sum_t sign_t (y_it - y_jt)^2. Negative signs carry what no
Euclidean space can.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pathdist.errors import RefusedError
from pathdist.organs._distances import count_equal
from pathdist.settings import Array, require

Distance = str | Callable[[Any, Any], float]

_IN_SCIPY = {"absolute": "cityblock", "euclidean": "euclidean", "squared": "sqeuclidean"}
_NAMES = (*_IN_SCIPY, "hamming", "dice")
_ROWS_AT_ONCE = 2048
_NEGLIGIBLE_EIGENVALUE = 1e-10


@dataclass(frozen=True)
class Embedding:
    """``coordinates`` is (samples, axes) and ``signs`` (axes,), each +1 or -1."""

    coordinates: NDArray[np.float32]
    signs: NDArray[np.float32]


def embed(
    targets: NDArray, distance: Distance, *, landmarks: int, axes: int | None, rng: np.random.Generator
) -> Embedding:
    """Embed (samples, ...) ``targets`` by classical scaling of their distances to random landmarks.

    It is exact when every sample is a landmark and ``axes`` is None.
    """
    chosen = targets[np.sort(rng.permutation(len(targets))[:landmarks])]
    among = pairwise(chosen, chosen, distance)
    if not np.allclose(among, among.T) or not np.allclose(among.diagonal(), 0, atol=1e-6 * among.max()):
        raise RefusedError("the distance must be symmetric, and zero between a sample and itself")
    means = among.mean(axis=0)
    eigenvalues, vectors = np.linalg.eigh(-0.5 * (among - means - means[:, None] + means.mean()))
    size = np.abs(eigenvalues)
    kept = np.argsort(-size, kind="stable")[:axes]
    kept = kept[size[kept] > _NEGLIGIBLE_EIGENVALUE * size.max()]
    signs = np.sign(eigenvalues[kept])
    projection = -0.5 * vectors[:, kept] * signs / np.sqrt(size[kept])
    runs = (targets[start : start + _ROWS_AT_ONCE] for start in range(0, len(targets), _ROWS_AT_ONCE))
    coordinates = [(pairwise(rows, chosen, distance) - means) @ projection for rows in runs]
    return Embedding(np.concatenate(coordinates, dtype=np.float32), signs.astype(np.float32))


def pairwise(rows: NDArray, others: NDArray, distance: Distance) -> NDArray[np.float64]:
    """Return the (rows, others) distances.

    >>> pairwise(np.array([[1, 1, 0, 2]]), np.array([[1, 0, 0, 2]]), "dice").round(2)
    array([[0.2]])
    """
    if callable(distance):
        values = np.array([[distance(row, other) for other in others] for row in rows], np.float64)
    else:
        require(distance in _NAMES, "fit", "distance", f"be a function or one of {_NAMES}", repr(distance))
        rows = Array("...").checked("fit", "y", rows, {}).reshape(len(rows), -1)
        others = others.reshape(len(others), -1)
        if distance in _IN_SCIPY:
            from scipy.spatial.distance import cdist

            values = cdist(rows, others, _IN_SCIPY[distance])
        else:
            values = _hamming(rows, others) if distance == "hamming" else _dice(rows, others)
    if values.size != len(rows) * len(others) or not np.isfinite(values).all():
        raise RefusedError("the distance between two samples must be one finite number")
    return values.reshape(len(rows), len(others))


def _hamming(rows: NDArray, others: NDArray) -> NDArray[np.float64]:
    return np.float64(rows.shape[1]) - count_equal(np.ascontiguousarray(rows), np.ascontiguousarray(others))


def _dice(rows: NDArray, others: NDArray) -> NDArray[np.float64]:
    """1 - Dice, pooled over the labels other than 0; two empty patches are alike."""
    empty, others_empty = (rows == 0).astype(np.float32), (others == 0).astype(np.float32)
    shared = rows.shape[1] - _hamming(rows, others) - empty @ others_empty.T
    sizes = np.count_nonzero(rows, axis=1)[:, None] + np.count_nonzero(others, axis=1)
    return (sizes - 2 * shared) / np.maximum(sizes, 1)
