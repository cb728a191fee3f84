"""Rotation matrices about one axis."""

import numpy as np


def make_planar_transform(angle: float, x: float = 0.0, y: float = 0.0) -> np.ndarray:
    """Builds the homogeneous matrix of a planar rotation followed by a translation.

    Args:
        angle: the anticlockwise rotation, in radians.
        x: the translation along x.
        y: the translation along y.

    Returns:
        float64 `[3, 3]`, acting on column vectors (x, y, 1).
    """
    cos, sin = np.cos(angle), np.sin(angle)
    return np.array([[cos, -sin, x], [sin, cos, y], [0, 0, 1]])


def make_rotation_matrix(angle: float, up_axis: int = 2) -> np.ndarray:
    """Builds the matrix of a 3D rotation about a coordinate axis.

    Args:
        angle: the right-handed rotation, in radians.
        up_axis: the rotation axis: 0, 1 or 2.

    Returns:
        float64 `[3, 3]`, acting on row vectors: `points @ matrix`.
    """
    rotation_about_z = np.ascontiguousarray(make_planar_transform(angle).T)
    return np.roll(rotation_about_z, up_axis - 2, axis=(0, 1))
