"""A task that is cheap to build, trace, evaluate and export, for the tests of the training loop."""

import keras
import numpy as np
import tensorflow as tf

from experiments.artifacts.workdir import Workdir
from experiments.cli import settings
from experiments.cli.task_table import TASKS
from experiments.metrics.evaluation import Evaluation
from experiments.tasks.reconstruction import Reconstruction
from experiments.training import runs
from point2point import layers


class TinyTask(Reconstruction):
    """The real input pipeline, with two layers, batch norm and a mean squared error."""

    primary_metrics = {"squared_error": "mean over all coordinates"}

    def build_model(self):
        network = keras.Sequential(
            [keras.Input((None, 3)), layers.ConvolutionUnit(8, 3), keras.layers.Dense(3)]
        )
        model = keras.Sequential([keras.Input((None, 3)), network])
        model.network = network
        return model

    def compute_losses(self, batch, outputs):
        return {"loss": tf.reduce_mean((outputs - batch["points"]) ** 2, axis=(1, 2))}

    def evaluate_network(self, network, records, is_test):
        points = np.stack([records[index]["points"] for index in range(len(records))])
        squared_error = np.mean((network(points, training=False).numpy() - points) ** 2)
        return Evaluation({"squared_error": float(squared_error)}, {}, {}, {})

    def build_endpoints(self, model):
        return {"serve": super().build_endpoints(model)["serve"]}


TINY_TASK_ENTRY = TASKS["reconstruct"]._replace(task_class=f"{__name__}:TinyTask")


def train_tiny_task(directory, strategy=None, **train_fields):
    """Trains in the workdir `directory`. `TINY_TASK_ENTRY` must be `TASKS["reconstruct"]`."""
    config = settings.load_config_file("configs/demo.py")
    config.data.update(points=64, generated=6, cache=str(directory.parent / "cache"), stretch=0.1)
    config.train.update(
        steps=10, schedule="constant", checkpoint_every=2, validate_every=4, xla=False
    )
    config.train.update(train_fields)
    return runs.train_and_evaluate(config, Workdir(directory), strategy=strategy)


def read_checkpoint(directory, step, prefixes=("model", "optimizer")):
    """Returns the variables of a workdir's checkpoint, flattened and concatenated."""
    with np.load(directory / f"checkpoints/step-{step:09d}.npz") as archive:
        return np.concatenate([archive[key].ravel() for key in archive if key.startswith(prefixes)])
