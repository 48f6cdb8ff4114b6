"""Counting kernel behind the Hamming and Dice distances."""

import numpy as np
from numpy.typing import NDArray

from pathdist._numba import kernel


@kernel()
def count_equal(rows: NDArray, others: NDArray) -> NDArray[np.int32]:
    """Return (rows, others): the places at which the two are equal."""
    counts = np.empty((len(rows), len(others)), np.int32)
    for i in range(len(rows)):
        row = rows[i]
        for j in range(len(others)):
            other = others[j]
            equal = np.int32(0)
            for place in range(len(row)):
                equal = np.int32(equal + (row[place] == other[place]))
            counts[i, j] = equal
    return counts
