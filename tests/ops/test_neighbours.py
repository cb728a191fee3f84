import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from scipy import spatial

from datasets import reading
from ops import hilbert, neighbours
from ops.errors import InputError
from ops.tensor.neighbourhoods import pool_neighbours
from tests.support import make_room, simulate_street_scan


@pytest.fixture(scope="module")
def search_any_size():
    """One graph for every B and N, as in a SavedModel."""
    graph = tf.function(
        lambda points: neighbours.find_neighbours(points, 16),
        [tf.TensorSpec((None, None, 3))],
        autograph=False,
    )
    return lambda points: graph(np.float32(points)).numpy()


def compute_recall(points, indices):
    """The fraction of distinct results that are no farther than SciPy's last neighbour."""
    radii = spatial.KDTree(points).query(points, indices.shape[1])[0][:, -1:]
    indices = np.sort(indices, axis=1)
    assert (np.diff(indices, axis=1) > 0).all()
    return np.mean(np.linalg.norm(points[indices] - points[:, None], axis=2) <= radii + 1e-5)


@pytest.mark.parametrize(
    "points",
    [
        make_room(0, 6000)[:, :3],
        simulate_street_scan(beam_count=16),
        np.random.default_rng(0).random((3001, 3)) * (1, 1, 0),
        np.random.default_rng(0).random((500, 3)).repeat(5, axis=0),
    ],
    ids=["room", "scan", "flat", "duplicates"],
)
def test_find_neighbours_recalls_nine_tenths(search_any_size, points):
    points = hilbert.sort(np.float32(points))
    indices = search_any_size(points[None])[0]
    assert compute_recall(points, indices) >= 0.9
    np.testing.assert_array_equal(indices[:, 0], np.arange(len(points)))


def test_find_neighbours_recalls_nine_tenths_of_a_real_scan(search_any_size, real_data):
    points = hilbert.sort(reading.read(real_data / "files/kitti_scans/0000000020.bin").points)
    assert compute_recall(points, search_any_size(points[None])[0]) >= 0.9


@given(point_count=st.integers(1, 64), seed=st.integers(0, 99))
def test_find_neighbours_is_exact_on_small_clouds(search_any_size, point_count, seed):
    clouds = hilbert.sort(np.random.default_rng(seed).random((2, point_count, 3), np.float32))
    for points, indices in zip(clouds, search_any_size(clouds), strict=True):
        expected = np.argsort(spatial.distance.cdist(points, points), axis=1)[:, :16]
        np.testing.assert_array_equal(indices[:, :point_count], expected)
        assert (indices[:, point_count:] == indices[:, :1]).all()


def test_find_neighbours_agrees_for_static_and_dynamic_sizes(search_any_size, rng):
    clouds = hilbert.sort(rng.random((2, 1001, 3), np.float32))
    actual = neighbours.find_neighbours(clouds, 5).numpy()
    assert actual.dtype == np.int32
    np.testing.assert_array_equal(actual, search_any_size(clouds)[..., :5])


def test_find_neighbours_includes_each_of_many_equal_points(search_any_size):
    indices = search_any_size(np.ones((1, 300, 3)))[0]
    np.testing.assert_array_equal(indices[:, 0], np.arange(300))
    assert indices.max() < 300


@pytest.mark.parametrize(
    ("shape", "neighbour_count"), [((9, 3), 4), ((1, 0, 3), 4), ((1, 9, 3), 0)]
)
def test_find_neighbours_rejects_invalid_arguments(shape, neighbour_count):
    with pytest.raises(InputError, match=r"sorted_points|neighbour_count"):
        neighbours.find_neighbours(np.zeros(shape, "f4"), neighbour_count)


def test_pool_neighbours_has_the_value_and_gradient_of_a_maximum(rng):
    x = tf.constant(rng.normal(size=(2, 17, 5)), "float32")
    indices = np.int32([[rng.permutation(17)[:4] for _ in range(17)] for _ in range(2)])
    upstream = np.float32(rng.normal(size=x.shape))
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        actual = pool_neighbours(x, indices, sparse_gradient=True)
        expected = tf.reduce_max(tf.gather(x, indices, batch_dims=1), axis=2)
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(pool_neighbours(x, indices), expected)
    gradients = (tf.convert_to_tensor(tape.gradient(y, x, upstream)) for y in (actual, expected))
    np.testing.assert_allclose(*gradients, atol=1e-6)
