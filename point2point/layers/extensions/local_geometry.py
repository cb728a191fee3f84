"""Geometric features of each point's window along the curve."""

import itertools
from typing import Any

import keras
from keras import ops

from ops.tensor.backend import Tensor
from ops.tensor.indexing import gather_points, invert_permutation
from point2point.layers.base import Shape, serializable

_WINDOW_RADIUS = 8  # `LocalShape` reads this many neighbours on either side along a curve.
_NEIGHBOUR_SHIFTS = (-4, -2, -1, 1, 2, 4)  # The index offsets that `NeighbourOffsets` reads.


def _estimate_length_scale(points: Tensor) -> Tensor:
    """Returns `[B, 1]`: 1.5 times the geometric mean of the non-zero steps along the curve."""
    previous_points = ops.concatenate([points[:, :1], points[:, :-1]], axis=1)
    squared_steps = ops.sum(ops.square(points - previous_points), axis=2)
    nonzero_mask = ops.cast(squared_steps > 0, "float32")
    log_sum = ops.sum(nonzero_mask * ops.log(squared_steps + 1e-30), axis=1)
    log_mean = log_sum / ops.maximum(ops.sum(nonzero_mask, axis=1), 1.0)
    return 1.5 * ops.exp(log_mean / 2)[:, None]


def _sum_window_moments(points: Tensor, length_scale: Tensor) -> Tensor:
    """Returns `[B, N, 10]`: weighted sums of 1, the neighbour offsets, and their six products."""
    # With the points along the last axis, every operation is one long contiguous loop.
    columns = ops.transpose(points, (2, 0, 1))
    point_count = ops.shape(points)[1]
    padded = ops.concatenate(
        [columns[..., :1]] * _WINDOW_RADIUS + [columns] + [columns[..., -1:]] * _WINDOW_RADIUS,
        axis=2,
    )
    starts = [start for start in range(2 * _WINDOW_RADIUS + 1) if start != _WINDOW_RADIUS]
    neighbours = ops.stack([padded[..., start : start + point_count] for start in starts], axis=1)
    offsets = ops.unstack((neighbours - columns[:, None]) / length_scale, 3)
    squared_distances = sum(map(ops.square, offsets))
    falloff = 1 / (1 + squared_distances)
    weights = ops.where(squared_distances > 0, falloff * falloff * falloff, 0.0)
    weighted_offsets = [weights * offset for offset in offsets]
    axis_pairs = itertools.combinations_with_replacement(range(3), 2)
    terms = [weights, *weighted_offsets, *(weighted_offsets[i] * offsets[j] for i, j in axis_pairs)]
    return ops.stack([sum(ops.unstack(term, len(starts))) for term in terms], axis=2)


@serializable
class LocalShape(keras.Layer):
    """Computes the moments of each point's neighbours along the curve, which determine a normal.

    Takes `[points [B, N, 3]]` in Hilbert order, or `[points, ranks [B, N]]` to include the window
    along the second curve. Returns `[B, N, 10]`: the square root of the total weight, three first
    moments and six second moments, without gradients. A neighbour's weight decays with its
    distance, on the scale of the cloud's typical step along the curve.

    Args:
        **kwargs: those of `keras.Layer`.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})

    def compute_output_shape(self, input_shape: Any) -> Shape:
        return (*input_shape[0][:2], 10)

    def call(self, inputs: list[Tensor]) -> Tensor:
        points, *ranks = inputs
        points = ops.stop_gradient(points)
        length_scale = _estimate_length_scale(points)
        sums = _sum_window_moments(points, length_scale)
        if ranks:
            second_curve_points = gather_points(points, invert_permutation(ranks[0]))
            sums += gather_points(_sum_window_moments(second_curve_points, length_scale), ranks[0])
        mass, first_moments, second_moments = ops.split(sums, [1, 4], axis=2)
        trace = second_moments[..., :1] + second_moments[..., 3:4] + second_moments[..., 5:] + 1e-12
        mean_offset = first_moments * ops.rsqrt(mass * trace + 1e-12)
        return ops.concatenate(
            [ops.sqrt(mass), 2 * mean_offset, 3 * second_moments / trace], axis=2
        )


@serializable
class NeighbourOffsets(keras.Layer):
    """Computes the offsets from each point to those 1, 2 and 4 steps away along the curve.

    Maps sorted points `[B, N, D]` to `[B, N, 6 * D]`.

    Args:
        limit: offsets saturate smoothly at this multiple of the cloud's mean step, so that long
            ones, where the curve jumps between surfaces, do not dominate the short ones.
    """

    def __init__(self, limit: float = 3.0, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.limit = limit

    def compute_output_shape(self, input_shape: Any) -> Shape:
        return (*input_shape[:2], len(_NEIGHBOUR_SHIFTS) * input_shape[2])

    def call(self, points: Tensor) -> Tensor:
        padding = max(_NEIGHBOUR_SHIFTS)
        point_count = ops.shape(points)[1]
        padded = ops.concatenate(
            [points[:, :1]] * padding + [points] + [points[:, -1:]] * padding, axis=1
        )
        offsets = [
            padded[:, padding + shift : padding + shift + point_count] - points
            for shift in _NEIGHBOUR_SHIFTS
        ]
        squared_lengths = [
            ops.sum(ops.square(offset), axis=2, keepdims=True) + 1e-12 for offset in offsets
        ]
        steps = ops.sqrt(squared_lengths[_NEIGHBOUR_SHIFTS.index(1)])
        mean_step = ops.mean(steps, axis=1, keepdims=True)
        scales = [
            ops.rsqrt(1 + squared_length / ops.square(self.limit * mean_step))
            for squared_length in squared_lengths
        ]
        return ops.concatenate(
            [offset * scale for offset, scale in zip(offsets, scales, strict=True)], axis=2
        )
