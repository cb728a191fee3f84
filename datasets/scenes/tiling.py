"""Operations on a scene's x-y projection: partitioning into tiles, and wall alignment."""

import numpy as np

from ops import hilbert, rotations, sampling
from ops.threads import kernel

_BIN_COUNT = 1024  # Per direction. A power of 2, so that a bit mask wraps the bin indices.


def partition_tiles(points: np.ndarray, tile_count: int) -> list[np.ndarray]:
    """Partitions points into compact tiles of equal size, by splitting the longer of x and y.

    Args:
        points: `[N, 2 or more]`.
        tile_count: the number of tiles, clamped to `[1, N]`.

    Returns:
        The point indices of each tile.
    """

    def split_tile(indices: np.ndarray, xy: np.ndarray, leaf_count: int) -> list[np.ndarray]:
        if leaf_count == 1:
            return [indices]
        split_index = len(indices) * (leaf_count // 2) // leaf_count
        order = np.argpartition(xy[np.ptp(xy, axis=1).argmax()], split_index)
        leaf_counts = (leaf_count // 2, leaf_count - leaf_count // 2)
        sides = zip(np.split(order, [split_index]), leaf_counts, strict=True)
        return [
            tile
            for side, side_leaf_count in sides
            for tile in split_tile(indices[side], xy.take(side, 1), side_leaf_count)
        ]

    xy = np.ascontiguousarray(points[:, :2].T)
    return split_tile(np.arange(len(points)), xy, max(1, min(tile_count, len(points))))


@kernel
def _compute_squared_box_distances(points: np.ndarray, tile_indices: np.ndarray) -> np.ndarray:
    """Returns each point's squared distance to the tile's x-y box, or -1 for a tile point."""
    distances = np.zeros(len(points), np.float32)
    for axis in range(2):
        tile_coordinates = points[:, axis][tile_indices]
        low, high = tile_coordinates.min(), tile_coordinates.max()
        for index in range(len(points)):
            distances[index] += max(low - points[index, axis], points[index, axis] - high, 0) ** 2
    distances[tile_indices] = -1
    return distances


def select_tile_with_context(
    points: np.ndarray, tile_indices: np.ndarray, point_count: int
) -> np.ndarray:
    """Selects a tile's points, and the other points nearest to its bounding box in x and y.

    Args:
        points: `[N, 2 or more]`.
        tile_indices: `[K]`, the tile's points, with 1 <= K <= `point_count`.
        point_count: the number of points to select.

    Returns:
        Unordered indices `[min(N, point_count)]`.
    """
    if len(points) <= point_count:
        return np.arange(len(points))
    distances = _compute_squared_box_distances(points, tile_indices)
    return np.argpartition(distances, point_count - 1)[:point_count]


def estimate_wall_angle(points: np.ndarray, bin_width: float) -> float:
    """Estimates the dominant wall direction with a Hough transform.

    It selects the pair of perpendicular directions whose histograms of projected points have the
    largest sum of squared counts.

    Args:
        points: `[N, 2 or more]`, a uniform sample of a few thousand points.
        bin_width: the width of a histogram bin, in the points' unit.

    Returns:
        The angle from the x axis in radians, in `[-pi / 4, pi / 4)`, in steps of 1.5 degrees.
    """
    angles = np.radians(np.arange(-45, 135, 1.5))
    directions = np.c_[np.cos(angles), np.sin(angles)]
    bins = np.floor(directions @ points[:, :2].T / bin_width).astype(int)
    bins = (bins & _BIN_COUNT - 1) + _BIN_COUNT * np.arange(len(angles))[:, None]
    histograms = np.bincount(bins.ravel(), minlength=_BIN_COUNT * len(angles))
    return float(angles[np.square(histograms.reshape(2, -1, _BIN_COUNT)).sum(axis=(0, 2)).argmax()])


def estimate_wall_rotation(points: np.ndarray, voxel_size: float) -> np.ndarray:
    """Estimates the rotation about z that aligns a scene's walls with the x and y axes.

    Args:
        points: `[N, 2 or more]`, voxel-downsampled. At most 3,000 of them are used.
        voxel_size: the size of those voxels.

    Returns:
        A matrix `[3, 3]` that rotates as `points[:, :3] @ matrix`.
    """
    return rotations.make_rotation_matrix(
        -estimate_wall_angle(points[:: 1 + len(points) // 3000], voxel_size)
    )


def pad_sorted_indices(points: np.ndarray, point_count: int) -> np.ndarray:
    """Computes the Hilbert order of the points, resampled evenly to a fixed length.

    Args:
        points: `[N, 3 or more]`.
        point_count: the output length. If it exceeds N, indices repeat.

    Returns:
        Indices `[point_count]` into `points`, in curve order.
    """
    return hilbert.argsort(points[:, :3])[sampling.make_even_indices(len(points), point_count)]
