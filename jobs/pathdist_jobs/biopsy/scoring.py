"""From held-out probabilities to scores with patient-bootstrap intervals, beside the majority baseline."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from pathdist.biopsy.settings import BiopsySettings
from pathdist.evaluation import TERM_METRICS, mean_defined, percentile_interval
from pathdist_jobs.answers import Outputs, Sheet
from pathdist_jobs.biopsy.annotation import answer_for
from pathdist_jobs.biopsy.cohort import Cohort
from pathdist_jobs.biopsy.page import region_picture, score_sections
from pathdist_jobs.biopsy.stages import SCORES
from pathdist_jobs.biopsy.truth import TRUTH
from pathdist_jobs.run import Run
from pathdist_storage.datasets import declared_dataset
from pathdist_storage.manifest import Case
from pathdist_storage.schema import Variable
from pathdist_storage.store import Result

if TYPE_CHECKING:
    import xarray as xr

BASELINE = "majority"
BOUNDS = ("value", "low", "high")
MACRO_NAMES = ("hamming_accuracy", "macro_auc", "macro_average_precision", *TERM_METRICS[3:])
VARIABLES = TRUTH | {
    "probability": Variable(
        ("learner", "image", "term"), "float32", "held-out probability, the mean over rounds"
    ),
    "per_term": Variable(("learner", "term", "metric", "bound"), "float64", "score and its 95% interval"),
    "macro": Variable(
        ("learner", "metric", "bound"), "float64", "mean over terms; for accuracy, Hamming accuracy"
    ),
    "predicted": Variable(("learner", "bin"), "float64", "mean probability in each tenth of its range"),
    "observed": Variable(("learner", "bin", "bound"), "float64", "share present in that tenth"),
    "patients_with": Variable(("term",), "int32", "patients with the term"),
}


@dataclass(frozen=True)
class HeldOut:
    """``probability`` is (methods and the baseline, rounds, cohort rows, terms), NaN for training rows."""

    cohort: Cohort
    described: list[Result]
    terms: list[str]
    methods: list[str]
    probability: NDArray[Any]
    protocol: str


def finish_with_scores(
    run: Run, cases: Sequence[Case], held_out: HeldOut, settings: BiopsySettings, seed: int
) -> "xr.Dataset":
    cohort, terms, methods = held_out.cohort, held_out.terms, [*held_out.methods, BASELINE]
    truth = np.full((len(cases), len(terms)), np.nan)
    truth[cohort.rows] = cohort.targets
    probability = np.full((len(methods), *truth.shape), np.nan)
    probability[:, cohort.rows] = mean_defined(held_out.probability, axis=1)
    values = {"truth": truth, "probability": probability, "patients_with": cohort.patients_with(1)}
    values |= _scores(run, held_out, settings.evaluation.replicates, seed)
    dataset = declared_dataset(
        VARIABLES, values, learner=methods, term=terms, metric=list(TERM_METRICS), bound=list(BOUNDS)
    )

    records = [{} if np.isnan(row).any() else {"probability": row} for row in probability[0]]
    answers = [answer_for(*each, terms) for each in zip(cases, cohort.described, records, strict=True)]
    figures = [
        (method, term, metric, *np.round(figure, 6).tolist())
        for method, macro, per_term in zip(methods, values["macro"], values["per_term"], strict=True)
        for term, names, scores in [
            ("", MACRO_NAMES, macro),
            *((t, TERM_METRICS, s) for t, s in zip(terms, per_term, strict=True)),
        ]
        for metric, figure in zip(names, scores, strict=True)
    ]
    metrics: dict[str, Any] = {method: {} for method in methods}
    for method, term, metric, *figure in figures:
        group = metrics[method].setdefault("terms", {}).setdefault(term, {}) if term else metrics[method]
        group[metric] = dict(zip(BOUNDS, figure, strict=True))
    outputs = Outputs(
        dataset,
        sheets={"metrics.csv": Sheet(("method", "term", "metric", *BOUNDS), figures)},
        sections=score_sections(dataset, held_out.protocol),
        pictures=lambda row: (
            [region_picture(held_out.described[row], records[row], terms)] if records[row] else []
        ),
        metrics=metrics,
    )
    return run.finish(answers, outputs, settings=settings, seed=seed)


def _scores(run: Run, held_out: HeldOut, replicates: int, seed: int) -> dict[str, NDArray[Any]]:
    cohort, (methods, rounds) = held_out.cohort, held_out.probability.shape[:2]
    # Prevalence differs a little between folds; that must not pass for a ranking of the images.
    probability = held_out.probability.astype(np.float32)
    baseline = probability[-1]
    probability[-1] = np.where(np.isnan(baseline), np.nan, mean_defined(baseline, axis=1)[:, None])
    scored = run.share({"probability": probability, "truth": cohort.targets, "groups": cohort.groups})
    results = run.map(SCORES, np.ndindex(methods, rounds), scored=scored, replicates=replicates, seed=seed)
    values: dict[str, list[Any]] = {"per_term": [], "macro": [], "predicted": [], "observed": []}
    for method in range(methods):
        records = [result.load() for result in results[method * rounds : (method + 1) * rounds]]
        scores = mean_defined([record["scores"] for record in records], axis=0)
        weight, predicted, observed = np.moveaxis(sum(record["calibration"] for record in records), -1, 0)
        weight = np.where(weight > 0, weight, np.nan)
        values["per_term"].append(_with_bounds(scores))
        values["macro"].append(_with_bounds(mean_defined(scores, axis=1)))
        values["predicted"].append(predicted[0] / weight[0])
        values["observed"].append(_with_bounds(observed / weight))
    return {name: np.array(each) for name, each in values.items()}


def _with_bounds(replicates: NDArray[Any]) -> NDArray[Any]:
    """Return (..., `BOUNDS`) from replicates, of which the first is the data as they are."""
    return np.stack([replicates[0], *percentile_interval(replicates[1:])], axis=-1)
