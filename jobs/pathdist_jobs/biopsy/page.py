"""The biopsy task's part of the report."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from pathdist.evaluation.multilabel import THRESHOLD
from pathdist_jobs.report.content import Chart, Curve, Picture, Section, Shape, outline, with_interval
from pathdist_storage.schema import Record
from pathdist_storage.store import Result

if TYPE_CHECKING:
    import xarray as xr

REGIONS_LAYER = "regions"


def region_picture(described: Result, predicted: Record, terms: Sequence[str]) -> Picture:
    """Outline the regions, and fill for each term present those that score it in the top of their range."""
    stored = described.load("thumbnail", "label_map")
    label_map = stored["label_map"]
    paths = [outline(label_map == region) for region in predicted.get("region", ())]
    shapes = [Shape(path, REGIONS_LAYER) for path in paths]
    present = np.flatnonzero(predicted["probability"] > THRESHOLD)
    for column in present if paths else ():
        scores = predicted["region_probability"][:, column]
        shapes += [
            Shape(paths[row], terms[column], f"{terms[column]} {scores[row]:.2f}", filled=True)
            for row in np.flatnonzero(scores >= (scores.max() + np.median(scores)) / 2)
        ]
    caption = ", ".join(f"{terms[column]} {predicted['probability'][column]:.2f}" for column in present)
    return Picture(stored["thumbnail"], label_map.shape[1], label_map.shape[0], shapes, caption or "no term")


def terms_section(
    terms: Sequence[str], probability: NDArray[Any], patients: Sequence[NDArray[Any]]
) -> Section:
    counts = [
        (np.reshape(each, (-1, len(terms))) > THRESHOLD).sum(axis=0) for each in (probability, patients)
    ]
    rows = [[term, f"{images:,}", f"{people:,}"] for term, images, people in zip(terms, *counts, strict=True)]
    return Section("Terms found", "Where the probability is above 0.5.", ["term", "images", "patients"], rows)


def score_sections(scores: "xr.Dataset", protocol: str) -> list[Section]:
    methods, metrics = scores["learner"].values.tolist(), scores["metric"].values.tolist()
    names = [metric.replace("_", " ").replace("auc", "AUC") for metric in metrics]

    def cells(figures: "xr.DataArray") -> list[str]:
        return [with_interval(*figure) for figure in figures.values]

    overall = [[method, *cells(scores["macro"].sel(learner=method))] for method in methods]
    curves = [
        Curve(
            method,
            scores["predicted"].sel(learner=method).values.tolist(),
            *scores["observed"].sel(learner=method).values.T.tolist(),
        )
        for method in methods[:-1]
    ]
    calibration = Chart(
        "Calibration, all terms", "predicted probability", "share present", curves, diagonal=True
    )
    text = f"{protocol} Means over terms, with 95% intervals from resampling patients."
    sections = [Section("Scores", text, ["", "Hamming accuracy", *names[1:]], overall, [calibration])]
    majority = scores["per_term"].sel(learner=methods[-1], metric="accuracy", bound="value").values
    for method in methods[:-1]:
        rows = [
            [term, f"{patients:,}", f"{base:.3f}", *cells(scores["per_term"].sel(learner=method, term=term))]
            for term, patients, base in zip(
                scores["term"].values.tolist(), scores["patients_with"].values, majority, strict=True
            )
        ]
        columns = ["term", "patients with it", "majority's accuracy", *names]
        sections.append(Section(f"By term: {method}", "", columns, rows))
    return sections
