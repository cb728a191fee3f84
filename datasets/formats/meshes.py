"""Converts the polygons and vertex colours that the mesh formats share."""

from collections.abc import Sequence

import numpy as np

from datasets.formats.cloud import COLOUR, Attributes

type Polygons = np.ndarray | Sequence[Sequence[float]]


def triangulate_polygons(polygons: Polygons, vertex_count: int) -> np.ndarray | None:
    """Splits polygons into triangles.

    Args:
        polygons: the vertex indices of each polygon, from 0. Those with fewer than three
            vertices are dropped.
        vertex_count: the number of vertices in the mesh.

    Returns:
        int64 `[F, 3]`, or None if there is no triangle.

    Raises:
        ValueError: an index is out of range.
    """
    if not len(polygons):
        return None
    if isinstance(polygons, np.ndarray) and polygons.shape[1] == 3:
        faces = polygons.astype(np.int64)  # Avoids importing trimesh.
    else:
        import trimesh

        faces = trimesh.geometry.triangulate_quads(polygons)
    if not faces.size:
        return None
    if faces.min() < 0 or faces.max() >= vertex_count:
        raise ValueError(f"a face has an index outside its {vertex_count} vertices")
    return faces


def convert_colours(colours: np.ndarray) -> Attributes:
    """Converts the vertex colours of OFF and OBJ, which are in [0, 1] or in [0, 255].

    Args:
        colours: `[N, 3]`.

    Returns:
        `red`, `green` and `blue` as uint8 `[N]`.
    """
    colours = np.nan_to_num(colours)
    scale = 255 if colours.max(initial=0) < 2 else 1  # Interpolated values can slightly exceed 1.
    channels = np.rint(colours * scale).clip(0, 255).astype(np.uint8).T
    return dict(zip(COLOUR, channels, strict=True))
