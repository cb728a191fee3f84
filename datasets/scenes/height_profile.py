"""The height profile of a scene: how its surface area is distributed above the local ground.

Floors, tables, ceilings and car roofs have characteristic heights, so a scene matches the profile
of similar scenes only in their length unit and with their up axis. A profile is a histogram
`[3, BIN_COUNT]` that sums to 1. Its rows are horizontal surfaces, vertical planes and all other
surfaces, and its bins are logarithmic in height.
"""

from collections.abc import Iterable

import numpy as np
from scipy import spatial

SAMPLE_SIZE = 16_384
MIN_POINT_COUNT = 1200  # Fewer points do not resolve the surfaces of a scene.
BINS_PER_OCTAVE = 3
BIN_COUNT = 7 * BINS_PER_OCTAVE  # Bin 0 is the ground, and the last bin is unbounded.

_GROUND_THICKNESS = 2  # Voxels.
_ELEMENT_COUNT = 2048
_NEIGHBOUR_COUNT = 12  # Points per surface element.
_ANCHOR_COUNT = 256  # Elements at which the ground is located.
_GROUND_NEIGHBOUR_COUNT = 96  # Elements around an anchor, by horizontal distance.
_MIN_HORIZONTAL_COSINE, _MAX_VERTICAL_COSINE = 0.9, 0.3
_MIN_SLOPE_COSINE = 0.8
_MAX_PLANAR_VARIANCE_RATIO = 0.1
_MAX_RADIUS_QUANTILE = 0.8  # Bounds the weight of sparse distant returns.
_OUTLIER_RADIUS_FACTOR = 4  # Relative to that quantile.


class SurfaceSample:
    """Oriented surface elements of a scene, which give its profile for any unit and up axis.

    Elements are weighted by area, so the profile depends little on the point density.

    Args:
        points: `[N, 3]`, a uniform sample of at least `MIN_POINT_COUNT` finite points, in random
            order.

    Attributes:
        spacing: the median distance from a sample point to the nearest other one.
    """

    def __init__(self, points: np.ndarray) -> None:
        tree = spatial.KDTree(points, balanced_tree=False, compact_nodes=False)
        distances, indices = tree.query(points[:_ELEMENT_COUNT], _NEIGHBOUR_COUNT)
        self.spacing = float(np.median(distances[:, 1]))
        radii = distances[:, -1]
        max_radius = np.quantile(radii, _MAX_RADIUS_QUANTILE)
        inlier_mask = radii <= _OUTLIER_RADIUS_FACTOR * max_radius
        neighbours = points[indices[inlier_mask]]
        offsets = neighbours - neighbours.mean(axis=1, keepdims=True)
        variances, directions = np.linalg.eigh(offsets.mT @ offsets)
        self._positions = neighbours[:, 0]
        self._normals = directions[..., 0]
        self._planar_mask = variances[:, 0] < _MAX_PLANAR_VARIANCE_RATIO * variances[:, 1]
        self._areas = np.minimum(radii[inlier_mask], max_radius) ** 2
        self._measurements: dict[tuple[int, int], tuple[np.ndarray, np.ndarray]] = {}

    def _estimate_ground_normal(self, up_axis: int) -> np.ndarray:
        """Returns the median normal of the nearly level elements, which follows a slope."""
        normals = self._normals * np.sign(self._normals[:, [up_axis]])
        level_normals = normals[normals[:, up_axis] > _MIN_SLOPE_COSINE]
        normal = np.median(np.r_[level_normals, np.eye(3)[[up_axis]]], axis=0)
        return normal / np.linalg.norm(normal)

    def _measure_elements(self, up_axis: int, sign: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns each element's height above the local ground, and the cosine of its slope."""
        if (up_axis, sign) not in self._measurements:
            ground_normal = self._estimate_ground_normal(up_axis)
            cosines = np.abs(self._normals @ ground_normal)
            plan = np.delete(self._positions, up_axis, axis=1)
            anchors = plan[:_ANCHOR_COUNT]
            neighbour_indices = spatial.KDTree(plan).query(anchors, _GROUND_NEIGHBOUR_COUNT)[1]
            anchor_indices = spatial.KDTree(anchors).query(plan)[1]
            for direction in (1, -1):
                elevations = direction * self._positions @ ground_normal
                ground = np.partition(elevations[neighbour_indices], 1, axis=1)[:, 1]
                heights = elevations - ground[anchor_indices]
                self._measurements[up_axis, direction] = heights, cosines
        return self._measurements[up_axis, sign]

    def compute_profile(self, voxel_size: float, up_axis: int = 2, sign: int = 1) -> np.ndarray:
        """Computes the height profile.

        Args:
            voxel_size: the model's voxel size, in the unit of the points.
            up_axis: the index of the vertical axis.
            sign: -1 if that axis points down.

        Returns:
            `[3, BIN_COUNT]`. All zeros if the points coincide.
        """
        heights, cosines = self._measure_elements(up_axis, sign)
        heights = heights / (_GROUND_THICKNESS * voxel_size)
        bins = np.minimum(BINS_PER_OCTAVE * np.log2(np.maximum(heights, 1)), BIN_COUNT - 1)
        bin_weights = np.maximum(1 - np.abs(bins[:, None] - np.arange(BIN_COUNT)), 0)
        horizontal_mask = cosines > _MIN_HORIZONTAL_COSINE
        vertical_mask = (cosines < _MAX_VERTICAL_COSINE) & self._planar_mask
        masks = np.stack([horizontal_mask, vertical_mask, ~horizontal_mask & ~vertical_mask])
        return (masks * self._areas) @ bin_weights / (self._areas.sum() or 1)


def compute_mean_profile(scenes: Iterable[np.ndarray], voxel_size: float) -> tuple[float, ...]:
    """Computes the profile of a model's training data, for `config.height_profile`.

    Args:
        scenes: arrays `[N, 3 or more]` of finite points with z up, in model units.
        voxel_size: the model's voxel size.

    Returns:
        The flattened mean profile, or an empty tuple if no scene has `MIN_POINT_COUNT` points.
    """
    rng = np.random.default_rng(0)
    profiles = [
        SurfaceSample(
            points[rng.permutation(len(points))[:SAMPLE_SIZE], :3].astype(np.float64)
        ).compute_profile(voxel_size)
        for points in scenes
        if len(points) >= MIN_POINT_COUNT
    ]
    return tuple(np.mean(profiles, axis=0).round(4).ravel().tolist()) if profiles else ()
