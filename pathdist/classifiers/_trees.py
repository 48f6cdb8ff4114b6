import numpy as np
from numpy.typing import NDArray

from pathdist._numba import kernel


@kernel(boundscheck=True)  # the arrays may come from a model file
def sum_leaves(rows: NDArray, roots: NDArray, column: NDArray, value: NDArray, above: NDArray) -> NDArray:
    total = np.zeros(len(rows))
    for row in range(len(rows)):
        for node in roots:
            while column[node] >= 0:
                node = node + 1 if rows[row, column[node]] <= value[node] else above[node]
            total[row] += value[node]
    return total
