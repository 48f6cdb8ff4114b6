"""The report of `mammo evaluate`: FROC curves, and the two papers' tables."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pathdist.mammo.marks import Floats
from pathdist_jobs.report.content import Chart, Curve, Section, with_interval
from pathdist_jobs.workflow import Dataset

TABLE_RATES = (0.25, 0.5, 1, 2, 4)


def score_sections(scores: Dataset, protocol: str) -> list[Section]:
    def table(curves: Any, curve: str, rates: Sequence[float]) -> list[list[str]]:
        at = curves.sel(curve=curve, rate=list(rates))
        names = at[at.dims[0]].values.tolist()
        return [[name, *(_spelt(f) for f in own)] for name, own in zip(names, at.values, strict=True)]

    def chart(curve: str, unit: str, rates: slice) -> Chart:
        at = scores["sensitivity"].sel(curve=curve, rate=rates)
        lines = [
            Curve(name, at["rate"].values.tolist(), *own.T.tolist())
            for name, own in zip(at["learner"].values.tolist(), at.values, strict=True)
        ]
        link = curve.partition(", ")[2]
        title = link and f"Linked at {link}"
        return Chart(title, f"false positives per {unit}", "sensitivity", lines, log_x=True, steps=True)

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
        columns = ["", "sensitivity", "false positives per image"]
        sections.insert(0, Section("At each model's operating point", "", columns, rows))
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
