"""Benchmarks of Point2Point-L against stock Keras layers, and of an end-to-end training step."""

import contextlib
import functools
import math
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from unittest import mock

import keras
import numpy as np
import tensorflow as tf

from datasets import pipeline
from experiments.artifacts.workdir import Workdir
from experiments.benchmarks.inputs import Inputs
from experiments.benchmarks.measure import (
    Measurement,
    compute_relative_error,
    is_consistent_with_cpu,
    make_training_step,
)
from experiments.cli import settings
from experiments.export import saved_model
from experiments.metrics.timing import time_interleaved
from experiments.tasks.base import Batch
from experiments.tasks.reconstruction import Reconstruction
from point2point.layers import ConvolutionUnit


@contextlib.contextmanager
def use_stock_layers() -> Iterator[None]:
    """Patches `ConvolutionUnit` to use Keras's Conv1D or SeparableConv1D and BatchNormalization."""

    def build(self: Any, input_shape: Any) -> None:
        output_shape = self.compute_output_shape(input_shape)
        layer_class = keras.layers.SeparableConv1D if self.separable else keras.layers.Conv1D
        self.convolution = layer_class(
            output_shape[-1],
            self.kernel_size,
            padding="same",
            dilation_rate=self.dilation_rate,
            use_bias=False,
        )
        self.norm = keras.layers.BatchNormalization(
            epsilon=1e-5, gamma_initializer=keras.initializers.Constant(self.initial_scale)
        )
        self.convolution.build(input_shape)
        self.norm.build(output_shape)

    def call(self: Any, x: tf.Tensor, training: bool = False) -> tf.Tensor:
        return self.activation(self.norm(self.convolution(x), training=training))

    with mock.patch.multiple(ConvolutionUnit, build=build, call=call):
        yield


def _build_reference_model(task: Reconstruction, model: keras.Model) -> keras.Model:
    """Copies `model` to stock layers. Must be called within `use_stock_layers`."""
    reference_model = task.build_model()
    values = model.get_weights()
    # SeparableConv1D stores the depthwise and pointwise kernels in the opposite order.
    for index, weight in enumerate(model.weights):
        if weight.name == "depthwise":
            values[index - 1], values[index] = values[index], values[index - 1]
    reference_model.set_weights(values)
    return reference_model


def _count_flops(model: keras.Model, points: np.ndarray) -> int:
    """Counts the convolutions' FLOPs in one forward pass, with separable kernels factorised."""
    flops_by_layer, original_call = [], ConvolutionUnit.call

    def record_flops(self: Any, x: tf.Tensor, training: bool = False) -> tf.Tensor:
        weight_count = math.prod(self.kernel.shape) + (
            math.prod(self.depthwise.shape) if self.separable else 0
        )
        flops_by_layer.append(2 * x.shape[0] * x.shape[1] * weight_count)
        return original_call(self, x, training)

    with mock.patch.object(ConvolutionUnit, "call", record_flops):
        model(points)
    return sum(flops_by_layer)


@functools.cache
def _measure_matmul_rate() -> float:
    """Returns the FLOP/s of a 2,048 x 2,048 matrix product."""
    matrix = tf.random.normal((2048, 2048))
    square_matrix = tf.function(lambda x: (x @ x)[0], autograph=False)
    return 2 * 2048**3 / time_interleaved(partial(square_matrix, matrix))[0].seconds


class _SquaredErrorTask(Reconstruction):
    """Reconstruction with a loss of negligible cost, to time only the network."""

    def compute_losses(self, batch: Batch, outputs: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"loss": tf.reduce_mean(tf.square(outputs - batch["points"]), (1, 2))}


class _BaselineSinkhornTask(Reconstruction):
    """Reconstruction with 175 log-domain Sinkhorn iterations, and the final plan's gradient."""

    def compute_losses(self, batch: Batch, outputs: tf.Tensor) -> dict[str, tf.Tensor]:
        costs = tf.reduce_sum(tf.square(outputs[:, :, None] - batch["points"][:, None]), 3)
        logits = tf.stop_gradient(costs) / -self.config.loss.epsilon

        def update_duals(index: tf.Tensor, f: tf.Tensor, g: tf.Tensor) -> tuple[tf.Tensor, ...]:
            g = -tf.reduce_logsumexp(logits + f, 1, keepdims=True)
            return index + 1, -tf.reduce_logsumexp(logits + g, 2, keepdims=True), g

        initial_state = (0, tf.zeros_like(logits[:, :, :1]), tf.zeros_like(logits[:, :1]))
        _, f, g = tf.while_loop(
            lambda index, *_: index < self.config.loss.iterations, update_duals, initial_state
        )
        plan = tf.stop_gradient(tf.exp(logits + f + g))
        return {"loss": tf.reduce_mean(tf.reduce_sum(plan * costs, 2), 1)}


def _make_task(
    task_class: type[Reconstruction], batch_size: int = 1, use_xla: bool = True
) -> Reconstruction:
    config = settings.load_config_file("configs/shapenet.py")
    config.train.update(batch_size=batch_size, xla=use_xla)
    return task_class(config)


def _export_static_graph(model: keras.Model, workdir: Workdir, use_xla: bool) -> None:
    module = tf.Module()
    module.weights = [variable.value for variable in model.variables]
    module.serve = tf.function(
        lambda points: {"points": model(points)},
        [tf.TensorSpec((None, 2048, 3))],
        autograph=False,
        jit_compile=use_xla,
    )
    tf.saved_model.save(module, str(workdir.saved_model_directory))


def _load_serving_function(workdir: Workdir) -> Callable[[Any], Any]:
    module = tf.saved_model.load(workdir.saved_model_directory)
    return lambda points: module.serve(points)["points"]


def _compare_with_stock_layers(
    workload: str, functions: list[Callable[[Any], Any]], batch: Any, flops: int
) -> Measurement:
    """Times `functions`: the model, then the reference model without and with XLA."""
    functions[0](batch)  # Must be traced before `ConvolutionUnit` is patched.
    with use_stock_layers():
        timing, graph_timing, xla_timing = time_interleaved(
            *(partial(function, batch) for function in functions)
        )
    mode, peer_timing = min(
        ("graph mode", graph_timing), ("XLA", xla_timing), key=lambda pair: pair[1].seconds
    )
    rate = _measure_matmul_rate()
    check = f"{flops / timing.seconds / rate:.0%} of the matmul rate of {rate / 1e9:.0f} GFLOP/s"
    row = Measurement(workload, timing.seconds, f"stock layers, {mode}", peer_timing.seconds, check)
    if isinstance(batch, dict) and len(batch["points"]) == 1:
        return row  # Training at batch size 1 uses batch renormalisation, unlike the stock layer.
    error = compute_relative_error(timing.result, peer_timing.result)
    return row._replace(
        check=f"differ by {error:.0e}; {check}",
        matches_reference=error < 1e-2
        and is_consistent_with_cpu(partial(functions[0], batch), timing.result, 1e-2),
    )


def benchmark_network(inputs: Inputs) -> Iterator[Measurement]:
    """Times Point2Point-L's SavedModel and training step against stock Keras layers."""
    task = _make_task(_SquaredErrorTask)
    clouds = np.stack([np.resize(inputs.sample_shape(i % 2, 2048), (2048, 3)) for i in range(16)])
    model = task.build_model()
    # Untrained biases are 0, and TensorFlow would optimise their additions away.
    model.set_weights([value + 0.01 * (value.ndim == 1) for value in model.get_weights()])
    flops = _count_flops(model, clouds[:1])
    with use_stock_layers():
        reference_model = _build_reference_model(task, model)
    with tempfile.TemporaryDirectory() as directory:
        workdir = Workdir(directory)
        saved_model.export_saved_model(
            model, task.build_endpoints(model), workdir.saved_model_directory
        )
        serving_functions = [_load_serving_function(workdir)]
        with use_stock_layers():
            for use_xla in (False, True):
                _export_static_graph(reference_model, workdir, use_xla)
                serving_functions.append(_load_serving_function(workdir))
    for batch_size in (1, 16):
        yield _compare_with_stock_layers(
            f"Point2Point-L SavedModel, batch {batch_size}",
            serving_functions,
            tf.constant(clouds[:batch_size]),
            batch_size * flops,
        )
    variants = ((model, True), (reference_model, False), (reference_model, True))
    for batch_size in (1, 16):
        step_functions = [
            make_training_step(_make_task(_SquaredErrorTask, batch_size, use_xla), variant)
            for variant, use_xla in variants
        ]
        yield _compare_with_stock_layers(
            f"Point2Point-L training step, batch {batch_size}",
            step_functions,
            {"points": tf.constant(clouds[:batch_size])},
            3 * batch_size * flops,
        )


def benchmark_training_step(inputs: Inputs) -> Iterator[Measurement]:
    """Times the paper's recipe from input pipeline to weight update, after 200 training steps."""
    task = _make_task(Reconstruction)
    records = [{"points": inputs.sample_shape(i % 2, 2700)} for i in range(8)]
    model = task.build_model()
    batches = iter(
        pipeline.make_training_batches(records, partial(task.make_example, training=True), 1)
    )
    train_step = make_training_step(task, model, task.config.train.learning_rate)
    baseline_step = make_training_step(_make_task(_BaselineSinkhornTask), model)
    for _ in range(200):
        train_step(next(batches))
    input_seconds = []

    def train_on_next_batch() -> Any:
        start_time = time.perf_counter()
        batch = next(batches)
        input_seconds.append(time.perf_counter() - start_time)
        return train_step(batch)

    timing, baseline_timing = time_interleaved(
        train_on_next_batch, lambda: baseline_step(next(batches))
    )
    yield Measurement(
        "A full training step of the paper's recipe",
        timing.seconds,
        "175 log-domain iterations, XLA",
        baseline_timing.seconds,
        f"{np.mean(input_seconds) / timing.seconds:.0%} waiting for input",
    )
