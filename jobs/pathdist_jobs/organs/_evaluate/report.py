"""The report of `organs evaluate`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pathdist.organs.settings import EvaluationSettings
from pathdist_jobs.report.content import Section, with_interval
from pathdist_jobs.workflow import Dataset


def score_sections(scores: Dataset, protocol: str, settings: EvaluationSettings) -> list[Section]:
    def cells(figures: NDArray[Any]) -> list[str]:
        return [
            with_interval(v, low, high, d) for (v, low, high), d in zip(figures, (3, 1, 3, 3), strict=True)
        ]

    unit = "pixels" if scores["true_volume_ml"].isnull().all() else "mm"
    tolerance = f"surface Dice at {settings.tolerance_mm:g} {unit}"
    columns = ["Dice", f"95% Hausdorff, {unit}", tolerance, "relative volume error"]
    learners = scores["learner"].values.tolist()
    text = (
        f"{protocol} Means over classes, with 95% intervals from resampling patients. An organ that was "
        "missed has Dice 0 and no Hausdorff distance; one that was not contoured is not scored."
    )
    overall = [
        [learner, *cells(macro)] for learner, macro in zip(learners, scores["macro"].values, strict=True)
    ]
    sections = [Section("Scores", text, ["", *columns], overall)]
    for learner in learners:
        own = scores.sel(learner=learner)
        dice = own["score"].sel(metric="dice").values.T
        rows = [
            [name, f"{np.count_nonzero(each >= 0):,}", f"{np.count_nonzero(each == 0):,}", *cells(figures)]
            for name, each, figures in zip(
                own["class"].values.tolist(), dice, own["per_class"].values, strict=True
            )
        ]
        sections.append(Section(f"By class: {learner}", "", ["class", "scans", "missed", *columns], rows))
    return sections
