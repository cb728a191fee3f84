"""The residual block of the neighbour network, with layer normalisation.

Layer normalisation keeps no statistics, so it needs no minimum batch and no synchronisation.
"""

from typing import Any

import keras
from keras import ops

from ops.tensor.backend import Tensor
from ops.tensor.convolution import project_points
from ops.tensor.neighbourhoods import pool_neighbours
from point2point.layers.base import Block, Shape, build_sublayer, serializable

_EPSILON = 1e-5
_BRANCH_SCALE = 0.3  # The initial scale of a residual branch.
_EXPANSION = 2  # Of the MLP's hidden layer.


class _LayerNormalised(Block):
    """A block with one layer normalisation over the channels."""

    def _add_norm_weights(self, channel_count: int, initial_scale: float) -> None:
        initializer = keras.initializers.Constant(initial_scale)
        self.gamma = self.add_weight((channel_count,), initializer, autocast=False, name="gamma")
        self.beta = self.add_weight((channel_count,), "zeros", autocast=False, name="beta")

    def _normalise_channels(self, x: Tensor) -> Tensor:
        x = ops.cast(x, "float32")
        x -= ops.mean(x, axis=2, keepdims=True)
        x *= ops.rsqrt(ops.mean(ops.square(x), axis=2, keepdims=True) + _EPSILON)
        return ops.cast(x * self.gamma + self.beta, self.compute_dtype)


@serializable
class Projection(_LayerNormalised):
    """A dense layer on each point, then layer normalisation: `[B, N, C]` -> `[B, N, filters]`.

    Args:
        filters: the output width. The default is the input's.
        activation: applied last.
        initial_scale: of the normalisation.
        **kwargs: those of `keras.Layer`.
    """

    def __init__(
        self,
        filters: int | None = None,
        activation: str | None = None,
        initial_scale: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(filters, **kwargs)
        self.activation, self.initial_scale = keras.activations.get(activation), initial_scale

    def build(self, input_shape: Any) -> None:
        filters = self.filters or input_shape[-1]
        self.kernel = self.add_weight((input_shape[-1], filters), name="kernel")
        self._add_norm_weights(filters, self.initial_scale)

    def call(self, x: Tensor) -> Tensor:
        return self.activation(self._normalise_channels(project_points(x, self.kernel)))


@serializable
class NeighbourBlock(_LayerNormalised):
    """Aggregates each point's neighbours, then applies an MLP, both as residual branches.

        v = W x + P p
        x += LN(max over neighbours of v - v)
        x += LN(MLP(x))

    The products run once per point, not once per edge (DeLA, Chen et al. 2023). Takes
    `[x [B, N, C], positions [B, N, 3], neighbour_indices [B, N, K]]`, and returns `[B, N, C]`.

    Args:
        drop_rate: stochastic depth, the probability that training skips a branch for a cloud.
        **kwargs: those of `keras.Layer`.
    """

    def __init__(self, drop_rate: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "autocast": False})  # The positions stay in float32.
        self.drop_path = keras.layers.Dropout(
            drop_rate, noise_shape=(None, 1, 1), dtype=self.dtype_policy
        )

    def compute_output_shape(self, input_shape: Any) -> Shape:
        return super().compute_output_shape(input_shape[0])

    def build(self, input_shape: Any) -> None:
        *leading_shape, width = input_shape[0]
        self.kernel = self.add_weight((width, width), name="kernel")
        self.position_kernel = self.add_weight(
            (3, width), keras.initializers.RandomNormal(stddev=0.2), autocast=False, name="position"
        )
        self._add_norm_weights(width, _BRANCH_SCALE)
        policy, hidden_width = self.dtype_policy, _EXPANSION * width
        self.hidden_kernel = self.add_weight((width, hidden_width), name="hidden_kernel")
        self.hidden_bias = self.add_weight((hidden_width,), "zeros", name="hidden_bias")
        self.projection = build_sublayer(
            Projection(width, initial_scale=_BRANCH_SCALE, name="projection", dtype=policy),
            (*leading_shape, hidden_width),
        )

    def call(self, inputs: list[Tensor], training: bool | None = False) -> Tensor:
        x, positions, neighbour_indices = inputs
        x = ops.cast(x, self.compute_dtype)
        values = ops.cast(project_points(x, ops.cast(self.kernel, x.dtype)), "float32")
        # Elementwise, because a GPU's matrix product would round the positions to 10 bits.
        for axis in range(3):
            values += positions[..., axis, None] * self.position_kernel[axis]
        pooled = pool_neighbours(values, neighbour_indices, sparse_gradient=bool(training))
        x += self.drop_path(self._normalise_channels(pooled - values), training=training)
        hidden = project_points(x, ops.cast(self.hidden_kernel, x.dtype))
        hidden = ops.relu(hidden + ops.cast(self.hidden_bias, x.dtype))
        return x + self.drop_path(self.projection(hidden), training=training)
