"""Augmentation across scenes: overlaying two crops, and pasting objects of rare classes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_FLOOR_QUANTILE = 0.02
_OBJECT_RADIUS_VOXELS = 20  # Labels name no instances, so an object is its class within this.


class LabelledPoints(NamedTuple):
    """Points with z up, and their labels.

    Attributes:
        points: `[N, 3 + F]`.
        labels: `[N]` class indices, negative for unlabelled points.
    """

    points: np.ndarray
    labels: np.ndarray

    def select_points(self, indices: np.ndarray) -> LabelledPoints:
        """Takes a subset.

        Args:
            indices: `[K]`.

        Returns:
            Copies of those points and labels.
        """
        return LabelledPoints(self.points.take(indices, axis=0), self.labels[indices])


def _concatenate_clouds(clouds: Sequence[LabelledPoints]) -> LabelledPoints:
    return LabelledPoints(*map(np.concatenate, zip(*clouds, strict=True)))


def _translate_cloud(cloud: LabelledPoints, offset: np.ndarray) -> LabelledPoints:
    points = cloud.points.copy()
    points[:, :3] += offset
    return LabelledPoints(points, cloud.labels)


def _estimate_base(points: np.ndarray) -> np.ndarray:
    """Returns the position on the floor below the points' centroid."""
    return np.r_[points[:, :2].mean(axis=0), np.quantile(points[:, 2], _FLOOR_QUANTILE)]


def _mask_column(points: np.ndarray, centre: np.ndarray, radius: float) -> np.ndarray:
    return np.square(points[:, 0] - centre[0]) + np.square(points[:, 1] - centre[1]) <= radius**2


def overlay_crops(crops: Sequence[LabelledPoints]) -> LabelledPoints:
    """Overlays crops, so that objects appear out of context (Mix3D, Nekrasov et al. 2021).

    Args:
        crops: each with at least one point.

    Returns:
        All their points, translated so that the crops share their centre and floor height.
    """
    return _concatenate_clouds(
        [_translate_cloud(crop, -_estimate_base(crop.points)) for crop in crops]
    )


def extract_object(
    scene: LabelledPoints, class_indices: np.ndarray, voxel_size: float, rng: np.random.Generator
) -> LabelledPoints | None:
    """Cuts out the points of one class around a random point of that class.

    Args:
        scene: the source.
        class_indices: the classes to draw from, uniformly among those present.
        voxel_size: the object extends at most 20 voxels from that point, horizontally.
        rng: the random generator.

    Returns:
        The object, with the floor below it at the origin. None if no such class is present.
    """
    if not len(present_classes := class_indices[np.isin(class_indices, scene.labels)]):
        return None
    class_mask = scene.labels == rng.choice(present_classes)
    centre = scene.points[rng.choice(np.flatnonzero(class_mask))]
    column_mask = _mask_column(scene.points, centre, _OBJECT_RADIUS_VOXELS * voxel_size)
    instance = scene.select_points(np.flatnonzero(class_mask & column_mask))
    floor_height = _estimate_base(scene.points[column_mask])[2]
    return _translate_cloud(instance, -np.r_[instance.points[:, :2].mean(axis=0), floor_height])


def paste_objects(
    crop: LabelledPoints,
    objects: Sequence[LabelledPoints],
    voxel_size: float,
    rng: np.random.Generator,
) -> LabelledPoints:
    """Stands each object on the floor at a random position of a crop.

    Args:
        crop: the target, with at least one point.
        objects: results of `extract_object`.
        voxel_size: sets the radius within which the floor height is estimated.
        rng: the random generator.

    Returns:
        The crop's points, followed by the objects'.
    """
    clouds = [crop]
    for instance in objects:
        target = crop.points[rng.integers(len(crop.points))]
        column_mask = _mask_column(crop.points, target, _OBJECT_RADIUS_VOXELS * voxel_size)
        clouds.append(_translate_cloud(instance, _estimate_base(crop.points[column_mask])))
    return _concatenate_clouds(clouds)
