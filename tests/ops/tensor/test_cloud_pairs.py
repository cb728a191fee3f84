"""The input handling that the Chamfer and Sinkhorn ops and their Keras losses share."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf

from ops import chamfer, distances
from ops.tensor import cloud_pairs
from point2point import losses
from tests.support import run_python

UTM_OFFSET = np.array([5e5, 5e6, 300])
# Chamfer distance 0.15. float32 cannot represent these offsets from UTM_OFFSET.
UTM_X = np.array([[[0, 0, 0], [0, 0.1, 0]]]) + UTM_OFFSET
UTM_Y = np.array([[[0, 0, 0], [0, 0.3, 0]]]) + UTM_OFFSET

CONVERTERS = {
    "array": np.asarray,
    "nested_lists": np.ndarray.tolist,
    "list_of_arrays": list,
    "list_of_tensors": lambda points: [tf.constant(cloud) for cloud in points],
    "tensor": tf.constant,
    "keras_variable": lambda points: keras.Variable(points, dtype="float64"),
}


@pytest.mark.parametrize("container", CONVERTERS)
def test_chamfer_op_and_loss_keep_float64_precision(container):
    x, y = map(CONVERTERS[container], (UTM_X, UTM_Y))
    np.testing.assert_allclose(chamfer.distance(x, y), [0.15], rtol=1e-6)
    np.testing.assert_allclose(losses.Chamfer()(x, y), 0.15, rtol=1e-6)


def test_chamfer_centres_each_pair_separately_inside_xla(rng):
    offsets = np.stack([UTM_OFFSET, -UTM_OFFSET])[:, None]
    x, y = rng.random((2, 17, 3)) + offsets, rng.random((2, 29, 3)) + offsets
    specs = [tf.TensorSpec((None, size, 3), tf.float64) for size in (17, 29)]
    compiled = tf.function(lambda x, y: chamfer.distance(x, y), specs, jit_compile=True)
    expected = list(map(distances.chamfer, x, y, strict=True))
    np.testing.assert_allclose(compiled(x, y), expected, rtol=1e-5)


def test_chamfer_has_gradients_for_a_float32_and_a_float64_cloud():
    x = tf.Variable(np.float32([[UTM_OFFSET]]))
    y = tf.Variable(UTM_OFFSET + np.array([[[0.03, 0.04, 0]]]))
    with tf.GradientTape() as tape:
        value = chamfer.distance(x, y)
    x_gradient, y_gradient = tape.gradient(value, [x, y])
    np.testing.assert_allclose(value, [0.1], rtol=1e-6)
    np.testing.assert_allclose(x_gradient, [[[-1.2, -1.6, 0]]], rtol=1e-6)
    np.testing.assert_allclose(y_gradient, [[[1.2, 1.6, 0]]], rtol=1e-6)


@pytest.mark.parametrize(
    ("extra_value", "extra_count", "is_masked"),
    [(0, 9, True), (np.nan, 9, True), (0, 1, False), (-1e15, 1, False), (np.nan, 9, False)],
)
def test_convert_cloud_pair_origin_ignores_padding_and_outliers(
    extra_value, extra_count, is_masked
):
    x = np.concatenate([np.full((1, extra_count, 3), extra_value), UTM_X], axis=1)
    mask = [[not is_masked] * extra_count + [True, True]]
    x, y, _, _ = cloud_pairs.convert_cloud_pair(x, UTM_Y, mask)
    np.testing.assert_allclose(x[:, extra_count:], UTM_X - UTM_OFFSET, atol=1e-7)
    np.testing.assert_allclose(y, UTM_Y - UTM_OFFSET, atol=1e-7)


def test_chamfer_of_fully_masked_float64_clouds_is_zero():
    mask = [[False, False]]
    assert chamfer.distance(UTM_X, UTM_Y, x_mask=mask, y_mask=mask)[0] == 0


def test_convert_cloud_pair_keeps_differences_of_large_integers():
    x = np.full((1, 1, 3), 500_000_000, np.int32)
    x, y, _, _ = cloud_pairs.convert_cloud_pair(x, x + 1)
    np.testing.assert_array_equal(y - x, [[[1, 1, 1]]])


def test_convert_cloud_pair_does_not_change_float32_clouds(rng):
    clouds = rng.normal(40, 1, (2, 2, 17, 3)).astype("f4")
    np.testing.assert_array_equal(cloud_pairs.convert_cloud_pair(*clouds)[:2], clouds)


JAX_PROGRAM = """
import json, sys
sys.modules["tensorflow"] = None  # Keras would import it, which is slow.
import jax, numpy as np
from ops import chamfer
from point2point import losses

origin = np.array([[[5e5, 5e6, 300]]])
y = np.concatenate([origin + (0.03, 0.04, 0), np.zeros((1, 4, 3))], axis=1)
compute_loss = lambda x, mask: chamfer.distance(x, y, y_mask=mask)[0]
value, gradient = jax.jit(jax.value_and_grad(compute_loss))(origin, np.arange(5)[None] < 1)
loss = losses.Chamfer()(origin.tolist(), y[:, :1])
print(json.dumps([float(value), float(loss), *gradient.ravel().tolist()]))
assert (value.dtype, jax.numpy.asarray(y).dtype) == ("float32", "float32")
"""


def test_chamfer_keeps_float64_precision_on_jax():
    pytest.importorskip("jax")
    process = run_python("-W", "error::UserWarning", "-c", JAX_PROGRAM, KERAS_BACKEND="jax")
    assert process.returncode == 0, process.stderr[-3000:]
    assert json.loads(process.stdout) == pytest.approx([0.1, 0.1, -1.2, -1.6, 0], rel=1e-6)
