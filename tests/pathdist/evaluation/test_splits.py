import numpy as np
import pytest

from pathdist.errors import RefusedError
from pathdist.evaluation import bootstrap_weights, patient_folds, patient_holdouts, percentile_interval

PATIENTS = np.random.default_rng(0).permutation(np.arange(30).repeat(3))


def test_folds_test_each_row_once_keep_patients_whole_and_spread_a_rare_finding():
    strata = np.column_stack([PATIENTS % 2, PATIENTS < 5])
    folds = patient_folds(PATIENTS, 5, rng=np.random.default_rng(1), strata=strata)
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(90))
    for train, test in folds:
        assert set(PATIENTS[train]).isdisjoint(PATIENTS[test])
        assert strata[test, 1].sum() == 3
        assert 15 <= len(test) <= 21


def test_holdouts_train_on_the_stated_share_whatever_the_row_order():
    def trained(patients):
        splits = patient_holdouts(patients, 0.3, 10, rng=np.random.default_rng(1))
        assert all(set(patients[train]).isdisjoint(patients[test]) for train, test in splits)
        return [frozenset(patients[train]) for train, _ in splits]

    assert trained(PATIENTS) == trained(PATIENTS[::-1])
    assert (len(set(trained(PATIENTS))), set(map(len, trained(PATIENTS)))) == (10, {9})


def test_the_bootstrap_weights_whole_patients_and_drops_none():
    weights = bootstrap_weights(["b", "a", "b", "c"], 200, rng=np.random.default_rng(0))
    np.testing.assert_array_equal(weights[:, 0], weights[:, 2])
    np.testing.assert_allclose(weights[:, 1:].sum(axis=1), 3)
    assert weights.min() > 0
    assert weights[:, 0].var() == pytest.approx((3 - 1) / (3 + 1), abs=0.1)


def test_intervals_ignore_undefined_replicates():
    replicates = np.column_stack([[*range(101), np.nan], [np.nan] * 102])
    np.testing.assert_allclose(percentile_interval(replicates), [[2.5, np.nan], [97.5, np.nan]])


def test_one_patient_cannot_be_split():
    with pytest.raises(RefusedError, match="at least 2 patients"):
        patient_folds(["a", "a"], 2, rng=np.random.default_rng(0))
