"""Classifies each point of a scan by its height above the ground plane of its patch."""

import math

import numpy as np
from numpy.typing import ArrayLike

from ops.errors import InputError
from ops.ground import planes, zones
from ops.ground.zones import CELLS_PER_PATCH, INVALID_CELL
from ops.threads import kernel

_MAX_HEIGHT = 0.2  # Metres. Kerbs and grass are ground.
_MAX_HEIGHT_IF_VERTICAL = 0.1  # In a cell with a vertical structure, whose base is not ground.


@kernel
def _threshold_heights(
    columns: np.ndarray, cells: np.ndarray, is_vertical: np.ndarray, patch_planes: np.ndarray
) -> np.ndarray:
    above_mask = np.zeros(len(cells), np.bool_)
    for i in range(len(cells)):
        if cells[i] != INVALID_CELL:
            patch = np.uint64(cells[i] // CELLS_PER_PATCH)
            a, b, c = patch_planes[patch, 0], patch_planes[patch, 1], patch_planes[patch, 2]
            height = columns[2, i] - (a * columns[0, i] + b * columns[1, i] + c)
            max_height = _MAX_HEIGHT_IF_VERTICAL if is_vertical[cells[i]] else _MAX_HEIGHT
            above_mask[i] = height > max_height
    return above_mask


class Ground:
    """Separates obstacles from the ground in LiDAR scans. It keeps no state between scans.

    Args:
        sensor_height: metres from the ground up to the origin of the scans. It is a prior: the
            actual height and tilt are estimated from each scan with enough ground points.

    Raises:
        InputError: if `sensor_height` is negative or not finite.
    """

    def __init__(self, sensor_height: float = 1.723) -> None:
        if not 0 <= sensor_height < math.inf:
            raise InputError(f"`sensor_height` must be finite and >= 0, got {sensor_height}.")
        self.sensor_height = float(sensor_height)

    def above(self, points: ArrayLike) -> np.ndarray:
        """Finds the points that are above the ground.

        Args:
            points: `[N, 3 or more]` in metres, in any order, with the sensor at the origin and z
                up. Columns after the third are ignored.

        Returns:
            bool `[N]`. False for the ground, for reflections below it, and for missing returns:
            rows that are not finite, at the origin, or beyond 10 km.

        Raises:
            InputError: if `points` has another shape or dtype.
        """
        array = np.asarray(points)
        if array.shape == (0,):
            return np.zeros(0, bool)
        if array.ndim != 2 or array.shape[1] < 3 or array.dtype.kind not in "fiu":
            raise InputError(
                f"`points` must be numbers [N, 3 or more], got {array.dtype} {list(array.shape)}."
            )
        with np.errstate(over="ignore"):  # Beyond float32 is a missing return.
            columns = np.ascontiguousarray(array[:, :3].T, np.float32)
        x, y, z = columns
        cells = zones.assign_cells(x, y, z)
        seeds, is_vertical = zones.select_seeds(x, y, z, cells)
        valid_mask = np.isfinite(seeds[:, 2]) & ~is_vertical
        patch_planes = planes.fit_planes(seeds, valid_mask, self.sensor_height)
        return _threshold_heights(columns, cells, is_vertical, patch_planes)
