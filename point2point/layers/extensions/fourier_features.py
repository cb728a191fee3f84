"""Fourier features of the coordinates."""

from typing import Any

import keras
import numpy as np
from keras import ops

from ops.tensor.backend import Tensor
from point2point.layers.base import serializable


@serializable
class Waves(keras.Layer):
    """Fourier features: a positional encoding that makes functions of position easier to learn.

    Maps points `[B, N, 3]` to `[B, N, 6 * octaves]`: `sin(2^k pi x)` for each octave k and
    coordinate x, followed by the cosines.

    Args:
        octaves: the number of frequencies.
    """

    def __init__(self, octaves: int, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.frequencies = np.kron(np.pi * 2.0 ** np.arange(octaves), np.eye(3)).astype("f4")

    def call(self, points: Tensor) -> Tensor:
        phases = ops.matmul(points, self.frequencies)
        return ops.concatenate([ops.sin(phases), ops.cos(phases)], axis=2)
