"""Detects that a network's code has changed since its weights were saved.

A probe is one input with a sample of its output. Unlike a hash of the source code, it is not
affected by an upgrade or a refactoring that leaves the network's function unchanged.
"""

from collections.abc import Mapping

import keras
import numpy as np
import tensorflow as tf

from experiments.inference import graphs
from ops import sampling

_OUTPUT_SIZE = 1024
_CPU_FLOAT32_TOLERANCE = 2e-3
_REDUCED_PRECISION_TOLERANCE = 0.1  # For bfloat16, and for a GPU's TF32.


def compute_probe(
    network: keras.Model, example: Mapping[str, np.ndarray], precision: str
) -> dict[str, np.ndarray]:
    """Runs a network on one example, without changing its variables.

    Args:
        network: the network to identify.
        example: has the network's inputs, without a batch axis. A probe is such an example.
        precision: the network's `config.train.precision`.

    Returns:
        The inputs, a sample of the `output`, and the relative `tolerance` of its comparison.
    """
    inputs = {name: example[name] for name in graphs.INPUT_NAMES if name in example}
    batch = {name: tf.constant(value[None]) for name, value in inputs.items()}
    output = np.ravel(tf.cast(network(graphs.select_inputs(batch), training=False), tf.float32))
    is_exact = precision == "float32" and not tf.config.list_logical_devices("GPU")
    return {
        **inputs,
        "output": output[sampling.make_even_indices(len(output), min(len(output), _OUTPUT_SIZE))],
        "tolerance": np.array(_CPU_FLOAT32_TOLERANCE if is_exact else _REDUCED_PRECISION_TOLERANCE),
    }


def matches_probe(network: keras.Model, probe: Mapping[str, np.ndarray], precision: str) -> bool:
    """Checks that a network with restored weights still gives the output that was saved.

    Args:
        network: the network to check.
        probe: the result of `compute_probe` when the weights were saved.
        precision: the network's `config.train.precision`.

    Returns:
        False if the median error exceeds the tolerance. The median ignores the few points whose
        neighbours depend on rounding.
    """
    current_probe = compute_probe(network, probe, precision)
    actual, expected = current_probe["output"], probe["output"]
    tolerance = max(float(probe["tolerance"]), float(current_probe["tolerance"]))
    return actual.shape == expected.shape and not (
        np.median(np.abs(actual - expected)) > tolerance * np.sqrt(np.mean(expected**2))
    )
