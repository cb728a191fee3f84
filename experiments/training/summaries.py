"""TensorBoard summaries."""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import tensorflow as tf
from ml_collections import ConfigDict
from tensorboard.plugins.mesh import summary_v2 as mesh

from experiments.metrics.evaluation import Evaluation

_MESH_VIEWER_CONFIG = {
    "camera": {"cls": "PerspectiveCamera", "fov": 35},
    "material": {"cls": "PointsMaterial", "size": 0.06},
}


class SummaryWriter:
    """Writes a run's config, scalars, images and point clouds as TensorBoard events.

    Args:
        directory: receives the event file.
    """

    def __init__(self, directory: Path) -> None:
        self._writer = tf.summary.create_file_writer(str(directory), flush_millis=10_000)

    def write_config(self, config: ConfigDict, step: int) -> None:
        """Writes `config` as JSON text at `step`."""
        # Indentation makes a Markdown code block, so that no value is parsed as markup.
        lines = json.dumps(config.to_dict(), indent=2).splitlines()
        with self._writer.as_default():
            tf.summary.text("config", "\n".join(f"    {line}" for line in lines), step=step)

    def write_scalars(self, values: Mapping[str, float], step: int) -> None:
        """Writes each of `values` under its key at `step`."""
        with self._writer.as_default():
            for name, value in values.items():
                tf.summary.scalar(name, value, step)

    def write_evaluation(self, split: str, evaluation: Evaluation, step: int) -> None:
        """Writes the metrics, images and clouds of `evaluation` as `<split>/<name>` at `step`."""
        metrics = {f"{split}/{name}": value for name, value in evaluation.metrics.items()}
        self.write_scalars(metrics, step)
        with self._writer.as_default():
            for name, image in evaluation.images.items():
                tf.summary.image(f"{split}/{name}", image[None], step)
            for name, (points, colours) in evaluation.clouds.items():
                mesh.mesh(
                    f"{split}/{name}",
                    points[None].astype(np.float32),
                    colors=colours[None].astype(np.int32),
                    config_dict=_MESH_VIEWER_CONFIG,
                    step=step,
                )
        self._writer.flush()

    def close(self) -> None:
        """Flushes and closes the event file."""
        self._writer.close()
