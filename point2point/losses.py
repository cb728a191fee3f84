"""Keras losses between point clouds `[B, N, D]` and `[B, M, D]`.

A loss centres float64 clouds before it casts them to float32. `Model.fit` casts NumPy arrays to
float32 before the loss receives them, so centre such arrays first if they lie far from the origin.
"""

from typing import Any

import keras

from ops import chamfer, sinkhorn
from ops.sinkhorn.api import OPTION_VALIDATORS
from ops.tensor import arguments, cloud_pairs
from ops.tensor.backend import Tensor
from point2point.layers.base import serializable


class _CloudLoss(keras.losses.Loss):
    """Forwards its options to an op, and computes in float32 even under mixed precision."""

    def __init__(self, name: str, reduction: str, **options: Any) -> None:
        super().__init__(name=name, reduction=reduction, dtype="float32")
        self.options = options

    def __call__(
        self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None = None
    ) -> Tensor:
        # The base class casts to float32, so float64 clouds must be centred before it.
        masks = self.options.get("x_mask"), self.options.get("y_mask")
        y_pred, y_true, *_ = cloud_pairs.convert_cloud_pair(y_pred, y_true, *masks)
        return super().__call__(y_true, y_pred, sample_weight)

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "reduction": self.reduction, **self.options}


@serializable
class Sinkhorn(_CloudLoss):
    """The Sinkhorn distance of Eq. 4, computed by `ops.sinkhorn.solve`.

    A call takes `y_true [B, M, D]` and `y_pred [B, N, D]`, and reduces their `[B]` distances. The
    entropy term makes the distance negative for close clouds. With `debias=True` it is 0 for equal
    clouds.

    Args:
        epsilon: The weight of the entropy term, in the units of the cost.
        iterations: The maximum iteration count.
        name: The name of the loss.
        reduction: The Keras reduction over the batch.
        **options: Keyword arguments of `ops.sinkhorn.solve`, whose `x` is `y_pred`.

    Raises:
        InputError: If an option is unknown or invalid.
    """

    def __init__(
        self,
        epsilon: float = 1e-3,
        iterations: int = 175,
        name: str = "sinkhorn",
        reduction: str = "sum_over_batch_size",
        **options: Any,
    ) -> None:
        super().__init__(name, reduction, epsilon=epsilon, iterations=iterations, **options)
        arguments.validate_options(self.options, OPTION_VALIDATORS)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return sinkhorn.solve(y_pred, y_true, **self.options).distance


@serializable
class Chamfer(_CloudLoss):
    """The Chamfer distance, computed by `ops.chamfer.distance`.

    A call takes `y_true [B, M, D]` and `y_pred [B, N, D]`, and reduces their `[B]` distances.

    Args:
        convention: "sum", "squared" or "larger"; see `ops.chamfer.distance`.
        name: The name of the loss.
        reduction: The Keras reduction over the batch.

    Raises:
        InputError: If `convention` is invalid, or another option is passed.
    """

    @arguments.validate_arguments({"convention": chamfer.validate_convention})
    def __init__(
        self, convention: str = "sum", name: str = "chamfer", reduction: str = "sum_over_batch_size"
    ) -> None:
        super().__init__(name, reduction, convention=convention)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return chamfer.distance(y_pred, y_true, **self.options)
