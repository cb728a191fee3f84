"""Gathering, permuting and grouping the points of `[B, N, C]` tensors."""

from typing import Any

from keras import ops

from ops.even_spacing import scale_indices
from ops.tensor.backend import Tensor


def _flatten_indices(order: Tensor) -> Tensor:
    """Converts per-cloud indices `[B, N]` to indices `[B * N]` into the flattened batch."""
    batch_size, point_count = ops.shape(order)
    return ops.reshape(order + ops.arange(batch_size, dtype="int32")[:, None] * point_count, (-1,))


def gather_points(x: Tensor, order: Tensor) -> Tensor:
    """Reorders the points of each cloud: `output[b, i] = x[b, order[b, i]]`.

    Args:
        x: `[B, N, C]`.
        order: int32 `[B, N]`, with the same N as `x` and values in `[0, N)`.

    Returns:
        `[B, N, C]`.
    """
    gathered = ops.take(ops.reshape(x, (-1, x.shape[2])), _flatten_indices(order), axis=0)
    return ops.reshape(gathered, ops.shape(x))


def invert_permutation(order: Tensor) -> Tensor:
    """Inverts one permutation per cloud: `output[b, order[b, i]] = i`.

    Args:
        order: int32 `[B, N]`, each row a permutation of `range(N)`.

    Returns:
        int32 `[B, N]`.
    """
    batch_size, point_count = ops.shape(order)
    indices = ops.tile(ops.arange(point_count, dtype="int32"), [batch_size])
    inverse = ops.scatter(_flatten_indices(order)[:, None], indices, (batch_size * point_count,))
    return ops.reshape(inverse, (batch_size, point_count))


def permute_points(x: Tensor, order: Tensor, inverse: Tensor) -> Tensor:
    """Computes `gather_points(x, order)`, with a gather as its gradient instead of a slow scatter.

    Args:
        x: `[B, N, C]`.
        order: int32 `[B, N]`, each row a permutation of `range(N)`.
        inverse: `invert_permutation(order)`.

    Returns:
        `[B, N, C]`.
    """

    @ops.custom_gradient
    def apply_permutation(x: Tensor, order: Tensor, inverse: Tensor) -> tuple[Tensor, Any]:
        def compute_gradients(upstream: Tensor) -> tuple[Tensor | None, ...]:
            return gather_points(upstream, inverse), None, None

        return gather_points(x, order), compute_gradients

    return apply_permutation(x, order, inverse)


def group_points(x: Tensor, stride: int) -> Tensor:
    """Splits each cloud into groups of `stride` consecutive points.

    Args:
        x: `[B, N, C]`.
        stride: the group size. An incomplete last group is padded with copies of the last point.

    Returns:
        `[B, ceil(N / stride), stride, C]`.
    """
    if x.shape[1] is None or x.shape[1] % stride:
        point_count = ops.shape(x)[1]
        indices = ops.arange(point_count + -point_count % stride, dtype="int32")
        x = ops.take(x, ops.minimum(indices, point_count - 1), axis=1)
    group_count = -1 if x.shape[1] is None else x.shape[1] // stride
    return ops.reshape(x, (ops.shape(x)[0], group_count, stride, x.shape[2]))


def repeat_groups(x: Tensor, stride: int, reference: Tensor) -> Tensor:
    """Copies each group's features to its `stride` points: nearest-neighbour upsampling.

    Args:
        x: `[B, ceil(N / stride), C]`.
        stride: the group size.
        reference: `[B, N, ...]`. Only its point count N is used.

    Returns:
        `[B, N, C]`.
    """
    batch_size, group_count, channel_count = ops.shape(x)
    repeated = ops.broadcast_to(x[:, :, None], (batch_size, group_count, stride, channel_count))
    repeated = ops.reshape(repeated, (batch_size, group_count * stride, channel_count))
    return repeated[:, : ops.shape(reference)[1]]


def make_even_indices(input_count: Tensor, output_count: Tensor) -> Tensor:
    """Returns evenly spaced indices, `arange(output_count) * input_count // output_count`.

    Args:
        input_count: the length of the axis to index, an integer or an int32 scalar.
        output_count: the number of indices, likewise, from 1 to 2^24.

    Returns:
        Non-decreasing int32 `[output_count]`. Indices repeat if `input_count` is the smaller.
    """
    return scale_indices(ops.arange(output_count, dtype="int32"), input_count, output_count)
