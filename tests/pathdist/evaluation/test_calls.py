import numpy as np

from pathdist.evaluation import TERM_METRICS
from pathdist.evaluation.calls import CALL_METRICS, estimate_calls, score_calls
from pathdist.evaluation.multilabel import estimate_terms


def test_calls_are_scored_as_worked_by_hand():
    truth, called = np.array([[1, 1, 1, 0, 0, 0, 0, 0, np.nan, 1], [1, 0, 0, 1, 0, 0, 0, 0, 1, np.nan]])[
        ..., None
    ]
    np.testing.assert_allclose(score_calls(truth, called), [[5 / 8, 1 / 3, 4 / 5, 1 / 2, 4 / 6, 2 / 5]])


def test_calls_and_probabilities_are_scored_on_the_same_draws_of_patients():
    rng = np.random.default_rng(0)
    truth, probability, patients = (
        rng.integers(2, size=(60, 2)) * 1.0,
        rng.random((60, 2)),
        rng.integers(20, size=60),
    )
    calls = estimate_calls(truth, probability > 0.5, patients, 200, rng=np.random.default_rng(1))
    terms = estimate_terms(truth, probability, patients, 200, rng=np.random.default_rng(1))
    for metric in ("accuracy", "sensitivity", "specificity"):
        np.testing.assert_allclose(
            calls.bounds()[:, CALL_METRICS.index(metric)], terms.bounds()[:, TERM_METRICS.index(metric)]
        )


def test_predictive_values_and_f1_are_covered():
    rng, covered = np.random.default_rng(0), []
    # A term of 30%, found 8 times in 10 and called wrongly once in 10.
    true = [0.24 / 0.31, 0.63 / 0.69, 0.48 / 0.61]
    for _ in range(200):
        truth = (rng.random((60, 1)) < 0.3) * 1.0
        called = rng.random((60, 1)) < np.where(truth, 0.8, 0.1)
        _, low, high = estimate_calls(truth, called, np.arange(60), 300, rng=rng).bounds()[0, 3:].T
        covered.append((low <= true) & (true <= high))
    assert (np.mean(covered, axis=0) > 0.91).all()
