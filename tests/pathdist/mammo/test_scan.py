from dataclasses import replace

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.polynomial.chebyshev import chebval
from scipy import ndimage, signal

from pathdist.classifiers.expansion import KernelExpansion
from pathdist.mammo import Marks
from pathdist.mammo.detector import Detector, join_bands, scanned_candidates
from pathdist.mammo.examples import background_positions, extract, spot_count
from pathdist.mammo.filtering import corrected_centres, high_pass_kernel, high_passed
from pathdist.mammo.marks import near_pairs
from pathdist.mammo.scan import scan_rows, score_map
from pathdist.mammo.settings import PRESETS
from pathdist.mammo.tissue import Tissue, find_tissue, peaks
from pathdist.simulate import simulate_mammogram

PAPER = PRESETS["paper"].on_grid([0.1])


def mixed(width=15):
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(5, width**2))
    return KernelExpansion(centres, np.arange(5), np.full(5, 0.3 / width**2), rng.normal(size=5), -0.5)


def window_by_window(image, classifier, width=15):
    windows = sliding_window_view(image.astype(np.float64), (width, width))
    return classifier(windows.reshape(-1, width**2)).reshape(windows.shape[:2])


def test_the_high_pass_has_the_response_of_mcclellans_transform():
    taps = -signal.firwin(41, 0.125)
    taps[20] += 1
    u, v = np.cos(2 * np.pi * np.indices((64, 64)) / 64)
    expected = chebval((-1 + u + v + u * v) / 2, np.append(taps[20], 2 * taps[21:]))
    response = np.abs(np.fft.fft2(high_pass_kernel(41, 0.125), (64, 64)))
    np.testing.assert_allclose(response, np.abs(expected), atol=1e-12)
    assert response[0, 0] < 1e-12 and response[0, 4] == pytest.approx(0.5, abs=0.01)


def test_a_mark_moves_to_its_speck_and_no_further_than_the_radius():
    image = np.zeros((40, 60), np.float32)
    image[10, 30], image[10, 40] = 1, 5
    assert corrected_centres(image, np.array([[28, 12]]), 3).tolist() == [[30, 10]]


def test_the_scan_equals_scoring_each_window():
    image = np.random.default_rng(1).normal(size=(150, 270)).astype(np.float32)
    expected = window_by_window(image, mixed())
    np.testing.assert_allclose(score_map(image, mixed()), expected, atol=1e-5 * np.abs(expected).max())


def test_haloed_rows_give_the_peaks_of_the_whole_image():
    image = np.random.default_rng(2).normal(size=(90, 140)).astype(np.float32)
    scores = window_by_window(np.pad(image, 7, "reflect"), mixed())
    y, x = np.nonzero(scores == ndimage.maximum_filter(scores, 5))
    neighbours = ndimage.maximum_filter(scores, footprint=np.arange(9).reshape(3, 3) != 4, mode="mirror")
    tissue = Tissue(image, np.ones(image.shape, bool), np.full(2, 0.1), np.zeros(2))
    parts = [scan_rows(tissue, range(top, top + 13), mixed(), None, 2) for top in range(0, 90, 13)]
    np.testing.assert_array_equal(np.vstack([xy for xy, _ in parts]), np.column_stack([x, y]))
    np.testing.assert_allclose(np.concatenate([s for _, s in parts]), neighbours[y, x], atol=1e-5)


def test_parts_join_to_the_whole_scan_and_stored_windows_score_alike():
    tissue = find_tissue(simulate_mammogram(size_mm=(40, 130), rng=0)[0], 0.1)
    detector = Detector(PAPER, mixed())
    whole, parts = detector.scan(tissue), [detector.scan(tissue, part, 4) for part in range(4)]
    assert sum(len(part.scores) > 0 for part in parts) == 3
    joined = join_bands(parts, spot_count(tissue, PAPER))
    np.testing.assert_array_equal(joined.xy_mm, whole.xy_mm)
    np.testing.assert_array_equal(joined.scores, whole.scores)
    again = detector.score(scanned_candidates(tissue, whole, PAPER))
    assert np.median(np.abs(again.scores - whole.scores)) < 1e-3


def test_a_screen_that_passes_everything_changes_nothing():
    tissue = find_tissue(simulate_mammogram(size_mm=(20, 25), rng=0)[0], 0.1)
    dense = Detector(PAPER, mixed())
    screened = replace(dense, screen=replace(mixed(), bias=1e6)).scan(tissue)
    np.testing.assert_allclose(screened.scores, dense.scan(tissue).scores, atol=1e-4)
    assert not len(replace(dense, screen=replace(mixed(), bias=-1e6)).scan(tissue).scores)


def test_a_plateau_is_one_peak():
    scores = np.zeros((9, 9), np.float32)
    scores[3:5, 4:7] = 1
    assert peaks(scores, scores > 0, 1).tolist() == [[4, 3]]


def test_near_pairs_equal_all_pairs():
    xy = np.random.default_rng(0).integers(0, 30, (80, 2))
    expected = np.argwhere(np.triu(np.hypot(*(xy[:, None] - xy).T) <= 5, 1))
    assert sorted(near_pairs(xy, 5).tolist()) == expected.tolist()


def test_background_windows_overlap_no_other_window():
    mammogram, marks = simulate_mammogram(size_mm=(30, 40), rng=1)
    tissue = find_tissue(mammogram, 0.1)
    taken = np.rint(tissue.to_pixels(marks.xy_mm)).astype(int)
    xy = background_positions(tissue, marks, taken, 15, 120, np.random.default_rng(0))
    apart = np.abs(xy[:, None] - np.vstack([xy, taken])).max(axis=2)
    assert len(xy) == 120 and (apart < 15).sum() == len(xy) and tissue.breast[xy[:, 1], xy[:, 0]].all()


def test_the_papers_windows():
    mammogram, marks = simulate_mammogram(3, contrast=2, rng=2)
    tissue, rng = find_tissue(mammogram, 0.1), np.random.default_rng(0)
    filtered = high_passed(tissue, PAPER.scan)
    assert filtered.pixels[filtered.breast].std() == pytest.approx(1, abs=1e-3)
    examples, _ = extract(tissue, Marks(marks.xy_mm + 0.2, marks.radius_mm), PAPER, rng)
    assert examples.rows.shape[1] == 225 and (~examples.positive).sum() == 2 * examples.positive.sum()
    assert examples.rows[examples.positive].mean(axis=0).argmax() == 112
    assert extract(tissue, replace(marks, complete=False), PAPER, rng)[0].positive.all()
