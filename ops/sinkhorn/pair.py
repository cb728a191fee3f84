"""One pair of clouds: normalises it to unit scale, selects a kernel, solves, and rescales."""

from typing import NamedTuple

from keras import ops

from ops.hilbert import tensor as hilbert
from ops.sinkhorn import annealing, streaming
from ops.sinkhorn.annealing import Settings
from ops.sinkhorn.costs import Cost
from ops.sinkhorn.iteration import Solution
from ops.sinkhorn.kernels import DenseKernel, WeightedCloud
from ops.tensor.backend import Tensor

_MAX_DENSE_ENTRIES = 3072**2  # A larger kernel is streamed.
_COARSE_POINT_COUNT = 2048
_MIN_RELATIVE_EPSILON = 1e-7  # The smallest epsilon that float32 resolves at unit scale.
_MAX_FLOAT = 3e38


class PairResult(NamedTuple):
    """The scalar fields of `api.Result` for one pair, and the gradients of its distance.

    Attributes:
        x_gradient: `[N, D]`.
        y_gradient: `[M, D]`.
    """

    distance: Tensor
    x_gradient: Tensor
    y_gradient: Tensor
    cost: Tensor
    error: Tensor
    iterations: Tensor


def _compute_uniform_weights(mask: Tensor) -> Tensor:
    """A fully masked cloud is treated as unmasked here. `solve_pair` sets its result to 0."""
    is_present = ops.cast(mask | ~ops.any(mask), "float32")
    return is_present / ops.sum(is_present)


def _sort_cloud(cloud: WeightedCloud) -> tuple[WeightedCloud, Tensor]:
    """Returns the cloud in Hilbert order with masked points last, and the permutation."""
    # The code's most significant word has enough resolution for tiles.
    keys = hilbert.compute_codes(ops.transpose(cloud.points[:3]))[0]
    order = ops.argsort(ops.where(cloud.weights > 0, keys, 2**30))
    points, weights = ops.take(cloud.points, order, axis=1), ops.take(cloud.weights, order, axis=0)
    return WeightedCloud(points, weights), order


def _downsample_cloud(cloud: WeightedCloud) -> WeightedCloud:
    """Returns the centroids and masses of segments of a Hilbert-sorted cloud.

    Segments are bounded in arc length as well as in mass, so that none joins distant clusters and
    each outlier has a separate segment.
    """
    points, weights = cloud
    if weights.shape[0] <= _COARSE_POINT_COUNT:
        return cloud
    lengths = ops.sqrt(ops.sum(ops.square(points - ops.roll(points, 1, axis=1)), axis=0) + 1e-20)
    length_fractions = cloud.mask_values(lengths) / ops.sum(cloud.mask_values(lengths))
    positions = ops.cumsum(ops.minimum(length_fractions + weights / 4, 1 / _COARSE_POINT_COUNT))
    segment_ids = ops.minimum(
        ops.cast(positions / positions[-1] * _COARSE_POINT_COUNT, "int32"), _COARSE_POINT_COUNT - 1
    )
    masses = ops.segment_sum(weights, segment_ids, _COARSE_POINT_COUNT)
    sums = ops.segment_sum(ops.transpose(points * weights), segment_ids, _COARSE_POINT_COUNT)
    return WeightedCloud(ops.transpose(sums) / ops.maximum(masses, 1e-30), masses)


def _solve_normalised(
    cost: Cost, x: WeightedCloud, y: WeightedCloud, settings: Settings, accelerate: bool
) -> Solution:
    """Uses a dense kernel if it is small, else a streamed one with a coarse warm start."""
    if (x.weights.shape[0] or 0) * (y.weights.shape[0] or 0) <= _MAX_DENSE_ENTRIES:
        return annealing.run_stages(DenseKernel, cost, x, y, settings, accelerate)
    x, x_order = _sort_cloud(x)
    y, y_order = _sort_cloud(y)
    g = None
    if accelerate:
        coarse_x = _downsample_cloud(x)
        coarse_solution = annealing.run_stages(
            DenseKernel, cost, coarse_x, _downsample_cloud(y), settings, accelerate
        )
        g = streaming.extrapolate_potential(cost, coarse_x, coarse_solution.f, y, settings.epsilon)
    solution = annealing.run_stages(streaming.StreamedKernel, cost, x, y, settings, accelerate, g)
    return solution._replace(
        row_moments=ops.take(solution.row_moments, ops.argsort(x_order), axis=1),
        column_moments=ops.take(solution.column_moments, ops.argsort(y_order), axis=1),
    )


def _centre_points(points: Tensor, weights: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    """Returns `[D, N]` offsets from the mean, and the mean as two summands.

    All values are halved, so that no difference overflows.
    """
    halved_points = ops.transpose(points) * 0.5
    # Averaging offsets from one of the points preserves precision far from the origin.
    anchor = ops.take(halved_points, ops.argmax(weights)[None], axis=1)
    mean_offset = ops.sum((halved_points - anchor) * weights, axis=1, keepdims=True)
    return halved_points - anchor - mean_offset, (anchor, mean_offset)


def solve_pair(
    x: Tensor,
    y: Tensor,
    x_mask: Tensor,
    y_mask: Tensor,
    epsilon: Tensor,
    reach: Tensor,
    max_iterations: Tensor,
    tolerance: Tensor,
    *,
    cost: Cost,
    balanced: bool,
    accelerate: bool,
) -> PairResult:
    """Solves entropic optimal transport between two clouds.

    Args:
        x: `[N, D]` float32 points, padded by `cloud_pairs.prepare_cloud_pair`.
        y: `[M, D]` float32 points, padded likewise.
        x_mask: `[N]`, False for padding.
        y_mask: `[M]`, False for padding.
        epsilon: Scalar weight of the entropy term, in the units of the cost.
        reach: Scalar length scale of unbalanced transport. Ignored if `balanced`.
        max_iterations: Scalar iteration limit.
        tolerance: Scalar marginal error at which to stop. A negative value disables early stopping.
        cost: The ground cost.
        balanced: Whether the marginals are hard constraints.
        accelerate: Whether to use epsilon scaling and L-BFGS.

    Returns:
        The values and gradients, clipped to the range of float32, or 0 if a cloud is fully masked.
    """
    x_weights, y_weights = _compute_uniform_weights(x_mask), _compute_uniform_weights(y_mask)
    x, x_centre = _centre_points(x, x_weights)
    y, y_centre = _centre_points(y, y_weights)
    shift = (x_centre[0] - y_centre[0]) + (x_centre[1] - y_centre[1])
    # Under the squared cost, a translation t does not change a balanced plan and only adds |t|^2.
    if not (cost.power == 2 and balanced and accelerate):
        x, y, shift = x + shift / 2, y - shift / 2, ops.zeros_like(shift)
    x, y = ops.where(x_weights > 0, x, 0.0), ops.where(y_weights > 0, y, 0.0)
    half_scale = ops.maximum(
        ops.maximum(ops.max(ops.abs(x)), ops.max(ops.abs(y))), epsilon ** (1 / cost.power) / 2
    )

    def restore_scale(value: Tensor, power: int) -> Tensor:
        for _ in range(power):
            value = ops.clip(value * half_scale * 2, -_MAX_FLOAT, _MAX_FLOAT)
        return value

    settings = Settings(
        ops.maximum(
            (epsilon ** (1 / cost.power) / 2 / half_scale) ** cost.power, _MIN_RELATIVE_EPSILON
        ),
        ops.zeros(())
        if balanced
        else ops.minimum((half_scale / reach * 2) ** cost.power, 1 / _MIN_RELATIVE_EPSILON),
        max_iterations,
        tolerance,
    )
    clouds = WeightedCloud(x / half_scale, x_weights), WeightedCloud(y / half_scale, y_weights)
    solution = _solve_normalised(cost, *clouds, settings, accelerate)

    def finalize_output(value: Tensor) -> Tensor:
        return ops.where(
            ops.any(x_mask) & ops.any(y_mask), ops.clip(value, -_MAX_FLOAT, _MAX_FLOAT), 0.0
        )

    shift_cost = 4 * ops.sum(ops.square(shift))
    # H of the product of the two marginals, which converts the dual's KL term to an entropy.
    entropy = 1 + ops.log(ops.max(x_weights) ** -1) + ops.log(ops.max(y_weights) ** -1)
    distance = restore_scale(solution.dual, cost.power) + shift_cost - epsilon * entropy
    x_gradient = restore_scale(solution.row_moments[:-1], cost.power - 1) + shift * x_weights * 4
    y_gradient = restore_scale(solution.column_moments, cost.power - 1) - shift * y_weights * 4
    transport_cost = restore_scale(ops.sum(solution.row_moments[-1]), cost.power) + shift_cost
    return PairResult(
        finalize_output(distance),
        finalize_output(ops.transpose(x_gradient)),
        finalize_output(ops.transpose(y_gradient)),
        finalize_output(transport_cost),
        finalize_output(solution.error),
        solution.iteration_count,
    )
