"""Wavefront OBJ: vertices, their colours, and polygons.

trimesh is not used: it duplicates vertices per material and normal, resolves relative indices
against the wrong vertex count, and accepts vertices with missing coordinates.
"""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from datasets.formats import meshes
from datasets.formats.cloud import NORMAL, Cloud, Columns
from datasets.formats.text_layout import MICROSOFT_NAN, detect_encoding

_CONTINUATION = re.compile(r"\\[ \t]*\n")
_COMMENT_OR_REFERENCE = re.compile(r"#.*|/[^\s\\]*")  # In "f 1/2/3", 2 and 3 are not vertices.


def _convert_vectors(rows: list[list[str]], start: int = 0) -> np.ndarray:
    return np.array([row[start : start + 3] for row in rows], np.float64).reshape(-1, 3)


def read_chunks(path: Path, columns: Columns) -> Iterator[Cloud]:
    """Reads a whole file, without its materials.

    Args:
        path: the file.
        columns: unused.

    Yields:
        One mesh with the vertices in file order. A file without faces is a point cloud, which has
        normals if the file has one per vertex.

    Raises:
        ValueError: a vertex or a face is invalid.
    """
    text = path.read_text(detect_encoding(path), errors="replace")
    if "1.#" in text or "nan(" in text:
        text = MICROSOFT_NAN.sub("nan", text)
    text = _CONTINUATION.sub(" ", _COMMENT_OR_REFERENCE.sub("", text.rstrip("\0\x1a")))
    vertices: list[list[str]] = []
    normals: list[list[str]] = []
    polygons: list[list[int]] = []
    for line in text.split("\n"):
        keyword, *values = line.split() or [""]
        if keyword == "v" and len(values) < 3:
            raise ValueError(f"the statement {line.strip()[:60]!r} has too few values")
        if keyword == "v":
            vertices.append(values)
        elif keyword == "vn" and len(values) >= 3:
            normals.append(values)
        elif keyword == "f":  # A negative index counts back from the latest vertex.
            polygons.append([i - 1 if i >= 0 else len(vertices) + i for i in map(int, values)])
    attributes: dict[str, np.ndarray] = {}
    if all(len(values) >= 6 for values in vertices):
        attributes |= meshes.convert_colours(_convert_vectors(vertices, 3))
    if not polygons and len(normals) == len(vertices):
        attributes |= zip(NORMAL, _convert_vectors(normals).T, strict=True)
    faces = meshes.triangulate_polygons(polygons, len(vertices))
    yield Cloud(_convert_vectors(vertices), faces, attributes)
