"""Time and peak memory through the command line: training on the CT set, and segmenting large scans.

``--part`` picks among: train (its 40 scans, then annotate its 12), more (160 scans), large (512x512x300),
and fine (the large scan again, with a 1.4 mm model from four scans, so that it needs blocks).
"""

from pathlib import Path

import nibabel
import numpy as np
from scipy import ndimage

from benchmarks.common import arguments, pathdist, print_table, scratch
from benchmarks.organs_common import train
from pathdist_jobs.organs.demo import QUICK
from pathdist_storage.tables.table import csv_bytes, read_table
from tests.volumes import dicom_series, saved

LARGE = (512, 512, 300)
COPIES = 4


def noisy_copies(folder, work):
    rows, rng = [], np.random.default_rng(0)
    for row in read_table(folder / "train.csv", required=["image"]).rows:
        image = nibabel.load(folder / row["image"])
        for copy in range(COPIES):
            values = np.asarray(image.dataobj) + rng.integers(-3, 4, image.shape, np.int16)
            nibabel.Nifti1Image(values, image.affine).to_filename(work / f"{row['patient']}-{copy}.nii")
            rows.append((f"{row['patient']}-{copy}.nii", row["patient"], (folder / row["mask"]).resolve()))
    (work / "copies.csv").write_bytes(csv_bytes(("image", "patient", "mask"), rows))
    return work / "copies.csv"


def write_large(folder, work):
    """Interpolate the test scan with the largest field of view, and write it as NIfTI and as DICOM."""
    images = [
        nibabel.load(folder / row["image"])
        for row in read_table(folder / "test.csv", required=["image"]).rows
    ]
    image = max(images, key=lambda image: np.prod(image.shape))
    values = np.asarray(image.dataobj)
    steps = (np.array(values.shape) - 1) / (np.array(LARGE) - 1)
    values = ndimage.zoom(values, np.divide(LARGE, values.shape), order=1).clip(None, 2800)
    values += np.random.default_rng(0).integers(-15, 16, LARGE, np.int16)
    affine = image.affine @ np.diag([*steps, 1])
    nibabel.Nifti1Image(values, affine).to_filename(work / "large.nii.gz")
    (work / "series").mkdir(exist_ok=True)
    for index, one in enumerate(dicom_series(values, affine)):
        (work / "series" / f"{index}.dcm").write_bytes(saved(one))


def train_fine(folder, work):
    rows = read_table(folder / "train.csv", required=["image"]).rows[:4]
    cells = [((folder / r["image"]).resolve(), r["patient"], (folder / r["mask"]).resolve()) for r in rows]
    (work / "four.csv").write_bytes(csv_bytes(("image", "patient", "mask"), cells))
    changes = [
        word
        for key, value in (QUICK | {"grid.spacing_mm": 1.4}).items()
        for word in ("--set", f"{key}={value}")
    ]
    pathdist(
        "organs", "train", work / "four.csv", "--model", work / "fine", "--store", work / "store", *changes
    )
    return work / "fine"


def main():
    options, runs = arguments(__doc__, needs_data=True, part="train,more,large,fine", work=""), {}
    folder, steps = options.data / "organs" / "ct", options.part.split(",")
    with scratch() as temporary:
        work = Path(options.work or temporary)

        def annotate(scans, out):
            return pathdist(
                "organs", "annotate", scans, "--model", model, "--out", out, "--store", work / "store"
            )

        model, trained = train(folder, work)
        if "train" in steps:
            runs["train, 40 scans"] = trained
            runs["annotate, 12 scans"] = annotate(folder / "test.csv", temporary / "out")
            runs["the same again"] = annotate(folder / "test.csv", temporary / "out")
            megabytes = sum(file.stat().st_size for file in model.rglob("*")) / 1e6
            print(f"model {megabytes:.0f} MB; training stages, s: {trained.summary['timings']}")
        if "more" in steps:
            _, runs["train, 160 scans"] = train(folder, temporary, manifest=noisy_copies(folder, temporary))
        if {"large", "fine"} & set(steps) and not (work / "series").exists():
            write_large(folder, work)
        if "large" in steps:
            runs["annotate 512x512x300, NIfTI"] = annotate(work / "large.nii.gz", temporary / "nifti")
            runs["annotate 512x512x300, DICOM"] = annotate(work / "series", temporary / "dicom")
        if "fine" in steps:
            model = train_fine(folder, temporary)
            runs["the same at 1.4 mm"] = annotate(work / "series", temporary / "fine")
            print(runs["the same at 1.4 mm"].summary["stages"])
    rows = [[name, run.wall_s, run.cpu_s, run.worker_mb, run.driver_mb] for name, run in runs.items()]
    print_table(["run", "wall, s", "CPU, s", "worker's peak, MB", "driver's peak, MB"], rows)


if __name__ == "__main__":
    main()
