"""The geometry of a single LiDAR scan, whose sensor is at the origin."""

import numpy as np

MIN_RANGE = 2.0  # Metres. A car's roof and bonnet are within this distance of its sensor.

_CAR_SENSOR_HEIGHT = 1.7
_MAX_SAMPLE_SIZE = 4096
# Beams that point down by about 8 to 30 degrees hit the ground near the sensor.
_MIN_BEAM_SLOPE, _MAX_BEAM_SLOPE = 0.14, 0.58
_GROUND_DEPTH_QUANTILE = 0.75  # Of those beams' returns. The shallower ones hit obstacles.
_MIN_GROUND_BEAM_FRACTION = 0.25
_GROUND_TOLERANCE = 0.15  # This and the radius are relative to the sensor's height.
_NEAR_GROUND_RADIUS = 5
_MIN_NEAR_GROUND_FRACTION = 0.04  # Of all points.
_MIN_NEAR_GROUND_POINTS = 100
# Of the near ground, within one sensor height. A uniformly sampled plane has 1 / 25 there.
_MAX_BLIND_ZONE_FRACTION = 0.005


def estimate_sensor_height(points: np.ndarray, up_axis: int = 2) -> float:
    """Measures the height of a level sensor from the ground around its blind zone.

    The test is independent of the length unit.

    Args:
        points: `[N, 3 or more]`. Rows that are not finite are ignored.
        up_axis: the index of the vertical axis.

    Returns:
        The height of the origin above the ground, or 0 if the points are not such a scan.
    """
    if len(points) > _MAX_SAMPLE_SIZE:  # A fixed stride could select the same beam every time.
        points = points[np.random.default_rng(0).integers(len(points), size=_MAX_SAMPLE_SIZE)]
    depths = -points[:, up_axis]
    radii = np.hypot(points[:, (up_axis + 1) % 3], points[:, (up_axis + 2) % 3])
    beam_mask = (depths > _MIN_BEAM_SLOPE * radii) & (depths < _MAX_BEAM_SLOPE * radii)
    if not beam_mask.any():
        return 0.0
    height = float(np.quantile(depths[beam_mask], _GROUND_DEPTH_QUANTILE))
    ground_mask = np.abs(depths - height) < _GROUND_TOLERANCE * height
    if ground_mask[beam_mask].mean() < _MIN_GROUND_BEAM_FRACTION:  # As on a slope.
        return 0.0
    ground_radii = radii[ground_mask]
    near_count = np.count_nonzero(ground_radii < _NEAR_GROUND_RADIUS * height)
    has_ground = near_count >= max(_MIN_NEAR_GROUND_FRACTION * len(points), _MIN_NEAR_GROUND_POINTS)
    is_blind = np.count_nonzero(ground_radii < height) <= _MAX_BLIND_ZONE_FRACTION * near_count
    return height if has_ground and is_blind else 0.0


def is_near_sensor(points: np.ndarray, min_range: float, sensor_height: float) -> np.ndarray:
    """Tests which points are within a scan's minimum range, as returns from the vehicle are.

    Args:
        points: `[N, 3 or more]`, in metres with z up.
        min_range: the horizontal and vertical distance, for a sensor on a car or higher.
        sensor_height: below 1.7 m, the distance shrinks in proportion, as the vehicle does.

    Returns:
        bool `[N]`, false for rows that are not finite.
    """
    radius = min_range * min(1, sensor_height / _CAR_SENSOR_HEIGHT)
    x, y, z = points[:, :3].T
    with np.errstate(over="ignore"):
        return (x * x + y * y < radius**2) & (np.abs(z) < radius)
