"""A simulated skin cohort and a slide, as real files."""

from pathlib import Path

import cv2
import numpy as np
import tifffile
from numpy.typing import NDArray

from pathdist.simulate import BIOPSY_TERMS, simulate_biopsy, simulate_report, simulate_slide
from pathdist.simulate.findings import OPPOSITES
from pathdist_storage.readers.pictures import encode_jpeg
from pathdist_storage.tables.table import csv_bytes

IMAGES_PER_PATIENT = 2
TERM_SHARE, SMALL_TERM_SHARE = 0.28, 0.35
MPP = 2.0
JPEG_QUALITY = 90
SMALL_TERMS = BIOPSY_TERMS[:8]  # a small cohort has too few patients and pixels to teach all 15
FOCUS = "retraction space"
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
    (folder / "slides").mkdir(exist_ok=True)
    slide = simulate_slide([], foci=[FOCUS], rng=np.random.default_rng(3))
    write_slide(folder / "slides/small-focus.tif", slide.rgb)
    model = folder / "skin.model"
    return [
        ["train", train, "--model", model, "--overwrite"],
        ["annotate", archive, "--model", model, "--out", folder / "results"],
        ["evaluate", archive, "--model", model, "--out", folder / "scores"],
        ["annotate", folder / "slides", "--model", model, "--out", folder / "slide-results"],
    ]


def write_cohort(folder: Path, name: str, *, patients: int, seed: int, small: bool = False) -> Path:
    """Write images under ``folder/name`` and a manifest with a report for each patient; return its path.

    A ``small`` cohort has tiny images of `SMALL_TERMS` alone, and does not state their scale.
    """
    considered, share = (SMALL_TERMS, SMALL_TERM_SHARE) if small else (BIOPSY_TERMS, TERM_SHARE)
    scale = {} if small else {"mpp": MPP}
    rng, shape = np.random.default_rng(seed), (96, 128) if small else (384, 512)
    (folder / name).mkdir(parents=True, exist_ok=True)
    rows = []
    for number in range(patients):
        patient = f"{name}-{number:03d}"
        terms = _without_opposites([term for term in considered if rng.random() < share])
        report = simulate_report(
            terms, language="zh" if number % 4 == 3 else "en", considered=considered, rng=rng
        )
        for field in range(IMAGES_PER_PATIENT):
            image = f"{name}/{patient}-{field}.jpg"
            rgb = simulate_biopsy(terms, shape=shape, rng=rng).rgb
            (folder / image).write_bytes(encode_jpeg(rgb, JPEG_QUALITY))
            rows.append((image, patient, report, *scale.values()))
    manifest = folder / f"{name}.csv"
    manifest.write_bytes(csv_bytes(("image", "patient", "report", *scale), rows))
    return manifest


def _without_opposites(terms: list[str]) -> list[str]:
    """Keep the subtler of two opposite terms: side by side in one field, they teach little."""
    overruled = {plain for plain, subtle in OPPOSITES if subtle in terms}
    return [term for term in terms if term not in overruled]


def write_slide(path: Path, rgb: NDArray[np.uint8]) -> None:
    """Write a tiled pyramid TIFF that states its scale, as a scanner does."""
    with tifffile.TiffWriter(path) as file:
        for step in (1, 4):
            pixels_per_cm = 1e4 / (MPP * step)
            file.write(
                cv2.resize(rgb, None, fx=1 / step, fy=1 / step, interpolation=cv2.INTER_AREA),
                photometric="rgb",
                tile=(256, 256),
                compression="jpeg",
                compressionargs={"level": JPEG_QUALITY},
                subfiletype=int(step > 1),
                resolution=(pixels_per_cm, pixels_per_cm),
                resolutionunit="CENTIMETER",
            )
