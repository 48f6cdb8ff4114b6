import numpy as np
from sklearn import metrics

from pathdist.evaluation import TERM_METRICS, score_terms
from pathdist.evaluation.multilabel import calibration_sums


def test_scores_equal_scikit_learns_under_weights_ties_and_unknowns():
    rng = np.random.default_rng(0)
    truth = (rng.random((80, 3)) < 0.3).astype(float)
    probability = np.round(0.3 * truth + 0.7 * rng.random(truth.shape), 1)
    truth[rng.random(truth.shape) < 0.1] = np.nan
    weights = rng.poisson(1, (4, 80))
    scores = score_terms(truth, probability, weights)
    for replicate, term in np.ndindex(4, 3):
        known = ~np.isnan(truth[:, term])
        y, p, weighted = (
            truth[known, term],
            probability[known, term],
            {"sample_weight": weights[replicate, known]},
        )
        expected = {
            "accuracy": metrics.accuracy_score(y, p > 0.5, **weighted),
            "auc": metrics.roc_auc_score(y, p, **weighted),
            "average_precision": metrics.average_precision_score(y, p, **weighted),
            "brier": metrics.brier_score_loss(y, p, **weighted),
            "sensitivity": metrics.recall_score(y, p > 0.5, **weighted),
            "specificity": metrics.recall_score(y, p > 0.5, pos_label=0, **weighted),
        }
        found = [scores[replicate, term, TERM_METRICS.index(name)] for name in expected]
        np.testing.assert_allclose(found, list(expected.values()))


def test_calibration_worked_by_hand():
    truth, probability = [[0], [1], [1], [1]], [[0.25], [0.25], [0.95], [1.0]]
    error = score_terms(truth, probability)[0, 0, TERM_METRICS.index("calibration_error")]
    np.testing.assert_allclose(error, (0.5 + 0.05) / 4)
    sums = calibration_sums(truth, probability).sum(axis=0)
    np.testing.assert_allclose(sums[[2, 9]], [[2, 0.5, 1], [2, 1.95, 2]])


def test_a_term_with_one_class_or_no_rows_has_no_auc():
    scores = score_terms([[0, np.nan], [0, np.nan]], [[0.2, 0.2], [0.6, 0.6]])[0]
    np.testing.assert_equal(scores[:, :2], [[0.5, np.nan], [np.nan, np.nan]])
