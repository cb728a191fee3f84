"""Compares each layer with a direct implementation of its equations on the dense grid."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from hilbertnet import images, layers
from ops import hilbert

R = 8  # The resolution.
CURVES = pytest.mark.parametrize("curve", ["hilbert", "reshape"])
POINT_COUNTS = pytest.mark.parametrize("point_count", [29, 600])  # Below and above R^3.


def list_slice_voxels(resolution, curve):
    """Returns the voxels (x, y) of a slice in the curve's order."""
    if curve == "reshape":
        return np.array(list(np.ndindex(resolution, resolution)))
    return hilbert.decode(np.arange(resolution**2), 2, resolution.bit_length() - 1)


def flatten_volume(volume, curve="hilbert"):
    """Eq. 5: maps `[x, y, z, C]` to `[curve index, z, C]`."""
    return np.array([volume[x, y] for x, y in list_slice_voxels(len(volume), curve)])


def voxelize_points(points, features):
    """Returns each voxel's mean features, or NaN if it is empty."""
    volume = np.full((R, R, R, features.shape[1]), np.nan)
    cells = ((points + 1) * R / 2).astype(int)
    for cell in np.unique(cells, axis=0):
        volume[tuple(cell)] = features[(cells == cell).all(axis=1)].mean(axis=0)
    return volume


def sample_clouds(rng, point_count, curve="hilbert"):
    """Returns four clouds, their sparse image, and the dense volume of cloud 1."""
    points = (rng.integers(0, 1024, (4, point_count, 3)) + 0.5).astype("f4") / 512 - 1
    features = rng.normal(size=(4, point_count, 3)).astype("f4")
    image = layers.HilbertFlatten(R, curve)([points, features])
    return points, image, voxelize_points(points[1], features[1])


def assert_image_equal(image, expected):
    length, resolution, _ = expected.shape
    actual = images.to_dense(image, resolution, length)[1]
    np.testing.assert_allclose(actual, np.nan_to_num(expected), atol=2e-4)
    assert np.count_nonzero(image[1][1] >= 0) == np.count_nonzero(np.isfinite(expected[..., 0]))


@settings(max_examples=6)
@given(st.sampled_from([1, 29, 600]), st.sampled_from(["hilbert", "reshape"]), st.integers(0, 99))
def test_flatten_matches_equation_5(point_count, curve, seed):
    _, image, volume = sample_clouds(np.random.default_rng(seed), point_count, curve)
    assert_image_equal(image, flatten_volume(volume, curve))


@CURVES
@POINT_COUNTS
def test_pooling_matches_equation_11(rng, curve, point_count):
    _, image, volume = sample_clouds(rng, point_count, curve)
    pooled = np.fmax.reduce(volume.reshape(R // 2, 2, R // 2, 2, R // 2, 2, 3), axis=(1, 3, 5))
    assert_image_equal(layers.HilbertPooling(R, curve=curve)(image), flatten_volume(pooled, curve))


def test_pooling_ablation_pools_the_image_in_2d(rng):
    _, image, volume = sample_clouds(rng, 99)
    blocks = flatten_volume(volume).reshape(R * R // 2, 2, R // 2, 2, 3)
    pooled = np.fmax.reduce(blocks, axis=(1, 3))
    assert_image_equal(layers.HilbertPooling(R, plane=True)(image), pooled)


def interpolate_linearly(array, position):
    """Returns the weighted sum of the cells around `position`, and the number that are occupied."""
    total = np.zeros(array.shape[-1])
    occupied_count = 0
    lower = np.floor(np.subtract(position, 0.5))
    for corner in itertools.product((0, 1), repeat=len(position)):
        cell = (lower + corner).astype(int)
        if (cell >= 0).all() and (cell < array.shape[:-1]).all() and np.isfinite(array[*cell][0]):
            total += np.prod(1 - np.abs(cell + 0.5 - position)) * array[*cell]
            occupied_count += 1
    return total, occupied_count


@POINT_COUNTS
@pytest.mark.parametrize("method", ["hilbert", "bilinear", "trilinear"])
def test_interpolation_matches_equations_6_to_9(rng, method, point_count):
    points, image, volume = sample_clouds(rng, point_count)
    layer = layers.HilbertInterpolation(5, R, method=method)
    actual = layer([*image, points])[1, :40]
    dense_image = flatten_volume(volume)
    expected = []
    for x, y, z in (points[1, :40].astype(float) + 1) * R / 2:
        if method == "hilbert":
            curve_position = (hilbert.encode([int(x * 128), int(y * 128)], 10) + 0.5) / 128**2
            value, occupied_count = interpolate_linearly(dense_image, (curve_position, z))
            expected.append(value * (4 - occupied_count + 1))
        elif method == "bilinear":
            expected.append(interpolate_linearly(volume[int(x)], (y, z))[0])
        else:
            expected.append(interpolate_linearly(volume, (x, y, z))[0])
    np.testing.assert_allclose(actual, np.array(expected) @ layer.kernel.numpy(), atol=2e-4)


def compute_dense_attention(layer, dense_image, mask):
    """Eq. 12-13 with dense convolutions, masked to the occupied cells."""

    def convolve_image(kernel):
        return tf.nn.conv2d(dense_image, kernel, 1, "SAME") * mask

    y = convolve_image(layer.mixed)
    if layer.map_count:
        query, key = convolve_image(layer.query), convolve_image(layer.key)
        weights = tf.nn.softmax(tf.einsum("bhic,bhjc->bcij", query, key))
        y += tf.einsum("bcij,bhjc->bhic", weights, y @ layer.value) @ layer.restore
    mean, variance = tf.nn.weighted_moments(y, [0, 1, 2], mask)
    return tf.nn.relu((y - mean) / tf.sqrt(variance + 1e-5) * layer.gamma + layer.beta) * mask


@POINT_COUNTS
@pytest.mark.parametrize("attend", [True, False])
def test_attention_and_its_gradients_match_equations_12_and_13(rng, attend, point_count):
    _, (features, cells), _ = sample_clouds(rng, point_count)
    layer = layers.HilbertAttention(11, R, attend=attend)
    layer([features, cells])
    assert layer.map_count == (2 if attend else 0)
    layer.set_weights([rng.uniform(-0.5, 0.6, weight.shape) for weight in layer.get_weights()])
    mask = images.to_dense([images.make_occupancy_mask(cells), cells], R)
    upstream = rng.normal(size=(R * R, R, 11))
    results = []
    for is_reference in (False, True):
        with tf.GradientTape() as tape:
            tape.watch(features)
            if is_reference:
                y = compute_dense_attention(layer, images.to_dense([features, cells], R), mask)
            else:
                y = images.to_dense(layer([features, cells], training=True), R)
            loss = y * upstream
        outputs = [y, *tape.gradient(loss, [features, *layer.trainable_variables])]
        results.append(map(tf.convert_to_tensor, outputs))
    for actual, expected in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-3 * np.abs(expected).max())
