"""The tables behind the scores: each label beside its prediction, and the calls at other thresholds."""

from collections.abc import Sequence

import numpy as np

from pathdist.biopsy.rule import logit
from pathdist.evaluation.calls import CALL_METRICS, score_calls
from pathdist.evaluation.multilabel import mean_defined
from pathdist_jobs.biopsy._evaluate.held_out import Comparison
from pathdist_jobs.biopsy.stages.scoring import Scored
from pathdist_jobs.workflow import Answer, Sheet
from pathdist_storage.encoding.schema import Array

CURVE_THRESHOLDS = np.array([0.002, 0.005, *np.arange(1, 100) / 100, 0.995, 0.998])
CURVE_METRICS = CALL_METRICS[1:]


def predictions_sheet(answers: Sequence[Answer], comparison: Comparison, scored: Scored) -> Sheet:
    """A row for each learner, specimen and term, named by the specimen's image that most shows the term."""
    cohort, rows = comparison.cohort, []
    members = cohort.members
    for learner, held_out in enumerate(comparison.predictions):
        of_images = np.nan_to_num(mean_defined(held_out.probability, axis=0))
        best = [own[of_images[own].argmax(axis=0)] for own in members]
        probability = mean_defined(scored["probability"][learner], axis=0)
        thresholds = mean_defined(scored["thresholds"][learner], axis=0)
        # How far past its threshold, on the wrong side.
        wrongness = (logit(probability) - logit(thresholds)) * (1 - 2 * scored["truth"])
        for specimen, term in np.argwhere(~np.isnan(wrongness)).tolist():
            answer = answers[cohort.rows[best[specimen][term]]]
            truth, value, threshold = (
                each[specimen, term].item() for each in (scored["truth"], probability, thresholds)
            )
            named = answer.case.image, answer.case.patient, cohort.terms[term]
            called = int(truth), round(value, 6), int(value > threshold), round(threshold, 6)
            rows.append(
                (
                    -wrongness[specimen, term],
                    (*named, *called, len(members[specimen]), held_out.name, answer.status),
                )
            )
    columns = (
        "image",
        "patient",
        "term",
        "truth",
        "probability",
        "present",
        "threshold",
        "images",
        "method",
        "status",
    )
    return Sheet(columns, [row for _, row in sorted(rows)])


def threshold_curves(scored: Scored) -> Array:
    """Return (learners, terms, `CURVE_THRESHOLDS`, `CURVE_METRICS`), for all but the baseline."""
    curves, terms = [], scored["truth"].shape[1]
    for rounds in scored["probability"][:-1]:
        truth, probability = (
            np.where(np.isnan(rounds), np.nan, scored["truth"]).reshape(-1, terms),
            rounds.reshape(-1, terms),
        )
        curves.append([score_calls(truth, probability > each)[:, 1:] for each in CURVE_THRESHOLDS])
    return np.swapaxes(curves, 1, 2)


def curve_sheet(curves: Array, names: Sequence[str], terms: Sequence[str]) -> Sheet:
    rows = (
        (names[learner], terms[term], CURVE_THRESHOLDS[at], *curves[learner, term, at].round(6).tolist())
        for learner, term, at in np.ndindex(curves.shape[:3])
    )
    return Sheet(("method", "term", "threshold", *CURVE_METRICS), rows)
