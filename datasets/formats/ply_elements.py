"""Decodes the records of a PLY element, from text or binary data."""

import contextlib
import itertools
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from datasets.formats import ascii_rows
from datasets.formats.cloud import require_count
from datasets.formats.ply_header import Element

_STRUCT_CODES = {"i8": "q", "u8": "Q"}  # NumPy's codes for these depend on the platform.


class Records(NamedTuple):
    """The decoded records of an element.

    Attributes:
        columns: per property, `[N]` for a scalar. For a list, `[N, length]` if all lengths are
            equal, and otherwise N sequences.
        start: the offset of the first record in binary data.
        sizes: the bytes per record in binary data: one number if they are equal, else `[N]`.
    """

    columns: list[Any]
    start: int = 0
    sizes: int | np.ndarray = 0


def _require_records(actual_count: int, element: Element) -> None:
    require_count(actual_count, element.record_count, f"{element.name} records")


def _convert_to_columns(element: Element, rows: list[list[Any]], is_ascii: bool) -> list[Any]:
    columns: list[Any] = [[row[index] for row in rows] for index in range(len(element.properties))]
    for index, declaration in enumerate(element.properties):
        if declaration.length_dtype is None:
            columns[index] = np.array(columns[index], float if is_ascii else declaration.dtype)
    return columns


def _unpack_values(data: np.ndarray, offset: int, dtype: np.dtype, count: int) -> tuple[Any, ...]:
    byte_order = ">" if dtype.str[0] == ">" else "<"
    code = _STRUCT_CODES.get(dtype.str[1:], dtype.char)
    return struct.unpack_from(f"{byte_order}{count}{code}", data.data, offset)


def _iter_binary_rows(
    data: np.ndarray, offset: int, element: Element
) -> Iterator[tuple[list[Any], int]]:
    """Yields the values of each record and the offset after it."""
    for index in range(element.record_count):
        row: list[Any] = []
        try:
            for _, dtype, length_dtype, _ in element.properties:
                length = 1
                if length_dtype is not None:
                    length = int(_unpack_values(data, offset, length_dtype, 1)[0])
                    offset += length_dtype.itemsize
                values = _unpack_values(data, offset, dtype, length)
                row.append(values[0] if length_dtype is None else values)
                offset += length * dtype.itemsize
        except struct.error:
            _require_records(index, element)
        yield row, offset


def _view_uniform_records(data: np.ndarray, start: int, element: Element) -> Records | None:
    """Returns views of the records if every list is as long as in the first record."""
    first_row, end = next(_iter_binary_rows(data, start, element))
    size = end - start
    if size * element.record_count > len(data) - start:
        return None
    records = data[start : start + size * element.record_count].reshape(-1, size)
    columns = []
    offset = 0
    for (_, dtype, length_dtype, _), first_value in zip(element.properties, first_row, strict=True):
        length = 1
        if length_dtype is not None:
            length = len(first_value)
            lengths = records[:, offset : offset + length_dtype.itemsize].view(length_dtype)
            if (lengths != length).any():
                return None
            offset += length_dtype.itemsize
        values = records[:, offset : offset + length * dtype.itemsize].view(dtype)
        columns.append(values[:, 0] if length_dtype is None else values)
        offset += length * dtype.itemsize
    return Records(columns, start, size)


def decode_binary(data: np.ndarray, start: int, element: Element) -> tuple[Records, int]:
    """Decodes an element from binary data.

    Args:
        data: uint8, everything after the header.
        start: the element's offset in `data`.
        element: with at least one record and one property.

    Returns:
        The records, and the offset after them.

    Raises:
        ValueError: `data` is truncated.
    """
    _require_records((len(data) - start) // element.min_record_size, element)
    if records := _view_uniform_records(data, start, element):
        return records, start + int(records.sizes) * element.record_count
    rows, ends = zip(*_iter_binary_rows(data, start, element), strict=True)
    columns = _convert_to_columns(element, list(rows), is_ascii=False)
    return Records(columns, start, np.diff(ends, prepend=start)), ends[-1]


def _split_ascii_row(values: list[float], element: Element) -> list[Any]:
    row: list[Any] = []
    offset = 0
    for declaration in element.properties:
        require_count(len(values), offset + 1, f"values of a {element.name}")
        if declaration.length_dtype is None:
            row.append(values[offset])
        else:
            length = max(int(values[offset]), 0)
            require_count(len(values), offset + 1 + length, f"values of a {element.name}")
            row.append(values[offset + 1 : offset + 1 + length])
            offset += length
        offset += 1
    # Undeclared face colours are harmless, but labels could not be appended to such a vertex.
    if offset < len(values) and element.name == "vertex":
        raise ValueError(f"a vertex has {len(values)} values, not {offset}")
    return row


def _slice_uniform_rows(values: np.ndarray, element: Element) -> list[np.ndarray] | None:
    """Returns views of the columns if every list is as long as in the first row."""
    columns = []
    offset = 0
    for first_value in _split_ascii_row(values[0].tolist(), element):
        if isinstance(first_value, list):
            if (values[:, offset] != len(first_value)).any():
                return None
            columns.append(values[:, offset + 1 : offset + 1 + len(first_value)])
            offset += len(first_value)
        else:
            columns.append(values[:, offset])
        offset += 1
    return columns


def decode_ascii(lines: Iterator[str], element: Element) -> Records:
    """Decodes an element from text, as float64 so that no digit is lost.

    Args:
        lines: the nonblank lines from the element's first record. One per record is consumed.
        element: with at least one record and one property.

    Returns:
        The records.

    Raises:
        ValueError: a line is invalid, or there are too few.
    """
    record_lines = itertools.islice(lines, element.record_count)
    if all(declaration.length_dtype is None for declaration in element.properties):
        values = ascii_rows.parse_rows(record_lines)
        _require_records(len(values), element)
        return Records(_slice_uniform_rows(values, element) or [])
    list_lines = list(record_lines)
    _require_records(len(list_lines), element)
    with contextlib.suppress(ValueError):  # The rows differ in length.
        if columns := _slice_uniform_rows(ascii_rows.parse_rows(list_lines), element):
            return Records(columns)
    rows = [_split_ascii_row(list(map(float, line.split())), element) for line in list_lines]
    return Records(_convert_to_columns(element, rows, is_ascii=True))
