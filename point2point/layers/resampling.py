"""Downsampling and upsampling along the curve."""

from typing import Any

import keras
from keras import ops

from ops.tensor.backend import Tensor
from ops.tensor.indexing import group_points, make_even_indices
from point2point.layers.base import Block, Shape, serializable
from point2point.layers.convolution import build_unit


@serializable
class Pool(keras.Layer):
    """Pools each group of `stride` consecutive points.

    Maps `[B, N, C]` to `[B, ceil(N / stride), C]`. An incomplete last group is padded with copies
    of the last point.

    Args:
        stride: the number of points per group.
        reduction: "mean" or "max".
    """

    def __init__(self, stride: int, reduction: str = "mean", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.stride = stride
        self.reduce_function = {"mean": ops.mean, "max": ops.max}[reduction]

    def compute_output_shape(self, input_shape: Any) -> Shape:
        batch_size, point_count, channel_count = input_shape
        return batch_size, point_count and -(-point_count // self.stride), channel_count

    def call(self, x: Tensor) -> Tensor:
        return self.reduce_function(group_points(x, self.stride), axis=2)


@serializable
class Resample(keras.Layer):
    """Selects points at evenly spaced indices.

    Maps `[B, N, ...]` to `[B, count, ...]`.

    Args:
        count: the number of output points. Points repeat if it exceeds N.
    """

    def __init__(self, count: int, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        self.point_count = count

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], self.point_count, *input_shape[2:])

    def call(self, x: Tensor) -> Tensor:
        if x.shape[1] == self.point_count:
            return x
        return ops.take(x, make_even_indices(ops.shape(x)[1], self.point_count), axis=1)


@serializable
class Expand(Block):
    """Upsamples by a transposed convolution whose kernel size equals its stride.

    Maps `[B, N, C]` to `[B, N * stride, filters]`.

    Args:
        filters: the number of output channels. Defaults to C.
        stride: the number of output points per input point.
    """

    def __init__(self, filters: int | None = None, stride: int = 2, **kwargs: Any) -> None:
        super().__init__(filters, **kwargs)
        self.stride = stride

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch_size, point_count, filters = super().compute_output_shape(input_shape)
        return batch_size, point_count and point_count * self.stride, filters

    def build(self, input_shape: Any) -> None:
        self.width = self.filters or input_shape[-1]
        self.convolution = build_unit(self, "convolution", input_shape, self.width * self.stride)

    def call(self, x: Tensor, training: bool | None = False) -> Tensor:
        batch_size, point_count, _ = ops.shape(x)
        return ops.reshape(self.convolution(x), (batch_size, point_count * self.stride, self.width))
