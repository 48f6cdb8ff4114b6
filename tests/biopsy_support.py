"""Slow, obvious twins and made-up inputs that the biopsy tests and benchmarks share."""

import cv2
import imagecodecs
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


def write_pyramid(path, pixels, *, nested=True, marked=False, ome=None, steps=(1, 4), **options):
    """Write (..., rows, columns[, samples]) without loss. Levels are SubIFDs, or else pages."""
    import tifffile

    options = {"tile": (64, 64), "photometric": "rgb", "compression": "zlib"} | options
    interleaved = pixels.shape[-1] <= 4
    with tifffile.TiffWriter(path, ome=ome is not None) as file:
        file.write(pixels, subifds=len(steps) - 1 if nested else None, metadata=ome, **options)
        for step in steps[1:]:
            level = pixels[..., ::step, ::step, :] if interleaved else pixels[..., ::step, ::step]
            file.write(level, subfiletype=int(nested or marked), metadata=None, **options)
    return path


def write_dicom_slide(
    folder, rgb, *, series="1.2.3", patient="P1", names=("b.dcm", "c.dcm", "a.dcm"), **tags
):
    """Write two levels, the first at 1 micron a pixel, and a label. Return their paths."""
    from pydicom import Dataset, FileMetaDataset, uid

    def item(**values):
        dataset = Dataset()
        dataset.update(values)
        return dataset

    folder.mkdir(parents=True, exist_ok=True)
    for number, (name, step, kind) in enumerate(
        zip(names, (1, 2, 4), ("VOLUME", "VOLUME", "LABEL"), strict=True)
    ):
        level = rgb[::step, ::step]
        rows, columns = (16, 16) if kind == "VOLUME" else level.shape[:2]
        frames = level.reshape(-1, rows, level.shape[1] // columns, columns, 3).swapaxes(1, 2)
        measures = item(PixelMeasuresSequence=[item(PixelSpacing=[step / 1000] * 2)])
        dataset = item(
            SOPClassUID=uid.VLWholeSlideMicroscopyImageStorage,
            SeriesInstanceUID=series,
            PatientID=patient,
            Modality="SM",
            ImageType=["ORIGINAL", "PRIMARY", kind, "NONE"],
            DimensionOrganizationType="TILED_FULL",
            TotalPixelMatrixRows=level.shape[0],
            TotalPixelMatrixColumns=level.shape[1],
            SharedFunctionalGroupsSequence=[measures],
            OpticalPathSequence=[item(ICCProfile=tags.get("ICCProfile", imagecodecs.cms_profile("srgb")))],
        )
        dataset.file_meta = FileMetaDataset()
        dataset.set_pixel_data(frames.reshape(-1, rows, columns, 3), "RGB", 8)
        dataset.update({"SOPInstanceUID": f"{series}.{number}"} | tags)
        dataset.save_as(folder / name, enforce_file_format=True)
    return [folder / name for name in names]


def in_other_colours(rgb, primaries=(0.708, 0.292, 0.17, 0.797, 0.131, 0.046), gamma=1.6):
    """Return the values that show as ``rgb`` in a wider gamut, and its ICC profile."""
    profile = imagecodecs.cms_profile("rgb", whitepoint=(0.3127, 0.329), primaries=primaries, gamma=gamma)
    spaces = {"colorspace": "rgb", "outcolorspace": "rgb"}
    return imagecodecs.cms_transform(rgb.copy(), imagecodecs.cms_profile("srgb"), profile, **spaces), profile


def write_manifest(path, columns, rows):
    path.write_bytes(csv_bytes(columns, rows))
    return path


def _banded(change, share):
    def spoil(rgb):
        band = (np.abs(np.linspace(-0.5, 0.5, rgb.shape[1])) < share / 2)[:, None]
        return np.where(band, change(rgb.astype(float)), rgb).astype(np.uint8)

    return spoil


SPOILT = {
    "blur": lambda rgb: cv2.GaussianBlur(rgb, (0, 0), 4),
    "blue pen": _banded(lambda rgb: rgb * (0.3, 0.45, 0.9), 0.25),
    "green pen": _banded(lambda rgb: 0.3 * rgb + (10, 90, 50), 0.25),
    "black pen": _banded(lambda rgb: 0.05 * rgb, 0.25),
    "fold": _banded(lambda rgb: rgb * np.roll(rgb, 9, axis=1) * np.roll(rgb, -9, axis=0) / 255**2, 0.4),
}
