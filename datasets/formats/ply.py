"""PLY, as text or binary.

trimesh refuses files that PCL writes, binary faces of mixed sizes and trailing bytes, and plyfile
is GPL. So the parser is our own.
"""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from datasets.formats import ascii_rows, meshes, ply_elements
from datasets.formats.cloud import (
    Attributes,
    Cloud,
    Columns,
    build_cloud,
    pack_records,
    rename_new_fields,
    require_capacity,
    require_field_length,
)
from datasets.formats.columns import UNNAMED_PREFIX
from datasets.formats.ply_elements import Records
from datasets.formats.ply_header import TYPE_NAMES, Element, Header, Property, read_header

_INDEX_LIST_NAMES = ("vertex_indices", "vertex_index")


def _list_stored_elements(header: Header) -> list[Element]:
    return [element for element in header.elements if element.record_count and element.properties]


def _read_fitted_header(path: Path) -> Header:
    """Reads the header, and fits its last vertex properties to the first row of text."""
    header = read_header(path)
    elements = _list_stored_elements(header)
    if not header.is_ascii or not elements or elements[0].name != "vertex":
        return header
    with ascii_rows.open_body(path, header.size) as file:
        value_count = len(next(ascii_rows.iter_rows(file), "").split())
    properties = elements[0].properties
    scalar_count = sum(declaration.length_dtype is None for declaration in properties)
    end_index = properties[-1].line_index + 1
    if scalar_count == len(properties):  # Undeclared values.
        for index in range(value_count - scalar_count):
            name = f"{UNNAMED_PREFIX}{scalar_count + index + 1}"
            header.lines.insert(end_index + index, f"property double {name}")
            properties.append(Property(name, np.dtype(float), None, end_index + index))
    elif properties[-1].length_dtype is not None and value_count == scalar_count:
        del header.lines[properties.pop().line_index]  # The list of a removed face element.
    return header


def _decode_elements(path: Path, header: Header) -> dict[str, tuple[Element, Records]]:
    """Returns the first nonempty element of each name."""
    decoded: dict[str, tuple[Element, Records]] = {}
    for element in header.elements:
        record_size = 2 * len(element.properties) if header.is_ascii else element.min_record_size
        contents = f"{element.record_count} {element.name} records"
        require_capacity(path, element.record_count * record_size, contents)
    if header.is_ascii:
        with ascii_rows.open_body(path, header.size) as file:
            lines = ascii_rows.iter_rows(file)
            for element in _list_stored_elements(header):
                records = ply_elements.decode_ascii(lines, element)
                decoded.setdefault(element.name, (element, records))
    else:
        data = np.fromfile(path, np.uint8, offset=header.size)
        offset = 0
        for element in _list_stored_elements(header):
            records, offset = ply_elements.decode_binary(data, offset, element)
            decoded.setdefault(element.name, (element, records))
    return decoded


def _iter_scalars(element: Element, records: Records) -> Iterator[tuple[Property, np.ndarray]]:
    for declaration, values in zip(element.properties, records.columns, strict=True):
        if declaration.length_dtype is None:
            yield declaration, values


def _find_polygons(element: Element, records: Records) -> meshes.Polygons:
    for declaration, values in zip(element.properties, records.columns, strict=True):
        if declaration.length_dtype is not None and declaration.name.lower() in _INDEX_LIST_NAMES:
            return values
    return []


def read_chunks(path: Path, columns: Columns) -> Iterator[Cloud]:
    """Reads a whole file.

    Args:
        path: the file.
        columns: unused, since the file names its properties.

    Yields:
        One cloud of float64 points, with the scalar vertex properties and any faces, or nothing
        if the file has no vertices.

    Raises:
        ValueError: the file is invalid or truncated.
    """
    header = _read_fitted_header(path)
    decoded = _decode_elements(path, header)
    if "vertex" not in decoded:
        return
    fields = []
    for declaration, values in _iter_scalars(*decoded["vertex"]):
        if header.is_ascii:
            values = ascii_rows.cast_integers(values, declaration.dtype)
        fields.append((declaration.name, values.astype(values.dtype.newbyteorder("="), copy=False)))
    cloud = build_cloud(fields, np.float64)
    polygons = _find_polygons(*decoded["face"]) if "face" in decoded else []
    yield cloud._replace(faces=meshes.triangulate_polygons(polygons, len(cloud.points)))


def _convert_fields(fields: Attributes) -> Attributes:
    """Gives the fields names and types that PLY allows."""
    converted_fields = {}
    for name, values in fields.items():
        name = re.sub(r"\W", "_", name, flags=re.ASCII) or "_"
        while name in converted_fields:
            name += "_"
        is_supported = values.dtype.str[1:] in TYPE_NAMES
        converted_fields[name] = values if is_supported else values.astype(np.float64)
    return converted_fields


def _declare_fields(fields: Attributes) -> list[str]:
    return [f"property {TYPE_NAMES[fields[name].dtype.str[1:]]} {name}" for name in fields]


def write_cloud(path: Path, cloud: Cloud) -> None:
    """Writes a cloud as binary PLY, in its own precision.

    Args:
        path: the file.
        cloud: with its attributes and faces.
    """
    fields = _convert_fields({**dict(zip("xyz", cloud.points.T, strict=True)), **cloud.attributes})
    lines = ["ply", "format binary_little_endian 1.0", f"element vertex {len(cloud.points)}"]
    lines += _declare_fields(fields)
    faces = np.zeros(0 if cloud.faces is None else len(cloud.faces), "u1, (3,)<i4")
    if len(faces):
        lines += [f"element face {len(faces)}", "property list uchar int vertex_indices"]
        faces["f0"], faces["f1"] = 3, cloud.faces
    with path.open("wb") as file:
        file.write("\n".join([*lines, "end_header\n"]).encode())
        file.writelines([pack_records(fields).data, faces.data])


def write_points(path: Path, points: np.ndarray) -> None:
    """Writes points as binary PLY, in their own precision.

    Args:
        path: the file.
        points: `[N, 3]`.
    """
    write_cloud(path, Cloud(points))


def _iter_ascii_body(source: Path, header: Header, fields: Attributes) -> Iterator[bytes]:
    elements = _list_stored_elements(header)
    earlier_elements = itertools.takewhile(lambda element: element.name != "vertex", elements)
    start = sum(element.record_count for element in earlier_elements)
    cells = itertools.chain(itertools.repeat("", start), ascii_rows.iter_cells(fields, " "))
    with ascii_rows.open_body(source, header.size) as file:
        for line in ascii_rows.iter_rows(file):  # Some readers refuse blank lines.
            yield ascii_rows.append_cells(line, next(cells, "")).encode("latin-1")


def _iter_binary_body(
    source: Path, header: Header, records: Records, fields: Attributes
) -> Iterator[memoryview]:
    data = np.memmap(source, np.uint8, "r", header.size)
    point_count = len(next(iter(fields.values())))
    end = records.start + np.broadcast_to(records.sizes, point_count).sum()
    vertices = data[records.start : end]
    yield data[: records.start].data
    if isinstance(records.sizes, int):
        yield pack_records(fields, header.byte_order, vertices.reshape(point_count, -1)).data
    else:
        new_records = pack_records(fields, header.byte_order)
        offsets = np.repeat(np.cumsum(records.sizes), new_records.itemsize)
        yield np.insert(vertices, offsets, new_records.view(np.uint8)).data
    yield data[end:].data


def append_fields(source: Path, target: Path, fields: Attributes, columns: Columns) -> None:
    """Copies a file with additional vertex properties, in its own encoding and line ending.

    A text property with more digits than its declared type holds is redeclared as `double`.

    Args:
        source: a PLY file.
        target: the copy.
        fields: `[N]` values by name.
        columns: unused.

    Raises:
        ValueError: `source` is invalid, or its vertex count is not N.
    """
    header = _read_fitted_header(source)
    if not (vertices := _decode_elements(source, header).get("vertex")):
        raise ValueError("it has no vertices")
    element, records = vertices
    require_field_length(fields, element.record_count)
    names = [declaration.name for declaration in element.properties]
    fields = _convert_fields(rename_new_fields(names, fields))
    lines = list(header.lines)
    scalars = list(_iter_scalars(element, records)) if header.is_ascii else []
    imprecise_names = ascii_rows.find_imprecise_fields(
        (declaration.name, declaration.dtype, values) for declaration, values in scalars
    )
    for declaration, _ in scalars:
        if declaration.name.lower() in imprecise_names:
            name = lines[declaration.line_index].split(maxsplit=2)[2]
            lines[declaration.line_index] = f"property double {name}"
    end_index = element.properties[-1].line_index + 1
    lines[end_index:end_index] = _declare_fields(fields)
    with target.open("wb") as file:
        file.write("".join(line + header.line_end for line in lines).encode("latin-1"))
        if header.is_ascii:
            file.writelines(_iter_ascii_body(source, header, fields))
        else:
            file.writelines(_iter_binary_body(source, header, records, fields))
