import numpy as np
import pytest
from scipy.special import expit

from pathdist.biopsy.calibration import HeldOutFields, fit_rule, threshold_for
from pathdist.biopsy.fields import grid_cells, own_areas, tissue_fields
from pathdist.biopsy.lesions import find_lesions
from pathdist.biopsy.rule import Rule, any_of, best_windows
from pathdist.miml.bags import Bags


def slide(side, focus, rng):
    """Each field's (1,) probability and cell. Logits are N(-3, 1.5), or N(3, 1.5) in the focus."""
    logits = rng.normal(-3, 1.5, (side, side))
    logits[1 : 1 + focus, 1 : 1 + focus] += 6
    return expit(logits).reshape(-1, 1), np.argwhere(np.ones((side, side)))


@pytest.fixture(scope="module")
def rule():
    rng = np.random.default_rng(0)
    truth = (np.arange(2000) // 4 % 2)[:, None].astype(float)
    fields = Bags(expit(rng.normal(6 * truth - 3, 1.5)), np.arange(2001))
    held_out = HeldOutFields(
        fields, np.zeros((2000, 2), int), truth, truth, np.arange(2000), np.arange(2000) // 4
    )
    return fit_rule(held_out, np.array([True]), truth.mean(axis=0), 0)


def test_a_focus_is_called_and_a_benign_slide_cleared_at_any_size(rule):
    rng = np.random.default_rng(1)
    for side in (10, 30):
        benign, focal = (
            np.mean([rule.of_case(*slide(side, focus, rng)) > rule.thresholds for _ in range(100)])
            for focus in (0, 2)
        )
        assert benign < 0.15 and focal > 0.85


@pytest.mark.parametrize("is_fitted", [True, False])
def test_normal_tissue_neither_raises_a_slide_nor_hides_its_focus(rule, is_fitted):
    rule, answers = rule if is_fitted else Rule.fixed(1), []
    for side in (2, 3, 10, 60):
        logits = np.full((side, side), -6.0)
        logits[:2, :2] = 4
        answers.append(rule.of_case(expit(logits).reshape(-1, 1), np.argwhere(logits)).item())
    assert all(np.diff([expit(4), *answers]) < 1e-6)
    assert answers[-1] > 0.9


def test_a_more_suspect_field_never_makes_a_slide_less_so(rule):
    rng = np.random.default_rng(0)
    probability, cells = slide(6, 1, rng)
    for _ in range(50):
        raised = np.maximum(probability, rng.random((36, 1)) * (rng.random((36, 1)) < 0.3))
        assert rule.of_case(raised, cells) >= rule.of_case(probability, cells)


def test_a_term_that_was_not_learnt_is_named_and_not_called_on_everything():
    rng, rows = np.random.default_rng(0), np.arange(400)
    truth = np.tile((rows % 5 == 0)[:, None] * 1.0, 20)
    fields = Bags(expit(rng.normal(-1.4, 0.05, truth.shape)), np.arange(401))
    held_out = HeldOutFields(fields, np.zeros((400, 2), int), truth, truth, rows, rows)
    rule = fit_rule(held_out, np.ones(20, bool), truth.mean(axis=0), 0)
    assert len(rule.at_chance) > 12 and (fields.instances > rule.thresholds).mean() < 0.01


def test_a_lesion_has_regions_even_if_none_is_as_probable_as_its_field():
    (lesion,) = find_lesions(
        0, 0.5, np.array([0.9]), np.array([0.9]), np.zeros((1, 2), int), np.array([0.01, 0]), np.zeros(2, int)
    )
    assert lesion.regions.tolist() == [0]


def test_a_patient_has_what_one_image_shows_however_many_are_normal():
    for normal in (1, 3, 100):
        assert any_of(np.array([[0.95]] + [[0.3]] * normal)).item() == pytest.approx(0.95, abs=0.001)
        assert any_of(np.array([[0.3]] * normal)).item() == pytest.approx(0.3)


def test_windows_follow_their_definition():
    grid = np.random.default_rng(0).normal(size=(4, 5))
    grid[2, 2] = -np.inf
    padded = np.pad(np.maximum(grid, -0.5), 2, constant_values=-0.5)
    for row, column in np.ndindex(grid.shape):
        for side in (2, 3):
            corners = [(row + 2 - down, column + 2 - across) for down, across in np.ndindex(side, side)]
            expected = max(padded[top : top + side, left : left + side].mean() for top, left in corners)
            assert best_windows(grid, -0.5)[row, column, side - 1] == pytest.approx(expected)


@pytest.mark.parametrize("wanted", [0.8, 0.95])
def test_a_threshold_gives_its_sensitivity_on_new_cases(rule, wanted):
    fresh = expit(np.random.default_rng(2).normal(3, 1.5, 20_000))
    assert (fresh > rule.threshold_at(0, wanted)).mean() == pytest.approx(wanted, abs=0.025)


def test_a_rare_term_is_called_where_its_f1_is_best():
    rng = np.random.default_rng(0)
    probability = rng.beta(0.5, 6, 50_000)
    truth = rng.random(50_000) < probability

    def f1(threshold):
        return 2 * (truth & (probability > threshold)).sum() / (truth.sum() + (probability > threshold).sum())

    assert (
        f1(threshold_for(probability, truth)) > max(map(f1, np.linspace(0.02, 0.5, 25))) - 0.005 > 3 * f1(0.5)
    )


def test_a_specimen_is_calibrated_though_few_of_its_images_show_the_term():
    rng, specimens = np.random.default_rng(0), np.arange(4000) // 4
    shows = (np.arange(4000) % 8 == 0)[:, None]
    # These are the true probabilities of images, among which 1 in 8 has the term.
    probability = expit(3 * rng.normal(3 * shows - 1.5) + np.log(1 / 7))
    targets = (specimens % 2 == 0)[:, None] * 1.0
    held_out = HeldOutFields(
        Bags(probability, np.arange(4001)),
        np.zeros((4000, 2), int),
        shows * 1.0,
        targets,
        specimens,
        specimens,
    )
    rule = fit_rule(held_out, np.array([False]), shows.mean(axis=0), 0)
    answers = np.array([any_of(rule.as_images(own)) for own in probability.reshape(-1, 4, 1)])
    assert answers.mean() == pytest.approx(0.5, abs=0.01) and rule.shift[0] > 0.2


def test_fields_across_a_gap_are_no_neighbours_and_overlaps_count_once():
    mask = np.ones((1, 5), bool)
    mask[0, 2] = False
    boxes = tissue_fields(mask, (250, 500), (100, 100))
    assert sorted(set(grid_cells(boxes)[:, 1])) == [0, 1, 3, 4]
    assert own_areas(boxes).sum() == 250 * 400


def test_touching_fields_are_one_lesion_and_a_weak_lone_field_is_none():
    fields = np.full((5, 5), 0.1)
    fields[[0, 1, 4, 4], [0, 1, 0, 4]] = 0.99, 0.6, 0.6, 0.95
    evidence, cells = (fields.ravel() - 0.2).clip(0), np.argwhere(fields)
    regions = np.column_stack([fields.ravel(), np.zeros(25)]).ravel()
    found = find_lesions(0, 0.5, evidence, fields.ravel(), cells, regions, np.arange(25).repeat(2))
    assert [lesion.regions.tolist() for lesion in found] == [[0, 12], [48]]
