"""A weighted sum of kernel bases: what every SVM, RVM and ARVM predicts with."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]

RBF = 0
_VALUES_AT_ONCE = 2**18


@dataclass(frozen=True)
class KernelExpansion:
    """f(x) = bias + sum of weight * basis(x).

    A basis is (gamma centre.x + 1)^degree, or exp(-gamma |x - centre|^2) where the degree is ``RBF``.
    """

    centres: Floats
    """(bases, features); the arrays below are (bases,)."""
    degrees: NDArray[np.int64]
    gammas: Floats
    weights: Floats
    bias: float

    def __call__(self, rows: ArrayLike) -> Floats:
        """Return (rows,) values for (rows, features)."""
        rows = np.asarray(rows)
        values = np.full(len(rows), self.bias)
        step = max(_VALUES_AT_ONCE // max(len(self.weights), 1), 256)
        for start in range(0, len(rows), step):
            block = rows[start : start + step].astype(np.float64, copy=False)
            for degree in np.unique(self.degrees):
                same = self.degrees == degree
                columns = kernel_matrix(block, self.centres[same], degree, self.gammas[same])
                values[start : start + step] += columns @ self.weights[same]
        return values


def degree_of(kernel: str) -> int:
    return RBF if kernel == "rbf" else int(kernel.removeprefix("poly"))


def squared_norms(rows: NDArray) -> NDArray:
    return np.einsum("ij,ij->i", rows, rows)


def kernel_matrix(rows: NDArray, centres: NDArray, degree: int, gamma: float | NDArray) -> NDArray:
    """Return (rows, centres) values of one kind of basis."""
    norms = squared_norms(rows)[:, None] + squared_norms(centres) if degree == RBF else 0.0
    return from_products(rows @ centres.T, norms, degree, gamma)


def from_products(products: NDArray, norms: NDArray | float, degree: int, gamma: float | NDArray) -> NDArray:
    """Overwrite the products centre.x with the basis. Only an RBF reads ``norms``, |x|^2 + |centre|^2."""
    if degree == RBF:
        products *= 2
        products -= norms
        products *= gamma
        return np.exp(np.minimum(products, 0, out=products), out=products)
    products *= gamma
    products += 1
    if degree == 3:
        products *= products * products
    for _ in range({2: 1, 4: 2}.get(int(degree), 0)):
        products *= products
    return products
