"""Ego-motion estimation from consecutive scans, by generalised ICP (small_gicp).

Lengths are in metres.
"""

import numpy as np
import small_gicp

from ops.rotations import make_planar_transform

_VOXEL_SIZE = 0.8
_COVARIANCE_NEIGHBOUR_COUNT = 10
_FINE_MATCH_DISTANCE = 1.0
_COARSE_MATCH_DISTANCES = (6.0, 2.5)  # Without a motion prior: 4 m per scan is 144 km/h at 10 Hz.
_MIN_VOXEL_COUNT = 20
_MIN_INLIER_FRACTION = 0.7


def transform_points(points: np.ndarray, transform: np.ndarray) -> np.ndarray:
    """Applies a homogeneous planar transform to points.

    Args:
        points: floats `[N, 2]`.
        transform: `[3, 3]`, acting on column vectors (x, y, 1).

    Returns:
        `[N, 2]`, with the dtype of `points`.
    """
    transform = transform.astype(points.dtype)
    return points @ transform[:2, :2].T + transform[:2, 2]


class Odometry:
    """Registers each scan of one sequence to its predecessor.

    Attributes:
        previous_cloud: the last scan after voxel downsampling, or None if there is no usable one.
        transform: the last estimated motion `[4, 4]`, which initialises the next registration.
    """

    def __init__(self) -> None:
        self.previous_cloud: small_gicp.PointCloud | None = None
        self.transform: np.ndarray | None = None

    def step(self, points: np.ndarray) -> np.ndarray | None:
        """Estimates the planar motion since the previous scan.

        Args:
            points: the next scan `[N, 3]`, in metres, with z up.

        Returns:
            The homogeneous transform `[3, 3]` from the previous scan's coordinates to those of
            `points`. None for the first scan, and if either scan is too sparse to register.
        """
        cloud = small_gicp.voxelgrid_sampling(points.astype(np.float64), _VOXEL_SIZE)
        previous_cloud = self.previous_cloud
        self.previous_cloud = cloud if cloud.size() >= _MIN_VOXEL_COUNT else None
        if self.previous_cloud is None:
            return None
        tree = small_gicp.KdTree(cloud)
        small_gicp.estimate_covariances(cloud, tree, _COVARIANCE_NEIGHBOUR_COUNT)
        if previous_cloud is None:
            return None

        def align_scans(
            estimate: np.ndarray, *coarse_distances: float
        ) -> small_gicp.RegistrationResult:
            for distance in (*coarse_distances, _FINE_MATCH_DISTANCE):
                result = small_gicp.align(
                    cloud, previous_cloud, tree, estimate, max_correspondence_distance=distance
                )
                estimate = result.T_target_source
            return result

        results = [] if self.transform is None else [align_scans(self.transform)]
        if not results or results[0].num_inliers < _MIN_INLIER_FRACTION * previous_cloud.size():
            results.append(align_scans(np.eye(4), *_COARSE_MATCH_DISTANCES))
        best_result = max(results, key=lambda result: result.num_inliers)
        self.transform = transform = best_result.T_target_source
        yaw = np.arctan2(transform[1, 0], transform[0, 0])
        return make_planar_transform(yaw, *transform[:2, 3])
