"""Pairwise distances and weighted moments of 3D points, in forms that need one matrix product."""

from keras import ops

from ops.tensor.backend import Tensor

MOMENT_COUNT = 9  # Three means and six covariances.


def compute_monomials(points: Tensor) -> Tensor:
    """Computes the monomials of degree 1 and 2, whose weighted means are the raw moments.

    Args:
        points: `[..., 3]`.

    Returns:
        `[..., 9]`: x, y, z, xx, yy, zz, xz, yx, zy.
    """
    return ops.concatenate([points, points * points, points * ops.roll(points, 1, -1)], axis=-1)


def centre_moments(raw_moments: Tensor, centres: Tensor, length_scale: Tensor) -> Tensor:
    """Converts raw moments to a mean offset and a covariance.

    Args:
        raw_moments: `[..., 9]`, weighted means of `compute_monomials`.
        centres: `[..., 3]`, the origins of the offsets.
        length_scale: the unit of length of the result, broadcastable to `[..., 1]`.

    Returns:
        `[..., 9]`: the mean's offset from `centres`, then the six covariances.
    """
    mean = raw_moments[..., :3]
    covariance = (raw_moments - compute_monomials(mean))[..., 3:]
    return ops.concatenate(
        [(mean - centres) / length_scale, covariance / ops.square(length_scale)], axis=-1
    )


def compute_squared_distances(x: Tensor, y: Tensor) -> Tensor:
    """Computes all squared Euclidean distances between two clouds.

    Args:
        x: `[B, N, D]`.
        y: `[B, M, D]`.

    Returns:
        `[B, N, M]`.
    """
    x_norms, y_norms = (ops.sum(ops.square(points), axis=2, keepdims=True) for points in (x, y))
    augmented_x = ops.concatenate([-2 * x, x_norms, ops.ones_like(x_norms)], axis=2)
    augmented_y = ops.concatenate([y, ops.ones_like(y_norms), y_norms], axis=2)
    return ops.matmul(augmented_x, ops.swapaxes(augmented_y, 1, 2))
