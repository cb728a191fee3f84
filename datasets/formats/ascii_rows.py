"""Parses and extends the whitespace-separated rows of ASCII PLY and PCD files."""

import contextlib
import io
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TextIO

import numpy as np

from datasets.formats.cloud import Attributes
from datasets.formats.text_layout import MICROSOFT_NAN, is_comment

_BLOCK_ROW_COUNT = 100_000
_MAX_DECIMAL_COUNT = 12


@contextlib.contextmanager
def open_body(path: Path, offset: int) -> Iterator[TextIO]:
    """Opens the text after a header.

    Args:
        path: the file.
        offset: the header's size in bytes.

    Yields:
        The file as Latin-1 text, which preserves every byte and line end.
    """
    with path.open("rb") as file:
        file.seek(offset)
        with io.TextIOWrapper(file, "latin-1", newline="") as text_file:
            yield text_file


def iter_rows(lines: Iterable[str]) -> Iterator[str]:
    """Skips blank lines and comments, and repairs the notation of some writers.

    Args:
        lines: of text.

    Yields:
        The rows, with `nan` for Microsoft's spellings of it, and spaces for commas in a row that
        has no other separator.
    """
    for line in lines:
        if "#" in line or "(" in line:
            line = "" if is_comment(line) else MICROSOFT_NAN.sub("nan", line)
        if "," in line and len(line.split()) == 1:
            line = line.replace(",", " ")
        if line.strip().strip("\0\x1a"):
            yield line


def parse_rows(lines: Iterable[str]) -> np.ndarray:
    """Parses rows of numbers.

    Args:
        lines: rows of equal length, none of them blank.

    Returns:
        float64 `[rows, columns]`, or `[0, 0]` without rows.

    Raises:
        ValueError: a value is not a number, or the rows differ in length.
    """
    lines = iter(lines)
    if (first_line := next(lines, None)) is None:
        return np.empty((0, 0))
    try:
        rows = itertools.chain([first_line], lines)
        return np.loadtxt(rows, comments=None, ndmin=2)
    except ValueError as error:  # After a semicolon NumPy advises on its own arguments.
        raise ValueError(str(error).partition("; use")[0]) from error


def cast_integers(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Converts parsed values to their declared type if that is an integer type that holds them.

    Args:
        values: float64 of any shape.
        dtype: the declared type.

    Returns:
        The converted values, or else `values` itself.
    """
    if dtype.kind == "f":
        return values
    with np.errstate(invalid="ignore"):
        integers = values.astype(dtype.newbyteorder("="))
    return integers if np.array_equal(integers, values) else values


def _needs_float64(values: np.ndarray, dtype: np.dtype) -> bool:
    """Whether a value, converted to `dtype` and printed with as many decimals, would differ."""
    if dtype.kind != "f":
        return cast_integers(values, dtype) is values
    values = values[np.isfinite(values)]
    with np.errstate(over="ignore"):
        stored_values = values.astype(dtype).astype(np.float64)
    for decimal_count in range(_MAX_DECIMAL_COUNT + 1):
        errors = np.abs(stored_values.round(decimal_count) - values)
        inexact_mask = errors > 10.0**-_MAX_DECIMAL_COUNT + 1e-15 * np.abs(values)
        values, stored_values = values[inexact_mask], stored_values[inexact_mask]
    return len(values) > 0


def find_imprecise_fields(fields: Iterable[tuple[str, np.dtype, np.ndarray]]) -> set[str]:
    """Finds the fields whose text has more digits than their declared type holds.

    Args:
        fields: each field's name, its declared type, and its values parsed as float64.

    Returns:
        The lower-case names of those fields. Some readers expect one type for x, y and z, so
        either all of them are included or none.
    """
    names = {
        name.lower() for name, dtype, values in fields if _needs_float64(values.ravel(), dtype)
    }
    return names.union("xyz") if names.intersection("xyz") else names


def iter_cells(fields: Attributes, separator: str, decimal_mark: str = ".") -> Iterator[str]:
    """Formats fields as the text to append to each row.

    Args:
        fields: `[N]` values by name.
        separator: written before each value.
        decimal_mark: a point or a comma.

    Yields:
        N strings.
    """
    for start in range(0, max(map(len, fields.values())), _BLOCK_ROW_COUNT):
        columns = []
        for values in fields.values():
            # Labels and confidences repeat, so only the distinct values are formatted.
            unique_values, indices = np.unique(
                values[start : start + _BLOCK_ROW_COUNT], return_inverse=True
            )
            cells = [separator + str(value).replace(".", decimal_mark) for value in unique_values]
            columns.append(np.array(cells, object)[indices])
        yield from np.add.reduce(columns)


def append_cells(line: str, cells: str) -> str:
    """Appends cells to a row.

    Args:
        line: the row, with or without a line end.
        cells: text that starts with a separator.

    Returns:
        `line` with `cells` inserted before its line end.
    """
    row = line.rstrip("\r\n\0\x1a")
    return (row.rstrip() if cells.startswith(" ") else row) + cells + line[len(row) :]
