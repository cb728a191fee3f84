"""Even and farthest point sampling of clouds, and area-weighted sampling of meshes."""

import numpy as np
from numpy import int64, uint64
from numpy.typing import ArrayLike

from ops import hilbert
from ops.errors import InputError, convert_points, require_finite
from ops.even_spacing import scale_indices
from ops.threads import inlined, kernel

_LEAF_SIZE = 64  # Consecutive points along the Hilbert curve.
_LEAVES_PER_NODE = 32
_CURVE_INDEX_MASK = (1 << 31) - 1
_SELECTED = -1.0  # Lower than any distance, so that no point is selected twice.


def make_even_indices(input_count: int, output_count: int) -> np.ndarray:
    """Computes evenly spaced indices, to resample a sequence to another length.

    Args:
        input_count: the length of the sequence.
        output_count: the number of indices. If it exceeds `input_count`, indices repeat.

    Returns:
        Non-decreasing int64 indices `[output_count]`: floor(i * input_count / output_count).
    """
    return scale_indices(np.arange(output_count), input_count, max(output_count, 1))


@inlined
def _find_farthest(
    distance_bits: np.ndarray, tags: np.ndarray, offset: int, size: int
) -> tuple[int64, int64]:
    """Returns the maximum of `size` distances from `offset`, and the lowest tag that attains it.

    Non-negative floats order like their bit patterns, and the integer maximum vectorises.
    """
    max_bits, min_tag = distance_bits[uint64(offset)], int64(1 << 62)
    for i in range(size):
        max_bits = max(max_bits, distance_bits[uint64(offset + i)])
    for i in range(size):
        tag = tags[uint64(offset + i)]
        min_tag = min(
            min_tag, tag if distance_bits[uint64(offset + i)] == max_bits else int64(1 << 62)
        )
    return max_bits, min_tag


@inlined
def _find_affected_boxes(
    boxes: np.ndarray,
    max_distances: np.ndarray,
    offset: int,
    size: int,
    point: np.ndarray,
    axes: tuple[int, ...],
    box_indices: np.ndarray,
) -> int:
    """Fills `box_indices` with the boxes where `point` can lower a distance. Returns the count."""
    for i in range(size):
        j, box_distance = uint64(offset + i), 0.0
        for axis in range(len(axes)):
            below, above = boxes[0, axis, j] - point[axis], point[axis] - boxes[1, axis, j]
            axis_distance = below if below > above else above
            box_distance += axis_distance * axis_distance if axis_distance > 0 else 0.0
        box_indices[i] = box_distance < max_distances[j]
    box_count = 0
    for i in range(size):
        is_affected = box_indices[i]
        box_indices[uint64(box_count)] = offset + i
        box_count += is_affected
    return box_count


@inlined
def _update_leaf_distances(
    columns: np.ndarray,
    distances: np.ndarray,
    offset: uint64,
    point: np.ndarray,
    axes: tuple[int, ...],
) -> None:
    """Clamps the squared distances of the leaf at `offset` to those from `point`."""
    for i in range(_LEAF_SIZE):
        j, distance = offset + uint64(i), 0.0
        for axis in range(len(axes)):
            distance += (columns[axis, j] - point[axis]) ** 2
        distances[j] = distance if distance < distances[j] else distances[j]


@kernel
def _compute_boxes(low: np.ndarray, high: np.ndarray, size: int) -> np.ndarray:
    """Returns the bounding boxes `[2, D, K]` of each `size` consecutive boxes `[D, K * size]`."""
    boxes = np.empty((2, len(low), low.shape[1] // size))
    for axis in range(len(low)):
        for box in range(boxes.shape[2]):
            # Two accumulators halve the dependency chain of the comparisons.
            even_min = odd_min = np.inf
            even_max = odd_max = -np.inf
            for i in range(0, size, 2):
                j, k = uint64(box * size + i), uint64(box * size + i + 1)
                even_min = low[axis, j] if low[axis, j] < even_min else even_min
                odd_min = low[axis, k] if low[axis, k] < odd_min else odd_min
                even_max = high[axis, j] if high[axis, j] > even_max else even_max
                odd_max = high[axis, k] if high[axis, k] > odd_max else odd_max
            boxes[0, axis, box] = min(even_min, odd_min)
            boxes[1, axis, box] = max(even_max, odd_max)
    return boxes


@kernel
def _sample_farthest(
    points: np.ndarray,
    order: np.ndarray,
    sample_count: int,
    start_index: int,
    axes: tuple[int, ...],
) -> np.ndarray:
    """Samples on a two-level bounding volume hierarchy over the Hilbert order `order`.

    Each leaf and node caches its farthest point, and is skipped if a new sample cannot lower its
    distances. All distances are squared. A point's tag packs its input index above its curve
    index, so the lowest tag wins a tie.
    """
    node_count = -(-len(points) // (_LEAF_SIZE * _LEAVES_PER_NODE))
    leaf_count, tag = node_count * _LEAVES_PER_NODE, int64(0)
    columns = np.empty((len(axes), leaf_count * _LEAF_SIZE), points.dtype)
    tags, distances = np.empty(leaf_count * _LEAF_SIZE, int64), np.empty(leaf_count * _LEAF_SIZE)
    for curve_index in range(len(tags)):
        point_index = order[uint64(min(curve_index, len(points) - 1))]
        tags[curve_index] = point_index << 31 | curve_index
        distances[curve_index] = np.inf if curve_index < len(points) else _SELECTED
        for axis in range(len(axes)):
            columns[axis, curve_index] = points[uint64(point_index), axis]
        if point_index == start_index and curve_index < len(points):
            tag = tags[curve_index]
    leaf_boxes = _compute_boxes(columns, columns, _LEAF_SIZE)
    node_boxes = _compute_boxes(leaf_boxes[0], leaf_boxes[1], _LEAVES_PER_NODE)
    leaf_distances, leaf_tags = np.full(leaf_count, np.inf), tags[::_LEAF_SIZE].copy()
    node_distances, node_tags = np.full(node_count, np.inf), np.zeros(node_count, int64)
    point_bits, leaf_bits = distances.view(int64), leaf_distances.view(int64)
    node_bits = node_distances.view(int64)
    node_indices, leaf_indices = np.empty(node_count, int64), np.empty(_LEAVES_PER_NODE, int64)

    sample_indices, point = np.empty(sample_count, int64), np.empty(len(axes))
    for sample in range(sample_count):
        sample_indices[sample], curve_index = tag >> 31, int(tag & _CURVE_INDEX_MASK)
        for axis in range(len(axes)):
            point[axis] = columns[axis, curve_index]
        distances[curve_index] = _SELECTED
        # The sample's leaf and node must be visited even if all their distances are 0.
        leaf_distances[curve_index // _LEAF_SIZE] = np.inf
        node_distances[curve_index // (_LEAF_SIZE * _LEAVES_PER_NODE)] = np.inf
        affected_node_count = _find_affected_boxes(
            node_boxes, node_distances, 0, node_count, point, axes, node_indices
        )
        for i in range(affected_node_count):
            node = node_indices[i]
            start_leaf = node * _LEAVES_PER_NODE
            affected_leaf_count = _find_affected_boxes(
                leaf_boxes, leaf_distances, start_leaf, _LEAVES_PER_NODE, point, axes, leaf_indices
            )
            for j in range(affected_leaf_count):
                leaf = uint64(leaf_indices[j])
                _update_leaf_distances(columns, distances, leaf * uint64(_LEAF_SIZE), point, axes)
                farthest_index = uint64(leaf_tags[leaf] & _CURVE_INDEX_MASK)
                if sample == 0 or point_bits[farthest_index] != leaf_bits[leaf]:
                    leaf_bits[leaf], leaf_tags[leaf] = _find_farthest(
                        point_bits, tags, leaf_indices[j] * _LEAF_SIZE, _LEAF_SIZE
                    )
            node_bits[node], node_tags[node] = _find_farthest(
                leaf_bits, leaf_tags, start_leaf, _LEAVES_PER_NODE
            )
        tag = _find_farthest(node_bits, node_tags, 0, node_count)[1]
    return sample_indices


def farthest_points(points: ArrayLike, count: int, start: int = 0) -> np.ndarray:
    """Selects points by exact farthest point sampling, with distances in float64.

    Args:
        points: `[N, D]`.
        count: the number of samples, at most N.
        start: the index of the first sample.

    Returns:
        Distinct int64 indices `[count]`, in selection order. Ties go to the lowest index.

    Raises:
        InputError: if `points` has another shape or is not finite, or `count` or `start` is out of
            range.
    """
    points = convert_points(points)
    if not 0 <= count <= len(points):
        raise InputError(
            f"`count` must be from 0 to {len(points)}, the number of points, got {count}."
        )
    if count == 0:
        return np.empty(0, int64)
    if not 0 <= start < len(points):
        raise InputError(f"`start` must be an index from 0 to {len(points) - 1}, got {start}.")
    require_finite(points[:, 3:])  # The sort checks the first three columns.
    order = hilbert.argsort(points[:, :3])
    return _sample_farthest(points, order, int(count), int(start), tuple(range(points.shape[1])))


def surface_points(
    vertices: ArrayLike, faces: ArrayLike, count: int, seed: int | np.random.Generator = 0
) -> np.ndarray:
    """Samples points uniformly from the surface of a triangle mesh.

    Args:
        vertices: `[V, 3]`.
        faces: zero-based vertex indices `[F, 3]`.
        count: the number of samples.
        seed: a seed, or a generator to draw from.

    Returns:
        float64 `[count, 3]`.

    Raises:
        InputError: if a shape or an index is invalid, a vertex is not finite, or the area is zero.
    """
    vertices, faces = convert_points(vertices, "vertices"), np.asarray(faces)
    if vertices.shape[1] != 3 or faces.ndim != 2 or faces.shape[1] != 3:
        raise InputError(
            "`vertices` and `faces` must have shapes [V, 3] and [F, 3], "
            f"got {list(vertices.shape)} and {list(faces.shape)}."
        )
    if faces.size and not 0 <= faces.min() <= faces.max() < len(vertices):
        raise InputError(
            f"`faces` must be vertex indices from 0 to {len(vertices) - 1}, "
            f"got {faces.min()} to {faces.max()}."
        )
    require_finite(vertices, "vertices")
    corners = vertices[faces].astype(np.float64)
    edges = corners[:, 1:] - corners[:, :1]
    areas = np.linalg.norm(np.cross(edges[:, 0], edges[:, 1]), axis=1)
    if not areas.sum() > 0:
        raise InputError(f"The mesh has no area: all {len(faces)} `faces` are degenerate.")
    rng = np.random.default_rng(seed)
    face_indices = rng.choice(len(faces), count, p=areas / areas.sum())
    weights = rng.random((count, 2))
    weights = np.where(weights.sum(1, keepdims=True) > 1, 1 - weights, weights)
    return corners[face_indices, 0] + np.einsum("ne,ned->nd", weights, edges[face_indices])
