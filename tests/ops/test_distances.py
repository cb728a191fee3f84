import functools
import itertools

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.spatial.distance import cdist

from ops import chamfer, distances
from ops.errors import InputError
from tests.support import compute_with_gradients

clouds = arrays(np.float64, st.tuples(st.integers(1, 30), st.just(3)), elements=st.floats(-9, 9))


@pytest.mark.parametrize(
    ("convention", "expected"), [("sum", 1.5), ("squared", 2.5), ("larger", 1)]
)
def test_chamfer_conventions_match_hand_computed_values(convention, expected):
    x, y = np.float32([[0], [1]]), np.float32([[0], [3]])
    assert distances.chamfer(x, y, convention) == expected
    assert float(chamfer.distance(x[None], y[None], convention)[0]) == pytest.approx(expected)


@given(clouds, clouds)
def test_nearest_distances_match_brute_force(x, y):
    matrix = cdist(x, y)
    forward, backward = distances.compute_nearest_distances(x, y)
    np.testing.assert_allclose(forward, matrix.min(1), atol=1e-12)
    np.testing.assert_allclose(backward, matrix.min(0), atol=1e-12)


@pytest.mark.parametrize(
    ("convention", "sizes"),
    [("sum", (17, 29)), ("squared", (17, 29)), ("larger", (29, 17)), ("squared", (3000, 3500))],
)
def test_chamfer_loss_matches_dense_autodiff(rng, convention, sizes):
    def compute_dense_loss(x, y):
        exponent = 1 if convention == "squared" else 0.5
        matrix = tf.reduce_sum((x[:, :, None] - y[:, None]) ** 2, -1) ** exponent
        means = [tf.reduce_mean(tf.reduce_min(matrix, axis), 1) for axis in (1, 2)]
        return tf.maximum(*means) if convention == "larger" else sum(means)

    x, y = (rng.normal(size=(size, 3)) for size in sizes)
    loss = functools.partial(chamfer.distance, convention=convention)
    outputs = compute_with_gradients(loss, x, y)
    expected_outputs = compute_with_gradients(compute_dense_loss, x, y)
    for actual, expected in zip(outputs, expected_outputs, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-7)


def test_chamfer_loss_is_zero_for_equal_clouds_with_masked_nan_points(rng):
    points = rng.normal(size=(20, 3))
    padded = np.vstack([points, np.full((5, 3), np.nan)])
    loss = functools.partial(chamfer.distance, x_mask=[np.arange(25) < 20])
    value, x_gradient, y_gradient = compute_with_gradients(loss, padded, points)
    assert value == 0 and not x_gradient.any() and not y_gradient.any()


def test_emd_is_the_minimum_over_all_assignments(rng):
    x, y = rng.normal(size=(2, 6, 3))
    expected = min(
        np.linalg.norm(x - y[list(permutation)], axis=1).mean()
        for permutation in itertools.permutations(range(6))
    )
    assert distances.emd(x, y) == pytest.approx(expected)


def test_emd_rejects_unequal_point_counts():
    with pytest.raises(InputError, match="equally many"):
        distances.emd(np.zeros((3, 2)), np.zeros((4, 2)))
