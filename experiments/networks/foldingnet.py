"""FoldingNet (Yang et al. 2018): a graph encoder, and a decoder that folds a 2D grid twice."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from ops.tensor.backend import Tensor
from point2point import layers, models
from point2point.layers.base import serializable

_NEIGHBOUR_COUNT = 16


def _gather_neighbours(x: Tensor, neighbour_indices: Tensor) -> Tensor:
    """Gathers `[B, N, K, C]` from `[B, N, C]`, by indices into the flattened batch."""
    return ops.take(ops.reshape(x, (-1, x.shape[2])), neighbour_indices, axis=0)


def _pool_neighbours(x: Tensor, neighbour_indices: Tensor) -> Tensor:
    return ops.max(_gather_neighbours(x, neighbour_indices), axis=2)


@serializable
class Neighbourhoods(keras.Layer):
    """Computes the exact kNN graph, with k = 16, and each point's local covariance.

    Maps points `[B, N, 3]` to `[covariances [B, N, 9], neighbour_indices [B, N, 16]]`. The indices
    refer to the batch flattened to `[B * N, 3]`.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})

    def call(self, points: Tensor) -> list[Tensor]:
        batch_size, point_count, _ = ops.shape(points)
        # Squared distances, negated, up to a constant per query point.
        negative_distances = (
            2 * points @ ops.swapaxes(points, 1, 2) - ops.sum(points**2, axis=2)[:, None]
        )
        neighbour_indices = ops.top_k(negative_distances, _NEIGHBOUR_COUNT)[1]
        neighbour_indices += ops.arange(batch_size, dtype="int32")[:, None, None] * point_count
        neighbours = _gather_neighbours(points, neighbour_indices)
        neighbours -= ops.mean(neighbours, axis=2, keepdims=True)
        covariances = ops.swapaxes(neighbours, 2, 3) @ neighbours
        return [ops.reshape(covariances, (batch_size, point_count, 9)), neighbour_indices]


@serializable
class Fold(keras.Layer):
    """One folding operation: a three-layer MLP on each point, conditioned on the latent code.

    Maps `[code [B, K], points [B, count, 3]]` to `[B, count, 3]`. Given only `[code]`, it folds a
    fixed 2D grid.

    Args:
        count: the number of points.
    """

    def __init__(self, count: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        axis_values = np.linspace(-0.3, 0.3, math.isqrt(count - 1) + 1, dtype="f4")
        self.grid = np.dstack(np.meshgrid(axis_values, axis_values)).reshape(1, -1, 2)[:, :count]

    def build(self, input_shape: Any) -> None:
        code_shape, *points_shape = input_shape
        kernel_shapes = [
            (code_shape[1], 512),
            (3 if points_shape else 2, 512),
            (512, 512),
            (512, 3),
        ]
        self.dense = [
            keras.layers.Dense(width, dtype=self.dtype_policy) for _, width in kernel_shapes
        ]
        for layer, (input_width, _) in zip(self.dense, kernel_shapes, strict=True):
            layer.build((None, input_width))

    def call(self, inputs: list[Tensor]) -> Tensor:
        code, *points = inputs
        code_layer, points_layer, hidden_layer, output_layer = self.dense
        x = code_layer(code)[:, None] + points_layer(points[0] if points else self.grid)
        return output_layer(ops.relu(hidden_layer(ops.relu(x))))


@serializable
class FoldingNet(models.Autoencoder):
    """The FoldingNet baseline, with the interface of `models.Autoencoder`.

    Of that class's arguments, only `points` and `code_size` affect the architecture.
    """

    def _build_encoder(self) -> keras.Model:
        (input_points,) = self.options.make_inputs(3)
        points = layers.Resample(max(self.points, _NEIGHBOUR_COUNT))(input_points)
        covariances, neighbour_indices = Neighbourhoods()(points)
        x = ops.concatenate([points, covariances], axis=2)
        for _ in range(3):
            x = keras.layers.Dense(64, "relu")(x)
        x = keras.layers.Dense(128, "relu")(_pool_neighbours(x, neighbour_indices))
        x = ops.max(keras.layers.Dense(1024)(_pool_neighbours(x, neighbour_indices)), axis=1)
        # The creation order fixes the layers' automatic names and random seeds.
        code_layer = keras.layers.Dense(self.code_size, dtype="float32")
        code = code_layer(keras.layers.Dense(512, "relu")(x))
        return keras.Model(input_points, code, name="encoder")

    def _build_decoder(self) -> keras.Model:
        code = keras.Input((self.code_size,), dtype="float32", name="code")
        points = Fold(self.points, dtype="float32")([code, Fold(self.points)([code])])
        return keras.Model(code, points, name="decoder")
