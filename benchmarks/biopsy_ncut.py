"""The multilevel normalized cut beside the exact eigensolver, split by split on the same pixels."""

import numpy as np
from scipy import ndimage

from benchmarks.common import arguments, print_table
from pathdist.biopsy import RegionSettings, normalized_cut
from pathdist.biopsy.pixels import shrink_to_area
from pathdist_storage.readers.pictures import decode_rgb
from tests.biopsy_support import cut_ratios


def main():
    options, settings, rows = arguments(__doc__, needs_data=True, images=6), RegionSettings(), []
    for name in ("skin", "ebhi", "consep"):
        paths = sorted((options.data / "biopsy" / name / "images").iterdir())
        pairs, areas, pieces = [], [], []
        for path in paths[:: max(len(paths) // options.images, 1)][: options.images]:
            thumbnail = shrink_to_area(decode_rgb(path.read_bytes()), settings.thumbnail_pixels)
            labels = normalized_cut(thumbnail)
            pairs.append(cut_ratios(thumbnail, settings))
            areas += np.bincount(labels.ravel()).tolist()
            pieces += [ndimage.label(labels == region)[1] for region in np.unique(labels)]
        ours, exact = np.vstack(pairs).T
        ratios = ours / exact
        means = np.exp(np.log(ratios).mean()), ratios.mean(), ours.mean() / exact.mean()
        regions = len(areas) / len(pairs), min(areas), max(pieces)
        rows.append([name, len(ratios), *means, f"{np.mean(ratios <= 1.02):.0%}", ratios.max(), *regions])
    ratios = ["geometric mean ratio", "mean ratio", "ratio of means", "within 2%", "worst"]
    print_table(["set", "splits", *ratios, "regions", "least pixels", "most pieces"], rows)


if __name__ == "__main__":
    main()
