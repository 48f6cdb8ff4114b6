import functools
from dataclasses import replace

import cv2
import numpy as np
import pytest

from pathdist.errors import CaseError, RefusedError, SkippedCase
from pathdist.mammo import Mammogram, sensitivity_at, sweep_clusters
from pathdist.mammo.detector import with_context
from pathdist.mammo.examples import extract, measure_candidates
from pathdist.mammo.froc import outcome_at
from pathdist.mammo.settings import PRESETS
from pathdist.mammo.tissue import find_tissue
from pathdist.mammo.training import (
    TrainingCase,
    case_folds,
    fit_detector,
    fit_machine,
    kernel_choices,
    updated_svm,
    window_error,
    with_operating_point,
)
from pathdist.simulate import simulate_mammogram

SIZE_MM = (45, 60)


def settings_for(preset="default", method="boosted"):
    return PRESETS[preset].changed({"method": method, "boosted.rounds": 60}).on_grid([0.1])


@functools.cache
def simulated(seed, spacing_mm=0.1):
    return simulate_mammogram(1 + seed % 2, size_mm=SIZE_MM, spacing_mm=spacing_mm, rng=seed)


def cases_for(settings, seeds=range(8)):
    return [
        TrainingCase(
            f"image {seed}",
            f"patient {seed // 2}",
            marks,
            mammogram.size_mm,
            *extract(find_tissue(mammogram, 0.1), marks, settings, np.random.default_rng(seed)),
        )
        for seed in seeds
        for mammogram, marks in [simulated(seed)]
    ]


def sweeps_of(detector, images):
    return [sweep_clusters(detector.detect(mammogram)[0], marks, 4) for mammogram, marks in images]


@pytest.fixture(scope="module")
def detector():
    fitted = fit_detector(cases_for(settings_for()), settings_for(), 0)
    return with_operating_point(fitted, sweeps_of(fitted, map(simulated, range(20, 26))))


@pytest.mark.parametrize("method", ["arvm", "rvm", "svm"])
@pytest.mark.parametrize("preset", ["default", "paper"])
def test_every_kernel_method_finds_plain_clusters(preset, method):
    settings = settings_for(preset, method)
    fitted = fit_detector(cases_for(settings), settings, 0)
    assert sensitivity_at(sweeps_of(fitted, map(simulated, range(10, 14))), [1]) >= 0.8


@pytest.mark.parametrize("spacing_mm", [0.05, 0.07, 0.1, 0.14])
def test_a_model_works_at_another_pixel_size(detector, spacing_mm):
    sweeps = sweeps_of(detector, [simulated(seed, spacing_mm) for seed in range(10, 14)])
    ((sensitivity, false_positives),) = outcome_at(sweeps, detector.threshold)
    assert sensitivity >= 0.8 and false_positives <= 3


def test_the_grid_is_the_median_spacing_within_limits():
    spacings = [[0.05], [0.14, 0.11, 0.12], [0.2], [0.3]]
    assert [PRESETS["default"].on_grid(each).spacing_mm for each in spacings] == pytest.approx(
        [0.1, 0.12, 0.15, 0.2]
    )
    assert [PRESETS["paper"].on_grid(each).spacing_mm for each in spacings] == [0.05, 0.12, 0.2, 0.3]


def test_a_pixel_size_too_far_from_the_models_is_refused(detector):
    with pytest.raises(CaseError, match=r"0\.2 mm, and a model for 0\.1 mm"):
        detector.detect(simulated(10, 0.2)[0])


def test_unequal_pixel_sides_are_not_swapped(detector):
    mammogram, marks = simulated(11, 0.05)
    squeezed = Mammogram(
        cv2.resize(mammogram.pixels, None, fx=1, fy=0.5, interpolation=cv2.INTER_AREA), (0.05, 0.1)
    )
    assert outcome_at(sweeps_of(detector, [(squeezed, marks)]), detector.threshold)[0, 0] == 1


def test_the_grey_scale_does_not_matter(detector):
    mammogram, _ = simulated(11)
    expected = detector.detect(mammogram)[1]
    clusters = detector.detect(replace(mammogram, pixels=mammogram.pixels * 16 + 1000))[1]
    assert len(expected.scores) >= 2
    np.testing.assert_allclose(clusters.scores, expected.scores, atol=0.1)


def test_the_breast_leaves_out_a_label_and_takes_all_of_a_crop():
    mammogram, _ = simulate_mammogram(rng=1)
    film = mammogram.pixels + 200
    corner = np.s_[:80, :80] if film[500, 0] == 200 else np.s_[:80, -80:]
    film[corner] = 4000
    tissue = find_tissue(replace(mammogram, pixels=film), 0.1)
    assert (
        tissue.area_cm2 == pytest.approx((mammogram.pixels > 0).sum() / 1e4, rel=0.05) and not tissue.warning
    )
    assert find_tissue(replace(mammogram, pixels=film[350:650, 250:450]), 0.1).breast.all()


def test_a_given_mask_limits_the_search(detector):
    mammogram, _ = simulated(11)
    upper = (np.arange(600) < 300)[:, None] & (mammogram.pixels > 0)
    assert 20 < detector.detect(replace(mammogram, breast=upper))[0].xy_mm[:, 1].max() < 30


def test_odd_images_are_skipped_or_doubted(detector):
    mammogram, _ = simulated(11)
    assert "negative" in find_tissue(replace(mammogram, pixels=4095 - mammogram.pixels), 0.1).warning
    for pixels, reason in [(np.zeros((300, 300), np.float32), "blank"), (mammogram.pixels[:30], "too small")]:
        with pytest.raises(SkippedCase, match=reason):
            detector.detect(replace(mammogram, pixels=pixels))
    ramp = np.add.outer(np.arange(300), np.arange(300)).astype(np.float32)
    assert not len(detector.detect(replace(mammogram, pixels=ramp))[1].scores)


def test_a_surgical_clip_is_not_a_cluster():
    mammogram, _ = simulate_mammogram(0, size_mm=SIZE_MM, rng=3)
    pixels = mammogram.pixels.copy()
    pixels[295:303, 215:230] = 4095
    xy_mm = measure_candidates(find_tissue(replace(mammogram, pixels=pixels), 0.1), settings_for()).xy_mm
    assert (np.abs(xy_mm - [22.25, 29.9]) < [0.75, 0.4]).all(axis=1).sum() == 1


def test_neighbours_lift_a_faint_spot():
    xy_mm = np.array([[0, 0], [1, 0], [0, 1], [-1, 0], [0, -1], [50, 50]], float)
    scores = with_context(xy_mm, np.array([-2.0, 1, 1, 1, 1, -2]), settings_for().boosted)
    assert scores[[0, 5]] == pytest.approx([0.4 * -2 + 0.6 * (1 - 1 / 8), 0.4 * -2 + 0.6 * -7])


def test_order_and_patients_names_do_not_matter():
    settings = settings_for()
    cases = cases_for(settings)
    renamed = [replace(case, patient=str(9 - int(case.patient[-1]))) for case in cases[::-1]]
    folds = [
        [{each[index].key for index in test} for _, test in case_folds(each, 2, np.random.default_rng(0))]
        for each in (cases, renamed)
    ]
    assert folds[0] == folds[1] and all(("image 0" in fold) == ("image 1" in fold) for fold in folds[0])
    first, second = (fit_detector(each, settings, 0).classifier for each in (cases, renamed))
    np.testing.assert_array_equal(first.value, second.value)


def test_an_updated_svm_equals_a_retrain_and_leaves_the_old_one():
    settings = settings_for(method="svm")
    cases = cases_for(settings)
    wrong = replace(cases[0], examples=replace(cases[0].examples, positive=~cases[0].examples.positive))
    old, rows = fit_machine([wrong, *cases[1:5]], settings, 0), cases[7].candidates.rows
    before = old.decision_function(rows)
    new = updated_svm(old, [cases[0], *cases[5:]], exact=True).decision_function(rows)
    np.testing.assert_allclose(new, fit_machine(cases, settings, 0).decision_function(rows), atol=2e-3)
    np.testing.assert_array_equal(old.decision_function(rows), before)
    assert np.abs(new - before).max() > 0.1


def test_the_paper_chooses_among_twenty_settings():
    settings = settings_for("paper", "arvm")
    choices = kernel_choices(settings)
    assert len({settings.changed(choice).arvm for choice in choices}) == 20
    assert window_error(cases_for(settings), settings.changed(choices[0]), 0) < 0.1
    assert not kernel_choices(settings_for())


def test_training_needs_normal_tissue():
    (case,) = cases_for(settings_for(), [0])
    marked = replace(case.examples, positive=np.ones_like(case.examples.positive))
    with pytest.raises(RefusedError, match="no normal tissue"):
        fit_detector([replace(case, examples=marked)], settings_for(), 0)
