import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from ops import sampling
from ops.errors import InputError


def sample_by_brute_force(points, sample_count, start_index):
    points = points.astype(np.float64)
    indices, distances = [start_index], np.full(len(points), np.inf)
    while len(indices) < sample_count:
        distances = np.minimum(distances, ((points - points[indices[-1]]) ** 2).sum(1))
        distances[indices[-1]] = -1
        indices.append(int(distances.argmax()))
    return indices


@pytest.mark.parametrize(
    ("input_count", "expected"), [(10, [0, 2, 5, 7]), (2, [0, 0, 0, 1, 1]), (3, [])]
)
def test_make_even_indices_matches_hand_computed_values(input_count, expected):
    assert sampling.make_even_indices(input_count, len(expected)).tolist() == expected


def test_farthest_points_matches_hand_computed_values():
    assert list(sampling.farthest_points([[0], [1], [2], [3], [10]], 3)) == [0, 4, 3]


def test_farthest_points_returns_distinct_indices_for_duplicate_points():
    assert len(set(sampling.farthest_points(np.ones((8, 3)), 4))) == 4


@given(
    arrays(
        np.float32,
        st.tuples(st.integers(1, 150), st.sampled_from([2, 3])),
        elements=st.integers(-4, 4).map(float),
    ),
    st.data(),
)
def test_farthest_points_breaks_ties_like_brute_force(points, data):
    sample_count = data.draw(st.integers(1, len(points)))
    start_index = data.draw(st.integers(0, len(points) - 1))
    expected = sample_by_brute_force(points, sample_count, start_index)
    assert list(sampling.farthest_points(points, sample_count, start_index)) == expected


@pytest.mark.parametrize(("point_count", "sample_count"), [(9000, 700), (70_000, 150)])
def test_farthest_points_matches_brute_force_on_clustered_points(rng, point_count, sample_count):
    points = rng.normal(size=(point_count, 3)) * 10.0 ** rng.integers(-2, 2, (point_count, 1))
    points = points.astype(np.float32)
    expected = sample_by_brute_force(points, sample_count, 11)
    assert list(sampling.farthest_points(points, sample_count, 11)) == expected


@pytest.mark.parametrize(("arguments", "parameter"), [((6,), "`count`"), ((2, 5), "`start`")])
def test_farthest_points_names_invalid_arguments(arguments, parameter):
    with pytest.raises(InputError, match=parameter):
        sampling.farthest_points(np.zeros((5, 3)), *arguments)


def test_surface_points_are_uniform_over_the_area():
    vertices = [[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [3, 0, 1], [0, 1, 1]]
    points = sampling.surface_points(vertices, [[0, 1, 2], [3, 4, 5]], 20_000)
    lower_points = points[points[:, 2] == 0]
    assert len(lower_points) / len(points) == pytest.approx(1 / 4, abs=0.01)
    np.testing.assert_allclose(lower_points.mean(0), [1 / 3, 1 / 3, 0], atol=0.01)
    assert (lower_points >= 0).all() and (lower_points.sum(1) <= 1).all()


def test_surface_points_rejects_a_mesh_without_area():
    with pytest.raises(InputError, match="no area"):
        sampling.surface_points(np.zeros((3, 3)), [[0, 1, 2]], 5)
