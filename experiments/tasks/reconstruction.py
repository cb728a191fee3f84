"""Reconstruction through a latent code: section VI-D of Point2Point."""

from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf
from ml_collections import ConfigDict

from datasets.pipeline import Example
from datasets.transforms import augmentation, shapes
from datasets.transforms.subsets import Record
from experiments.cli import settings
from experiments.export.saved_model import Endpoint
from experiments.inference import graphs
from experiments.metrics.evaluation import Evaluation, compute_mean_metrics
from experiments.networks.reconstruction_networks import build_reconstruction_network
from experiments.tasks.base import Batch, Task
from experiments.tasks.cloud_loss import build_cloud_loss
from experiments.visualization import cloud_images
from ops import distances, sampling, threads
from point2point import models

_PREVIEW_COUNT = 6
_MAX_EMD_POINTS = 2048  # Larger clouds are downsampled, because the exact EMD takes cubic time.


def _compute_scores(predicted_points: np.ndarray, true_points: np.ndarray) -> dict[str, float]:
    emd_point_count = min(len(true_points), _MAX_EMD_POINTS)
    emd_clouds = [
        cloud[sampling.farthest_points(cloud, emd_point_count)]
        for cloud in (predicted_points, true_points)
    ]
    return {
        "chamfer_larger": distances.chamfer(predicted_points, true_points, "larger"),
        "emd": distances.emd(*emd_clouds),
    }


class Reconstruction(Task):
    """Trains an autoencoder.

    An example has `points [N, 3]` in the unit ball, and the `scale` at which they are scored.

    Raises:
        InputError: if a field of `config.loss` is invalid.
    """

    primary_metrics = {
        "chamfer_larger": "larger of the two mean nearest-neighbour distances (shapes: unit ball)",
        "emd": "mean distance under the optimal assignment",
    }

    def __init__(self, config: ConfigDict) -> None:
        super().__init__(config)
        self.cloud_loss = build_cloud_loss(config)

    def make_example(self, record: Record, rng: np.random.Generator, training: bool) -> Example:
        data_config = self.config.data
        points = record["points"]
        start_index = 0
        if training:
            points = augmentation.augment_shape(
                points,
                rng,
                settings.get_network_up_axis(self.config),
                data_config.rotate,
                data_config.stretch,
            )
            start_index = int(rng.integers(len(points)))
        points = shapes.prepare_shape(points, data_config.points, start_index)
        inputs = graphs.make_example(points, settings.has_rank_input(self.config))
        return {**inputs, "scale": np.array(record.get("scale", 1), np.float32)}

    def build_model(self) -> keras.Model:
        return models.Reconstructor(build_reconstruction_network(self.config))

    def compute_losses(self, batch: Batch, outputs: tf.Tensor) -> dict[str, tf.Tensor]:
        return self.cloud_loss(outputs, batch["points"])

    def evaluate_network(
        self, network: keras.Model, records: Sequence[Record], is_test: bool
    ) -> Evaluation:
        # The baseline stores as many coordinates as the latent code has values.
        baseline_point_count = min(
            max(self.config.model.code_size // 3, 1), self.config.data.points
        )

        def score_model(example: Example) -> dict[str, float]:
            scale = example["scale"]
            return _compute_scores(scale * example["output"], scale * example["points"])

        def score_baseline(example: Example) -> dict[str, float]:
            points = example["scale"] * example["points"]
            farthest_points = points[sampling.farthest_points(points, baseline_point_count)]
            return _compute_scores(np.resize(farthest_points, points.shape), points)

        model_scores, baseline_scores = [], []
        previews: list[Example] = []
        for examples in self.predict_batches(network, records):
            model_scores += threads.map_parallel(score_model, examples)
            baseline_scores += threads.map_parallel(score_baseline, examples if is_test else [])
            previews += examples[: _PREVIEW_COUNT - len(previews)]
        up_axis = settings.get_network_up_axis(self.config)
        cloud_pairs = [
            [cloud_images.convert_to_y_up(example[key], up_axis) for key in ("points", "output")]
            for example in previews
        ]
        baseline_name = f"{baseline_point_count} farthest points"
        return Evaluation(
            compute_mean_metrics(model_scores),
            {baseline_name: compute_mean_metrics(baseline_scores)} if is_test else {},
            {"reconstructions": cloud_images.render_comparison(cloud_pairs, ("input", "output"))},
            {"input_beside_output": cloud_images.build_comparison_cloud(cloud_pairs[:2])},
        )

    def build_endpoints(self, model: keras.Model) -> dict[str, Endpoint]:
        points_signature = [tf.TensorSpec((None, None, 3), name="points")]
        code_signature = [
            tf.TensorSpec((None, self.config.model.code_size), name="code"),
            tf.TensorSpec((None, 3), name="centre"),
            tf.TensorSpec((None,), name="scale"),
        ]
        return {
            "serve": (lambda points: {"points": model(points)}, points_signature),
            "encode": (lambda points: model.encode(points), points_signature),
            "decode": (
                lambda code, centre, scale: {"points": model.decode(code, centre, scale)},
                code_signature,
            ),
        }
