import itertools

import numpy as np
import pytest
from nibabel.orientations import apply_orientation, inv_ornt_aff
from scipy import ndimage

from pathdist.errors import RefusedError, SkippedCase
from pathdist.organs import Scan, Truth, train
from pathdist.organs.planning import make_plan, survey
from pathdist.organs.settings import PRESETS
from pathdist.simulate import CT_ORGANS, simulate_ct
from pathdist_storage.encoding import codec


def dice(segmenter, cases):
    """(organs,) means."""
    scores = []
    for scan, truth in cases:
        found = segmenter.segment(scan).labels
        masks = [(found == n, truth.labels == n) for n in range(1, len(segmenter.names) + 1)]
        scores.append([2 * (a & b).sum() / (a.sum() + b.sum()) for a, b in masks])
    return np.mean(scores, axis=0)


def plan_for(cases, settings):
    return make_plan([survey(*case) for case in cases], settings, np.random.default_rng(0))


def test_new_scans_are_segmented_and_not_doubted(segmenter, abdomens):
    assert dice(segmenter, abdomens[8:]).min() > 0.92
    assert [segmenter.segment(scan).doubts for scan, _ in abdomens[8:]] == [()] * 3


def test_the_papers_method_works_and_the_default_beats_it(segmenter, abdomens):
    settings = PRESETS["paper"].changed({"patches.count": 4000, "patches.features": 300})
    paper = train(*zip(*abdomens[:8], strict=True), CT_ORGANS, settings=settings)
    assert paper.refiners == [None] * 4
    assert 0.75 < dice(paper, abdomens[8:]).mean() < dice(segmenter, abdomens[8:]).mean() - 0.03


def test_all_48_axis_orders_and_flips_give_the_same_mask(segmenter, abdomens):
    scan = abdomens[8][0]
    expected = segmenter.segment(scan).labels
    for order, flips in itertools.product(
        itertools.permutations(range(3)), itertools.product((1, -1), repeat=3)
    ):
        turn = np.column_stack([order, flips])
        turned = Scan(
            apply_orientation(scan.values, turn).copy(), scan.affine @ inv_ornt_aff(turn, scan.shape)
        )
        np.testing.assert_array_equal(segmenter.segment(turned).labels, apply_orientation(expected, turn))


def test_a_finer_scan_and_a_tilted_one_are_resampled(segmenter):
    ct = simulate_ct((160, 120, 50), rng=np.random.default_rng(1))
    shear = np.eye(4)
    shear[2, 1], shear[2, 3] = 0.1, -6  # about 15 degrees
    tilted = [ndimage.affine_transform(a, shear, order=0, mode="nearest") for a in (ct.values, ct.labels)]
    for values, labels, affine in ((ct.values, ct.labels, ct.affine), (*tilted, ct.affine @ shear)):
        assert dice(segmenter, [(Scan(values, affine), Truth.of(labels, [1, 2, 3, 4]))]).min() > 0.85


def test_an_organ_cut_by_the_edge_or_beyond_it_says_so(segmenter, abdomens):
    scan, truth = abdomens[9]
    top = int(np.argwhere(truth.labels == 3)[:, 2].mean()) + 2
    assert not (truth.labels[..., :top] == 2).any()
    found = segmenter.segment(Scan(scan.values[..., :top], scan.affine)).organs
    assert found.truncated[2:].all()
    assert found.sizes[1] == 0
    assert not segmenter.segment(scan).organs.truncated.any()


def test_wrong_scans_are_doubted(segmenter, abdomens):
    scan = abdomens[8][0]
    noise = np.random.default_rng(2).normal(0, 300, scan.shape)
    for values in (scan.values[:, :, ::-1], scan.values[:, ::-1], noise, np.zeros(scan.shape)):
        assert segmenter.segment(Scan(values, scan.affine)).doubts
    assert "Hounsfield" in segmenter.segment(Scan(scan.values + 1024, scan.affine)).doubts[-1]
    with pytest.raises(SkippedCase, match="2D image"):
        segmenter.segment(Scan(np.zeros((20, 20, 3), np.uint8)))


def test_an_organ_that_was_not_contoured_is_unknown_and_not_background(abdomens, quick):
    scores = {}
    for absent in ("unknown", "background"):
        truths = [
            Truth.of(truth.labels * ((truth.labels != 2) | (i < 2)), [1, 2, 3, 4], absent=absent)
            for i, (_, truth) in enumerate(abdomens[:8])
        ]
        settings = quick.changed({"refine.rounds": 0})
        model = train([scan for scan, _ in abdomens[:8]], truths, CT_ORGANS, settings=settings)
        scores[absent] = dice(model, abdomens[8:])[1]
    assert scores["unknown"] > 0.75
    assert scores["unknown"] > scores["background"] + 0.1


def test_mirroring_needs_symmetric_organs(abdomens, quick):
    def mirror(values):
        return plan_for([(scan, Truth.of(truth.labels, values)) for scan, truth in abdomens], quick).mirror

    assert mirror([3, 4]).tolist() == [0, 2, 1]
    assert mirror([1, 2, 3, 4]) is None
    assert mirror([4]) is None


def test_mirrored_training_keeps_left_and_right_apart(abdomens, quick):
    cases = [(scan, Truth.of(truth.labels, [3, 4])) for scan, truth in abdomens]
    model = train(*zip(*cases[:4], strict=True), ["right", "left"], settings=quick)
    assert model.forest.plan.mirror is not None
    assert dice(model, cases[8:]).min() > 0.9


def test_the_grid_follows_the_scans_and_their_smallest_organ(quick):
    ct = simulate_ct((190, 145, 64), rng=np.random.default_rng(3))
    cases = [(Scan(ct.values, ct.affine), Truth.of(ct.labels, [1, 2, 3, 4]))]
    np.testing.assert_allclose(plan_for(cases, quick).spacing, [4, 2, 2], rtol=0.1)
    coarse = plan_for(cases, quick.changed({"grid.organ_voxels": 1000}))
    assert 850 < coarse.organ_voxels.min() <= 1000


def test_a_scale_without_units_does_not_matter(abdomens, quick):
    cases = [(Scan(scan.values + 1200.0, scan.affine), truth) for scan, truth in abdomens[:2]]
    plan, scan = plan_for(cases, quick), cases[0][0]
    assert plan.kind == "volume"
    scaled = plan.prepare(Scan(scan.values * 1e4, scan.affine))[0]
    np.testing.assert_allclose(scaled, plan.prepare(scan)[0], atol=1)


def test_colour_images_use_the_same_steps(abdomens, quick):
    rng = np.random.default_rng(4)

    def picture():
        rows, columns = np.indices((60, 80))
        spots = [np.hypot(rows - rng.uniform(15, 45), columns - x) < rng.uniform(8, 13) for x in (20, 60)]
        red, green = rng.permutation(spots)
        # All three are equally bright, so only colour tells them apart.
        rgb = np.array([[120, 120, 120], [180, 90, 120], [60, 150, 120]])[red + 2 * green]
        return Scan(rng.normal(rgb, 12).astype(np.uint8)), Truth.of(red.view(np.uint8), [1])

    cases = [picture() for _ in range(9)]
    model = train(*zip(*cases[:6], strict=True), ["red"], settings=quick.changed({"patches.count": 2000}))
    assert dice(model, cases[6:])[0] > 0.95
    with pytest.raises(RefusedError, match="mix 2D images and 3D volumes"):
        plan_for([cases[0], (abdomens[0][0], Truth.of(abdomens[0][1].labels, [1]))], quick)


def test_one_scan_is_enough_to_train_on(abdomens, quick):
    assert dice(train(*zip(*abdomens[:1], strict=True), CT_ORGANS, settings=quick), abdomens[:1]).min() > 0.8


def test_a_saved_model_gives_the_same_mask(segmenter, abdomens):
    loaded, scan = codec.from_bytes(codec.to_bytes(segmenter)), abdomens[8][0]
    np.testing.assert_array_equal(loaded.segment(scan).labels, segmenter.segment(scan).labels)
