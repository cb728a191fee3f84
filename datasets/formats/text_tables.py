"""Reads tables of numbers from text files, with any separator, title, header and comments."""

import contextlib
import io
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TextIO

import numpy as np

from datasets.formats import text_headers, text_layout
from datasets.formats.text_layout import has_data, split_cells
from ops.errors import InputError

_SAMPLE_ROW_COUNT = 100
_MAX_SAMPLE_CHARACTERS = 1 << 22
# Text is parsed in batches that fit into the CPU's cache, and returned in larger blocks.
_BATCH_CHARACTER_COUNT = 1 << 18
_BATCH_ROW_COUNT = 4000
_BLOCK_ROW_COUNT = 250_000
_MIN_ARROW_FILE_SIZE = 16 << 20
_PADDING_SAMPLE_LENGTH = 1000
_PADDING = re.compile(r"^ | \s", re.MULTILINE)
_SINGLE_LINE_QUOTES = re.compile(r'[^"]*+(?:"[^"\r\n]*+"[^"]*+)*+')
_LINE_END = re.compile(r"\r\n|\r|\n")


def _parse_count_line(line: str) -> int | None:
    """Returns the point count if `line` holds nothing else, as in PTS."""
    text = line.strip(" \r\n")
    return int(text) if text.isdecimal() and len(text) < 20 else None


def _find_declared_count(path: Path, preamble: Sequence[str]) -> int | None:
    """Returns the last count in `preamble`. Below a title it may be a year, except in PTS."""
    declared_count = None
    for line in filter(has_data, preamble):
        if (count := _parse_count_line(line)) is not None:
            declared_count = count
        elif path.suffix.lower() != ".pts":
            break
    return declared_count


def _count_lines(rows: Iterable[str]) -> int:
    return len(_LINE_END.findall("".join(rows)))


def _split_rows(text: str | list[str]) -> list[str]:
    if isinstance(text, list):
        return text
    lines = text.splitlines(keepends=True)  # Fast, but it also splits at control characters.
    return lines if len(lines) == text.count("\n") else io.StringIO(text, newline="").readlines()


def _remove_padding(data: bytes) -> bytes:
    """Leaves one space between cells, and none at either end of a line."""
    codes = np.frombuffer(data, np.uint8)
    keep_mask = codes != ord(" ")
    keep_mask[1:] |= codes[:-1] > ord(" ")
    codes = codes[keep_mask]
    trailing_mask = (codes[:-1] == ord(" ")) & (codes[1:] < ord(" "))
    return (codes[np.append(~trailing_mask, True)] if trailing_mask.any() else codes).tobytes()


def _parse_with_arrow(text: str, layout: text_layout.Layout) -> np.ndarray | None:
    """Faster than NumPy, but returns None unless `text` is only complete rows."""
    # Arrow would misread a comment, or a tab between cells, as part of a text cell.
    markers = ["#", "//"] * (not layout.numeric_mask[0]) + ["\t"] * (not layout.separator)
    if any(marker in text for marker in markers):
        return None

    import pyarrow
    from pyarrow import csv

    names = [str(index) for index in range(len(layout.numeric_mask))]
    try:
        data = text.encode()
        is_aligned = not layout.separator and _PADDING.search(text, 0, _PADDING_SAMPLE_LENGTH)
        table = csv.read_csv(
            pyarrow.py_buffer(_remove_padding(data) if is_aligned else data),
            csv.ReadOptions(use_threads=False, column_names=names),
            csv.ParseOptions(delimiter=layout.separator or " ", ignore_empty_lines=False),
            csv.ConvertOptions(
                column_types=dict.fromkeys(names, pyarrow.float64()),
                include_columns=list(itertools.compress(names, layout.numeric_mask)),
                null_values=[],
                decimal_point="," if layout.has_decimal_comma else ".",
            ),
        )
    except ValueError:
        return None
    return np.stack([column.to_numpy() for column in table.columns]).T


class Table:
    """A UTF-8 or UTF-16 table, read in blocks. Blank rows, comments and text columns are skipped.

    Args:
        path: the file.
        min_column_count: how many numbers make a row of data.
        repair_line: applied to lines that cannot be parsed, for a dataset with known defects.

    Attributes:
        layout: the separator and the column types.
        preamble: the lines above the first row of data, with their line ends.
        header: the line of `preamble` that names the columns, or None.
        ambiguity: why the header cannot be trusted, or None.
        declared_count: the number in a count line of `preamble`, or None.

    Raises:
        InputError: the file has no rows of numbers.
    """

    def __init__(
        self, path: Path, min_column_count: int = 3, repair_line: Callable[[str], str] = str
    ) -> None:
        self.path = path
        self._repair_line = repair_line
        lines = self._read_sample()
        sample = [repair_line(line) or "\n" for line in lines]
        layout = text_layout.infer_layout(sample, min_column_count)
        if layout is None:
            raise InputError(
                f"{path} has no rows of {min_column_count} or more numbers. "
                "Save it as UTF-8 text with one point per row."
            )
        self.layout = layout
        start = next(
            (index for index, line in enumerate(sample) if text_layout.is_first_row(line, layout)),
            0,
        )
        self.preamble = lines[:start]
        self.header: text_headers.Header | None = None
        self.ambiguity: str | None = None
        self.declared_count: int | None = None
        if min_column_count > 1:
            self.declared_count = _find_declared_count(path, self.preamble)
            self._find_header(lines[start], sample[start:])

    def _open_file(self) -> TextIO:
        encoding = text_layout.detect_encoding(self.path)
        return self.path.open(encoding=encoding, errors="surrogateescape", newline="")

    def _read_sample(self) -> list[str]:
        with self._open_file() as file:
            # A bounded read, since a file of another format may have no line breaks.
            lines = iter(lambda: file.readline(_MAX_SAMPLE_CHARACTERS), "")
            sample = []
            row_count = character_count = 0
            for line in text_layout.join_quoted_lines(lines):
                sample.append(line)
                row_count += has_data(line)
                character_count += len(line)
                if row_count >= _SAMPLE_ROW_COUNT or character_count >= _MAX_SAMPLE_CHARACTERS:
                    break
        return sample

    def _find_header(self, first_line: str, sample: Sequence[str]) -> None:
        separator, numeric_mask, _ = self.layout
        rows = [split_cells(line, separator) for line in filter(has_data, sample)]
        rows = [cells for cells in rows if len(cells) == len(numeric_mask)]
        if not rows:
            return
        try:
            self.header = text_headers.find_header(self.preamble, rows, self.layout)
            is_candidate = self.header is None and self.declared_count is None
            is_candidate = is_candidate and rows[0] == split_cells(first_line, separator)
            if is_candidate and text_headers.is_numeric_header(rows, self.layout):
                self.header = text_headers.Header(len(self.preamble), rows[0], separator)
                self.preamble.append(first_line)
        except text_headers.AmbiguousHeaderError as error:
            self.ambiguity = str(error)

    def _iter_batches(self) -> Iterator[str | list[str]]:
        """Yields whole rows: as one string, or as a list if a text cell may span lines."""
        with self._open_file() as file:
            for _ in range(_count_lines(self.preamble)):
                file.readline()
            while text := file.read(_BATCH_CHARACTER_COUNT) + file.readline():
                if (
                    all(self.layout.numeric_mask)
                    or '"' not in text
                    or _SINGLE_LINE_QUOTES.fullmatch(text)
                ):
                    yield text
                else:
                    rows = text_layout.join_quoted_lines(itertools.chain(_split_rows(text), file))
                    yield from map(list, itertools.batched(rows, _BATCH_ROW_COUNT, strict=False))

    def iter_line_batches(self) -> Iterator[list[str]]:
        """Reads the text below `preamble`.

        Returns:
            An iterator over batches of rows, with their line ends.
        """
        return map(_split_rows, self._iter_batches())

    def is_point_row(self, line: str) -> bool:
        """Tests whether a line is a point.

        Args:
            line: below `preamble`.

        Returns:
            False for a blank line, a comment or a later scan's count line.
        """
        return has_data(line) and (self.declared_count is None or _parse_count_line(line) is None)

    def _parse_regular_rows(self, lines: Sequence[str]) -> np.ndarray:
        """Parses rows with NumPy, or raises ValueError unless each is complete and valid."""
        separator, numeric_mask, has_decimal_comma = self.layout
        rows: Iterable[str] = lines
        if has_decimal_comma and separator != ",":
            rows = (line.replace(",", ".") for line in lines)
        # Unlike `usecols`, a dtype with a field for each column checks the length of the rows.
        dtype = np.dtype([("", float if is_numeric else "U1") for is_numeric in numeric_mask])
        values = np.loadtxt(
            rows,
            float if all(numeric_mask) else dtype,
            delimiter=separator,
            quotechar='"',
            comments=None,
            ndmin=2,
        )
        if not all(numeric_mask):
            names = itertools.compress(dtype.names or (), numeric_mask)
            values = np.hstack([values[name] for name in names])
        if values.shape != (len(lines), sum(numeric_mask)):
            raise ValueError("the rows have another length")
        return values

    def _parse_cell(self, cell: str) -> float:
        if not cell or text_layout.MISSING_VALUE.fullmatch(cell):
            return np.nan
        if "_" in cell:  # Python would read it as a digit separator.
            raise ValueError(cell)
        cell = cell.replace("\u2212", "-")
        return float(cell.replace(",", ".") if self.layout.has_decimal_comma else cell)

    def _parse_irregular_row(self, line: str, required_indices: Sequence[int]) -> list[float]:
        """Parses a row with missing values, or with a trailing description of any length."""
        separator, numeric_mask, _ = self.layout
        cells = split_cells(line, separator)
        end = len(numeric_mask) - numeric_mask[::-1].index(True)
        if any(cells[len(numeric_mask) :]):
            has_description = not separator and end < len(numeric_mask)
            if not has_description or text_layout.is_number(cells[end]):
                raise ValueError("the row is too long")
        numbers = list(itertools.compress(cells, numeric_mask))
        if len(cells) < end or len({bool(numbers[index]) for index in required_indices}) > 1:
            raise ValueError("a cell is missing")
        return list(map(self._parse_cell, numbers))

    def _parse_batch(
        self, lines: list[str], line_number: int, required_indices: Sequence[int]
    ) -> np.ndarray:
        """Skips what is not data, and names the first line that still cannot be parsed."""
        # After a first cell of text, a comment could pass for a row.
        if all(map(has_data, lines[:1] if self.layout.numeric_mask[0] else lines)):
            with contextlib.suppress(ValueError):
                return self._parse_regular_rows(lines)
        indices = [index for index, line in enumerate(lines) if self.is_point_row(line)]
        rows = [self._repair_line(lines[index]).rstrip("\r\n\0\x1a") for index in indices]
        values = np.empty((len(rows), sum(self.layout.numeric_mask)))
        if rows:
            with contextlib.suppress(ValueError):
                return self._parse_regular_rows(rows)
        for row_index, (index, row) in enumerate(zip(indices, rows, strict=True)):
            try:
                values[row_index] = self._parse_irregular_row(row, required_indices)
            except ValueError as error:
                raise InputError(
                    f"{self.path}, line {line_number + _count_lines(lines[:index])}: expected "
                    f"{values.shape[1]} numbers as in the other rows, got {row.strip()[:60]!r}. "
                    "Fix or remove that line."
                ) from error
        return values

    def _require_declared_rows(self, missing_count: int) -> None:
        if missing_count > 0:
            raise InputError(
                f"{self.path} is truncated: a count line declares more points than follow it. "
                "Copy or export it again, or correct that line."
            )

    def _track_count_lines(self, lines: list[str], missing_count: int) -> int:
        """Returns how many rows of the current scan are still to come after `lines`."""
        for line in filter(has_data, lines):
            if (count := _parse_count_line(line)) is None:
                missing_count -= 1
            else:
                self._require_declared_rows(missing_count)
                missing_count = count
        return missing_count

    def iter_blocks(self, coordinate_indices: Sequence[int] = (0, 1, 2)) -> Iterator[np.ndarray]:
        """Parses the numeric columns.

        Args:
            coordinate_indices: the numeric columns that must be empty together or not at all.

        Yields:
            float64 `[rows, numeric columns]`, with NaN for an empty cell or NA.

        Raises:
            InputError: a line is invalid, or there are fewer rows than a count line declares.
        """
        numeric_mask = self.layout.numeric_mask
        required_indices = [index for index in coordinate_indices if index < sum(numeric_mask)]
        line_number = _count_lines(self.preamble) + 1
        missing_count = self.declared_count or 0
        file_size = self.path.stat().st_size
        if 2 * missing_count > file_size:  # There is no need to parse the rows.
            self._require_declared_rows(missing_count)
        batches: list[np.ndarray] = []
        for batch in self._iter_batches():
            # Importing Arrow takes longer than parsing a small file.
            is_large = isinstance(batch, str) and file_size >= _MIN_ARROW_FILE_SIZE
            values = _parse_with_arrow(str(batch), self.layout) if is_large else None
            if values is None:
                lines = _split_rows(batch)
                values = self._parse_batch(lines, line_number, required_indices)
                line_number += len(lines) if isinstance(batch, str) else _count_lines(lines)
            else:
                line_number += len(values)
                lines = []
            if self.declared_count is not None and len(lines) > len(values):
                missing_count = self._track_count_lines(lines, missing_count)
            else:
                missing_count -= len(values)
            batches.append(values)
            if sum(map(len, batches)) >= _BLOCK_ROW_COUNT:
                yield np.concatenate(batches)
                batches = []
        self._require_declared_rows(missing_count)
        if any(map(len, batches)):
            yield np.concatenate(batches)

    @property
    def values(self) -> np.ndarray:
        """All rows of the numeric columns, as float64."""
        return np.concatenate(list(self.iter_blocks()))
