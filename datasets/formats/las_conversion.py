"""Writes a cloud from another format as LAS 1.4, with its attributes."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from datasets.formats import las
from datasets.formats.cloud import COLOUR, Cloud

if TYPE_CHECKING:
    import pyproj

_MAX_UINT16 = 65535


class _Range(NamedTuple):
    minimum: float = np.inf
    maximum: float = -np.inf
    is_integral: bool = True

    def add_values(self, values: np.ndarray) -> _Range:
        values = values[np.isfinite(values)].astype(np.float64)
        return _Range(
            values.min(initial=self.minimum),
            values.max(initial=self.maximum),
            self.is_integral and not (values % 1).any(),
        )

    def is_within(self, maximum: float) -> bool:
        return self.minimum >= 0 and self.maximum <= maximum


def _scale_to_uint16(values: np.ndarray, minimum: float, maximum: float) -> np.ndarray:
    fractions = (np.nan_to_num(values.astype(np.float64), nan=minimum) - minimum) / (
        maximum - minimum or 1
    )
    return np.rint(fractions.clip(0, 1) * _MAX_UINT16).astype(np.uint16)


def _choose_uint16_scales(ranges: dict[str, _Range]) -> dict[str, tuple[float, float]]:
    """Returns the values that map to 0 and to 65535, for intensity and each colour channel."""
    scales: dict[str, tuple[float, float]] = {}
    if intensity := ranges.get("intensity"):
        if intensity.is_integral and intensity.is_within(_MAX_UINT16):
            scales["intensity"] = (0, _MAX_UINT16)
        else:
            scales["intensity"] = (0, 1) if intensity.is_within(1) else intensity[:2]
    if ranges.keys() >= set(COLOUR):
        maximum = max(ranges[name].maximum for name in COLOUR)
        limit = next((limit for limit in (1, 255, _MAX_UINT16) if maximum <= limit), maximum)
        scales |= dict.fromkeys(COLOUR, (0, limit))
    return scales


def write_clouds(
    path: Path, read_chunks: Callable[[], Iterable[Cloud]], crs: pyproj.CRS | None
) -> None:
    """Writes a cloud in two passes over its chunks.

    LAS cannot store NaN coordinates, so such points are omitted. Intensity and colour are scaled
    to the standard 16-bit fields; a rescaled intensity is also kept as `original_intensity`.
    `scan_index` becomes the point source ID, and all other attributes become extra bytes.

    Args:
        path: the file, compressed if its suffix is .laz.
        read_chunks: returns a new iterator over the chunks at each call.
        crs: the coordinate system to record, or None.
    """
    import laspy

    ranges: dict[str, _Range] = {}
    dtypes = {}
    for cloud in read_chunks():
        valid_mask = np.isfinite(cloud.points).all(axis=1)
        dtypes = {name: values.dtype for name, values in cloud.attributes.items()}
        for name, values in (*zip("xyz", cloud.points.T, strict=True), *cloud.attributes.items()):
            ranges[name] = ranges.get(name, _Range()).add_values(values[valid_mask])
    scales = _choose_uint16_scales(ranges)
    extra_names = {name: name for name in dtypes if name not in (*scales, "scan_index")}
    if scales.get("intensity", (0, _MAX_UINT16)) != (0, _MAX_UINT16):
        extra_names["intensity"] = "original_intensity"

    header = laspy.LasHeader(version="1.4", point_format=7 if "red" in scales else 6)
    header.global_encoding.wkt = True  # Mandatory for these point formats.
    las.fit_quantisation(header, *np.transpose([ranges[axis][:2] for axis in "xyz"]))
    if crs:
        header.add_crs(crs)
    header.add_extra_dims([laspy.ExtraBytesParams(extra_names[n], dtypes[n]) for n in extra_names])
    for vlr in header.vlrs.get("ExtraBytesVlr"):
        for descriptor in vlr.extra_bytes_structs:
            descriptor.options = 0  # laspy would record a wrong minimum and maximum.
    with laspy.open(path, "w", header=header) as writer:
        for cloud in read_chunks():
            valid_mask = np.isfinite(cloud.points).all(axis=1)
            attributes = {name: values[valid_mask] for name, values in cloud.attributes.items()}
            records = laspy.ScaleAwarePointRecord.zeros(valid_mask.sum(), header=header)
            if not len(records):
                continue
            records.x, records.y, records.z = cloud.points[valid_mask].T
            records.return_number[:] = records.number_of_returns[:] = 1
            records.array["point_source_id"] = attributes.get("scan_index", 0)
            for name, (minimum, maximum) in scales.items():
                records.array[name] = _scale_to_uint16(attributes[name], minimum, maximum)
            for name, extra_name in extra_names.items():
                records.array[extra_name] = attributes[name]
            writer.write_points(records)
