"""Occupancy prediction of the next LiDAR scan: section VII of Point2Point."""

import functools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple, cast

import keras
import numpy as np
import tensorflow as tf
from ml_collections import ConfigDict

from datasets.builders.drives import Drives
from datasets.pipeline import Example
from datasets.transforms import scans
from datasets.transforms.scans import Scan
from datasets.transforms.subsets import Record
from experiments.cli import settings
from experiments.export.saved_model import Endpoint
from experiments.inference import forecasting
from experiments.metrics import occupancy_scores
from experiments.metrics.evaluation import Evaluation, Table, compute_mean_metrics
from experiments.tasks.base import Batch, Task
from experiments.tasks.cloud_loss import build_cloud_loss
from experiments.visualization import cloud_images
from ops import chamfer, expected_chamfer, grids, registration, rotations, sampling, threads
from ops.errors import InputError
from point2point import models
from point2point.models.forecaster import PROPOSAL_VIEW_INDICES

# A scan history -> the points `[M, 2]` of each following scan.
_Rollout = Callable[[Sequence[Scan]], Iterator[np.ndarray]]

_PREVIEW_COUNT = 4
# Training simulates these two cases, which also occur at inference.
_ONLY_ALIGNED_PROBABILITY = 0.1
_SHORT_HISTORY_PROBABILITY = 0.1
_SCORE_VARIANCE_WEIGHT = 1e-4  # Keeps the scores from saturating, where their gradient vanishes.


def _repeat_last_scan(scan_history: Sequence[Scan]) -> Iterator[np.ndarray]:
    while True:
        yield scan_history[-1].points


def _extrapolate_constant_velocity(scan_history: Sequence[Scan]) -> Iterator[np.ndarray]:
    points, motion = scan_history[-1].points, scan_history[-1].motion
    while True:
        yield (points := registration.transform_points(points, motion))


_BASELINES: dict[str, _Rollout] = {
    "repeat the last scan": _repeat_last_scan,
    "constant velocity": _extrapolate_constant_velocity,
}


class _ForecastResult(NamedTuple):
    method: str  # "model", or the name of a baseline.
    drive: str
    step: int  # 1 for the next scan.
    metrics: dict[str, float]


def _compute_method_means(
    results: Iterable[_ForecastResult], step: int = 1, drive: str | None = None
) -> dict[str, dict[str, float]]:
    """Averages each method's metrics at one rollout step, over one drive or all."""
    metrics_by_method: dict[str, list[dict[str, float]]] = {}
    for result in results:
        if result.step == step and drive in (None, result.drive):
            metrics_by_method.setdefault(result.method, []).append(result.metrics)
    return {method: compute_mean_metrics(group) for method, group in metrics_by_method.items()}


def _select_columns(table: Table, names: Collection[str]) -> Table:
    return {
        method: {name: metrics[name] for name in names if name in metrics}
        for method, metrics in table.items()
    }


class Occupancy(Task):
    """Predicts the next scan's points in the ground plane.

    An example has the inputs of `forecasting.ForecastViews` and `target_points [N, 2]`.

    Raises:
        InputError: if a field of `config.model` or `config.loss` is invalid, or the merged method
            does not support `config.data.points`.
    """

    primary_metrics = {
        "chamfer": "sum of the two mean nearest-neighbour distances, in metres",
        "emd": "mean distance under the optimal assignment, in metres",
        "iou": "IoU of the occupied cells, whose side is config.eval.cell metres",
        "precision": "fraction of the predicted cells that are occupied",
        "recall": "fraction of the occupied cells that are predicted",
    }

    def __init__(self, config: ConfigDict) -> None:
        super().__init__(config)
        self.views = forecasting.ForecastViews(config)
        self.use_matching = settings.select_option(
            {"index": False, "matching": True}, config, "model.differences"
        )
        self.cloud_loss = build_cloud_loss(config)
        point_count_multiple = math.lcm(
            expected_chamfer.POINT_COUNT_MULTIPLE // len(PROPOSAL_VIEW_INDICES),
            chamfer.SEGMENT_LENGTH,
        )
        if self.views.is_multi_scan and config.data.points % point_count_multiple:
            raise InputError(
                f"config.data.points must be a multiple of {point_count_multiple} "
                f"for the merged method, got {config.data.points}."
            )

    def load_splits(self) -> dict[str, Sequence[Record]]:
        history_length = self.views.history_length
        training_future_length = history_length - 1 if self.config.data.reverse else 1
        future_length = max(self.config.eval.horizon, training_future_length)
        return cast(Drives, self.builder).load_splits(history_length, future_length)

    def make_example(self, record: Record, rng: np.random.Generator, training: bool) -> Example:
        data_config = self.config.data
        scan_history, future_scans = record["past"], record["future"]
        transform = rotations.make_planar_transform(data_config.rotate * rng.uniform(-np.pi, np.pi))
        transform[:, 1] *= -1 if data_config.mirror and rng.random() < 0.5 else 1
        is_reversed = data_config.reverse and rng.random() < 0.5
        if is_reversed:
            window = [*scan_history[-2:], *future_scans[: self.views.history_length - 1]]
        else:
            window = [*scan_history, future_scans[0]]
        *scan_history, target_scan = scans.transform_scans(window, transform, is_reversed)
        if self.views.is_multi_scan and rng.random() < _SHORT_HISTORY_PROBABILITY:
            scan_history = scan_history[rng.integers(len(scan_history)) :]
        start_index = int(rng.integers(2**31))
        only_aligned = rng.random() < _ONLY_ALIGNED_PROBABILITY
        return {
            **self.views.make_example(scan_history, start_index, only_aligned),
            "target_points": self.views.stack_views([target_scan.points], start_index)[0],
        }

    def build_model(self) -> keras.Model:
        options = self.config.model.to_dict()
        method, scan_count, _ = (options.pop(name) for name in ("method", "scans", "differences"))
        network = (
            models.build_multi_scan_predictor(scan_count, **options)
            if self.views.is_multi_scan
            else models.translator(method, self.use_matching, **options)
        )
        return models.Forecaster(network, self.config.data.extent)

    def compute_losses(self, batch: Batch, outputs: tf.Tensor) -> dict[str, tf.Tensor]:
        if not self.views.is_multi_scan:
            return self.cloud_loss(outputs, batch["target_points"])
        points, scores = outputs[..., :2], outputs[..., 2]
        distance = expected_chamfer.compute_distance(points, scores, batch["target_points"])
        score_variance = tf.math.reduce_variance(scores, axis=1)
        return {
            "loss": distance + _SCORE_VARIANCE_WEIGHT * score_variance,
            "expected_chamfer_metres": distance * self.config.data.extent,
        }

    def evaluate_network(
        self, network: keras.Model, records: Sequence[Record], is_test: bool
    ) -> Evaluation:
        extent, point_count = self.config.data.extent, self.config.data.points
        cell_size = self.config.eval.cell
        horizon = self.config.eval.horizon if is_test else 1
        rollouts: dict[str, _Rollout] = {
            "model": functools.partial(self.views.forecast_sequence, self.get_forward(network)),
            **(_BASELINES if is_test else {}),
        }
        preview_indices = set(sampling.make_even_indices(len(records), _PREVIEW_COUNT))
        previews: dict[int, np.ndarray] = {}

        def render_preview(points: np.ndarray, true_points: np.ndarray) -> np.ndarray:
            clouds = (points, scans.sample_view(true_points, extent, point_count))
            return cloud_images.render_grid_overlay(
                *(grids.compute_occupancy(cloud, extent, cell_size) for cloud in clouds)
            )

        def score_record(index: int) -> list[_ForecastResult]:
            record, results = records[index], []
            for method, rollout in rollouts.items():
                forecasts = zip(record["future"][:horizon], rollout(record["past"]), strict=False)
                for step, (true_scan, points) in enumerate(forecasts, 1):
                    metrics = occupancy_scores.compute_scores(
                        points, true_scan.points, extent, point_count, cell_size
                    )
                    results.append(_ForecastResult(method, record["drive"], step, metrics))
                    if index in preview_indices and index not in previews:
                        previews[index] = render_preview(points, true_scan.points)
            return results

        results = score_record(0)  # Traces the network once, before the threads start.
        for record_results in threads.map_parallel(score_record, range(1, len(records))):
            results += record_results
        method_means = _compute_method_means(results)
        tables = self._build_tables(results)
        images = {"grids": np.hstack([previews[index] for index in sorted(previews)])}
        return Evaluation(method_means.pop("model"), method_means, images, {}, tables)

    def _build_tables(self, results: Sequence[_ForecastResult]) -> dict[str, Table]:
        """Breaks the metrics down by range, by drive, and by rollout step."""
        range_metrics = [f"chamfer {name}" for name in occupancy_scores.RANGE_BINS]
        tables = {"By range": _select_columns(_compute_method_means(results), range_metrics)}
        for drive in dict.fromkeys(result.drive for result in results):
            means = _compute_method_means(results, drive=drive)
            tables[f"Drive {drive}"] = _select_columns(means, self.primary_metrics)
        for step in sorted({result.step for result in results} - {1}):
            means = _compute_method_means(results, step)
            tables[f"{step} steps ahead"] = _select_columns(means, self.primary_metrics)
        return tables

    def build_endpoints(self, model: keras.Model) -> dict[str, Endpoint]:
        points_spec = tf.TensorSpec((None, None, None, 2), name="points")
        endpoints: dict[str, Endpoint] = {
            "serve": (lambda points: {"points": model(points)}, [points_spec])
        }
        if self.views.is_multi_scan:
            # `unmoved` is the unaligned scans, and `foreseen` the motion-compensated scan.
            endpoints["serve_all_views"] = (
                lambda points, unmoved, foreseen: {"points": model(points, unmoved, foreseen)},
                [
                    points_spec,
                    tf.TensorSpec(points_spec.shape, name="unmoved"),
                    tf.TensorSpec((None, None, 2), name="foreseen"),
                ],
            )
        return endpoints
