"""One fused pass from sRGB pixels to the colour and Haar energy of 8 x 8 blocks."""

import numpy as np
from numpy.typing import NDArray

from pathdist._numba import kernel

BLOCK = 8
f32 = np.float32
_LEVELS = np.arange(256) / 255
LINEAR = np.where(_LEVELS > 0.04045, ((_LEVELS + 0.055) / 1.055) ** 2.4, _LEVELS / 12.92).astype(f32)
# Chromaticity (u', v') of the D65 white.
WHITE_U = f32(4 * 0.95047 / (0.95047 + 15 + 3 * 1.08883))
WHITE_V = f32(9 / (0.95047 + 15 + 3 * 1.08883))


@kernel(fastmath=True)
def luv_row(row: NDArray[np.uint8], luv: NDArray[np.float32]) -> None:
    """Write a row of interleaved sRGB bytes into (3, columns) planes of CIE L*u*v*."""
    first, second, third = luv[0], luv[1], luv[2]
    for column in range(len(first)):
        first[column] = LINEAR[row[3 * column]]
        second[column] = LINEAR[row[3 * column + 1]]
        third[column] = LINEAR[row[3 * column + 2]]
    for column in range(len(first)):
        red, green, blue = first[column], second[column], third[column]
        x = f32(0.412453) * red + f32(0.357580) * green + f32(0.180423) * blue
        y = f32(0.212671) * red + f32(0.715160) * green + f32(0.072169) * blue
        z = f32(0.019334) * red + f32(0.119193) * green + f32(0.950227) * blue
        # y^(-1/3) by a bit trick and Newton's steps, which need no division and so vectorise well.
        root = np.int32(f32(1419915500) - f32(f32(y).view(np.int32)) * f32(1 / 3)).view(f32)
        for _ in range(3):
            root *= f32(4 / 3) - f32(1 / 3) * y * root * root * root
        light = f32(116) * y * root * root - f32(16) if y > f32(0.008856) else f32(903.3) * y
        inverse = f32(1) / (x + f32(15) * y + f32(3) * z + f32(1e-12))
        first[column] = light
        second[column] = f32(13) * light * (f32(4) * x * inverse - WHITE_U)
        third[column] = f32(13) * light * (f32(9) * y * inverse - WHITE_V)


@kernel(fastmath=True)
def haar_blocks(rows: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Return (6, block rows, block columns): mean L, u and v, and the RMS of L's three Haar details.

    ``rows`` is (rows, 3 columns), whole blocks only.
    """
    columns = rows.shape[1] // 3
    blocks = np.empty((6, len(rows) // BLOCK, columns // BLOCK), f32)
    upper, lower = np.empty((3, columns), f32), np.empty((3, columns), f32)
    sums = np.empty((6, columns // 2), f32)
    for band in range(blocks.shape[1]):
        sums[:] = 0
        for row in range(band * BLOCK, (band + 1) * BLOCK, 2):
            luv_row(rows[row], upper)
            luv_row(rows[row + 1], lower)
            for channel in range(3):
                top, bottom, total = upper[channel], lower[channel], sums[channel]
                for pair in range(len(total)):
                    total[pair] += top[2 * pair] + top[2 * pair + 1] + bottom[2 * pair] + bottom[2 * pair + 1]
            top, bottom, horizontal, vertical, diagonal = upper[0], lower[0], sums[3], sums[4], sums[5]
            for pair in range(len(diagonal)):
                a, b, c, d = top[2 * pair], top[2 * pair + 1], bottom[2 * pair], bottom[2 * pair + 1]
                horizontal[pair] += f32(0.25) * (a + b - c - d) * (a + b - c - d)
                vertical[pair] += f32(0.25) * (a - b + c - d) * (a - b + c - d)
                diagonal[pair] += f32(0.25) * (a - b - c + d) * (a - b - c + d)
        for channel in range(6):
            total = sums[channel]
            for block in range(blocks.shape[2]):
                pair = 4 * block
                value = total[pair] + total[pair + 1] + total[pair + 2] + total[pair + 3]
                blocks[channel, band, block] = value / f32(64) if channel < 3 else np.sqrt(value / f32(16))
    return blocks
