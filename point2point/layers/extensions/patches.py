"""Soft k-means that turns segments of the curve into spatially compact patches."""

from typing import Any

import keras
from keras import ops

from ops.tensor.backend import Tensor
from ops.tensor.indexing import group_points
from ops.tensor.reductions import compute_column_means
from point2point.layers.base import serializable
from point2point.layers.extensions.moments import (
    centre_moments,
    compute_monomials,
    compute_squared_distances,
)

_TEMPERATURE = 0.2  # Relative to the mean squared distance to the nearest initial centre.


@serializable
class Patches(keras.Layer):
    """Clusters sorted points into compact patches.

    A segment of the curve may jump across empty space. Soft k-means, initialised at the middle
    point of each segment, makes the patches compact and roughly preserves the curve's order.

    Maps sorted points `[B, N, 3]` to `[centres [B, R, 3], descriptors [B, R, 7]]`, where
    `R = ceil(N / stride)`, without gradients. A descriptor holds the patch's point count divided by
    `stride`, and its six normalised covariances.

    Args:
        stride: the number of points per segment.
        iterations: the number of k-means iterations, at least 1.

    Examples:
        >>> points = np.random.randn(2, 128, 3).cumsum(axis=1)  # Ordered along a random walk.
        >>> centres, descriptors = layers.Patches(stride=16, iterations=3)(points)
        >>> print(centres.shape, descriptors.shape)
        (2, 8, 3) (2, 8, 7)
    """

    def __init__(self, stride: int, iterations: int, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.stride = stride
        self.iterations = iterations

    def call(self, points: Tensor) -> list[Tensor]:
        points = ops.stop_gradient(points)
        centres = group_points(points, self.stride)[:, :, self.stride // 2]
        residuals = ops.min(compute_squared_distances(points, centres), axis=2, keepdims=True)
        variance = ops.maximum(compute_column_means(residuals), 1e-4)
        terms = ops.concatenate([ops.ones_like(residuals), compute_monomials(points)], axis=2)
        for _ in range(self.iterations):
            logits = compute_squared_distances(points, centres) / (-_TEMPERATURE * variance)
            assignments = ops.swapaxes(ops.softmax(logits), 1, 2)
            mass, sums = ops.split(ops.matmul(assignments, terms), [1], axis=2)
            # A small prior mass at each centre keeps an empty cluster from moving.
            raw_moments = (sums + 1e-3 * compute_monomials(centres)) / (mass + 1e-3)
            centres = raw_moments[..., :3]
        covariances = centre_moments(raw_moments, centres, ops.sqrt(variance))[..., 3:]
        return [centres, ops.concatenate([mass / self.stride, covariances], axis=2)]
