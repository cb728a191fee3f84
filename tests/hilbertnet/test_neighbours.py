"""Compares the kNN layers with a k-d tree and with direct implementations."""

import numpy as np
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import KDTree

from hilbertnet import layers


@settings(max_examples=12)
@given(st.integers(1, 40), st.integers(1, 9), st.integers(0, 99))
def test_nearest_matches_a_kd_tree_and_repeats_the_farthest(point_count, neighbour_count, seed):
    clouds = np.random.default_rng(seed).normal(size=(2, 5 + point_count, 3)).astype("f4")
    queries, points = np.split(clouds, [5], axis=1)
    ranks = np.minimum(np.arange(neighbour_count) + 1, point_count)
    expected = KDTree(points[1]).query(queries[1], ranks)[1]
    np.testing.assert_array_equal(layers.Nearest(neighbour_count)([queries, points])[1], expected)


def test_patch_max_pools_an_mlp_over_the_neighbours(rng):
    centres, points = (rng.normal(size=shape).astype("f4") for shape in ((2, 4, 3), (2, 9, 5)))
    neighbour_indices = rng.integers(9, size=(2, 4, 3), dtype="i4")
    layer = layers.Patch(6)
    outputs = layer([centres, points, neighbour_indices])
    for centre, indices, actual in zip(centres[1], neighbour_indices[1], outputs[1], strict=True):
        hidden = np.maximum((points[1, indices] - [*centre, 0, 0]) @ layer.first.kernel.numpy(), 0)
        expected = np.maximum((hidden @ layer.kernel.numpy()).max(axis=0), 0)
        np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_edges_match_an_edge_convolution_and_its_gradients_with_tied_neighbours(rng):
    x = tf.constant(rng.normal(size=(2, 7, 4)), tf.float32)
    neighbour_indices = rng.integers(7, size=(2, 7, 5), dtype="i4")
    layer = layers.Edges(6)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        actual = layer([x, neighbour_indices])
        edges = tf.gather(x, neighbour_indices, batch_dims=1) - x[:, :, None]
        expected = tf.nn.relu(tf.reduce_max(edges @ layer.kernel, axis=2))
    np.testing.assert_allclose(actual, expected, atol=1e-4)
    gradients = (tape.gradient(output, [x, layer.kernel]) for output in (actual, expected))
    for actual_gradient, expected_gradient in zip(*gradients, strict=True):
        np.testing.assert_allclose(actual_gradient, expected_gradient, atol=1e-3)
