"""Clean clouds, and functions `(points, rng)` that make outliers for them."""

import numpy as np


def sample_plane(rng, point_count, size):
    return rng.random((point_count, 3)) * size


def make_box_room(rng, point_count=30_000):
    """The floor, ceiling and walls of a room of 5 x 4 x 3 m."""
    points = rng.random((point_count, 3))
    points[np.arange(point_count), rng.integers(3, size=point_count)] = rng.integers(
        2, size=point_count
    )
    return points * (5, 4, 3)


def sample_shell(points, rng, point_count, min_distance, max_distance):
    directions = rng.normal(size=(point_count, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return points.mean(0) + directions * rng.uniform(min_distance, max_distance, (point_count, 1))


def sample_below(points, rng, min_depth, max_depth):
    low_points = points[::15].copy()
    low_points[:, 2] = points[:, 2].min() - rng.uniform(min_depth, max_depth, len(low_points))
    return low_points


NO_DATA_ROWS = {
    "zero majority": lambda points, rng: np.zeros((2 * len(points), 3)),
    "-9999 majority": lambda points, rng: np.full((2 * len(points), 3), -9999.0),
    "extreme values": lambda points, rng: np.outer([np.nan, 1e11, 1e30, -3.4e38], [1, 1, 1]),
}
SCENE_OUTLIERS = NO_DATA_ROWS | {
    "one zero row": lambda points, rng: np.zeros((1, 3)),
    "distant spray": lambda points, rng: sample_shell(points, rng, 2 * len(points), 50, 5000),
    "spray below": lambda points, rng: sample_below(points, rng, 5, 50),
    "sheet below": lambda points, rng: sample_below(points, rng, 10, 10),
    "second building": lambda points, rng: points[::2] + np.array([60, 0, 2]),
}
# For a shape in the unit ball.
SHAPE_OUTLIERS = NO_DATA_ROWS | {
    "one near point": lambda points, rng: sample_shell(points, rng, 1, 2.5, 2.5),
    "near spray": lambda points, rng: sample_shell(points, rng, len(points) // 10, 3, 10),
    "near clump": lambda points, rng: 0.05 * points[::50] + 4,
    "distant majority": lambda points, rng: sample_shell(points, rng, 2 * len(points), 100, 5000),
}
