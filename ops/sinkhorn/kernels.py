"""The Gibbs kernel with absorbed potentials, K = exp((f + g - C) / epsilon).

`f` and `g` are chosen so that the maximum of every row and column of K is 1. No sum then
underflows, for any epsilon.
"""

from typing import NamedTuple

from keras import ops

from ops.sinkhorn.costs import Cost, compute_differences
from ops.tensor.backend import Tensor

MASKED_POTENTIAL = -1e30  # Makes the kernel entries of a masked point 0.


class WeightedCloud(NamedTuple):
    """A discrete measure.

    Attributes:
        points: `[D, N]` coordinates.
        weights: `[N]` masses, 0 for masked points.
    """

    points: Tensor
    weights: Tensor

    def mask_potential(self, potential: Tensor) -> Tensor:
        """Sets the potential of masked points to `MASKED_POTENTIAL`.

        Args:
            potential: `[N]`.

        Returns:
            `[N]`.
        """
        return ops.where(self.weights > 0, potential, MASKED_POTENTIAL)

    def mask_values(self, values: Tensor) -> Tensor:
        """Sets the values of masked points to 0.

        Args:
            values: `[N]`.

        Returns:
            `[N]`.
        """
        return ops.where(self.weights > 0, values, 0.0)


def compute_entries(
    cost: Cost, x: Tensor, y: Tensor, f: Tensor, g: Tensor, epsilon: Tensor
) -> Tensor:
    """Computes exp((f + g - C) / epsilon), clipped to at most 1.

    Args:
        cost: The ground cost C.
        x: `[..., D, N]` points.
        y: `[..., D, M]` points.
        f: `[..., N]` potential on `x`.
        g: `[..., M]` potential on `y`.
        epsilon: Scalar weight of the entropy term.

    Returns:
        `[..., N, M]` kernel entries.
    """
    exponent = (f[..., :, None] + g[..., None, :] - cost.compute_matrix(x, y)) * (1 / epsilon)
    return ops.exp(ops.minimum(exponent, 0.0))


def compute_plan_moments(cost: Cost, plan: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Computes the transport cost <P, C> per row, and its gradients at a constant plan P.

    Args:
        cost: The ground cost C.
        plan: `[..., N, M]` transport plan.
        x: `[..., D, N]` points.
        y: `[..., D, M]` points.

    Returns:
        The row moments `[..., D + 1, N]`, which are the gradient for `x` followed by each row's
        cost, and the column moments `[..., D, M]`, which are the gradient for `y`.
    """
    derivatives = [plan * cost.derivative(difference) for difference in compute_differences(x, y)]
    row_sums = [ops.sum(term, axis=-1) for term in [*derivatives, plan * cost.compute_matrix(x, y)]]
    return (
        ops.stack(row_sums, axis=-2),
        -ops.stack([ops.sum(term, axis=-2) for term in derivatives], axis=-2),
    )


class DenseKernel:
    """The kernel as an `[N, M]` matrix. `streaming.StreamedKernel` replaces it for large clouds.

    Args:
        cost: The ground cost C.
        x: The source cloud, of N points.
        y: The target cloud, of M points.
        g: `[M]` estimate of the potential on `y`.

    Attributes:
        f: `[N]` absorbed potential on `x`: the c-transform of the estimate.
        g: `[M]` absorbed potential on `y`: the c-transform of `f`.
    """

    def __init__(self, cost: Cost, x: WeightedCloud, y: WeightedCloud, g: Tensor) -> None:
        self.cost, self.x, self.y = cost, x, y
        self.f = x.mask_values(
            ops.min(cost.compute_matrix(x.points, y.points) - y.mask_potential(g), axis=1)
        )
        self.g = y.mask_values(
            ops.min(cost.compute_matrix(y.points, x.points) - x.mask_potential(self.f), axis=1)
        )

    def set_epsilon(self, epsilon: Tensor) -> None:
        """Sets epsilon, on which `f` and `g` do not depend. Must precede any product.

        Args:
            epsilon: Scalar weight of the entropy term.
        """
        f, g = self.x.mask_potential(self.f), self.y.mask_potential(self.g)
        self.matrix = compute_entries(self.cost, self.x.points, self.y.points, f, g, epsilon)

    def multiply_right(self, v: Tensor, basis: Tensor | None = None) -> Tensor:
        """Computes K v, or K diag(v) basis.

        Args:
            v: `[M]` non-negative column scalings.
            basis: Optional `[M, R]` values in [0, 1].

        Returns:
            `[N]`, or `[N, R]` with a `basis`.
        """
        if basis is None:
            return ops.matmul(self.matrix, v[:, None])[:, 0]
        return ops.matmul(self.matrix, v[:, None] * basis)

    def multiply_left(self, u: Tensor) -> Tensor:
        """Computes u K.

        Args:
            u: `[N]` non-negative row scalings.

        Returns:
            `[M]`.
        """
        return ops.matmul(u[None], self.matrix)[0]

    def compute_moments(self, u: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        """Computes `compute_plan_moments` of the plan diag(u) K diag(v).

        Args:
            u: `[N]` row scalings.
            v: `[M]` column scalings.

        Returns:
            The row moments `[D + 1, N]` and the column moments `[D, M]`.
        """
        x, y = self.x.points, self.y.points
        if self.cost.power != 2:
            return compute_plan_moments(self.cost, u[:, None] * self.matrix * v, x, y)
        # A linear derivative needs only products with K, which avoids D more N x M matrices.
        axes = range(x.shape[0])
        x_offsets = x * self.multiply_right(v) - ops.stack(
            [self.multiply_right(v * y[axis]) for axis in axes]
        )
        y_offsets = y * self.multiply_left(u) - ops.stack(
            [self.multiply_left(u * x[axis]) for axis in axes]
        )
        row_costs = ops.sum(self.matrix * self.cost.compute_matrix(x, y) * v, axis=1)
        return u * ops.concatenate([2 * x_offsets, row_costs[None]]), 2 * v * y_offsets
