"""Sinkhorn's iteration (Algorithm 2) at one epsilon.

A round absorbs the potentials into a new kernel, then updates the scalings until they converge,
reach the iteration limit, or would leave the range of float32.

`inverse_penalty` is 1 / rho throughout, where rho is the weight of the KL penalty on the marginals.
It is 0 for balanced transport.
"""

from typing import NamedTuple

from keras import ops

from ops.sinkhorn.acceleration import LbfgsHistory, Preconditioner
from ops.sinkhorn.kernels import DenseKernel
from ops.sinkhorn.streaming import StreamedKernel
from ops.tensor.backend import Tensor

_MAX_LOG_SCALING = 25.0  # The range of a log scaling within one round.
_MAX_TRUST_RADIUS = 8.0  # The maximum that an extrapolation adds to a log scaling.
_COLUMN_TOLERANCE = 0.1  # The relative marginal error allowed in any single column.
_MIN_DIVISOR = 1e-30


class Solution(NamedTuple):
    """The solution for one pair of clouds.

    Attributes:
        f: `[N]` dual potential on x.
        dual: Scalar <P, C> + epsilon KL(P | a b), plus the marginal penalty if unbalanced.
        error: Scalar L1 error of the column marginal.
        iteration_count: Scalar number of iterations run.
        row_moments: `[D + 1, N]` gradient for x, followed by each row's cost.
        column_moments: `[D, M]` gradient for y.
    """

    f: Tensor
    dual: Tensor
    error: Tensor
    iteration_count: Tensor
    row_moments: Tensor
    column_moments: Tensor


class _Iterate(NamedTuple):
    """A plan diag(u) K diag(v) whose row marginal is exact."""

    log_v: Tensor
    u: Tensor
    f: Tensor
    column_masses: Tensor
    step: Tensor  # The change of log_v that would make the column marginal exact.
    objective: Tensor  # The dual divided by epsilon, up to a constant of the round.
    error: Tensor
    max_column_error: Tensor  # Relative to the largest weight of y.

    def is_unconverged(self, tolerance: Tensor) -> Tensor:
        """Tests each column too: outliers barely affect `error`, but can dominate the gradient."""
        return (self.error > tolerance) | (
            self.max_column_error > ops.maximum(_COLUMN_TOLERANCE, 2 * tolerance)
        )


def _compute_mass_fraction(potential: Tensor, inverse_penalty: Tensor) -> Tensor:
    """Returns exp(-potential / rho), the fraction of each point's mass that is transported."""
    return ops.exp(ops.minimum(-potential * inverse_penalty, 20.0))


def _compute_dual_term(potential: Tensor, inverse_penalty: Tensor) -> Tensor:
    """Returns rho (1 - exp(-potential / rho)), which equals `potential` if balanced."""
    unbalanced_term = -ops.expm1(ops.minimum(-potential * inverse_penalty, 20.0)) / ops.maximum(
        inverse_penalty, _MIN_DIVISOR
    )
    return ops.where(inverse_penalty > 0, unbalanced_term, potential)


class Round:
    """A sequence of iterations on one kernel at one epsilon.

    Args:
        kernel: The N x M kernel, with the current potentials absorbed.
        epsilon: Scalar weight of the entropy term.
        inverse_penalty: Scalar 1 / rho.
    """

    def __init__(
        self, kernel: DenseKernel | StreamedKernel, epsilon: Tensor, inverse_penalty: Tensor
    ) -> None:
        kernel.set_epsilon(epsilon)
        self.kernel, self.epsilon, self.inverse_penalty = kernel, epsilon, inverse_penalty
        self.damping = 1 / (1 + epsilon * inverse_penalty)

    def compute_potential(self, log_v: Tensor) -> Tensor:
        """Converts log scalings to the dual potential on y.

        Args:
            log_v: `[M]` log column scalings, relative to the kernel.

        Returns:
            `[M]` potential g.
        """
        return self.kernel.g + self.epsilon * log_v

    def _compute_scaling(self, log_v: Tensor) -> Tensor:
        return self.kernel.y.weights * ops.exp(log_v)

    def compute_iterate(self, log_v: Tensor) -> _Iterate:
        """Runs one Sinkhorn iteration: scales the rows, then computes the column update.

        Args:
            log_v: `[M]` log column scalings.

        Returns:
            The plan at `log_v`, with its marginal errors and the next step.
        """
        kernel, epsilon, inverse_penalty = self.kernel, self.epsilon, self.inverse_penalty
        x, y = kernel.x, kernel.y
        v, g = self._compute_scaling(log_v), self.compute_potential(log_v)
        row_sums = ops.maximum(kernel.multiply_right(v), _MIN_DIVISOR)
        f = x.mask_values(self.damping * (kernel.f - epsilon * ops.log(row_sums)))
        row_masses = x.weights * _compute_mass_fraction(f, inverse_penalty)
        u = row_masses / row_sums
        column_sums = ops.maximum(kernel.multiply_left(u), _MIN_DIVISOR)
        step = y.mask_values(-self.damping * (ops.log(column_sums) + log_v + g * inverse_penalty))
        column_masses = v * column_sums
        errors = ops.abs(column_masses - y.weights * _compute_mass_fraction(g, inverse_penalty))

        # Relative to the absorbed potentials, so that float32 resolves small increases of the dual.
        row_gain = _compute_mass_fraction(kernel.f * self.damping, inverse_penalty)
        row_gain *= _compute_dual_term(f - kernel.f * self.damping, inverse_penalty)
        column_gain = _compute_mass_fraction(kernel.g, inverse_penalty)
        column_gain *= _compute_dual_term(epsilon * log_v, inverse_penalty)
        dual_gain = ops.sum(x.weights * row_gain) + ops.sum(y.weights * column_gain)
        return _Iterate(
            log_v,
            u,
            f,
            column_masses,
            step,
            objective=dual_gain / epsilon - ops.sum(row_masses),
            error=ops.sum(errors),
            max_column_error=ops.max(errors) / ops.max(y.weights),
        )

    def _build_preconditioner(self, iterate: _Iterate, basis: Tensor) -> Preconditioner:
        x, y = self.kernel.x, self.kernel.y
        target_masses = y.weights * ops.maximum(
            _compute_mass_fraction(self.compute_potential(iterate.log_v), self.inverse_penalty),
            1e-2,
        )
        row_masses = ops.maximum(
            x.weights * _compute_mass_fraction(iterate.f, self.inverse_penalty), _MIN_DIVISOR
        )
        projected_plan = (iterate.u * ops.rsqrt(row_masses))[:, None] * self.kernel.multiply_right(
            self._compute_scaling(iterate.log_v), basis
        )
        diagonal = iterate.column_masses + target_masses * self.epsilon * self.inverse_penalty
        hessian = ops.matmul(ops.transpose(basis) * diagonal, basis)
        hessian -= self.damping * ops.matmul(ops.transpose(projected_plan), projected_plan)
        return Preconditioner(basis, hessian, target_masses / self.damping)

    def run_iterations(
        self, g: Tensor, basis: Tensor | None, max_iterations: Tensor, tolerance: Tensor
    ) -> tuple[_Iterate, Tensor, Tensor]:
        """Iterates until convergence, the iteration limit, or a scaling that is out of range.

        Args:
            g: `[M]` initial potential on y.
            basis: `[M, R]` RBF basis for the preconditioner, or None for standard iterations.
            max_iterations: Scalar iteration limit. At least one iteration runs.
            tolerance: Scalar marginal error at which to stop.

        Returns:
            The best iterate, the next `log_v [M]` to evaluate, and the iteration count.
        """
        initial_log_v = self.kernel.y.mask_values(
            ops.minimum((g - self.kernel.g) / self.epsilon, 0.0)
        )
        initial = self.compute_iterate(initial_log_v)

        def should_continue(
            best: _Iterate, log_v: Tensor, iteration_count: Tensor, *_: Tensor
        ) -> Tensor:
            is_in_range = ops.max(ops.maximum(log_v, initial_log_v - log_v)) < _MAX_LOG_SCALING
            return (iteration_count < max_iterations) & best.is_unconverged(tolerance) & is_in_range

        state = (initial, initial_log_v + initial.step, ops.convert_to_tensor(1, "int32"))
        if basis is None:

            def run_standard_step(
                _: _Iterate, log_v: Tensor, iteration_count: Tensor
            ) -> tuple[_Iterate, Tensor, Tensor]:
                latest = self.compute_iterate(log_v)
                return latest, log_v + latest.step, iteration_count + 1

            return ops.while_loop(should_continue, run_standard_step, state)

        preconditioner = self._build_preconditioner(initial, basis)

        def run_accelerated_step(
            best: _Iterate,
            log_v: Tensor,
            iteration_count: Tensor,
            history: LbfgsHistory,
            trust_radius: Tensor,
        ) -> tuple:
            latest = self.compute_iterate(log_v)
            displacement = log_v - best.log_v
            history = history.append_step(
                displacement, preconditioner.diagonal * (best.step - latest.step), preconditioner
            )
            # A standard step never decreases the dual, so a small enough radius always succeeds.
            is_accepted = (latest.objective > best.objective - 1e-5) | (trust_radius < 1e-2)
            best = _Iterate(
                *(ops.where(is_accepted, new, old) for new, old in zip(latest, best, strict=True))
            )
            trust_radius = ops.where(
                is_accepted,
                ops.minimum(2 * trust_radius, _MAX_TRUST_RADIUS),
                ops.minimum(trust_radius, ops.max(ops.abs(displacement))) / 3,
            )
            correction = (
                history.compute_direction(preconditioner.diagonal * best.step, preconditioner)
                - best.step
            )
            correction = self.kernel.y.mask_values(
                ops.where(ops.isfinite(correction), correction, 0.0)
            )
            correction *= trust_radius / ops.maximum(ops.max(ops.abs(correction)), trust_radius)
            next_log_v = best.log_v + best.step + correction
            return best, next_log_v, iteration_count + 1, history, trust_radius

        lbfgs_state = (
            LbfgsHistory.create_empty(initial_log_v),
            ops.convert_to_tensor(_MAX_TRUST_RADIUS),
        )
        return ops.while_loop(should_continue, run_accelerated_step, (*state, *lbfgs_state))[:3]

    def compute_solution(self, iterate: _Iterate, iteration_count: Tensor) -> Solution:
        """Computes the dual value and the gradients of an iterate.

        Args:
            iterate: An iterate of this round.
            iteration_count: Scalar iteration count to record.

        Returns:
            The solution at `iterate`.
        """
        x, y = self.kernel.x, self.kernel.y
        dual = ops.sum(x.weights * _compute_dual_term(iterate.f, self.inverse_penalty))
        g = self.compute_potential(iterate.log_v)
        dual += ops.sum(y.weights * _compute_dual_term(g, self.inverse_penalty))
        dual += self.epsilon * ops.sum(
            x.weights * (1 - _compute_mass_fraction(iterate.f, self.inverse_penalty))
        )
        moments = self.kernel.compute_moments(iterate.u, self._compute_scaling(iterate.log_v))
        return Solution(iterate.f, dual, iterate.error, iteration_count, *moments)
