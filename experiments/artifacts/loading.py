"""Loading a trained model from a preset or a workdir."""

import os

import keras
from ml_collections import ConfigDict

import hilbertnet  # noqa: F401 - These three imports register Keras classes.
import point2point  # noqa: F401
from experiments.artifacts.checkpoints import CheckpointManager
from experiments.artifacts.workdir import Workdir, find_model
from experiments.networks import foldingnet  # noqa: F401
from ops.errors import InputError


def load_model(model: str | os.PathLike, task: str) -> tuple[ConfigDict, keras.Model]:
    """Loads an exported model with its config.

    Args:
        model: a preset name, or the path of a workdir.
        task: the task that the model must have been trained for.

    Returns:
        The stored config, and the Keras model that takes raw points.

    Raises:
        InputError: if the model is missing, corrupt, or for another task.
    """
    source = find_model(os.fspath(model))
    if (config := source.read_config()).task != task:
        raise InputError(f"{model} is a model for {config.task}, not for {task}.")
    if not source.model_file.is_file():
        raise InputError(f"{source.path} has no model.keras. Run its training to the end.")
    with source.open_model_file() as path:
        return config, keras.saving.load_model(path, compile=False)


def load_weights(model: keras.Model, source: Workdir) -> None:
    """Loads the exported weights, or the latest checkpoint if the run is unfinished.

    Args:
        model: receives the weights. It must have the architecture of `source`.
        source: a preset or a workdir.

    Raises:
        InputError: if `source` has no readable weights.
    """
    if source.model_file.is_file():
        with source.open_model_file() as path:
            model.load_weights(path)
        return
    checkpoints = CheckpointManager(source.checkpoint_directory, model.network, None)
    if not checkpoints.restore_latest().step:
        raise InputError(f"{source.path} has no model.keras and no checkpoint. Train it first.")
