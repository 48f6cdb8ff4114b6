"""Annotating 2048 x 1536 JPEGs through the command line on one worker, beside the stock-library pipeline.

Start-up is left out by taking the difference between a short run and a long one.
"""

import imagecodecs
import numpy as np
import pywt
from PIL import Image
from skimage import color, graph, segmentation, transform

from benchmarks.common import arguments, best_time, pathdist, print_table, scratch
from pathdist_jobs.biopsy.demo import write_cohort

FEW, PEER_IMAGES = 8, 3


def stock_pipeline(path):
    """The paper's steps: shrink, cut, convert to LUV, transform, and average over regions."""
    rgb = np.asarray(Image.open(path))
    small = np.asarray(Image.fromarray(rgb).resize((200, 150), Image.Resampling.BOX))
    superpixels = segmentation.slic(small, n_segments=400, start_label=0)
    similarity = graph.rag_mean_color(small, superpixels, mode="similarity")
    labels = graph.cut_normalized(superpixels, similarity, rng=0)
    luv = color.rgb2luv(rgb)
    bands = pywt.dwt2(luv[..., 0], "haar")[1]
    channels = [transform.downscale_local_mean(luv[..., channel], 8) for channel in range(3)]
    channels += [np.sqrt(transform.downscale_local_mean(band**2, 4)) for band in bands]
    owner = transform.resize(labels, channels[0].shape, order=0, preserve_range=True)
    return [[channel[owner == region].mean() for channel in channels] for region in np.unique(owner)]


def write_varied(fields, folder, numbers):
    folder.mkdir()
    for number in numbers:
        rgb = np.roll(fields[number % len(fields)], number // len(fields), axis=1)
        (folder / f"{number}.jpg").write_bytes(imagecodecs.jpeg8_encode(rgb, level=90))
    return folder


def main():
    options = arguments(__doc__, images=200)
    fields = [
        np.asarray(Image.open(path)) for path in sorted((options.data / "biopsy/skin/images").iterdir())
    ]
    with scratch() as folder:
        few = write_varied(fields, folder / "few", range(FEW))
        many = write_varied(fields, folder / "many", range(FEW, 2 * FEW + options.images))
        paths = sorted(many.iterdir())[: len(fields)]
        decoding = best_time(lambda: [imagecodecs.jpeg8_decode(path.read_bytes()) for path in paths]) / len(
            paths
        )
        peer = best_time(lambda: [stock_pipeline(path) for path in paths[:PEER_IMAGES]], 1) / PEER_IMAGES
        rows = [["decoding alone", "", 1000 * decoding, "", ""], ["stock pipeline", "", 1000 * peer, "", ""]]
        training = write_cohort(folder, "train", patients=20, seed=0)
        running = ["--store", folder / "store", "--workers", 1, "--settle", 0]
        for preset in ("paper", "default"):
            model = folder / f"{preset}.model"
            pathdist("biopsy", "train", training, "--model", model, "--preset", preset, *running)
            short, long = (
                pathdist(
                    "biopsy", "annotate", images, "--model", model, "--out", f"{images}-{preset}", *running
                )
                for images in (few, many)
            )
            wall, cpu = (
                (long.wall_s - short.wall_s) / options.images,
                (long.cpu_s - short.cpu_s) / options.images,
            )
            rows.append([f"--preset {preset}", 1000 * wall, 1000 * cpu, peer / cpu, cpu / decoding])
    print_table(
        ["", "wall, ms an image", "CPU, ms an image", "times as fast as stock", "times decoding"], rows
    )


if __name__ == "__main__":
    main()
