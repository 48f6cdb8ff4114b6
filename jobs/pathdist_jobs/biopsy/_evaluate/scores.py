"""From held-out probabilities to scores with patient-bootstrap intervals, beside the majority baseline."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pathdist.evaluation import TERM_METRICS
from pathdist.evaluation.intervals import CROSS_VALIDATION_SPREAD, Estimate, ratio
from pathdist.evaluation.multilabel import calibration_sums, estimate_bins, mean_defined
from pathdist_jobs.biopsy._evaluate.held_out import Comparison
from pathdist_jobs.biopsy._evaluate.report import score_sections
from pathdist_jobs.biopsy.cases import Annotated
from pathdist_jobs.biopsy.outputs import answer_for
from pathdist_jobs.biopsy.report import case_pictures
from pathdist_jobs.biopsy.stages.scoring import Replicates, Scored, score_round
from pathdist_jobs.biopsy.terms import TRUTH
from pathdist_jobs.runtime.executor import whole
from pathdist_jobs.workflow import Answer, Executor, Outputs, RunRecord, Sheet
from pathdist_jobs.workflow.evaluating import BOUNDS, Figure, add_figures, note_undefined
from pathdist_storage.encoding.schema import variable
from pathdist_storage.results.datasets import declared_dataset
from pathdist_storage.store.handles import Result, load_all
from pathdist_storage.tables.manifest import Case

BASELINE = "majority"
AUC = TERM_METRICS.index("auc")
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
    executor: Executor,
    record: RunRecord,
    cases: Sequence[Case],
    comparison: Comparison,
    replicates: int,
    seed: int,
) -> tuple[list[Answer], Outputs]:
    cohort, predictions, terms = comparison.cohort, comparison.predictions, comparison.cohort.terms
    names = [*(each.name for each in predictions), BASELINE]
    rounds = np.stack([*(each.probability for each in predictions), comparison.majority], dtype=np.float32)
    truth = np.full((len(cases), len(terms)), np.nan)
    truth[cohort.rows] = cohort.targets
    probability = np.full((len(names), *truth.shape), np.nan)
    probability[:, cohort.rows] = mean_defined(rounds, axis=1)
    values = {"truth": truth, "probability": probability, "patients_with": cohort.patients_with(1)}
    rounds[..., comparison.untested] = np.nan
    # Prevalence differs a little between folds; that must not pass for a ranking of the images.
    rounds[-1] = np.where(np.isnan(rounds[-1]), np.nan, mean_defined(rounds[-1], axis=1)[:, None])
    values |= _scores(executor, comparison, rounds, replicates, seed)
    values |= _calibration(comparison, rounds, replicates, seed)
    values |= _region_scores(executor, comparison, replicates, seed)
    _note_undefined(record, comparison, values)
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


def _note_undefined(record: RunRecord, comparison: Comparison, values: dict[str, NDArray[Any]]) -> None:
    terms, untested = comparison.cohort.terms, comparison.untested
    auc, tested = values["per_term"][0, :, AUC], list(compress(terms, ~untested))
    why = "Every score is undefined for a term so rare that no split can both learn it and test it"
    note_undefined(record, list(compress(terms, untested)), auc[untested], why)
    why = "AUC is undefined where no model was tested both with a term and without it"
    note_undefined(record, tested, auc[~untested], why)
    if "region_auc" in values:
        why = "Region AUC is undefined where the masks do not have regions both with a term and without it"
        note_undefined(record, tested, values["region_auc"][0, ~untested], why)


def _scores(
    executor: Executor, comparison: Comparison, probability: NDArray[Any], replicates: int, seed: int
) -> dict[str, NDArray[Any]]:
    cohort, (methods, rounds) = comparison.cohort, probability.shape[:2]
    data = Scored(probability=probability, truth=cohort.targets, groups=cohort.groups, folds=comparison.folds)
    scored = executor.share(data, cohort.used)
    indices = ([(method, number) for number in range(rounds)] for method in range(methods))
    results = whole(
        executor.map_groups(score_round, indices, scored=scored, replicates=replicates, seed=seed)
    )
    per_term = Estimate.stack([_over_rounds(own, comparison) for own in results])
    macro = per_term.macro(axis=1)
    values = {"per_term": per_term.bounds(), "macro": macro.bounds()}
    values["difference"] = macro.less(macro.take([0] * methods)).bounds()
    # The first learner differs from itself by nothing, whatever the patients.
    values["difference"][0] *= 0
    if comparison.splits > 1:
        by_round = np.array([[each.value[:, 0] for each in load_all(own, "value")] for own in results])
        accuracy = by_round.reshape(methods, comparison.splits, -1, len(cohort.terms)).mean(axis=2)
        values["variance"] = accuracy.var(axis=1, ddof=1)
        values["macro_variance"] = mean_defined(accuracy, axis=2).var(axis=1, ddof=1)
    return values


def _calibration(
    comparison: Comparison, probability: NDArray[Any], replicates: int, seed: int
) -> dict[str, NDArray[Any]]:
    cohort, predicted, observed = comparison.cohort, [], []
    for rounds in probability:
        sums = np.sum([calibration_sums(cohort.targets, each) for each in rounds], axis=0)
        predicted.append(ratio(sums[..., 1].sum(axis=0), sums[..., 0].sum(axis=0)))
        bins = estimate_bins(sums, cohort.groups, replicates, rng=np.random.default_rng(seed))
        observed.append(_for_protocol(bins, comparison).bounds())
    return {"predicted": np.array(predicted), "observed": np.array(observed)}


def _region_scores(
    executor: Executor, comparison: Comparison, replicates: int, seed: int
) -> dict[str, NDArray[Any]]:
    cohort, predictions = comparison.cohort, comparison.predictions
    groups = dict(zip(cohort.rows, cohort.groups.tolist(), strict=True))
    per_term = np.full((len(predictions) + 1, len(cohort.terms), len(BOUNDS)), np.nan)
    macro = per_term[:, 0].copy()
    for row, held_out in enumerate(predictions):
        scored = held_out.masked.scored(held_out.located, groups, comparison.folds, cohort.terms)
        if scored is None:
            return {}
        scored["probability"][..., comparison.untested] = np.nan
        rounds = np.ndindex(len(held_out.located))
        results = executor.map(
            score_round, rounds, scored=executor.share(scored, cohort.used), replicates=replicates, seed=seed
        )
        auc = _over_rounds(results, comparison).take(AUC, axis=1)
        per_term[row], macro[row] = auc.bounds(), auc.macro().bounds()
    return {"region_auc": per_term, "macro_region_auc": macro}


def _over_rounds(results: Sequence[Result[Replicates]], comparison: Comparison) -> Estimate:
    rounds = []
    for each in load_all(results):
        limits = np.stack([np.zeros_like(each.value), np.ones_like(each.value)])
        rounds.append(Estimate(each.value[None], each.low, each.high, each.shares, limits))
    return _for_protocol(Estimate.stack(rounds).mean(), comparison)


def _for_protocol(estimate: Estimate, comparison: Comparison) -> Estimate:
    return estimate.widened(CROSS_VALIDATION_SPREAD) if comparison.reuses_patients else estimate
