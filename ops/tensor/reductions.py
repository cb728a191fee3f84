"""Reductions in the forms that XLA runs fastest."""

import functools
from typing import Any

from keras import ops

from ops.tensor.backend import Tensor


def reduce_neighbour_max(x: Tensor) -> Tensor:
    """Computes `ops.max(x, axis=2)` by elementwise maxima, which XLA runs far faster.

    Tied maxima receive equal fractions of the gradient.

    Args:
        x: `[B, N, K, C]`, with a static neighbour count K.

    Returns:
        `[B, N, C]`.
    """

    @ops.custom_gradient
    def compute_maximum(x: Tensor) -> tuple[Tensor, Any]:
        maximum = functools.reduce(ops.maximum, ops.unstack(x, axis=2))

        def compute_gradient(upstream: Tensor) -> Tensor:
            is_maximum = ops.cast(ops.equal(x, maximum[:, :, None]), x.dtype)
            return is_maximum * (upstream / sum(ops.unstack(is_maximum, axis=2)))[:, :, None]

        return maximum, compute_gradient

    return compute_maximum(x)


def compute_column_means(x: Tensor) -> Tensor:
    """Averages over points by a matrix product, which XLA runs far faster than a reduction.

    Args:
        x: `[..., N, C]`.

    Returns:
        `[..., 1, C]`.
    """
    *batch_shape, point_count, _ = ops.shape(x)
    weights = ops.full((*batch_shape, 1, point_count), 1 / ops.cast(point_count, x.dtype), x.dtype)
    return ops.matmul(weights, x)
