"""The constrained recursive normalized cut, by a multilevel solver.

Ncut(S, T) = cut/vol(S) + cut/vol(T). Merging nodes sums their weights, volumes and areas, so the Ncut
of a coarse graph's cut is exactly that of the pixels' cut.
"""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from pathdist.biopsy import _ncut_kernels as kernels
from pathdist.biopsy._ncut_kernels import Indices, Links, Values
from pathdist.biopsy.pixels import Picture, as_rgb, preview, resample_labels, shrink_to_area
from pathdist.biopsy.settings import RegionSettings
from pathdist.settings import check_arguments

BLUR_SIGMA = 2.0
WEIGHT_FLOOR = 1e-3
COARSEST_NODES = 32
ATOMS_IN_SMALLEST_REGION = 100
# Each row mixes the eigenvectors v2, v3 and v4 into one order to sweep.
EIGENVECTOR_MIXES = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [1, -1, 0]], float)


class Graph(NamedTuple):
    """A weighted graph in compressed rows. A volume includes the edges inside a merged node."""

    starts: Links
    targets: Links
    weights: Values
    volumes: Values
    sizes: Indices

    def merged(self, parent: Indices) -> "Graph":
        return Graph(*kernels.contract(self, parent))

    def coarser(self) -> tuple["Graph", Indices]:
        parent = kernels.aggregate(self.starts, self.targets, self.weights, self.sizes)
        return self.merged(parent), parent

    def within(self, inside: NDArray[np.bool_]) -> "Graph":
        return self.merged(np.where(inside, inside.cumsum(dtype=np.int32) - 1, -1))


@check_arguments
def normalized_cut(rgb: Picture, settings: RegionSettings | None = None) -> NDArray[np.uint8]:
    """Cut an image into connected regions, by the recursive normalized cut.

    Parameters
    ----------
    rgb : (rows, columns, 3)
        An 8-bit image. One of (rows, columns) is taken as grey.
    settings
        The limits on the regions' number and size. Its ``method`` is ignored.

    Returns
    -------
    (rows, columns)
        The region of each pixel, from 0.

    References
    ----------
    Shi and Malik, "Normalized cuts and image segmentation", IEEE Transactions on Pattern Analysis and
    Machine Intelligence 22(8), 2000.

    Examples
    --------
    >>> rgb = np.full((60, 80, 3), 240, np.uint8)
    >>> rgb[:, 30:] = (150, 60, 140)
    >>> normalized_cut(rgb, RegionSettings(max_regions=2))[30, [20, 40]].tolist()
    [0, 1]
    """
    settings = settings or RegionSettings()
    rgb = as_rgb(rgb)
    thumbnail = shrink_to_area(preview(rgb, settings.thumbnail_pixels), settings.thumbnail_pixels)
    return resample_labels(cut_thumbnail(thumbnail, settings), rgb.shape)


def cut_thumbnail(thumbnail: NDArray[np.uint8], settings: RegionSettings) -> NDArray[np.uint8]:
    """Split the region of highest colour variance again and again, until none can be split."""
    luv = smooth_luv(thumbnail)
    graph, atom_of_pixel = atoms(pixel_graph(luv, settings.contrast), settings.min_pixels)
    colours = luv.reshape(-1, 3)
    powers = [*colours.T, np.einsum("pc,pc->p", colours, colours)]
    moments = np.array([graph.sizes, *(np.bincount(atom_of_pixel, power) for power in powers)])

    def priority(members: NDArray[np.intp]) -> float:
        sums = moments.take(members, axis=1).sum(axis=1)
        means = sums / sums[0]
        return means[4] - means[1:4] @ means[1:4] + 1 if sums[0] >= 2 * settings.min_pixels else 0

    label_of_atom = np.zeros(len(graph.sizes), np.uint8)
    everything = np.arange(len(graph.sizes))
    pending, count = [(priority(everything), everything, graph)], 1
    least = settings.min_pixels if settings.size_rule == "constrain" else 1
    while pending and count < settings.max_regions:
        pending.sort(key=lambda region: region[0])
        variance, members, graph = pending.pop()
        side = bisect(graph, least) if variance else None
        if side is None or min(graph.sizes @ side, graph.sizes @ ~side) < settings.min_pixels:
            continue
        label_of_atom[members[side != side[0]]] = count
        count += 1
        for inside in (side, ~side):
            if variance := priority(members[inside]):
                pending.append((variance, members[inside], graph.within(inside)))
    return label_of_atom[atom_of_pixel].reshape(luv.shape[:2])


def smooth_luv(thumbnail: NDArray[np.uint8]) -> NDArray[np.float32]:
    luv = cv2.cvtColor(thumbnail * np.float32(1 / 255), cv2.COLOR_RGB2Luv)
    return np.asarray(cv2.GaussianBlur(luv, (0, 0), BLUR_SIGMA), np.float32)


def pixel_graph(luv: NDArray[np.float32], contrast: float) -> Graph:
    """Join 4-neighbours by w = exp(-|c_p - c_q|^2 / s) + floor, where s follows the image's contrast."""
    steps = [np.square(np.diff(luv, axis=axis)) @ np.ones(3, np.float32) for axis in (1, 0)]
    mean_step = sum(float(step.sum()) for step in steps) / max(sum(step.size for step in steps), 1)
    scale = max(contrast * mean_step, 1e-6)
    # Capped, because exp is slow where it underflows.
    across, down = (np.exp(-np.minimum(step / scale, 30)).astype(float) + WEIGHT_FLOOR for step in steps)
    volumes = np.zeros(luv.shape[:2])
    volumes[:, 1:] += across
    volumes[:, :-1] += across
    volumes[1:] += down
    volumes[:-1] += down
    return Graph(*kernels.grid_edges(across, down), volumes.ravel(), np.ones(volumes.size, np.int32))


def atoms(graph: Graph, min_pixels: int) -> tuple[Graph, Indices]:
    """Merge pixels into small pieces that no cut divides, and return each pixel's piece.

    Doing the finest and dearest levels once, not for every split, is most of the solver's speed.
    """
    atom_of_pixel = np.arange(len(graph.sizes), dtype=np.int32)
    while True:
        # One more level about triples the pieces' area.
        area = 3 * len(atom_of_pixel) / len(graph.sizes)
        if area * ATOMS_IN_SMALLEST_REGION > min_pixels or len(graph.sizes) <= COARSEST_NODES:
            return graph, atom_of_pixel
        graph, parent = graph.coarser()
        atom_of_pixel = parent.take(atom_of_pixel)


def bisect(graph: Graph, least: int) -> NDArray[np.bool_] | None:
    """Return a low-Ncut split of a connected graph into connected sides of ``least`` pixels or more."""
    finer = []
    while len(graph.sizes) > COARSEST_NODES:
        coarse, parent = graph.coarser()
        if len(coarse.sizes) < 4:
            break
        finer.append((graph, parent))
        graph = coarse
    sides = kernels.sweep(graph, _spectral_orders(graph), least)
    costs = kernels.refine(graph, sides, least)
    for graph, parent in reversed(finer):
        # Equal costs are the same cut, reached twice.
        distinct = {round(cost, 10): row for row, cost in enumerate(costs.tolist())}
        keep = 5 if len(parent) <= 300 else 2 if len(parent) <= 1500 else 1
        sides = sides[[distinct[cost] for cost in sorted(distinct)[:keep]]].take(parent, axis=1)
        costs = kernels.refine(graph, sides, least)
    return sides[costs.argmin()].astype(bool) if costs.min() <= 2 else None


def _spectral_orders(graph: Graph) -> NDArray[np.intp]:
    """Order the nodes by the low eigenvectors of (D - W) v = lambda D v."""
    nodes = len(graph.sizes)
    laplacian = np.zeros((nodes, nodes))
    laplacian[np.arange(nodes).repeat(graph.starts[1:] - graph.starts[:-1]), graph.targets] = -graph.weights
    laplacian.flat[:: nodes + 1] = -laplacian.sum(axis=1)
    scale = graph.volumes[:, None] ** -0.5
    vectors = scale * np.linalg.eigh(scale * laplacian * scale.T)[1][:, 1:4]
    return (EIGENVECTOR_MIXES[:, : vectors.shape[1]] @ vectors.T).argsort(axis=1, kind="stable")
