"""Approximate k-nearest neighbours (kNN) of Hilbert-sorted points, in tensor ops.

Each level of a pyramid holds the centroids of groups of 4 consecutive points of the level below.
The coarsest level is searched exactly. Below it, a point's candidates are the children of its
parent's neighbours, so the cost is linear in N.
"""

from typing import NamedTuple

from keras import ops

from ops.errors import InputError
from ops.tensor.backend import Tensor, trace_function
from ops.tensor.indexing import group_points
from ops.tensor.neighbourhoods import gather_neighbours

GROUP_SIZE = 4
_MIN_PARENT_NEIGHBOURS = 16  # Fewer would lower the recall of a small `neighbour_count`.
# Levels of a graph whose N is unknown. The coarsest has 64 points for a cloud of one million.
_DYNAMIC_LEVEL_COUNT = 8


class Level(NamedTuple):
    """One resolution of a cloud.

    Attributes:
        positions: float32 `[B, M, 3]`, the centroids.
        neighbour_indices: int32 `[B, M, K]` into `positions`, nearest first.
    """

    positions: Tensor
    neighbour_indices: Tensor


def _count_levels(point_count: int | None, search_count: int) -> int:
    """Returns how many levels it takes until the exact search costs no more than the others."""
    if point_count is None:
        return _DYNAMIC_LEVEL_COUNT
    if point_count <= GROUP_SIZE * search_count:
        return 1
    return 1 + _count_levels(-(-point_count // GROUP_SIZE), search_count)


def _enumerate_points(positions: Tensor) -> Tensor:
    return ops.arange(ops.shape(positions)[1], dtype="int32")


def _search_level(positions: Tensor, parent_neighbours: Tensor | None, search_count: int) -> Tensor:
    """Returns `[B, M, search_count]`. Indices of M or more fill the slots of missing neighbours."""
    batch_size, point_count, _ = ops.shape(positions)
    groups = group_points(positions, GROUP_SIZE)
    group_count, child_offsets = ops.shape(groups)[1], ops.arange(GROUP_SIZE, dtype="int32")
    first_indices = _enumerate_points(groups)[:, None] * GROUP_SIZE
    if parent_neighbours is None:
        candidate_count = positions.shape[1] and max(positions.shape[1], search_count)
        candidate_count = candidate_count or ops.maximum(point_count, search_count)
        candidates = ops.broadcast_to(
            ops.arange(candidate_count, dtype="int32"), (batch_size, group_count, candidate_count)
        )
    else:
        candidate_count = GROUP_SIZE * search_count
        children = parent_neighbours[..., None] * GROUP_SIZE + child_offsets
        candidates = ops.reshape(children, (batch_size, group_count, candidate_count))
    targets = gather_neighbours(positions, ops.minimum(candidates, point_count - 1))
    # Differences, not a matrix product, which loses precision and is TF32 on a GPU.
    squared_distances = sum(
        ops.square(groups[..., axis, None] - targets[..., axis][:, :, None])
        for axis in range(positions.shape[2])
    )
    scores = ops.where(candidates < point_count, 0.0, -float("inf"))[:, :, None] - squared_distances
    is_query = ops.equal(candidates[:, :, None], (first_indices + child_offsets)[..., None])
    ranks = ops.top_k(ops.where(is_query, 1.0, scores), search_count)[1]  # Itself wins every tie.
    ranks = ops.reshape(ranks, (batch_size * group_count, GROUP_SIZE * search_count))
    row_offsets = ops.arange(batch_size * group_count, dtype="int32")[:, None] * candidate_count
    indices = ops.take(ops.reshape(candidates, (-1,)), ranks + row_offsets, axis=0)
    indices = ops.reshape(indices, (batch_size, group_count * GROUP_SIZE, search_count))
    return indices[:, :point_count]


def build_pyramid(sorted_points: Tensor, neighbour_count: int, level_count: int) -> list[Level]:
    """Finds the neighbours at several resolutions, each a quarter of the one before.

    Args:
        sorted_points: finite `[B, N, 3]` in Hilbert order, for any N of 1 or more.
        neighbour_count: K. A level with fewer points repeats each point's own index.
        level_count: how many levels to return.

    Returns:
        The levels from the finest, which has the points themselves. Level l has ceil(N / 4^l).

    Raises:
        InputError: if `sorted_points` has another shape, or a count is below 1.
    """
    points = ops.stop_gradient(ops.cast(sorted_points, "float32"))
    if len(points.shape) != 3 or 0 in tuple(points.shape[1:]) or points.shape[2] is None:
        raise InputError(
            f"`sorted_points` must have shape [B, N, 3] with N >= 1, got {list(points.shape)}."
        )
    if min(neighbour_count, level_count) < 1:
        raise InputError(
            f"`neighbour_count` and `level_count` must be >= 1, got {neighbour_count} and "
            f"{level_count}."
        )
    search_count = max(neighbour_count, _MIN_PARENT_NEIGHBOURS)
    pyramid = [points]
    while len(pyramid) < max(level_count, _count_levels(points.shape[1], search_count)):
        pyramid.append(ops.mean(group_points(pyramid[-1], GROUP_SIZE), axis=2))
    levels, indices = list[Level](), None
    for positions in reversed(pyramid):
        indices = _search_level(positions, indices, search_count)
        nearest = indices[..., :neighbour_count]
        is_valid = nearest < ops.shape(positions)[1]
        levels.insert(0, Level(positions, ops.where(is_valid, nearest, nearest[..., :1])))
    return levels[:level_count]


@trace_function
def find_neighbours(sorted_points: Tensor, neighbour_count: int) -> Tensor:
    """Finds each point's approximate nearest neighbours, itself included.

    Args:
        sorted_points: finite `[B, N, 3]` in Hilbert order, for any N of 1 or more. The search is in
            float32, so centre georeferenced clouds first.
        neighbour_count: K. In a cloud of fewer points, each point's own index fills the rest.

    Returns:
        int32 `[B, N, K]`, nearest first, starting with the point itself. It is exact for N up to
        64 or 4 K, whichever is larger.

    Raises:
        InputError: if `sorted_points` has another shape, or `neighbour_count` is below 1.
    """
    return build_pyramid(sorted_points, neighbour_count, 1)[0].neighbour_indices
