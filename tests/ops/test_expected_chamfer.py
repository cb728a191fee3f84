import itertools

import numpy as np
import pytest
import tensorflow as tf

from ops import expected_chamfer


def test_keep_probabilities_have_a_constant_sum(rng):
    scores = tf.Variable(rng.normal(size=96), dtype="float32")
    with tf.GradientTape() as tape:
        total = tf.reduce_sum(expected_chamfer.compute_keep_probabilities(scores, 32))
    assert float(total) == pytest.approx(32, abs=0.05)
    np.testing.assert_allclose(tape.gradient(total, scores), 0, atol=1e-5)


def test_compute_distance_with_saturated_scores_is_the_chamfer_distance_of_the_selection():
    targets = np.array(list(itertools.product(range(8), range(4))), "f4")
    offsets = np.array([(0.1, 0), (0, 0.3), (0.4, 0)], "f4")
    points = (targets[:, None] + offsets).reshape(1, 96, 2)
    scores = np.tile(np.array([-20, 20, -20], "f4"), 32)[None]
    actual = expected_chamfer.compute_distance(*map(tf.constant, (points, scores, targets[None])))
    assert float(actual[0]) == pytest.approx(0.3 + 0.3, abs=0.01)
