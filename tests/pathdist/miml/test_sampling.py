import numpy as np

from pathdist.miml.bags import Bags, TrainingSet
from pathdist.miml.novelty import Novelty
from pathdist.miml.views import VIEWS, Basis

SLIDES = 60


def slides_apart():
    """Bags the size of slides, each far along an axis of its own."""
    rng = np.random.default_rng(0)
    return [0.01 * rng.normal(size=(960, SLIDES)) + axis for axis in np.eye(SLIDES)]


def test_scaling_landmarks_and_novelty_see_every_slide():
    data, rng = TrainingSet.of(slides_apart(), np.arange(SLIDES)[:, None] % 2), np.random.default_rng(0)
    kernel = Basis.fit(VIEWS["local"], data, 256, rng).kernel
    np.testing.assert_allclose(kernel.scaling.centre, 1 / SLIDES, rtol=0.1)
    assert len(set(kernel.landmarks.argmax(axis=1))) > 0.9 * SLIDES
    np.testing.assert_allclose(Novelty.fit(data, rng).scaling.centre, 1 / SLIDES, rtol=0.1)


def test_a_sample_keeps_to_its_rows_and_size_and_leaves_images_whole():
    sizes = [15] * 20 + [960] * 20
    bags = Bags.of([np.full((size, 1), row) for row, size in enumerate(sizes)])
    sample = bags.sample(1000, np.random.default_rng(0), np.arange(0, 40, 2))
    assert sample.means(sample.instances).ravel().tolist() == list(range(0, 40, 2))
    assert sample.sizes.tolist() == [15] * 10 + [50] * 10
