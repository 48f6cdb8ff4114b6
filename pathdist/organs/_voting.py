"""Kernels that match a query against its neighbours' windows, and paste the winners' labels."""

import numpy as np
from numpy.typing import NDArray

from pathdist._numba import Bytes, Ints, Singles, kernel

# Keeps the correlation of a flat patch at 0 instead of 0/0.
EPSILON = 1.0


@kernel()
def best_matches(
    image: Bytes, points: Ints, radius: NDArray, neighbours: Ints, patches: tuple, starts: NDArray
) -> tuple[Singles, Ints]:
    """Return each (query, neighbour)'s best zero-mean normalised cross-correlation, and its shift.

    The query is laid out with a window's strides and zeros elsewhere, so that each shift is one long dot
    product, which starts at that shift's flat index in ``starts``. The first of equal shifts wins.
    """
    (channels, depth, rows, columns), (windows, moments) = image.shape, patches
    template = np.zeros(windows.shape[1:], np.int16)
    flat_template, flat_windows = template.reshape(-1), windows.reshape(len(windows), -1)
    length = np.uint64(len(flat_template) - starts.max())
    size = channels * (2 * radius[0] + 1) * (2 * radius[1] + 1) * (2 * radius[2] + 1)
    scores = np.full(neighbours.shape, -np.inf, np.float32)
    chosen = np.zeros(neighbours.shape, np.int32)
    for query in range(len(points)):
        total, squares = np.int64(0), np.int64(0)
        for c in range(channels):
            for i in range(2 * radius[0] + 1):
                z = min(max(points[query, 0] + i - radius[0], 0), depth - 1)
                for j in range(2 * radius[1] + 1):
                    y = min(max(points[query, 1] + j - radius[1], 0), rows - 1)
                    for k in range(2 * radius[2] + 1):
                        x = min(max(points[query, 2] + k - radius[2], 0), columns - 1)
                        value = np.int64(image[c, z, y, x]) - 128
                        template[c, i, j, k] = value
                        total += value
                        squares += value * value
        spread = np.sqrt((size * squares - total * total) / size)
        for rank in range(neighbours.shape[1]):
            patch = neighbours[query, rank]
            if patch < 0:
                break
            window = flat_windows[patch]
            for shift in range(len(starts)):
                start = np.uint64(starts[shift])
                product = np.int32(0)
                for place in range(length):
                    term = np.int32(flat_template[place]) * np.int32(window[start + place])
                    product = np.int32(product + term)
                mean, window_spread = moments[patch, shift, 0], moments[patch, shift, 1]
                score = np.float32((product - total * mean) / (spread * window_spread + EPSILON))
                if score > scores[query, rank]:
                    scores[query, rank], chosen[query, rank] = score, shift
    return scores, chosen


@kernel()
def paste_labels(
    tallies: Ints, corners: NDArray, width: NDArray, patches: Ints, starts: NDArray, truth: tuple
) -> None:
    """Count each voter's organ labels and abstentions in (2, organs, z, y, x) ``tallies``.

    Where a voter has background, it abstains on each organ that its scan had not contoured.
    """
    counts, abstentions, (labels, known) = tallies[0], tallies[1], truth
    _, depth, rows, columns = counts.shape
    for voter in range(len(patches)):
        window, contoured = labels[patches[voter]], known[patches[voter]]
        partial = False
        for label in range(len(contoured)):
            partial |= not contoured[label]
        z, y, x = corners[voter, 0], corners[voter, 1], corners[voter, 2]
        for i in range(max(0, -z), min(width[0], depth - z)):
            for j in range(max(0, -y), min(width[1], rows - y)):
                for k in range(max(0, -x), min(width[2], columns - x)):
                    label = window[starts[voter, 0] + i, starts[voter, 1] + j, starts[voter, 2] + k]
                    if label:
                        counts[label - 1, z + i, y + j, x + k] += 1
                    elif partial:
                        for organ in range(len(counts)):
                            abstentions[organ, z + i, y + j, x + k] += not contoured[organ + 1]
