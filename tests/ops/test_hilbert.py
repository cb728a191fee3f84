import itertools

import numpy as np
import pytest
import tensorflow as tf
from hilbertcurve.hilbertcurve import HilbertCurve
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from ops import hilbert
from ops.errors import InputError
from ops.hilbert import tensor

CLOUDS = arrays(
    np.float32,
    st.tuples(st.integers(1, 80), st.sampled_from([2, 3])),
    elements=st.floats(-1e6, 1e6, width=32, allow_subnormal=False) | st.integers(-2, 2).map(float),
)


def sort_by_comparison(points, bits):
    low = points.min(0)
    scale = points.dtype.type(2**bits) / (points.max(0) - low).max()
    cells = np.minimum(((points - low) * scale).astype(int), 2**bits - 1)
    return np.lexsort((*points.T[::-1], hilbert.encode(cells, bits)))


@pytest.mark.parametrize(
    ("dimensions", "bits"), [(1, 4), (2, 1), (2, 6), (3, 3), (3, 4), (4, 3), (7, 2)]
)
def test_encode_is_an_invertible_nested_curve_with_unit_steps(dimensions, bits):
    cells = np.array(list(itertools.product(range(2**bits), repeat=dimensions)))
    codes = hilbert.encode(cells, bits)
    assert sorted(codes) == list(range(len(cells)))
    assert (np.abs(np.diff(cells[np.argsort(codes)], axis=0)).sum(1) == 1).all()
    np.testing.assert_array_equal(hilbert.decode(codes, dimensions, bits), cells)
    if bits > 1:
        np.testing.assert_array_equal(codes >> dimensions, hilbert.encode(cells >> 1, bits - 1))


def test_decode_matches_the_hilbertcurve_library_up_to_an_axis_swap():
    expected = np.array(HilbertCurve(5, 2).points_from_distances(range(1024)))
    actual = hilbert.decode(np.arange(1024), 2, 5)
    assert (actual == expected).all() or (actual[:, ::-1] == expected).all()


@pytest.mark.parametrize("point_count", [17, 3000, 70_001])
@pytest.mark.parametrize("bits", [3, 16, 21])
def test_argsort_matches_a_comparison_sort(rng, point_count, bits):
    scales = 10.0 ** rng.integers(-6, 1, (point_count, 1))
    points = (rng.normal(size=(point_count, 3)) * scales).astype(np.float32)
    points[::7] = points[0]
    np.testing.assert_array_equal(hilbert.argsort(points, bits), sort_by_comparison(points, bits))


@pytest.mark.parametrize("shape", [(3, 29, 2), (40, 2000, 3), (2, 61_000, 3), (2, 50, 5)])
def test_argsort_sorts_each_cloud_of_a_batch_independently(rng, shape):
    batch = rng.normal(size=shape)
    np.testing.assert_array_equal(
        hilbert.argsort(batch), [hilbert.argsort(cloud) for cloud in batch]
    )


@given(CLOUDS, st.randoms())
def test_sort_is_invariant_to_the_input_order(points, rng):
    original_points = points.copy()
    assert sorted(hilbert.argsort(points)) == list(range(len(points)))
    np.testing.assert_array_equal(points, original_points)
    shuffled = points[rng.sample(range(len(points)), len(points))]
    np.testing.assert_array_equal(hilbert.sort(shuffled), hilbert.sort(points))


@given(CLOUDS)
def test_tensor_argsort_matches_numba(points):
    np.testing.assert_array_equal(tensor.argsort(points[None])[0], hilbert.argsort(points))


@pytest.mark.parametrize("dimensions", [2, 3, 5])
def test_tensor_argsort_matches_numba_under_xla(rng, dimensions):
    points = rng.normal(size=(2, 999, dimensions)).round(1).astype(np.float32)
    actual = tf.function(tensor.argsort, jit_compile=True)(points)
    np.testing.assert_array_equal(actual, hilbert.argsort(points))


@pytest.mark.parametrize("dimensions", [2, 3])
def test_rotate_points_is_a_scaled_rotation_and_identical_under_xla(rng, dimensions):
    matrix = hilbert.rotate_points(np.eye(dimensions))
    np.testing.assert_allclose(matrix @ matrix.T / (matrix[0] @ matrix[0]), np.eye(dimensions))
    points = rng.normal(size=(99, dimensions)).astype(np.float32)
    np.testing.assert_array_equal(
        tf.function(hilbert.rotate_points, jit_compile=True)(points), hilbert.rotate_points(points)
    )


@pytest.mark.parametrize(
    "points",
    [
        np.zeros((0, 3)),
        [[1, 2, 3]],
        [[-1, -5, 0], [-2, 4, 0], [-3, 0, 0]],
        [[0, 0], [1, 1], [1, 0]],
        np.float32([[3e38, 0], [-3e38, 1]]),
    ],
    ids=["empty", "single", "flat", "upper boundary", "huge"],
)
def test_argsort_returns_a_permutation_for_degenerate_clouds(points):
    assert sorted(hilbert.argsort(points)) == list(range(len(points)))


@pytest.mark.parametrize("invalid_value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("point_count", [9, 70_000])
def test_argsort_names_the_non_finite_row(invalid_value, point_count):
    points = np.zeros((point_count, 3))
    points[5, 1] = invalid_value
    with pytest.raises(InputError, match="row 5"):
        hilbert.argsort(points)


def test_sort_resolves_centimetres_in_a_kilometre_wide_scene(rng):
    patch = np.array(list(itertools.product(range(8), repeat=3))) * 0.01 + [5e5, 5e6, 0]
    points = np.vstack([rng.permutation(patch), patch[0] + 1000])
    step_lengths = np.linalg.norm(np.diff(hilbert.sort(points), axis=0), axis=1)
    assert np.sort(step_lengths)[:-1].mean() < 0.012


def test_argsort_and_encode_name_invalid_arguments():
    with pytest.raises(InputError, match=r"\[N, D\]"):
        hilbert.argsort(np.zeros(5))
    with pytest.raises(InputError, match="bits"):
        hilbert.argsort(np.zeros((5, 3)), bits=22)
    with pytest.raises(InputError, match="0 to 7"):
        hilbert.encode([[8, 0]], 3)
