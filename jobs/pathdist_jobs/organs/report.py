"""The organs report's pictures, and its tables of what was learnt and found."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pathdist_jobs.organs.stages.scoring import Scores
from pathdist_jobs.organs.stages.segmentation import Segmented
from pathdist_jobs.organs.stages.training import Planned
from pathdist_jobs.report.content import Picture, Section, Shape, outline, with_interval
from pathdist_storage.store.handles import Result

TRUTH_LAYER = "contoured"
CAPTIONS = ("axial, patient's right on the left", "coronal, right on the left", "sagittal, front on the left")
KINDS = {
    "ct": "CT in Hounsfield units",
    "volume": "volumes, each scaled by its own percentiles",
    "image": "2D colour images",
}


def plane_pictures(
    segmented: Result[Segmented], names: Sequence[str], truth: Result[Scores] | None = None
) -> list[Picture]:
    """Fill each organ on each plane, and outline the contoured ones if there is a ``truth``."""
    planes = segmented.load("pictures", "outlines")
    contoured = truth.load("outlines").outlines if truth else None
    pictures = []
    for plane, (data, labels) in enumerate(zip(planes.pictures, planes.outlines, strict=True)):
        shown = [(number, names[number - 1]) for number in np.unique(labels) if number]
        shapes = [Shape(outline(labels == number), name, name, filled=True) for number, name in shown if name]
        if contoured:
            true = contoured[plane]
            shapes += [Shape(outline(true == number), TRUTH_LAYER) for number in np.unique(true) if number]
        caption = CAPTIONS[plane] if len(planes.pictures) > 1 else ""
        pictures.append(Picture(data, labels.shape[1], labels.shape[0], shapes, caption))
    return pictures


def plan_section(names: Sequence[str], scans: NDArray[Any], plan: Planned) -> Section:
    parents = {child: names[parent] for parent, child in plan.edges.tolist()}
    partners = [names[organ] for organ in plan.partners] or [""] * len(names)
    rows = [[name, f"{scans[i]:,}", partners[i], parents.get(i, "")] for i, name in enumerate(names)]
    spacing = [f"{step:.3g}" for step in plan.spacing]
    grid = f"{' x '.join(spacing[:2])} pixels" if plan.kind == "image" else f"{' x '.join(spacing)} mm"
    mirrored = "also learnt mirrored" if len(plan.partners) else "not mirrored"
    text = f"The scans are {KINDS[plan.kind]}, resampled to {grid} and {mirrored}."
    return Section("Organs learnt", text, ["class", "scans with it", "mirror image", "placed by"], rows)


def volumes_section(names: Sequence[str], values: Mapping[str, NDArray[Any]], *notes: str) -> Section:
    """``values`` are the results' (case, class) variables, and ``notes`` those that a class may have."""
    is_volume = not np.isnan(values["volume_ml"]).all()
    sizes, unit = (values["volume_ml"], "ml") if is_volume else (values["voxels"], "pixels")
    rows = []
    for name, size, note in zip(names, sizes.T, values["note"].T, strict=True):
        whole = size[(note == "") & ~np.isnan(size)]
        median, low, high = np.percentile(whole, [50, 25, 75]) if len(whole) else [np.nan] * 3
        counts = [len(whole), *(np.count_nonzero(note == each) for each in notes)]
        rows.append([name, with_interval(median, low, high, int(is_volume)), *(f"{n:,}" for n in counts)])
    text = "The median and quartiles are over the scans that hold the organ whole."
    return Section("Organs found", text, ["class", f"size, {unit}", "whole", *notes], rows)
