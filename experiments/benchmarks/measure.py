"""The result record of a benchmark, its Markdown table, and helpers common to the suites."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from experiments.metrics.timing import time_once
from experiments.tasks.base import Task
from experiments.training import optimizers, step
from ops import threads


class Measurement(NamedTuple):
    """One row of the benchmark table.

    Attributes:
        workload: what was timed.
        seconds: the time of this project's implementation.
        peer: the name of the other implementation, if any.
        peer_seconds: the time of the other implementation.
        check: the result of comparing the outputs, or other figures.
        matches_reference: whether the comparison passed.
    """

    workload: str
    seconds: float
    peer: str = ""
    peer_seconds: float | None = None
    check: str = ""
    matches_reference: bool = True


def describe_machine() -> str:
    """Returns the thread count, the GPU name and the TensorFlow version, as a sentence."""
    gpus = tf.config.list_physical_devices("GPU")
    gpu_name = (
        tf.config.experimental.get_device_details(gpus[0]).get("device_name") if gpus else "no GPU"
    )
    return f"{threads.THREAD_COUNT} cores, {gpu_name}, TensorFlow {tf.__version__}."


def compute_relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    """Returns the Euclidean norm of `actual - expected`, divided by that of `expected`."""
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def is_consistent_with_cpu(
    function: Callable[[], Any], result: np.ndarray, tolerance: float
) -> bool:
    """Checks a result from the GPU by recomputing it on the CPU.

    Args:
        function: computes the result.
        result: the output of `function` on the default device.
        tolerance: the bound on the relative error.

    Returns:
        Whether the error is below `tolerance`. True if there is no GPU.
    """
    if not tf.config.list_physical_devices("GPU"):
        return True
    with tf.device("CPU"):
        return compute_relative_error(result, time_once(function).result) < tolerance


def make_gradient_function(
    loss: Callable[[tf.Tensor, tf.Tensor], tf.Tensor], use_xla: bool = False
) -> Callable[..., tf.Tensor]:
    """Builds a `tf.function` that computes a loss and its gradient.

    Args:
        loss: maps clouds `[1, N, D]` and `[1, M, D]` to a loss `[1]`.
        use_xla: whether to compile the function with XLA.

    Returns:
        A function from `x [N, D]` and `y [M, D]` to the gradient `[N, D]` with respect to `x`.
    """

    def compute_gradient(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            tape.watch(x)
            value = loss(x[None], y[None])
        return tape.gradient(value, x) + 0 * value  # Keeps the value from being optimised away.

    return tf.function(compute_gradient, autograph=False, jit_compile=use_xla)


def make_training_step(
    task: Task, model: keras.Model, learning_rate: float = 0.0
) -> Callable[[Any], Any]:
    """Builds the training loop's step function, with a new optimizer.

    Args:
        task: supplies the loss and the config.
        model: the model whose network is trained.
        learning_rate: a constant rate. The default leaves the trainable weights unchanged.

    Returns:
        A function that trains on one batch and returns the loss.
    """
    optimizer = optimizers.make_optimizer(task, model.network)
    step_function = step.make_step(task, model.network, optimizer, tf.distribute.get_strategy())
    return lambda batch: step_function(batch, tf.constant(learning_rate))["loss"]


def _format_duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"


def print_table(measurements: Iterable[Measurement]) -> list[str]:
    """Prints a Markdown table, flushing each row as soon as it is measured.

    Args:
        measurements: the rows.

    Returns:
        The workloads whose outputs did not match their reference.
    """
    print("| Operation | Ours | Peer | Peer's time | Ratio | Check |\n|---|--:|---|--:|--:|---|")
    failed_workloads = []
    for workload, seconds, peer, peer_seconds, check, matches_reference in measurements:
        peer_cells = ("", "")
        if peer_seconds:
            peer_cells = (_format_duration(peer_seconds), f"{peer_seconds / seconds:.1f}x")
        if not matches_reference:
            check = f"DISAGREES: {check}"
            failed_workloads.append(workload)
        cells = (workload, _format_duration(seconds), peer, *peer_cells, check)
        print(f"| {' | '.join(cells)} |", flush=True)
    return failed_workloads
