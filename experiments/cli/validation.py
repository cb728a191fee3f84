"""Range checks of config fields."""

import importlib.util
import math

from ml_collections import ConfigDict

from experiments.cli.settings import flatten_config
from experiments.cli.task_table import TASKS
from ops.errors import InputError

_POSITIVE_FIELDS = (
    "data.points",
    "train.batch_size",
    "train.epochs",
    "train.learning_rate",
    "train.log_every",
    "train.validate_every",
    "train.checkpoint_every",
    "eval.batch_size",
    "loss.epsilon",
    "loss.iterations",
    "data.extent",
    "model.scans",
    "eval.cell",
    "eval.horizon",
    "eval.votes",
    "data.grid",
    "data.unit",
    "model.head",
)
_FRACTION_FIELDS = (
    "data.thinning",
    "data.quarter_turns",
    "data.drop_features",
    "train.dropout",
    "loss.smoothing",
)


def require_litert(task: str) -> None:
    """Checks that a task's models can be exported to LiteRT.

    Args:
        task: a key of `TASKS`.

    Raises:
        InputError: if the task has no LiteRT export, or `ai_edge_litert` is not installed.
    """
    if not TASKS[task].litert_spec:
        supported_tasks = " and ".join(name for name, entry in TASKS.items() if entry.litert_spec)
        raise InputError(f"LiteRT and int8 are supported for {supported_tasks}, not for {task}.")
    if not importlib.util.find_spec("ai_edge_litert"):
        raise InputError("LiteRT is not installed. Run: pip install ai-edge-litert")


def validate_config(config: ConfigDict) -> None:
    """Checks the ranges of the numeric fields, and that `eval.int8` is supported if it is set.

    Args:
        config: a complete config.

    Raises:
        InputError: for the first invalid field.
    """
    if config.eval.int8:
        require_litert(config.task)
    for field, value in flatten_config(config):
        if type(value) in (int, float) and not (
            0 <= value < math.inf and (value or field not in _POSITIVE_FIELDS)
        ):
            constraint = "positive" if field in _POSITIVE_FIELDS else "non-negative"
            raise InputError(f"config.{field} must be finite and {constraint}, got {value}.")
        if field in _FRACTION_FIELDS and value >= 1:
            raise InputError(f"config.{field} must be in [0, 1), got {value}.")
        if field == "data.up_axis" and value > 2:
            raise InputError(f"config.data.up_axis must be 0, 1 or 2, got {value}.")
