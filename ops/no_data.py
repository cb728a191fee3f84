"""Finds the no-data values of a per-point feature, in NumPy and in `keras.ops` alike."""

from typing import Any

import numpy as np

from ops.outliers import count_true, take_points

type _Array = Any

_MAX_MAGNITUDE = 1e30
_CODES = np.array([9999, 32767, 65535, 99999], np.float32)  # The usual positive no-data values.
_MIN_CODE_GAP = 0.25  # Between a code and the other values, as a fraction of their range.
_MIN_GAP = 64  # The same for any other value.
_MIN_OTHER_VALUES = 8
_TAIL_DIVISOR = 50  # Distinct outlying values may be 1 / 50 of each tail.


def _mask_without_extremes(values: _Array, mask: _Array, use_codes: bool, xp: Any) -> _Array:
    """Removes the maximum and the minimum, however often they occur, if a gap sets them apart."""

    def compute_range(mask: _Array) -> tuple[_Array, _Array]:
        low = xp.min(xp.where(mask, values, _MAX_MAGNITUDE), axis=1, keepdims=True)
        return low, xp.max(xp.where(mask, values, -_MAX_MAGNITUDE), axis=1, keepdims=True)

    low, high = compute_range(mask)
    inner_mask = mask & (values > low) & (values < high)
    inner_low, inner_high = compute_range(inner_mask)
    inner_range = inner_high - inner_low
    has_range = (inner_range > 0) & (count_true(inner_mask, xp) >= _MIN_OTHER_VALUES)
    is_low_code = (low < 0) & (inner_low >= 0)
    is_high_code = xp.any(xp.equal(high, _CODES), axis=1, keepdims=True) & use_codes
    for extreme, gap, is_code in (
        (low, inner_low - low, is_low_code),
        (high, high - inner_high, is_high_code),
    ):
        is_apart = gap > xp.where(is_code, _MIN_CODE_GAP, float(_MIN_GAP)) * inner_range
        mask = mask & ~(has_range & is_apart & xp.equal(values, extreme))
    return mask


def mask_valid_values(values: _Array, use_codes: bool = True, xp: Any = np) -> _Array:
    """Marks the values that are data.

    No data are NaN, a magnitude from 1e30, values 64 times the range of the others away from them,
    and a single negative value or code that is a quarter of that range away.

    Args:
        values: floats `[B, N]`, one feature of each cloud.
        use_codes: whether 9999, 32767, 65535 and 99999 are codes. As colours they are ordinary.
        xp: the array namespace, `numpy` or `keras.ops`.

    Returns:
        bool `[B, N]`.
    """
    mask = xp.abs(values) < _MAX_MAGNITUDE
    values = xp.where(mask, values, _MAX_MAGNITUDE)
    last_index = xp.maximum(count_true(mask, xp) - 1, 0)
    tail_size = last_index // _TAIL_DIVISOR
    indices = xp.concatenate([tail_size, last_index - tail_size], axis=1)
    quantiles = take_points(xp.sort(values, axis=1)[..., None], indices, xp)
    low, high = quantiles[:, 0], quantiles[:, 1]
    margin = xp.where(high > low, _MIN_GAP * (high - low), np.inf)
    mask = mask & (values >= low - margin) & (values <= high + margin)
    for _ in range(2):  # A file may use two codes on the same side.
        mask = _mask_without_extremes(values, mask, use_codes, xp)
    return mask
