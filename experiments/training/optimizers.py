"""The optimizers and learning rate schedules."""

import math
from collections.abc import Callable

import keras

from experiments.cli import settings
from experiments.tasks.base import Task
from experiments.training.muon import Muon

_WARMUP_FRACTION = 0.03
_OPTIMIZERS = {"adam": keras.optimizers.Adam, "muon": Muon}
# Each tells whether a variable decays. Attention layers have biases and radii of rank 2 or more.
_DECAY_SCOPES: dict[str, Callable[[keras.Variable], bool]] = {
    "matrices": lambda variable: (
        variable.ndim > 1 and not variable.name.endswith(("bias", "gamma", "beta", "reach"))
    ),
    "all": lambda variable: True,
}
# Each maps the run's progress in [0, 1] to a factor of the learning rate.
SCHEDULES: dict[str, Callable[[float], float]] = {
    "constant": lambda progress: 1.0,
    "halving": lambda progress: 0.5 ** int(4 * progress),
    "cosine": lambda progress: min(
        0.05 + progress / _WARMUP_FRACTION, 0.5 + math.cos(math.pi * progress) / 2
    ),
}


def make_optimizer(task: Task, network: keras.Model) -> keras.optimizers.Optimizer:
    """Creates the optimizer that `config.train` specifies.

    Args:
        task: provides the config.
        network: the network to train.

    Returns:
        The optimizer, built for the network's trainable variables.

    Raises:
        InputError: if `config.train.optimizer` or `config.train.decay_scope` is unknown.
    """
    train_config = task.config.train
    optimizer_class = settings.select_option(_OPTIMIZERS, task.config, "train.optimizer")
    optimizer = optimizer_class(
        train_config.learning_rate, weight_decay=train_config.weight_decay or None
    )
    is_decayed = settings.select_option(_DECAY_SCOPES, task.config, "train.decay_scope")
    optimizer.exclude_from_weight_decay(
        [variable for variable in network.trainable_variables if not is_decayed(variable)]
    )
    optimizer.build(network.trainable_variables)
    return optimizer
