"""Occupancy grids of planar clouds."""

import math

import numpy as np


def compute_occupancy(points: np.ndarray, extent: float, cell_size: float) -> np.ndarray:
    """Rasterises a planar cloud to a square occupancy grid.

    Args:
        points: `[N, 2]`. Points outside the grid are ignored.
        extent: the grid covers [-extent, extent] on both axes, boundary included.
        cell_size: the side length of a cell.

    Returns:
        bool `[G, G]`, indexed by x then y, with G = ceil(2 * extent / cell_size). Cell 0 starts at
        -extent.
    """
    grid = np.zeros((math.ceil(2 * extent / cell_size - 1e-9),) * 2, bool)
    points = points[(np.abs(points) <= extent).all(axis=1)].astype(np.float64)
    cells = np.minimum((points + extent) // cell_size, len(grid) - 1).astype(np.int64)
    grid[tuple(cells.T)] = True
    return grid
