"""Normalisation of a network's input: the coordinates and the per-point features."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from ops import no_data
from ops.tensor.backend import Tensor
from point2point.layers.base import Shape, serializable

_FEATURE_WIDTHS = {"colour": 3, "normals": 3}  # Any other feature has one channel.
_GROUND_QUANTILE_DIVISOR = 50  # The ground height is the 1 / 50 quantile of z.
_MAX_ABS_VALUE = 6.0  # Standardised features are clipped to this many standard deviations.
_MAX_UNIT_COLOUR, _MAX_BYTE_COLOUR = 1.5, 288  # Processed colours overshoot 1 and 255.


def _compute_cloud_mean(x: Tensor) -> Tensor:
    return ops.mean(x, axis=1, keepdims=True)


def _compute_cloud_max(x: Tensor) -> Tensor:
    return ops.max(x, axis=(1, 2), keepdims=True)


def _normalise_colour(values: Tensor) -> tuple[Tensor, Tensor]:
    """Returns colours in 0-1 or of 8 to 16 bits scaled to [-2, 2], and whether any is positive."""
    max_value = _compute_cloud_max(values)
    # A dark 16-bit cloud shows its depth if it was widened from 8 bits, by a factor of 256 or 257.
    high_bytes = ops.floor(values / 256)
    is_widened = ops.equal(values, 256 * high_bytes) | ops.equal(values, 257 * high_bytes)
    is_16_bit = (max_value >= 2**12) | ops.all(is_widened, axis=(1, 2), keepdims=True)
    divisor = ops.where(is_16_bit, 256.0, ops.where(max_value >= 2**10, 16.0, 4.0))
    byte_values = ops.where(max_value > _MAX_BYTE_COLOUR, ops.floor(values / divisor), values)
    unit_values = ops.where(max_value > _MAX_UNIT_COLOUR, byte_values / 255, values)
    return ops.minimum(unit_values, 1.0) * 4 - 2, max_value > 0


def _mask_valid_values(name: str, values: Tensor) -> Tensor:
    """Returns `[B, N, 1]`. No-data codes matter only to features with per-cloud statistics."""
    valid_mask = ops.all(ops.abs(values) < 1e30, axis=2, keepdims=True)
    if name not in ("colour", "intensity"):
        return valid_mask
    # A colour is judged by its channel of the largest magnitude.
    low, high = ops.min(values, axis=2), ops.max(values, axis=2)
    extremes = ops.where(valid_mask[..., 0], ops.where(-low > high, low, high), np.nan)
    return no_data.mask_valid_values(extremes, name == "intensity", ops)[..., None]


def _normalise_intensity(values: Tensor, has_value: Tensor) -> tuple[Tensor, Tensor]:
    """Returns intensities standardised per cloud, and whether they vary within the cloud."""
    valid_mask = ops.cast(has_value, "float32")
    valid_fraction = ops.maximum(_compute_cloud_mean(valid_mask), 1e-9)
    values = (values - _compute_cloud_mean(values) / valid_fraction) * valid_mask
    min_value = -_compute_cloud_max(ops.where(has_value, -values, -1e30))
    max_value = _compute_cloud_max(ops.where(has_value, values, -1e30))
    variance = _compute_cloud_mean(ops.square(values)) / valid_fraction
    return values * ops.rsqrt(variance + 1e-30), max_value > min_value


@serializable
class Normalise(keras.Layer):
    """Centres and scales the coordinates, standardises the features, and flags missing ones.

    Maps `[B, N, 3 + F]` to `[B, N, 3 + F + len(features)]`. Each feature is followed by a validity
    channel, and both are 0 where the feature is missing. NaN marks a missing value, as do the
    colours and intensities that `ops.no_data` rejects. All-zero colours or normals, and a constant
    intensity, count as missing for the whole cloud. The coordinates must be free of outliers, which
    the models for raw points remove.

    Args:
        length: a scene is centred in x and y, shifted so that its ground is at z = 0, and divided
            by this length. With 0, the cloud is one object, and is scaled to the unit ball.
        features: the names of the features after the coordinates: "colour" (three channels, in
            0-1 or of 8, 10, 12 or 16 bits), "intensity" (on any scale), "normals" (three channels),
            or any other name (one channel).
        means: the mean of each feature that has another name.
        spreads: the standard deviation of each such feature.
    """

    def __init__(
        self,
        length: float = 0.0,
        features: Sequence[str] = (),
        means: Sequence[float] = (),
        spreads: Sequence[float] = (),
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.length = length
        self.features = tuple(features)
        self.feature_statistics = tuple(zip(means, spreads, strict=True))

    def compute_output_shape(self, input_shape: Any) -> Shape:
        return (*input_shape[:2], input_shape[2] + len(self.features))

    def _normalise_coordinates(self, points: Tensor) -> Tensor:
        points -= points[:, :1]
        points -= _compute_cloud_mean(points)
        if not self.length:
            squared_radius = _compute_cloud_max(ops.sum(ops.square(points), axis=2, keepdims=True))
            return points * ops.rsqrt(ops.maximum(squared_radius, 1e-30))
        ground_rank = ops.shape(points)[1] // _GROUND_QUANTILE_DIVISOR + 1
        ground_depth = ops.top_k(-points[..., 2], ground_rank)[0][:, -1:, None]
        return (points + ground_depth * np.array([0, 0, 1], "f4")) / self.length

    def call(self, rows: Tensor) -> Tensor:
        outputs = [self._normalise_coordinates(rows[..., :3])]
        feature_statistics = iter(self.feature_statistics)
        end_index = 3
        for name in self.features:
            start_index, end_index = end_index, end_index + _FEATURE_WIDTHS.get(name, 1)
            values = rows[..., start_index:end_index]
            has_value = _mask_valid_values(name, values)
            values = ops.where(has_value, values, 0.0)
            if name == "colour":
                values, is_present = _normalise_colour(values)
            elif name == "intensity":
                values, is_present = _normalise_intensity(values, has_value)
            elif name == "normals":
                is_present = _compute_cloud_max(ops.abs(values)) > 0
            else:
                mean, std = next(feature_statistics)
                values, is_present = (values - mean) / std, ops.ones_like(has_value)
            valid_mask = ops.cast(has_value, "float32") * ops.cast(is_present, "float32")
            outputs += [ops.clip(values, -_MAX_ABS_VALUE, _MAX_ABS_VALUE) * valid_mask, valid_mask]
        return ops.concatenate(outputs, axis=2)
