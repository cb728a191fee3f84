"""Sampling, normalising and sorting single objects."""

import numpy as np

from datasets import reading
from ops import hilbert, outliers, sampling

_MESH_OVERSAMPLING = 4  # Random surface points per point that farthest point sampling keeps.


def compute_frame(points: np.ndarray) -> tuple[np.ndarray, float]:
    """Computes a shape's centre and radius, in float64 so that large offsets lose no precision.

    Args:
        points: `[N, D]`.

    Returns:
        The mean `[D]`, and the largest distance of a point from it.
    """
    centre = points.mean(axis=0, dtype=np.float64)
    return centre, float(np.linalg.norm(points - centre, axis=1).max())


def normalise_shape(points: np.ndarray) -> np.ndarray:
    """Centres a shape on its mean, and scales it to the unit ball.

    Args:
        points: `[N, D]`.

    Returns:
        float32 `[N, D]`. All zeros if the points coincide.
    """
    centre, radius = compute_frame(points)
    return ((points - centre) / (radius or 1)).astype(np.float32)


def sample_shape(cloud: reading.Cloud, point_count: int, rng: np.random.Generator) -> np.ndarray:
    """Samples a cloud, or a mesh's surface, by farthest point sampling and without outliers.

    Args:
        cloud: a point cloud or a mesh.
        point_count: the maximum number of points.
        rng: draws the surface points of a mesh.

    Returns:
        `[point_count, 3]`, or all the inliers of a smaller cloud.

    Raises:
        InputError: if the mesh is invalid or has no surface area.
    """
    points = cloud.points
    if cloud.faces is not None:
        points = sampling.surface_points(
            cloud.points, cloud.faces, _MESH_OVERSAMPLING * point_count, rng
        )
    points = points[outliers.find_shape_inliers(points)]
    if len(points) <= point_count:
        return points
    return points[sampling.farthest_points(points, point_count)]


def prepare_shape(points: np.ndarray, point_count: int, start_index: int = 0) -> np.ndarray:
    """Makes a network input: farthest points, normalised to the unit ball and Hilbert-sorted.

    Args:
        points: `[N, D]`.
        point_count: the output size. If it exceeds N, points are repeated evenly.
        start_index: the first point of the farthest point sampling.

    Returns:
        float32 `[point_count, D]`.
    """
    if len(points) > point_count:
        points = points[sampling.farthest_points(points, point_count, start_index)]
    sorted_points = hilbert.sort(normalise_shape(points))
    return sorted_points[sampling.make_even_indices(len(points), point_count)]
