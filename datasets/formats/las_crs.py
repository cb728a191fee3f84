"""The coordinate reference system (CRS) of a LAS or LAZ file, from WKT or GeoTIFF keys."""

import contextlib
import struct
from pathlib import Path
from typing import TYPE_CHECKING, Any

from datasets.formats import las_layout

if TYPE_CHECKING:
    import pyproj

_USER_ID = b"LASF_Projection"
_WKT_RECORD = 2112
_KEY_RECORD = 34735
_DOUBLE_RECORD = 34736
_WKT_BIT = 0x10  # In the header's global encoding.

_MODEL_TYPE_KEY = 1024
_GEODETIC_CRS_KEY = 2048
_PROJECTED_CRS_KEY = 3072
_LINEAR_UNIT_KEY = 3076
_LINEAR_UNIT_SIZE_KEY = 3077
_VERTICAL_CRS_KEY = 4096
_VERTICAL_UNIT_KEY = 4099
_PROJECTED_MODEL = 1
_GEOGRAPHIC_MODEL = 2
_USER_DEFINED = 32767

_LOCAL_WKT = 'LOCAL_CS["unknown",UNIT["metre",1],AXIS["Easting",EAST],AXIS["Northing",NORTH]]'
_VERTICAL_WKT = 'VERT_CS["unknown",VERT_DATUM["unknown",2005],UNIT["metre",1],AXIS["Up",UP]]'

type _Keys = dict[int, float]
type _Unit = dict[str, Any]  # In PROJJSON.


def _parse_keys(directory: bytes, doubles: bytes) -> _Keys:
    keys = {}
    for start in range(8, len(directory) - 7, 8):
        key, location, _, value = struct.unpack_from("<4H", directory, start)
        if not location:
            keys[key] = value
        elif location == _DOUBLE_RECORD and 8 * value + 8 <= len(doubles):
            keys[key] = struct.unpack_from("<d", doubles, 8 * value)[0]
    return keys


def parse_crs(text: str) -> pyproj.CRS | None:
    """Parses a CRS.

    Args:
        text: WKT or an EPSG code.

    Returns:
        The CRS, or None if `text` is invalid.
    """
    import pyproj

    with contextlib.suppress(pyproj.exceptions.CRSError):
        return pyproj.CRS(text)
    return None


def _lookup_crs(keys: _Keys, key: int) -> pyproj.CRS | None:
    code = keys.get(key, 0)
    return parse_crs(f"EPSG:{code}") if 0 < code < _USER_DEFINED else None


def _lookup_unit(keys: _Keys, key: int) -> _Unit | None:
    import pyproj

    units = pyproj.database.get_units_map("EPSG", "linear").values()
    matches = [(unit.name, unit.conv_factor) for unit in units if unit.code == str(keys.get(key))]
    if keys.get(key, _USER_DEFINED) == _USER_DEFINED and key == _LINEAR_UNIT_KEY:
        matches = [("user-defined", keys.get(_LINEAR_UNIT_SIZE_KEY, 0.0))]
    for name, metres in matches:
        if 0 < metres < float("inf"):
            return {"type": "LinearUnit", "name": name, "conversion_factor": metres}
    return None


def _replace_unit(crs: pyproj.CRS, unit: _Unit | None) -> pyproj.CRS:
    """A unit key overrides the unit of an EPSG code: UTM or NAVD88 are often used in feet."""
    import pyproj

    metres = crs.axis_info[0].unit_conversion_factor
    if unit is None or abs(unit["conversion_factor"] / metres - 1) < 1e-9:
        return crs
    definition = crs.to_json_dict()
    definition.pop("id", None)
    for axis in definition["coordinate_system"]["axis"]:
        axis["unit"] = unit
    return pyproj.CRS.from_json_dict(definition)


def _build_horizontal_crs(keys: _Keys) -> pyproj.CRS | None:
    """Returns the CRS of an EPSG code in the keys, or None."""
    crs = _lookup_crs(keys, _PROJECTED_CRS_KEY)
    has_projection = _PROJECTED_CRS_KEY in keys or _LINEAR_UNIT_KEY in keys
    if keys.get(_MODEL_TYPE_KEY, _PROJECTED_MODEL if has_projection else 0) != _PROJECTED_MODEL:
        crs = crs or _lookup_crs(keys, _GEODETIC_CRS_KEY)
    if crs and crs.is_projected and not crs.is_compound:
        return _replace_unit(crs, _lookup_unit(keys, _LINEAR_UNIT_KEY))
    return crs


def _build_placeholder_crs(keys: _Keys) -> pyproj.CRS | None:
    """For user-defined keys, returns a CRS that has the right units."""
    import pyproj

    if keys.get(_MODEL_TYPE_KEY) == _GEOGRAPHIC_MODEL:
        return pyproj.crs.GeographicCRS(name="unknown")
    unit = _lookup_unit(keys, _LINEAR_UNIT_KEY)
    return _replace_unit(pyproj.CRS(_LOCAL_WKT), unit) if unit else None


def _add_vertical_crs(crs: pyproj.CRS, keys: _Keys) -> pyproj.CRS:
    import pyproj

    unit = _lookup_unit(keys, _VERTICAL_UNIT_KEY)
    vertical_crs = _lookup_crs(keys, _VERTICAL_CRS_KEY)
    # GeoTIFF 1.0 has codes of datums and ellipsoids in this key.
    if not vertical_crs or vertical_crs.type_name != "Vertical CRS":
        vertical_crs = pyproj.CRS(_VERTICAL_WKT) if unit else None
    if not vertical_crs or len(crs.axis_info) != 2:
        return crs
    components = [crs, _replace_unit(vertical_crs, unit)]
    name = " + ".join(component.name for component in components)
    return pyproj.CRS(pyproj.crs.CompoundCRS(name, components))


def read_crs(path: Path) -> pyproj.CRS | None:
    """Reads the CRS from the header's records.

    Args:
        path: a LAS or LAZ file.

    Returns:
        The CRS, which is compound if the file has a vertical CRS or unit. GeoTIFF keys with a
        user-defined projection give an engineering CRS in their unit. None if no record is valid.

    Raises:
        ValueError: the header is invalid.
    """
    with path.open("rb") as file:
        layout = las_layout.read_layout(file)
        wkt, directory, doubles = (
            next(iter(layout.read_payloads(file, (_USER_ID, record_id))), b"")
            for record_id in (_WKT_RECORD, _KEY_RECORD, _DOUBLE_RECORD)
        )
    if not wkt and not directory:
        return None
    keys = _parse_keys(directory, doubles)
    wkt_crs = parse_crs(wkt.partition(b"\0")[0].decode(errors="replace"))
    crs = wkt_crs if layout.header[6] & _WKT_BIT else None
    crs = crs or _build_horizontal_crs(keys) or wkt_crs or _build_placeholder_crs(keys)
    return _add_vertical_crs(crs, keys) if crs else None


def read_units(path: Path) -> tuple[float, float] | None:
    """Reads the length units from the CRS.

    Args:
        path: a LAS or LAZ file.

    Returns:
        Metres per horizontal and per vertical unit; without a vertical CRS they are equal.
        None if the file has no CRS or a geographic one.

    Raises:
        ValueError: the header is invalid.
    """
    crs = read_crs(path)
    if not crs or crs.is_geographic or len(crs.axis_info) < 2:
        return None
    return crs.axis_info[0].unit_conversion_factor, crs.axis_info[-1].unit_conversion_factor
