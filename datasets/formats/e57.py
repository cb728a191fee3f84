"""E57 (ASTM E2807), read with the libE57Format bindings of pye57.

`pye57.E57.read_scan` is not used: it reads a whole scan at once, drops invalid points, refuses
colour above 8 bits, and takes the components of a pose by position instead of by name.
"""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from datasets.formats import las_crs
from datasets.formats.cloud import COLOUR, NORMAL, Cloud, Columns, require_count

if TYPE_CHECKING:
    import pyproj

_CHUNK_POINT_COUNT = 500_000  # Every field is buffered as float64.
_CARTESIAN = ("cartesianX", "cartesianY", "cartesianZ")
_SPHERICAL = ("sphericalRange", "sphericalAzimuth", "sphericalElevation")
_COLOUR_FIELDS = ("colorRed", "colorGreen", "colorBlue")
_ATTRIBUTE_NAMES = {
    "intensity": "intensity",
    **dict(zip(_COLOUR_FIELDS, COLOUR, strict=True)),
    **dict(zip(("nor:normalX", "nor:normalY", "nor:normalZ"), NORMAL, strict=True)),
    "rowIndex": "row_index",
    "columnIndex": "column_index",
    "returnIndex": "return_index",
    "returnCount": "return_count",
    "timeStamp": "time_stamp",
}
_INVALID_FLAGS = {
    "intensity": "isIntensityInvalid",
    "timeStamp": "isTimeStampInvalid",
    **dict.fromkeys(_COLOUR_FIELDS, "isColorInvalid"),
}
_STATE_FIELDS = ("cartesianInvalidState", "sphericalInvalidState", *_INVALID_FLAGS.values())


@contextlib.contextmanager
def _open_image_file(path: Path) -> Iterator[Any]:
    from pye57 import libe57

    try:
        with contextlib.closing(libe57.ImageFile(str(path), "r")) as image_file:
            yield image_file
    except libe57.E57Exception as error:  # The lines after the first are debugging output.
        raise ValueError(str(error).strip().partition("\n")[0]) from error


def _read_number(node: Any, element_path: str, default: float) -> float:
    for name in element_path.split("/"):
        if not node.isDefined(name):
            return default
        node = node[name]
    return node.scaledValue() if hasattr(node, "scaledValue") else node.value()


def _list_fields(scan: Any) -> list[str]:
    import pye57

    supported_fields = {*_CARTESIAN, *_SPHERICAL, *_ATTRIBUTE_NAMES, *_STATE_FIELDS}
    return [name for name in pye57.ScanHeader(scan).point_fields if name in supported_fields]


def _read_pose(scan: Any) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rotation matrix and the translation from scan to file coordinates."""
    from scipy.spatial.transform import Rotation

    quaternion = [_read_number(scan, f"pose/rotation/{name}", 0) for name in "xyzw"]
    translation = [_read_number(scan, f"pose/translation/{name}", 0) for name in "xyz"]
    rotation = Rotation.from_quat(quaternion).as_matrix() if any(quaternion) else np.eye(3)
    return rotation, np.array(translation)


def _iter_field_chunks(image_file: Any, scan: Any) -> Iterator[dict[str, np.ndarray]]:
    from pye57 import libe57

    declared_count = scan["points"].childCount()
    capacity = min(declared_count, _CHUNK_POINT_COUNT)
    arrays = {name: np.empty(capacity) for name in _list_fields(scan)}
    buffers = libe57.VectorSourceDestBuffer()
    for name, array in arrays.items():
        buffers.append(libe57.SourceDestBuffer(image_file, name, array, capacity, True, True))
    point_count = 0
    with contextlib.closing(scan["points"].reader(buffers)) as reader:
        while chunk_size := reader.read():
            point_count += chunk_size
            yield {name: array[:chunk_size].copy() for name, array in arrays.items()}
    require_count(point_count, declared_count)


def _compute_local_points(fields: dict[str, np.ndarray]) -> np.ndarray:
    """Returns `[N, 3]` in the scanner's frame, with NaN rows for invalid points."""
    from pye57 import utils

    if fields.keys() >= set(_CARTESIAN):
        points = np.column_stack([fields[name] for name in _CARTESIAN])
        state = fields.get("cartesianInvalidState")
    elif fields.keys() >= set(_SPHERICAL):
        spherical = np.column_stack([fields[name] for name in _SPHERICAL])
        points = utils.convert_spherical_to_cartesian(spherical)
        state = fields.get("sphericalInvalidState")
    else:
        raise ValueError("a scan has neither Cartesian nor spherical coordinates")
    if state is not None:
        points[state != 0] = np.nan  # State 1 has a direction but no range.
    return points


def _read_colour_limit(scan: Any) -> float:
    return _read_number(scan, "colorLimits/colorRedMaximum", 0)


def read_chunks(path: Path, columns: Columns) -> Iterator[Cloud]:
    """Reads all scans in chunks, each transformed by its pose.

    Args:
        path: the file.
        columns: unused, since the file names its fields.

    Yields:
        float64 points in metres, with NaN rows for invalid points. The attributes are
        `scan_index` and the fields of any scan, with NaN where a value is absent or flagged as
        invalid. Colour is on the scale of the scan with the largest colour limit.

    Raises:
        ValueError: the file is invalid or truncated.
    """
    with _open_image_file(path) as image_file:
        root = image_file.root()
        scans = list(root["data3D"]) if root.isDefined("data3D") else []
        scan_sizes = [scan["points"].childCount() for scan in scans]
        if sum(scan_sizes) > 8 * path.stat().st_size:
            raise ValueError(f"it declares {sum(scan_sizes)} points, more than it has bits")
        present_fields = {name for scan in scans for name in _list_fields(scan)}
        colour_limit = max(map(_read_colour_limit, scans), default=0)
        for scan_index in np.flatnonzero(scan_sizes):
            scan = scans[scan_index]
            rotation, translation = _read_pose(scan)
            colour_scale = colour_limit / limit if (limit := _read_colour_limit(scan)) else 1
            for fields in _iter_field_chunks(image_file, scan):
                points = _compute_local_points(fields) @ rotation.T + translation
                attributes = {}
                for field, name in _ATTRIBUTE_NAMES.items():
                    if field in present_fields:
                        values = fields.get(field, np.full(len(points), np.nan))
                        if _INVALID_FLAGS.get(field) in fields:
                            values[fields[_INVALID_FLAGS[field]] != 0] = np.nan
                        attributes[name] = values * colour_scale if name in COLOUR else values
                if attributes.keys() >= set(NORMAL):
                    normals = rotation @ [attributes[name] for name in NORMAL]
                    attributes |= dict(zip(NORMAL, normals, strict=True))
                attributes["scan_index"] = np.full(len(points), scan_index, np.uint16)
                yield Cloud(points, None, attributes)


def read_crs(path: Path) -> pyproj.CRS | None:
    """Reads the CRS from `coordinateMetadata`.

    Args:
        path: an E57 file.

    Returns:
        The CRS, or None unless it is valid and its unit is the metre.
    """
    with _open_image_file(path) as image_file:
        root = image_file.root()
        text = root["coordinateMetadata"].value() if root.isDefined("coordinateMetadata") else ""
    crs = las_crs.parse_crs(text) if "[" in text or text.upper().startswith("EPSG:") else None
    return crs if crs and all(axis.unit_conversion_factor == 1 for axis in crs.axis_info) else None


def read_units(path: Path) -> tuple[float, float]:
    """See `datasets.reading.read_units`. The specification fixes both units at one metre."""
    return 1.0, 1.0
