"""A wrong call is refused with its owner, the parameter, the rule and the value."""

import re

import numpy as np
import pytest
from sklearn.base import clone

from pathdist import biopsy, classifiers, evaluation, mammo, miml, organs, reports, simulate
from pathdist.errors import RefusedError

RNG = np.random.default_rng(0)
BAGS = list(RNG.normal(size=(20, 3, 4)))
X, Y = np.mean(BAGS, axis=1), np.column_stack([np.arange(20) % 2, np.arange(20) < 9])
RGB, MASK = np.zeros((16, 16, 3), np.uint8), np.ones((3, 3, 3), bool)
SPOTS, MARKS = mammo.Spots([[1, 1]], [1]), mammo.Marks([], [])
SCAN, TRUTH = organs.Scan(np.zeros((3, 3, 3)), np.eye(4)), organs.Truth.of(MASK.astype(int), [1])
ROUTED = miml.GPMIML(landmarks=4, rounds=0), miml.CitationKNN()
ESTIMATORS = [
    *(getattr(classifiers, name)() for name in classifiers.__all__),
    *(miml.SMIMLGP(), miml.GPMIML(), miml.CitationKNN(), miml.MIMLSVM(), miml.BagOfFeaturesSVM()),
    *(miml.TermRouter(*ROUTED, [0]), organs.NeighbourhoodForest()),
]


def fit(estimator):
    return estimator.fit(*(BAGS, Y) if isinstance(estimator, miml.BagClassifier) else (X, Y[:, 0]))


@pytest.mark.parametrize("wrong", [-1, np.nan, "5", [-1], {}], ids=repr)
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda estimator: type(estimator).__name__)
def test_every_parameter_of_every_estimator_is_checked(estimator, wrong):
    for name in estimator.get_params(deep=False):
        if (name, wrong) not in [("random_state", "5"), ("random_state", {})]:  # NumPy may take these
            with pytest.raises(RefusedError, match=rf"^{type(estimator).__name__}: {name} must .+, got ."):
                fit(clone(estimator).set_params(**{name: wrong}))


REFUSALS = {
    "SMIMLGP: views must have at least 1 item, got ()": lambda: fit(miml.SMIMLGP(views=())),
    "SMIMLGP: views must be a list, got 'local'": lambda: fit(miml.SMIMLGP(views="local")),
    "SMIMLGP: learners must be a valid integer, got 2.5": lambda: fit(miml.SMIMLGP(learners=2.5)),
    "SMIMLGP: folds must be at least 2, got 1": lambda: fit(miml.SMIMLGP(folds=1)),
    "SMIMLGP: blocks must add up to 4, got [1, 1]": lambda: fit(miml.SMIMLGP(blocks=[1, 1])),
    "RVM: gamma must be greater than 0 or 'scale', got 0": lambda: fit(classifiers.RVM(gamma=0)),
    "patch_values must divide 4, got 3": lambda: fit(miml.BagOfFeaturesSVM(patch_values=3)),
    "TermRouter: terms must be below 2, got [2]": lambda: fit(miml.TermRouter(*ROUTED, [2])),
    "GPMIML: rounds must be at least 0": lambda: fit(miml.TermRouter(miml.GPMIML(rounds=-1), ROUTED[1], [0])),
    "must not be routers": lambda: fit(miml.TermRouter(miml.TermRouter(*ROUTED, [0]), ROUTED[1], [0])),
    "View: whitening must be less than 1, got 1": lambda: miml.View(whitening=1),
    "View: columns must lie within 0 to 4": lambda: fit(miml.SMIMLGP(views=[miml.View(columns=(2, 9))])),
    "fit: bags must be a list of arrays, got NoneType": lambda: miml.GPMIML().fit(None, Y),
    "fit: bag 0 must have shape (instances, features), got (4,)": lambda: miml.GPMIML().fit(X, Y),
    "fit: bag 0 must be an array": lambda: miml.GPMIML().fit([[[1], [1, 2]]], Y),
    "fit: bag 0 must hold nothing above 1e+38": lambda: miml.GPMIML().fit([[[1e50]]], Y),
    "fit: Y must hold 0 or 1": lambda: miml.GPMIML().fit(BAGS, Y * np.nan),
    "fit: groups must have shape (bags=20), got (2,)": lambda: miml.GPMIML().fit(BAGS, Y, [1, 2]),
    "score: Y must have shape (bags=20, terms=2)": lambda: fit(miml.CitationKNN()).score(BAGS, Y[:, :1]),
    "groups must have shape (rows=20)": lambda: classifiers.IncrementalSVM().fit(X, Y[:, 0], [1, 2]),
    "groups must hold integers": lambda: fit(classifiers.IncrementalSVM()).forget(["a"]),
    "y must hold only [0 1], got [2]": lambda: fit(classifiers.IncrementalSVM()).partial_fit(X[:1], [2]),
    "tol must be greater": lambda: (
        fit(classifiers.IncrementalSVM()).set_params(tol=0).partial_fit(X, Y[:, 0])
    ),
    "fit: y must hold finite numbers": lambda: organs.NeighbourhoodForest().fit(X, X[:, 0] * np.nan),
    "n_neighbors must be an integer": lambda: fit(organs.NeighbourhoodForest(trees=1)).kneighbors(X, 1.5),
    "forest.depth must be at least 1, got 0": lambda: organs.OrgansSettings().changed({"forest.depth": 0}),
    "OrgansSettings: forest.bins must be at most 256": lambda: organs.OrgansSettings(forest={"bins": 999}),
    "scan.window_pixels must be odd, got 4": lambda: mammo.MammoSettings(scan={"window_pixels": 4}),
    "RegionSettings: size must be left out": lambda: biopsy.RegionSettings(size=3),
    "wavelet must be a discrete wavelet": lambda: biopsy.FeatureSettings(wavelet="morl"),
    "describe: regions must be": lambda: biopsy.describe(RGB, None, biopsy.FeatureSettings()),
    "normalized_cut: settings must be": lambda: biopsy.normalized_cut(RGB, biopsy.FeatureSettings()),
    "label_map must hold integers, got float64": lambda: biopsy.region_features(RGB, [[0.5]]),
    "an image must be uint8": lambda: biopsy.tissue_mask(RGB / 255),
    "in_bag: tissue must hold nothing above 1, got 40": lambda: biopsy.in_bag([40]),
    "find_terms: report must be text, got float": lambda: reports.find_terms(np.nan),
    "find_terms: vocabulary must be a Vocabulary": lambda: reports.find_terms("", ["polyp"]),
    "Term: spellings must be a valid tuple, got 'polyps'": lambda: reports.Term("polyp", "polyps"),
    "Vocabulary: entries must be an instance of Term": lambda: reports.Vocabulary(["polyp"]),
    "probability must have shape (rows=20, terms=2)": lambda: evaluation.score_terms(Y, Y[:5]),
    "probability must hold nothing above 1, got 2": lambda: evaluation.score_terms(Y, 2 * Y),
    "truth must hold only 0, 1 and NaN": lambda: evaluation.score_terms(Y / 2, Y),
    "weights must hold nothing below 0": lambda: evaluation.score_terms(Y, Y, -np.ones((1, 20))),
    "score_mask: found must hold booleans": lambda: evaluation.score_mask(MASK, MASK * 2, np.eye(3), 1),
    "score_mask: axes must have shape (3, 3)": lambda: evaluation.score_mask(MASK, MASK, np.eye(4), 1),
    "patient_folds: folds must be at least 2": lambda: evaluation.patient_folds([1, 2], 0, rng=RNG),
    "rng must be an instance of Generator, got 0": lambda: evaluation.patient_folds([1, 2], 2, rng=0),
    "strata must have shape (rows=2, ...)": lambda: evaluation.patient_folds([1, 2], 2, rng=RNG, strata=Y),
    "train_share must be less than 1, got 30": lambda: evaluation.patient_holdouts([1, 2], 30, 1, rng=RNG),
    "patients must name at least 1 patient": lambda: evaluation.bootstrap_weights([], 5, rng=RNG),
    "level must be less than 1, got 95": lambda: evaluation.percentile_interval([1, 2], 95),
    "Marks: radius_mm must have shape (marks=1), got (2,)": lambda: mammo.Marks([[1, 1]], [0, 0]),
    "Spots: scores must fall": lambda: mammo.Spots([[1, 1], [2, 2]], [1, 2]),
    "Spots.ranked: scores must hold finite": lambda: mammo.Spots.ranked([[1, 1]], [np.nan]),
    "Mammogram: pixel_mm must be a valid tuple, got 0.1": lambda: mammo.Mammogram(X, 0.1),
    "find_clusters: threshold must": lambda: mammo.find_clusters(SPOTS, np.nan, 4),
    "link_mm must be greater than 0, got 0": lambda: mammo.sweep_clusters(SPOTS, MARKS, 0),
    "sweep_clusters: spots must be an instance of Spots": lambda: mammo.sweep_clusters(MARKS, SPOTS, 4),
    "rates must hold nothing below 0": lambda: mammo.sensitivity_at([], [-1]),
    "weights must have shape (replicates, sweeps=0)": lambda: mammo.sensitivity_at([], [1], [[1]]),
    "Scan: values must hold finite numbers": lambda: organs.Scan(MASK * np.nan, np.eye(4)),
    "Scan: affine must have shape (4, 4)": lambda: organs.Scan(MASK, np.eye(3)),
    "Scan: affine must be invertible": lambda: organs.Scan(MASK, np.zeros((4, 4))),
    "Truth.of: mask must hold integers": lambda: organs.Truth.of(MASK + 0.5, [1]),
    "Truth.of: values must be distinct": lambda: organs.Truth.of(TRUTH.labels, [1, 1]),
    "Truth.of: absent must be": lambda: organs.Truth.of(TRUTH.labels, [1], absent="none"),
    "train: scans must have at least 1 item": lambda: organs.train([], [], ["a"]),
    "train: truths must have 1 items, got 0": lambda: organs.train([SCAN], [], ["a"]),
    "train: names must number 1": lambda: organs.train([SCAN], [TRUTH], ["a", "b"]),
    "simulate_report: terms must be among": lambda: simulate.simulate_report(["polyp"], rng=RNG),
    "language must be 'en' or 'zh', got 'fr'": lambda: simulate.simulate_report([], language="fr", rng=RNG),
    "simulate_biopsy: shape must be at least 8": lambda: simulate.simulate_biopsy([], shape=(0, 9), rng=RNG),
    "simulate_ct: shape must have": lambda: simulate.simulate_ct((9, 9), rng=RNG),
    "spacing_mm must be greater than 0": lambda: simulate.simulate_mammogram(spacing_mm=0),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_a_wrong_call_is_refused(message):
    with pytest.raises(RefusedError, match=re.escape(message)):
        REFUSALS[message]()


def test_numpy_values_pass_as_parameters_and_stay_as_given():
    views = np.array(["local"])
    model = miml.SMIMLGP(learners=np.int64(2), views=views, blocks=np.array([1, 3]), bagging=np.True_)
    assert fit(model).views is views
    assert fit(miml.GPMIML(random_state=np.random.RandomState(0))).n_features_in_ == 4


def test_every_wrong_setting_gets_a_line():
    with pytest.raises(RefusedError) as refusal:
        mammo.MammoSettings().changed({"link_mm": 11, "svm.C": 0, "svm.tol": np.inf})
    assert str(refusal.value).splitlines() == [
        "link_mm must be at most 10, got 11",
        "svm.C must be greater than 0, got 0",
        "svm.tol must be a finite number, got inf",
    ]


def test_the_ensemble_keeps_to_a_views_columns():
    model = fit(miml.SMIMLGP(learners=2, views=[miml.View(columns=(0, 2))]))
    changed = [bag * [1, 1, -1, 5] for bag in BAGS]
    np.testing.assert_array_equal(model.predict_regions(changed), model.predict_regions(BAGS))
