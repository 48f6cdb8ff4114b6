"""Slow, obvious twins and made-up inputs that the biopsy tests and benchmarks share."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import eigsh

from pathdist_jobs.biopsy.demo import QUICK
from pathdist_storage.tables.table import csv_bytes

SETTINGS = QUICK | {"regions.max_regions": 6}


def adjacency(graph):
    return sparse.csr_array((graph.weights, graph.targets, graph.starts), shape=(len(graph.sizes),) * 2)


def ncut_value(weights, side):
    degrees = weights.sum(axis=1)
    cut = side @ (weights @ ~side)
    return cut / degrees[side].sum() + cut / degrees[~side].sum()


def exact_cut(weights, least):
    """Shi and Malik's cut: the best threshold of the second eigenvector, with both sides made connected."""
    degrees, nodes = weights.sum(axis=1), weights.shape[0]
    scale = sparse.diags_array(degrees**-0.5)
    laplacian = sparse.eye_array(nodes) - scale @ weights @ scale
    values, vectors = eigsh(laplacian.tocsc(), k=2, sigma=-1e-8, v0=np.linspace(1, 2, nodes))
    order = np.argsort(scale @ vectors[:, values.argmax()])
    earlier = sparse.tril(weights[order][:, order]).sum(axis=1)
    cuts, volumes = np.cumsum(degrees[order] - 2 * earlier)[:-1], np.cumsum(degrees[order])[:-1]
    costs = cuts / volumes + cuts / (degrees.sum() - volumes)
    side = np.zeros(nodes, bool)
    side[order[: least + costs[least - 1 : nodes - least].argmin()]] = True
    for _ in range(2):
        inside = np.flatnonzero(side)
        component = csgraph.connected_components(weights[inside][:, inside])[1]
        side[inside[component != np.bincount(component).argmax()]] = False
        side = ~side
    return side


def cut_ratios(thumbnail, settings):
    """Return, for each split that the solver makes, its Ncut and the exact solver's, on the same pixels."""
    from pathdist.biopsy import ncut

    weights = adjacency(ncut.pixel_graph(ncut.smooth_luv(thumbnail), settings.contrast))
    labels, pairs = np.zeros(weights.shape[0], np.uint8), []
    for count in range(1, settings.max_regions):
        # The recursion is greedy, so allowing one more region shows its next split.
        after = ncut.cut_thumbnail(thumbnail, settings.changed({"max_regions": count + 1})).ravel()
        if after.max() < count:
            break
        inside = np.flatnonzero(labels == labels[(after == count).argmax()])
        part, labels = weights[inside][:, inside], after
        pairs.append(
            [
                ncut_value(part, side)
                for side in (after[inside] == count, exact_cut(part, settings.min_pixels))
            ]
        )
    return np.array(pairs)


def planted_bags(count, *, terms=3, features=6, sizes=(3, 9), seed=0, shift=3.0):
    """Return bags, Y, and each bag's (instances, terms) truth. Term t shifts one instance along axis t."""
    rng = np.random.default_rng(seed)
    Y = rng.random((count, terms)) < 0.4
    bags, places = [], []
    for labels in Y:
        bag = rng.normal(size=(rng.integers(*sizes), features)).astype(np.float32)
        place = np.zeros((len(bag), terms), bool)
        place[rng.integers(len(bag), size=terms), range(terms)] = labels
        bag[:, :terms] += shift * place
        bags.append(bag)
        places.append(place)
    return bags, Y.astype(float), places


def write_slide(path, size, pixels_at, *, mpp=0.5, levels=(1, 4), tile=256, compression="jpeg"):
    """Write a pyramid tile by tile. ``pixels_at(top, left, step)`` gives a (tile, tile, 3) array."""
    import tifffile

    with tifffile.TiffWriter(path, bigtiff=True) as file:
        for step in levels:
            shape = (size[0] // step, size[1] // step)
            tiles = (
                pixels_at(top * step, left * step, step)
                for top in range(0, shape[0], tile)
                for left in range(0, shape[1], tile)
            )
            resolution = (
                {"resolution": (1e4 / mpp / step,) * 2, "resolutionunit": "CENTIMETER"} if mpp else {}
            )
            layout = {"shape": (*shape, 3), "dtype": np.uint8, "tile": (tile, tile), "photometric": "rgb"}
            file.write(tiles, compression=compression, subfiletype=int(step > 1), **layout, **resolution)
    return path


def slide_of(path, rgb, **options):
    """Write an image as a slide."""

    def pixels_at(top, left, step):
        return np.ascontiguousarray(rgb[top::step, left::step][:256, :256])

    return write_slide(path, rgb.shape[:2], pixels_at, **options)


def write_manifest(path, columns, rows):
    path.write_bytes(csv_bytes(columns, rows))
    return path
