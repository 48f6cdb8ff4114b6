"""A simulated screening cohort, as real files."""

from pathlib import Path

import numpy as np

from pathdist.mammo.marks import mm_to_pixels
from pathdist.simulate import simulate_mammogram
from pathdist_storage.readers.pictures import encode_png
from pathdist_storage.tables.table import csv_bytes

SPACING_MM = 0.1
CLUSTERS_IN_TURN = (1, 0, 2, 0, 1)
QUICK = {
    "boosted.rounds": 30,
    "training.folds": 2,
    "evaluation.folds": 2,
    "evaluation.repeats": 1,
    "evaluation.replicates": 50,
}


def prepare(folder: Path) -> list[list[str | Path]]:
    """Write the demo's files, and return the commands to run on them."""
    train = write_cohort(folder, "train", patients=8, seed=1)
    archive = write_cohort(folder, "archive", patients=6, seed=2)
    model = folder / "calcifications.model"
    settings = ["--set", "training.false_positives_per_image=0.1", "--set", "training.folds=3"]
    marks, new_marks = folder / "train-marks.csv", folder / "archive-marks.csv"
    return [
        ["train", train, "--marks", marks, "--model", model, *settings, "--overwrite"],
        ["annotate", archive, "--model", model, "--out", folder / "results"],
        ["evaluate", archive, "--marks", new_marks, "--model", model, "--out", folder / "scores"],
    ]


def write_cohort(folder: Path, name: str, *, patients: int, seed: int, small: bool = False) -> Path:
    """Write two images a patient under ``folder/name``, their manifest and its marks; return the manifest."""
    rng = np.random.default_rng(seed)
    (folder / name).mkdir(parents=True, exist_ok=True)
    rows, marked = [], []
    for number in range(2 * patients):
        patient = f"{name}-{number // 2:03d}"
        image = f"{name}/{patient}-{number % 2}.png"
        mammogram, marks = simulate_mammogram(
            CLUSTERS_IN_TURN[number % len(CLUSTERS_IN_TURN)],
            size_mm=(35, 50) if small else (60, 85),
            spacing_mm=SPACING_MM,
            contrast=1 if small else rng.uniform(0.45, 1),
            rng=rng,
        )
        (folder / image).write_bytes(encode_png(mammogram.pixels.astype(np.uint16)))
        rows.append((image, patient, SPACING_MM, "yes"))
        marked += [(image, x, y, None) for x, y in mm_to_pixels(marks.xy_mm, SPACING_MM).round(1).tolist()]
    (folder / f"{name}-marks.csv").write_bytes(csv_bytes(("image", "x", "y", "radius"), marked))
    manifest = folder / f"{name}.csv"
    manifest.write_bytes(csv_bytes(("image", "patient", "spacing_mm", "complete"), rows))
    return manifest
