"""From held-out probabilities to scores with patient-bootstrap intervals, beside the majority baseline."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pathdist.biopsy.rule import any_of
from pathdist.evaluation import TERM_METRICS
from pathdist.evaluation.intervals import CROSS_VALIDATION_SPREAD, Estimate, ratio
from pathdist.evaluation.multilabel import (
    THRESHOLD,
    calibration_sums,
    estimate_bins,
    mean_defined,
    term_differences,
)
from pathdist_jobs.biopsy._evaluate import tables
from pathdist_jobs.biopsy._evaluate.held_out import Comparison
from pathdist_jobs.biopsy._evaluate.report import score_sections
from pathdist_jobs.biopsy.cases import Annotated
from pathdist_jobs.biopsy.outputs import GATHERED, answer_for, gather
from pathdist_jobs.biopsy.report import case_pictures
from pathdist_jobs.biopsy.stages.scoring import METRICS, Replicates, Scored, score_round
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
MACRO_NAMES = ("hamming_accuracy", "macro_auc", "macro_average_precision", *METRICS[3:-1], "macro_f1")
VARIABLES = (
    TRUTH
    | GATHERED
    | {
        "probability": variable(
            "learner image term", "float32", "held-out probability, the mean over rounds"
        ),
        "threshold": variable(
            "learner term", "float32", "above which a term is called, the mean over splits"
        ),
        "curve": variable("learner term cutoff rate", "float64", "the calls' scores at other thresholds"),
        "per_term": variable("learner term metric bound", "float64", "score and its 95% interval"),
        "macro": variable(
            "learner metric bound", "float64", "mean over terms; for accuracy, Hamming accuracy"
        ),
        "predicted": variable("learner bin", "float64", "mean probability in each tenth of its range"),
        "observed": variable("learner bin bound", "float64", "share present in that tenth"),
        "patients_with": variable("term", "int32", "patients with the term"),
        "difference": variable(
            "learner metric bound", "float64", "macro less the first learner's, on the same draws of patients"
        ),
        "variance": variable("learner term", "float64", "of the term's accuracy over holdout splits"),
        "macro_variance": variable("learner", "float64", "of Hamming accuracy over holdout splits"),
        "group_per_term": variable(
            "group learner term metric bound", "float64", "per_term, for a value of --by"
        ),
        "group_macro": variable("group learner metric bound", "float64", "macro, for a value of --by"),
        "group_patients": variable("group", "int32", "patients with that value"),
        "region_auc": variable("learner term bound", "float64", "AUC of regions against the masks"),
        "macro_region_auc": variable("learner bound", "float64", "its mean over terms"),
    }
)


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
    rounds = np.stack([*(each.probability for each in predictions), comparison.majority])
    thresholds = np.stack([*(each.thresholds for each in predictions), np.full_like(rounds[-1], THRESHOLD)])
    thresholds[np.isnan(rounds)] = np.nan
    truth = np.full((len(cases), len(terms)), np.nan)
    truth[cohort.rows] = cohort.targets
    probability = np.full((len(names), *truth.shape), np.nan, np.float32)
    probability[:, cohort.rows] = mean_defined(rounds, axis=1)
    annotated = _annotated(comparison, probability[0], mean_defined(thresholds[0], axis=0))
    answers = [answer_for(case, each, terms) for case, each in zip(cases, annotated, strict=True)]
    gathered = gather(answers, annotated, terms)

    scored = _by_specimen(comparison, rounds, thresholds)
    curves = tables.threshold_curves(scored)
    values = gathered.values | {
        "truth": truth,
        "probability": probability,
        "patients_with": cohort.patients_with(1),
        "threshold": mean_defined(thresholds.reshape(len(names), -1, len(terms)), axis=1),
        "curve": np.concatenate([curves, np.full_like(curves[:1], np.nan)]),
    }
    values |= _scores(executor, comparison, scored, replicates, seed)
    values |= _calibration(comparison, scored, replicates, seed)
    values |= _region_scores(executor, comparison, replicates, seed)
    values |= _group_scores(executor, comparison, scored, replicates, seed)
    _note_undefined(record, comparison, values)
    protocol = comparison.protocol
    if len(cohort.firsts) < len(cohort.rows):
        protocol += " The images that one report covers are scored together, as it is true of them together."
    coordinates = gathered.coordinates | ({"group": list(comparison.members)} if comparison.members else {})
    dataset = declared_dataset(
        VARIABLES,
        values,
        learner=names,
        term=terms,
        metric=list(METRICS),
        bound=list(BOUNDS),
        cutoff=tables.CURVE_THRESHOLDS,
        rate=list(tables.CURVE_METRICS),
        **coordinates,
    )

    sheets = gathered.sheets | {
        "predictions.csv": tables.predictions_sheet(answers, comparison, scored),
        "curve.csv": tables.curve_sheet(curves, names, terms),
    }
    if comparison.members:
        sheets["groups.csv"] = _groups_sheet(values, list(comparison.members), names, terms)
    times = {each.name: each.seconds for each in predictions if each.seconds}
    if times:
        rows = [(name, round(fit, 3), round(image, 6)) for name, (fit, image) in times.items()]
        sheets["times.csv"] = Sheet(("method", "seconds_per_fit", "seconds_per_image"), rows)
    outputs = Outputs(
        dataset,
        sheets=sheets,
        sections=score_sections(
            dataset, protocol, [(each.method, each.maker) for each in predictions], times
        ),
        pictures=lambda row: case_pictures(annotated[row], terms),
    )
    add_figures(outputs, _figures(values, names, terms), "term", "terms")
    return answers, outputs


def _annotated(
    comparison: Comparison, probability: NDArray[Any], thresholds: NDArray[Any]
) -> list[Annotated]:
    """The first learner's answers. ``probability`` is by case, and ``thresholds`` by the cohort's rows."""
    cohort, doubts = comparison.cohort, comparison.predictions[0].doubts
    described = [
        replace(each, result=result)
        for each, result in zip(comparison.described, cohort.results, strict=True)
    ]
    annotated = list(map(Annotated, described))
    for case, own in zip(cohort.rows, thresholds.astype(np.float32), strict=True):
        if not np.isnan(probability[case]).any():
            novelty, warning = doubts.get(case, (np.nan, ""))
            annotated[case] = Annotated(described[case], probability[case], own, novelty, warning=warning)
    return annotated


def _by_specimen(comparison: Comparison, rounds: NDArray[Any], thresholds: NDArray[Any]) -> Scored:
    """Score where a label is true: the images of one report get the answer that `annotate` gives them."""
    cohort, firsts = comparison.cohort, comparison.cohort.firsts
    probability = rounds[:, :, firsts]
    for specimen, rows in enumerate(cohort.members):
        if len(rows) > 1:
            probability[:, :, specimen] = any_of(np.moveaxis(rounds[:, :, rows], 2, 0))
    probability[..., comparison.untested] = np.nan
    # Prevalence differs a little between folds; that must not pass for a ranking of the images.
    probability[-1] = np.where(
        np.isnan(probability[-1]), np.nan, mean_defined(probability[-1], axis=1)[:, None]
    )
    return Scored(
        probability=probability,
        thresholds=thresholds[:, :, firsts],
        truth=cohort.targets[firsts],
        groups=cohort.groups[firsts],
        folds=comparison.folds[:, firsts],
    )


def _group_scores(
    executor: Executor, comparison: Comparison, scored: Scored, replicates: int, seed: int
) -> dict[str, NDArray[Any]]:
    if not comparison.members:
        return {}
    by_group, patients = [], []
    for members in comparison.members.values():
        own = members[comparison.cohort.firsts]
        part = Scored(
            probability=scored["probability"][:, :, own],
            thresholds=scored["thresholds"][:, :, own],
            truth=scored["truth"][own],
            groups=scored["groups"][own],
            folds=scored["folds"][:, own],
        )
        by_group.append(_scores(executor, comparison, part, replicates, seed))
        patients.append(len(set(part["groups"])))
    values = {f"group_{name}": np.array([each[name] for each in by_group]) for name in ("per_term", "macro")}
    return values | {"group_patients": np.array(patients)}


def _groups_sheet(
    values: dict[str, NDArray[Any]], groups: Sequence[str], names: Sequence[str], terms: Sequence[str]
) -> Sheet:
    rows = (
        (group, *named, *np.round(bounds, 6).tolist())
        for group, macro, per_term in zip(
            groups, values["group_macro"], values["group_per_term"], strict=True
        )
        for *named, bounds in _figures({"macro": macro, "per_term": per_term}, names, terms)
    )
    return Sheet(("group", "method", "term", "metric", *BOUNDS), rows)


def _figures(values: dict[str, NDArray[Any]], names: Sequence[str], terms: Sequence[str]) -> Iterator[Figure]:
    for row, name in enumerate(names):
        overall = dict(zip(MACRO_NAMES, values["macro"][row], strict=True))
        by_term = [dict(zip(METRICS, each, strict=True)) for each in values["per_term"][row]]
        if row and "difference" in values:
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
    executor: Executor, comparison: Comparison, data: Scored, replicates: int, seed: int
) -> dict[str, NDArray[Any]]:
    cohort, (methods, rounds) = comparison.cohort, data["probability"].shape[:2]
    scored = executor.share(data, cohort.used)
    indices = ([(method, number) for number in range(rounds)] for method in range(methods))
    results = whole(
        executor.map_groups(score_round, indices, scored=scored, replicates=replicates, seed=seed)
    )
    per_term = Estimate.stack([_over_rounds(own, comparison) for own in results])
    macro = per_term.macro(axis=1)
    values = {"per_term": per_term.bounds(), "macro": macro.bounds()}
    of_terms, of_calls = (
        macro.take(own, axis=1) for own in np.split(np.arange(len(METRICS)), [len(TERM_METRICS)])
    )
    first = [0] * methods
    differences = term_differences(of_terms, of_terms.take(first)), of_calls.less(of_calls.take(first))
    values["difference"] = np.concatenate([each.bounds() for each in differences], axis=1)
    # The first learner differs from itself by nothing, whatever the patients.
    values["difference"][0] *= 0
    if comparison.splits > 1:
        by_round = np.array([[each.value[:, 0] for each in load_all(own, "value")] for own in results])
        accuracy = by_round.reshape(methods, comparison.splits, -1, len(cohort.terms)).mean(axis=2)
        values["variance"] = accuracy.var(axis=1, ddof=1)
        values["macro_variance"] = mean_defined(accuracy, axis=2).var(axis=1, ddof=1)
    return values


def _calibration(
    comparison: Comparison, scored: Scored, replicates: int, seed: int
) -> dict[str, NDArray[Any]]:
    predicted, observed = [], []
    for rounds in scored["probability"]:
        sums = np.sum([calibration_sums(scored["truth"], each) for each in rounds], axis=0)
        predicted.append(ratio(sums[..., 1].sum(axis=0), sums[..., 0].sum(axis=0)))
        bins = estimate_bins(sums, scored["groups"], replicates, rng=np.random.default_rng(seed))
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
        rounds = np.ndindex(len(comparison.folds))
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
