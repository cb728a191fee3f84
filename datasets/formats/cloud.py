"""The in-memory representation shared by all file formats."""

import collections
import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Literal, NamedTuple

import numpy as np

CHUNK_POINT_COUNT = 1_000_000  # For the formats that are read in chunks.
COLOUR = ("red", "green", "blue")
NORMAL = ("nx", "ny", "nz")

Columns = Sequence[str]  # User-supplied column names; "_" skips a column.
Attributes = Mapping[str, np.ndarray]

_SYNONYMS = {
    **dict.fromkeys(("r", "rf", "diffuse_red"), "red"),
    **dict.fromkeys(("g", "gf", "diffuse_green"), "green"),
    **dict.fromkeys(("b", "bf", "diffuse_blue"), "blue"),
    **dict.fromkeys(("i", "reflectance", "reflectivity", "remission"), "intensity"),
    **{f"normal{separator}{axis}": f"n{axis}" for axis in "xyz" for separator in ("_", "")},
}


class Cloud(NamedTuple):
    """A point cloud or a triangle mesh.

    Attributes:
        points: `[N, 3]` coordinates in the file's order and precision, including any NaN rows.
        faces: `[F, 3]` vertex indices of a mesh, or None.
        attributes: `[N]` values on the file's scale, keyed by `assign_attribute_names`.
    """

    points: np.ndarray
    faces: np.ndarray | None = None
    attributes: Attributes = MappingProxyType({})


def normalise_field_name(name: str) -> str:
    """Maps a field name to its canonical form.

    Args:
        name: a field name as a file or a user spells it.

    Returns:
        The name in lower case, without CloudCompare's `scalar_` prefix, and with synonyms of
        colour, intensity and normal fields replaced.
    """
    name = _convert_to_snake_case(name).removeprefix("scalar_")
    return _SYNONYMS.get(name, name)


def _convert_to_snake_case(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def assign_attribute_names(field_names: Iterable[str]) -> list[str]:
    """Normalises the field names of one file, so that no two fields share a name.

    Args:
        field_names: as the file spells them.

    Returns:
        One distinct name per field. A field that has a canonical name keeps it, and a synonym
        then stays as it is: `reflectivity` is `intensity` only in a file without `intensity`.
        Repeated names get the suffixes `_2`, `_3`...
    """
    spellings = [_convert_to_snake_case(name) for name in field_names]
    literal_names = set(spellings)
    names: dict[str, None] = {}
    repeat_counts = collections.Counter[str]()
    for spelling in spellings:
        name = normalise_field_name(spelling)
        if name in names or name in literal_names:
            name = spelling
        while name in names or (repeat_counts[spelling] and name in literal_names):
            repeat_counts[spelling] += 1
            name = f"{spelling}_{repeat_counts[spelling] + 1}"
        names[name] = None
    return list(names)


def build_cloud(fields: Iterable[tuple[str, np.ndarray]], dtype: type | None = None) -> Cloud:
    """Builds a cloud from named fields.

    Args:
        fields: pairs of a name as the file spells it and `[N]` values, including x, y and z.
        dtype: of the points. By default, that of the coordinate fields.

    Returns:
        The cloud, with every other field as an attribute.

    Raises:
        ValueError: a coordinate field is missing.
    """
    fields = list(fields)
    names = assign_attribute_names(name for name, _ in fields)
    attributes = {name: values for name, (_, values) in zip(names, fields, strict=True)}
    if missing_axes := [axis for axis in "xyz" if axis not in attributes]:
        raise ValueError(f"it has no field {missing_axes[0]}")
    points = np.stack([attributes.pop(axis) for axis in "xyz"], axis=1, dtype=dtype)
    return Cloud(points, None, attributes)


def rename_new_fields(existing_names: Iterable[str], fields: Attributes) -> dict[str, np.ndarray]:
    """Renames fields so that they replace no existing field.

    Args:
        existing_names: the field names already in the file.
        fields: the fields to append.

    Returns:
        `fields` under the first unused name of `label`, `predicted_label`, `predicted_label_2`...
    """
    used_names = set(map(normalise_field_name, existing_names))

    def choose_name(name: str) -> str:
        indexed_names = (f"predicted_{name}_{index}" for index in itertools.count(2))
        candidates = itertools.chain((name, f"predicted_{name}"), indexed_names)
        return next(candidate for candidate in candidates if candidate not in used_names)

    return {choose_name(name): values for name, values in fields.items()}


def pack_records(
    fields: Attributes, byte_order: Literal["<", ">"] = "<", prefix: np.ndarray | None = None
) -> np.ndarray:
    """Interleaves fields into records without padding.

    Args:
        fields: `[N]` arrays.
        byte_order: of every numeric field in the result.
        prefix: uint8 `[N, size]`, existing records to which the fields are appended.

    Returns:
        A structured array `[N]`.
    """
    if prefix is not None:
        fields = {"existing bytes": prefix.view(f"V{prefix.shape[1]}")[:, 0], **fields}
    dtype = [(name, values.dtype.newbyteorder(byte_order)) for name, values in fields.items()]
    return np.asarray(np.rec.fromarrays(list(fields.values()), dtype=dtype))


def require_count(actual_count: int, declared_count: int, item_name: str = "points") -> None:
    """Checks that a file holds as many items as its header declares.

    Args:
        actual_count: the number of items in the file.
        declared_count: the number in the header.
        item_name: the items' name in the message.

    Raises:
        ValueError: `actual_count` is smaller.
    """
    if actual_count < declared_count:
        raise ValueError(
            f"it is truncated after {max(actual_count, 0)} of {declared_count} {item_name}"
        )


def require_capacity(path: Path, min_size: int, contents: str) -> None:
    """Refuses an impossible header before any data is read.

    Args:
        path: the file.
        min_size: a lower bound on the bytes that the declared data takes.
        contents: the declared data in the message, such as "12 points".

    Raises:
        ValueError: the file is smaller than `min_size`.
    """
    if (size := path.stat().st_size) < min_size:
        raise ValueError(f"it is truncated: its {size} bytes cannot hold the declared {contents}")


def require_field_length(fields: Attributes, point_count: int) -> None:
    """Checks that new fields have one value per point.

    Args:
        fields: the fields to append.
        point_count: the number of points in the file.

    Raises:
        ValueError: a field's shape is not `[point_count]`.
    """
    for name, values in fields.items():
        if values.shape != (point_count,):
            raise ValueError(f"{name} has shape {list(values.shape)} for {point_count} points")
