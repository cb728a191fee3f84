"""Layers that compare consecutive 2D scans."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from ops.tensor.backend import Tensor
from point2point.layers.base import Shape, serializable


def _find_bilinear_nodes(
    points: Tensor, cell_count: int
) -> tuple[list[Tensor], list[Tensor], list[Tensor]]:
    """Returns the flat indices of the four grid nodes around points `[B, N, 2]`.

    Also returns the two interpolation weights along x, and the two along y.
    """
    side_length = cell_count + 2
    positions = (ops.clip(points, -1, 1) + 1) * (cell_count / 2)
    lower = ops.floor(positions)
    x_weights, y_weights = (
        [1 - fraction, fraction] for fraction in ops.split(positions - lower, 2, axis=2)
    )
    lower = ops.cast(lower, "int32")
    batch_indices = ops.arange(ops.shape(points)[0], dtype="int32")
    node = (batch_indices[:, None] * side_length + lower[..., 0]) * side_length + lower[..., 1]
    return [node, node + 1, node + side_length, node + side_length + 1], x_weights, y_weights


def _accumulate_densities(scans: Tensor, cell_count: int) -> Tensor:
    """Returns the bilinearly weighted point counts `[nodes, T]` of scans `[B, T, N, 2]`."""
    batch_size, scan_count, point_count, _ = ops.shape(scans)
    points = ops.reshape(scans, (batch_size, scan_count * point_count, 2))
    nodes, x_weights, y_weights = _find_bilinear_nodes(points, cell_count)
    scan_indices = ops.arange(scan_count * point_count, dtype="int32") // point_count
    indices = ops.concatenate(
        [ops.reshape(node * scan_count + scan_indices, (-1,)) for node in nodes]
    )
    weights = ops.concatenate([ops.reshape(x * y, (-1,)) for x in x_weights for y in y_weights])
    densities = ops.segment_sum(weights, indices, batch_size * (cell_count + 2) ** 2 * scan_count)
    return ops.reshape(densities, (-1, scan_count))


@serializable
class ScanDensities(keras.Layer):
    """Samples the point density of each of T scans, and its spatial gradient, at query points.

    The result shows which surfaces persist, flicker or move, without a neighbour search. Maps
    `[points [B, M, 2], scans [B, T, N, 2]]`, both in [-1, 1], to `[B, M, 3 * T * len(cells)]`.

    Args:
        cells: for each scale, the number of grid cells along a side of the box.
    """

    def __init__(self, cells: Sequence[int] = (240, 120, 50, 20), **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.cell_counts = tuple(cells)

    def compute_output_shape(self, input_shape: Any) -> Shape:
        points_shape, scans_shape = input_shape
        return (*points_shape[:2], 3 * scans_shape[1] * len(self.cell_counts))

    def call(self, inputs: list[Tensor]) -> Tensor:
        points, scans = inputs
        features = []
        for cell_count in self.cell_counts:
            grid = _accumulate_densities(scans, cell_count)
            nodes, x_weights, y_weights = _find_bilinear_nodes(points, cell_count)
            lower_left, upper_left, lower_right, upper_right = (
                ops.take(grid, node, axis=0) for node in nodes
            )
            left = y_weights[0] * lower_left + y_weights[1] * upper_left
            right = y_weights[0] * lower_right + y_weights[1] * upper_right
            density = x_weights[0] * left + x_weights[1] * right
            left_slope, right_slope = upper_left - lower_left, upper_right - lower_right
            y_gradient = x_weights[0] * left_slope + x_weights[1] * right_slope
            damping = 1 / (0.25 + density)
            features += [ops.sqrt(density), (right - left) * damping, y_gradient * damping]
        return ops.concatenate(features, axis=2)
