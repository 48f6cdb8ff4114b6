"""A simulated cohort of abdominal CT scans, as real files."""

from pathlib import Path

import nibabel
import numpy as np

from pathdist.simulate import CT_ORGANS, simulate_ct
from pathdist_storage.tables.table import csv_bytes

QUICK = {
    "patches.count": 4000,
    "patches.features": 300,
    "forest.trees": 16,
    "forest.landmarks": 128,
    "refine.voxels": 6000,
    "refine.features": 60,
    "refine.rounds": 40,
    "evaluation.folds": 2,
    "evaluation.replicates": 200,
}
"""Settings that train on a few simulated scans in seconds."""


def prepare(folder: Path) -> list[list[str | Path]]:
    """Write the demo's files, and return the commands to run on them."""
    train = write_cohort(folder, "train", patients=6, seed=1)
    archive = write_cohort(folder, "archive", patients=3, seed=2)
    model, config = folder / "abdomen.model", folder / "quick.toml"
    config.write_text("".join(f"{key} = {value}\n" for key, value in QUICK.items()))
    classes = folder / "classes.csv"
    return [
        ["train", train, "--classes", classes, "--config", config, "--model", model, "--overwrite"],
        ["annotate", archive, "--model", model, "--out", folder / "results"],
        ["evaluate", archive, "--model", model, "--out", folder / "scores"],
    ]


def write_cohort(folder: Path, name: str, *, patients: int, seed: int, small: bool = False) -> Path:
    """Write scans and masks under ``folder/name``, classes.csv and a manifest; return the manifest's path."""
    rng = np.random.default_rng(seed)
    rows = []
    for number in range(patients):
        patient = f"{name}-{number:03d}"
        ct = simulate_ct((42, 32, 36), rng=rng) if small else simulate_ct(rng=rng)
        image, mask = f"{name}/{patient}.nii.gz", f"{name}-masks/{patient}.nii.gz"
        for path, values in ((folder / image, ct.values), (folder / mask, ct.labels)):
            path.parent.mkdir(parents=True, exist_ok=True)
            nibabel.Nifti1Image(values, ct.affine).to_filename(path)
        rows.append((image, patient, mask))
    (folder / "classes.csv").write_bytes(csv_bytes(("value", "name"), enumerate(CT_ORGANS, 1)))
    manifest = folder / f"{name}.csv"
    manifest.write_bytes(csv_bytes(("image", "patient", "mask"), rows))
    return manifest
