import numpy as np
import pytest

from pathdist.mammo.provenance import agreement, copied_images

SPOTS = np.column_stack([np.arange(40) * 20.0, np.arange(40) % 7 * 20.0])


def copied(images):
    return copied_images([agreement(marks, SPOTS, 5) for marks in images])


def read(rng, precision, count=8):
    """A reader's clicks, in no order: on the very pixel, or next to it."""
    return rng.permutation(SPOTS[:count]) + (rng.random((count, 1)) > precision)


@pytest.mark.parametrize("precision", [0.1, 0.5, 0.9])
def test_a_reader_who_clicks_on_the_very_pixel_is_seldom_taken_for_the_detector(precision):
    rng = np.random.default_rng(0)
    assert np.mean(copied([read(rng, precision, count) for count in rng.integers(3, 15, 1000)])) < 0.02


@pytest.mark.parametrize(
    "marks",
    [SPOTS[:3], SPOTS[:8][::-1], SPOTS[:12:2], np.vstack([SPOTS[:6], SPOTS[6:9] + 2, [[999, 999]]])],
    ids=["few", "sorted again", "some deleted", "some moved and added"],
)
def test_a_detectors_marks_are_found_among_a_readers(marks):
    rng = np.random.default_rng(0)
    assert copied([marks, *(read(rng, 0.2) for _ in range(20))]) == [True] + [False] * 20


def test_marks_that_a_viewer_rounded_are_still_copies():
    assert agreement(np.rint(SPOTS + 0.4), SPOTS + 0.4, 5).copies == len(SPOTS)
    assert agreement(SPOTS + 0.1, SPOTS + 0.4, 5).copies == 0
