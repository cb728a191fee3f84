"""Finds the header of a text table among the lines above its data."""

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from datasets.formats.cloud import COLOUR, NORMAL, normalise_field_name
from datasets.formats.columns import METRES_PER_UNIT, find_axis_columns
from datasets.formats.text_layout import SEPARATORS, Layout, is_comment, is_number, split_cells

_BRACKETS = re.compile(r"\s*[(\[]([^()\[\]]*)[)\]]")
_AXIS_WITH_UNIT = re.compile(rf"\b([xyz]) (?:in )?({'|'.join(METRES_PER_UNIT)})\b")
_LEADING_MARKS = re.compile(r"^[#/%\s]*([a-z ]+:\s+)?")  # As in "# columns: x y z".
# The default names of pandas, R, MATLAB and spreadsheets.
_DEFAULT_NAME = re.compile(r"((v|x|var|col|column|field|unnamed:)[ _]?)?\d+|")
_PARAVIEW_NAMES = {
    f"{array_name}{separator}{index}": name
    for array_name, names in {
        "rgb": COLOUR,
        "rgba": COLOUR,
        "colors": COLOUR,
        "normals": NORMAL,
    }.items()
    for separator in ":_"
    for index, name in enumerate(names)
}
_SINGLE_WORD_NAMES = {*"xyz", *COLOUR, *NORMAL, "intensity", "label", "confidence"}
_FIELD_WORDS = {*_SINGLE_WORD_NAMES, "id", "index", "time", "timestamp", "class", "lat", "latitude"}
_MAX_HEADER_LENGTH = 100_000


class Header(NamedTuple):
    """The line that names the columns.

    Attributes:
        line_index: among the lines above the data.
        names: one per column, in lower case and without units; "" for an unnamed column.
        separator: between the names, or None for whitespace.
        missing_count: how many trailing columns the line does not name.
    """

    line_index: int
    names: list[str]
    separator: str | None
    missing_count: int = 0

    @property
    def has_index_column(self) -> bool:
        """Whether the first column is the unnamed index that pandas and R write."""
        return self.names[0] in ("", "unnamed: 0")

    @property
    def has_default_names(self) -> bool:
        """Whether the leading names only number the columns, as 0, 1, 2 or V1, V2, V3 do."""
        return all(map(_DEFAULT_NAME.fullmatch, self.names[:3])) and not _has_axes(self.names)

    @property
    def explicit_names(self) -> list[str]:
        """`names`, with "" in place of each default name."""
        return ["" if _DEFAULT_NAME.fullmatch(name) else name for name in self.names]


class AmbiguousHeaderError(ValueError):
    """The lines above the data can be read in more than one way."""


def _split_names(line: str, separator: str | None) -> list[str]:
    line = _BRACKETS.sub("", re.sub(r"\[(\d)\]", r":\1", line.lower()))
    if len(_AXIS_WITH_UNIT.findall(line)) == 3:  # In "x y z m", m is a column.
        line = _AXIS_WITH_UNIT.sub(r"\1_\2", line)
    names = split_cells(_LEADING_MARKS.sub("", line) if line[:1] != "\t" else line, separator)
    return [_PARAVIEW_NAMES.get(name, name) for name in names]


def _has_axes(names: Sequence[str]) -> bool:
    return None not in find_axis_columns(names)


def _merge_words(words: list[str]) -> list[str]:
    """Joins adjacent unknown words, as in "Point ID X Y Z"."""
    axes = find_axis_columns(words)
    groups = itertools.groupby(
        enumerate(words),
        lambda item: (
            item[0]
            if item[0] in axes
            or normalise_field_name(item[1]).removeprefix("predicted_") in _SINGLE_WORD_NAMES
            else None
        ),
    )
    return ["_".join(word for _, word in group) for _, group in groups]


def _is_id_column(rows: Sequence[list[str]], index: int) -> bool:
    cells = [cells[index] for cells in rows]
    return not any(is_number(cell) and re.search("[.,]", cell) for cell in cells)


def _has_row_names(rows: Sequence[list[str]], layout: Layout) -> bool:
    """R writes a row name before each row, without a name for that column."""
    first_cells = [cells[0] for cells in rows]
    if len(set(first_cells)) < len(rows) or not _is_id_column(rows, 0):
        return False
    is_counter = first_cells == [str(index + 1) for index in range(len(rows))]
    return not layout.numeric_mask[0] or is_counter or not _is_id_column(rows, 1)


def _align_names(
    index: int, names: list[str], separator: str | None, rows: Sequence[list[str]], layout: Layout
) -> Header | None:
    """Fits the names of a line to the columns, or returns None."""
    column_count = len(layout.numeric_mask)
    while len(names) > column_count and not names[-1]:
        names = names[:-1]
    if len(names) > column_count and separator is None and _has_axes(names):
        names = _merge_words(names)
        leading_count = min(axis or 0 for axis in find_axis_columns(names))
        if len(names) != column_count:
            return None
        if not all(_is_id_column(rows, column) for column in range(leading_count)):
            return None
    missing_count = column_count - len(names)
    if missing_count == 1 and any(cells[-1] for cells in rows) and _has_row_names(rows, layout):
        return Header(index, ["", *names], separator)
    if missing_count < 0:
        return None
    return Header(index, names + [""] * missing_count, separator, missing_count)


def _is_prose(names: Sequence[str]) -> bool:
    words = [normalise_field_name(name) for name in names]
    long_word_count = sum(word.isalpha() and len(word) > 1 for word in words)
    return 2 * long_word_count >= len(words) and not _FIELD_WORDS.intersection(words)


def find_header(lines: Sequence[str], rows: Sequence[list[str]], layout: Layout) -> Header | None:
    """Finds the last line that names the coordinates, or else one that names every column.

    Args:
        lines: the lines above the data.
        rows: the cells of the first complete rows.
        layout: of the table.

    Returns:
        The header, or None if the lines are only titles and comments.

    Raises:
        AmbiguousHeaderError: a line names the coordinates, but does not fit the columns.
    """
    candidates = [item for item in enumerate(lines) if len(item[1]) <= _MAX_HEADER_LENGTH][::-1]
    unaligned_line = None
    for index, line in candidates:
        for separator in dict.fromkeys((layout.separator, *SEPARATORS)):
            names = _split_names(line, separator)
            if not _has_axes(names):
                continue
            header = _align_names(index, names, separator, rows, layout)
            if header and _has_axes(list(itertools.compress(header.names, layout.numeric_mask))):
                return header
            is_standard_order = find_axis_columns(names) == [0, 1, 2] and layout.numeric_mask[0]
            # A title can mention x, y and z, which matters only if there are other columns.
            is_title = not separator and sum(layout.numeric_mask) == 3 and _is_prose(names[:2])
            is_title = is_title or is_comment(line)
            if separator == layout.separator and not (is_title or is_standard_order):
                unaligned_line = line
    if unaligned_line:
        raise AmbiguousHeaderError(
            f"its header {unaligned_line.strip()[:60]!r} does not fit its "
            f"{len(layout.numeric_mask)} columns"
        )
    for index, line in candidates:
        names = _split_names(line, layout.separator)
        header = _align_names(index, names, layout.separator, rows, layout)
        if is_comment(line) or not header or sum(map(bool, names)) < sum(layout.numeric_mask) - 1:
            continue
        is_complete = not any(layout.numeric_mask[len(header.names) - header.missing_count :])
        if is_complete and len(names) > 1 and (layout.separator or not _is_prose(names)):
            return header
    return None


def is_numeric_header(rows: Sequence[list[str]], layout: Layout) -> bool:
    """Tests whether the first row numbers the columns, as pandas does by default.

    Args:
        rows: the cells of the first complete rows.
        layout: of the table.

    Returns:
        Whether the first row is a header.

    Raises:
        AmbiguousHeaderError: it can be a header or a point.
    """
    first_row, *other_rows = rows
    has_index = not first_row[0]
    names = first_row[has_index:]
    if len(names) > 3 and names[:3] == ["0", "1", "2"] and not is_number(names[-1]):
        return layout.numeric_mask[-1]  # Named columns were appended, such as labels.
    if not other_rows or names[:1] not in (["0"], ["1"]):
        return False
    if names != [str(int(names[0]) + index) for index in range(len(names))]:
        return False
    if has_index and all(cells[0] for cells in other_rows):
        return True
    columns = list(zip(*other_rows, strict=True))[has_index:][:3]
    # pandas prints every float with a decimal mark, so no row of such a column reads 0, 1 or 2.
    if names[0] == "0" and any(all(re.search("[.,]", c) for c in cells if c) for cells in columns):
        return True
    try:
        points = np.array([[cell.replace(",", ".") for cell in cells] for cells in columns], float)
    except ValueError:
        return False
    distance = np.abs(points.T - np.array(names[:3], float)).max(axis=1).min()
    is_outlier = len(other_rows) > 2 and distance > 10 * np.ptp(points, axis=1).max()
    if is_outlier or (names[0] == "0" and layout.separator):
        raise AmbiguousHeaderError(
            f"its first row {','.join(names)[:60]} can be a header or a point"
        )
    return False


def find_unit_row(lines: Sequence[str], header: Header) -> int | None:
    """Finds a complete row directly below the header.

    Args:
        lines: the lines above the data.
        header: among `lines`.

    Returns:
        The row's index in `lines`, or None.
    """
    for index, line in enumerate(lines[header.line_index + 1 :][:1], header.line_index + 1):
        cells = split_cells(line, header.separator)
        if len(cells) == len(header.names) - header.missing_count and any(cells[1:]):
            return index
    return None


def find_axis_units(lines: Sequence[str], header: Header) -> list[float | None]:
    """Finds the coordinates' units in `x_mm`, `X (mm)` or a row of units.

    Args:
        lines: the lines above the data.
        header: among `lines`.

    Returns:
        Metres per unit of x, y and z, with None where no known unit is stated.
    """
    units: list[float | None] = []
    unit_row = find_unit_row(lines, header)
    for column in find_axis_columns(header.names):
        if column is None:
            units.append(None)
            continue
        name = header.names[column]
        pattern = rf"(?<!\w){re.escape(name)}{_BRACKETS.pattern}"
        words = (
            re.findall(pattern, lines[header.line_index].lower()) + re.split(r"[\W_]+", name)[1:]
        )
        if unit_row is not None:
            words.append(split_cells(lines[unit_row].lower(), header.separator)[column])
        factors = (METRES_PER_UNIT.get(word.strip("#/()[] ")) for word in words)
        units.append(next(filter(None, factors), None))
    return units
