"""What a file's header states about its coordinates, and their conversion to a Cartesian frame."""

import math
import os
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from datasets import reading
from ops.errors import InputError

if TYPE_CHECKING:
    import pyproj

_WEB_MERCATOR_METHOD = "Popular Visualisation Pseudo Mercator"
_EARTH_RADIUS = 6_378_137.0  # Metres.
_MAX_ANGLE = 400  # Larger coordinates are neither degrees nor gradians, whatever the CRS says.


class Georeference:
    """The unit and the coordinate reference system (CRS) of one file.

    Args:
        source: the path of the file. Anything else is points in memory, which state nothing.

    Attributes:
        path: the file, or None.
        unit: metres per unit of the result of `convert_to_cartesian`, or None if it is not stated.
        has_crs: whether the file has a CRS, in which z is up.

    Raises:
        InputError: if the header is unreadable or invalid, or the CRS is geocentric.
    """

    def __init__(self, source: object) -> None:
        self.path = path = Path(source) if isinstance(source, str | os.PathLike) else None
        self._crs = reading.read_crs(path) if path else None
        self._units = reading.read_units(path) if path else None
        self._centre: np.ndarray | None = None
        self.has_crs = self._crs is not None
        self.unit = self._units[0] if self._units else None
        if self._crs and self._crs.is_geocentric:
            raise InputError(
                f"{path} has the geocentric CRS {self._crs.name}, in which z is not up. "
                "Project it first, such as to its UTM zone."
            )
        if self._crs and self._crs.is_geographic:
            self.unit = 1.0

    def _locate_centre(self, points: np.ndarray) -> np.ndarray:
        """Returns the median of the first chunk, so that all chunks share one projection."""
        if self._centre is None:
            self._centre = np.quantile(points[:, :2], 0.5, axis=0, method="lower")
        return self._centre

    def _project_geographic(self, points: np.ndarray, crs: pyproj.CRS) -> np.ndarray:
        import pyproj

        if np.abs(self._locate_centre(points)).max() > _MAX_ANGLE:
            self.unit = None
            return points
        degrees = math.degrees(crs.axis_info[0].unit_conversion_factor)
        longitude, latitude = self._locate_centre(points) * degrees
        if abs(latitude) > 90:
            raise InputError(
                f"{self.path} has a geographic CRS, but y={latitude:g} is no latitude. "
                "Project it to metres."
            )
        projection = pyproj.Proj(proj="tmerc", lon_0=longitude, lat_0=latitude, ellps="WGS84")
        vertical_unit = crs.axis_info[2].unit_conversion_factor if len(crs.axis_info) > 2 else 1
        x, y = projection(points[:, 0] * degrees, points[:, 1] * degrees)
        return np.column_stack([x, y, points[:, 2] * vertical_unit])

    def convert_to_cartesian(self, points: np.ndarray) -> np.ndarray:
        """Gives all three axes the length unit `unit`.

        Args:
            points: `[N, 3]`, the next chunk of the file.

        Returns:
            `[N, 3]`. Longitude and latitude are projected about the file's centre, Web Mercator's
            scale is removed, and heights get the horizontal unit. Otherwise `points` itself.

        Raises:
            InputError: if the latitudes are invalid.
        """
        if self._crs and self._crs.is_geographic:
            return self._project_geographic(points, self._crs)
        if not self._units:
            return points
        horizontal_unit, vertical_unit = self._units
        scales = np.array([1, 1, vertical_unit / horizontal_unit])
        if self._crs and _is_web_mercator(self._crs):
            scales[:2] /= np.cosh(self._locate_centre(points)[1] * horizontal_unit / _EARTH_RADIUS)
        return points if (scales == 1).all() else points * scales


def _is_web_mercator(crs: pyproj.CRS) -> bool:
    operation = (crs.sub_crs_list or [crs])[0].coordinate_operation
    return operation is not None and operation.method_name == _WEB_MERCATOR_METHOD
