"""The Point Cloud Library's PCD, versions 0.5 to 0.7.

pypcd4 refuses older headers and aligned text, misreads compressed arrays, rounds text to its
declared type and trusts the header's counts. So the parser is our own.
"""

import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from datasets.formats import ascii_rows
from datasets.formats.cloud import (
    COLOUR,
    Attributes,
    Cloud,
    Columns,
    build_cloud,
    rename_new_fields,
    require_capacity,
    require_count,
    require_field_length,
)
from datasets.formats.pcd_header import PADDING_NAME, Field, Header, read_header

_BLOCK_SIZES = struct.Struct("<II")  # Compressed and uncompressed.
_MAX_LZF_RATIO = 88  # A back reference of 3 bytes expands to at most 264.
_OPAQUE_ALPHA = 0xFF000000

type _Columns = list[tuple[Field, np.ndarray]]  # Each array is [N, field.value_count].


def _drop_padding(fields: list[Field]) -> list[Field]:
    return [field for field in fields if field.name != PADDING_NAME]


def _iter_ascii_lines(path: Path, header: Header) -> Iterator[str]:
    with ascii_rows.open_body(path, header.size) as file:
        yield from ascii_rows.iter_rows(file)


def _decode_ascii(path: Path, header: Header) -> _Columns:
    require_capacity(path, 6 * header.point_count, f"{header.point_count} points")
    values = ascii_rows.parse_rows(_iter_ascii_lines(path, header))
    require_count(len(values), header.point_count)
    for fields in (_drop_padding(header.fields), header.fields):  # Padding may have no values.
        ends = np.cumsum([0, *(field.value_count for field in fields)])
        if ends[-1] == values.shape[1]:
            return list(zip(fields, np.hsplit(values, ends[1:-1]), strict=True))
    raise ValueError(f"its rows have {values.shape[1]} values, not the declared {ends[-1]}")


def _decode_binary(path: Path, header: Header) -> _Columns:
    ends = np.cumsum([field.size for field in header.fields]).tolist()
    require_count((path.stat().st_size - header.size) // ends[-1], header.point_count)
    data = np.fromfile(path, np.uint8, header.point_count * ends[-1], offset=header.size)
    blocks = zip(header.fields, np.hsplit(data.reshape(-1, ends[-1]), ends[:-1]), strict=True)
    return [(field, block.view(field.dtype)) for field, block in blocks]


def _decode_compressed(path: Path, header: Header) -> _Columns:
    """The data holds each field for all points in turn, and PCL leaves out the padding."""
    import lzf

    data_start = header.size + _BLOCK_SIZES.size
    require_capacity(path, data_start, f"{header.point_count} points")
    compressed_size, size = np.fromfile(path, "<u4", 2, offset=header.size).tolist()
    require_capacity(path, data_start + compressed_size, f"{compressed_size} compressed bytes")
    for fields in (_drop_padding(header.fields), header.fields):
        block_sizes = [field.size * header.point_count for field in fields]
        if sum(block_sizes) == size <= _MAX_LZF_RATIO * compressed_size:
            compressed_data = np.fromfile(path, np.uint8, compressed_size, offset=data_start)
            data = bytearray(lzf.decompress(compressed_data.tobytes(), size) or b"")
            require_count(len(data), size, "uncompressed bytes")
            blocks = np.split(np.frombuffer(data, np.uint8), np.cumsum(block_sizes)[:-1])
            return [
                (field, block.view(field.dtype).reshape(-1, field.value_count))
                for field, block in zip(fields, blocks, strict=True)
            ]
    raise ValueError(f"its {compressed_size} compressed bytes are not {header.point_count} points")


def _decode_columns(path: Path, header: Header) -> _Columns:
    decoders = {"ascii": _decode_ascii, "binary": _decode_binary}
    return decoders.get(header.encoding, _decode_compressed)(path, header)


def _is_packed_colour(field: Field) -> bool:
    return field.name.lower() in ("rgb", "rgba") and field.size == field.dtype.itemsize == 4


def _unpack_colour(field: Field, values: np.ndarray, is_ascii: bool) -> np.ndarray:
    """Returns uint8 `[3, N]` from one word per point, whose bytes are blue, green, red, alpha."""
    if is_ascii:
        # Some writers declare a float but print the word as an integer, since it can be a NaN.
        is_integer = field.dtype.kind != "f" or (values >= _OPAQUE_ALPHA) & (values < 2**32)
        words = values.astype(np.int64).astype("<u4")
        values = np.where(is_integer, words, values.astype("<f4").view("<u4")).astype("<u4")
    return np.ascontiguousarray(values).view(np.uint8)[:, 2::-1].T


def read_chunks(path: Path, columns: Columns) -> Iterator[Cloud]:
    """Reads a whole file.

    Args:
        path: the file.
        columns: unused, since the file names its fields.

    Yields:
        One cloud, in float64 if the file is text, or nothing if it declares no points. Packed
        colour is unpacked, padding is dropped, and a field with COUNT above 1 becomes
        `<name>__0000`, `<name>__0001`...

    Raises:
        ValueError: the file is invalid or truncated.
    """
    header = read_header(path)
    if not header.point_count:
        return
    is_ascii = header.encoding == "ascii"
    fields: list[tuple[str, np.ndarray]] = []
    for field, values in _decode_columns(path, header):
        if _is_packed_colour(field):
            fields += zip(COLOUR, _unpack_colour(field, values, is_ascii), strict=True)
        elif field.name != PADDING_NAME:
            values = ascii_rows.cast_integers(values, field.dtype) if is_ascii else values
            for index, column in enumerate(values.T):
                suffix = f"__{index:04}" if field.value_count > 1 else ""
                fields.append((field.name + suffix, column))
    yield build_cloud(fields)


def _write_binary(path: Path, header: Header, columns: _Columns) -> None:
    import lzf

    blocks = [np.ascontiguousarray(values, field.dtype).view(np.uint8) for field, values in columns]
    with path.open("wb") as file:
        file.write(header._replace(fields=[field for field, _ in columns]).to_bytes())
        if header.encoding == "binary":
            file.write(np.hstack(blocks).data)
        else:
            data = b"".join(block.data for block in blocks)
            # Incompressible data grows by one byte in 32.
            compressed_data = lzf.compress(data, len(data) + len(data) // 16 + 64)
            file.writelines([_BLOCK_SIZES.pack(len(compressed_data), len(data)), compressed_data])


def _convert_to_columns(fields: Attributes) -> _Columns:
    return [
        (Field(name, values.dtype.newbyteorder("<")), values[:, None])
        for name, values in fields.items()
    ]


def write_points(path: Path, points: np.ndarray) -> None:
    """Writes points as binary PCD, in their own precision.

    Args:
        path: the file.
        points: `[N, 3]`.
    """
    columns = _convert_to_columns(dict(zip("xyz", points.T, strict=True)))
    _write_binary(path, Header([], len(points)), columns)


def _widen_fields(columns: _Columns) -> list[Field]:
    names = ascii_rows.find_imprecise_fields(
        (field.name, field.dtype, values)
        for field, values in columns
        if not _is_packed_colour(field)
    )
    return [
        field._replace(dtype=np.dtype("<f8")) if field.name.lower() in names else field
        for field, _ in columns
    ]


def append_fields(source: Path, target: Path, fields: Attributes, columns: Columns) -> None:
    """Copies a file with additional fields, in its own encoding, shape and viewpoint.

    A text field with more digits than its declared type holds is redeclared as an 8-byte float.
    Binary padding is dropped.

    Args:
        source: a PCD file.
        target: the copy.
        fields: `[N]` values by name.
        columns: unused.

    Raises:
        ValueError: `source` is invalid, or its point count is not N.
    """
    header = read_header(source)
    old_columns = _decode_columns(source, header)
    point_count = len(old_columns[0][1])
    require_field_length(fields, point_count)
    fields = rename_new_fields((field.name for field in header.fields), fields)
    new_columns = _convert_to_columns(fields)
    if header.encoding != "ascii":
        old_columns = [column for column in old_columns if column[0].name != PADDING_NAME]
        return _write_binary(target, header, old_columns + new_columns)
    header = header._replace(
        fields=_widen_fields(old_columns) + [field for field, _ in new_columns]
    )
    if point_count != header.point_count:  # The text has more rows than its header declares.
        header = header._replace(width=point_count, height=1)
    rows = zip(_iter_ascii_lines(source, header), ascii_rows.iter_cells(fields, " "), strict=True)
    with target.open("wb") as file:
        file.write(header.to_bytes())
        for line, cells in rows:  # PDAL skips rows that have repeated spaces.
            file.write(f"{' '.join(line.split())}{cells}\n".encode("latin-1"))
