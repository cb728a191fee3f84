"""The definition of the Hilbert curve, used by both the Numba sort and the tensor sort.

The curve is a state machine that reads a cell's coordinates from the most significant bit down. A
state is the orientation of the current sub-cube: the curve's entry corner and its exit axis
(Hamilton 2006, "Compact Hilbert indices"). Curves of all orders have the same initial state, so
they nest: dropping the lowest D bits of a code gives the code of the parent cell.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from ops.errors import InputError

MIN_EXTENT = 1e-30  # Keeps the quantisation scale, 2^bits / extent, finite in float32.
_MAX_DIMENSIONS = 10

# Scaled rotation matrices. Products with 1 and 2 are exact, so all backends agree.
_ROTATIONS = {2: ((2, -1), (1, 2)), 3: ((2, -1, 2), (2, 2, -1), (-1, 2, 2))}


class StateTable(NamedTuple):
    """The transitions of the state machine, for several levels of the curve per lookup.

    With `digit_bits = levels_per_step * D`, both arrays map `state << digit_bits | input` to
    `next_state << digit_bits | output`.

    Attributes:
        levels_per_step: the number of bits of each axis that one lookup consumes.
        encode: uint32. Its input is the axes' bits, concatenated with the first axis lowest, and
            its output is `digit_bits` bits of the code.
        decode: uint32. The inverse of `encode`.
    """

    levels_per_step: int
    encode: np.ndarray
    decode: np.ndarray


def _choose_levels_per_step(dimensions: int) -> int:
    """Returns the most levels for which the table fits the L1 cache."""
    if not 1 <= dimensions <= _MAX_DIMENSIONS:
        raise InputError(
            f"The Hilbert curve requires 1 to {_MAX_DIMENSIONS} coordinates per point, "
            f"got {dimensions}. Pass only the coordinates, on the last axis."
        )
    return {1: 10, 2: 5, 3: 3, 4: 2}.get(dimensions, 1)


def _build_single_level_table(dimensions: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the output digit and the next state, each `[states, corners]`."""
    corner_count = 1 << dimensions
    digits = np.arange(corner_count)
    gray_codes = digits ^ (digits >> 1)
    previous_digits = np.maximum(digits - 1, 0)
    trailing_ones = np.log2((digits + 1) & ~digits).astype(int)
    child_entry = gray_codes[previous_digits & ~1]
    child_axis = np.where(digits == 0, 0, trailing_ones[previous_digits | digits & 1] % dimensions)

    # Entry corners have even parity, so the state omits their lowest bit.
    entry_corners = np.sort(gray_codes[::2])
    entry = np.repeat(entry_corners, dimensions)[:, None]
    shift = np.tile(np.arange(dimensions), len(entry_corners))[:, None] + 1

    def rotate_left(bits: np.ndarray) -> np.ndarray:
        return (bits << shift | bits >> (dimensions - shift)) & (corner_count - 1)

    next_entry = entry ^ rotate_left(child_entry)
    next_states = (next_entry >> 1) * dimensions + (shift + child_axis) % dimensions
    output_digits = np.argsort(rotate_left(gray_codes) ^ entry, axis=1)
    return output_digits, np.take_along_axis(next_states, output_digits, axis=1)


@functools.cache
def build_table(dimensions: int) -> StateTable:
    """Builds and caches the state table of the Hilbert curve.

    Args:
        dimensions: the number of axes, from 1 to 10.

    Returns:
        The table.

    Raises:
        InputError: if `dimensions` is out of range.
    """
    levels_per_step = _choose_levels_per_step(dimensions)
    digit_bits = levels_per_step * dimensions
    digits, next_states = _build_single_level_table(dimensions)
    inputs = np.arange(1 << digit_bits)
    initial_states = np.arange(len(digits))[:, None]
    state, code = initial_states, 0
    for level in reversed(range(levels_per_step)):
        corner = sum(
            (inputs >> (axis * levels_per_step + level) & 1) << axis for axis in range(dimensions)
        )
        state, code = next_states[state, corner], code << dimensions | digits[state, corner]
    encode = (state << digit_bits | code).astype(np.uint32).ravel()
    decode = np.empty_like(encode)
    decode[(initial_states << digit_bits | code).ravel()] = (state << digit_bits | inputs).ravel()
    return StateTable(levels_per_step, encode, decode)


def resolve_bits(bits: int | None, dimensions: int) -> int:
    """Validates the number of bits per axis, or chooses the default.

    Args:
        bits: the requested number, or None for 18, which resolves 4 mm in a scene 1 km wide. Above
            three dimensions the default is the maximum for a 63-bit code.
        dimensions: the number of axes.

    Returns:
        The number of bits per axis.

    Raises:
        InputError: if `bits` or `dimensions` is out of range.
    """
    levels_per_step = _choose_levels_per_step(dimensions)
    max_bits = min(63 // dimensions, 30) // levels_per_step * levels_per_step
    if bits is None:
        return min(18, max_bits)
    if not 1 <= bits <= max_bits:
        raise InputError(
            f"`bits` must be from 1 to {max_bits} in {dimensions} dimensions, got {bits}."
        )
    return bits


def rotate_points(points: Any) -> Any:
    """Applies the fixed rotation and scaling that define the second Hilbert curve.

    Neighbours that a cell boundary separates on the first curve are usually close on the second.

    Args:
        points: an array or a tensor, `[..., 2]` or `[..., 3]`.

    Returns:
        The transformed points, of the same type and shape.

    Raises:
        InputError: if the last axis has another size.
    """
    if points.shape[-1] not in _ROTATIONS:
        raise InputError(
            f"The second curve requires 2 or 3 coordinates per point, got {points.shape[-1]}."
        )
    columns = np.array(_ROTATIONS[points.shape[-1]], np.float32).T
    return sum(points[..., axis, None] * column for axis, column in enumerate(columns))
