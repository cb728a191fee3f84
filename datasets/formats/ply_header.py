"""Parses the header of a PLY file."""

import re
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

TYPE_NAMES = {
    "i1": "char",
    "u1": "uchar",
    "i2": "short",
    "u2": "ushort",
    "i4": "int",
    "u4": "uint",
    "f4": "float",
    "f8": "double",
}
_TYPE_CODES = {
    **{name: code for code, name in TYPE_NAMES.items()},
    **{np.dtype(code).name: code for code in (*TYPE_NAMES, "i8", "u8", "f2")},
}
_FORMAT_NAMES = ("ascii", "binary_little_endian", "binary_big_endian")
_MAX_HEADER_SIZE = 1 << 20
_MAGIC = re.compile(rb"(?:\xef\xbb\xbf)?\s*ply[ \t]*(\r\n|\n|\r)", re.IGNORECASE)


class Property(NamedTuple):
    """A property of an element.

    Attributes:
        name: as stored.
        dtype: of the value or of each list item, in the file's byte order.
        length_dtype: of a list's length, or None for a scalar.
        line_index: of its declaration in `Header.lines`.
    """

    name: str
    dtype: np.dtype
    length_dtype: np.dtype | None
    line_index: int


class Element(NamedTuple):
    """A sequence of records.

    Attributes:
        name: in lower case.
        record_count: as declared.
        properties: of each record. PCL declares faces with none.
    """

    name: str
    record_count: int
    properties: list[Property]

    @property
    def min_record_size(self) -> int:
        """The bytes of a binary record whose lists are empty."""
        return sum(
            (dtype if length_dtype is None else length_dtype).itemsize
            for _, dtype, length_dtype, _ in self.properties
        )


class Header(NamedTuple):
    """A parsed header.

    Attributes:
        lines: from `ply` to `end_header`, as Latin-1 text without line ends.
        line_end: that of the first line.
        size: the file offset of the data.
        is_ascii: whether the data is text.
        byte_order: of binary data.
        elements: in file order.
    """

    lines: list[str]
    line_end: str
    size: int
    is_ascii: bool
    byte_order: Literal["<", ">"]
    elements: list[Element]


def _parse_property(words: list[str], byte_order: str, line_index: int) -> Property:
    is_list = words[0] == "list"
    type_names = words[1:3] if is_list else words[:1]
    name = "_".join(words[3 if is_list else 1 :])
    if not name or not _TYPE_CODES.keys() >= set(type_names):
        raise ValueError(f"it declares the invalid property {' '.join(words)[:60]!r}")
    dtypes = [np.dtype(byte_order + _TYPE_CODES[type_name]) for type_name in type_names]
    return Property(name, dtypes[-1], dtypes[0] if is_list else None, line_index)


def read_header(path: Path) -> Header:
    """Reads and validates a header.

    Args:
        path: a PLY file.

    Returns:
        The header. A line without a keyword is turned into a comment.

    Raises:
        ValueError: the header is invalid.
    """
    with path.open("rb") as file:
        content = file.read(_MAX_HEADER_SIZE)
    if not (magic := _MAGIC.match(content)):
        raise ValueError("it does not start with 'ply'")
    # After a lone carriage return, a line feed is the first byte of the data.
    line_end = rb"\r" if magic[1] == b"\r" else rb"(?:\r?\n|\Z)"
    if not (end := re.search(rb"[\r\n][ \t]*end_header[ \t]*" + line_end, content)):
        raise ValueError("it has no end_header line")
    lines = ["ply"]
    elements: list[Element] = []
    format_name = None
    byte_order: Literal["<", ">"] = "<"
    for raw_line in filter(bytes.strip, content[magic.end() : end.start()].splitlines()):
        line = raw_line.decode("latin-1")
        match [word.decode(errors="replace") for word in raw_line.split()]:
            case ["format", name, *_] if name in _FORMAT_NAMES and not elements:
                format_name = name
                byte_order = ">" if name == "binary_big_endian" else "<"
            case ["element", name, count] if count.isdecimal():
                elements.append(Element(name.lower(), int(count), []))
            case ["property", *words] if elements and words:
                elements[-1].properties.append(_parse_property(words, byte_order, len(lines)))
            case ["format" | "element" | "property", *_]:
                raise ValueError(f"it has the invalid header line {line[:60]!r}")
            case [keyword, *_] if keyword not in ("comment", "obj_info"):
                line = f"comment {line}"
        lines.append(line)
    if not format_name:
        raise ValueError("it has no format line")
    lines.append("end_header")
    return Header(lines, magic[1].decode(), end.end(), format_name == "ascii", byte_order, elements)
