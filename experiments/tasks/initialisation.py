"""Creates a config's task, and its model with random or trained weights."""

import pkgutil

import keras
from ml_collections import ConfigDict

from experiments.artifacts import ground_removal, loading
from experiments.artifacts.workdir import Workdir
from experiments.cli import settings
from experiments.cli.task_table import TASKS
from experiments.tasks.base import Task


def create_task(config: ConfigDict) -> Task:
    """Imports and instantiates the class that the task table lists for `config.task`."""
    return pkgutil.resolve_name(TASKS[config.task].task_class)(config)


def initialize_model(task: Task, source: Workdir | None) -> keras.Model:
    """Builds the task's model, after seeding the global generators with `config.seed`.

    Args:
        task: its config gives the architecture and the precision.
        source: a preset or workdir whose weights to load, or None for random weights. If it has
            other classes, `task.transfer_weights` adapts them.

    Returns:
        The model that takes raw points. Its `network` takes sorted points.

    Raises:
        InputError: if `source` has another architecture, or no readable weights.
    """
    policies = {name: name for name in ("float32", "mixed_bfloat16")}
    previous_policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy(settings.select_option(policies, task.config, "train.precision"))
    keras.utils.set_random_seed(task.config.seed)
    try:
        model = task.build_model()
    finally:
        keras.config.set_dtype_policy(previous_policy)
    if source:
        prefixes = ("task", *TASKS[task.config.task].architecture_fields)
        source.require_same_fields(task.config, prefixes, "Use that value, or omit --model.")
        source_config = source.read_config()
        ground_removal.report_mismatch(
            source.path, *map(ground_removal.get_method, (source_config, task.config))
        )
        if source_config.get("classes") == task.config.get("classes"):
            loading.load_weights(model, source)
        else:
            source_model = initialize_model(type(task)(source_config), source)
            task.transfer_weights(model, source_model, source_config)
    return model
