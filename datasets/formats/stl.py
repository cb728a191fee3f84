"""STL, read by trimesh."""

import io
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from datasets.formats.cloud import Cloud, Columns, require_capacity

_HEADER_SIZE = 84  # Of a binary file, ending with the face count.
_FACE_SIZE = 50
_ASCII_PREFIX = re.compile(rb"(\xef\xbb\xbf)?\s*solid", re.IGNORECASE)


def read_chunks(path: Path, columns: Columns) -> Iterator[Cloud]:
    """Reads a whole ASCII or binary file.

    Args:
        path: the file.
        columns: unused.

    Yields:
        One mesh of all complete solids, with three vertices per face, or nothing without any.

    Raises:
        ValueError: the file is invalid or truncated.
    """
    import trimesh

    content = path.read_bytes()
    header = content[:_HEADER_SIZE]
    if b"\0" in header or not _ASCII_PREFIX.match(header):
        face_count = int.from_bytes(header[-4:], "little")
        size = _HEADER_SIZE + _FACE_SIZE * face_count
        require_capacity(path, size, f"{face_count} faces")
        if len(content) >= size + _FACE_SIZE:
            raise ValueError(f"its {len(content)} bytes exceed the declared {face_count} faces")
        content = content[:size]  # trimesh would parse a file with trailing bytes as text.
    elif b"endsolid" not in content.lower():
        raise ValueError("it is truncated before endsolid")
    solids = trimesh.load_scene(io.BytesIO(content), "stl", process=False).geometry.values()
    if solids:
        points = np.concatenate([np.asarray(solid.vertices) for solid in solids])
        yield Cloud(points, np.arange(len(points)).reshape(-1, 3))
