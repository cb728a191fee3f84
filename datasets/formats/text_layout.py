"""Infers the separator and the column types of a text table from its first lines."""

import codecs
import collections
import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

# None is any whitespace. The comma is last, since it may be a decimal mark.
SEPARATORS = (";", "\t", "|", None, ",")
_BLANK_CHARACTERS = ' \t\r\n,;|"\x00\x1a\xa0'
MICROSOFT_NAN = re.compile(r"-?nan\(\w+\)|-?1[.,]#(ind|qnan)0*", re.IGNORECASE)
# R and spreadsheets write these for NaN.
MISSING_VALUE = re.compile(f"na|#?n/a|null|none|{MICROSOFT_NAN.pattern}", re.IGNORECASE)

# Grouped digits match too, so that such a column is refused instead of skipped as text.
_NUMBER = re.compile(
    r"[-+\u2212]?(((\d+([.,'\u2019\s]\d{3})*)?[.,]?\d+\.?)(e[-+]?\d+)?|nan|inf(inity)?)",
    re.IGNORECASE,
)
_MAX_NUMBER_LENGTH = 100
_GROUPED_INTEGER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_ERROR_CELL = re.compile(r"#(N/A|[A-Z/0]+[!?])")  # From a spreadsheet, such as #DIV/0!.
_COMMENT = re.compile(rf"\s*(?!{_ERROR_CELL.pattern})(//|#)")
_WORD = re.compile(r'"[^"]*"|\S+')
_OPEN_QUOTE = re.compile(r'(^|[,;\t|]) *"([^"]|"")*+\Z')
_MAX_LINES_PER_ROW = 200


class Layout(NamedTuple):
    """The structure of a table's rows.

    Attributes:
        separator: between cells, or None for any whitespace.
        numeric_mask: for each column, whether it holds numbers.
        has_decimal_comma: whether the decimal mark is a comma.
    """

    separator: str | None
    numeric_mask: tuple[bool, ...]
    has_decimal_comma: bool


def detect_encoding(path: Path) -> str:
    """Detects a text file's encoding by its byte order mark.

    Args:
        path: the file.

    Returns:
        The name of a codec that reads and writes the mark, or "utf-8" if the file has none.
    """
    with path.open("rb") as file:
        prefix = file.read(len(codecs.BOM_UTF8))
    if prefix.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    return "utf-8-sig" if prefix == codecs.BOM_UTF8 else "utf-8"


def is_number(cell: str) -> bool:
    """Tests for a number.

    Args:
        cell: without quotes and padding.

    Returns:
        Whether it is a number in any locale's notation.
    """
    return len(cell) <= _MAX_NUMBER_LENGTH and bool(_NUMBER.fullmatch(cell))


def _is_missing(cell: str) -> bool:
    return not cell or bool(MISSING_VALUE.fullmatch(cell))


def is_comment(line: str) -> bool:
    """Tests for a comment.

    Args:
        line: of a table.

    Returns:
        Whether it starts with # or //, and not with a spreadsheet error such as #N/A.
    """
    return bool(_COMMENT.match(line))


def has_data(line: str) -> bool:
    """Tests whether a line can be a row.

    Args:
        line: a nonempty line of a table.

    Returns:
        Whether it is neither blank nor a comment.
    """
    return line[0].isdigit() or (bool(line.strip(_BLANK_CHARACTERS)) and not is_comment(line))


def split_cells(line: str, separator: str | None) -> list[str]:
    """Splits a row into cells.

    Args:
        line: the row.
        separator: between cells, or None for any whitespace.

    Returns:
        The cells, without quotes and padding.
    """
    if separator is None:
        return [word.strip('"') for word in _WORD.findall(line)] if '"' in line else line.split()
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:  # An oversized cell or a stray line break, so the separator is another.
        return [line]
    return [cell.strip() for cell in cells]


def join_quoted_lines(lines: Iterable[str]) -> Iterator[str]:
    """Joins lines into rows. A row continues while a quoted cell is open.

    Args:
        lines: with their line ends.

    Yields:
        The rows, with their line ends.
    """
    pending_lines: list[str] = []
    for line in lines:
        has_odd_quote = '"' in line and line.count('"') % 2
        if pending_lines:
            pending_lines.append(line)
            if has_odd_quote or len(pending_lines) > _MAX_LINES_PER_ROW:
                yield from ["".join(pending_lines)] if has_odd_quote else pending_lines
                pending_lines = []
        elif has_odd_quote and _OPEN_QUOTE.search(line) and not is_comment(line):
            pending_lines = [line]
        else:
            yield line
    yield from pending_lines


def _find_row_shape(line: str, min_column_count: int) -> tuple[str | None, int] | None:
    """Returns the separator that gives enough numbers, and the cell count."""
    numeric_fractions = {}
    for separator in SEPARATORS:
        cells = split_cells(line, separator)
        number_count = sum(map(is_number, cells))
        if number_count >= min_column_count and (len(cells) > 1 or not separator):
            if separator not in (None, ","):
                return separator, len(cells)
            # Either may occur in a cell of text, next to numbers.
            numeric_fractions[separator, len(cells)] = number_count / len(cells)
    return max(numeric_fractions, key=numeric_fractions.__getitem__, default=None)


def _classify_columns(rows: Sequence[list[str]]) -> tuple[bool, ...]:
    columns = [
        [cell for cell in cells if not _is_missing(cell)] for cells in zip(*rows, strict=True)
    ]
    numbers = [list(filter(is_number, cells)) for cells in columns]
    fractional_count = sum(any(re.search("[.,]", cell) for cell in cells) for cells in numbers)
    numeric_mask = []
    for index, (cells, numeric_cells) in enumerate(zip(columns, numbers, strict=True)):
        word_count = sum(cell[0].isalpha() and not is_number(cell) for cell in cells)
        # Point names and codes mix integers and words, as in 101, 102, CP1.
        is_code = fractional_count >= 3 and all(map(str.isdigit, numeric_cells))
        is_code = is_code and word_count >= (2 if index else 1)
        numeric_mask.append(bool(cells) and 2 * len(numeric_cells) >= len(cells) and not is_code)
    return tuple(numeric_mask)


def _has_decimal_comma(numbers: list[str]) -> bool:
    comma_numbers, point_numbers = ([n for n in numbers if mark in n] for mark in ",.")
    # Beside the other mark, 1,234 or 1.234 may have grouped digits, which are refused.
    is_ambiguous = point_numbers and any(
        all(map(_GROUPED_INTEGER.fullmatch, group)) for group in (comma_numbers, point_numbers)
    )
    return bool(comma_numbers) and not is_ambiguous


def infer_layout(lines: Sequence[str], min_column_count: int) -> Layout | None:
    """Infers the most common layout.

    Args:
        lines: the first rows of the file, including any title and header.
        min_column_count: how many numbers make a row of data.

    Returns:
        The layout, or None if no line has enough numbers.
    """
    shapes = {line: _find_row_shape(line, min_column_count) for line in lines if has_data(line)}
    # Among equally common shapes the last wins, since titles come first.
    counts = collections.Counter(filter(None, map(shapes.get, reversed(lines))))
    if not counts:
        return None
    separator, cell_count = counts.most_common(1)[0][0]
    if separator == "\t" and (None, cell_count) in counts:
        separator = None
    rows = [split_cells(line, separator) for line in lines if shapes.get(line)]
    rows = [cells for cells in rows if len(cells) == cell_count]
    numeric_mask = _classify_columns(rows)
    if sum(numeric_mask) < min_column_count:
        numeric_mask = tuple(map(is_number, rows[-1]))
    numbers = [
        cell
        for cells in rows
        for cell, is_numeric in zip(cells, numeric_mask, strict=True)
        if is_numeric and is_number(cell)
    ]
    return Layout(separator, numeric_mask, _has_decimal_comma(numbers))


def is_first_row(line: str, layout: Layout) -> bool:
    """Tests whether a line starts the data.

    Args:
        line: a line that follows only titles, comments and headers.
        layout: of the table.

    Returns:
        True for a row, and for a damaged row too, so that it is reported instead of being taken
        for a title.
    """
    all_cells = split_cells(line, layout.separator)
    cells = list(filter(None, all_cells))
    if not cells or is_comment(line):
        return False
    numeric_mask = layout.numeric_mask
    has_all_cells = len(all_cells) == len(numeric_mask)
    if has_all_cells and cells == ["0"]:  # The index of a row of NaN, from pandas.
        return True
    starts_with_point = len(cells) > 3 and all(map(is_number, cells[:3]))
    if starts_with_point and (
        has_all_cells or not numeric_mask[-1] or any("." in cell for cell in cells[:3])
    ):
        return True
    number_count = sum(
        is_number(cell) or _is_missing(cell) or bool(_ERROR_CELL.fullmatch(cell)) for cell in cells
    )
    extra_word_count = len(cells) - number_count - numeric_mask.count(False)
    has_numeric_start = not numeric_mask[0] or bool(re.match(r"[-+.,\d]|nan?\b", cells[0], re.I))
    return (
        number_count >= min(2, sum(numeric_mask))
        and extra_word_count <= 1
        and (has_numeric_start or (has_all_cells and number_count >= sum(numeric_mask) - 1))
    )
