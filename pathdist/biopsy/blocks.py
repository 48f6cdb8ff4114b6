"""The paper's 9 region features: colour and wavelet energy of 8 x 8 blocks, and shape."""

import numpy as np
from numpy.typing import NDArray

from pathdist.biopsy._block_kernels import BLOCK, haar_blocks, luv_row
from pathdist.biopsy.pixels import region_cells


def block_map(rgb: NDArray[np.uint8], wavelet: str = "haar") -> NDArray[np.float32]:
    """Return (6, rows / 8, columns / 8): each block's mean L, u and v, and the RMS of L's detail bands.

    The bands are the horizontal, vertical and diagonal ones of a one-level transform of the block.
    """
    padding = [(0, -rgb.shape[0] % BLOCK), (0, -rgb.shape[1] % BLOCK), (0, 0)]
    if any(after for _, after in padding):
        rgb = np.pad(rgb, padding, mode="symmetric")
    blocks = haar_blocks(rgb.reshape(len(rgb), -1))
    if wavelet != "haar":
        blocks[3:] = _detail_rms(rgb, wavelet)
    return blocks


def paper_features(blocks: NDArray[np.float32], label_map: NDArray[np.uint8]) -> NDArray[np.float64]:
    """Return (regions, 9): the means of the block map, and the normalised inertia of orders 1 to 3."""
    cells, starts = region_cells(label_map, blocks.shape[1:])
    area = np.diff(starts)
    squares = np.zeros(len(cells))
    for position in np.divmod(cells.astype(np.uint32), blocks.shape[2]):
        squares += (position - (np.add.reduceat(position, starts[:-1], dtype=float) / area).repeat(area)) ** 2
    radius = np.sqrt(squares)
    inertia = [
        # The last two factors make a disc's inertia 1.
        np.add.reduceat(power, starts[:-1]) / area ** (1 + order / 2) * (order / 2 + 1) * np.pi ** (order / 2)
        for order, power in enumerate([radius, squares, radius * squares], 1)
    ]
    means = np.add.reduceat(blocks.reshape(6, -1).take(cells, axis=1), starts[:-1], axis=1) / area
    return np.column_stack([*means, *inertia])


def _detail_rms(rgb: NDArray[np.uint8], wavelet: str) -> NDArray[np.float32]:
    import pywt

    luv = np.empty((3, rgb.size // 3), np.float32)
    luv_row(rgb.ravel(), luv)
    light = luv[0].reshape(len(rgb) // BLOCK, BLOCK, -1, BLOCK)
    _, bands = pywt.dwt2(light, wavelet, mode="periodization", axes=(1, 3))
    return np.sqrt(np.square(bands).mean(axis=(2, 4)))
