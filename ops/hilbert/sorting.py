"""Algorithm 1: bounding box, quantisation, Hilbert codes, radix sort."""

import functools

import numpy as np
from numpy import uint32, uint64
from numpy.typing import ArrayLike

from ops import threads
from ops.errors import convert_points, require_finite
from ops.hilbert import curve, radix
from ops.hilbert.codes import BLOCK_SIZE, encode_block
from ops.threads import inlined, kernel

_MIN_POINTS_PER_THREAD = 30_000  # Below this, the dispatch overhead exceeds the gain.
_LANE_COUNT = 32

# The axes, the encoding table, its levels per step, and the bits per axis.
type _Grid = tuple[tuple[int, ...], np.ndarray, int, int]


@functools.cache
def _make_grid(dimensions: int, bits: int | None) -> _Grid:
    table = curve.build_table(dimensions)
    bits = curve.resolve_bits(bits, dimensions)
    return tuple(range(dimensions)), table.encode, table.levels_per_step, bits


@kernel
def _compute_bounds(points: np.ndarray) -> np.ndarray:
    """Returns the bounding box `[2, D]`. Its first element is NaN if any point is not finite."""
    dimensions, coordinates = points.shape[1], points.reshape(-1)
    lanes = np.zeros((3, _LANE_COUNT * dimensions), points.dtype)
    low, high, nan_flags = lanes[0], lanes[1], lanes[2]
    low[:], high[:] = np.inf, -np.inf
    for start in range(0, len(coordinates), len(low)):
        values = coordinates[start : start + len(low)]
        for i in range(len(values)):
            low[i] = values[i] if values[i] < low[i] else low[i]
            high[i] = values[i] if values[i] > high[i] else high[i]
            nan_flags[i] += values[i] - values[i]
    box = lanes[:2, :dimensions].copy()
    for lane in range(_LANE_COUNT):
        for axis in range(dimensions):
            i = lane * dimensions + axis
            box[0, axis], box[1, axis] = min(box[0, axis], low[i]), max(box[1, axis], high[i])
    box[0, 0] += nan_flags.sum()
    return box


@kernel
def _encode_points(points: np.ndarray, box: np.ndarray, grid: _Grid, codes: np.ndarray) -> None:
    """Fills `codes` on a cubic grid. `tensor.compute_codes` repeats this arithmetic exactly."""
    axes, table, levels_per_step, bits = grid
    to_float = points.dtype.type
    half, extent = to_float(0.5), to_float(curve.MIN_EXTENT)
    for axis in range(len(axes)):  # A difference of halved coordinates cannot overflow.
        extent = max(extent, box[1, axis] * half - box[0, axis] * half)
    scale, max_cell = to_float(1 << bits) / extent, np.int32((1 << bits) - 1)
    cells, states = np.empty((len(axes), BLOCK_SIZE), uint32), np.empty(BLOCK_SIZE, uint32)
    flat_cells, origins = np.empty(cells.size, uint32), np.empty(cells.size, points.dtype)
    for i in range(min(len(origins), points.size)):
        origins[i] = box[0, i % len(axes)] * half
    for start in range(0, len(points), BLOCK_SIZE):
        values = points[start : start + BLOCK_SIZE].reshape(-1)
        for i in range(len(values)):
            flat_cells[i] = min(np.int32((values[i] * half - origins[i]) * scale), max_cell)
        for i in range(len(values) // len(axes)):
            for axis in range(len(axes)):
                cells[axis, i] = flat_cells[uint64(i * len(axes) + axis)]
        encode_block(
            cells, codes[start : start + BLOCK_SIZE], states, axes, table, levels_per_step, bits
        )


@kernel
def _fill_keys(
    points: np.ndarray,
    box: np.ndarray,
    grid: _Grid,
    start_index: int,
    index_bits: int,
    keys: np.ndarray,
) -> None:
    """Packs the high bits of each point's code above its index, which takes `index_bits` bits."""
    axes, table, levels_per_step, bits = grid
    digit_bits = levels_per_step * len(axes)
    # Omits the table steps whose output the index would mostly overwrite.
    bits = min(bits, (64 - index_bits + 2 * digit_bits // 3) // digit_bits * levels_per_step)
    _encode_points(points, box, (axes, table, levels_per_step, bits), keys)
    shift, index_mask = uint64(64 - bits * len(axes)), uint64((1 << index_bits) - 1)
    for i in range(len(keys)):
        keys[i] = keys[i] << shift & ~index_mask | uint64(start_index + i)


@inlined
def _is_before(points: np.ndarray, a: int, b: int) -> bool:
    """Compares two points lexicographically, then by index."""
    for axis in range(points.shape[1]):
        if points[a, axis] != points[b, axis]:
            return points[a, axis] < points[b, axis]
    return a < b


@kernel
def _resolve_ties(
    points: np.ndarray, box: np.ndarray, grid: _Grid, indices: np.ndarray, prefixes: np.ndarray
) -> None:
    """Merge sorts `indices` within each range of equal `prefixes`, by code, then by coordinates."""
    tied_points = np.empty((len(indices), points.shape[1]), points.dtype)
    for i in range(len(indices)):
        for axis in range(points.shape[1]):
            tied_points[i, axis] = points[indices[i], axis]
    codes = np.empty(len(indices), uint64)
    _encode_points(tied_points, box, grid, codes)
    order, merged = np.arange(len(indices)), np.empty(len(indices), np.int64)
    start = 0
    while start < len(indices):
        stop = start + 1
        while stop < len(indices) and prefixes[stop] == prefixes[start]:
            stop += 1
        width = 1
        while width < stop - start:
            for low in range(start, stop, 2 * width):
                middle, high = min(low + width, stop), min(low + 2 * width, stop)
                left, right = low, middle
                for i in range(low, high):
                    take_left = right == high
                    if left < middle and right < high:
                        a, b = order[left], order[right]
                        is_tie = codes[a] == codes[b]
                        take_left = _is_before(tied_points, a, b) if is_tie else codes[a] < codes[b]
                    merged[i] = order[left if take_left else right]
                    left, right = left + take_left, right + (not take_left)
            for i in range(start, stop):
                order[i] = merged[i]
            width *= 2
        start = stop
    for i in range(len(indices)):
        merged[i] = indices[order[i]]
    for i in range(len(indices)):
        indices[i] = merged[i]


@inlined
def _find_ties(points: np.ndarray, keys: np.ndarray, index_mask: uint64) -> list[int]:
    """Returns the indices of the sorted keys that differ from a neighbour only in `index_mask`.

    A range that consists of duplicates of one point is omitted, because it is already sorted.
    """
    key_indices, i = [0][:0], 1  # An empty list whose type Numba can infer.
    while i < len(keys):
        if keys[uint64(i)] ^ keys[uint64(i - 1)] <= index_mask:
            start, has_distinct_points = i - 1, False
            while i < len(keys) and keys[uint64(i)] ^ keys[uint64(start)] <= index_mask:
                for axis in range(points.shape[1]):
                    has_distinct_points |= (
                        points[keys[i] & index_mask, axis] != points[keys[start] & index_mask, axis]
                    )
                i += 1
            for key_index in range(start, i if has_distinct_points else start):
                key_indices.append(key_index)
        i += 1
    return key_indices


@kernel
def _sort_buckets(
    points: np.ndarray,
    box: np.ndarray,
    grid: _Grid,
    index_bits: int,
    all_keys: np.ndarray,
    boundaries: np.ndarray,
) -> None:
    """Replaces the keys of each bucket with their point indices in Hilbert order."""
    index_mask = uint64((1 << index_bits) - 1)
    for bucket in range(len(boundaries) - 1):
        keys = all_keys[boundaries[bucket] : boundaries[bucket + 1]]
        radix.sort_keys(keys, index_bits)
        ties = _find_ties(points, keys, index_mask)
        indices, prefixes = np.empty(len(ties), np.int64), np.empty(len(ties), uint64)
        for i, key_index in enumerate(ties):
            indices[i], prefixes[i] = keys[key_index] & index_mask, keys[key_index] & ~index_mask
        if ties:
            _resolve_ties(points, box, grid, indices, prefixes)
        for i in range(len(keys)):
            keys[i] &= index_mask
        for i, key_index in enumerate(ties):
            keys[key_index] = indices[i]


@kernel
def _sort_small_clouds(clouds: np.ndarray, grid: _Grid, orders: np.ndarray) -> bool:
    """Fills `orders [B, N]` on the calling thread. Returns whether all points are finite."""
    # Without the casts, Numba would also compile each callee for the literal 0.
    index_bits = int(np.int64(radix.count_significant_bits(clouds.shape[1])))
    boundaries = np.array([0, clouds.shape[1]])
    for i in range(len(clouds)):
        box = _compute_bounds(clouds[i])
        if np.isnan(box[0, 0]):
            return False
        _fill_keys(clouds[i], box, grid, int(boundaries[0]), index_bits, orders[i])
        _sort_buckets(clouds[i], box, grid, index_bits, orders[i], boundaries)
    return True


def _sort_large_cloud(points: np.ndarray, grid: _Grid) -> np.ndarray | None:
    """Computes one cloud's order `[N]` on all threads. Returns None if a point is not finite."""
    boxes = threads.map_parallel(
        lambda chunk: _compute_bounds(points[chunk]), threads.partition_range(len(points), 500_000)
    )
    box = _compute_bounds(np.concatenate(boxes))
    if np.isnan(box[0, 0]):
        return None
    index_bits = len(points).bit_length()
    chunks = threads.partition_range(len(points), _MIN_POINTS_PER_THREAD)
    keys = np.empty(len(points), uint64)

    def encode_chunk(chunk: slice) -> np.ndarray:
        _fill_keys(points[chunk], box, grid, chunk.start, index_bits, keys[chunk])
        return radix.count_prefixes(keys[chunk])

    histograms = threads.map_parallel(encode_chunk, chunks)
    order, boundaries = radix.partition_keys([keys[chunk] for chunk in chunks], histograms)
    splits = np.searchsorted(boundaries, [chunk.start for chunk in chunks] + [len(points)])
    threads.map_parallel(
        lambda i: _sort_buckets(
            points, box, grid, index_bits, order, boundaries[splits[i] : splits[i + 1] + 1]
        ),
        range(len(chunks)),
    )
    return order


def argsort(points: ArrayLike, bits: int | None = None) -> np.ndarray:
    """Computes the indices that sort each cloud along the Hilbert curve of its bounding cube.

    Points in the same cell are ordered by their coordinates. The sorted cloud is therefore
    independent of the input order, which leaks the labels in some datasets.

    Args:
        points: `[N, D]` or `[B, N, D]`, with D up to 10.
        bits: quantisation bits per axis. The default is 18 for D <= 3, and otherwise the maximum
            for a 63-bit code.

    Returns:
        int64 indices `[N]` or `[B, N]`.

    Raises:
        InputError: if `points` has another shape or is not finite, or `bits` is out of range.
    """
    points = convert_points(points, ranks=(2, 3))
    point_count, grid = points.shape[-2], _make_grid(points.shape[-1], bits)
    clouds = points if points.ndim == 3 else points[None]
    if points.size and point_count >= 2 * _MIN_POINTS_PER_THREAD:
        valid_orders = [
            order for cloud in clouds if (order := _sort_large_cloud(cloud, grid)) is not None
        ]
        if len(valid_orders) < len(clouds):
            require_finite(points)
        return (np.stack(valid_orders) if points.ndim == 3 else valid_orders[0]).view(np.int64)
    orders = np.empty(clouds.shape[:2], uint64)
    if orders.size < 2 * _MIN_POINTS_PER_THREAD:
        is_finite = point_count == 0 or _sort_small_clouds(clouds, grid, orders)
    else:
        chunks = threads.partition_range(len(clouds), _MIN_POINTS_PER_THREAD // point_count)
        is_finite = all(
            threads.map_parallel(
                lambda chunk: _sort_small_clouds(clouds[chunk], grid, orders[chunk]), chunks
            )
        )
    if not is_finite:
        require_finite(points)
    return orders.view(np.int64).reshape(points.shape[:-1])


def sort(points: ArrayLike, bits: int | None = None) -> np.ndarray:
    """Sorts each cloud along the Hilbert curve, in the order of `argsort`.

    Args:
        points: `[N, D]` or `[B, N, D]`, with D up to 10.
        bits: quantisation bits per axis, as in `argsort`.

    Returns:
        The permuted points, not quantised, with the shape and dtype of `points`.

    Raises:
        InputError: if `points` has another shape or is not finite, or `bits` is out of range.
    """
    return np.take_along_axis(np.asarray(points), argsort(points, bits)[..., None], axis=-2)


def compute_second_ranks(points: np.ndarray) -> np.ndarray:
    """Computes each point's rank along the second curve, that of `rotate_points(points)`.

    Args:
        points: `[N, 2]` or `[N, 3]`.

    Returns:
        int32 ranks `[N]`: the inverse of the permutation that sorts the rotated points.

    Raises:
        InputError: if `points` has another number of coordinates or is not finite.
    """
    ranks = np.empty(len(points), np.int32)
    ranks[argsort(curve.rotate_points(points))] = np.arange(len(points))
    return ranks
