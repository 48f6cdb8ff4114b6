"""The dense scan, a whole 3000 x 5000 image, and the bootstrap, on simulated data. Use one thread."""

import multiprocessing
from pathlib import Path

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.common import arguments, best_time, print_table, scratch
from pathdist import mammo
from pathdist.classifiers.expansion import KernelExpansion
from pathdist.evaluation import bootstrap_weights
from pathdist.mammo.scan import score_map
from pathdist.mammo.settings import PRESETS
from pathdist.simulate import simulate_mammogram
from pathdist_storage.readers.mammograms import decode_mammogram
from pathdist_storage.readers.pictures import encode_png


def five_bases(degree):
    rng = np.random.default_rng(0)
    return KernelExpansion(
        rng.normal(size=(5, 225)), np.full(5, degree), np.full(5, 1 / 225), rng.normal(size=5), 0.0
    )


def windows_to_matrix(image, model, block=32):
    """The paper's way, done well: each block's windows as a float64 matrix, and one product."""
    windows = sliding_window_view(image.astype(np.float64), (15, 15))
    scores, norms = np.empty(windows.shape[:2]), (model.centres**2).sum(axis=1)
    for top in range(0, scores.shape[0], block):
        for left in range(0, scores.shape[1], block):
            box = np.s_[top : top + block, left : left + block]
            matrix = windows[box].reshape(-1, 225)
            products = matrix @ model.centres.T
            if model.degrees[0]:
                values = (model.gammas * products + 1) ** 2
            else:
                values = np.exp(
                    model.gammas * (2 * products - np.einsum("ij,ij->i", matrix, matrix)[:, None] - norms)
                )
            scores[box] = (values @ model.weights).reshape(scores[box].shape)
    return scores


def compare_scans():
    table = []
    for shape, name, degree in [((800, 800), "poly2", 2), ((800, 800), "rbf", 0), ((5000, 3000), "poly2", 2)]:
        image, model = np.random.default_rng(0).standard_normal(shape, np.float32), five_bases(degree)
        slow, fast = (
            best_time(
                lambda scan=scan, image=image, model=model: scan(image, model), 1 if image.size > 10**6 else 5
            )
            for scan in (windows_to_matrix, score_map)
        )
        corner = image[:800, :800]
        expected = windows_to_matrix(corner, model)
        error = np.abs(score_map(corner, model) - expected).max() / np.abs(expected).max()
        table.append([f"{shape[1]} x {shape[0]}, {name}", slow, fast, slow / fast, error])
    print_table(["5 bases", "windows to matrix, CPU s", "pathdist", "ratio", "relative difference"], table)


def detect_in_file(path, spacing_mm, detector):
    """Runs in a new process, so that its peak memory is that of one image."""
    cv2.setNumThreads(1)
    data = path.read_bytes()
    decode_s = best_time(lambda: decode_mammogram(data, spacing_mm), 1)
    pixels, info = decode_mammogram(data, spacing_mm)
    detect_s = best_time(lambda: detector.detect(mammo.Mammogram(pixels, info.pixel_mm)), 2)
    return decode_s, detect_s, int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def trained(preset, spacing_mm):
    settings, cases = PRESETS[preset].on_grid([spacing_mm]), []
    for seed in range(6):
        image, marks = simulate_mammogram(2, size_mm=(50, 70), spacing_mm=spacing_mm, rng=seed)
        rows = mammo.examples.extract(
            mammo.tissue.find_tissue(image, settings.spacing_mm), marks, settings, np.random.default_rng(seed)
        )
        cases.append(mammo.training.TrainingCase(str(seed), str(seed), marks, image.size_mm, *rows))
    return mammo.training.fit_detector(cases, settings, 0)


def whole_images(data):
    boosted = trained("default", 0.05)
    detectors = {
        "default": boosted,
        "paper, 5 bases": mammo.detector.Detector(PRESETS["paper"].on_grid([0.05]), five_bases(2)),
    }
    with scratch() as folder:
        pixels = simulate_mammogram(3, size_mm=(150, 250), spacing_mm=0.05, rng=0)[0].pixels.astype(np.uint16)
        (folder / "image.png").write_bytes(encode_png(pixels))
        runs = [("simulated 3000 x 5000 PNG", folder / "image.png", 0.05, name) for name in detectors]
        runs.append(("the same as 0.1 mm pixels, so not shrunk", folder / "image.png", 0.1, "default"))
        if data:
            runs += [
                ("3064 x 4664 JPEG 2000 film", data / "formats/MG1_J2KI.dcm", 0.05, name)
                for name in detectors
            ]
        table = []
        for label, path, spacing_mm, name in runs:
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                table.append([label, name, *pool.apply(detect_in_file, (path, spacing_mm, detectors[name]))])
    print_table(["image", "preset", "decode, CPU s", "to clusters, CPU s", "peak MB"], table)


def bootstrap():
    rng, images = np.random.default_rng(0), []
    for _ in range(70):
        truth = rng.uniform(20, 100, (2, 2)).repeat(8, axis=0) + rng.normal(0, 1.5, (16, 2))
        xy_mm = np.vstack([truth, rng.uniform(0, 120, (1984, 2))])
        spots = mammo.Spots.ranked(xy_mm, rng.normal(size=2000) + 2 * (np.arange(2000) < 16))
        images.append((spots, mammo.Marks(truth, np.zeros(16))))
    sweeps = [mammo.sweep_clusters(*image, 4) for image in images]

    def replicates():
        mammo.sensitivity_at(
            sweeps, np.geomspace(1 / 16, 32, 37), bootstrap_weights(np.arange(70) // 2, 2000, rng=rng)
        )

    table = [
        ["sweeps", best_time(lambda: [mammo.sweep_clusters(*image, 4) for image in images])],
        ["2,000 replicates", best_time(replicates)],
    ]
    print_table(["70 images of 2,000 spots", "CPU s"], table)


def main():
    given = arguments(__doc__, part="scans,images,bootstrap")
    cv2.setNumThreads(1)
    if "scans" in given.part:
        compare_scans()
    if "images" in given.part:
        whole_images(given.data)
    if "bootstrap" in given.part:
        bootstrap()


if __name__ == "__main__":
    main()
