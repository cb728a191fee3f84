"""Converts a scan history to network inputs, and the network's output to the next scan."""

from collections.abc import Iterator, Sequence

import numpy as np
from ml_collections import ConfigDict

from datasets.transforms import scans
from datasets.transforms.scans import Scan
from experiments.cli import settings
from experiments.inference import graphs
from ops import hilbert
from point2point.models.forecaster import PAPER_METHODS, PROPOSAL_VIEW_INDICES, UNALIGNED_SCAN_COUNT


class ForecastViews:
    """The pre- and post-processing of an occupancy network, in NumPy.

    A view is a scan cropped to the box and sampled to a fixed number of points.
    `models.Forecaster` computes the same inputs in tensor ops.

    Args:
        config: an occupancy config.

    Attributes:
        scan_count: the number of scans that a paper method reads, or the merged method aligns.
        history_length: the number of scans that a caller must retain.
        is_multi_scan: whether `config.model.method` is "merged".
        extent: half the side of the box, in metres.
        point_count: the number of points per view.
    """

    def __init__(self, config: ConfigDict) -> None:
        scan_counts = {**PAPER_METHODS, "merged": config.model.scans}
        self.scan_count = settings.select_option(scan_counts, config, "model.method")
        self.history_length = max(self.scan_count, UNALIGNED_SCAN_COUNT)
        self.is_multi_scan = config.model.method == "merged"
        self.include_ranks = config.model.second_curve
        self.extent = config.data.extent
        self.point_count = config.data.points

    def stack_views(self, clouds: Sequence[np.ndarray], start_index: int) -> np.ndarray:
        """Returns the views `[len(clouds), point_count, 2]`, scaled to [-1, 1]."""
        return scans.stack_views(clouds, self.extent, self.point_count, start_index) / self.extent

    def make_example(
        self, scan_history: Sequence[Scan], start_index: int = 0, only_aligned: bool = False
    ) -> dict[str, np.ndarray]:
        """Builds the network inputs.

        Args:
            scan_history: the latest scans, oldest first.
            start_index: the first point of farthest point sampling.
            only_aligned: merged method only. Substitutes aligned scans for the unaligned and
                motion-compensated ones, as for a caller of the SavedModel who has no others.

        Returns:
            The result of `graphs.make_example`. The merged method adds `views [V, point_count, 2]`.
        """
        sensor_scans = [scan.points for scan in scan_history]
        if not self.is_multi_scan:
            latest_scans = scans.select_latest(sensor_scans, self.scan_count)
            views = hilbert.sort(self.stack_views(latest_scans, start_index))
            return graphs.make_example(np.hstack(list(views)[::-1]), self.include_ranks, 2)
        aligned_scans = scans.align_scans(scan_history)
        if only_aligned:
            unaligned_scans = aligned_scans
            motion_compensated_scan = aligned_scans[-1]
        else:
            unaligned_scans = sensor_scans
            motion_compensated_scan = scan_history[-1].motion_compensated_points
        clouds = [
            *scans.select_latest(aligned_scans, self.scan_count),
            *scans.select_latest(unaligned_scans, UNALIGNED_SCAN_COUNT),
            motion_compensated_scan,
        ]
        views = self.stack_views(clouds, start_index)
        view_one_hot = np.eye(len(PROPOSAL_VIEW_INDICES), dtype="f4").repeat(self.point_count, 0)
        proposals = np.c_[views[list(PROPOSAL_VIEW_INDICES)].reshape(-1, 2), view_one_hot]
        proposals = proposals.take(hilbert.argsort(proposals[:, :2]), axis=0)
        return {**graphs.make_example(proposals, self.include_ranks, 2), "views": views}

    def forecast_scan(self, forward: graphs.Forward, scan_history: Sequence[Scan]) -> np.ndarray:
        """Predicts the next scan, as distinct points `[M, 2]` inside the box, in metres."""
        example = self.make_example(scan_history[-self.history_length :])
        points = graphs.run_example(forward, example)
        if self.is_multi_scan:
            points = points[np.argsort(-points[:, 2], kind="stable")[: self.point_count], :2]
        points = np.ascontiguousarray(points * np.float32(self.extent))
        points = np.unique(points.view(np.complex64)).view(np.float32).reshape(-1, 2)
        inside_mask = scans.is_inside_box(points, self.extent)
        return points[inside_mask] if inside_mask.any() else points.clip(-self.extent, self.extent)

    def forecast_sequence(
        self, forward: graphs.Forward, scan_history: Sequence[Scan]
    ) -> Iterator[np.ndarray]:
        """Yields an unbounded autoregressive rollout of `forecast_scan`."""
        scan_history = list(scan_history)
        while True:
            yield (points := self.forecast_scan(forward, scan_history))
            aligned_points = scans.align_scans(scan_history[-1:])[0]
            outside_points = aligned_points[~scans.is_inside_box(aligned_points, self.extent)]
            next_scan = Scan.from_points(np.r_[points, outside_points], scan_history[-1].motion)
            scan_history = [*scan_history[-self.history_length :], next_scan]
