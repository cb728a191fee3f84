"""Layers that sort points along a space-filling curve, or permute them between two curves."""

from typing import Any

import keras
from keras import ops

from ops.errors import InputError
from ops.hilbert import rotate_points
from ops.hilbert import tensor as hilbert
from ops.tensor.backend import Tensor
from ops.tensor.indexing import gather_points, invert_permutation, permute_points
from point2point.layers.base import NetworkConfigMixin, Shape, serializable


@serializable
class CurveOrder(keras.Layer):
    """Computes the permutation that sorts groups of consecutive points along another curve.

    Maps the points' int32 ranks `[B, N]` along that curve to `[order, inverse]`, both int32
    `[B, ceil(N / stride)]`. A group takes the rank of its first point.

    Args:
        stride: the number of points per group.
    """

    def __init__(self, stride: int = 1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.stride = stride

    def compute_output_spec(self, ranks: Tensor) -> list[Tensor]:
        batch_size, point_count = ranks.shape
        shape = (batch_size, point_count and -(-point_count // self.stride))
        return [keras.KerasTensor(shape, "int32") for _ in range(2)]

    def call(self, ranks: Tensor) -> list[Tensor]:
        order = ops.argsort(ranks[:, :: self.stride], axis=1)
        return [order, invert_permutation(order)]


@serializable
class Reorder(keras.Layer):
    """Permutes the points of each cloud.

    Maps `[x [B, N, C], order [B, N], inverse [B, N]]` to `[B, N, C]`. Swap `order` and `inverse` to
    undo the permutation.
    """

    def compute_output_shape(self, input_shape: list[Shape]) -> Shape:
        return input_shape[0]

    def call(self, inputs: list[Tensor]) -> Tensor:
        return permute_points(*inputs)


@serializable
class Resort(keras.Layer):
    """Replaces the Hilbert order by another one, for an ablation.

    Takes `[points [B, N, 3], ...]`, with coordinates in [-1, 1] and any number of further tensors
    `[B, N]`, and returns the same list, reordered.

    Args:
        order: "z-order", or "random" for a hash of the quantised coordinates.

    Raises:
        InputError: for any other `order`.
    """

    def __init__(self, order: str, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        if order not in ("z-order", "random"):
            raise InputError(f"`order` must be hilbert, z-order or random, got {order!r}.")
        self.order = order

    def call(self, inputs: list[Tensor]) -> list[Tensor]:
        points, *attributes = inputs
        cells = ops.clip(ops.cast((points + 1) * 512, "int32"), 0, 1023)
        if self.order == "random":
            keys = ops.square(ops.sum(cells * [7919, 6007, 4723], axis=2) % 46_337) % 46_327
        else:
            dilated_cells = sum(cells // 2**bit % 2 * 8**bit for bit in range(10))
            keys = ops.sum(dilated_cells * [1, 2, 4], axis=2)
        order = ops.argsort(keys, axis=1)
        return [
            gather_points(points, order),
            *(ops.take_along_axis(attribute, order, 1) for attribute in attributes),
        ]


def make_network_inputs(
    points: Tensor, second_curve: bool, dimensions: int = 3
) -> Tensor | list[Tensor]:
    """Makes a network's inputs from sorted points.

    Args:
        points: `[B, N, C]` in Hilbert order, coordinates first.
        second_curve: whether the network also takes ranks along the curve of a rotated copy.
        dimensions: the number of coordinate channels.

    Returns:
        `points`, or with `second_curve`, `[points, ranks]` with int32 ranks `[B, N]`.
    """
    if not second_curve:
        return points
    return [points, invert_permutation(hilbert.argsort(rotate_points(points[..., :dimensions])))]


@serializable
class HilbertSorted(NetworkConfigMixin, keras.Layer):
    """Applies a network that expects Hilbert-sorted points to points `[B, N, C]` in any order.

    Args:
        network: takes sorted points, or `[points, ranks]` if `second_curve` is set.
        per_point: whether the network returns `[B, N, F]`, which is then restored to the input
            order. If False, its output is returned unchanged.
        second_curve: whether to also pass each point's rank along the curve of a rotated copy.
        dimensions: the number of leading channels that are coordinates.

    Examples:
        >>> layer = layers.HilbertSorted(layers.ResidualUnit(16))
        >>> print(layer(np.random.rand(2, 100, 3)).shape)
        (2, 100, 16)
    """

    def __init__(
        self,
        network: keras.Layer,
        per_point: bool = True,
        second_curve: bool = False,
        dimensions: int = 3,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.network = network
        self.per_point = per_point
        self.second_curve = second_curve
        self.dimensions = dimensions
        self.settings = {
            "per_point": per_point,
            "second_curve": second_curve,
            "dimensions": dimensions,
        }

    def compute_output_spec(self, points: Tensor, training: bool | None = False) -> Tensor:
        ranks = keras.KerasTensor(points.shape[:2], "int32")
        return self.network([points, ranks] if self.second_curve else points)

    def build(self, input_shape: Shape) -> None:
        self.compute_output_spec(keras.KerasTensor(input_shape))

    def call(self, points: Tensor, training: bool | None = False) -> Tensor:
        order = hilbert.argsort(points[..., : self.dimensions])
        sorted_points = gather_points(points, order)
        inputs = make_network_inputs(sorted_points, self.second_curve, self.dimensions)
        outputs = self.network(inputs, training=training)
        return gather_points(outputs, invert_permutation(order)) if self.per_point else outputs

    def get_config(self) -> dict[str, Any]:
        return keras.Layer.get_config(self) | super().get_config()
