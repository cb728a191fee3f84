"""Random augmentation and cropping of prepared scenes and shapes."""

from collections.abc import Sequence

import numpy as np

from datasets.transforms.features import locate_features
from datasets.transforms.subsets import Record
from ops.rotations import make_rotation_matrix


def apply_point_dropout(
    record: Record, drop_probability: float, rng: np.random.Generator
) -> list[np.ndarray]:
    """Drops each original point independently, and keeps the stored points that represent any.

    Args:
        record: a scene tile (`rows`, `ids`, `counts`), or a shape (`points`, `parts`), whose points
            each have a count of 1.
        drop_probability: the probability of dropping one original point.
        rng: the random generator.

    Returns:
        The remaining points `[K, 3 + F]`, their label ids `[K]`, and how many original points each
        still represents `[K]`. If none would remain, all are returned.
    """
    if "parts" in record:
        points, label_ids = record["points"], record["parts"]
        point_counts = np.ones(len(label_ids), int)
    else:
        points, label_ids, point_counts = record["rows"], record["ids"], record["counts"]
    remaining_counts = (
        rng.binomial(point_counts, 1 - drop_probability) if drop_probability else point_counts
    )
    if not drop_probability or not remaining_counts.any():
        return [points, label_ids, point_counts]
    keep_mask = remaining_counts > 0
    return [array.compress(keep_mask, axis=0) for array in (points, label_ids, remaining_counts)]


def sample_crop_centre(
    labels: np.ndarray, balance_probability: float, rng: np.random.Generator
) -> np.ndarray:
    """Draws a labelled point as the centre of a crop, or any point if none is labelled.

    Args:
        labels: `[N]` class indices, negative for unlabelled points.
        balance_probability: the probability of drawing uniformly over classes, not over points.
        rng: the random generator.

    Returns:
        The point's index, with shape `[1]`.
    """
    candidates = np.flatnonzero(labels >= 0) if (labels >= 0).any() else np.arange(len(labels))
    if rng.random() < balance_probability:
        candidates = np.flatnonzero(labels == rng.choice(np.unique(labels[candidates])))
    return candidates[rng.integers(len(candidates), size=1)]


def augment_features(
    points: np.ndarray,
    features: Sequence[str],
    drop_probability: float,
    colour_jitter: float,
    rng: np.random.Generator,
) -> None:
    """Applies feature dropout and colour jitter in place.

    Args:
        points: `[N, 3 + F]`. Colour may be in [0, 1], [0, 255] or [0, 65535].
        features: the names of the features in the last F columns.
        drop_probability: the probability of setting one feature to NaN for all points.
        colour_jitter: the maximum relative change of contrast and of brightness. Each channel is
            also scaled by up to a third of that.
        rng: the random generator.
    """
    for name, columns in locate_features(features).items():
        values = points[:, columns]
        if rng.random() < drop_probability:
            values[:] = np.nan
        elif name == "colour" and colour_jitter and (max_value := values.max()) > 0:
            contrast, brightness, *tint = 1 + colour_jitter * rng.uniform(-1, 1, 5)
            jittered = (values - values.mean()) * contrast + values.mean()
            jittered *= (brightness * (2 + np.array(tint)) / 3).astype(np.float32)
            full_scale = 1 if max_value <= 1 else 255 if max_value <= 255 else 65535
            values[:] = jittered.clip(0, full_scale)


def augment_shape(
    points: np.ndarray, rng: np.random.Generator, up_axis: int, rotate: bool, stretch: float
) -> np.ndarray:
    """Scales each axis by a random factor, and optionally rotates the shape about its up axis.

    Args:
        points: `[N, 3]`.
        rng: the random generator.
        up_axis: the index of the vertical axis.
        rotate: whether to rotate by a uniformly random angle.
        stretch: the factors are uniform in `[1 - stretch, 1 + stretch]`.

    Returns:
        float64 `[N, 3]`.
    """
    points = points * rng.uniform(1 - stretch, 1 + stretch, 3)
    return points @ make_rotation_matrix(rng.uniform(0, 2 * np.pi), up_axis) if rotate else points


def apply_linear_transform(
    points: np.ndarray, features: Sequence[str], matrix: np.ndarray
) -> np.ndarray:
    """Maps the coordinates to `points[:, :3] @ matrix`, and transforms the normals to match.

    Args:
        points: `[N, 3 + F]`.
        features: the names of the features in the last F columns.
        matrix: `[3, 3]`, invertible.

    Returns:
        A new array `[N, 3 + F]`, with normals of unit length.
    """
    points = points.copy()
    # Elementwise, because the rounding of a matrix product can depend on a point's index.
    x, y, z = points[:, :3].T.copy()
    for axis, (a, b, c) in enumerate(matrix.T.astype(np.float32)):
        points[:, axis] = a * x + b * y + c * z
    if "normals" in features:
        normals = points[:, locate_features(features)["normals"]]
        normals[:] = normals @ np.linalg.inv(matrix).T
        normals /= np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-9)
    return points
