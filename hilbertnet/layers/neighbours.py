"""An extension of the point branch: features of each point's k nearest neighbours (kNN)."""

from typing import Any

import keras
from keras import ops

from hilbertnet import images
from hilbertnet.layers.units import SharedUnit, Unit
from ops.tensor.backend import Tensor
from ops.tensor.convolution import project_points
from ops.tensor.reductions import reduce_neighbour_max


@images.serializable
class Nearest(keras.Layer):
    """Exact kNN search by brute force.

    Maps `[queries [B, M, 3], points [B, N, 3]]` to int32 indices `[B, M, count]` into the points,
    nearest first.

    Args:
        count: the number of neighbours. If it exceeds N, the farthest point is repeated.
    """

    def __init__(self, count: int, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.neighbour_count = count

    def compute_output_spec(self, inputs: list[Tensor]) -> Tensor:
        return keras.KerasTensor((*inputs[0].shape[:2], self.neighbour_count), "int32")

    def call(self, inputs: list[Tensor]) -> Tensor:
        queries, points = map(ops.stop_gradient, inputs)
        # 2 q.p - |p|^2: the squared distance, negated, up to a constant per query.
        negative_distances = ops.matmul(
            ops.pad(2 * queries, [(0, 0), (0, 0), (0, 1)], constant_values=-1),
            ops.swapaxes(ops.append(points, ops.sum(points * points, 2, keepdims=True), 2), 1, 2),
        )
        if static_point_count := points.shape[1]:
            distinct_count = min(self.neighbour_count, static_point_count)
        else:
            distinct_count = ops.minimum(self.neighbour_count, ops.shape(points)[1])
        ranks = ops.minimum(ops.arange(self.neighbour_count, dtype="int32"), distinct_count - 1)
        indices = ops.take(ops.top_k(negative_distances, distinct_count)[1], ranks, axis=2)
        return ops.reshape(indices, (*ops.shape(queries)[:2], self.neighbour_count))


class _NeighbourUnit(Unit):
    """A unit on a list of inputs, with one output point for each point of the first input."""

    def compute_output_shape(self, input_shape: Any) -> Any:
        return (*input_shape[0][:2], self.filters)


@images.serializable
class Patch(_NeighbourUnit):
    """A two-layer PointNet on the neighbours of each centre, as in PointNet++ (Qi et al. 2017).

    Maps `[centres [B, M, 3], points [B, N, 3 + F], neighbour_indices [B, M, K]]` to
    `[B, M, filters]`. The neighbours' coordinates are taken relative to their centre.

    Args:
        filters: the number of output channels. The first layer has half as many.
    """

    def __init__(self, filters: int, **kwargs: Any) -> None:
        super().__init__(filters, **kwargs)
        self.first = SharedUnit(-(-filters // 2), dtype=self.dtype_policy)

    def build(self, input_shape: Any) -> None:
        self.first.build(input_shape[1])
        self.add_dense_weights(self.first.filters)

    def call(self, inputs: list[Tensor], training: bool | None = False) -> Tensor:
        centres, points, neighbour_indices = inputs
        batch_size, centre_count, neighbour_count = ops.shape(neighbour_indices)
        channel_count = points.shape[2]
        origins = ops.pad(centres, [(0, 0), (0, 0), (0, channel_count - 3)])
        x = images.gather_slots(points, neighbour_indices) - origins[:, :, None]
        x = ops.reshape(x, (batch_size, centre_count * neighbour_count, channel_count))
        y = project_points(self.first(x, training=training), self.kernel)
        y = ops.reshape(y, (batch_size, centre_count, neighbour_count, self.filters))
        return self.apply_norm_activation(reduce_neighbour_max(y), None, training)


@images.serializable
class Edges(_NeighbourUnit):
    """An edge convolution (Wang et al. 2019): ReLU(BN(max over neighbours j of W (x_j - x_i))).

    Maps `[x [B, N, C], neighbour_indices [B, N, K]]` to `[B, N, filters]`. W is applied once per
    point, not once per edge.

    Args:
        filters: the number of output channels.
    """

    def build(self, input_shape: Any) -> None:
        self.add_dense_weights(input_shape[0][2])

    def call(self, inputs: list[Tensor], training: bool | None = False) -> Tensor:
        x, neighbour_indices = inputs
        y = project_points(x, self.kernel)
        edge_features = reduce_neighbour_max(images.gather_slots(y, neighbour_indices)) - y
        return self.apply_norm_activation(edge_features, None, training)
