"""Voxel downsampling: one representative point per occupied voxel."""

import numpy as np
from numpy import int64, uint64
from numpy.typing import ArrayLike

from ops.errors import InputError, convert_points, require_finite
from ops.threads import inlined, kernel

# The grid's offset, in voxels. It keeps the rounded coordinates of files off the voxel boundaries.
SHIFT = 0.381966


@kernel
def _is_lexicographically_less(points: np.ndarray, a: int, b: int) -> bool:
    for column in range(points.shape[1]):
        if points[a, column] != points[b, column]:
            return points[a, column] < points[b, column]
    return False


@inlined
def _has_different_key(keys: np.ndarray, a: int, b: int) -> bool:
    different_bits = 0
    for axis in range(4):
        different_bits |= keys[a, axis] ^ keys[b, axis]
    return different_bits != 0


@kernel
def _select_representatives(
    points: np.ndarray, voxel_size: float, groups: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Uses a hash table with linear probing, keyed by voxel coordinates and group."""
    table_bits = 2 + int(np.log2(len(points) + 1))
    table, voxel_count = np.full(1 << table_bits, -1, np.int32), 0
    keys, min_distances = np.empty((len(points), 4), int64), np.empty(len(points))
    representatives, voxel_indices = np.empty(len(points), int64), np.empty(len(points), np.int32)
    for i in range(len(points)):
        key, distance, digest = keys[voxel_count], 0.0, uint64(0)
        key[3] = groups[i]
        for axis in range(3):
            position = points[i, axis] / voxel_size + SHIFT
            key[axis] = np.floor(position)
            distance += (position - key[axis] - 0.5) ** 2
        for axis in range(4):
            digest = digest ^ digest >> uint64(29) ^ uint64(key[axis])
            digest *= uint64(0x9E3779B97F4A7C15)
        slot = int64(digest >> uint64(64 - table_bits))
        while table[slot] >= 0 and _has_different_key(keys, table[slot], voxel_count):
            slot = (slot + 1) & (len(table) - 1)
        voxel = int64(table[slot])
        if voxel < 0:
            voxel = table[slot] = int64(voxel_count)
            representatives[voxel], min_distances[voxel] = i, distance
            voxel_count += 1
        elif distance < min_distances[voxel] or (
            distance == min_distances[voxel]
            and _is_lexicographically_less(points, i, representatives[voxel])
        ):
            representatives[voxel], min_distances[voxel] = i, distance
        voxel_indices[i] = voxel
    return representatives[:voxel_count].copy(), voxel_indices


def thin(
    points: ArrayLike, size: float, groups: ArrayLike | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Downsamples a cloud to the point nearest to the centre of each occupied voxel.

    The set of selected points is independent of the input order.

    Args:
        points: `[N, 3 or more]`. Columns after the third only break ties.
        size: the side length of a voxel.
        groups: integers `[N]`, such as class labels. Each group in a voxel keeps one point.

    Returns:
        The int64 indices `[K]` of the representative points, and for each input point the int32
        index `[N]` of its representative among those K.

    Raises:
        InputError: if a shape is invalid, `size` is not positive, or a coordinate is not finite.
    """
    points = convert_points(points)
    groups = np.zeros(len(points), np.int32) if groups is None else np.asarray(groups, np.int32)
    if points.shape[1] < 3 or groups.shape != points.shape[:1] or not size > 0:
        raise InputError(
            "Voxel downsampling requires `points` [N, 3 or more], `size` > 0 and `groups` [N], "
            f"got {list(points.shape)}, {size} and {list(groups.shape)}."
        )
    require_finite(points[:, :3])
    return _select_representatives(points, float(size), groups)
