"""Kernels that grow a tree and rank the training samples that share a query's leaves."""

import numpy as np
from numpy.typing import NDArray

from pathdist._numba import Bytes, Ints, Singles, kernel

# A leaf of background can hold thousands of samples; its first ones, in random order, stand for it.
MEMBERS_COUNTED = 64
# Gains this far below the mean distance are rounding noise.
NEGLIGIBLE_GAIN = 1e-9


@kernel()
def count_edges_below(values: NDArray, edges: NDArray) -> Bytes:
    """Return the bin of each of (features, samples) ``values``, given (features, bins - 1) ``edges``."""
    bins = np.zeros(values.shape, np.uint8)
    for feature in range(len(values)):
        row, out = values[feature], bins[feature]
        for edge in edges[feature]:
            for sample in range(len(row)):
                out[sample] += row[sample] > edge
    return bins


@kernel(fastmath=True)
def best_cut(
    bins: Bytes, centred: Singles, signs: Singles, leaf: int, sums: Singles, counts: Ints
) -> tuple[float, int]:
    """Return the largest gain G = 2 sum_t sign_t sL_t^2 / (nL nR) and the last bin that it sends left.

    ``sums`` (bins + 1, axes) and ``counts`` (bins,) are zeroed scratch, and are left so.
    """
    samples, axes, running = len(bins), len(signs), len(counts)
    for sample in range(samples):
        slot = bins[sample]
        counts[slot] += 1
        for axis in range(axes):
            sums[slot, axis] += centred[sample, axis]
    best, cut, left = 0.0, -1, 0
    for last in range(len(counts)):
        if counts[last] == 0:
            continue
        left += counts[last]
        counts[last] = 0
        square = np.float32(0)
        for axis in range(axes):
            total = sums[running, axis] + sums[last, axis]
            sums[running, axis] = total
            sums[last, axis] = 0
            square += signs[axis] * total * total
        if leaf <= left <= samples - leaf and 2 * square > best * left * (samples - left):
            best, cut = 2 * square / (left * (samples - left)), last
    for axis in range(axes):
        sums[running, axis] = 0
    return best, cut


@kernel()
def grow(
    bins: Bytes, embedding: tuple, allowed: Ints, members: Ints, limits: tuple, scratch: tuple, seed: int
) -> Ints:
    """Return (nodes, 6): feature, last bin sent left, left child, start and stop in ``members``, depth.

    A leaf's feature is -1. ``members`` is reordered so that each node's are adjacent. ``scratch`` is that
    of `best_cut`.
    """
    (coordinates, signs), (candidates, depth, leaf), (sums, counts) = embedding, limits, scratch
    np.random.seed(seed)  # noqa: NPY002 (numba's own stream, private to this thread)
    axes = len(signs)
    nodes = np.empty((2 * (len(members) // leaf) + 1, 6), np.int32)
    nodes[0, 3], nodes[0, 4], nodes[0, 5] = 0, len(members), 0
    centred, mean = np.empty((len(members), axes), np.float32), np.empty(axes)
    gathered, right = np.empty(len(members), np.uint8), np.empty(len(members), np.int32)
    noise, used = 0.0, 1
    for node in range(len(nodes)):
        if node == used:
            break
        nodes[node, 0] = nodes[node, 1] = nodes[node, 2] = -1
        rows = members[nodes[node, 3] : nodes[node, 4]]
        if len(rows) < 2 * leaf or nodes[node, 5] == depth:
            continue
        spread = _centre(coordinates, rows, mean, centred)
        if node == 0:
            noise = NEGLIGIBLE_GAIN * spread
        if spread <= noise:
            continue
        best, feature, cut = noise, -1, -1
        for tried in range(min(candidates, len(allowed))):
            drawn = tried + int(np.random.random() * (len(allowed) - tried))  # noqa: NPY002
            allowed[tried], allowed[drawn] = allowed[drawn], allowed[tried]
            column = bins[allowed[tried]]
            for i in range(len(rows)):
                gathered[i] = column[np.uint32(rows[i])]
            gain, last = best_cut(gathered[: len(rows)], centred, signs, leaf, sums, counts)
            if gain > best:
                best, feature, cut = gain, allowed[tried], last
        if feature < 0:
            continue
        sent_left, sent_right, next_bin = 0, 0, len(counts)
        for row in rows:
            if bins[feature, row] <= cut:
                rows[sent_left] = row
                sent_left += 1
            else:
                right[sent_right] = row
                sent_right += 1
                next_bin = min(next_bin, bins[feature, row])
        for i in range(sent_right):
            rows[sent_left + i] = right[i]
        nodes[node, 0], nodes[node, 1], nodes[node, 2] = feature, (cut + next_bin - 1) // 2, used
        middle = nodes[node, 3] + sent_left
        nodes[used, 3], nodes[used, 4] = nodes[node, 3], middle
        nodes[used + 1, 3], nodes[used + 1, 4] = middle, nodes[node, 4]
        nodes[used, 5] = nodes[used + 1, 5] = nodes[node, 5] + 1
        used += 2
    return nodes[:used]


@kernel(fastmath=True)
def _centre(coordinates: Singles, rows: Ints, mean: NDArray, centred: Singles) -> float:
    """Write the rows less their mean to ``centred``, and return their mean square length."""
    for axis in range(len(mean)):
        mean[axis] = 0
    for row in rows:
        for axis in range(len(mean)):
            mean[axis] += coordinates[row, axis]
    for axis in range(len(mean)):
        mean[axis] /= len(rows)
    spread = 0.0
    for i in range(len(rows)):
        for axis in range(len(mean)):
            offset = coordinates[rows[i], axis] - mean[axis]
            centred[i, axis] = offset
            spread += offset * offset
    return spread / len(rows)


@kernel()
def rank_neighbours(
    leaves: Ints, spans: Ints, members: Ints, scores: NDArray[np.float64], found: Ints, shared: Ints
) -> None:
    """Write each query's best samples to ``found``, and the leaves that they share to ``shared``.

    Among samples that share equally many, those in smaller leaves come first. ``scores`` is zeroed scratch.
    """
    wanted = found.shape[1]
    counted = max(MEMBERS_COUNTED, wanted)
    top = np.empty(wanted)
    touched = np.empty(leaves.shape[1] * counted, np.int32)
    for query in range(len(leaves)):
        seen = 0
        for leaf in leaves[query]:
            start, stop = spans[leaf, 0], spans[leaf, 1]
            weight = 1 + 1 / ((leaves.shape[1] + 1) * (stop - start))
            for place in range(start, min(stop, start + counted)):
                sample = members[place]
                touched[seen] = sample
                seen += scores[sample] == 0
                scores[sample] += weight
        for place in range(wanted):
            top[place] = 0
        for i in range(seen):
            sample = touched[i]
            score, scores[sample] = scores[sample], 0
            if score <= top[wanted - 1]:
                continue
            place = wanted - 1
            while place > 0 and top[place - 1] < score:
                top[place], found[query, place] = top[place - 1], found[query, place - 1]
                place -= 1
            top[place], found[query, place] = score, sample
        for place in range(wanted):
            shared[query, place] = int(top[place])


@kernel()
def descend(rows: NDArray, roots: Ints, splits: Ints, thresholds: Singles) -> Ints:
    """Return the (rows, trees) leaves that (rows, features) reach."""
    leaves = np.empty((len(rows), len(roots)), np.int32)
    for tree in range(len(roots)):
        for row in range(len(rows)):
            node = roots[tree]
            while splits[node, 0] >= 0:
                node = splits[node, 1] + (rows[row, splits[node, 0]] > thresholds[node])
            leaves[row, tree] = node
    return leaves
