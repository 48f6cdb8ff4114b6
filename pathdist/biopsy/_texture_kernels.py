"""Kernels of the stain and texture features. Points come sorted by region, as ``starts`` divides them."""

import numpy as np
from numpy.typing import NDArray

from pathdist._numba import kernel

Singles = NDArray[np.float32]
Indices = NDArray[np.intp]
f32 = np.float32

# The offset keeps the noise of the darkest levels from being magnified.
DENSITY = -np.log((np.arange(256) + 8) / 263).astype(f32)
# Ruifrok and Johnston's haematoxylin, eosin and DAB, which stands in for melanin and other pigment.
_STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]])
UNMIX = np.linalg.inv(_STAINS / np.linalg.norm(_STAINS, axis=1, keepdims=True)).astype(f32)
BATCH = 512  # points whose working rows stay in the first-level cache


@kernel(fastmath=True)
def stain_patches(rgb: NDArray[np.uint8], rows: Indices, columns: Indices, side: int) -> Singles:
    """Return (3 stains, side * side, points): the stains in the square round each point, row by row."""
    patches = np.empty((3, side * side, len(rows)), f32)
    flat, height, width = rgb.reshape(-1), rgb.shape[0], rgb.shape[1]
    offsets = np.empty(BATCH, np.uint64)
    for begin in range(0, len(rows), BATCH):
        some_rows, some_columns = rows[begin : begin + BATCH], columns[begin : begin + BATCH]
        for place in range(side * side):
            down, right = place // side - side // 2, place % side - side // 2
            first = patches[0, place, begin : begin + BATCH]
            second = patches[1, place, begin : begin + BATCH]
            third = patches[2, place, begin : begin + BATCH]
            for point in range(len(first)):
                row = min(max(some_rows[point] + down, 0), height - 1)
                offsets[point] = 3 * (row * width + min(max(some_columns[point] + right, 0), width - 1))
            for point in range(len(first)):
                first[point] = DENSITY[flat[offsets[point]]]
                second[point] = DENSITY[flat[offsets[point] + np.uint64(1)]]
                third[point] = DENSITY[flat[offsets[point] + np.uint64(2)]]
            for point in range(len(first)):
                red, green, blue = first[point], second[point], third[point]
                first[point] = UNMIX[0, 0] * red + UNMIX[1, 0] * green + UNMIX[2, 0] * blue
                second[point] = UNMIX[0, 1] * red + UNMIX[1, 1] * green + UNMIX[2, 1] * blue
                third[point] = UNMIX[0, 2] * red + UNMIX[1, 2] * green + UNMIX[2, 2] * blue
    return patches


@kernel(fastmath=True)
def invariants(jets: Singles) -> None:
    """Overwrite rows 1 to 4 of (value, x, y, xx, yy, xy) derivatives with what rotation leaves unchanged.

    They are the slope, the Laplacian, the gap between the Hessian's eigenvalues, and the second
    derivative along the contour.
    """
    first, second, third, fourth, fifth = jets[1], jets[2], jets[3], jets[4], jets[5]
    for point in range(len(first)):
        x, y, xx, yy, xy = first[point], second[point], third[point], fourth[point], fifth[point]
        first[point] = np.sqrt(x * x + y * y)
        second[point] = xx + yy
        third[point] = np.sqrt((xx - yy) * (xx - yy) + f32(4) * xy * xy)
        fourth[point] = (x * x * yy + y * y * xx - f32(2) * x * y * xy) / (x * x + y * y + f32(1e-6))


@kernel(fastmath=True)
def moments(channels: Singles, starts: Indices) -> tuple[Singles, Singles]:
    """Return each region's means and covariance matrix of (channels, points), which it centres in place."""
    count = len(channels)
    means = np.empty((len(starts) - 1, count), f32)
    covariances = np.empty((len(starts) - 1, count, count), f32)
    for region in range(len(means)):
        for channel in range(count):
            values, total = channels[channel, starts[region] : starts[region + 1]], 0.0
            for point in range(len(values)):
                total += values[point]
            mean = means[region, channel] = f32(total / len(values))
            for point in range(len(values)):
                values[point] -= mean
            for other in range(channel + 1):
                others, product = channels[other, starts[region] : starts[region + 1]], f32(0)
                for point in range(len(values)):
                    product += values[point] * others[point]
                covariance = product / len(values)
                covariances[region, channel, other] = covariances[region, other, channel] = covariance
    return means, covariances


@kernel(fastmath=True)
def minkowski(patches: Singles, thresholds: Singles, starts: Indices) -> Singles:
    """Return (regions, thresholds, 3): area, perimeter and Euler number a pixel of what lies above each.

    ``patches`` is (9, points). Each pixel counts its share of the 4-connected vertices, edges and faces.
    """
    measures = np.empty((len(starts) - 1, len(thresholds), 3), f32)
    for region in range(len(measures)):
        begin, end = starts[region], starts[region + 1]
        nw, n, ne = patches[0, begin:end], patches[1, begin:end], patches[2, begin:end]
        w, centre, e = patches[3, begin:end], patches[4, begin:end], patches[5, begin:end]
        sw, s, se = patches[6, begin:end], patches[7, begin:end], patches[8, begin:end]
        for index in range(len(thresholds)):
            level, vertices, edges, faces = thresholds[index], f32(0), f32(0), f32(0)
            for at in range(len(centre)):
                inside = f32(centre[at] > level)
                up, down = f32(n[at] > level), f32(s[at] > level)
                left, right = f32(w[at] > level), f32(e[at] > level)
                vertices += inside
                edges += inside * (up + down + left + right)
                above = up * (left * f32(nw[at] > level) + right * f32(ne[at] > level))
                below = down * (left * f32(sw[at] > level) + right * f32(se[at] > level))
                faces += inside * (above + below)
            measures[region, index, 0] = vertices / len(centre)
            measures[region, index, 1] = (4 * vertices - edges) / len(centre)
            measures[region, index, 2] = (vertices - edges / 2 + faces / 4) / len(centre)
    return measures
