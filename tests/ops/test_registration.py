import numpy as np
import pytest

from ops import registration, rotations
from tests.support import simulate_street_scan


@pytest.mark.parametrize(("angle", "x"), [(0.0, 0.0), (0.03, -1.2), (-0.05, -3.0)])
def test_odometry_recovers_a_known_motion(angle, x):
    scan = simulate_street_scan()
    scan = scan[(scan[:, 2] > -1.5) & (np.linalg.norm(scan, axis=1) < 45)]
    expected = rotations.make_planar_transform(angle, x, 0.1)
    next_scan = np.c_[registration.transform_points(scan[:, :2], expected), scan[:, 2]]
    odometry = registration.Odometry()
    assert odometry.step(scan) is None
    np.testing.assert_allclose(odometry.step(next_scan), expected, atol=0.05)
