"""The Chamfer distance as a differentiable loss. `ops.distances` has the exact NumPy metric."""

import functools

from keras import ops

from ops.distances import CHAMFER_CONVENTIONS, Convention, get_chamfer_convention
from ops.sinkhorn.costs import COSTS
from ops.tensor import arguments, backend, cloud_pairs
from ops.tensor.backend import Tensor

SEGMENT_LENGTH = 8  # Divides every padded size. XLA does not fuse much longer segments.
_ENTRIES_PER_CHUNK = 1 << 22
_MASKED_COORDINATE = 1e18  # Replaces the coordinates of masked targets. Its square fits float32.

validate_convention = arguments.make_choice_validator(CHAMFER_CONVENTIONS)
_OPTION_VALIDATORS: dict[str, arguments.Validator] = {
    "convention": validate_convention,
    "x_mask": arguments.validate_mask,
    "y_mask": arguments.validate_mask,
}


def find_nearest(queries: Tensor, targets: Tensor) -> Tensor:
    """Finds each query's exact nearest neighbour among the targets.

    XLA vectorises elementwise minima far better than an argmin, and stores no N x M matrix for
    them. The search therefore finds the nearest segment of consecutive targets first, and then the
    nearest target within that segment.

    Args:
        queries: `[N, D]` points.
        targets: `[M, D]` points, where M is a multiple of `SEGMENT_LENGTH`.

    Returns:
        `[N]` int32 indices into `targets`.
    """
    dimension_count = targets.shape[1]
    segments = ops.reshape(targets, (-1, SEGMENT_LENGTH, dimension_count))
    targets_by_offset = ops.transpose(segments, (1, 2, 0))

    def search_chunk(chunk: Tensor) -> Tensor:
        coordinates = ops.transpose(chunk)
        costs = (
            COSTS["squared"].compute_matrix(targets_by_offset[i], coordinates)
            for i in range(SEGMENT_LENGTH)
        )
        segment_indices = _compute_column_argmin(functools.reduce(ops.minimum, costs))
        candidates = ops.transpose(ops.take(segments, segment_indices, axis=0), (2, 1, 0))
        offsets = candidates - coordinates[:, None]
        return segment_indices * SEGMENT_LENGTH + _compute_column_argmin(
            sum(ops.square(offsets[axis]) for axis in range(dimension_count))
        )

    query_count, target_count = queries.shape[0], targets.shape[0]
    if None in (query_count, target_count) or query_count * target_count <= _ENTRIES_PER_CHUNK:
        return search_chunk(queries)
    chunk_size = min(
        query_count & -query_count,
        1 << max(5, (_ENTRIES_PER_CHUNK // target_count).bit_length() - 1),
    )
    chunks = ops.reshape(queries, (-1, chunk_size, dimension_count))
    return ops.reshape(ops.map(search_chunk, chunks), (-1,))


def _compute_column_minima(values: Tensor) -> Tensor:
    while values.shape[0] and values.shape[0] % 2 == 0:
        values = ops.minimum(*ops.split(values, 2))
    return ops.min(values, axis=0)


def _compute_column_argmin(values: Tensor) -> Tensor:
    row_count = ops.shape(values)[0]
    indices = ops.arange(row_count, dtype="int32")[:, None]
    return _compute_column_minima(
        ops.where(values <= _compute_column_minima(values), indices, row_count - 1)
    )


def _compute_pair_distance(
    x: Tensor, y: Tensor, x_mask: Tensor, y_mask: Tensor, *, convention: Convention
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the distance between one pair of clouds, and its gradients for `x` and `y`."""

    def compute_directed_distance(
        source: Tensor, target: Tensor, source_mask: Tensor, target_mask: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        indices = find_nearest(source, ops.where(target_mask[:, None], target, _MASKED_COORDINATE))
        offsets = source - ops.take(target, indices, axis=0)
        weights = ops.cast(source_mask & ops.any(target_mask), "float32")[:, None]
        weights /= ops.maximum(ops.sum(weights), 1.0)
        distances = ops.sum(ops.square(offsets), axis=1, keepdims=True)
        if not convention.squared:
            distances = ops.sqrt(distances)
        source_gradient = weights * (
            2 * offsets if convention.squared else ops.divide_no_nan(offsets, distances)
        )
        return (
            ops.sum(weights * distances),
            source_gradient,
            -ops.segment_sum(source_gradient, indices, ops.shape(target)[0]),
        )

    forward = compute_directed_distance(x, y, x_mask, y_mask)
    backward_distance, y_gradient, x_gradient = compute_directed_distance(y, x, y_mask, x_mask)
    terms = zip(forward, (backward_distance, x_gradient, y_gradient), strict=True)
    return tuple(
        ops.where(forward[0] > backward_distance, a, b) if convention.larger else a + b
        for a, b in terms
    )


@arguments.validate_arguments(_OPTION_VALIDATORS)
@backend.trace_function
def distance(
    x: Tensor,
    y: Tensor,
    convention: str = "sum",
    *,
    x_mask: Tensor | None = None,
    y_mask: Tensor | None = None,
) -> Tensor:
    """Computes the Chamfer distance between each pair of clouds, in float32.

    float64 clouds are centred on their shared median before the cast, so they may lie far from the
    origin.

    Args:
        x: `[B, N, D]` points, in any order.
        y: `[B, M, D]` points, in any order.
        convention: How the two directed means of nearest-neighbour distances are combined: "sum"
            adds them, "squared" adds the means of squared distances, "larger" takes the maximum.
        x_mask: `[B, N]` booleans, False for padding. A pair with a fully masked cloud gives 0.
        y_mask: `[B, M]` booleans, False for padding.

    Returns:
        `[B]` distances, differentiable with respect to `x` and `y`.

    Raises:
        InputError: If a shape is invalid, an option is unknown or invalid, or a mask is neither
            boolean nor 0/1 integers.
    """
    function = backend.compile_function(
        _compute_pair_distance, convention=get_chamfer_convention(convention)
    )
    return cloud_pairs.map_pairs(function, *cloud_pairs.prepare_cloud_pair(x, y, x_mask, y_mask))[0]
