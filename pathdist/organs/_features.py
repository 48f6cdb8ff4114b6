"""Kernels that smooth channels, and read features from a stack of them.

A probe is 8 integers: a channel and a (z, y, x) offset, then the same for a second value to subtract,
whose channel is -1 if there is none. Beyond the stack's edge, the edge continues.
"""

import numpy as np
from numpy.typing import NDArray

from pathdist._numba import Ints, Shorts, kernel


@kernel()
def _place(shape: tuple[int, ...], channel: int, z: int, y: int, x: int) -> np.uint64:
    _, depth, rows, columns = shape
    z, y, x = min(max(z, 0), depth - 1), min(max(y, 0), rows - 1), min(max(x, 0), columns - 1)
    return np.uint64(((max(channel, 0) * depth + z) * rows + y) * columns + x)


@kernel()
def read_probes(stack: Shorts, probes: Ints, points: Ints) -> Shorts:
    """Return the (probes, points) features."""
    flat, shape = stack.reshape(-1), stack.shape
    values = np.empty((len(probes), len(points)), np.int16)
    for p in range(len(probes)):
        a, az, ay, ax = probes[p, 0], probes[p, 1], probes[p, 2], probes[p, 3]
        b, bz, by, bx = probes[p, 4], probes[p, 5], probes[p, 6], probes[p, 7]
        for i in range(len(points)):
            z, y, x = points[i, 0], points[i, 1], points[i, 2]
            value = flat[_place(shape, a, z + az, y + ay, x + ax)]
            if b >= 0:
                value -= flat[_place(shape, b, z + bz, y + by, x + bx)]
            values[p, i] = value
    return values


@kernel()
def descend_probing(
    stack: Shorts, probes: Ints, points: Ints, roots: Ints, splits: Ints, thresholds: NDArray[np.float32]
) -> Ints:
    """Return the (points, trees) leaves, reading only the features on the way to them.

    All points take one step at a time, so that the processor overlaps their reads.
    """
    flat, shape = stack.reshape(-1), stack.shape
    leaves = np.empty((len(points), len(roots)), np.int32)
    nodes, active = np.empty(len(points), np.uint32), np.empty(len(points), np.uint32)
    for tree in range(len(roots)):
        for point in range(len(points)):
            nodes[point], active[point] = roots[tree], point
        waiting = len(points) if splits[roots[tree], 0] >= 0 else 0
        while waiting:
            kept = 0
            for turn in range(waiting):
                i = active[turn]
                z, y, x, node = points[i, 0], points[i, 1], points[i, 2], nodes[i]
                p = np.uint32(splits[node, 0])
                a = flat[_place(shape, probes[p, 0], z + probes[p, 1], y + probes[p, 2], x + probes[p, 3])]
                b = flat[_place(shape, probes[p, 4], z + probes[p, 5], y + probes[p, 6], x + probes[p, 7])]
                nodes[i] = splits[node, 1] + (a - b * (probes[p, 4] >= 0) > thresholds[node])
                active[kept] = i
                kept += splits[nodes[i], 0] >= 0
            waiting = kept
        for point in range(len(points)):
            leaves[point, tree] = nodes[point]
    return leaves


@kernel()
def _blend(before: Shorts, at: Shorts, after: Shorts, out: NDArray) -> None:
    for i in range(len(out)):
        out[i] = np.int16(before[i] + at[i] + at[i] + after[i] + 2) >> 2


@kernel()
def smooth(values: Shorts, step: int) -> Shorts:
    """Average each voxel with those ``step`` away, 1:2:1 along z, then y, then x. Edges continue."""
    depth, rows, columns = values.shape
    out, plane = np.empty(values.shape, np.int16), np.empty((rows, columns), np.int16)
    line = np.empty(columns + 2 * step, np.int16)
    middle, right = line[step : step + columns], line[2 * step :]
    for z in range(depth):
        below, above = max(z - step, 0), min(z + step, depth - 1)
        for y in range(rows):
            _blend(values[below, y], values[z, y], values[above, y], plane[y])
        for y in range(rows):
            _blend(plane[max(y - step, 0)], plane[y], plane[min(y + step, rows - 1)], middle)
            for x in range(step):
                line[x], line[step + columns + x] = middle[0], middle[columns - 1]
            _blend(line, middle, right, out[z, y])
    return out
