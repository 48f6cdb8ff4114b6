import cv2
import numpy as np
import pytest

from pathdist.biopsy import FeatureSettings, RegionSettings, describe
from pathdist.biopsy.quality import FAULTS, QualityLimits
from pathdist.biopsy.variation import varied
from pathdist.simulate import simulate_biopsy
from tests.biopsy_support import SPOILT


def image(seed, shape=(192, 256)):
    return simulate_biopsy(["acanthosis"], shape=shape, rng=np.random.default_rng(seed)).rgb


def quality(*images):
    return np.array(
        [
            describe(rgb, RegionSettings(method="none"), FeatureSettings(kind="paper")).quality
            for rgb in images
        ]
    )


@pytest.fixture(scope="module")
def limits():
    images, rng = list(map(image, range(30))), np.random.default_rng(0)
    return QualityLimits.fit(quality(*images), quality(*(varied(rgb, rng) for rgb in images)))


@pytest.mark.parametrize("name", SPOILT)
def test_each_fault_is_named(limits, name):
    faults = limits.faults(quality(SPOILT[name](image(100))))[0]
    assert [fault for fault, found in zip(FAULTS, faults, strict=True) if found] == [name.split()[-1]]


def test_sound_pale_softened_and_framed_images_have_no_fault(limits):
    rgb, frame = image(100), np.zeros((192, 256, 1), np.uint8)
    framed = rgb * cv2.circle(frame, (128, 96), 125, 1, -1)
    images = rgb, 255 - (255 - rgb) // 2, cv2.GaussianBlur(rgb, (0, 0), 0.8), framed
    assert not limits.faults(quality(*images)).any()


def test_a_faint_image_is_noticed_and_a_sharpened_one_is_not_taken_for_it(limits):
    rgb = image(100)
    sharpened = cv2.addWeighted(rgb, 3, cv2.GaussianBlur(rgb, (0, 0), 2), -2, 0)
    assert [limits.is_faint(quality(each)) for each in (255 - (255 - rgb) // 4, sharpened)] == [True, False]


def test_faulty_training_fields_do_not_make_their_faults_usual():
    spoilt = quality(*(spoil(image(0)) for name, spoil in SPOILT.items() if name != "fold"))
    limits = QualityLimits.fit(np.vstack([quality(*map(image, range(20))), spoilt]), spoilt[:0])
    assert limits.faults(spoilt).any(axis=1).all()


def test_a_large_image_is_judged_where_it_has_tissue(limits):
    large = np.full((1000, 1400, 3), 244, np.uint8)
    large[-384:, -512:] = np.tile(image(100), (2, 2, 1))
    assert limits.faults(quality(large, cv2.GaussianBlur(large, (0, 0), 4)))[:, 0].tolist() == [False, True]


def test_a_copy_differs_in_colour_but_keeps_its_glass_and_its_places():
    rgb, rng = image(0), np.random.default_rng(0)
    copies = np.array([varied(rgb, rng) for _ in range(20)])
    assert copies[:, 120:].mean(axis=(1, 2, 3)).std() > 8 and copies[:, :5].mean() > 235
    assert all(np.corrcoef(copy[..., 1].ravel(), rgb[..., 1].ravel())[0, 1] > 0.85 for copy in copies)
