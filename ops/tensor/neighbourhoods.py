"""Gathering and pooling features over a kNN graph."""

from keras import ops

from ops.tensor.backend import Tensor


def _flatten_indices(indices: Tensor, x: Tensor) -> Tensor:
    """Converts indices `[B, M, K]` within each cloud of `x` to indices into the whole batch."""
    batch_size, point_count, _ = ops.shape(x)
    return indices + ops.arange(batch_size, dtype="int32")[:, None, None] * point_count


def gather_neighbours(x: Tensor, indices: Tensor) -> Tensor:
    """Gathers the features of each query's neighbours.

    Args:
        x: `[B, N, C]`.
        indices: int32 `[B, M, K]`, each in [0, N).

    Returns:
        `[B, M, K, C]`.
    """
    return ops.take(ops.reshape(x, (-1, x.shape[2])), _flatten_indices(indices, x), axis=0)


def pool_neighbours(x: Tensor, indices: Tensor, sparse_gradient: bool = False) -> Tensor:
    """Takes each channel's maximum over each point's neighbours.

    Args:
        x: `[B, N, C]`.
        indices: int32 `[B, N, K]`, each in [0, N).
        sparse_gradient: finds the argmax first, so that the gradient scatters N C values and not
            N K C. It is slower where no gradient is taken.

    Returns:
        `[B, N, C]`.
    """
    if not sparse_gradient:
        return ops.max(gather_neighbours(x, indices), axis=2)
    gathered = gather_neighbours(ops.stop_gradient(x), indices)
    is_maximum = gathered >= ops.max(gathered, axis=2, keepdims=True)
    sources = ops.max(ops.where(is_maximum, _flatten_indices(indices, x)[..., None], 0), axis=2)
    channel_count = x.shape[2]
    flat_indices = sources * channel_count + ops.arange(channel_count, dtype="int32")
    return ops.take(ops.reshape(x, (-1,)), flat_indices, axis=0)
