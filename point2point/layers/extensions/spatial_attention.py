"""Self-attention among patches, biased by their distances in space."""

from typing import Any

import numpy as np
from keras import ops

from ops.tensor.backend import Tensor
from point2point.layers.base import Block, Shape, serializable
from point2point.layers.convolution import RESIDUAL_OPTIONS, build_unit
from point2point.layers.extensions.moments import (
    MOMENT_COUNT,
    centre_moments,
    compute_monomials,
    compute_squared_distances,
)

_HEAD_COUNT = 4


@serializable
class SpatialAttention(Block):
    """Multi-head self-attention with a Gaussian distance bias, as a residual block.

    Maps `[features [B, R, C], centres [B, R, 3]]` to `[B, R, C]` in O(R^2) time. C must be a
    multiple of 8, and `filters` is ignored. Each of the four heads favours nearby centres, within
    its own learned radius, and also outputs the mean offset and covariance of those it attends to.

    Examples:
        >>> features, centres = np.ones((2, 64, 32)), np.random.rand(2, 64, 3)
        >>> print(layers.SpatialAttention()([features, centres]).shape)
        (2, 64, 32)
    """

    def compute_output_shape(self, input_shape: Any) -> Shape:
        return input_shape[0]

    def build(self, input_shape: Any) -> None:
        *leading_shape, channel_count = features_shape = input_shape[0]
        log_radii = np.log(np.geomspace(0.08, 0.3, _HEAD_COUNT)).reshape(-1, 1, 1)
        self.log_radii = self.add_weight(
            log_radii.shape,
            lambda _, dtype: ops.cast(log_radii, dtype),
            autocast=False,
            name="reach",
        )
        # `parts`, a weight path in `.keras` files, projects to the queries, keys and values.
        self.parts = build_unit(
            self, "parts", features_shape, 3 * channel_count // 2, activation=None
        )
        attended_shape = (*leading_shape, 3 * channel_count // 2 + _HEAD_COUNT * MOMENT_COUNT)
        self.hidden = build_unit(self, "hidden", attended_shape, 2 * channel_count)
        hidden_shape = (*leading_shape, 2 * channel_count)
        self.merge = build_unit(self, "merge", hidden_shape, channel_count, **RESIDUAL_OPTIONS)

    def call(self, inputs: list[Tensor], training: bool | None = False) -> Tensor:
        x = inputs[0]
        centres = ops.stop_gradient(ops.cast(inputs[1], "float32"))
        batch_size, patch_count, channel_count = ops.shape(x)
        head_width = channel_count // 2 // _HEAD_COUNT
        radii = ops.exp(self.log_radii)

        projections = ops.cast(self.parts(x), "float32")
        projections = ops.reshape(
            projections, (batch_size, patch_count, 3, _HEAD_COUNT, head_width)
        )
        query, key, value = ops.unstack(ops.transpose(projections, (2, 0, 3, 1, 4)), 3)
        logits = ops.matmul(query / head_width, ops.swapaxes(key, 2, 3))
        distance_penalty = compute_squared_distances(centres, centres)[:, None] / ops.square(radii)
        monomials = ops.repeat(compute_monomials(centres)[:, None], _HEAD_COUNT, axis=1)
        attended = ops.matmul(
            ops.softmax(logits - distance_penalty), ops.concatenate([value, monomials], axis=3)
        )

        moments = centre_moments(attended[..., head_width:], centres[:, None], radii / 2)
        heads = ops.swapaxes(ops.concatenate([attended[..., :head_width], moments], axis=3), 1, 2)
        heads = ops.reshape(
            heads, (batch_size, patch_count, _HEAD_COUNT * (head_width + MOMENT_COUNT))
        )
        return x + self.merge(self.hidden(ops.concatenate([x, ops.cast(heads, x.dtype)], axis=2)))
