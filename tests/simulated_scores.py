"""Cohorts whose true scores are known, for checking intervals. The tests and a benchmark share them.

Each trial returns ``{figure: (bounds, truth)}``: (..., 3) bounds as `evaluate` makes them, and what they
should cover.
"""

from collections import defaultdict
from functools import cache

import numpy as np
from scipy.special import expit, ndtr, ndtri

from pathdist.evaluation import MASK_METRICS, TERM_METRICS, bootstrap_weights, patient_folds, score_terms
from pathdist.evaluation.intervals import CROSS_VALIDATION_SPREAD, Estimate, ratio, with_data_first
from pathdist.evaluation.multilabel import calibration_sums, estimate_bins, estimate_terms, term_differences
from pathdist.evaluation.segmentation import estimate_masks
from pathdist.mammo.froc import Sweep, estimate_curve, estimate_outcome, sensitivity_at

REPLICATES = 256
POPULATION = 200_000
TERM_LOGITS = np.array([-3.5, -3, -2.5, -2, -1, 0])
RATES = np.array([0.125, 0.25, 0.5, 1, 2, 4])


def coverage(trial, trials, seed=0, **cohort):
    """Return, for each figure: the share of its intervals that cover, their mean width, and their number."""
    rng, seen = np.random.default_rng(seed), defaultdict(list)
    for _ in range(trials):
        for figure, (bounds, truth) in trial(rng, **cohort).items():
            value, low, high = np.reshape(bounds, (-1, 3)).T
            assert not ((value < low) | (value > high)).any(), f"{figure} is outside its own interval"
            rows = np.column_stack([(low <= np.ravel(truth)) & (np.ravel(truth) <= high), high - low])
            seen[figure].extend(rows[~np.isnan(low)])
    return {figure: (*np.mean(rows, axis=0), len(rows)) for figure, rows in seen.items() if rows}


def _predictions(rng, patients, images, signal, overconfidence):
    """Return the truth, a learner's probabilities and a noisier one's. A patient's images are much alike."""
    shape = patients, len(TERM_LOGITS)
    own = rng.normal(size=shape).repeat(images, axis=0)
    evidence = 0.9 * own + np.sqrt(1 - 0.9**2) * rng.normal(size=own.shape)
    logit = TERM_LOGITS + signal * evidence
    truth = 1.0 * (rng.random(shape).repeat(images, axis=0) < expit(logit))
    said = overconfidence * (logit if signal else TERM_LOGITS + evidence)
    return truth, expit(said), expit(said + rng.normal(size=own.shape))


@cache
def _true_term_scores(signal, overconfidence):
    truth, first, second = _predictions(np.random.default_rng(0), POPULATION, 1, signal, overconfidence)
    scores = np.array([score_terms(truth, each)[0] for each in (first, second)])
    count, predicted, present = calibration_sums(truth, first).sum(axis=0).T
    if signal and overconfidence == 1:
        scores[0, :, TERM_METRICS.index("calibration_error")], present = 0, predicted
    return scores, ratio(present, count)


def _mean_where_defined(truth, estimate):
    return np.ma.masked_where(np.isnan(estimate.value[0]), truth).mean(axis=0).filled(np.nan)


def _by_metric(estimate, truth, metrics, each):
    """Name the figures of a (findings, metrics) estimate, and those of its mean over the findings."""
    mean_truth = _mean_where_defined(truth, estimate)
    single, mean = estimate.bounds(), estimate.macro().bounds()
    return {
        name: figure
        for column, metric in enumerate(metrics)
        for name, figure in {
            f"{metric}, {each}": (single[:, column], truth[:, column]),
            f"{metric}, mean": (mean[column], mean_truth[column]),
        }.items()
    }


def terms(rng, patients, images=2, signal=2.0, overconfidence=1.0):
    """Saved models on six terms, some rare. With no signal, the labels are random."""
    truth, *learners = _predictions(rng, patients, images, signal, overconfidence)
    true_scores, true_bins = _true_term_scores(signal, overconfidence)
    groups, seed = np.arange(patients).repeat(images), rng.integers(2**32)
    first, second = (
        estimate_terms(truth, each, groups, REPLICATES, rng=np.random.default_rng(seed)) for each in learners
    )
    differences = term_differences(second.macro(), first.macro()).bounds()
    true_differences = _mean_where_defined(true_scores[1] - true_scores[0], first)
    bins = estimate_bins(calibration_sums(truth, learners[0]), groups, REPLICATES, rng=rng)
    paired = zip(TERM_METRICS, differences, true_differences, strict=True)
    return _by_metric(first, true_scores[0], TERM_METRICS, "a term") | {
        **{f"{metric}, paired difference": (bounds, truth) for metric, bounds, truth in paired},
        "calibration bin": (bins.bounds(), true_bins),
    }


def random_labels(rng, patients):
    """Five-fold cross-validation of a ridge regression, on features that say nothing of the terms."""
    features = rng.normal(size=(patients, 10))
    truth = 1.0 * (rng.random((patients, len(TERM_LOGITS))) < expit(TERM_LOGITS / 1.5))
    probability, folds, groups = np.empty_like(truth), np.empty(patients), np.arange(patients)
    for fold, (train, test) in enumerate(patient_folds(groups, 5, rng=rng, strata=truth)):
        x, prevalence = features[train] - features[train].mean(axis=0), truth[train].mean(axis=0)
        slopes = np.linalg.solve(x.T @ x + 20 * len(x) * np.eye(10), x.T @ truth[train])
        probability[test], folds[test] = np.clip(prevalence + features[test] @ slopes, 0, 1), fold
    estimate = estimate_terms(truth, probability, groups, REPLICATES, rng=rng, folds=folds)
    ranking = estimate.widened(CROSS_VALIDATION_SPREAD).take([1, 2], axis=1)
    chance = np.column_stack([np.full(len(TERM_LOGITS), 0.5), expit(TERM_LOGITS / 1.5)])
    return _by_metric(ranking, chance, TERM_METRICS[1:3], "a term")


def masks(rng, patients, missed=0.05, together=False):
    """Four organs, of which the last is contoured in a fifth of the scans. Distances are log-normal."""
    shape, typical = (patients, 4), np.array([0.93, 0.88, 0.8, 0.6])
    difficulty = 0.6 * rng.normal(size=(patients, 1)) + 0.8 * rng.normal(size=shape)
    dice, found = rng.beta(30 * typical, 30 * (1 - typical), shape), rng.random(shape) >= missed
    found = found[:, :1].repeat(4, axis=1) if together else found
    scores = np.stack([dice, 5 * np.exp(0.8 * difficulty), dice, 0.1 * np.abs(difficulty)], axis=-1)
    scores[~found] = 0, np.nan, 0, 1
    scores[rng.random(patients) > 0.2, -1] = np.nan
    distance, error = 5 * np.exp(0.8**2 / 2), (1 - missed) * 0.1 * np.sqrt(2 / np.pi) + missed
    truth = np.array([[each, distance, each, error] for each in typical * (1 - missed)])
    groups = np.arange(patients)
    estimate = estimate_masks(scores, groups, bootstrap_weights(groups, REPLICATES, rng=rng))
    kept = [0, 1, 3]
    return _by_metric(estimate.take(kept, axis=1), truth[:, kept], np.take(MASK_METRICS, kept), "an organ")


def curves(rng, patients, separation=2.0):
    """Two images a patient, with 0.7 clusters and 8 false candidates each; some patients have far more."""
    groups, candidates, threshold = np.arange(patients).repeat(2), 8, 1.5
    clutter, ease = rng.gamma(2, candidates / 2, patients)[groups], rng.normal(size=patients)[groups]
    hits = [0.6 * own + 0.8 * rng.normal(size=rng.poisson(0.7)) for own in ease]
    false = [np.sort(rng.normal(size=rng.poisson(own)))[::-1] for own in clutter]
    first = [Sweep(separation + h, f, True) for h, f in zip(hits, false, strict=True)]
    noisy = [separation - 0.5 + 0.8 * h + 0.6 * rng.normal(size=len(h)) for h in hits]
    second = [Sweep(h, f, True) for h, f in zip(noisy, false, strict=True)]
    weights = bootstrap_weights(groups, REPLICATES, rng=rng)
    both = Estimate.stack(
        [
            estimate_curve(
                [[one] for one in each], groups, RATES, sensitivity_at(each, RATES, with_data_first(weights))
            )
            for each in (first, second)
        ]
    )
    truth = ndtr(np.add.outer([separation, separation - 0.5], ndtri(RATES / candidates)))
    sensitivity, rate = estimate_outcome(first, threshold, groups, weights).bounds()
    return {
        "FROC point": (both.take(0).bounds(), truth[0]),
        "FROC point, paired difference": (both.take(0).less(both.take(1)).bounds(), truth[0] - truth[1]),
        "sensitivity at a threshold": (sensitivity, ndtr(separation - threshold)),
        "false positives at a threshold": (rate, candidates * ndtr(-threshold)),
    }
