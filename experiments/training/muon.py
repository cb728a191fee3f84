"""Muon (Jordan et al. 2024): updates each weight matrix by its orthogonalised momentum."""

import math
from typing import Any

import keras
from keras import ops

from ops.tensor import backend
from ops.tensor.backend import Tensor

_MOMENTUM = 0.95
_MIN_MATRIX_DIMENSION = 8  # Narrower matrices, such as depthwise kernels, get Adam's update.
# Of a quintic polynomial that maps every singular value to about 1 in five iterations.
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
_ADAM_UPDATE_RMS = 0.2  # Adam's typical value. Matching it lets one learning rate serve both.


def orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """Approximates `U @ V.T` of the singular value decomposition, by Newton-Schulz iterations.

    Args:
        matrix: `[M, N]`, with a static shape.

    Returns:
        `[M, N]`, with the same singular vectors and with singular values near 1.
    """
    if matrix.shape[0] > matrix.shape[1]:
        return ops.transpose(orthogonalize_matrix(ops.transpose(matrix)))
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS

    def apply_polynomial(_: Any, x: Tensor) -> Tensor:
        gram = x @ ops.transpose(x)
        return a * x + (b * gram + c * gram @ gram) @ x

    flat_matrix = ops.reshape(matrix, (1, -1))
    inverse_norm = ops.rsqrt(flat_matrix @ ops.transpose(flat_matrix) + 1e-20)
    return ops.fori_loop(0, 5, apply_polynomial, matrix * inverse_norm)


class Muon(keras.optimizers.Adam):
    """Muon for kernels, and Adam for vectors and narrow matrices. Takes Adam's arguments.

    Unlike `keras.optimizers.Muon`, it also handles convolution kernels, which it reshapes to
    `[fan_in, fan_out]`, and it has the same variables as Adam.
    """

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        *input_dimensions, fan_out = variable.shape
        matrix_shape = math.prod(input_dimensions), fan_out
        if min(matrix_shape) < _MIN_MATRIX_DIMENSION:
            return super().update_step(gradient, variable, learning_rate)
        momentum = backend.get_adam_momentum(self, variable)
        self.assign_add(momentum, gradient + (_MOMENTUM - 1) * momentum)
        update = orthogonalize_matrix(ops.reshape(gradient + _MOMENTUM * momentum, matrix_shape))
        step_size = learning_rate * _ADAM_UPDATE_RMS * math.sqrt(max(matrix_shape))
        self.assign_sub(variable, step_size * ops.reshape(update, variable.shape))
