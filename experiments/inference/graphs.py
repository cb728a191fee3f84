"""Runs a network as a TensorFlow graph on NumPy arrays."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ops import hilbert

Arrays = Mapping[str, np.ndarray]
Forward = Callable[[Arrays], np.ndarray]  # A batch of examples -> the network's output.

INPUT_NAMES = ("points", "ranks", "views")
_MAX_EAGER_CALLS = 5  # Tracing and optimising a graph take as long as five to ten eager calls.


def make_example(
    sorted_points: np.ndarray, include_ranks: bool, dimensions: int = 3
) -> dict[str, np.ndarray]:
    """Builds the network inputs of one cloud.

    Args:
        sorted_points: `[N, dimensions + F]`, in Hilbert order.
        include_ranks: whether the network also reads the ranks along the second curve.
        dimensions: the number of coordinate columns.

    Returns:
        `points`, and with `include_ranks` also `ranks [N]`.
    """
    if not include_ranks:
        return {"points": sorted_points}
    ranks = hilbert.compute_second_ranks(sorted_points[:, :dimensions])
    return {"points": sorted_points, "ranks": ranks}


def select_inputs(batch: Mapping[str, Any]) -> Any:
    """Returns the `INPUT_NAMES` entries of `batch` as a list, or the entry if there is only one."""
    inputs = [batch[name] for name in INPUT_NAMES if name in batch]
    return inputs if len(inputs) > 1 else inputs[0]


def freeze_weights(function: Callable[..., Any], model: keras.Model) -> Callable[..., Any]:
    """Wraps `function` so that it reads the current weights of `model` as constants.

    TensorFlow then folds the batch norms once, when it loads the graph.
    """

    def call_frozen(*arguments: tf.Tensor) -> Any:
        with keras.StatelessScope([(weight, tf.constant(value)) for weight, value in weights]):
            return function(*arguments)

    weights = list(zip(model.weights, model.get_weights(), strict=True))
    return functools.wraps(function)(call_frozen)


def build_forward(
    network: keras.Model, frozen: bool = False, call_count: float = math.inf
) -> Forward:
    """Builds the inference function of `network`, which is traced once per input shape.

    Args:
        network: a model of the inputs that `select_inputs` returns.
        frozen: embeds the weights as constants. Faster, but later updates have no effect.
        call_count: the expected number of calls. A few calls run eagerly, without tracing.

    Returns:
        A function from a batch to the network's output. It raises `FloatingPointError` if the
        output is not finite.
    """

    def call_network(inputs: Any) -> tf.Tensor:
        return network(inputs, training=False)

    function: Callable[[Any], tf.Tensor] = call_network
    if call_count > _MAX_EAGER_CALLS:
        function = tf.function(
            freeze_weights(call_network, network) if frozen else call_network, autograph=False
        )

    def run_batch(batch: Arrays) -> np.ndarray:
        output = function(select_inputs(batch)).numpy()
        if not np.isfinite(output).all():
            raise FloatingPointError(
                "The model's output is not finite. Lower config.train.learning_rate."
            )
        return output

    return run_batch


def run_example(forward: Forward, example: Arrays) -> np.ndarray:
    """Runs `forward` on one example. Neither `example` nor the result has a batch axis."""
    return forward({name: value[None] for name, value in example.items()})[0]
