"""Separable ground costs: sums over the axes of a function of the coordinate difference."""

from collections.abc import Callable
from typing import NamedTuple

from keras import ops

from ops.tensor.backend import Tensor


class Cost(NamedTuple):
    """A separable ground cost.

    Attributes:
        power: The degree of homogeneity: the cost scales as length ** power.
        function: Maps coordinate differences to their costs, elementwise.
        derivative: The elementwise derivative of `function`.
    """

    power: int
    function: Callable[[Tensor], Tensor]
    derivative: Callable[[Tensor], Tensor]

    def compute_matrix(self, x: Tensor, y: Tensor) -> Tensor:
        """Computes the cost of every pair of points.

        Args:
            x: `[..., D, N]` points.
            y: `[..., D, M]` points.

        Returns:
            `[..., N, M]` costs.
        """
        return sum(self.function(difference) for difference in compute_differences(x, y))


def compute_differences(x: Tensor, y: Tensor) -> list[Tensor]:
    """Computes x - y for every pair of points.

    Unlike the expansion into a matrix product, differences lose no precision between close points.

    Args:
        x: `[..., D, N]` points.
        y: `[..., D, M]` points.

    Returns:
        D tensors `[..., N, M]`, one per axis.
    """
    return [x[..., axis, :, None] - y[..., axis, None, :] for axis in range(x.shape[-2])]


COSTS = {
    "squared": Cost(2, ops.square, lambda difference: 2 * difference),
    "l1": Cost(1, ops.abs, ops.sign),
}
