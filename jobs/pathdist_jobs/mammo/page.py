"""The mammogram task's part of the report."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pathdist import mammo
from pathdist.mammo.marks import MATCH_MM, Floats, Marks, distances
from pathdist.mammo.settings import MammoSettings
from pathdist_jobs.mammo.stages import CLOSE_UP_PIXELS, CLOSE_UPS, THUMBNAIL_PIXELS, Input
from pathdist_jobs.report.content import Chart, Curve, Picture, Section, Shape, circle, with_interval
from pathdist_jobs.run import Run
from pathdist_storage.manifest import Case
from pathdist_storage.schema import Record
from pathdist_storage.store import Result

if TYPE_CHECKING:
    import xarray as xr

FINDING = "calcification cluster"
NEAR_MISS = "just under the threshold"
IMAGES_WITH_CLOSE_UPS = 200
CLOSE_UPS_PER_IMAGE = 3
LEAST_CLOSE_UP_MM = 20.0
TABLE_RATES = (0.25, 0.5, 1, 2, 4)


def painter(
    run: Run,
    inputs: Sequence[Input],
    views: Sequence[Result],
    records: Sequence[Record],
    truth: Mapping[int, Marks],
) -> Callable[[int], list[Picture]] | None:
    """Return what draws a case: the whole image, and for the highest scores a close-up of each cluster."""
    if run.out is None:
        return None
    squares = {row: _squares(record, truth.get(row)) for row, record in enumerate(records) if record}
    ranked = sorted(squares, key=lambda row: (-records[row]["score"], inputs[row].source.digest))
    chosen = [row for row in ranked if len(squares[row])][:IMAGES_WITH_CLOSE_UPS]
    drawn = dict(
        zip(chosen, run.map(CLOSE_UPS, [(inputs[row], squares[row]) for row in chosen]), strict=True)
    )

    def pictures(row: int) -> list[Picture]:
        record, marks = records[row], truth.get(row)
        size_mm, count = record["size"] * record["pixel_mm"], len(record["clusters"])
        scale = THUMBNAIL_PIXELS / size_mm.max()
        caption = f"{count or 'no'} cluster{'s' * (count > 1)}; {record['pixel_mm'].mean():.3g} mm pixels"
        shapes = _shapes(record, marks, np.zeros(2), scale, close=False)
        width, height = np.rint(size_mm * scale).astype(int).tolist()
        whole = Picture(views[row].load("thumbnail")["thumbnail"], width, height, shapes, caption)
        close_ups = drawn[row].load()["pictures"] if row in drawn and drawn[row].ok else []
        return [whole] + [
            Picture(
                data,
                CLOSE_UP_PIXELS,
                CLOSE_UP_PIXELS,
                _shapes(record, marks, square[:2], CLOSE_UP_PIXELS / square[2], close=True),
                f"{square[2]:.0f} mm wide",
            )
            for data, square in zip(close_ups, squares[row], strict=False)
        ]

    return pictures


def _squares(record: Record, marks: Marks | None) -> Floats:
    """Return the left, top and side in mm of each close-up: of detections, then of marks not yet shown."""
    circles = np.vstack([record["clusters"], record["near_miss"]])[:CLOSE_UPS_PER_IMAGE, :3]
    if marks is not None:
        true = mammo.true_clusters(marks)
        for cluster in range(min(true.max(initial=-1) + 1, CLOSE_UPS_PER_IMAGE)):
            centre = marks.xy_mm[true == cluster].mean(axis=0)
            if not (distances(circles, centre[None]) < LEAST_CLOSE_UP_MM / 3).any():
                circles = np.vstack([circles, [*centre, marks.radius_mm[true == cluster].max()]])
    sides = np.maximum(2.4 * circles[:, 2:], LEAST_CLOSE_UP_MM)
    return np.hstack([circles[:, :2] - sides / 2, sides]).round()


def _shapes(
    record: Record, marks: Marks | None, corner_mm: Floats, scale: float, *, close: bool
) -> list[Shape]:
    def rings(xy_mm: Floats, radius_mm: Any, least: float) -> str:
        radii = np.broadcast_to(np.maximum(radius_mm * scale, least), len(xy_mm))
        return "".join(circle(x, y, r) for (x, y), r in zip((xy_mm - corner_mm) * scale, radii, strict=True))

    shapes = [
        Shape(rings(cluster[None, :2], cluster[2] + 0.5, 8), layer, described(cluster))
        for name, layer in (("clusters", FINDING), ("near_miss", NEAR_MISS))
        for cluster in record[name]
    ]
    if close:
        shapes.append(
            Shape(rings(record["xy_mm"][record["cluster_of_spot"] >= 0], 0.8 * MATCH_MM, 3), "calcifications")
        )
    if marks is not None:
        shapes.append(Shape(rings(marks.xy_mm, np.maximum(marks.radius_mm, 1.2 * MATCH_MM), 2), "marks"))
    return [shape for shape in shapes if shape.path]


def described(cluster: Floats) -> str:
    return f"{cluster[3]:.0f} calcifications, score {cluster[4]:.2f}"


def operating_point_text(about: Mapping[str, Any]) -> str:
    found = about["held_out_sensitivity"]
    sensitivity = "" if found is None else f" and found {found:.0%} of {about['clusters']} clusters"
    return (
        f"On training patients held out of the fit, the operating point gave "
        f"{about['held_out_false_positives_per_image']:.2f} false clusters an image{sensitivity}."
    )


def found_section(cases: Sequence[Case], records: Sequence[Record], about: Mapping[str, Any]) -> Section:
    positive = [case for case, record in zip(cases, records, strict=True) if len(record.get("clusters", ()))]
    counts = (
        sum(len(r.get("clusters", ())) for r in records),
        len(positive),
        len({c.patient for c in positive} - {""}),
    )
    text = f"{operating_point_text(about)} Other equipment or pixel sizes can give other rates."
    return Section("Clusters found", text, ["clusters", "images", "patients"], [[f"{n:,}" for n in counts]])


def score_sections(scores: "xr.Dataset", protocol: str) -> list[Section]:
    def table(curves: "xr.DataArray", curve: str, rates: Sequence[float]) -> list[list[str]]:
        at = curves.sel(curve=curve, rate=list(rates))
        names = at[at.dims[0]].values.tolist()
        return [[name, *(_spelt(f) for f in own)] for name, own in zip(names, at.values, strict=True)]

    def chart(curve: str, unit: str, rates: slice) -> Chart:
        at = scores["sensitivity"].sel(curve=curve, rate=rates)
        lines = [
            Curve(name, at["rate"].values.tolist(), *own.T.tolist())
            for name, own in zip(at["learner"].values.tolist(), at.values, strict=True)
        ]
        title = curve.partition(", ")[2]
        return Chart(
            title and f"Linked at {title}",
            f"false positives per {unit}",
            "sensitivity",
            lines,
            log_x=True,
            steps=True,
        )

    def section(title: str, text: str, protocol: str, unit: str, rates: Sequence[float]) -> Section:
        curves = [curve for curve in scores["curve"].values.tolist() if curve.startswith(protocol)][::-1]
        rows = [
            row for name in ("sensitivity", "difference") for row in table(scores[name], curves[0], rates)
        ]
        charts = [chart(curve, unit, slice(rates[0] / 2, rates[-1] * 2)) for curve in curves]
        return Section(title, text, ["", *(f"at {rate:g} per {unit}" for rate in rates)], rows, charts)

    intervals = "Sensitivity with 95% intervals from resampling patients; the table links at 4 mm."
    crops = "The paper's protocol: a 40 mm square round each true cluster, about an eighth of a breast."
    sections = [
        section("Clusters in whole images", f"{protocol} {intervals}", "image", "image", TABLE_RATES),
        section("Clusters in crops", crops, "crop", "crop", TABLE_RATES),
    ]
    if scores["sensitivity"].sel(curve="calcification").notnull().any():
        single = "Point marks against spots that match none."
        sections.append(section("Single calcifications", single, "calcification", "image", (1, 2, 4, 8, 16)))
    names = scores["learner"].values.tolist()
    if "outcome" in scores:
        rows = [
            [n, *(_spelt(f) for f in own)] for n, own in zip(names, scores["outcome"].values, strict=True)
        ]
        sections.insert(
            0,
            Section(
                "At each model's operating point", "", ["", "sensitivity", "false positives per image"], rows
            ),
        )
    if "resampled" in scores:
        rows = [
            [f"{name}, {curve}", *(f"{mean:.2f} ± {sd:.2f}" for mean, sd in at.values)]
            for curve in scores["curve"].values.tolist()
            for name in names * curve.startswith("crop")
            for at in [scores["resampled"].sel(learner=name, curve=curve, rate=list(TABLE_RATES))]
        ]
        text = "Mean and standard deviation over draws of 30 in every 70 images, with no regard to patients."
        sections.append(
            Section("The paper's resampling", text, ["", *(f"at {r:g} per crop" for r in TABLE_RATES)], rows)
        )
    return sections


def _spelt(bounds: Floats) -> str:
    return with_interval(bounds[0], bounds[1], bounds[2], digits=2)


def kernel_section(settings: MammoSettings, errors: Sequence[float]) -> Section:
    rows: dict[str, list[str]] = {}
    columns: dict[str, None] = {}
    for choice, error in zip(mammo.kernel_choices(settings), errors, strict=True):
        chosen = " (chosen)" * (settings.changed(choice) == settings)
        rows.setdefault(choice[f"{settings.method}.kernel"], []).append(f"{error:.4f}{chosen}")
        columns[choice.get("arvm.sparsity", "error")] = None
    text = (
        f"Misclassified windows in a {settings.training.folds}-fold cross-validation within one training set."
    )
    return Section(
        f"Error by kernel: {settings.method}",
        text,
        ["kernel", *columns],
        [[k, *row] for k, row in rows.items()],
    )


def cost_sections(costs: Mapping[str, Floats], updates: Floats | None) -> list[Section]:
    def cells(values: Floats) -> list[str]:
        return ["–" if np.isnan(value) else f"{value:.{3 if value < 1000 else 6}g}" for value in values]

    sections = []
    if costs:
        columns = ["", "bases", "CPU seconds to fit", "CPU seconds for one image"]
        rows = [[method, *cells(values)] for method, values in costs.items()]
        sections.append(Section("Time and bases", "On the first fold.", columns, rows))
    if updates is not None:
        columns = [
            "",
            "rows",
            "support vectors",
            "CPU seconds",
            "window error",
            "calcifications found",
            "largest difference",
        ]
        schemes = ("retrain", "the paper's update", "exact update")
        rows = [[scheme, *cells(values)] for scheme, values in zip(schemes, updates, strict=True)]
        text = "10 windows added to an SVM of up to 180 of each class, and tested on other patients."
        sections.append(Section("Update against retrain", text, columns, rows))
    return sections
