"""Extrapolates Sinkhorn's steps with preconditioned limited-memory BFGS (L-BFGS).

A standard step moves mass by one blur radius, so low-frequency errors and mass imbalance between
clusters take thousands of steps to decay. Those errors lie near the span of a few radial basis
functions (RBFs), in which the dual's Hessian is computed and inverted exactly. L-BFGS estimates
the remaining curvature from the step history.
"""

from typing import NamedTuple

from keras import ops

from ops.sinkhorn.costs import COSTS
from ops.sinkhorn.kernels import WeightedCloud
from ops.tensor.backend import Tensor

_RBF_COUNT = 48
_HISTORY_LENGTH = 8
_RIDGE = 2e-3  # Bounds the step between clusters that exchange no mass yet.
_RBF_DECAY = 1.5  # An RBF decays by exp(-1.5) over the centres' covering radius.


def compute_rbf_basis(cloud: WeightedCloud) -> Tensor:
    """Evaluates Gaussian RBFs whose centres are chosen by farthest point sampling.

    Args:
        cloud: A cloud of M points.

    Returns:
        `[M, R]` values of the R functions, normalised to sum to 1 at every point.
    """

    def add_centre(index: Tensor, state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        min_costs, costs = state
        centre = ops.take(cloud.points, ops.argmax(min_costs)[None], axis=1)
        centre_costs = COSTS["squared"].compute_matrix(centre, cloud.points)
        return (
            ops.minimum(min_costs, centre_costs[0]),
            ops.slice_update(costs, ops.stack([index, 0]), centre_costs),
        )

    costs = ops.tile(ops.zeros_like(cloud.weights)[None], (_RBF_COUNT, 1))
    min_costs, costs = ops.fori_loop(
        0, _RBF_COUNT, add_centre, (ops.where(cloud.weights > 0, 1e9, -1.0), costs)
    )
    return ops.transpose(
        ops.softmax(costs * (-_RBF_DECAY / ops.maximum(ops.max(min_costs), 1e-9)), axis=0)
    )


def _invert_matrix(matrix: Tensor) -> Tensor:
    """Gauss-Jordan without pivoting, for a positive definite matrix. XLA's LU is far slower."""
    indices = ops.arange(matrix.shape[0], dtype="int32")

    def reduce_column(k: Tensor, matrix: Tensor) -> Tensor:
        is_pivot = ops.equal(indices, k)
        pivot_row = ops.where(is_pivot, 1.0, matrix[k]) / matrix[k, k]
        reduced = ops.where(is_pivot, 0.0, matrix) - matrix[:, k, None] * pivot_row
        return ops.where(is_pivot[:, None], pivot_row, reduced)

    return ops.fori_loop(0, matrix.shape[0], reduce_column, matrix)


class Preconditioner:
    """Approximates the inverse Hessian by Sinkhorn's diagonal plus a correction in the RBF basis.

    A call maps `[K, M]` gradients to `[K, M]` steps.

    Args:
        basis: `[M, R]` RBF basis.
        hessian: `[R, R]` Hessian of the negated dual, projected onto `basis`.
        diagonal: `[M]` diagonal curvature that a standard Sinkhorn step assumes.
    """

    def __init__(self, basis: Tensor, hessian: Tensor, diagonal: Tensor) -> None:
        ridge = _RIDGE * ops.matmul(diagonal[None], basis)[0] + 1e-12
        self.basis, self.diagonal = basis, ops.maximum(diagonal, 1e-20)
        self.inverse_hessian = _invert_matrix(hessian + ops.eye(_RBF_COUNT) * ridge)

    def __call__(self, vectors: Tensor) -> Tensor:
        coefficients = ops.matmul(ops.matmul(vectors, self.basis), self.inverse_hessian)
        return vectors / self.diagonal + ops.matmul(coefficients, ops.transpose(self.basis))


class LbfgsHistory(NamedTuple):
    """The last K steps, in the compact form of Byrd, Nocedal and Schnabel (1994).

    Attributes:
        steps: `[K, M]`, oldest first, 0 in unused slots.
        gradient_changes: `[K, M]` decrease of the gradient over each step.
        inverse_triangle: `[K, K]` inverse of the upper triangle of steps @ gradient_changes.T.
        curvatures: `[K]` diagonal of that triangle.
        scale: Scalar factor of the preconditioner.
    """

    steps: Tensor
    gradient_changes: Tensor
    inverse_triangle: Tensor
    curvatures: Tensor
    scale: Tensor

    @staticmethod
    def create_empty(template: Tensor) -> LbfgsHistory:
        """Creates a history with no steps.

        Args:
            template: `[M]` tensor with the shape of a step.

        Returns:
            A history whose slots are all unused.
        """
        zeros = ops.tile(ops.zeros_like(template)[None], (_HISTORY_LENGTH, 1))
        return LbfgsHistory(
            zeros,
            zeros,
            ops.zeros((_HISTORY_LENGTH, _HISTORY_LENGTH)),
            ops.zeros(_HISTORY_LENGTH),
            ops.ones(()),
        )

    def append_step(
        self, step: Tensor, gradient_change: Tensor, preconditioner: Preconditioner
    ) -> LbfgsHistory:
        """Appends a step and drops the oldest. A step without positive curvature has no effect.

        Args:
            step: `[M]` change of the iterate.
            gradient_change: `[M]` decrease of the gradient over `step`.
            preconditioner: The initial inverse Hessian.

        Returns:
            The updated history.
        """
        curvature = ops.sum(step * gradient_change)
        has_curvature = curvature > 1e-14
        reciprocal = ops.where(has_curvature, 1 / curvature, 0.0)
        submatrix = self.inverse_triangle[1:, 1:]
        last_column = (
            -ops.matmul(submatrix, ops.matmul(self.steps[1:], gradient_change[:, None]))
            * reciprocal
        )
        last_row = ops.pad(reciprocal[None, None], [(0, 0), (_HISTORY_LENGTH - 1, 0)])
        scale = curvature / ops.sum(gradient_change * preconditioner(gradient_change[None])[0])
        return LbfgsHistory(
            ops.concatenate([self.steps[1:], step[None]]),
            ops.concatenate([self.gradient_changes[1:], gradient_change[None]]),
            ops.concatenate([ops.concatenate([submatrix, last_column], axis=1), last_row]),
            ops.concatenate([self.curvatures[1:], curvature[None]]),
            ops.where(has_curvature, scale, self.scale),
        )

    def compute_direction(self, gradient: Tensor, preconditioner: Preconditioner) -> Tensor:
        """Multiplies a gradient by the L-BFGS estimate of the inverse Hessian.

        Args:
            gradient: `[M]` gradient of the dual.
            preconditioner: The initial inverse Hessian.

        Returns:
            `[M]` ascent direction.
        """
        alpha = ops.transpose(
            ops.matmul(self.inverse_triangle, ops.matmul(self.steps, gradient[:, None]))
        )
        estimate = self.scale * preconditioner(
            gradient[None] - ops.matmul(alpha, self.gradient_changes)
        )
        residual = self.curvatures * alpha - ops.matmul(
            estimate, ops.transpose(self.gradient_changes)
        )
        return (estimate + ops.matmul(ops.matmul(residual, self.inverse_triangle), self.steps))[0]
