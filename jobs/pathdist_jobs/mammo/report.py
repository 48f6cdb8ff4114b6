"""The mammogram report's pictures, and its count of clusters."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from pathdist import mammo
from pathdist.mammo.marks import MATCH_MM, Floats, Marks, distances
from pathdist.mammo.settings import MammoSettings
from pathdist_jobs.mammo.stages import reading
from pathdist_jobs.mammo.stages.detection import Detections
from pathdist_jobs.mammo.stages.reading import CLOSE_UP_PIXELS, Input
from pathdist_jobs.report.content import Picture, Section, Shape, circle
from pathdist_jobs.workflow import Executor
from pathdist_storage.models.model import Model
from pathdist_storage.store.handles import Result
from pathdist_storage.tables.manifest import Case

FINDING = "calcification cluster"
NEAR_MISS = "just under the threshold"
IMAGES_WITH_CLOSE_UPS = 200
CLOSE_UPS_PER_IMAGE = 3
LEAST_CLOSE_UP_MM = 20.0


def painter(
    executor: Executor,
    images: Sequence[Input],
    views: Sequence[Result],
    detections: Sequence[Detections | None],
    marked: Mapping[int, Marks],
) -> Callable[[int], list[Picture]]:
    """Return what draws a case: the whole image, and for the highest scores a close-up of each cluster."""
    found = {row: detected for row, detected in enumerate(detections) if detected}
    squares = {row: _squares(detected, marked.get(row)) for row, detected in found.items()}
    ranked = sorted(squares, key=lambda row: (-found[row].score, images[row].source.digest))
    chosen = [row for row in ranked if len(squares[row])][:IMAGES_WITH_CLOSE_UPS]
    items = [reading.Squares(images[row], squares[row]) for row in chosen]
    drawn = dict(zip(chosen, executor.map(reading.draw_close_ups, items), strict=True))

    def pictures(row: int) -> list[Picture]:
        detected, marks = found[row], marked.get(row)
        size_mm, count = detected.size * detected.pixel_mm, len(detected.clusters)
        scale = reading.THUMBNAIL_PIXELS / size_mm.max()
        caption = f"{count or 'no'} cluster{'s' * (count > 1)}; {detected.pixel_mm.mean():.3g} mm pixels"
        shapes = _shapes(detected, marks, np.zeros(2), scale, close=False)
        width, height = np.rint(size_mm * scale).astype(int).tolist()
        whole = Picture(views[row].load("thumbnail").thumbnail, width, height, shapes, caption)
        close_ups = drawn[row].load().pictures if row in drawn and drawn[row].ok else []
        return [whole] + [
            Picture(
                data,
                CLOSE_UP_PIXELS,
                CLOSE_UP_PIXELS,
                _shapes(detected, marks, square[:2], CLOSE_UP_PIXELS / square[2], close=True),
                f"{square[2]:.0f} mm wide",
            )
            for data, square in zip(close_ups, squares[row], strict=False)
        ]

    return pictures


def _squares(detected: Detections, marks: Marks | None) -> Floats:
    """Return the left, top and side in mm of each close-up: of detections, then of marks not yet shown."""
    circles = np.vstack([detected.clusters, detected.near_miss])[:CLOSE_UPS_PER_IMAGE, :3]
    if marks is not None:
        true = mammo.clusters.true_clusters(marks)
        for cluster in range(min(true.max(initial=-1) + 1, CLOSE_UPS_PER_IMAGE)):
            centre = marks.xy_mm[true == cluster].mean(axis=0)
            if not (distances(circles, centre[None]) < LEAST_CLOSE_UP_MM / 3).any():
                circles = np.vstack([circles, [*centre, marks.radius_mm[true == cluster].max()]])
    sides = np.maximum(2.4 * circles[:, 2:], LEAST_CLOSE_UP_MM)
    return np.hstack([circles[:, :2] - sides / 2, sides]).round()


def _shapes(
    detected: Detections, marks: Marks | None, corner_mm: Floats, scale: float, *, close: bool
) -> list[Shape]:
    def rings(xy_mm: Floats, radius_mm: Any, least: float) -> str:
        radii = np.broadcast_to(np.maximum(radius_mm * scale, least), len(xy_mm))
        return "".join(circle(x, y, r) for (x, y), r in zip((xy_mm - corner_mm) * scale, radii, strict=True))

    shapes = [
        Shape(rings(cluster[None, :2], cluster[2] + 0.5, 8), layer, cluster_text(cluster))
        for clusters, layer in ((detected.clusters, FINDING), (detected.near_miss, NEAR_MISS))
        for cluster in clusters
    ]
    if close:
        shapes.append(
            Shape(rings(detected.xy_mm[detected.cluster_of_spot >= 0], 0.8 * MATCH_MM, 3), "calcifications")
        )
    if marks is not None:
        shapes.append(Shape(rings(marks.xy_mm, np.maximum(marks.radius_mm, 1.2 * MATCH_MM), 2), "marks"))
    return [shape for shape in shapes if shape.path]


def cluster_text(cluster: Floats) -> str:
    return f"{cluster[3]:.0f} calcifications, score {cluster[4]:.2f}"


def operating_point_text(about: Mapping[str, Any], target: float) -> str:
    """The threshold is chosen to give the target on the training patients, so they cannot measure it."""
    found = about["held_out_sensitivity"]
    measured = (
        "No cluster that a reader marked was there to measure its sensitivity."
        if found is None
        else f"On patients held out of the fit, it found {found:.0%} of {about['clusters']} clusters."
    )
    return (
        f"The operating point is set for a target of {target:g} false clusters an image; "
        f"evaluate --model measures the rate on new patients. {measured}"
    )


def found_section(cases: Sequence[Case], detections: Sequence[Detections | None], model: Model) -> Section:
    positive = [
        case for case, detected in zip(cases, detections, strict=True) if detected and len(detected.clusters)
    ]
    counts = (
        sum(len(each.clusters) for each in detections if each),
        len(positive),
        len({c.patient for c in positive} - {""}),
    )
    text = operating_point_text(model.about, model.settings["training"]["false_positives_per_image"])
    return Section("Clusters found", text, ["clusters", "images", "patients"], [[f"{n:,}" for n in counts]])


def kernel_section(settings: MammoSettings, errors: Sequence[float]) -> Section:
    rows: dict[str, list[str]] = {}
    columns: dict[str, None] = {}
    for choice, error in zip(mammo.training.kernel_choices(settings), errors, strict=True):
        chosen = " (chosen)" * (settings.changed(choice) == settings)
        rows.setdefault(choice[f"{settings.method}.kernel"], []).append(f"{error:.4f}{chosen}")
        columns[choice.get("arvm.sparsity", "error")] = None
    text = (
        f"Misclassified windows in a {settings.training.folds}-fold cross-validation within one training set."
    )
    table = [[kernel, *row] for kernel, row in rows.items()]
    return Section(f"Error by kernel: {settings.method}", text, ["kernel", *columns], table)
