"""NumPy's .npy files, and arrays in memory."""

from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from numpy.lib import recfunctions

from datasets.formats.cloud import (
    Attributes,
    Cloud,
    Columns,
    build_cloud,
    rename_new_fields,
    require_capacity,
    require_field_length,
)
from datasets.formats.columns import build_clouds, find_axis_columns
from ops.errors import InputError

# An array with at most this many rows and at least this many columns has one point per column.
_MAX_FIELD_COUNT = 10
_MIN_TRANSPOSED_POINT_COUNT = 100


def _is_transposed(array: np.ndarray, columns: Columns) -> bool:
    row_count, column_count = array.shape
    if columns:
        return len(columns) == row_count != column_count and column_count > _MAX_FIELD_COUNT
    return 3 <= row_count <= _MAX_FIELD_COUNT and column_count >= _MIN_TRANSPOSED_POINT_COUNT


def _convert_records(records: np.ndarray, columns: Columns, source: Path | str) -> Cloud:
    dtype = records.dtype
    names = [name for name in dtype.names or () if dtype[name].kind in "fiub"]
    axes = find_axis_columns(names)
    if None not in axes:
        axis_names = dict(zip(axes, "xyz", strict=True))
        return build_cloud(
            (axis_names.get(index, name), records[name].astype(dtype[name].newbyteorder("=")))
            for index, name in enumerate(names)
        )
    if len(names) < 3:
        raise InputError(f"{source} has the fields {dtype.names}. Expected x, y and z among them.")
    values = recfunctions.structured_to_unstructured(records[names])
    return next(build_clouds(source, [values], columns or names))


def convert_array(array: np.ndarray, columns: Columns, source: Path | str) -> Cloud:
    """Converts a plain or a structured array to a cloud.

    Args:
        array: numbers `[N, C]` with C >= 3, their transpose if it is unambiguous, or `[N]`
            records.
        columns: the C names, or empty to infer them. Records with x, y and z keep their names.
        source: the file or array, for error messages.

    Returns:
        The cloud.

    Raises:
        InputError: the array has another shape or type, or its columns are ambiguous.
    """
    if array.dtype.names and array.size:
        return _convert_records(array.reshape(-1), columns, source)
    if array.ndim != 2 or array.shape[1] < 3 or not len(array) or array.dtype.kind not in "fiu":
        raise InputError(
            f"{source} holds {array.dtype} {list(array.shape)}. Expected numbers [N, 3 or more] "
            "with N >= 1, or a structured array with the fields x, y and z."
        )
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    rows = array.T if _is_transposed(array, columns) else array
    return next(build_clouds(source, [rows], columns))


def load_array(path: Path) -> np.ndarray:
    """Maps an array file into memory, without reading its values.

    Args:
        path: a .npy file.

    Returns:
        The array. Changes to it do not reach the file.
    """
    with path.open("rb") as file:  # NumPy would report any other file as a pickle.
        major_version, _ = np.lib.format.read_magic(file)
        header_size = int.from_bytes(file.read(2 if major_version == 1 else 4), "little")
    require_capacity(path, header_size, f"header of {header_size} bytes")
    # Memory mapping checks the declared size against the file before anything is read.
    return np.asarray(np.load(path, "c", allow_pickle=False))


def read_chunks(path: Path, columns: Columns) -> Iterator[Cloud]:
    """Reads a whole file.

    Args:
        path: the file.
        columns: as in `convert_array`.

    Yields:
        One cloud.
    """
    yield convert_array(load_array(path), columns, path)


def write_points(path: Path, points: np.ndarray) -> None:
    """Writes an array.

    Args:
        path: the file.
        points: of any shape and type.
    """
    with path.open("wb") as file:  # Given a name, NumPy would append .npy to .NPY.
        # Given the file object, it would not report a full disk at the last bytes.
        np.save(SimpleNamespace(write=file.write), points)


def append_fields(source: Path, target: Path, fields: Attributes, columns: Columns) -> None:
    """Copies an array with additional columns, or additional fields if it is structured.

    Args:
        source: a .npy file.
        target: the copy. It keeps a float dtype that represents the new values exactly.
        fields: `[N]` values by name.
        columns: the names with which `source` was read.

    Raises:
        ValueError: the point count of `source` is not N.
    """
    array = load_array(source)
    if names := array.dtype.names:
        require_field_length(fields, array.size)
        fields = rename_new_fields(names, fields)
        dtypes = [(name, array.dtype[name]) for name in names]
        dtypes += [(name, values.dtype) for name, values in fields.items()]
        records = recfunctions.require_fields(array, dtypes)
        for name, values in fields.items():
            records[name] = values.reshape(array.shape)
        return write_points(target, records)
    is_transposed = _is_transposed(array, columns)
    rows = array.T if is_transposed else array
    require_field_length(fields, len(rows))
    dtype = np.result_type(array.dtype, np.float32)
    if not all(np.array_equal(values.astype(dtype), values) for values in fields.values()):
        dtype = np.dtype(np.float64)
    rows = np.hstack([rows, *(values[:, None] for values in fields.values())], dtype=dtype)
    write_points(target, rows.T if is_transposed else rows)
