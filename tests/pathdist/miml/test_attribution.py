import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from pathdist.miml import GPMIML
from pathdist.miml.attribution import attribute
from pathdist.miml.bags import TrainingSet


def attributed(size, showing, shift):
    """In every other bag, ``showing`` instances are shifted. Return which were, and the attribution."""
    rng = np.random.default_rng(0)
    shows = (np.arange(size) < showing) & (np.arange(120) % 2 == 1)[:, None]
    bags = rng.normal(size=(120, size, 4)) + shift * shows[..., None] * [1, 0, 0, 0]
    data = TrainingSet.of(list(bags), shows.any(axis=1, keepdims=True))
    return shows[data.given_rows].ravel(), attribute(data, rng)


@pytest.mark.parametrize(("size", "showing"), [(4, 1), (60, 2)])
def test_the_few_instances_that_show_a_term_are_found(size, showing):
    shows, found = attributed(size, showing, 4.5)
    said = found.targets[:, 0] == 1
    assert not found.inherited[0] and shows[said].mean() > 0.85 and said[shows].mean() > 0.85
    assert (found.targets[shows] == 0).mean() < 0.05


@pytest.mark.parametrize("shift", [1, 4])
def test_where_every_instance_shows_it_every_one_inherits_however_faintly(shift):
    shows, found = attributed(4, 4, shift)
    assert found.inherited[0] and np.array_equal(found.targets[:, 0], shows)


def test_a_few_slides_among_labelled_images_do_not_teach_that_all_their_tissue_has_the_term():
    rng = np.random.default_rng(0)
    bags = [rng.normal(size=(size, 4)) for size in [1] * 80 + [100] * 4]
    for bag in bags[1::2]:
        bag[:4, 0] += 4
    data = TrainingSet.of(bags, np.arange(84)[:, None] % 2)
    taught = data.bags.split(attribute(data, rng).targets == 1)
    assert [0 < own.sum() <= 8 for own, y in zip(taught, data.targets, strict=True) if y] == [True] * 42


def test_a_learner_discounts_changes_that_mean_nothing():
    rng, Y = np.random.default_rng(0), np.arange(200)[:, None] % 2

    def bags(stain):
        return list(rng.normal(size=(200, 3, 3)) + Y[:, None] * [2, 0, 0] + stain[:, None] * [0, 3, 0])

    # In training the stain betrays the term; elsewhere it does the opposite.
    train, test, changes = bags(Y), bags(1 - Y), list(rng.normal(size=(50, 1, 3)) * [0, 4, 0])
    fooled, robust = (
        roc_auc_score(Y, GPMIML(landmarks=32, rounds=0).fit(train, Y, changes=own).predict_proba(test))
        for own in ((), changes)
    )
    assert fooled < 0.5 and robust > 0.75
