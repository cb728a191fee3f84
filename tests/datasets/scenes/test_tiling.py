import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from datasets.scenes import tiling


@given(
    arrays(np.float64, st.tuples(st.integers(1, 60), st.just(3)), elements=st.integers(-9, 9)),
    st.integers(1, 7),
)
def test_tile_interiors_partition_the_points_and_are_subsets_of_their_tiles(points, tile_count):
    interiors = tiling.partition_tiles(points, tile_count)
    assert sorted(np.concatenate(interiors)) == list(range(len(points)))
    assert np.ptp([len(interior) for interior in interiors]) <= 1
    for interior in interiors:
        tile = tiling.select_tile_with_context(points, interior, len(interior) + 3)
        assert set(interior) <= set(tile)
        assert len(set(tile)) == min(len(interior) + 3, len(points))


def test_estimate_wall_angle_recovers_a_known_rotation(rng):
    offsets = rng.uniform(0, 5, 900)
    points = np.r_[
        np.c_[offsets, np.zeros(900)], np.c_[np.full(900, 5), offsets], rng.uniform(0, 5, (900, 2))
    ]
    cos, sin = np.cos(0.4), np.sin(0.4)
    assert abs(tiling.estimate_wall_angle(points @ [[cos, sin], [-sin, cos]], 0.06) - 0.4) < 0.02


def test_select_tile_with_context_adds_the_horizontally_nearest_points():
    points = np.array([[0, 0, 0], [1, 0, 99], [5, 0, 0], [0, 2, 0.0]])
    assert sorted(tiling.select_tile_with_context(points, np.array([0]), 3)) == [0, 1, 3]
