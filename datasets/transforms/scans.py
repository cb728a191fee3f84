"""Converts LiDAR scans to an occupancy model's inputs, for dataset preparation and live streams.

The box is the square around the sensor in which |x| and |y| are at most `extent`.
"""

import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from datasets.formats.cloud import Cloud
from datasets.scenes import conventions, sensor
from datasets.scenes.reader import PointSource, SceneReader
from ops import ground, registration, rotations, sampling, threads, voxels
from ops.errors import InputError, prefix_errors

# Identifies `ops.ground` in prepared data and workdirs. Change it whenever its results change.
GROUND_REMOVAL = "concentric-zones"
DEFAULT_READER = SceneReader(min_range=sensor.MIN_RANGE)

_PREVIOUS_POSE, _CURRENT_POSE, _NEXT_POSE = range(3)  # Indices into `Scan.standing`.
_CROP_SCALE = 1.5  # Times `extent`, so that the box stays covered after a translation or rotation.
_MAX_COORDINATE_SUM = 1000.0  # Metres. Some drivers mark missing returns with huge values.
_MIN_OBSTACLE_HEIGHT = 0.4  # Metres above the lowest point of the same cell.
_MIN_OBSTACLE_POINTS = 10
_FLATNESS_CELL_SIZE = 2.0  # Metres.
_MIN_POINT_COUNT_RATIO = 1 / 3  # Relative to the previous scan. A smaller scan is truncated.
_SUBSAMPLED_POINT_COUNT = 50_000  # Suffices for registration and ground removal from other poses.
_ONLY_GROUND_MESSAGE = (
    "The scan contains only ground around the sensor. If it should have obstacles, check that z "
    "is up."
)


class Scan(NamedTuple):
    """The obstacle points of one scan in and around the box, projected to x and y.

    Ground removal classifies patches centred on the sensor, so its result changes as the sensor
    moves. Running it from the predicted next pose as well anticipates much of that change.

    The field names are the record keys of prepared drives.

    Attributes:
        nearby: float32 `[K, 2]`, the points that are obstacles from any of the three poses.
        standing: bool `[3, K]`, the obstacle masks from the previous, current and next pose.
        motion: `[3, 3]`, the homogeneous transform from the previous scan's coordinates to this
            scan's.
    """

    nearby: np.ndarray
    standing: np.ndarray
    motion: np.ndarray

    @classmethod
    def from_points(cls, points: np.ndarray, motion: np.ndarray) -> Scan:
        """Creates a scan whose points are obstacles from every pose.

        Args:
            points: float32 `[K, 2]`.
            motion: `[3, 3]`, as the attribute.

        Returns:
            The scan.
        """
        return cls(points, np.ones((3, len(points)), bool), motion)

    @property
    def points(self) -> np.ndarray:
        """The obstacles `[M, 2]` as classified from the current pose."""
        return self.nearby.compress(self.standing[_CURRENT_POSE], axis=0)

    @property
    def motion_compensated_points(self) -> np.ndarray:
        """The obstacles `[M, 2]` from the next pose, in its coordinates at constant velocity."""
        return registration.transform_points(
            self.nearby.compress(self.standing[_NEXT_POSE], axis=0), self.motion
        )

    def downsample_voxels(self, cell_size: float) -> Scan:
        """Merges near-duplicate points, such as those of a wall after projection.

        Args:
            cell_size: the side of a grid cell, in metres.

        Returns:
            A scan with one point per cell and combination of obstacle masks.
        """
        mask_codes = np.packbits(self.standing, axis=0)[0]
        indices = voxels.thin(np.pad(self.nearby, [(0, 0), (0, 1)]), cell_size, mask_codes)[0]
        return Scan(
            self.nearby.take(indices, axis=0), self.standing.take(indices, axis=1), self.motion
        )


def is_inside_box(points: np.ndarray, extent: float) -> np.ndarray:
    """Tests which points lie in the box.

    Args:
        points: `[N, 2 or more]`.
        extent: half the side of the box.

    Returns:
        bool `[N]`.
    """
    return np.maximum(np.abs(points[:, 0]), np.abs(points[:, 1])) <= extent


def sample_view(
    points: np.ndarray, extent: float, point_count: int, start_index: int = 0
) -> np.ndarray:
    """Crops to the box, then applies farthest point sampling. Every cloud is scored in this form.

    Args:
        points: `[N, 2]`.
        extent: half the side of the box.
        point_count: the maximum number of points.
        start_index: the first point of the sampling, modulo the number of points in the box.

    Returns:
        `[M, 2]`, with M <= `point_count`.
    """
    points = points.compress(is_inside_box(points, extent), axis=0)
    if len(points) <= point_count:
        return points
    return points[sampling.farthest_points(points, point_count, start_index % len(points))]


def _is_flat(points: np.ndarray, extent: float) -> bool:
    """Whether the box has no obstacles, apart from a few outliers."""
    points = points[:: 1 + len(points) // 10_000]
    points = points[is_inside_box(points, extent)]
    cells = ((points[:, :2] + extent) / _FLATNESS_CELL_SIZE).astype(np.int64)
    grid_size = int(2 * extent / _FLATNESS_CELL_SIZE) + 1
    cell_indices = cells[:, 0] * grid_size + cells[:, 1]
    min_z = np.full(grid_size * grid_size, np.inf, "f4")
    np.minimum.at(min_z, cell_indices, points[:, 2])
    heights = points[:, 2] - min_z[cell_indices]
    return bool(np.count_nonzero(heights > _MIN_OBSTACLE_HEIGHT) < _MIN_OBSTACLE_POINTS)


class ScanPreprocessor:
    """Removes the ground, projects to 2D and estimates the motion, for the scans of one sequence.

    Args:
        sensor_height: the sensor's height above the ground, in metres.
        extent: half the side of the box, in metres.
        use_next_pose: also run ground removal from the next pose, predicted at constant velocity.
        use_previous_pose: also run it from the previous pose. An unused pose repeats the obstacle
            mask of the current pose.
        reader: converts scans to metres with z up. Points within its `min_range` are dropped.
    """

    def __init__(
        self,
        sensor_height: float,
        extent: float,
        use_next_pose: bool = False,
        use_previous_pose: bool = False,
        reader: SceneReader = DEFAULT_READER,
    ) -> None:
        self._reader = reader
        self._ground = ground.Ground(sensor_height)
        self._odometry = registration.Odometry()
        self._extra_poses = [_PREVIOUS_POSE] * use_previous_pose + [_NEXT_POSE] * use_next_pose
        self._extent = extent
        self._motion = np.eye(3)
        self._previous_point_count = 0

    def skip_scan(self) -> None:
        """Records a missing scan. The next scan reuses the latest motion estimate."""
        self._odometry.previous_cloud = None

    def _read_coordinates(self, source: PointSource) -> np.ndarray:
        """Without column names, the first three columns of a plain array are its coordinates."""
        reader = self._reader
        if isinstance(source, str | os.PathLike | Cloud):
            return reader.read_coordinates(source)
        points = np.asarray(source)
        if not points.size:
            raise InputError("The scan is empty. Check the sensor or the file.")
        if points.dtype.names or reader.columns or reader.overrides.columns:
            return reader.read_coordinates(points)
        if points.ndim != 2 or points.shape[1] < 3 or points.dtype.kind not in "fiu":
            raise InputError(
                "A scan must be a numeric array of shape [N, 3 or more], "
                f"got {points.dtype} {list(points.shape)}."
            )
        return reader.read_coordinates(Cloud(points[:, :3]))

    def _validate_scan(self, points: np.ndarray) -> np.ndarray:
        """Returns float32 `[M, 3]` without missing returns or the vehicle's, if they are a scan."""
        sensor_height, overrides = self._ground.sensor_height, self._reader.overrides
        coordinates = np.ascontiguousarray(points.T, np.float32)
        if not self._previous_point_count:
            conventions.require_scan_convention(
                coordinates.T, sensor_height, overrides.unit is None, overrides.up_axis is None
            )
        l1_norms = sum(np.abs(coordinates))  # 0 also marks a missing return.
        valid_mask = (l1_norms > 0) & (l1_norms < _MAX_COORDINATE_SUM)
        valid_mask &= ~sensor.is_near_sensor(coordinates.T, self._reader.min_range, sensor_height)
        points = coordinates.compress(valid_mask, axis=1).T
        if not is_inside_box(points, self._extent).any():
            raise InputError(
                f"The scan has no point within {self._extent:g} m of the origin and beyond its "
                "minimum range. The sensor must be at the origin, and another unit than metres "
                "needs --unit (config.data.unit in training)."
            )
        if _is_flat(points, self._extent):
            raise InputError(_ONLY_GROUND_MESSAGE)
        previous_point_count, self._previous_point_count = self._previous_point_count, len(points)
        if len(points) < _MIN_POINT_COUNT_RATIO * previous_point_count:
            raise InputError(
                f"The scan appears truncated: it has {len(points):,} points, and the previous scan "
                f"had {previous_point_count:,}. Check the sensor or the file."
            )
        return points

    def __call__(self, source: PointSource) -> Scan:
        """Processes the next scan of the sequence.

        Args:
            source: a file, a `Cloud`, an array `[N, 3 or more]` or a structured array, with the
                sensor at the origin.

        Returns:
            The obstacles, and the motion since the previous scan.

        Raises:
            InputError: if the scan is empty, malformed or truncated, appears to have another unit
                or up axis, or has no obstacle in the box. The message names a file.
        """
        points = self._read_coordinates(source)
        if not isinstance(source, str | os.PathLike):
            return self._process_scan(points)
        with prefix_errors(source):
            return self._process_scan(points)

    def _process_scan(self, points: np.ndarray) -> Scan:
        points = self._validate_scan(points)
        crop_mask = is_inside_box(points, _CROP_SCALE * self._extent)
        obstacle_mask = self._ground.above(points) & crop_mask
        obstacles = points.T.compress(obstacle_mask, axis=1).T
        if not is_inside_box(obstacles, self._extent).any():
            raise InputError(_ONLY_GROUND_MESSAGE)
        stride = max(1, len(points) // _SUBSAMPLED_POINT_COUNT)
        motion = self._odometry.step(obstacles[::stride])
        self._motion = self._motion if motion is None else motion
        obstacle_masks = np.stack([obstacle_mask] * 3)
        for pose in self._extra_poses:
            transform = self._motion if pose == _NEXT_POSE else np.linalg.inv(self._motion)
            transformed = np.c_[
                registration.transform_points(points[::stride, :2], transform), points[::stride, 2]
            ]
            obstacle_masks[pose] = False
            obstacle_masks[pose, ::stride] = self._ground.above(transformed) & crop_mask[::stride]
        keep_mask = obstacle_masks.any(axis=0)
        projected = np.ascontiguousarray(points.T[:2].compress(keep_mask, axis=1).T)
        return Scan(projected, obstacle_masks.compress(keep_mask, axis=1), self._motion)


def align_scans(scan_history: Sequence[Scan]) -> list[np.ndarray]:
    """Transforms scans to the coordinates of the next scan, assuming constant velocity.

    Args:
        scan_history: consecutive scans, oldest first.

    Returns:
        The obstacles `[M, 2]` of each scan, in the same order.
    """
    transform, aligned_clouds = scan_history[-1].motion, []
    for scan in reversed(scan_history):
        aligned_clouds.append(registration.transform_points(scan.points, transform))
        transform = transform @ scan.motion
    return aligned_clouds[::-1]


def select_latest(clouds: Sequence[np.ndarray], cloud_count: int) -> list[np.ndarray]:
    """Selects the latest clouds of a history.

    Args:
        clouds: at least one cloud, oldest first.
        cloud_count: the output length. A shorter history is left-padded with its oldest cloud.

    Returns:
        `cloud_count` clouds, oldest first.
    """
    return [clouds[max(index, 0)] for index in range(len(clouds) - cloud_count, len(clouds))]


def stack_views(
    clouds: Sequence[np.ndarray], extent: float, point_count: int, start_index: int = 0
) -> np.ndarray:
    """Applies `sample_view` to each cloud, and stacks the results.

    Args:
        clouds: T clouds `[N, 2]` of any sizes. One with no point in the box is clipped to the box.
        extent: half the side of the box.
        point_count: the size of a view. The points of a smaller view are repeated.
        start_index: the first point of the farthest point sampling.

    Returns:
        `[T, point_count, 2]`.
    """

    def sample_padded_view(cloud: np.ndarray) -> np.ndarray:
        points = sample_view(cloud, extent, point_count, start_index)
        return np.resize(points if len(points) else cloud.clip(-extent, extent), (point_count, 2))

    return np.stack(threads.map_parallel(sample_padded_view, clouds))


def transform_scans(scans: Sequence[Scan], transform: np.ndarray, reverse_time: bool) -> list[Scan]:
    """Augments a sequence by a change of coordinates, and optionally by time reversal.

    Args:
        scans: consecutive scans, oldest first.
        transform: `[3, 3]`, a homogeneous 2D transform.
        reverse_time: whether to reverse the order. That also rotates the scans by 180 degrees, so
            that the sensor still moves forwards.

    Returns:
        Consecutive scans, whose motions are in the new coordinates.
    """
    if reverse_time:
        scans = [
            Scan(scan.nearby, scan.standing[::-1], np.linalg.inv(next_scan.motion))
            for scan, next_scan in zip(scans, (*scans[1:], scans[-1]), strict=True)
        ][::-1]
        transform = transform @ rotations.make_planar_transform(np.pi)
    inverse = np.linalg.inv(transform)
    return [
        Scan(
            registration.transform_points(scan.nearby, transform),
            scan.standing,
            transform @ scan.motion @ inverse,
        )
        for scan in scans
    ]
