"""Epsilon scaling: runs rounds at decreasing epsilons, on one pair of clouds at unit scale.

Mass moves between two points only once their potentials add up to the cost between them, and an
iteration changes a potential by a few epsilons at most. The first epsilon is therefore
proportional to the largest cost between a point and its nearest neighbour in the other cloud.
"""

from typing import NamedTuple

from keras import ops

from ops.sinkhorn import acceleration
from ops.sinkhorn.costs import Cost
from ops.sinkhorn.iteration import Round, Solution
from ops.sinkhorn.kernels import DenseKernel, WeightedCloud
from ops.sinkhorn.streaming import StreamedKernel
from ops.tensor.backend import Tensor

_EPSILON_RATIO = 4.0  # Between consecutive stages.
_INITIAL_COST_RATIO = 8.0  # The first epsilon is at least the largest nearest cost divided by this.
_RESTART_EPSILON = 0.03  # At this epsilon, mass moves any distance in a few iterations.
_STAGE_TOLERANCE = 1e-2
_MAX_STAGE_ITERATIONS = 30
_OVERFLOWS_BEFORE_RESTART = 2


class Settings(NamedTuple):
    """The solver's scalar parameters, at unit scale.

    Attributes:
        epsilon: The target weight of the entropy term.
        inverse_penalty: 1 / rho, the inverse weight of the marginal penalty. 0 is balanced.
        max_iterations: The iteration limit over all stages.
        tolerance: The marginal error at which the last stage stops.
    """

    epsilon: Tensor
    inverse_penalty: Tensor
    max_iterations: Tensor
    tolerance: Tensor


class _AnnealingState(NamedTuple):
    g: Tensor
    previous_g: Tensor  # At the end of the previous stage.
    completed_stage_count: Tensor
    level: Tensor  # Epsilon is the target times _EPSILON_RATIO ** level. -1 when finished.
    overflow_count: Tensor  # Rounds below the restart level whose scalings left their range.
    iteration_count: Tensor
    stage_start: Tensor  # The iteration count at which the current stage began.
    solution: Solution


def run_stages(
    kernel_class: type[DenseKernel] | type[StreamedKernel],
    cost: Cost,
    x: WeightedCloud,
    y: WeightedCloud,
    settings: Settings,
    accelerate: bool,
    g: Tensor | None = None,
) -> Solution:
    """Solves one transport problem, with epsilon scaling unless it is warm-started.

    Args:
        kernel_class: The kernel implementation.
        cost: The ground cost.
        x: The source cloud, of N points at unit scale.
        y: The target cloud, of M points at unit scale.
        settings: The solver's parameters.
        accelerate: If False, runs standard iterations at the target epsilon only.
        g: Optional `[M]` initial potential on `y`. The default is 0.

    Returns:
        The solution at the target epsilon.
    """
    basis = acceleration.compute_rbf_basis(y) if accelerate else None
    should_anneal = accelerate and g is None

    def compute_level(epsilon: Tensor, iteration_count: Tensor) -> Tensor:
        level = ops.ceil(
            ops.log(ops.maximum(epsilon / settings.epsilon, 1.0)) / ops.log(_EPSILON_RATIO)
        )
        return ops.clip(
            ops.cast(level, "int32"), 0, (settings.max_iterations - iteration_count) // 4
        )

    def run_round(state: _AnnealingState) -> tuple[_AnnealingState]:
        kernel = kernel_class(cost, x, y, state.g)
        level = state.level
        if should_anneal:
            max_nearest_cost = ops.maximum(ops.max(kernel.f), ops.max(kernel.g))
            level = ops.where(
                state.iteration_count > 0,
                level,
                compute_level(max_nearest_cost / _INITIAL_COST_RATIO, state.iteration_count),
            )
        is_last_stage = ops.equal(level, 0)
        stage_budget = ops.clip(
            (settings.max_iterations - state.stage_start) // (level + 2), 1, _MAX_STAGE_ITERATIONS
        )
        stage_end = ops.where(
            is_last_stage, settings.max_iterations, state.stage_start + stage_budget
        )
        must_converge = is_last_stage | (state.overflow_count >= _OVERFLOWS_BEFORE_RESTART)
        tolerance = ops.where(must_converge, settings.tolerance, _STAGE_TOLERANCE)

        epsilon = settings.epsilon * _EPSILON_RATIO ** ops.cast(level, "float32")
        current_round = Round(kernel, epsilon, settings.inverse_penalty)
        best, next_log_v, round_iteration_count = current_round.run_iterations(
            state.g, basis, stage_end - state.iteration_count, tolerance
        )
        iteration_count = state.iteration_count + round_iteration_count
        g = current_round.compute_potential(next_log_v)
        is_stage_complete = ~(best.is_unconverged(tolerance) & (iteration_count < stage_end))
        solution = ops.cond(
            is_stage_complete & is_last_stage,
            lambda: current_round.compute_solution(best, iteration_count),
            lambda: state.solution,
        )

        # Clouds with the same support can still differ in their clusters' masses. The scalings
        # then leave their range, and it is faster to restart the schedule and converge each stage.
        restart_level = compute_level(ops.convert_to_tensor(_RESTART_EPSILON), iteration_count)
        has_overflowed = (
            ~is_stage_complete
            & (level < restart_level)
            & (2 * iteration_count < settings.max_iterations)
            & should_anneal
        )
        overflow_count = state.overflow_count + ops.cast(has_overflowed, "int32")
        should_restart = has_overflowed & ops.equal(overflow_count, _OVERFLOWS_BEFORE_RESTART)
        # Potentials are nearly linear in epsilon, so two stages extrapolate to the third.
        extrapolated_g = ops.where(
            is_stage_complete & (state.completed_stage_count > 0),
            g + (g - state.previous_g) / _EPSILON_RATIO,
            g,
        )
        stage_increment = ops.cast(is_stage_complete, "int32")
        next_state = _AnnealingState(
            g=extrapolated_g,
            previous_g=ops.where(is_stage_complete, g, state.previous_g),
            completed_stage_count=ops.where(
                should_restart, 0, state.completed_stage_count + stage_increment
            ),
            level=ops.where(should_restart, restart_level, level - stage_increment),
            overflow_count=overflow_count,
            iteration_count=iteration_count,
            stage_start=ops.where(
                is_stage_complete | should_restart, iteration_count, state.stage_start
            ),
            solution=solution,
        )
        return (next_state,)

    float_zero, int_zero = ops.zeros(()), ops.zeros((), "int32")
    placeholder = Solution(
        f=ops.zeros_like(x.weights),
        dual=float_zero,
        error=float_zero,
        iteration_count=int_zero,
        row_moments=ops.zeros_like(ops.concatenate([x.points, x.points[:1]])),
        column_moments=ops.zeros_like(y.points),
    )
    g = ops.zeros_like(y.weights) if g is None else g
    initial = _AnnealingState(g, g, int_zero, int_zero, int_zero, int_zero, int_zero, placeholder)
    return ops.while_loop(lambda state: state.level >= 0, run_round, (initial,))[0].solution
