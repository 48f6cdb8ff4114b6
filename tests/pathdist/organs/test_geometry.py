import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from pathdist.errors import CaseError
from pathdist.organs import Scan
from pathdist.organs.geometry import Grid, paint, resample, working_grid


@st.composite
def affines(draw):
    """Any axis order and flips, unequal spacing, and perhaps a rotation and a gantry's shear."""
    axes = np.eye(3)[:, draw(st.permutations(range(3)))] * draw(st.tuples(*[st.sampled_from([-1, 1])] * 3))
    spacing = draw(st.tuples(*[st.floats(0.6, 2.5)] * 3))
    turn = Rotation.from_rotvec(draw(st.tuples(*[st.sampled_from([0, 0, 0.1, -0.4])] * 3))).as_matrix()
    shear = np.eye(3)
    shear[1, 2] = draw(st.sampled_from([0, 0, 0.3]))
    affine = np.eye(4)
    affine[:3] = np.column_stack(
        [turn @ shear @ axes * spacing, draw(st.tuples(*[st.floats(-500, 500)] * 3))]
    )
    return affine


def places(grid):
    return grid.to_patient(np.moveaxis(np.indices(grid.shape), 0, -1))


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(affines(), st.tuples(*[st.integers(2, 7)] * 3))
def test_an_upright_view_keeps_every_voxel_in_its_place(affine, shape):
    numbers = np.arange(np.prod(shape)).reshape(shape)
    scan = Scan(numbers, affine)
    upright = scan.upright(numbers)
    np.testing.assert_array_equal(scan.as_stored(upright), numbers)
    np.testing.assert_allclose(
        places(scan.grid), places(Grid(shape, affine)).reshape(-1, 3)[upright], atol=1e-9
    )
    assert (scan.grid.affine[[2, 1, 0], [0, 1, 2]] > 0).all()


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(affines(), st.tuples(*[st.floats(0.8, 3)] * 3))
def test_a_mask_comes_back_from_the_working_grid_to_where_it_was(affine, spacing):
    stored = Grid((44, 48, 52), affine)
    centre = stored.to_patient([19, 26, 30])
    distance = np.linalg.norm(places(stored) - centre, axis=-1)
    scan = Scan(distance, affine)
    grid = working_grid(scan.grid, np.array(spacing))
    working = resample(scan.upright(distance), scan.grid, grid)
    true = np.linalg.norm(places(grid) - centre, axis=-1)
    shell = (true > 5) & (true < 8)
    assert np.abs(working - true)[shell].max() < 0.5

    labels = scan.as_stored(paint([(3, np.clip(0.5 + (7 - working) / 8, 0, 1), grid)], scan.grid))
    assert (labels[distance < 6.3] == 3).all()
    assert (labels[distance > 7.3] == 0).all()


def test_shrinking_averages_and_does_not_alias():
    stripes = np.broadcast_to(np.arange(64) % 2 * 100, (8, 8, 64))
    source = Scan(stripes.T, np.eye(4)).grid
    np.testing.assert_allclose(resample(stripes, source, working_grid(source, np.full(3, 4.0))), 50)


def test_a_scan_near_the_working_spacing_keeps_its_voxels():
    values = np.random.default_rng(0).random((5, 6, 7), np.float32)
    source = Scan(values.T, np.diag([1.01, 0.99, 2.5, 1])).grid
    np.testing.assert_array_equal(
        resample(values, source, working_grid(source, np.array([2.5, 1, 1]))), values
    )


def test_two_organs_that_outvote_the_background_together_leave_no_gap():
    grid = Grid((1, 1, 3), np.eye(4))
    shares = np.array([[[[0.9, 0.4, 0.2]]], [[[0.0, 0.35, 0.3]]]])
    assert paint([(1, shares[0], grid), (2, shares[1], grid)], grid).tolist() == [[[1, 1, 0]]]


def test_a_scan_with_spacing_in_the_wrong_unit_is_refused_before_it_fills_memory():
    with pytest.raises(CaseError, match=r"spans 99000 x 99000 x 99000 mm.*check its spacing"):
        working_grid(Grid((100, 100, 100), np.diag([1000.0, 1000, 1000, 1])), np.full(3, 3.0))
