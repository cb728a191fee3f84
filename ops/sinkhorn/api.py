"""The batched, differentiable entry points."""

import math
from typing import Any, NamedTuple

from keras import ops

from ops.errors import InputError
from ops.sinkhorn import pair
from ops.sinkhorn.costs import COSTS
from ops.tensor import arguments, backend, cloud_pairs
from ops.tensor.backend import Tensor

_MAX_POINT_COUNT = 1 << 20

OPTION_VALIDATORS: dict[str, arguments.Validator] = {
    "epsilon": arguments.make_number_validator(
        "positive and finite", lambda value: 0 < value < math.inf
    ),
    "iterations": arguments.make_number_validator(
        "an integer in [1, 2**31)", lambda value: 1 <= value < 2**31 and value == int(value)
    ),
    "x_mask": arguments.validate_mask,
    "y_mask": arguments.validate_mask,
    "cost": arguments.make_choice_validator(COSTS),
    "reach": arguments.make_number_validator(
        "positive and finite, or None", lambda value: 0 < value < math.inf, allow_none=True
    ),
    "debias": arguments.validate_boolean,
    "accelerate": arguments.validate_boolean,
    "tolerance": arguments.make_number_validator(
        "non-negative and finite", lambda value: 0 <= value < math.inf
    ),
}


class Result(NamedTuple):
    """The solver's output, with one value per pair of clouds.

    Attributes:
        distance: `[B]`, Eq. 4, <P, C> - epsilon H(P). The only differentiable field.
        cost: `[B]`, the transport cost <P, C>.
        error: `[B]`, the L1 distance between the marginals of P and the clouds' masses, which is 0
            at convergence.
        iterations: `[B]`, the number of iterations run.
    """

    distance: Tensor
    cost: Tensor
    error: Tensor
    iterations: Tensor


@arguments.validate_arguments(OPTION_VALIDATORS)
@backend.trace_function
def solve(
    x: Tensor,
    y: Tensor,
    epsilon: float = 1e-3,
    iterations: int = 175,
    *,
    x_mask: Tensor | None = None,
    y_mask: Tensor | None = None,
    cost: str = "squared",
    reach: float | None = None,
    debias: bool = False,
    accelerate: bool = True,
    tolerance: float = 5e-4,
) -> Result:
    """Solves entropic optimal transport between each pair of clouds, in float32.

    float64 clouds are centred on their shared median before the cast, so they may lie far from the
    origin.

    Args:
        x: `[B, N, D]` points, in any order.
        y: `[B, M, D]` points, in any order.
        epsilon: The weight of the entropy term, in the units of the cost.
        iterations: The maximum iteration count. `Result.error` shows whether it was sufficient.
        x_mask: `[B, N]` booleans, False for padding. A pair with a fully masked cloud gives 0.
        y_mask: `[B, M]` booleans, False for padding.
        cost: The ground cost: "squared" (squared Euclidean distance) or "l1".
        reach: The length scale of unbalanced transport, or None for balanced transport. The
            marginals get a KL penalty weighted by the cost of this distance, so mass is discarded
            rather than moved much farther.
        debias: Whether to subtract half of each cloud's self-distance from `Result.distance`.
        accelerate: If False, runs exactly `iterations` standard iterations from u = v = 1.
        tolerance: The marginal error at which the accelerated iterations stop.

    Returns:
        A `Result` of `[B]` tensors.

    Raises:
        InputError: If a shape is invalid, an option is unknown or invalid, a mask is neither
            boolean nor 0/1 integers, or a cloud has over 1,048,576 points.
    """
    x, y, x_mask, y_mask = cloud_pairs.prepare_cloud_pair(x, y, x_mask, y_mask)
    if max(x.shape[1] or 0, y.shape[1] or 0) > _MAX_POINT_COUNT:
        raise InputError(
            f"`x` and `y` must have at most {_MAX_POINT_COUNT:,} points per cloud. "
            "Downsample them first."
        )
    solver = backend.compile_function(
        pair.solve_pair, cost=COSTS[cost], balanced=reach is None, accelerate=accelerate
    )
    settings = (
        ops.cast(epsilon, "float32"),
        ops.cast(1.0 if reach is None else reach, "float32"),
        ops.cast(iterations, "int32"),
        ops.cast(tolerance if accelerate else -1.0, "float32"),
    )

    def solve_batch(*batches: Tensor) -> Result:
        return Result(*cloud_pairs.map_pairs(lambda *clouds: solver(*clouds, *settings), *batches))

    result = solve_batch(x, y, x_mask, y_mask)
    if not debias:
        return result
    xx_result, yy_result = solve_batch(x, x, x_mask, x_mask), solve_batch(y, y, y_mask, y_mask)
    distance = result.distance - xx_result.distance / 2 - yy_result.distance / 2
    return result._replace(
        distance=ops.where(ops.any(x_mask, axis=1) & ops.any(y_mask, axis=1), distance, 0.0),
        error=ops.maximum(result.error, ops.maximum(xx_result.error, yy_result.error)),
    )


def divergence(x: Tensor, y: Tensor, *args: Any, **options: Any) -> Tensor:
    """Computes the Sinkhorn divergence: the debiased distance, which is 0 for equal clouds.

    Args:
        x: `[B, N, D]` points.
        y: `[B, M, D]` points.
        *args: `epsilon` and `iterations`, as in `solve`.
        **options: The keyword arguments of `solve`, except `debias`.

    Returns:
        `[B]` divergences, differentiable with respect to `x` and `y`.

    Raises:
        InputError: As `solve` does.
    """
    return solve(x, y, *args, **options, debias=True).distance
