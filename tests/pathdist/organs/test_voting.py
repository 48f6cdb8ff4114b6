import dataclasses

import numpy as np
import pytest
from scipy import ndimage
from skimage.feature import match_template

from pathdist.organs._features import descend_probing
from pathdist.organs._voting import best_matches
from pathdist.organs.features import draw_probes, image_channels, measure, smooth_stack
from pathdist.organs.patches import shifts
from pathdist.organs.voting import blocks, join_votes, vote, vote_block


def with_settings(forest, changes):
    plan = dataclasses.replace(forest.plan, settings=forest.plan.settings.changed(changes))
    return dataclasses.replace(forest, plan=plan)


def test_features_are_tent_weighted_means_at_their_offsets():
    rng = np.random.default_rng(0)
    image = rng.integers(256, size=(1, 9, 20, 24)).astype(np.uint8)
    levels = [image[0] * 32.0]
    for step in (1, 2, 4, 8):
        weights = np.zeros(2 * step + 1)
        weights[::step] = 0.25, 0.5, 0.25
        levels.append(levels[-1])
        for axis in range(3):
            levels[-1] = ndimage.correlate1d(levels[-1], weights, axis, mode="nearest")
    probes, points = draw_probes(200, [0], [30, 30, 30], rng), rng.integers(image.shape[1:], size=(30, 3))
    assert 60 < (probes[:, 4] >= 0).sum() < 140

    def read(level, *offset):
        return 0 if level < 0 else levels[level][tuple(np.clip(points + offset, 0, [8, 19, 23]).T)]

    expected = [read(*probe[:4]) - read(*probe[4:]) for probe in probes]
    np.testing.assert_allclose(measure(smooth_stack(image_channels(image)), probes, points), expected, atol=4)


def test_reading_features_on_demand_reaches_the_same_leaves(segmenter, abdomens):
    plan, trees = segmenter.forest.plan, segmenter.forest.trees
    image, _ = plan.prepare(abdomens[8][0])
    stack = smooth_stack(image_channels(image))
    points = np.random.default_rng(1).integers(image.shape[1:], size=(200, 3), dtype=np.int32)
    lazy = descend_probing(stack, plan.probes, points, trees.roots, trees.splits, trees.thresholds)
    rows = np.ascontiguousarray(measure(stack, plan.probes, points).T, np.float32)
    np.testing.assert_array_equal(lazy, trees.leaves(rows))


def test_matches_agree_with_scikit_image(segmenter, abdomens):
    plan, patches = segmenter.forest.plan, segmenter.forest.patches
    image, _ = plan.prepare(abdomens[8][0])
    rng = np.random.default_rng(2)
    points = rng.integers(12, 26, size=(10, 3), dtype=np.int32)
    neighbours, starts = rng.integers(len(patches.images), size=(10, 4), dtype=np.int32), shifts(plan)
    flat = np.ravel_multi_index(tuple(starts.T), (9, 9, 9))
    scores, chosen = best_matches(
        image, points, plan.radius, neighbours, (patches.images, patches.moments), flat
    )
    for query, rank in np.ndindex(10, 4):
        template = image[0, *(slice(at - 3, at + 4) for at in points[query])]
        expected = match_template(patches.images[neighbours[query, rank], 0] / 1.0, template / 1.0)
        assert scores[query, rank] == pytest.approx(expected.max(), abs=1e-3)
        assert expected[tuple(starts[chosen[query, rank]])] == pytest.approx(expected.max(), abs=1e-3)

    flat_image = np.full_like(image, 90)
    scores, _ = best_matches(
        flat_image, points, plan.radius, neighbours, (patches.images, patches.moments), flat
    )
    np.testing.assert_allclose(scores, 0, atol=0.5)


@pytest.mark.parametrize("stride", [2, 3, 7])
def test_blocks_equal_the_whole(segmenter, abdomens, stride):
    forest = with_settings(segmenter.forest, {"vote.stride": stride})
    image, _ = forest.plan.prepare(abdomens[8][0])
    # Long enough that a block's halo ends within the volume.
    image = np.concatenate([image, image[:, ::-1], image, image], axis=1)[:, :, 6:30, 8:42].copy()
    whole = vote(forest, image)
    boxes = blocks(image.shape[1:], with_settings(forest, {"vote.block_voxels": 10_000}).plan)
    assert len(blocks(image.shape[1:], forest.plan)) == 1
    assert len(boxes) > 12
    assert len(whole.voxels) > 5000
    np.testing.assert_equal(
        vars(join_votes([vote_block(forest, image, box) for box in boxes[::-1]])), vars(whole)
    )


def test_a_single_voter_without_overlap_pastes_its_own_labels(segmenter, abdomens):
    forest = with_settings(segmenter.forest, {"vote.voters": 1, "vote.stride": 7})
    votes = vote(forest, forest.plan.prepare(abdomens[8][0])[0])
    assert set(votes.shares) == {255}
    assert len(np.unique(votes.voxels)) == len(votes.voxels)
