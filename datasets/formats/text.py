"""Points as rows of text: .xyz, .pts, .asc, .csv, .tsv and .txt."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from datasets.formats import ascii_rows, text_headers
from datasets.formats.cloud import (
    COLOUR,
    NORMAL,
    Attributes,
    Cloud,
    Columns,
    rename_new_fields,
    require_count,
    require_field_length,
)
from datasets.formats.columns import (
    COLUMNS_REMEDY,
    UNNAMED_PREFIX,
    build_clouds,
    classify_triple,
    find_axis_columns,
    find_uncorrelated_column,
    infer_column_names,
    is_colour,
)
from datasets.formats.text_layout import detect_encoding, split_cells
from datasets.formats.text_tables import Table
from ops.errors import InputError

_SEPARATORS = {".csv": ",", ".tsv": "\t"}


def _select_names(table: Table, columns: Columns) -> list[str]:
    """Returns the names of the numeric columns, or [] if they must be inferred."""
    numeric_mask = table.layout.numeric_mask
    names = list(columns)
    if not names and table.ambiguity:
        raise InputError(
            f"{table.path} is ambiguous: {table.ambiguity}. Give it a header with one word per "
            f"column. Or: {COLUMNS_REMEDY}"
        )
    if not names and table.header and not table.header.has_default_names:
        names = list(table.header.names)
        names[0] = "id" if table.header.has_index_column else names[0]
    # The user may name every column, or only the numeric ones.
    if len(names) == len(numeric_mask):
        return list(itertools.compress(names, numeric_mask))
    return names


def _name_pts_columns(path: Path, values: np.ndarray) -> list[str]:
    """Leica's PTS has x y z, then intensity, then colour. Other tools reuse the suffix."""
    column_count = values.shape[1]
    if column_count == 4:
        return [*"xyz", "intensity"]
    if (
        column_count < 7
        or not is_colour(values[:, 4:7])
        or (is_colour(values[:, 3]) and find_uncorrelated_column(values[:, 3:7]) == 3)
        or (column_count == 9 and classify_triple(values[:, 6:]) == NORMAL)
    ):
        return infer_column_names(path, values)
    names = [*"xyz", "intensity", *COLOUR]
    names += NORMAL if classify_triple(values[:, 7:]) == NORMAL else ()
    return names + [""] * (column_count - len(names))


def read_chunks(path: Path, columns: Columns) -> Iterator[Cloud]:
    """Reads a table in chunks.

    Args:
        path: the file.
        columns: the names of all columns, or of the numeric ones. They override the header.

    Yields:
        float64 points, with the other numeric columns as attributes.

    Raises:
        InputError: a row is invalid, or the columns are ambiguous.
    """
    table = Table(path)
    if any(line.lower().startswith("ncols") for line in table.preamble):
        raise InputError(f"{path} is an Esri raster, not a point cloud. Export it as XYZ.")
    names = _select_names(table, columns)
    header = table.header
    numeric_mask = table.layout.numeric_mask
    has_index = bool(header and header.has_index_column and numeric_mask[0])
    axes = [index for index in find_axis_columns(names) if index is not None]
    blocks = table.iter_blocks(axes or range(has_index, has_index + 3))
    if (values := next(blocks, None)) is None:
        return
    if not names and header:
        require_count(values.shape[1] - has_index, 3, "coordinate columns")
        inferred_names = ["id"] * has_index + infer_column_names(path, values[:, has_index:])
        pairs = zip(
            inferred_names, itertools.compress(header.explicit_names, numeric_mask), strict=True
        )
        names = [inferred_name or explicit_name for inferred_name, explicit_name in pairs]
    elif not names and path.suffix.lower() == ".pts":
        names = _name_pts_columns(path, values)
    yield from build_clouds(path, itertools.chain([values], blocks), names)


def read_units(path: Path) -> tuple[float, float] | None:
    """Reads the length units from the header.

    Args:
        path: a text file.

    Returns:
        Metres per horizontal and per vertical unit, or None unless the header states both.
    """
    table = Table(path)
    if not table.header:
        return None
    x_unit, y_unit, z_unit = text_headers.find_axis_units(table.preamble, table.header)
    return (x_unit, z_unit) if x_unit and z_unit and x_unit == y_unit else None


def write_points(path: Path, points: np.ndarray) -> None:
    """Writes points with all their digits, below a count line for .pts.

    Args:
        path: the file.
        points: `[N, 3]`.
    """
    suffix = path.suffix.lower()
    count_line = str(len(points)) if suffix == ".pts" else ""
    np.savetxt(path, points, "%s", _SEPARATORS.get(suffix, " "), header=count_line, comments="")


def _fit_cell_count(line: str, separator: str, expected_count: int) -> str:
    """Adds or removes trailing empty cells, so that appended cells are in their columns."""
    row = line.rstrip("\r\n\0\x1a")
    excess_count = len(split_cells(row, separator)) - expected_count
    fitted_row = row + separator * -excess_count
    for _ in range(excess_count):
        fitted_row = fitted_row.rpartition(separator)[0]
    return fitted_row + line[len(row) :]


def _extend_preamble(table: Table, fields: Attributes) -> list[str]:
    lines = list(table.preamble)
    if not (header := table.header):
        return lines
    column_count = len(header.names)
    names = list(rename_new_fields(header.names, fields))
    names = [
        f"{UNNAMED_PREFIX}{index + 1}" if not header.separator else ""
        for index in range(column_count - header.missing_count, column_count)
    ] + names
    separator = header.separator or " "
    line = lines[header.line_index]
    if header.separator and len(split_cells(line, separator)) > column_count:
        line = _fit_cell_count(line, separator, column_count)
    lines[header.line_index] = ascii_rows.append_cells(line, separator + separator.join(names))
    if (index := text_headers.find_unit_row(lines, header)) is not None:
        cells = (separator if header.separator else " -") * len(names)
        lines[index] = ascii_rows.append_cells(lines[index], cells)
    return lines


def append_fields(source: Path, target: Path, fields: Attributes, columns: Columns) -> None:
    """Copies a table with additional columns, in its own separator and decimal mark.

    The cells are appended to the file's own lines, so none of its digits or text changes.

    Args:
        source: a text file.
        target: the copy.
        fields: `[N]` values by name.
        columns: unused.

    Raises:
        ValueError: the row count of `source` is not N.
    """
    table = Table(source)
    separator, numeric_mask, has_decimal_comma = table.layout
    decimal_mark = "," if has_decimal_comma and separator != "," else "."
    cells = ascii_rows.iter_cells(fields, separator or " ", decimal_mark)
    encoding = detect_encoding(source)
    row_count = 0
    with target.open("w", encoding=encoding, errors="surrogateescape", newline="") as output:
        output.writelines(_extend_preamble(table, fields))
        for lines in table.iter_line_batches():
            for index, line in enumerate(lines):
                if table.is_point_row(line):
                    if separator and (
                        line.count(separator) + 1 != len(numeric_mask) or '"' in line
                    ):
                        line = _fit_cell_count(line, separator, len(numeric_mask))
                    lines[index] = ascii_rows.append_cells(line, next(cells, ""))
                    row_count += 1
            output.write("".join(lines))
    require_field_length(fields, row_count)
