"""Geomview's OFF, with the header keyword `[ST][C][N][4][n]OFF`, as text or binary.

trimesh is not used: it reads only the plain keyword, and drops colours and normals.
"""

import io
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from datasets.formats import meshes
from datasets.formats.cloud import NORMAL, Cloud, Columns, require_capacity, require_count

# The keyword is optional, and ModelNet40 omits the line break after it.
_KEYWORD = re.compile(rb"\s*(?:(?P<flags>(?:ST)?[CN]{0,2}4?n?)OFF(?P<binary>[ \t]+BINARY\b)?)?")
_LEADING_COMMENTS = re.compile(rb"(?:\xef\xbb\xbf)?(?:\s*+#[^\r\n]*+)*+")


def _require_three_dimensions(dimension_count: int) -> None:
    if dimension_count != 3:
        raise ValueError(f"its vertices have {dimension_count} dimensions, not 3")


def _parse_text(path: Path, body: bytes, flags: str) -> tuple[np.ndarray, meshes.Polygons]:
    lines = io.TextIOWrapper(io.BytesIO(body), "latin-1")
    unread_rows = filter(None, (line.partition("#")[0].split() for line in lines))
    counts: list[int] = []
    while len(counts) < 2 + ("n" in flags) and (row := next(unread_rows, None)):
        counts += map(int, row)
    if len(counts) < 2 + ("n" in flags) or min(counts[:3]) < 0:
        raise ValueError("it has no vertex and face counts")
    if "n" in flags:
        _require_three_dimensions(counts.pop(0))
    vertex_count, face_count = counts[:2]
    contents = f"{vertex_count} vertices and {face_count} faces"
    require_capacity(path, 2 * (vertex_count + face_count), contents)
    rows = list(unread_rows)
    require_count(len(rows), vertex_count, "vertices")
    require_count(len(rows) - vertex_count, face_count, "faces")
    value_count = min(map(len, rows[:vertex_count]), default=3)
    vertices = np.array([row[:value_count] for row in rows[:vertex_count]], np.float64)
    polygons = []
    for size, *values in rows[vertex_count : vertex_count + face_count]:
        require_count(len(values), int(size), "indices of a face")
        polygons.append(list(map(int, values[: int(size)])))  # A colour may follow.
    return vertices.reshape(vertex_count, value_count), polygons


def _parse_binary(body: bytes, flags: str) -> tuple[np.ndarray, meshes.Polygons]:
    words = np.frombuffer(body, ">u4", len(body) // 4)
    if "n" in flags:
        _require_three_dimensions(int(words[0]))
        words = words[1:]
    require_count(len(words), 3, "counts")
    vertex_count, face_count = words[:2].tolist()
    sizes = {"4": 1, "N": 3, "C": 4, "ST": 2}
    value_count = 3 + sum(size for flag, size in sizes.items() if flag in flags)
    require_count((len(words) - 3) // value_count, vertex_count, "vertices")
    face_start = 3 + vertex_count * value_count
    vertices = words[3:face_start].view(">f4").reshape(vertex_count, value_count)
    face_words = words[face_start:].tolist()
    polygons: list[list[int]] = []
    start = 0
    while len(polygons) < face_count and start < len(face_words):
        end = start + 1 + face_words[start]
        if end >= len(face_words):
            break
        polygons.append(face_words[start + 1 : end])
        start = end + 1 + face_words[end]  # Skips the colour components.
    require_count(len(polygons), face_count, "faces")
    return vertices.astype(np.float64), polygons


def read_chunks(path: Path, columns: Columns) -> Iterator[Cloud]:
    """Reads a whole file.

    Args:
        path: the file.
        columns: unused.

    Yields:
        One mesh, with the vertex normals and colours that the keyword declares.

    Raises:
        ValueError: the file is invalid or truncated.
    """
    content = _LEADING_COMMENTS.sub(b"", path.read_bytes(), count=1)
    keyword = _KEYWORD.match(content)
    assert keyword  # Every part of the pattern is optional.
    flags = (keyword["flags"] or b"").decode()
    body = content[keyword.end() :]
    if keyword["binary"]:
        vertices, polygons = _parse_binary(body.partition(b"\n")[2], flags)
    elif keyword["flags"] is not None or body[:1].isdigit():
        vertices, polygons = _parse_text(path, body, flags)
    else:
        raise ValueError("it does not start with OFF")
    require_count(vertices.shape[1], 3 + ("4" in flags), "coordinates of a vertex")
    points, values = np.hsplit(vertices, [3])
    if "4" in flags:  # Homogeneous coordinates.
        points, values = points / values[:, :1], values[:, 1:]
    attributes: dict[str, np.ndarray] = {}
    if "N" in flags and values.shape[1] >= 3:
        attributes |= zip(NORMAL, values.T[:3], strict=True)
        values = values[:, 3:]
    # A single value is an index into a colour map.
    if "C" in flags and values.shape[1] >= 3 + 2 * ("ST" in flags):
        attributes |= meshes.convert_colours(values[:, :3])
    faces = meshes.triangulate_polygons(polygons, len(points))
    yield Cloud(np.ascontiguousarray(points), faces, attributes)
