import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from ops import voxels

CLOUDS = arrays(np.float64, st.tuples(st.integers(1, 60), st.just(3)), elements=st.integers(-9, 9))


@given(CLOUDS, st.sampled_from([0.7, 3.0, 50.0]), st.integers(0, 99))
def test_thin_selects_the_point_nearest_to_each_voxel_centre_in_any_order(points, voxel_size, seed):
    groups = np.random.default_rng(seed).integers(0, 2, len(points))
    representatives, voxel_indices = voxels.thin(points, voxel_size, groups)
    positions = points / voxel_size + voxels.SHIFT
    keys = np.c_[np.floor(positions), groups]
    distances = ((positions % 1 - 0.5) ** 2).sum(axis=1)
    assert len(representatives) == len(np.unique(keys, axis=0))
    np.testing.assert_array_equal(keys[representatives][voxel_indices], keys)
    assert (distances[representatives][voxel_indices] <= distances + 1e-12).all()

    expected = points[representatives][voxel_indices]
    representatives, voxel_indices = voxels.thin(points[::-1], voxel_size, groups[::-1])
    np.testing.assert_array_equal(points[::-1][representatives][voxel_indices][::-1], expected)
