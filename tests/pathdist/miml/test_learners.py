import itertools
import pickle

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score

from pathdist.errors import RefusedError
from pathdist.miml import GPMIML, MIMLSVM, SMIMLGP, BagOfFeaturesSVM, CitationKNN, TermRouter, View, citation
from pathdist.miml.bags import Bags, TrainingSet
from pathdist.miml.hausdorff import Hausdorff
from pathdist.miml.views import Basis
from pathdist_storage.encoding import codec
from tests.biopsy_support import planted_bags

SMALL = SMIMLGP(learners=10, landmarks=48)
LEARNERS = {
    "s-mimlgp": SMALL,
    "gp-miml": GPMIML(landmarks=48, rounds=2),
    "citation-knn": CitationKNN(),
    "mimlsvm": MIMLSVM(),
    "bof-svm": BagOfFeaturesSVM(words=20),
    "routed": TermRouter(GPMIML(landmarks=48, rounds=0), CitationKNN(), [0]),
}
BAGS, Y, _ = planted_bags(160, shift=4)
GROUPS = np.arange(160) // 2
TEST_BAGS, TEST_Y, PLACES = planted_bags(300, seed=1, shift=4)


@pytest.fixture(scope="module", params=LEARNERS)
def fitted(request):
    return clone(LEARNERS[request.param]).fit(BAGS, Y, GROUPS)


def test_planted_terms_are_found_and_placed(fitted):
    assert roc_auc_score(TEST_Y, fitted.predict_proba(TEST_BAGS), average=None).min() > 0.75
    assert fitted.score(TEST_BAGS, TEST_Y) > 0.7
    assert roc_auc_score(np.vstack(PLACES), np.vstack(fitted.predict_regions(TEST_BAGS))) > 0.75


def test_shuffled_rows_new_names_and_members_run_apart_give_the_same_model(fitted):
    order = np.random.default_rng(0).permutation(160)
    data = TrainingSet.of(
        [BAGS[row] for row in order], Y[order], [f"p{997 * g % 101}" for g in GROUPS[order]]
    )
    specs = pickle.loads(pickle.dumps(clone(fitted).plan(data)))
    members = [codec.from_bytes(codec.to_bytes(clone(fitted).fit_member(data, spec))) for spec in specs[::-1]]
    again = codec.from_bytes(codec.to_bytes(clone(fitted).combine(data, members).predictor_))
    np.testing.assert_allclose(again.probabilities(TEST_BAGS), fitted.predict_proba(TEST_BAGS), atol=1e-12)
    assert again.novelty.threshold == fitted.novelty_threshold_


@pytest.mark.parametrize("name", LEARNERS)
@pytest.mark.parametrize("seed", range(2, 5))
def test_features_that_round_differently_give_the_same_model(name, seed):
    bags, targets, _ = planted_bags(160, seed=seed, shift=4)
    rng = np.random.default_rng(seed)
    rounded = [np.nextafter(bag, rng.choice(np.float32([-np.inf, np.inf]), bag.shape)) for bag in bags]
    first, second = (clone(LEARNERS[name]).fit(each, targets, GROUPS) for each in (bags, rounded))
    np.testing.assert_allclose(second.predict_proba(TEST_BAGS), first.predict_proba(TEST_BAGS), atol=2e-3)
    assert second.novelty_threshold_ == pytest.approx(first.novelty_threshold_, rel=1e-4)


def test_a_bags_answer_does_not_depend_on_its_batch(fitted):
    together = fitted.predict_proba(TEST_BAGS * 4)[-5:]
    np.testing.assert_allclose(
        [fitted.predict_proba([bag])[0] for bag in TEST_BAGS[-5:]], together, atol=1e-9
    )
    assert fitted.predict_proba([]).shape == (0, 3)


def test_unfamiliar_bags_are_flagged_and_familiar_ones_are_not(fitted):
    assert np.mean(fitted.novelty(TEST_BAGS) > fitted.novelty_threshold_) < 0.02
    assert (fitted.novelty([bag + 5 for bag in TEST_BAGS]) > fitted.novelty_threshold_).all()


def test_one_odd_training_patient_does_not_hide_unfamiliar_bags():
    bags = [bag * 3 if group < 2 else bag for bag, group in zip(BAGS, GROUPS, strict=True)]
    plain, odd = (CitationKNN().fit(each, Y, GROUPS) for each in (BAGS, bags))
    assert odd.novelty_threshold_ < 1.2 * plain.novelty_threshold_


@pytest.mark.parametrize("name", LEARNERS)
def test_an_unknown_target_is_not_taken_for_a_negative(name):
    hidden = np.where(np.random.default_rng(5).random(Y.shape) < 0.4, np.nan, Y)
    partly, fully = (
        clone(LEARNERS[name]).fit(BAGS, each, GROUPS).predict_proba(TEST_BAGS) for each in (hidden, Y)
    )
    assert partly.mean() == pytest.approx(fully.mean(), rel=0.2)


@pytest.mark.parametrize("name", LEARNERS)
@pytest.mark.parametrize("bags", [BAGS[:2], [np.ones((2, 6))] * 4], ids=["two bags", "identical bags"])
def test_degenerate_training_sets_give_probabilities(name, bags):
    targets = np.array([[0, 1, np.nan], [1, 1, np.nan]] * (len(bags) // 2))
    learner = clone(LEARNERS[name]).fit(bags, targets)
    probability = learner.predict_proba(TEST_BAGS[:5])
    assert ((probability > 0) & (probability < 1)).all()
    assert learner.novelty_threshold_ > 0


def test_the_ensemble_is_sparse_and_calibrated():
    learner = SMIMLGP(landmarks=64).fit(*planted_bags(500, shift=2.5)[:2])
    bags, truth, _ = planted_bags(3000, seed=1, shift=2.5)
    probability = learner.predict_proba(bags)
    bins = (probability * 10).astype(int).ravel()
    assert np.abs(np.bincount(bins, (probability - truth).ravel())).sum() / truth.size < 0.035
    assert len(learner.weights_) == 50 + 5 + 1
    assert learner.weights_.min() == 0 and np.count_nonzero(learner.weights_) < 40
    np.testing.assert_allclose([each.max(axis=0) for each in learner.predict_regions(bags)], probability)


def test_labels_that_only_name_the_patient_give_no_confidence():
    rng = np.random.default_rng(0)

    def patients(count):
        return [
            centre + 0.1 * rng.normal(size=(4, 6)) for centre in rng.normal(size=(count, 6)) for _ in range(5)
        ]

    bags, targets = patients(60), (rng.random((60, 3)) < 0.5).repeat(5, axis=0)
    grouped = clone(SMALL).fit(bags, targets, np.arange(300) // 5).predict_proba(patients(50))
    leaky = clone(SMALL).fit(bags, targets).predict_proba(patients(50))
    assert grouped.std() < 0.15 < leaky.std()


def test_the_block_that_holds_the_signal_gets_the_weight():
    rng = np.random.default_rng(0)
    bags = [np.hstack([rng.normal(size=(len(bag), 20)), bag]) for bag in BAGS]
    weights = SMIMLGP(learners=4, views=["local"], landmarks=48, blocks=(20, 6)).fit(bags, Y).weights_
    assert weights[3:6].sum() > 4 * weights[:3].sum()


def test_the_basis_reproduces_the_centred_kernel_where_every_instance_is_a_landmark():
    bags = Bags.of(BAGS[:8])
    basis = Basis.fit(View(), TrainingSet(bags, Y[:8], np.arange(8)), 256, np.random.default_rng(0))
    points = (bags.instances - bags.instances.mean(axis=0)) / bags.instances.std(axis=0)
    centring = np.eye(len(points)) - 1 / len(points)
    gram = (
        centring
        @ np.exp(-cdist(points, points, "sqeuclidean") / (2 * basis.kernel.squared_length))
        @ centring
    )
    phi = basis(bags).instances
    np.testing.assert_allclose(phi @ phi.T, gram / np.diag(gram).mean() + 1, atol=1e-3)
    weights = np.random.default_rng(0).normal(size=(phi.shape[1], 1, 2))
    np.testing.assert_allclose(basis.expansion(weights).logits(bags)[1][:, 0], phi @ weights[:, 0], atol=1e-3)


@pytest.mark.parametrize("average", [True, False])
def test_hausdorff_distances_follow_their_definitions(average):
    first, second = planted_bags(5, sizes=(1, 80))[0], BAGS[:7]
    expected = np.empty((5, 7))
    for (row, a), (column, b) in itertools.product(enumerate(first), enumerate(second)):
        nearest = np.append(cdist(a, b).min(axis=0), cdist(a, b).min(axis=1))
        expected[row, column] = nearest.mean() if average else nearest.max()
    np.testing.assert_allclose(
        Hausdorff(Bags.of(second), average=average)(Bags.of(first)), expected, rtol=1e-4
    )


def test_references_and_citers_vote_as_worked_by_hand(monkeypatch):
    monkeypatch.setattr(citation, "BAGS_PER_MEMBER", 4)
    bags = [[[place]] for place in (0.0, 1, 2, 3, 10, 20)]
    learner = CitationKNN(references=1).fit(bags, [[0], [0], [0], [0], [1], [1]])
    # At 6 the reference is 3. The third neighbours of 3, 10 and 20 are 3, 9 and 18 away; 5.9 is within all.
    assert learner.predict_proba([[[5.9]]])[0, 0] == pytest.approx((2 + 2.5 / 7) / (4 + 1))


def test_scikit_learn_can_cross_validate_a_learner():
    assert cross_val_score(GPMIML(landmarks=32, rounds=0), BAGS, Y, cv=2).min() > 0.7
    with pytest.raises(NotFittedError):
        SMIMLGP().predict(BAGS)


@pytest.mark.parametrize(
    ("learner", "arguments", "message"),
    [
        (SMALL, ([BAGS[0], np.empty((0, 6))], Y[:2]), "bag 1 must not be empty"),
        (SMALL, ([BAGS[0], BAGS[1][:, :2]], Y[:2]), "bag 1 must have shape .*features=6"),
        (SMALL, ([BAGS[0], BAGS[1] * np.nan], Y[:2]), "finite numbers, got nan"),
        (SMALL, (BAGS, Y[:5]), "Y must have shape"),
        (SMALL, (BAGS, 2 * Y - 1), "Y must hold 0 or 1"),
        (SMALL, (BAGS, Y, np.zeros(160)), "2 patients"),
        (SMIMLGP(learners=0), (BAGS, Y), "learners"),
        (SMIMLGP(views=["near"]), (BAGS, Y), "views must be 'local', .*got 'near'"),
        (SMIMLGP(blocks=(2, 2)), (BAGS, Y), "add up"),
    ],
)
def test_wrong_input_is_refused(learner, arguments, message):
    with pytest.raises(RefusedError, match=message):
        clone(learner).fit(*arguments)
