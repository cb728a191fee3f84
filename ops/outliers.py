"""Finds the outliers of one shape or scene tile, in NumPy and in `keras.ops` alike.

Both rules grow a ball around the dense part of the cloud until they reach a gap. Duplicates count
once, so no-data rows may be the majority. A point with close neighbours along the Hilbert curve is
*supported*. Only such points extend the ball, so a thin part does, and scattered ones do not.

The parameter `xp` is the array namespace, `numpy` or `keras.ops`. All shapes are static.
"""

from typing import Any, NamedTuple

import numpy as np

from ops import hilbert

type _Array = Any

_MAX_COORDINATE = 1e18  # The square of a larger distance would overflow float32.
_MIN_NO_DATA_ZEROS = 8
MIN_CLUSTER_POINTS = 64  # A smaller cluster, apart from the main one, is too small to label.

_MIN_SHAPE_POINTS = 8  # The minimum number of distinct inliers.
_SHAPE_SAMPLE_COUNT = 64
_DISTANT_RADIUS_RATIO = 32  # A gap of this ratio separates up to three quarters of a shape.
_DETACHED_RADIUS_RATIO = 2.5  # A gap of this ratio separates up to 1 / `_DETACHED_DIVISOR`.
_DETACHED_DIVISOR = 33
_SHAPE_RADIUS_TOLERANCE = 1.6  # Times the radius of the supported points.
_SHAPE_SUPPORT_SPACINGS = 6  # The maximum spacing of a supported point, in median spacings.

# In units of the scene's length scale, which is 40 voxels.
_SCENE_SAMPLE_COUNT = 128
_SCENE_SUPPORT_SPACING = 1 / 8
_MIN_SCENE_GAP = 3.0
MIN_OUTLIER_DEPTH = 1.6  # Under the floor.
FLOOR_TOLERANCE = 0.25
MAX_DEEP_FRACTION = 0.005  # More points below `MIN_OUTLIER_DEPTH` would move the floor's quantile.


class _Subset(NamedTuple):
    """Selected points `[B, N, 3]`, moved to the front, with their `mask` and `count [B, 1]`."""

    points: _Array
    mask: _Array
    count: _Array


def count_true(mask: _Array, xp: Any) -> _Array:
    """Counts the true entries of each cloud.

    Args:
        mask: bool `[B, N]`.
        xp: the array namespace.

    Returns:
        Integers `[B, 1]`.
    """
    return xp.sum(xp.where(mask, 1, 0), axis=1, keepdims=True)


def take_points(points: _Array, indices: _Array, xp: Any) -> _Array:
    """Gathers points of each cloud: `output[b, k] = points[b, indices[b, k]]`.

    Args:
        points: `[B, N, C]`.
        indices: integers `[B, K]` in `[0, N)`.
        xp: the array namespace.

    Returns:
        `[B, K, C]`.
    """
    batch_size, point_count, channel_count = xp.shape(points)
    offsets = xp.arange(batch_size, dtype="int32")[:, None] * point_count
    return xp.take(xp.reshape(points, (-1, channel_count)), indices + offsets, axis=0)


def argsort_masked_first(mask: _Array, xp: Any) -> _Array:
    """Computes the stable partition that moves the true entries to the front.

    Args:
        mask: bool `[B, N]`.
        xp: the array namespace.

    Returns:
        Indices `[B, N]`.
    """
    point_count = xp.shape(mask)[1]
    indices = xp.arange(point_count, dtype="int32")[None]
    return xp.argsort(xp.where(mask, indices, indices + point_count), axis=1)


def _compute_quantile(values: _Array, mask: _Array, divisor: int, xp: Any) -> _Array:
    """Returns the `1 / divisor` quantile `[B, 1]` of the masked `values [B, N]`, or infinity."""
    sorted_values = xp.sort(xp.where(mask, values, np.inf), axis=1)
    return take_points(sorted_values[..., None], count_true(mask, xp) // divisor, xp)[..., 0]


def _compute_distances(a: _Array, b: _Array, xp: Any) -> _Array:
    return xp.sqrt(sum(xp.square(a[..., axis] - b[..., axis]) for axis in range(3)))


def _select_points(points: _Array, mask: _Array, xp: Any) -> _Subset:
    indices, count = xp.arange(xp.shape(points)[1], dtype="int32")[None], count_true(mask, xp)
    return _Subset(take_points(points, argsort_masked_first(mask, xp), xp), indices < count, count)


def _select_distinct(sorted_points: _Array, valid_mask: _Array, xp: Any) -> _Subset:
    is_new = xp.any(xp.not_equal(sorted_points[:, 1:], sorted_points[:, :-1]), axis=2)
    is_new = xp.concatenate([valid_mask[:, :1], is_new | ~valid_mask[:, :-1]], axis=1)
    return _select_points(sorted_points, valid_mask & is_new, xp)


def _sample_evenly(subset: _Subset, sample_count: int, xp: Any) -> _Array:
    indices = xp.arange(sample_count, dtype="int32")[None] * subset.count // sample_count
    return take_points(subset.points, indices, xp)


def _compute_spacings(subset: _Subset, xp: Any) -> _Array:
    """Returns `[B, N]`, each point's distance to the nearer of the two that are 2 steps away."""
    indices = xp.arange(xp.shape(subset.points)[1], dtype="int32")[None]
    spacings = []
    for neighbour_indices in (indices - 2, indices + 2):
        is_inside = (neighbour_indices >= 0) & (neighbour_indices < subset.count)
        neighbours = take_points(subset.points, xp.where(is_inside, neighbour_indices, 0), xp)
        distances = _compute_distances(subset.points, neighbours, xp)
        spacings.append(xp.where(is_inside, distances, np.inf))
    return xp.minimum(*spacings)


def _find_gap(
    radii: _Array, mask: _Array, ratio: float, min_gap: float, min_count: _Array, xp: Any
) -> _Array:
    """Returns the first masked radius `[B, 1]` that a gap follows, or else the largest one.

    The next radius must be `ratio` times as large and `min_gap` larger, and at least `min_count`
    radii must be at most the result.
    """
    radii = xp.sort(xp.where(mask, radii, np.inf), axis=1)
    next_radii = xp.concatenate([radii[:, 1:], xp.full_like(radii[:, :1], np.inf)], axis=1)
    inner_counts = xp.arange(xp.shape(radii)[1], dtype="int32")[None] + 1
    is_gap = next_radii > xp.maximum(ratio * radii, radii + min_gap)
    is_gap = is_gap & (inner_counts >= xp.minimum(min_count, count_true(mask, xp)))
    return xp.min(xp.where(is_gap, radii, np.inf), axis=1, keepdims=True)


def mask_valid_points(points: _Array, xp: Any = np) -> _Array:
    """Marks the points that have coordinates.

    No data are NaN, a magnitude from 1e18, and `0 0 0` if a cloud has 8 or more such rows as well
    as other points: sensors write that for a missing return.

    Args:
        points: `[B, N, 3]`.
        xp: the array namespace.

    Returns:
        bool `[B, N]`.
    """
    x, y, z = (xp.abs(points[..., axis]) for axis in range(3))
    valid_mask = (x < _MAX_COORDINATE) & (y < _MAX_COORDINATE) & (z < _MAX_COORDINATE)
    nonzero_mask = valid_mask & ((x > 0) | (y > 0) | (z > 0))
    nonzero_count = count_true(nonzero_mask, xp)
    has_few_zeros = count_true(valid_mask, xp) - nonzero_count < _MIN_NO_DATA_ZEROS
    return nonzero_mask | (valid_mask & (has_few_zeros | (nonzero_count < _MIN_SHAPE_POINTS)))


def mask_sorted_shapes(sorted_points: _Array, valid_mask: _Array, xp: Any = np) -> _Array:
    """Marks the inliers of shapes of any position and scale.

    Args:
        sorted_points: `[B, N, 3]` in Hilbert order, all valid by `mask_valid_points`.
        valid_mask: bool `[B, N]`, false for the points to ignore.
        xp: the array namespace.

    Returns:
        bool `[B, N]`, a subset of `valid_mask` that is empty only if that is.
    """
    distinct = _select_distinct(sorted_points, valid_mask, xp)
    samples = _sample_evenly(distinct, _SHAPE_SAMPLE_COUNT, xp)
    sample_distances = _compute_distances(samples[:, :, None], samples[:, None], xp)
    quartile_distances = xp.sort(sample_distances, axis=2)[..., _SHAPE_SAMPLE_COUNT // 4]
    # Keras's `argmin` of floats needs an op that LiteRT lacks.
    seed = take_points(samples, xp.argsort(quartile_distances, axis=1)[:, :1], xp)
    radii = _compute_distances(distinct.points, seed, xp)
    min_count = xp.maximum(distinct.count // 4, _MIN_SHAPE_POINTS)
    seed_radius = _find_gap(radii, distinct.mask, _DISTANT_RADIUS_RATIO, 0.0, min_count, xp)
    near = _select_points(distinct.points, distinct.mask & (radii <= seed_radius), xp)

    middle_index = _SHAPE_SAMPLE_COUNT // 2
    centre = xp.sort(_sample_evenly(near, _SHAPE_SAMPLE_COUNT, xp), axis=1)[:, middle_index, None]
    radii, spacings = _compute_distances(near.points, centre, xp), _compute_spacings(near, xp)
    max_spacing = _SHAPE_SUPPORT_SPACINGS * _compute_quantile(spacings, near.mask, 2, xp)
    supported_mask = near.mask & ((spacings <= max_spacing) | (near.count <= _MIN_SHAPE_POINTS))
    supported_count = count_true(supported_mask, xp)
    min_count = supported_count - supported_count // _DETACHED_DIVISOR
    radius = _find_gap(radii, supported_mask, _DETACHED_RADIUS_RATIO, 0.0, min_count, xp)
    return (
        valid_mask
        & (_compute_distances(sorted_points, seed, xp) <= 2 * seed_radius)
        & (_compute_distances(sorted_points, centre, xp) <= _SHAPE_RADIUS_TOLERANCE * radius)
    )


def mask_sorted_scenes(
    sorted_points: _Array, valid_mask: _Array, length: float, allow_sparse: bool, xp: Any = np
) -> _Array:
    """Marks the points of each scene's densest cluster, without the outliers under its floor.

    Args:
        sorted_points: `[B, N, 3]` in Hilbert order, with z up, all valid by `mask_valid_points`.
        valid_mask: bool `[B, N]`, false for the points to ignore.
        length: the scene's length scale, 40 voxels.
        allow_sparse: whether a cloud of any density and size has a cluster. If false, a cluster
            needs `MIN_CLUSTER_POINTS` points that are at most a few voxels apart.
        xp: the array namespace.

    Returns:
        bool `[B, N]`, a subset of `valid_mask`.
    """
    distinct = _select_distinct(sorted_points, valid_mask, xp)
    spacings = _compute_spacings(distinct, xp)
    is_supported = spacings <= _SCENE_SUPPORT_SPACING * length
    if allow_sparse:
        is_supported |= spacings <= 3 * _compute_quantile(spacings, distinct.mask, 16, xp)
        is_supported |= distinct.count <= _MIN_SHAPE_POINTS
    supported = _select_points(distinct.points, distinct.mask & is_supported, xp)
    samples = _sample_evenly(supported, _SCENE_SAMPLE_COUNT, xp)
    sample_distances = _compute_distances(samples[:, :, None], samples[:, None], xp) / length
    # A cluster within a few voxels, such as no-data rows with noise, gets no score.
    scores = xp.sum(xp.where((sample_distances > 0.05) & (sample_distances < 2), 1, 0), axis=2)
    seed = take_points(samples, xp.argmax(scores, axis=1)[:, None], xp)
    radii, min_gap = _compute_distances(supported.points, seed, xp), _MIN_SCENE_GAP * length
    radius = _find_gap(radii, supported.mask, 2.0, min_gap, 1, xp)
    cluster_mask = supported.mask & (radii <= radius)
    max_radius = xp.maximum(2 * radius, radius + min_gap)
    inlier_mask = valid_mask & (_compute_distances(sorted_points, seed, xp) <= max_radius)
    if not allow_sparse:
        inlier_mask &= count_true(cluster_mask, xp) >= MIN_CLUSTER_POINTS

    # The floor is above a gap if at most a tenth of the cluster is below it.
    heights, min_count = supported.points[..., 2], count_true(cluster_mask, xp) * 9 // 10
    cluster_mask &= -heights <= _find_gap(-heights, cluster_mask, 1.0, min_gap, min_count, xp)
    floor_height = _compute_quantile(heights, cluster_mask, 100, xp)
    depths = floor_height - sorted_points[..., 2]
    deep_count = count_true(inlier_mask & (depths > MIN_OUTLIER_DEPTH * length), xp)
    has_many_deep = deep_count > count_true(inlier_mask, xp) // round(1 / MAX_DEEP_FRACTION)
    max_depth = xp.maximum(radius / 2, MIN_OUTLIER_DEPTH * length)
    return inlier_mask & (depths <= xp.where(has_many_deep, FLOOR_TOLERANCE * length, max_depth))


def find_shape_inliers(points: np.ndarray) -> np.ndarray:
    """Marks the points of one shape that are neither invalid nor outliers.

    Args:
        points: `[N, 3 or more]` in any order. Only the first three columns are read.

    Returns:
        bool `[N]`. At least one valid point is an inlier.
    """
    inlier_mask = mask_valid_points(points[None, :, :3])[0]
    if len(indices := np.flatnonzero(inlier_mask)):
        indices = indices[hilbert.argsort(points[indices, :3])]
        sorted_points = points[None, indices, :3].astype(np.float64)
        inlier_mask[indices] = mask_sorted_shapes(sorted_points, inlier_mask[None, indices])[0]
    return inlier_mask
