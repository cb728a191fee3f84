import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from ops import rotations


@pytest.mark.parametrize("up_axis", range(3))
def test_make_rotation_matrix_matches_scipy(rng, up_axis):
    points = rng.normal(size=(5, 3))
    expected = Rotation.from_rotvec(0.7 * np.eye(3)[up_axis]).apply(points)
    np.testing.assert_allclose(points @ rotations.make_rotation_matrix(0.7, up_axis), expected)


def test_make_planar_transform_rotates_before_translating():
    transform = rotations.make_planar_transform(np.pi / 2, 10, 20)
    np.testing.assert_allclose(transform @ [1, 2, 1], [8, 21, 1])
