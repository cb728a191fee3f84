"""The difference of two scans: Eq. 7."""

from typing import Any

import keras
from keras import ops

from ops import chamfer
from ops.tensor.backend import Tensor
from ops.tensor.indexing import group_points
from point2point.layers.base import Shape, serializable


@serializable
class Differences(keras.Layer):
    """Eq. 7: subtracts the previous scan from the current one.

    Maps `[current [B, N, D], previous [B, N, D]]` to `[B, N, D]`.

    Args:
        matching: True subtracts from each current point its nearest previous point. False subtracts
            the previous point with the same index.
    """

    def __init__(self, matching: bool = False, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.matching = matching

    def compute_output_shape(self, input_shape: Any) -> Shape:
        return input_shape[0]

    def call(self, inputs: list[Tensor]) -> Tensor:
        current, previous = inputs
        if not self.matching:
            return current - previous

        def subtract_nearest(scan_pair: list[Tensor]) -> Tensor:
            queries, target_groups = scan_pair
            targets = ops.reshape(target_groups, (-1, previous.shape[2]))
            return queries - ops.take(targets, chamfer.find_nearest(queries, targets), axis=0)

        # Grouping pads the previous scan to a multiple of the search's segment length.
        return ops.map(subtract_nearest, (current, group_points(previous, chamfer.SEGMENT_LENGTH)))
