"""Annotating 2048 x 1536 JPEGs through the command line on one worker, beside the stock-library pipeline.

Start-up is left out by taking the difference between a short run and a long one. Without ``--data`` the
images are simulated.
"""

import imagecodecs
import numpy as np
from PIL import Image

from benchmarks.common import arguments, best_time, pathdist, print_table, scratch
from benchmarks.peers import stock_cut, stock_features
from pathdist.simulate import BIOPSY_TERMS, simulate_biopsy
from pathdist_jobs.biopsy.demo import write_cohort

FEW, PEER_IMAGES = 8, 3


def stock_pipeline(path):
    rgb = np.asarray(Image.open(path))
    return stock_features(rgb, stock_cut(rgb))


def write_varied(fields, folder, numbers):
    folder.mkdir()
    for number in numbers:
        rgb = np.roll(fields[number % len(fields)], number // len(fields), axis=1)
        (folder / f"{number}.jpg").write_bytes(imagecodecs.jpeg8_encode(rgb, level=90))
    return folder


def main():
    options = arguments(__doc__, images=200)
    if options.data:
        fields = [np.asarray(Image.open(path)) for path in sorted(options.data.glob("biopsy/skin/images/*"))]
    else:
        rng = np.random.default_rng(0)
        fields = [simulate_biopsy([term], shape=(1536, 2048), rng=rng).rgb for term in BIOPSY_TERMS]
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
