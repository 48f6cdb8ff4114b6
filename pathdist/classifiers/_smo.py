import numpy as np
from numpy.typing import NDArray

from pathdist._numba import kernel


@kernel()
def minimise(
    cache: NDArray, slots: NDArray, rows: NDArray, signed: NDArray, slack: NDArray, bounds: tuple, tol: float
) -> None:
    """Run SMO on some rows, in place, choosing pairs by second-order gain (Fan, Chen and Lin 2005).

    The arrays run over those rows; ``cache[slots[i], rows[j]]`` is the kernel. ``signed`` is label times
    alpha, within the (low, high) ``bounds``, and ``slack`` is the label minus the kernel sum.
    """
    count, (low, high) = len(rows), bounds
    gram, filled = np.empty((count, count), np.float32), np.zeros(count, np.bool_)
    diagonal = np.empty(count)
    for k in range(count):
        diagonal[k] = cache[slots[k], rows[k]]
    for _ in range(1000 * count):
        i, top = 0, -np.inf
        for k in range(count):
            if slack[k] > top and signed[k] < high[k]:
                i, top = k, slack[k]
        _fill(gram, filled, cache, slots, rows, i)
        j, best, bottom = -1, 0.0, np.inf
        for k in range(count):
            if signed[k] > low[k] and slack[k] < top:
                bottom = min(bottom, slack[k])
                gain = (top - slack[k]) ** 2 / max(diagonal[i] + diagonal[k] - 2 * gram[i, k], 1e-12)
                if gain > best:
                    j, best = k, gain
        if top - bottom < tol:
            return
        _fill(gram, filled, cache, slots, rows, j)
        up, down = high[i] - signed[i], signed[j] - low[j]
        step = min((top - slack[j]) / max(diagonal[i] + diagonal[j] - 2 * gram[i, j], 1e-12), up, down)
        signed[i] = high[i] if step == up else signed[i] + step
        signed[j] = low[j] if step == down else signed[j] - step
        for k in range(count):
            slack[k] -= step * (np.float64(gram[i, k]) - gram[j, k])


@kernel()
def _fill(gram: NDArray, filled: NDArray, cache: NDArray, slots: NDArray, rows: NDArray, i: int) -> None:
    if not filled[i]:
        filled[i] = True
        for k in range(len(rows)):
            gram[i, k] = cache[slots[i], rows[k]]


@kernel(fastmath=True)
def subtract_rows(slack: NDArray, cache: NDArray, slots: NDArray, changes: NDArray) -> None:
    """slack -= changes @ cache[slots], summed in float64."""
    for i in range(len(slots)):
        row, change = cache[slots[i]], changes[i]
        if change != 0:
            for k in range(len(slack)):
                slack[k] -= change * row[k]
