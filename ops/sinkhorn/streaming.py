"""The kernel of large clouds, computed tile by tile and never stored as an N x M array."""

from collections.abc import Callable

from keras import ops

from ops.sinkhorn import kernels
from ops.sinkhorn.costs import Cost
from ops.sinkhorn.kernels import MASKED_POTENTIAL, WeightedCloud
from ops.tensor.backend import Tensor

_LOG_TRUNCATION = 12.0  # A product skips terms below exp(-12) times the largest in their sum.
_ENTRIES_PER_STEP = 1 << 20

type _TileTerms = list[tuple[Tensor, Tensor]]  # Per output: its tile indices, and values to add.


def _compute_tile_size(point_count: int) -> int:
    """Limits the tile grid to 512 x 512. Divides `cloud_pairs.compute_padded_size(point_count)`."""
    return max(32, 1 << max((point_count - 1).bit_length() - 9, 0))


def _split_tiles(values: Tensor, size: int) -> Tensor:
    """`[N]` -> `[N / size, size]`, and `[D, N]` -> `[N / size, D, size]`."""
    return ops.moveaxis(ops.reshape(values, (*values.shape[:-1], -1, size)), -2, 0)


def extrapolate_potential(
    cost: Cost, x: WeightedCloud, f: Tensor, y: WeightedCloud, epsilon: Tensor
) -> Tensor:
    """Computes the soft c-transform of a potential, one chunk of `y` at a time.

    Args:
        cost: The ground cost.
        x: A cloud of N points.
        f: `[N]` potential on `x`.
        y: A cloud of M points.
        epsilon: Scalar weight of the entropy term.

    Returns:
        `[M]` potential on `y` that is optimal for `f`.
    """
    f = x.mask_potential(f + epsilon * ops.log(ops.maximum(x.weights, 1e-30)))

    def compute_softmin(chunk: Tensor) -> Tensor:
        return -epsilon * ops.logsumexp(
            (f - cost.compute_matrix(chunk, x.points)) / epsilon, axis=1
        )

    point_count = y.points.shape[1]
    chunks = _split_tiles(y.points, min(point_count & -point_count, 512))
    return y.mask_values(ops.reshape(ops.map(compute_softmin, chunks), (-1,)))


class StreamedKernel:
    """Computes kernel entries on demand, in tiles: pairs of segments of the Hilbert-sorted clouds.

    One exact pass bounds the largest entry of every tile. Each product compares those bounds with
    its vector, and skips only tiles whose contribution is negligible, which may be none. The
    methods have the contracts of `kernels.DenseKernel`.

    Args:
        cost: The ground cost C.
        x: The source cloud, of N Hilbert-sorted points.
        y: The target cloud, of M Hilbert-sorted points.
        g: `[M]` estimate of the potential on `y`.
    """

    def __init__(self, cost: Cost, x: WeightedCloud, y: WeightedCloud, g: Tensor) -> None:
        self.cost, self.x, self.y = cost, x, y
        self.tile_height = _compute_tile_size(x.points.shape[1])
        self.tile_width = _compute_tile_size(y.points.shape[1])
        self.x_tiles = _split_tiles(x.points, self.tile_height)
        self.y_tiles = _split_tiles(y.points, self.tile_width)
        g = y.mask_potential(g)
        weight_tiles = _split_tiles(x.weights, self.tile_height)

        def scan_tile_row(i: Tensor, state: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            segment = WeightedCloud(self.x_tiles[i], weight_tiles[i])
            costs = cost.compute_matrix(segment.points, y.points)
            f = ops.min(costs - g, axis=1)
            column_minima = ops.min(costs - segment.mask_potential(f)[:, None], axis=0)
            min_slacks = ops.min(_split_tiles(column_minima - g, self.tile_width), axis=1)
            start_indices = ops.stack([i, 0])
            return (
                ops.minimum(state[0], column_minima),
                ops.slice_update(state[1], start_indices, f[None]),
                ops.slice_update(state[2], start_indices, min_slacks[None]),
            )

        tile_grid = ops.zeros((self.x_tiles.shape[0], self.y_tiles.shape[0]))
        initial = (ops.full_like(g, -MASKED_POTENTIAL), ops.zeros_like(weight_tiles), tile_grid)
        updated_g, f, min_slacks = ops.fori_loop(0, tile_grid.shape[0], scan_tile_row, initial)
        self.f, self.g = x.mask_values(ops.reshape(f, (-1,))), y.mask_values(updated_g)
        g_increases = ops.max(_split_tiles(y.mask_values(self.g - g), self.tile_width), axis=1)
        # Per tile, a lower bound of the slack C - f - g.
        self.min_slacks = ops.maximum(min_slacks - g_increases, 0.0)

    def set_epsilon(self, epsilon: Tensor) -> None:
        """See `kernels.DenseKernel.set_epsilon`."""
        self.epsilon = epsilon
        self.log_bounds = -self.min_slacks / epsilon
        self.f_tiles = _split_tiles(self.x.mask_potential(self.f), self.tile_height)
        self.g_tiles = _split_tiles(self.y.mask_potential(self.g), self.tile_width)

    @staticmethod
    def _select_tiles(log_bounds: Tensor, vector: Tensor, weights: Tensor, size: int) -> Tensor:
        """Returns a mask of the tiles needed for a product with `vector` along the last axis."""
        logs = ops.log(ops.maximum(vector, 1e-37))
        max_logs = ops.max(_split_tiles(logs, size), axis=1)
        min_logs = ops.min(
            _split_tiles(ops.where(weights > 0, logs, -MASKED_POTENTIAL), size), axis=1
        )
        # Each sum has a term with K = 1, in one of the tiles whose bound allows that.
        min_log_sums = ops.min(
            ops.where(log_bounds > -1, min_logs, -MASKED_POTENTIAL), axis=1, keepdims=True
        )
        return log_bounds + max_logs > min_log_sums - _LOG_TRUNCATION

    def _select_right_tiles(self, v: Tensor) -> Tensor:
        return self._select_tiles(self.log_bounds, v, self.y.weights, self.tile_width)

    def _select_left_tiles(self, u: Tensor) -> Tensor:
        return ops.transpose(
            self._select_tiles(ops.transpose(self.log_bounds), u, self.x.weights, self.tile_height)
        )

    def _accumulate_tiles(
        self, tile_mask: Tensor, compute_terms: Callable[..., _TileTerms], totals: list[Tensor]
    ) -> list[Tensor]:
        """Adds `compute_terms(entries, i, j, x, y)` of the tiles in `tile_mask` to `totals`."""
        tiles_per_step = max(1, _ENTRIES_PER_STEP // (self.tile_height * self.tile_width))
        ranks = ops.cumsum(ops.cast(ops.reshape(tile_mask, (-1,)), "int32"))

        def add_tiles(tile_count: Tensor, totals: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
            query_ranks = tile_count + 1 + ops.arange(tiles_per_step, dtype="int32")
            tile_indices = ops.minimum(_search_sorted(ranks, query_ranks), ranks.shape[0] - 1)
            i, j = tile_indices // tile_mask.shape[1], tile_indices % tile_mask.shape[1]
            x, y = ops.take(self.x_tiles, i, axis=0), ops.take(self.y_tiles, j, axis=0)
            is_valid = (query_ranks <= ranks[-1])[:, None]
            f = ops.where(is_valid, ops.take(self.f_tiles, i, axis=0), MASKED_POTENTIAL)
            g = ops.take(self.g_tiles, j, axis=0)
            entries = kernels.compute_entries(self.cost, x, y, f, g, self.epsilon)
            return tile_count + tiles_per_step, [
                total + ops.segment_sum(values, indices, total.shape[0])
                for total, (indices, values) in zip(
                    totals, compute_terms(entries, i, j, x, y), strict=True
                )
            ]

        initial = (ops.convert_to_tensor(0, "int32"), totals)
        return ops.while_loop(lambda tile_count, _: tile_count < ranks[-1], add_tiles, initial)[1]

    def multiply_right(self, v: Tensor, basis: Tensor | None = None) -> Tensor:
        """See `kernels.DenseKernel.multiply_right`."""
        operand = v if basis is None else v[:, None] * basis
        trailing_shape = tuple(operand.shape[1:])
        operand_tiles = ops.reshape(operand, (-1, self.tile_width, *trailing_shape))

        def compute_terms(entries: Tensor, i: Tensor, j: Tensor, *_: Tensor) -> _TileTerms:
            operands = ops.take(operand_tiles, j, axis=0)
            if trailing_shape:
                return [(i, ops.matmul(entries, operands))]
            return [(i, ops.sum(entries * operands[:, None], axis=2))]

        (total,) = self._accumulate_tiles(
            self._select_right_tiles(v),
            compute_terms,
            [ops.zeros((*self.f_tiles.shape, *trailing_shape))],
        )
        return ops.reshape(total, (-1, *trailing_shape))

    def multiply_left(self, u: Tensor) -> Tensor:
        """See `kernels.DenseKernel.multiply_left`."""
        u_tiles = _split_tiles(u, self.tile_height)

        def compute_terms(entries: Tensor, i: Tensor, j: Tensor, *_: Tensor) -> _TileTerms:
            return [(j, ops.sum(entries * ops.take(u_tiles, i, axis=0)[..., None], axis=1))]

        (total,) = self._accumulate_tiles(
            self._select_left_tiles(u), compute_terms, [ops.zeros_like(self.g_tiles)]
        )
        return ops.reshape(total, (-1,))

    def compute_moments(self, u: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        """See `kernels.DenseKernel.compute_moments`."""
        u_tiles, v_tiles = _split_tiles(u, self.tile_height), _split_tiles(v, self.tile_width)

        def compute_terms(
            entries: Tensor, i: Tensor, j: Tensor, x: Tensor, y: Tensor
        ) -> _TileTerms:
            plan = (
                ops.take(u_tiles, i, axis=0)[..., None]
                * entries
                * ops.take(v_tiles, j, axis=0)[:, None]
            )
            moments = kernels.compute_plan_moments(self.cost, plan, x, y)
            return list(zip((i, j), moments, strict=True))

        tile_count, dimension_count, _ = self.x_tiles.shape
        totals = [
            ops.zeros((tile_count, dimension_count + 1, self.tile_height)),
            ops.zeros_like(self.y_tiles),
        ]
        row_moments, column_moments = (
            ops.reshape(ops.moveaxis(total, 0, 1), (total.shape[1], -1))
            for total in self._accumulate_tiles(self._select_right_tiles(v), compute_terms, totals)
        )
        return row_moments, column_moments


def _search_sorted(sorted_values: Tensor, queries: Tensor) -> Tensor:
    """A left-sided binary search. XLA's `searchsorted` compares every query with every value."""
    bit_count = sorted_values.shape[0].bit_length()

    def advance_indices(_: Tensor, state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        indices, stride = state
        probe_indices = ops.minimum(indices + stride - 1, sorted_values.shape[0] - 1)
        is_below = ops.take(sorted_values, probe_indices, axis=0) < queries
        return ops.where(is_below, indices + stride, indices), stride // 2

    initial = (ops.zeros_like(queries), ops.convert_to_tensor(2 ** (bit_count - 1), "int32"))
    return ops.fori_loop(0, bit_count, advance_indices, initial)[0]
