"""Validates, centres and pads two batches of clouds, and maps a function over their pairs."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from ops.errors import InputError
from ops.tensor import backend
from ops.tensor.backend import Tensor

_FLOAT32_SUBSETS = {"float32", "float16", "bfloat16"}  # A cast to float32 loses nothing.


def compute_padded_size(point_count: int) -> int:
    """Rounds a point count up to a bucket size, so that similar clouds share a compiled program.

    Args:
        point_count: The number of points in a cloud.

    Returns:
        A power of two from 64 to 512, or above that one of four sizes per octave.
    """
    if point_count <= 512:
        return max(64, 1 << (point_count - 1).bit_length())
    step = 1 << ((point_count - 1).bit_length() - 3)
    return -(-point_count // step) * step


def _convert_list(values: Any) -> Any:
    """Converts nested lists to NumPy, because a backend would round Python floats to float32."""
    if isinstance(values, list | tuple) and not any(map(ops.is_tensor, keras.tree.flatten(values))):
        return np.asarray(values)
    return values


def _get_dtype(values: Tensor) -> str:
    return keras.backend.standardize_dtype(values.dtype)


def _validate_cloud(points: Tensor, mask: Tensor | None, name: str) -> tuple[Tensor, Tensor]:
    points = ops.convert_to_tensor(_convert_list(points))
    if len(points.shape) != 3 or 0 in tuple(points.shape[1:]):
        raise InputError(
            f"`{name}` must have shape [B, N, D] with at least one point, got {list(points.shape)}."
        )
    if mask is None:
        return points, ops.ones_like(points[..., 0], "bool")
    mask = ops.cast(ops.convert_to_tensor(mask), "bool")
    if len(mask.shape) != 2 or _has_shape_mismatch(mask.shape, points.shape[:2]):
        raise InputError(
            f"`{name}_mask` must have shape {list(points.shape[:2])}, got {list(mask.shape)}."
        )
    return points, mask


def _has_shape_mismatch(shape: Any, other_shape: Any) -> bool:
    return any(a != b for a, b in zip(shape, other_shape, strict=True) if None not in (a, b))


def _compute_median(points: Tensor, mask: Tensor) -> Tensor:
    """Returns the `[B, 1, D]` lower median of the unmasked, finite coordinates, or 0 if none."""
    is_valid = mask[..., None] & ops.isfinite(points)
    valid_count = ops.sum(ops.cast(is_valid, "int32"), axis=1, keepdims=True)
    sorted_points = ops.sort(ops.where(is_valid, points, np.inf), axis=1)
    median = ops.take_along_axis(sorted_points, ops.maximum(valid_count - 1, 0) // 2, axis=1)
    return ops.where(valid_count > 0, median, 0.0)


def convert_cloud_pair(
    x: Tensor, y: Tensor, x_mask: Tensor | None = None, y_mask: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Validates two batches of clouds, and converts them to float32 without losing their detail.

    Near 5e6, as in UTM coordinates, float32 has a resolution of 0.5. If `x` or `y` is float64 or
    integer, each pair is therefore translated in float64 first, so that the median of its unmasked
    points is the origin. No translation-invariant distance or its gradient depends on that.

    Args:
        x: `[B, N, D]` points: a tensor, a NumPy array or nested lists.
        y: `[B, M, D]` points.
        x_mask: `[B, N]`, False for padding, or None.
        y_mask: `[B, M]`, False for padding, or None.

    Returns:
        `x` and `y` as float32 tensors, and their boolean masks.

    Raises:
        InputError: If a shape is invalid, or `x` and `y` differ in B or D.
    """
    with backend.enable_float64():
        x, x_mask = _validate_cloud(x, x_mask, "x")
        y, y_mask = _validate_cloud(y, y_mask, "y")
        if _has_shape_mismatch(x.shape[::2], y.shape[::2]):
            raise InputError(
                f"`x` {list(x.shape)} and `y` {list(y.shape)} must have equal B and D in [B, N, D]."
            )
        if not {_get_dtype(x), _get_dtype(y)} <= _FLOAT32_SUBSETS:
            x, y = ops.cast(x, "float64"), ops.cast(y, "float64")
            origin = _compute_median(
                ops.stop_gradient(ops.concatenate([x, y], axis=1)),
                ops.concatenate([x_mask, y_mask], axis=1),
            )
            x, y = x - origin, y - origin
        return ops.cast(x, "float32"), ops.cast(y, "float32"), x_mask, y_mask


def prepare_cloud_pair(
    x: Tensor, y: Tensor, x_mask: Tensor | None, y_mask: Tensor | None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Applies `convert_cloud_pair`, and pads each batch of clouds to its `compute_padded_size`.

    A point count that is unknown at trace time is padded to a multiple of 64.

    Args:
        x: `[B, N, D]` points.
        y: `[B, M, D]` points.
        x_mask: `[B, N]`, False for padding, or None.
        y_mask: `[B, M]`, False for padding, or None.

    Returns:
        float32 `x [B, N', D]` and `y [B, M', D]` with masked points set to 0, and their boolean
        masks `[B, N']` and `[B, M']`.

    Raises:
        InputError: As `convert_cloud_pair` does.
    """
    x, y, x_mask, y_mask = convert_cloud_pair(x, y, x_mask, y_mask)
    x, y = ops.where(x_mask[..., None], x, 0.0), ops.where(y_mask[..., None], y, 0.0)

    def pad_points(tensor: Tensor) -> Tensor:
        size = tensor.shape[1]
        padding = -ops.shape(tensor)[1] % 64 if size is None else compute_padded_size(size) - size
        widths = [(0, 0), (0, padding), (0, 0)]
        return ops.pad(tensor, widths[: len(tensor.shape)])

    return pad_points(x), pad_points(y), pad_points(x_mask), pad_points(y_mask)


def map_pairs(function: Callable[..., Any], x: Tensor, y: Tensor, *masks: Tensor) -> list[Tensor]:
    """Applies `function` to one pair of clouds at a time, so that its data fits the CPU cache.

    Args:
        function: Maps one element of each batch to a scalar value, its gradients `[N, D]` and
            `[M, D]`, and any auxiliary outputs.
        x: `[B, N, D]` points.
        y: `[B, M, D]` points.
        *masks: Further `[B, ...]` arguments of `function`.

    Returns:
        The values `[B]`, which carry those gradients, followed by the stacked auxiliary outputs.
    """
    detached = (ops.stop_gradient(x), ops.stop_gradient(y), *masks)
    if x.shape[0] == 1:
        results = [result[None] for result in function(*(batch[0] for batch in detached))]
    else:
        results = ops.map(lambda clouds: function(*clouds), detached)
    value, x_gradient, y_gradient, *auxiliary = map(ops.stop_gradient, results)
    # These terms are 0 and have the required gradients, so no loop is ever differentiated.
    value += ops.sum(x_gradient * (x - detached[0]), axis=(1, 2))
    return [value + ops.sum(y_gradient * (y - detached[1]), axis=(1, 2)), *auxiliary]
