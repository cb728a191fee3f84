"""The mapping H_n between grid cells and Hilbert codes (curve indices), and its inverse."""

import numpy as np
from numpy import uint32, uint64
from numpy.typing import ArrayLike

from ops.errors import InputError
from ops.hilbert import curve
from ops.threads import inlined, kernel

BLOCK_SIZE = 256  # Points encoded together, one table step at a time, so that the loops vectorise.


@inlined
def encode_block(
    cells: np.ndarray,
    codes: np.ndarray,
    states: np.ndarray,
    axes: tuple[int, ...],
    table: np.ndarray,
    levels_per_step: int,
    bits: int,
) -> None:
    """Computes the Hilbert codes of one block of cells, inside a Numba kernel.

    Args:
        cells: uint32 `[D, BLOCK_SIZE]`.
        codes: the uint64 output `[K]`, for the first K cells.
        states: uint32 scratch space `[BLOCK_SIZE]`.
        axes: `tuple(range(D))`, whose type fixes D at compile time.
        table: `StateTable.encode`.
        levels_per_step: `StateTable.levels_per_step`.
        bits: bits per axis.
    """
    step_count = -(-bits // levels_per_step)
    padding_bits = uint32(step_count * levels_per_step - bits)
    digit_bits = uint64(levels_per_step * len(axes))
    level_mask, digit_mask = uint32((1 << levels_per_step) - 1), uint32((1 << digit_bits) - 1)
    for i in range(len(codes)):
        states[i] = 0
        codes[i] = 0
    for step in range(step_count):
        shift = uint32((step_count - 1 - step) * levels_per_step)
        for i in range(len(codes)):
            index = uint32(states[i] & ~digit_mask)
            for axis in range(len(axes)):
                field = uint32(uint32(uint32(cells[axis, i] << padding_bits) >> shift) & level_mask)
                index = uint32(index | uint32(field << uint32(axis * levels_per_step)))
            states[i] = index
        for i in range(len(codes)):
            states[i] = table[states[i]]
        for i in range(len(codes)):
            codes[i] = codes[i] << digit_bits | uint64(states[i] & digit_mask)
    for i in range(len(codes)):
        codes[i] >>= uint64(padding_bits * len(axes))


@kernel
def _encode_cells(
    cells: np.ndarray, axes: tuple[int, ...], table: np.ndarray, levels_per_step: int, bits: int
) -> np.ndarray:
    codes = np.empty(len(cells), uint64)
    columns, states = np.empty((len(axes), BLOCK_SIZE), uint32), np.empty(BLOCK_SIZE, uint32)
    for start in range(0, len(cells), BLOCK_SIZE):
        block_cells = cells[start : start + BLOCK_SIZE]
        for i in range(len(block_cells)):
            for axis in range(len(axes)):
                columns[axis, i] = block_cells[i, axis]
        encode_block(
            columns, codes[start : start + BLOCK_SIZE], states, axes, table, levels_per_step, bits
        )
    return codes


@kernel
def _decode_codes(
    codes: np.ndarray, dimensions: int, table: np.ndarray, levels_per_step: int, bits: int
) -> np.ndarray:
    step_count = -(-bits // levels_per_step)
    padding_bits, digit_bits = step_count * levels_per_step - bits, levels_per_step * dimensions
    level_mask, digit_mask = (1 << levels_per_step) - 1, (1 << digit_bits) - 1
    cells = np.zeros((len(codes), dimensions), np.int64)
    for i in range(len(codes)):
        code, state = codes[i] << padding_bits * dimensions, 0
        for step in range(step_count - 1, -1, -1):
            state = table[state & ~digit_mask | code >> step * digit_bits & digit_mask]
            for axis in range(dimensions):
                field = state >> axis * levels_per_step & level_mask
                cells[i, axis] |= field << step * levels_per_step
    return cells >> padding_bits


def _convert_integers(values: ArrayLike, name: str, bits: int) -> np.ndarray:
    array = np.asarray(values)
    if array.size and (array.dtype.kind not in "iu" or array.min() < 0 or array.max() >= 2**bits):
        raise InputError(f"`{name}` must be integers from 0 to {2**bits - 1}.")
    return np.asarray(array, np.int64, order="C")


def encode(cells: ArrayLike, bits: int) -> np.ndarray:
    """Maps grid cells to their indices along the Hilbert curve.

    Args:
        cells: integer coordinates `[..., D]` in [0, 2^bits), with D up to 10.
        bits: bits per axis: at most 30 in 2D and 21 in 3D.

    Returns:
        int64 codes `[...]` in [0, 2^(bits * D)).

    Raises:
        InputError: if `cells` are not integers in range, or D or `bits` is out of range.
    """
    cell_array = np.atleast_1d(_convert_integers(cells, "cells", bits))
    dimensions = cell_array.shape[-1]
    bits, table = curve.resolve_bits(bits, dimensions), curve.build_table(dimensions)
    axes = tuple(range(dimensions))
    codes = _encode_cells(
        cell_array.reshape(-1, dimensions), axes, table.encode, table.levels_per_step, bits
    )
    return codes.view(np.int64).reshape(cell_array.shape[:-1])


def decode(codes: ArrayLike, dimensions: int, bits: int) -> np.ndarray:
    """Maps indices along the Hilbert curve to grid cells: the inverse of `encode`.

    Args:
        codes: integers `[...]` in [0, 2^(bits * D)).
        dimensions: the number of axes D, up to 10.
        bits: bits per axis.

    Returns:
        int64 coordinates `[..., D]`.

    Raises:
        InputError: if `codes` are not integers in range, or `dimensions` or `bits` is out of range.
    """
    bits, table = curve.resolve_bits(bits, dimensions), curve.build_table(dimensions)
    code_array = _convert_integers(codes, "codes", bits * dimensions)
    cells = _decode_codes(code_array.ravel(), dimensions, table.decode, table.levels_per_step, bits)
    return cells.reshape(*code_array.shape, dimensions)
