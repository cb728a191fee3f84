"""Parses and formats the header of a PCD file, with the defaults that PCL applies."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

PADDING_NAME = "_"
_ENCODINGS = ("ascii", "binary", "binary_compressed")
_TYPE_CODES = ("i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8")
_IDENTITY_VIEWPOINT = "0 0 0 1 0 0 0"
_MAX_HEADER_SIZE = 1 << 20
_MAX_VALUE_COUNT = 100_000  # Per point. PCL's largest descriptor has 1,980.


class Field(NamedTuple):
    """A field of each point.

    Attributes:
        name: as stored.
        dtype: of one value.
        value_count: the field's COUNT.
    """

    name: str
    dtype: np.dtype
    value_count: int = 1

    @property
    def size(self) -> int:
        """The number of bytes per point."""
        return self.dtype.itemsize * self.value_count


class Header(NamedTuple):
    """A parsed header.

    Attributes:
        fields: in file order, including padding.
        width: the points per row.
        height: the number of rows, which is above 1 for an organised cloud.
        encoding: ascii, binary or binary_compressed.
        viewpoint: the sensor's pose, as stored.
        size: the file offset of the data.
    """

    fields: list[Field]
    width: int
    height: int = 1
    encoding: str = "binary"
    viewpoint: str = _IDENTITY_VIEWPOINT
    size: int = 0

    @property
    def point_count(self) -> int:
        """The number of points."""
        return self.width * self.height

    def to_bytes(self) -> bytes:
        """Serialises the header.

        Returns:
            The lines of version 0.7, from VERSION to DATA.
        """
        entries: dict[str, list] = {
            "VERSION": [0.7],
            "FIELDS": [field.name for field in self.fields],
            "SIZE": [field.dtype.itemsize for field in self.fields],
            "TYPE": [field.dtype.kind.upper() for field in self.fields],
            "COUNT": [field.value_count for field in self.fields],
            "WIDTH": [self.width],
            "HEIGHT": [self.height],
            "VIEWPOINT": [self.viewpoint],
            "POINTS": [self.point_count],
            "DATA": [self.encoding],
        }
        lines = (" ".join(map(str, [key, *values])) for key, values in entries.items())
        return "".join(line + "\n" for line in lines).encode(errors="surrogateescape")


def _parse_fields(entries: dict[str, list[str]]) -> list[Field]:
    if not (names := entries.get("FIELDS") or entries.get("COLUMNS")):
        raise ValueError("it has no FIELDS line")
    defaults = {"TYPE": "F", "SIZE": "4", "COUNT": "1"}
    declarations = [entries.get(key) or [default] * len(names) for key, default in defaults.items()]
    for key, values in zip(defaults, declarations, strict=True):
        if len(values) != len(names):
            raise ValueError(f"its {key} line has {len(values)} values for {len(names)} fields")
    fields = []
    for name, type_name, size, count in zip(names, *declarations, strict=True):
        code = type_name.lower() + size
        if code not in _TYPE_CODES or not count.isdecimal():
            raise ValueError(f"its field {name} has TYPE {type_name}, SIZE {size}, COUNT {count}")
        if int(count):
            fields.append(Field(name, np.dtype("<" + code), int(count)))
    value_count = sum(field.value_count for field in fields)
    if not 0 < value_count <= _MAX_VALUE_COUNT:
        raise ValueError(f"its COUNT line declares {value_count} values per point")
    return fields


def _parse_shape(entries: dict[str, list[str]]) -> tuple[int, int]:
    """Returns the width and the height. Version 0.5 may have only POINTS."""
    width, height, point_count = (
        int((entries.get(key) or ["0"])[0]) for key in ("WIDTH", "HEIGHT", "POINTS")
    )
    height = height or 1
    width = width or point_count // height
    if min(width, height) < 0 or ("POINTS" in entries and width * height != point_count):
        raise ValueError(f"it declares WIDTH {width}, HEIGHT {height} and POINTS {point_count}")
    return width, height


def read_header(path: Path) -> Header:
    """Reads and validates a header of version 0.5 to 0.7.

    Args:
        path: a PCD file.

    Returns:
        The header.

    Raises:
        ValueError: the header is invalid.
    """
    with path.open("rb") as file:
        content = file.read(_MAX_HEADER_SIZE)
    entries: dict[str, list[str]] = {}
    size = 0
    for line in content.splitlines(keepends=True):
        size += len(line)
        key, *values = line.decode("utf-8-sig", "surrogateescape").split() or [""]
        entries[key.upper()] = values
        if "DATA" in entries:
            break
    encoding = (entries.get("DATA") or [""])[0].lower()
    if encoding not in _ENCODINGS:
        raise ValueError(f"it has no DATA line with one of {', '.join(_ENCODINGS)}")
    viewpoint = " ".join(entries.get("VIEWPOINT", ())) or _IDENTITY_VIEWPOINT
    return Header(_parse_fields(entries), *_parse_shape(entries), encoding, viewpoint, size)
