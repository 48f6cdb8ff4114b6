"""A simulated skin cohort, as real files."""

from pathlib import Path

import numpy as np

from pathdist.simulate import BIOPSY_TERMS, simulate_biopsy, simulate_report
from pathdist_storage.readers.pictures import encode_jpeg
from pathdist_storage.tables.table import csv_bytes

IMAGES_PER_PATIENT = 2
TERM_SHARE = 0.35
QUICK = {
    "ensemble.learners": 4,
    "ensemble.views": ["focal", "pooled"],
    "ensemble.landmarks": 32,
    "ensemble.folds": 2,
    "evaluation.folds": 2,
    "evaluation.replicates": 50,
}


def prepare(folder: Path) -> list[list[str | Path]]:
    """Write the demo's files, and return the commands to run on them."""
    train = write_cohort(folder, "train", patients=40, seed=1)
    archive = write_cohort(folder, "archive", patients=12, seed=2)
    model = folder / "skin.model"
    return [
        ["train", train, "--model", model, "--overwrite"],
        ["annotate", archive, "--model", model, "--out", folder / "results"],
        ["evaluate", archive, "--model", model, "--out", folder / "scores"],
    ]


def write_cohort(folder: Path, name: str, *, patients: int, seed: int, small: bool = False) -> Path:
    """Write images under ``folder/name`` and a manifest with a report for each patient; return its path."""
    rng, shape = np.random.default_rng(seed), (96, 128) if small else (384, 512)
    (folder / name).mkdir(parents=True, exist_ok=True)
    rows = []
    for number in range(patients):
        patient = f"{name}-{number:03d}"
        terms = [term for term in BIOPSY_TERMS if rng.random() < TERM_SHARE]
        report = simulate_report(terms, language="zh" if number % 4 == 3 else "en", rng=rng)
        for field in range(IMAGES_PER_PATIENT):
            image = f"{name}/{patient}-{field}.jpg"
            (folder / image).write_bytes(encode_jpeg(simulate_biopsy(terms, shape=shape, rng=rng).rgb, 90))
            rows.append((image, patient, report))
    manifest = folder / f"{name}.csv"
    manifest.write_bytes(csv_bytes(("image", "patient", "report"), rows))
    return manifest
