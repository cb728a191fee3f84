import numpy as np

from ops import grids


def test_compute_occupancy_starts_at_the_lower_corner_and_includes_the_upper_boundary():
    grid = grids.compute_occupancy(np.array([[-1, -1], [0.2, -0.6], [1, 1], [1.1, 0]]), 1.0, 0.5)
    assert np.argwhere(grid).tolist() == [[0, 0], [2, 0], [3, 3]]
