"""Metrics of a predicted scan against the true scan, for models and baselines alike."""

import itertools

import numpy as np

from datasets.transforms import scans
from ops import distances, grids, sampling

_RANGE_BIN_EDGES = (0, 10, 20, 30, np.inf)  # Metres from the sensor.
RANGE_BINS = {
    f"{lower}-{upper} m" if upper < np.inf else f"over {lower} m": (lower, upper)
    for lower, upper in itertools.pairwise(_RANGE_BIN_EDGES)
}


def compute_scores(
    predicted_points: np.ndarray,
    true_points: np.ndarray,
    extent: float,
    max_point_count: int,
    cell_size: float,
) -> dict[str, float]:
    """Crops and samples both scans, and compares them.

    Args:
        predicted_points: `[N, 2]`, in metres. They are clipped to the box if none is inside it.
        true_points: `[M, 2]`, in metres.
        extent: half the side of the box, in metres.
        max_point_count: the number of farthest points to keep of each scan, so that predicting
            more points cannot lower the Chamfer distance.
        cell_size: the side of an occupancy grid cell, in metres.

    Returns:
        `chamfer` and `emd` in metres; `iou`, `precision` and `recall` of the occupied cells; and
        `chamfer <bin>` for each of `RANGE_BINS` in which both scans have points.
    """
    if not scans.is_inside_box(predicted_points, extent).any():
        predicted_points = predicted_points.clip(-extent, extent)
    clouds = [
        scans.sample_view(cloud, extent, max_point_count)
        for cloud in (predicted_points, true_points)
    ]
    nearest_distances = distances.compute_nearest_distances(*clouds)
    emd_point_count = min(map(len, clouds))
    emd_clouds = [cloud[sampling.farthest_points(cloud, emd_point_count)] for cloud in clouds]
    predicted_grid, true_grid = (grids.compute_occupancy(c, extent, cell_size) for c in clouds)
    intersection = np.count_nonzero(predicted_grid & true_grid)
    scores = {
        "chamfer": float(sum(one_way.mean() for one_way in nearest_distances)),
        "emd": distances.emd(*emd_clouds),
        "iou": intersection / np.count_nonzero(predicted_grid | true_grid),
        "precision": intersection / np.count_nonzero(predicted_grid),
        "recall": intersection / np.count_nonzero(true_grid),
    }
    sensor_ranges = [np.linalg.norm(cloud, axis=1) for cloud in clouds]
    for name, (lower, upper) in RANGE_BINS.items():
        bin_distances = [
            one_way[(lower <= ranges) & (ranges < upper)]
            for one_way, ranges in zip(nearest_distances, sensor_ranges, strict=True)
        ]
        if all(map(len, bin_distances)):
            scores[f"chamfer {name}"] = float(sum(one_way.mean() for one_way in bin_distances))
    return scores
