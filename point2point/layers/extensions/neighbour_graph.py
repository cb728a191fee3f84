"""The kNN graph of a sorted cloud at several resolutions, and the geometry that it describes."""

import itertools
from typing import Any

import keras
import numpy as np
from keras import ops

from ops import neighbours
from ops.tensor.backend import Tensor
from ops.tensor.indexing import repeat_groups
from ops.tensor.neighbourhoods import gather_neighbours
from point2point.layers.base import Shape, serializable

# One of each opposite pair of the 26 directions to a cube's faces, edges and corners.
_AXES = np.array([axis for axis in itertools.product((-1, 0, 1), repeat=3) if axis > (0, 0, 0)])
_UNIT_AXES = (_AXES / np.linalg.norm(_AXES, axis=1, keepdims=True)).astype(np.float32)
_GEOMETRY_CHANNELS = 2 * len(_AXES) + 9


@serializable
class NeighbourPyramid(keras.Layer):
    """Builds the kNN graphs of `ops.neighbours.build_pyramid`.

    Takes sorted points `[B, N, 3]`, in units of their spacing. Returns one pair per level, from
    the finest: positions `[B, M, 3]` in units of that level's spacing, and int32 neighbour indices
    `[B, M, K]`, with M = ceil(N / 4^level).

    Args:
        level_count: how many levels to return.
        neighbour_count: K.
        **kwargs: those of `keras.Layer`.
    """

    def __init__(self, level_count: int, neighbour_count: int = 16, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.level_count, self.neighbour_count = level_count, neighbour_count

    def compute_output_spec(self, points: Tensor) -> list[list[Tensor]]:
        batch_size, point_count, _ = points.shape
        strides = (neighbours.GROUP_SIZE**level for level in range(self.level_count))
        return [
            [
                keras.KerasTensor((batch_size, level_size, 3)),
                keras.KerasTensor((batch_size, level_size, self.neighbour_count), "int32"),
            ]
            for level_size in (point_count and -(-point_count // stride) for stride in strides)
        ]

    def call(self, points: Tensor) -> list[list[Tensor]]:
        levels = neighbours.build_pyramid(points, self.neighbour_count, self.level_count)
        # On a surface, a quarter of the points have twice the spacing.
        return [
            [positions / 2**level, neighbour_indices]
            for level, (positions, neighbour_indices) in enumerate(levels)
        ]


@serializable
class NeighbourGeometry(keras.Layer):
    """Describes the shape of each point's neighbourhood, without weights.

    Takes `[positions [B, N, 3], neighbour_indices [B, N, K]]`. Each offset d to a neighbour is
    compressed by `(1 + |d|^2)^(-1/4)`. Returns `[B, N, 35]`: the offsets' extents in 26
    directions, their mean, and their six second moments.

    Args:
        **kwargs: those of `keras.Layer`.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})

    def compute_output_shape(self, input_shape: Any) -> Shape:
        return (*input_shape[0][:2], _GEOMETRY_CHANNELS)

    def call(self, inputs: list[Tensor]) -> Tensor:
        positions, neighbour_indices = inputs
        batch_size, point_count, neighbour_count = ops.shape(neighbour_indices)
        offsets = gather_neighbours(positions, neighbour_indices) - positions[:, :, None]
        # As [3, K, B N], so that every operation is a long contiguous loop over the points.
        offsets = ops.transpose(ops.reshape(offsets, (-1, neighbour_count, 3)))
        offsets *= ops.rsqrt(ops.sqrt(1 + ops.sum(ops.square(offsets), axis=0)))
        projections = ops.matmul(_UNIT_AXES, ops.reshape(offsets, (3, -1)))
        projections = ops.reshape(projections, (len(_UNIT_AXES), neighbour_count, -1))
        x, y, z = ops.unstack(offsets, 3)
        products = (x, y, z, x * x, y * y, z * z, x * y, x * z, y * z)
        moments = ops.stack([ops.mean(product, axis=0) for product in products])
        statistics = [ops.max(projections, axis=1), -ops.min(projections, axis=1), moments]
        geometry = ops.transpose(ops.concatenate(statistics))
        return ops.reshape(geometry, (batch_size, point_count, _GEOMETRY_CHANNELS))


@serializable
class Unpool(keras.Layer):
    """Adds each coarse feature to the `stride` fine ones that were pooled into it.

    Takes `[coarse [B, ceil(N / stride), C], fine [B, N, C]]`, and returns `[B, N, C]`.

    Args:
        stride: fine points per coarse point.
        **kwargs: those of `keras.Layer`.
    """

    def __init__(self, stride: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.stride = stride

    def compute_output_shape(self, input_shape: Any) -> Shape:
        return input_shape[1]

    def call(self, inputs: list[Tensor]) -> Tensor:
        coarse, fine = inputs
        return fine + repeat_groups(coarse, self.stride, fine)
