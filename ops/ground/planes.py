"""A ground plane per patch, fitted from the sensor outwards.

Each patch starts from the plane of its inner neighbour, and keeps that prior unless its own seeds
pass the likelihood tests of elevation and uprightness. The tests are relative to the prior and to
the base plane around the sensor, so the sensor's tilt and height do not enter them.
Lengths are in metres.
"""

import numpy as np

from ops.ground.zones import CELLS_PER_PATCH, PATCH_COUNT, RING_RADII, RING_STARTS, SECTOR_COUNTS
from ops.threads import kernel

type Plane = tuple[float, float, float]  # (a, b, c) of z = a x + b y + c

_BASE_CELL_COUNT = int(RING_STARTS[np.searchsorted(RING_RADII, 20)]) * CELLS_PER_PATCH
_MIN_BASE_SEEDS = 8
_HYPOTHESIS_COUNT = 48
_BASE_DISTANCE = 0.12  # Of an inlier.
_SAMPLE_STEPS = (0.8191725134, 0.6710436067, 0.5497004779)  # The R3 low-discrepancy sequence.
_MAX_BASE_SLOPE = 0.6  # A tilt of 31 degrees.
_VOTE_RADIUS = 6.0  # Votes halve here. Much less would let the vehicle's roof outvote the road.

_MAX_STEP, _MAX_RISE_SLOPE, _MAX_RISE, _MAX_DROP_SLOPE = 0.1, 0.25, 0.5, 0.4  # The elevation test.
_MAX_RELATIVE_SLOPE = 1.0  # The uprightness test. An embankment is ground.
_SLOPE_DECAY = 0.85  # Per ring, of the prior's slope relative to the base plane.
_SEED_QUANTILE, _SEED_BAND = 0.3, 0.3  # Not the minimum, which may be a reflection.
_INLIER_DISTANCE = 0.2
_RIDGE = 0.3  # Square metres. Determines the slope across collinear seeds, as from one beam.
_REFIT_COUNT = 3
_MIN_ANCHOR_SEEDS = 2


@kernel
def _evaluate_plane(plane: Plane, x: float, y: float) -> float:
    return plane[0] * x + plane[1] * y + plane[2]


@kernel
def _refit_plane(
    seeds: np.ndarray, plane: Plane, low: float, high: float, prior: Plane
) -> tuple[Plane, int, float, float]:
    """Ridge regression towards the slope of `prior`, on the seeds `low` to `high` above `plane`.

    Returns the new plane, the inlier count, and the inliers' mean x and y.
    """
    inlier_count = 0
    sum_x = sum_y = sum_z = xx = xy = yy = xz = yz = 0.0
    for i in range(len(seeds)):
        x, y, z = seeds[i, 0], seeds[i, 1], seeds[i, 2]
        if low < z - _evaluate_plane(plane, x, y) < high:
            inlier_count += 1
            sum_x, sum_y, sum_z = sum_x + x, sum_y + y, sum_z + z
            xx, xy, yy, xz, yz = xx + x * x, xy + x * y, yy + y * y, xz + x * z, yz + y * z
    if not inlier_count:
        return plane, 0, 0.0, 0.0
    x, y, z = sum_x / inlier_count, sum_y / inlier_count, sum_z / inlier_count
    xx, xy, yy = xx - sum_x * x + _RIDGE, xy - sum_x * y, yy - sum_y * y + _RIDGE
    xz, yz = xz - sum_x * z + _RIDGE * prior[0], yz - sum_y * z + _RIDGE * prior[1]
    determinant = xx * yy - xy * xy
    a, b = (xz * yy - yz * xy) / determinant, (yz * xx - xz * xy) / determinant
    return (a, b, z - a * x - b * y), inlier_count, x, y


@kernel
def _sample_plane(seeds: np.ndarray, sample_index: int) -> Plane:
    """The plane through three quasi-random seeds. It is not finite if they are collinear."""
    p = seeds[int(sample_index * _SAMPLE_STEPS[0] % 1 * len(seeds))]
    q = seeds[int(sample_index * _SAMPLE_STEPS[1] % 1 * len(seeds))]
    r = seeds[int(sample_index * _SAMPLE_STEPS[2] % 1 * len(seeds))]
    ux, uy, uz = q[0] - p[0], q[1] - p[1], q[2] - p[2]
    vx, vy, vz = r[0] - p[0], r[1] - p[1], r[2] - p[2]
    a, b = (uz * vy - uy * vz) / (ux * vy - uy * vx), (ux * vz - uz * vx) / (ux * vy - uy * vx)
    return a, b, p[2] - a * p[0] - b * p[1]


@kernel
def _fit_base_plane(seeds: np.ndarray, sensor_height: float) -> Plane:
    """RANSAC that prefers near inliers, no seeds below the plane, and `sensor_height`."""
    plane = best_plane = (0.0, 0.0, -sensor_height)
    if len(seeds) < _MIN_BASE_SEEDS:
        return plane
    best_score = -np.inf
    for sample_index in range(_HYPOTHESIS_COUNT + 1):
        if sample_index:
            plane = _sample_plane(seeds, sample_index)
        if not (np.hypot(plane[0], plane[1]) < _MAX_BASE_SLOPE and plane[2] < 0):
            continue
        score = 0.0
        for i in range(len(seeds)):
            x, y = seeds[i, 0], seeds[i, 1]
            height = seeds[i, 2] - _evaluate_plane(plane, x, y)
            vote = 1.0 if abs(height) < _BASE_DISTANCE else -0.5 if height < 0 else 0.0
            score += vote / (_VOTE_RADIUS**2 + x * x + y * y)
        score = min(score, score / (1 + min(abs(plane[2] + sensor_height), 0.5)))
        if score > best_score:
            best_score, best_plane = score, plane
    for _ in range(_REFIT_COUNT):
        best_plane = _refit_plane(seeds, best_plane, -_BASE_DISTANCE, _BASE_DISTANCE, best_plane)[0]
    return best_plane


@kernel
def _gather_seeds(seeds: np.ndarray, valid_mask: np.ndarray, buffer: np.ndarray) -> np.ndarray:
    """Copies the valid seeds to the start of `buffer`, and returns that slice."""
    seed_count = 0
    for i in range(len(seeds)):
        for axis in range(3):
            buffer[seed_count, axis] = seeds[i, axis]
        seed_count += valid_mask[i]
    return buffer[:seed_count]


@kernel
def _select_parent(anchors: np.ndarray, ring: int, sector: int, seeds: np.ndarray) -> int:
    """Of the three adjacent patches in the inner ring, the one whose anchor is nearest."""
    start, inner_count = RING_STARTS[ring - 1], SECTOR_COUNTS[ring - 1]
    middle = (2 * sector + 1) * inner_count // (2 * SECTOR_COUNTS[ring])
    parent, min_distance = start + middle, np.inf
    for offset in (0, -1, 1):
        patch, distance = start + (middle + offset) % inner_count, 0.0
        for i in range(len(seeds)):
            distance += (seeds[i, 0] - anchors[patch, 0]) ** 2
            distance += (seeds[i, 1] - anchors[patch, 1]) ** 2
        if distance < min_distance:
            parent, min_distance = patch, distance
    return parent


@kernel
def _fit_patch(
    seeds: np.ndarray, prior: Plane, anchor_x: float, anchor_y: float, heights: np.ndarray
) -> tuple[Plane, int, float, float]:
    """Fits the seeds that pass the elevation test. Overwrites `seeds` and `heights`."""
    seed_count = 0
    for i in range(len(seeds)):
        x, y, z = seeds[i, 0], seeds[i, 1], seeds[i, 2]
        height = z - _evaluate_plane(prior, x, y)
        distance = np.sqrt((x - anchor_x) ** 2 + (y - anchor_y) ** 2)
        max_height = min(_MAX_STEP + _MAX_RISE_SLOPE * distance, _MAX_RISE)
        if -_MAX_STEP - _MAX_DROP_SLOPE * distance < height < max_height:
            seeds[seed_count, 0], seeds[seed_count, 1], seeds[seed_count, 2] = x, y, z
            rank = seed_count  # An insertion sort keeps `heights` ascending.
            while rank and heights[rank - 1] > height:
                heights[rank], rank = heights[rank - 1], rank - 1
            heights[rank] = height
            seed_count += 1
    if not seed_count:
        return prior, 0, 0.0, 0.0
    seeds, quantile = seeds[:seed_count], heights[int(seed_count * _SEED_QUANTILE)]
    fit = _refit_plane(seeds, prior, quantile - _INLIER_DISTANCE, quantile + _SEED_BAND, prior)
    for _ in range(_REFIT_COUNT):
        fit = _refit_plane(seeds, fit[0], -_INLIER_DISTANCE, _INLIER_DISTANCE, prior)
    return fit


@kernel
def fit_planes(seeds: np.ndarray, valid_mask: np.ndarray, sensor_height: float) -> np.ndarray:
    """Fits the ground plane of every patch.

    A patch's anchor is the last position on the path from the sensor where ground was observed.
    The tolerance of the elevation test grows with the distance from it.

    Args:
        seeds: each cell's lowest point, `[cells, 3]`.
        valid_mask: bool `[cells]`, the seeds to fit.
        sensor_height: the prior for the sensor's height above the ground.

    Returns:
        float64 `[PATCH_COUNT, 3]`: the coefficients (a, b, c) of z = a x + b y + c.
    """
    buffer, heights = np.empty((_BASE_CELL_COUNT, 3)), np.empty(CELLS_PER_PATCH)
    near_seeds = _gather_seeds(seeds[:_BASE_CELL_COUNT], valid_mask[:_BASE_CELL_COUNT], buffer)
    base = _fit_base_plane(near_seeds, sensor_height)
    planes, anchors = np.empty((PATCH_COUNT, 3)), np.empty((PATCH_COUNT, 2))
    for ring in range(len(SECTOR_COUNTS)):
        for sector in range(SECTOR_COUNTS[ring]):
            patch = RING_STARTS[ring] + sector
            start, stop = patch * CELLS_PER_PATCH, (patch + 1) * CELLS_PER_PATCH
            patch_seeds = _gather_seeds(seeds[start:stop], valid_mask[start:stop], buffer)
            plane, x, y = base, 0.0, 0.0
            if ring:
                parent = _select_parent(anchors, ring, sector, patch_seeds)
                x, y = anchors[parent, 0], anchors[parent, 1]
                a, b, c = planes[parent, 0], planes[parent, 1], planes[parent, 2]
                da, db = (1 - _SLOPE_DECAY) * (base[0] - a), (1 - _SLOPE_DECAY) * (base[1] - b)
                plane = (a + da, b + db, c - da * x - db * y)  # Pivots about the anchor.
            fit, inlier_count, mean_x, mean_y = _fit_patch(patch_seeds, plane, x, y, heights)
            if inlier_count and np.hypot(fit[0] - base[0], fit[1] - base[1]) < _MAX_RELATIVE_SLOPE:
                plane = fit
                if inlier_count >= _MIN_ANCHOR_SEEDS:
                    x, y = mean_x, mean_y
            planes[patch, 0], planes[patch, 1], planes[patch, 2] = plane
            anchors[patch, 0], anchors[patch, 1] = x, y
    return planes
