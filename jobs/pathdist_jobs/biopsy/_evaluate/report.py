"""The report of `biopsy evaluate`: the paper's Tables 1 and 2 and its Figure 6, with intervals."""

from collections.abc import Mapping, Sequence
from typing import Any

from pathdist_jobs.report.content import Chart, Curve, Section, with_interval
from pathdist_jobs.workflow import Dataset

PAIRED_METRICS = ["accuracy", "auc", "average_precision"]
GROUP_METRICS = ["auc", "calibration_error", "sensitivity", "specificity", "f1"]
MOST_CURVES = 24


def score_sections(
    scores: Dataset,
    protocol: str,
    variants: Sequence[tuple[str, str]],
    times: Mapping[str, tuple[float, float]],
) -> list[Section]:
    """``variants`` is the method and the region maker of each learner but the last, which is the baseline."""
    learners = scores["learner"].values.tolist()
    sections = [_overall(scores, protocol), _comparison(scores, times)]
    if "group" in scores.dims:
        sections.append(_by_group(scores))
    if len(variants) > 1:
        with_first_maker = [row for row, (_, maker) in enumerate(variants) if maker == variants[0][1]]
        sections.append(_accuracy_by_term(scores.isel(learner=[*with_first_maker, -1])))
    if any(maker for _, maker in variants):
        sections.append(_by_region_maker(scores, variants))
    if "region_auc" in scores:
        rows = [["all terms", *_cells(scores["macro_region_auc"][:-1])]]
        rows += [[term, *_cells(scores["region_auc"].sel(term=term)[:-1])] for term in scores["term"].values]
        text = (
            "AUC of the regions' probabilities, against whether the mask has any of the term in the region."
        )
        sections.append(Section("Where terms are placed", text, ["term", *learners[:-1]], rows))
    return sections + [_by_term(scores, learner) for learner in learners[:-1]] + [_by_threshold(scores)]


def _overall(scores: Dataset, protocol: str) -> Section:
    learners = scores["learner"].values.tolist()
    rows = [[learner, *_cells(scores["macro"].sel(learner=learner))] for learner in learners]
    curves = [
        Curve(learner, predicted.tolist(), *observed.T.tolist())
        for learner, predicted, observed in zip(
            learners[:-1], scores["predicted"].values, scores["observed"].values, strict=False
        )
    ]
    calibration = Chart(
        "Calibration, all terms", "predicted probability", "share present", curves, diagonal=True
    )
    text = f"{protocol} Means over terms, with 95% intervals from resampling patients."
    return Section("Scores", text, ["", "Hamming accuracy", *_metric_names(scores)[1:]], rows, [calibration])


def _comparison(scores: Dataset, times: Mapping[str, tuple[float, float]]) -> Section:
    learners = scores["learner"].values.tolist()
    table = {"": learners, "Hamming accuracy": _cells(scores["macro"].sel(metric="accuracy"))}
    if "macro_variance" in scores:
        table["variance over splits"] = [f"{value:.5f}" for value in scores["macro_variance"].values]
    for metric, name in zip(PAIRED_METRICS, _metric_names(scores), strict=False):
        table[f"difference in {name}"] = ["–", *_cells(scores["difference"].sel(metric=metric)[1:])]
    if times:
        table["seconds a fit"] = [f"{times[name][0]:.2f}" if name in times else "–" for name in learners]
        table["ms an image"] = [f"{1000 * times[name][1]:.2f}" if name in times else "–" for name in learners]
    text = (
        f"Differences are from {learners[0]}, on the same draws of patients: an interval that holds 0 shows "
        "no difference."
        + " Times are processor time, without reading and describing the images."
        * bool(times)
    )
    return Section(
        "Learners compared (the paper's Table 2)", text, list(table), list(zip(*table.values(), strict=True))
    )


def _accuracy_by_term(scores: Dataset) -> Section:
    table = {"term": scores["term"].values.tolist()}
    for learner in scores["learner"].values.tolist():
        table[learner] = _cells(scores["per_term"].sel(learner=learner, metric="accuracy"))
        if "variance" in scores:
            table[f"{learner}: variance"] = [
                f"{value:.4f}" for value in scores["variance"].sel(learner=learner).values
            ]
    return Section(
        "Accuracy by term (the paper's Table 1)", "", list(table), list(zip(*table.values(), strict=True))
    )


def _by_region_maker(scores: Dataset, variants: Sequence[tuple[str, str]]) -> Section:
    makers = list(dict.fromkeys(maker for _, maker in variants))
    charts = []
    for metric, name in (("accuracy", "Hamming accuracy"), ("auc", "macro AUC")):
        figures, curves = scores["macro"].sel(metric=metric).values, []
        for method in dict.fromkeys(method for method, _ in variants):
            rows = [row for row, variant in enumerate(variants) if variant[0] == method]
            places = [makers.index(variants[row][1]) for row in rows]
            curves.append(Curve(method, places, *figures[rows].T.tolist()))
        charts.append(Chart(f"{name} by region maker", "regions", name, curves, categories=makers))
    return Section("Region makers compared (the paper's Figure 6)", charts=charts)


def _by_group(scores: Dataset) -> Section:
    learners, metrics = scores["learner"].values.tolist()[:-1], scores["metric"].isin(GROUP_METRICS)
    rows = [
        [
            group,
            learner,
            f"{patients:,}",
            *_cells(scores["group_macro"].sel(group=group, learner=learner, metric=metrics)),
        ]
        for group, patients in zip(
            scores["group"].values.tolist(), scores["group_patients"].values, strict=True
        )
        for learner in learners
    ]
    columns = ["", "", "patients", *_metric_names(scores.sel(metric=metrics))]
    return Section(
        "Scored apart", "Means over the terms that each has. groups.csv has every term.", columns, rows
    )


def _by_threshold(scores: Dataset) -> Section:
    first, charts = scores.isel(learner=0), []
    for term in scores["term"].values.tolist()[:MOST_CURVES]:
        rates = first["curve"].sel(term=term, rate=["sensitivity", "specificity"]).dropna("cutoff")
        threshold = first["threshold"].sel(term=term).item()
        curves = [
            Curve(rate, rates["cutoff"].values.tolist(), rates.sel(rate=rate).values.tolist())
            for rate in rates["rate"].values
        ]
        if rates.size:
            mark = Curve(f"threshold, {threshold:.2f}", [threshold] * 2, [0, 1])
            charts.append(Chart(term, "threshold", "share called rightly", [*curves, mark]))
    text = (
        f"What {first['learner'].item()} would find and clear at other thresholds. curve.csv has the figures."
    )
    return Section("Round each threshold", text, charts=charts)


def _by_term(scores: Dataset, learner: str) -> Section:
    majority = scores["per_term"].sel(metric="accuracy", bound="value").values[-1]
    rows = [
        [
            term,
            f"{patients:,}",
            f"{base:.3f}",
            f"{threshold:.2f}",
            *_cells(scores["per_term"].sel(learner=learner, term=term)),
        ]
        for term, patients, base, threshold in zip(
            scores["term"].values.tolist(),
            scores["patients_with"].values,
            majority,
            scores["threshold"].sel(learner=learner).values,
            strict=True,
        )
    ]
    columns = ["term", "patients with it", "majority's accuracy", "threshold", *_metric_names(scores)]
    return Section(f"By term: {learner}", "", columns, rows)


def _metric_names(scores: Dataset) -> list[str]:
    return [
        metric.replace("_", " ").replace("auc", "AUC").replace("f1", "F1")
        for metric in scores["metric"].values.tolist()
    ]


def _cells(figures: Any) -> list[str]:
    return [with_interval(*figure) for figure in figures.values]
