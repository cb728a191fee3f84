"""The concentric zone model: rings of patches around the sensor, each of 4 x 4 polar cells."""

import numpy as np
from numpy import float32, int32, uint32

from ops.threads import kernel

_PATCH_SIDE = 4  # In cells.
CELLS_PER_PATCH = _PATCH_SIDE**2
_MAX_RANGE = 1e4  # Metres. Some drivers mark missing returns with huge values.

# Patches grow with the range, as the point density falls. The last ring has no outer limit.
_ZONE_RADII = (0, 4, 10, 20, 40, 80, 160)  # Metres.
_ZONE_RING_COUNTS = (2, 3, 4, 5, 4, 2)
_ZONE_SECTOR_COUNTS = (8, 16, 32, 64, 64, 32)
_COLUMN_COUNT = max(_ZONE_SECTOR_COUNTS) * _PATCH_SIDE
_BINS_PER_METRE = 16
_BIN_COUNT = _ZONE_RADII[-1] * _BINS_PER_METRE

SECTOR_COUNTS = np.repeat(_ZONE_SECTOR_COUNTS, _ZONE_RING_COUNTS)  # Per ring.
RING_RADII = np.interp(
    range(len(SECTOR_COUNTS) + 1), np.cumsum([0, *_ZONE_RING_COUNTS]), _ZONE_RADII
)
RING_STARTS = np.r_[0, SECTOR_COUNTS.cumsum()]  # The index of each ring's first patch.
PATCH_COUNT = int(RING_STARTS[-1])
INVALID_CELL = PATCH_COUNT * CELLS_PER_PATCH

# A point within this cone above a seed makes the seed the base of a vertical structure.
_CONE_OFFSET, _CONE_SLOPE, _CONE_HEIGHT = 0.12, 1.4, 1.0


def _build_range_table() -> np.ndarray:
    """Per range bin: the cell index at azimuth 0, and the right shift from column to cell."""
    ranges = (np.arange(_BIN_COUNT) + 0.5) / _BINS_PER_METRE
    positions = np.interp(ranges, RING_RADII, np.arange(len(RING_RADII)))
    rings, radial_indices = np.divmod((positions * _PATCH_SIDE).astype(int), _PATCH_SIDE)
    shifts = np.log2(_COLUMN_COUNT // _PATCH_SIDE // SECTOR_COUNTS[rings])
    table = np.c_[RING_STARTS[rings] * CELLS_PER_PATCH + radial_indices, shifts]
    return np.vstack([table, (INVALID_CELL, 31)]).astype(uint32)  # The last is for missing returns.


_RANGE_TABLE = _build_range_table()


@kernel
def assign_cells(x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Assigns each point of a scan to its polar cell.

    Args:
        x: float32 `[N]`, in metres from the sensor.
        y: float32 `[N]`.
        z: float32 `[N]`.

    Returns:
        uint32 cell indices `[N]`, with `INVALID_CELL` for missing returns.
    """
    cells, range_bins = np.empty(len(x), uint32), np.empty(len(x), uint32)
    for i in range(len(x)):  # Vectorises, because the table lookup is in a separate loop.
        is_valid = float32(0) < abs(x[i]) + abs(y[i]) + abs(z[i]) < float32(_MAX_RANGE)
        u, v = (x[i], y[i]) if is_valid else (float32(0), float32(0))
        # The diamond angle, in [0, 4], is monotonic in the azimuth and far cheaper than atan2.
        ratio = v / (abs(u) + abs(v) + float32(1e-20))
        angle = float32(1) + ratio if u >= 0 else float32(3) - ratio
        cells[i] = int32(min(angle * float32(_COLUMN_COUNT / 4), float32(_COLUMN_COUNT - 1)))
        range_bin = np.sqrt(u * u + v * v) * float32(_BINS_PER_METRE)
        range_bins[i] = int32(min(range_bin, float32(_BIN_COUNT - 1))) if is_valid else _BIN_COUNT
    for i in range(len(x)):
        offset, shift = _RANGE_TABLE[range_bins[i], 0], _RANGE_TABLE[range_bins[i], 1]
        cells[i] = offset + (cells[i] >> shift) * _PATCH_SIDE
    return cells


@kernel
def select_seeds(
    x: np.ndarray, y: np.ndarray, z: np.ndarray, cells: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Selects the lowest point of each cell as its seed.

    Ties go to the lowest (x, y), so the result is independent of the point order.

    Args:
        x: float32 `[N]`, in metres from the sensor.
        y: float32 `[N]`.
        z: float32 `[N]`.
        cells: the result `[N]` of `assign_cells`.

    Returns:
        The float32 seeds `[cells, 3]`, infinite for an empty cell, and a mask `[cells]` of the
        seeds at the base of a vertical structure.
    """
    seeds = np.full((INVALID_CELL + 1, 3), np.inf, float32)
    for i, cell in enumerate(cells):
        if z[i] < seeds[cell, 2] or (
            z[i] == seeds[cell, 2] and (x[i], y[i]) < (seeds[cell, 0], seeds[cell, 1])
        ):
            seeds[cell, 0], seeds[cell, 1], seeds[cell, 2] = x[i], y[i], z[i]
    is_vertical = np.zeros(len(seeds), np.bool_)
    for i, cell in enumerate(cells):
        rise = z[i] - seeds[cell, 2] - float32(_CONE_OFFSET)
        if 0 < rise < float32(_CONE_HEIGHT):
            dx, dy = x[i] - seeds[cell, 0], y[i] - seeds[cell, 1]
            is_vertical[cell] |= rise * rise > float32(_CONE_SLOPE**2) * (dx * dx + dy * dy)
    return seeds[:INVALID_CELL], is_vertical[:INVALID_CELL]
