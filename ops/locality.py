"""Locality measures of space-filling curves: section 3.2 of the HilbertNet paper."""

from typing import NamedTuple

import numpy as np

from ops import hilbert
from ops.errors import InputError

CURVES = ("hilbert", "z-order", "reshape")


class Segments(NamedTuple):
    """Fractions of a curve's steps, counted per axis (Definitions 2 and 3).

    Attributes:
        jump: the fraction longer than one cell.
        still: the fraction of length zero.
    """

    jump: float
    still: float


def walk(curve: str, order: int, dimensions: int) -> np.ndarray:
    """Lists the cells of a grid in the order of a space-filling curve.

    Args:
        curve: one of `CURVES`. "reshape" is the raster order, with the first axis fastest.
        order: the grid has N = 2^order cells per axis.
        dimensions: the number of axes, D.

    Returns:
        int64 cell coordinates `[N^D, D]`.

    Raises:
        InputError: if `curve` is unknown.
    """
    if curve not in CURVES:
        raise InputError(f"`curve` must be one of {list(CURVES)}, got {curve!r}.")
    codes = np.arange(2 ** (order * dimensions))
    if curve == "hilbert":
        return hilbert.decode(codes, dimensions, order)
    bits = codes[:, None] >> np.arange(order * dimensions) & 1
    bits_by_axis = bits.reshape(-1, dimensions, order)
    if curve == "z-order":
        bits_by_axis = bits.reshape(-1, order, dimensions).swapaxes(1, 2)
    return bits_by_axis @ 2 ** np.arange(order)


def segments(cells: np.ndarray) -> Segments:
    """Computes the fractions of jump and still segments of a curve (Eq. 3).

    Args:
        cells: integer coordinates `[K, D]` in curve order, as from `walk`.

    Returns:
        The two fractions, of the (K - 1) * D per-axis steps.
    """
    step_lengths = np.abs(np.diff(cells, axis=0))
    return Segments(float(np.mean(step_lengths > 1)), float(np.mean(step_lengths == 0)))


def space_to_linear_ratio(cells: np.ndarray) -> float:
    """Computes the maximum space-to-linear ratio of a planar curve (Eq. 4).

    Args:
        cells: integer coordinates `[K, 2]` in curve order, as from `walk`. In two dimensions the
            grid size cancels from the ratio.

    Returns:
        The maximum, over all pairs of cells, of squared distance divided by index difference.
    """
    columns, max_ratio = np.ascontiguousarray(cells.T), 0.0
    squared_diagonal = np.square(np.ptp(cells, axis=0)).sum()
    for lag in range(1, len(cells)):
        if squared_diagonal / lag <= max_ratio:
            break
        squared_distances = np.square(columns[:, lag:] - columns[:, :-lag]).sum(axis=0)
        max_ratio = max(max_ratio, squared_distances.max() / lag)
    return float(max_ratio)
