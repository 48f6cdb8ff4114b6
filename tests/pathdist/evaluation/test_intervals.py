import numpy as np
import pytest
from scipy.stats import beta, binom
from sklearn.metrics import roc_auc_score

from pathdist.evaluation import TERM_METRICS, bootstrap_weights
from pathdist.evaluation.intervals import estimate_means
from pathdist.evaluation.multilabel import estimate_terms
from pathdist.evaluation.segmentation import estimate_masks
from tests import simulated_scores
from tests.simulated_scores import coverage

AUC, CALIBRATION = map(TERM_METRICS.index, ("auc", "calibration_error"))


def means(scores, patients=None):
    scores = np.asarray(scores, float)
    patients = np.arange(len(scores)) if patients is None else patients
    weights = bootstrap_weights(patients, 2000, rng=np.random.default_rng(0))
    return estimate_means(np.nan_to_num(scores), 1.0 * ~np.isnan(scores), patients, weights)


def terms(truth, probability, **options):
    truth, probability = (np.reshape(each, (len(each), -1)).astype(float) for each in (truth, probability))
    return estimate_terms(truth, probability, range(len(truth)), 200, rng=np.random.default_rng(0), **options)


@pytest.mark.parametrize("patients", [5, 20, 60])
def test_a_proportion_is_covered_at_every_true_value(patients):
    counts, truths = np.arange(patients + 1), np.linspace(0.005, 0.995, 100)[:, None]
    _, low, high = means(np.arange(patients)[:, None] < counts).bounds().T
    covered = (binom.pmf(counts, patients, truths) * ((low <= truths) & (truths <= high))).sum(axis=1)
    assert covered.min() > 0.9 and 0.95 < covered.mean() < 0.985


def test_a_perfect_score_has_the_interval_of_its_patients_however_many_images_they_have():
    expected = [1, beta.ppf(0.025, 10.5, 0.5), 1]
    np.testing.assert_allclose(means(np.ones(10)).bounds(), expected, atol=0.01)
    np.testing.assert_allclose(means(np.ones(90), np.arange(90) // 9).bounds(), expected, atol=0.01)
    np.testing.assert_allclose(means(np.zeros(10)).bounds(), 1 - np.take(expected, [0, 2, 1]), atol=0.01)


def test_methods_that_agree_on_a_few_patients_may_still_differ():
    same = means([1, 0, 1, 1, 0, 1])
    value, low, high = same.less(same).bounds()
    assert value == 0 and low < -0.2 and high > 0.2


def test_a_paired_difference_shows_what_two_intervals_hide():
    first = np.random.default_rng(0).uniform(0.1, 1, 100)
    better, worse = means(first), means(first - 0.06)
    assert better.bounds()[1] < worse.bounds()[2]
    assert better.less(worse).bounds()[1] > 0


def test_two_patients_give_a_value_but_no_interval():
    np.testing.assert_equal(means([0.5, 1, np.nan]).bounds(), [0.75, np.nan, np.nan])


def test_a_mean_keeps_its_rare_finding_in_every_replicate_and_leaves_out_an_undefined_one():
    scores = np.full((200, 3), np.nan)
    scores[:, 0], scores[:3, 1] = 0.9, 0.1
    macro = means(scores).macro()
    np.testing.assert_allclose(np.concatenate([macro.value, macro.low, macro.high]), 0.5)


def test_distances_that_are_all_zero_have_no_interval():
    weights = bootstrap_weights(range(8), 100, rng=np.random.default_rng(0))
    dice, distance, _, error = estimate_masks(np.tile([1.0, 0, 1, 0], (8, 1)), range(8), weights).bounds()
    assert dice[1] < 0.9 and error[2] > 0.1
    np.testing.assert_equal(distance, [0, np.nan, np.nan])


def test_calibration_error_tells_calibrated_predictions_from_overconfident_ones():
    rng = np.random.default_rng(0)
    probability = rng.random((1000, 10))
    truth = rng.random(probability.shape) < probability
    value, low, high = terms(truth, probability).macro().bounds()[CALIBRATION]
    assert low == 0 < value <= high < 0.05
    assert 0.1 < terms(truth, probability.round()).macro().bounds()[CALIBRATION, 1] < 0.25


def test_a_model_that_says_only_its_folds_prevalence_has_an_auc_of_a_half():
    truth, folds = np.arange(30) < 3, np.arange(30) % 5
    prevalence = [truth[folds != fold].mean() for fold in folds]
    assert roc_auc_score(truth, prevalence) < 0.3
    assert terms(truth, prevalence, folds=folds).value[0, 0, AUC] == pytest.approx(0.5)


def test_auc_counts_every_pair_within_a_fold_once():
    rng = np.random.default_rng(0)
    truth, probability, folds = rng.random(40) < 0.3, rng.random(40), rng.integers(4, size=40)
    pairs = np.outer(truth, ~truth) & np.equal.outer(folds, folds)
    expected = np.greater.outer(probability, probability)[pairs].mean()
    assert terms(truth, probability, folds=folds).value[0, 0, AUC] == pytest.approx(expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("trial", "cohort"),
    [
        ("terms", {"patients": 15}),
        ("terms", {"patients": 100, "overconfidence": 2}),
        ("terms", {"patients": 60, "signal": 0}),
        ("random_labels", {"patients": 60}),
        ("masks", {"patients": 5}),
        ("masks", {"patients": 40}),
        ("curves", {"patients": 8}),
        ("curves", {"patients": 35}),
    ],
    ids=str,
)
def test_every_interval_covers(trial, cohort):
    found = coverage(getattr(simulated_scores, trial), 100, **cohort)
    # Three standard errors under 95%, in 100 trials.
    assert found and not {figure: each for figure, each in found.items() if each[0] < 0.885}


def test_a_paired_difference_in_auc_is_as_wide_as_its_estimates_are_spread():
    rng = np.random.default_rng(0)
    trials = [simulated_scores.terms(rng, patients=100)["auc, paired difference"][0] for _ in range(40)]
    value, low, high = np.transpose(trials)
    assert 0.7 < (high - low).mean() / (2 * 1.96 * value.std()) < 1.4


def test_a_clear_calibration_error_is_not_put_down_to_noise():
    rng = np.random.default_rng(0)
    probability = rng.uniform(0.2, 1, (1000, 10))
    _, low, high = (
        terms(rng.random(probability.shape) < probability - 0.1, probability).macro().bounds()[CALIBRATION]
    )
    assert 0.08 < low < 0.1 < high < 0.12
