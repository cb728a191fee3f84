"""Predicts the next scan of a live LiDAR."""

import collections
import itertools
import os
from typing import NamedTuple

import numpy as np

from datasets.formats.cloud import Columns
from datasets.scenes.reader import PointSource
from datasets.transforms import scans
from experiments.artifacts import ground_removal, input_settings, loading
from experiments.inference import forecasting, graphs
from experiments.inference.jobs import Options
from ops import grids
from ops.errors import InputError

_VOXEL_SIZE = 0.08  # Metres. Well below the point spacing of the network's input.


class Prediction(NamedTuple):
    """A forecast scan.

    Attributes:
        points: float32 `[M, 2]`, in metres in the coordinate frame of the forecast scan.
        grid: bool `[X, Y]`, true for occupied cells. Cell 0 starts at `-extent`.
    """

    points: np.ndarray
    grid: np.ndarray


class OccupancyStream:
    """Forecasts from the consecutive scans of one sensor, and retains only the last few.

    Args:
        model: an occupancy preset or workdir.
        sensor_height: metres above the ground. The default is that of the training data.
        columns: the column names of arrays and of files without a header.
        up: the scans' up axis: "x", "y" or "z".
        unit: the scans' length unit, in metres.
        min_range: metres. Nearer points are the vehicle itself, and no obstacles. It shrinks in
            proportion for a sensor below 1.7 m. These four default to the training data's, too.

    Attributes:
        extent: half the side of the grid, in metres.
        cell: the side of a grid cell, in metres.

    Raises:
        InputError: if `model` is not a trained occupancy model, or an option is invalid.
    """

    def __init__(
        self,
        model: str | os.PathLike = "occupancy-kitti",
        sensor_height: float | None = None,
        *,
        columns: Columns = (),
        up: str | None = None,
        unit: float | None = None,
        min_range: float | None = None,
    ) -> None:
        options = Options(columns=columns, up=up, unit=unit, min_range=min_range)
        config, forecaster = loading.load_model(model, "occupancy")
        ground_removal.report_mismatch(model, config.data.ground_removal, scans.GROUND_REMOVAL)
        self.views = forecasting.ForecastViews(config)
        self.forward = graphs.build_forward(forecaster.network, frozen=True)
        self.extent = config.data.extent
        self.cell = config.eval.cell
        self.sensor_height = sensor_height or config.data.sensor_height
        self.reader = input_settings.create_reader(config, options.make_overrides())
        self.reset()
        # Traces the network now, so that tracing does not add to the first scan's latency.
        warmup_scan = scans.Scan.from_points(np.zeros((1, 2), np.float32), np.eye(3))
        self.views.forecast_scan(self.forward, [warmup_scan])

    def reset(self) -> None:
        """Starts a new sequence."""
        self.preprocessor = scans.ScanPreprocessor(
            self.sensor_height, self.extent, self.views.is_multi_scan, reader=self.reader
        )
        self.scan_history: collections.deque[scans.Scan] = collections.deque(
            maxlen=self.views.history_length
        )

    def skip(self) -> None:
        """Records a dropped scan. The sensor is assumed to keep its velocity."""
        self.preprocessor.skip_scan()
        self.scan_history.clear()

    def push(self, points: PointSource, ahead: int = 1) -> Prediction:
        """Adds a scan to the history, and forecasts a later one.

        Args:
            points: an array `[N, 3 or more]`, a structured array, a `Cloud` or a file, with the
                sensor at the origin.
            ahead: the forecast horizon, in scans.

        Returns:
            The points and the occupancy grid of the scan `ahead` scans later.

        Raises:
            InputError: if the scan is empty, truncated or only ground, or appears to have another
                unit or up axis. It counts as dropped, and the stream accepts the next one.
        """
        try:
            self.scan_history.append(self.preprocessor(points).downsample_voxels(_VOXEL_SIZE))
        except InputError:
            self.skip()
            raise
        rollout = self.views.forecast_sequence(self.forward, list(self.scan_history))
        forecast = next(itertools.islice(rollout, ahead - 1, None))
        return Prediction(forecast, grids.compute_occupancy(forecast, self.extent, self.cell))

    def compute_observed_grid(self) -> np.ndarray:
        """Computes the occupancy of the last pushed scan, sampled as evaluation samples it.

        Returns:
            bool `[X, Y]`, with the layout of a predicted grid.
        """
        view = scans.sample_view(self.scan_history[-1].points, self.extent, self.views.point_count)
        return grids.compute_occupancy(view, self.extent, self.cell)
