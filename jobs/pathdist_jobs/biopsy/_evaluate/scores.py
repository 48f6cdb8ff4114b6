"""From held-out probabilities to scores with patient-bootstrap intervals, beside the majority baseline."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pathdist.evaluation import TERM_METRICS
from pathdist.evaluation.multilabel import mean_defined
from pathdist_jobs.biopsy._evaluate.held_out import Comparison
from pathdist_jobs.biopsy._evaluate.report import score_sections
from pathdist_jobs.biopsy.cases import Annotated
from pathdist_jobs.biopsy.outputs import answer_for
from pathdist_jobs.biopsy.report import case_pictures
from pathdist_jobs.biopsy.stages.scoring import Scored, score_round
from pathdist_jobs.biopsy.terms import TRUTH
from pathdist_jobs.runtime.executor import whole
from pathdist_jobs.workflow import Answer, Executor, Outputs, Sheet
from pathdist_jobs.workflow.evaluating import BOUNDS, Figure, add_figures, with_bounds
from pathdist_storage.encoding.schema import variable
from pathdist_storage.results.datasets import declared_dataset
from pathdist_storage.store.handles import load_all
from pathdist_storage.tables.manifest import Case

BASELINE = "majority"
MACRO_NAMES = ("hamming_accuracy", "macro_auc", "macro_average_precision", *TERM_METRICS[3:])
VARIABLES = TRUTH | {
    "probability": variable("learner image term", "float32", "held-out probability, the mean over rounds"),
    "per_term": variable("learner term metric bound", "float64", "score and its 95% interval"),
    "macro": variable("learner metric bound", "float64", "mean over terms; for accuracy, Hamming accuracy"),
    "predicted": variable("learner bin", "float64", "mean probability in each tenth of its range"),
    "observed": variable("learner bin bound", "float64", "share present in that tenth"),
    "patients_with": variable("term", "int32", "patients with the term"),
    "difference": variable(
        "learner metric bound", "float64", "macro less the first learner's, on the same draws of patients"
    ),
    "variance": variable("learner term", "float64", "of the term's accuracy over holdout splits"),
    "macro_variance": variable("learner", "float64", "of Hamming accuracy over holdout splits"),
    "region_auc": variable("learner term bound", "float64", "AUC of regions against the masks"),
    "macro_region_auc": variable("learner bound", "float64", "its mean over terms"),
}


def score(
    executor: Executor, cases: Sequence[Case], comparison: Comparison, replicates: int, seed: int
) -> tuple[list[Answer], Outputs]:
    cohort, predictions, terms = comparison.cohort, comparison.predictions, comparison.cohort.terms
    names = [*(each.name for each in predictions), BASELINE]
    rounds = np.stack([*(each.probability for each in predictions), comparison.majority], dtype=np.float32)
    truth = np.full((len(cases), len(terms)), np.nan)
    truth[cohort.rows] = cohort.targets
    probability = np.full((len(names), *truth.shape), np.nan)
    probability[:, cohort.rows] = mean_defined(rounds, axis=1)
    values = {"truth": truth, "probability": probability, "patients_with": cohort.patients_with(1)}
    values |= _scores(executor, comparison, rounds, replicates, seed)
    values |= _region_scores(executor, comparison, replicates, seed)
    dataset = declared_dataset(
        VARIABLES, values, learner=names, term=terms, metric=list(TERM_METRICS), bound=list(BOUNDS)
    )

    annotated = [
        Annotated(replace(described, result=result), None if np.isnan(row).any() else row)
        for described, result, row in zip(comparison.described, cohort.results, probability[0], strict=True)
    ]
    answers = [answer_for(case, each, terms) for case, each in zip(cases, annotated, strict=True)]
    sheets = {}
    times = {each.name: each.seconds for each in predictions if each.seconds}
    if times:
        rows = [(name, round(fit, 3), round(image, 6)) for name, (fit, image) in times.items()]
        sheets["times.csv"] = Sheet(("method", "seconds_per_fit", "seconds_per_image"), rows)
    outputs = Outputs(
        dataset,
        sheets=sheets,
        sections=score_sections(
            dataset, comparison.protocol, [(each.method, each.maker) for each in predictions], times
        ),
        pictures=lambda row: case_pictures(annotated[row], terms),
    )
    add_figures(outputs, _figures(values, names, terms), "term", "terms")
    return answers, outputs


def _figures(values: dict[str, NDArray[Any]], names: Sequence[str], terms: Sequence[str]) -> Iterator[Figure]:
    for row, name in enumerate(names):
        overall = dict(zip(MACRO_NAMES, values["macro"][row], strict=True))
        by_term = [dict(zip(TERM_METRICS, each, strict=True)) for each in values["per_term"][row]]
        if row:
            differences = zip(MACRO_NAMES[:3], values["difference"][row], strict=False)
            overall |= {f"{metric}_less_first": figure for metric, figure in differences}
        if "region_auc" in values and name != BASELINE:
            overall["region_auc"] = values["macro_region_auc"][row]
            by_term = [
                own | {"region_auc": auc} for own, auc in zip(by_term, values["region_auc"][row], strict=True)
            ]
        for term, figures in zip(["", *terms], [overall, *by_term], strict=True):
            yield from ((name, term, metric, figure) for metric, figure in figures.items())


def _scores(
    executor: Executor, comparison: Comparison, probability: NDArray[Any], replicates: int, seed: int
) -> dict[str, NDArray[Any]]:
    cohort, (methods, rounds) = comparison.cohort, probability.shape[:2]
    # Prevalence differs a little between folds; that must not pass for a ranking of the images.
    baseline = probability[-1]
    probability[-1] = np.where(np.isnan(baseline), np.nan, mean_defined(baseline, axis=1)[:, None])
    scored = executor.share(
        Scored(probability=probability, truth=cohort.targets, groups=cohort.groups), cohort.used
    )
    indices = ([(method, number) for number in range(rounds)] for method in range(methods))
    results = whole(
        executor.map_groups(score_round, indices, scored=scored, replicates=replicates, seed=seed)
    )
    values: dict[str, list[Any]] = defaultdict(list)
    macros = []
    for records in map(load_all, results):
        by_round = np.array([record.scores for record in records])
        scores = mean_defined(by_round, axis=0)
        weight, predicted, observed = np.sum([record.calibration for record in records], axis=0).transpose(
            2, 0, 1
        )
        weight = np.where(weight > 0, weight, np.nan)
        macros.append(mean_defined(scores, axis=1))
        values["per_term"].append(with_bounds(scores))
        values["macro"].append(with_bounds(macros[-1]))
        values["difference"].append(with_bounds(macros[-1] - macros[0]))
        values["predicted"].append(predicted[0] / weight[0])
        values["observed"].append(with_bounds(observed / weight))
        if comparison.splits > 1:
            accuracy = by_round[:, 0, :, 0].reshape(comparison.splits, -1, len(cohort.terms)).mean(axis=1)
            values["variance"].append(accuracy.var(axis=0, ddof=1))
            values["macro_variance"].append(mean_defined(accuracy, axis=1).var(ddof=1))
    return {name: np.array(each) for name, each in values.items()}


def _region_scores(
    executor: Executor, comparison: Comparison, replicates: int, seed: int
) -> dict[str, NDArray[Any]]:
    cohort, predictions = comparison.cohort, comparison.predictions
    groups = dict(zip(cohort.rows, cohort.groups.tolist(), strict=True))
    auc = np.full((replicates + 1, len(predictions) + 1, len(cohort.terms)), np.nan)
    for row, held_out in enumerate(predictions):
        scored = held_out.masked.scored(held_out.located, groups, cohort.terms)
        if scored is None:
            return {}
        rounds = np.ndindex(len(held_out.located))
        results = executor.map(
            score_round, rounds, scored=executor.share(scored, cohort.used), replicates=replicates, seed=seed
        )
        scores = mean_defined([result.load().scores for result in results], axis=0)
        auc[:, row] = scores[..., TERM_METRICS.index("auc")]
    return {"region_auc": with_bounds(auc), "macro_region_auc": with_bounds(mean_defined(auc, axis=2))}
