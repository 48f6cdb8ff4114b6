import numpy as np
from numpy.typing import NDArray

from pathdist._numba import kernel


@kernel()
def sum_leaves(columns: NDArray, roots: NDArray, column: NDArray, value: NDArray, above: NDArray) -> NDArray:
    """Return each row's logit, from (features, rows).

    All rows take one step at a time, without a branch, so that the processor overlaps their reads.
    """
    count = columns.shape[1]
    total, nodes, active = np.zeros(count), np.empty(count, np.uint32), np.empty(count, np.uint32)
    for root in roots:
        for place in range(count):
            nodes[place], active[place] = root, place
        waiting = count if column[root] >= 0 else 0
        while waiting:
            kept = 0
            for turn in range(waiting):
                row, node = active[turn], nodes[active[turn]]
                higher = columns[np.uint32(column[node]), row] > value[node]
                nodes[row] = node + 1 + higher * (above[node] - node - 1)
                active[np.uint32(kept)] = row
                kept += column[nodes[row]] >= 0
            waiting = kept
        for place in range(count):
            total[place] += value[nodes[place]]
    return total
