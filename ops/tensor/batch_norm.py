"""Batch normalisation in the form that runs fastest, for the layers of both networks."""

from typing import Any

import keras
from keras import ops

from ops.tensor.backend import Tensor, count_replicas
from ops.tensor.reductions import compute_column_means

_EPSILON = 1e-5
_UPDATE_RATE = 0.02  # Of the moving statistics: 1 - momentum.
_MAX_CORRECTION = 4.0  # Bounds both corrections of batch renormalisation.
_MAX_RENORMALISED_BATCH_SIZE = 3


def _count_batch_points(x: Tensor) -> Tensor:
    return ops.cast(ops.shape(x)[0] * ops.shape(x)[1], x.dtype)


def _compute_channel_means(x: Tensor) -> Tensor:
    return compute_column_means(ops.reshape(x, (-1, x.shape[2])))[0]


def _compute_detached_moments(x: Tensor) -> tuple[Tensor, Tensor]:
    """Returns each channel's mean and variance, without gradients."""
    x = ops.stop_gradient(x)
    mean = _compute_channel_means(x)
    return mean, _compute_channel_means(ops.square(x - mean))


def _normalise_with_detached_moments(
    x: Tensor, mean: Tensor, inverse_std: Tensor, gamma: Tensor, beta: Tensor
) -> Tensor:
    """Returns `(x - mean) * inverse_std * gamma + beta`.

    The gradient of `x` includes the terms that flow through the mean and the variance.
    """

    @ops.custom_gradient
    def apply_normalisation(
        x: Tensor, mean: Tensor, inverse_std: Tensor, gamma: Tensor, beta: Tensor
    ) -> tuple[Tensor, Any]:
        scale = inverse_std * gamma

        def compute_gradients(upstream: Tensor) -> tuple[Tensor | None, ...]:
            # The gradients of beta and gamma, averaged rather than summed over the points.
            beta_gradient = _compute_channel_means(upstream)
            gamma_gradient = _compute_channel_means(upstream * (x - mean)) * inverse_std
            variance_term = (x - mean) * (gamma_gradient * inverse_std)
            x_gradient = (upstream - beta_gradient - variance_term) * scale
            point_count = _count_batch_points(x)
            return x_gradient, None, None, gamma_gradient * point_count, beta_gradient * point_count

        return (x - mean) * scale + beta, compute_gradients

    return apply_normalisation(x, mean, inverse_std, gamma, beta)


class BatchNormalised(keras.Layer):
    """Base class of layers that end in batch norm over `[B, N, C]`, synchronised across replicas.

    Attributes:
        freeze_batch_norm: if true, training also uses the moving statistics, and does not update
            them.
    """

    freeze_batch_norm = False

    def add_statistics(self, channel_count: int, initial_scale: float = 1.0) -> None:
        """Creates gamma, beta, the moving mean and the moving variance. Call it in `build`.

        Args:
            channel_count: C, the length of each variable.
            initial_scale: the initial value of gamma.
        """

        def add_variable(name: str, initial_value: float, trainable: bool) -> keras.Variable:
            return self.add_weight(
                (channel_count,),
                keras.initializers.Constant(initial_value),
                trainable=trainable,
                autocast=False,
                aggregation="none" if trainable else "mean",
                name=name,
            )

        self.gamma = add_variable("gamma", initial_scale, trainable=True)
        self.beta = add_variable("beta", 0.0, trainable=True)
        self.moving_mean = add_variable("moving_mean", 0.0, trainable=False)
        self.moving_variance = add_variable("moving_variance", 1.0, trainable=False)
        self.replica_count = count_replicas()
        self.synchronized = self.replica_count > 1

    def fold_batch_norm(self, *kernels: Tensor) -> tuple[Tensor, ...]:
        """Folds inference-mode batch norm into the linear maps whose sum it normalises.

        Args:
            *kernels: one or more `[..., C]`, of one dtype.

        Returns:
            Each kernel scaled per output channel, followed by the bias `[C]`.
        """
        scale, bias = self._compute_scale_and_bias(kernels[0].dtype)
        return *(kernel * scale for kernel in kernels), bias

    def apply_batch_norm(
        self, y: Tensor, training: bool | None, valid_mask: Tensor | None = None
    ) -> Tensor:
        """Normalises each channel of `y`.

        Args:
            y: `[B, N, C]`.
            training: if true, and the layer is trainable and not frozen, uses the batch's
                statistics and updates the moving ones. Otherwise uses the moving ones.
            valid_mask: float32 `[B, N, 1]`, 0 for padding that the statistics exclude, else 1.

        Returns:
            `[B, N, C]`: float32 in training, and otherwise of the dtype of `y`.
        """
        if training and self.trainable:
            y = ops.cast(y, "float32")
            if not self.freeze_batch_norm:
                return self._normalise_with_batch_statistics(y, valid_mask)
        scale, bias = self._compute_scale_and_bias(y.dtype)
        return y * scale + bias

    def _compute_scale_and_bias(self, dtype: Any) -> tuple[Tensor, Tensor]:
        """Returns the affine map that equals batch norm with the moving statistics."""
        scale = self.gamma * ops.rsqrt(self.moving_variance + _EPSILON)
        return ops.cast(scale, dtype), ops.cast(self.beta - self.moving_mean * scale, dtype)

    def _compute_means(self, x: Tensor) -> Tensor:
        if self.synchronized:
            return ops.moments(x, [0, 1], synchronized=True)[0]
        return _compute_channel_means(x)

    def _compute_moments(self, y: Tensor, valid_mask: Tensor | None) -> tuple[Tensor, Tensor]:
        if valid_mask is not None:
            valid_fraction = self._compute_means(valid_mask)
            mean = self._compute_means(y * valid_mask) / valid_fraction
            return mean, self._compute_means(ops.square(y - mean) * valid_mask) / valid_fraction
        if self.synchronized:
            return ops.moments(y, [0, 1], synchronized=True)
        return _compute_detached_moments(y)

    def _normalise_with_batch_statistics(self, y: Tensor, valid_mask: Tensor | None) -> Tensor:
        mean, variance = self._compute_moments(y, valid_mask)
        inverse_std = ops.rsqrt(variance + _EPSILON)
        mean_drift = mean - self.moving_mean
        gamma, beta = ops.copy(self.gamma), ops.copy(self.beta)
        if y.shape[0] and y.shape[0] * self.replica_count <= _MAX_RENORMALISED_BATCH_SIZE:
            # The statistics of so small a batch are far from the moving ones that inference uses.
            # Batch renormalisation (Ioffe 2017) corrects for the difference.
            moving_inverse_std = ops.rsqrt(self.moving_variance + _EPSILON)
            beta += gamma * ops.stop_gradient(
                ops.clip(mean_drift * moving_inverse_std, -_MAX_CORRECTION, _MAX_CORRECTION)
            )
            gamma *= ops.stop_gradient(
                ops.clip(moving_inverse_std / inverse_std, 1 / _MAX_CORRECTION, _MAX_CORRECTION)
            )
        # The moving variance includes the variance between batches, which matters for small ones.
        self.moving_variance.assign_add(
            _UPDATE_RATE * (variance + ops.square(mean_drift) - self.moving_variance)
        )
        self.moving_mean.assign_add(_UPDATE_RATE * mean_drift)
        if self.synchronized or valid_mask is not None:
            return (y - mean) * (inverse_std * gamma) + beta
        return _normalise_with_detached_moments(y, mean, inverse_std, gamma, beta)
