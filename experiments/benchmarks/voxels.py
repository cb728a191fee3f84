"""Benchmarks of HilbertNet against its dense form and a 3D U-Net: its paper's Tables 2 and 3."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from unittest import mock

import keras
import numpy as np
import tensorflow as tf

import hilbertnet
from experiments.benchmarks.inputs import Inputs
from experiments.benchmarks.measure import Measurement, compute_relative_error, make_training_step
from experiments.cli import settings
from experiments.inference import graphs
from experiments.metrics.timing import time_interleaved
from experiments.tasks.classification import Classification
from hilbertnet import images, layers
from ops.tensor import backend

_WIDTH_MULTIPLIERS = {"HilbertNet": 1.0, "HilbertNet-M": 0.5, "HilbertNet-L": 0.25}
_CHANNEL_COUNT = 64


@contextlib.contextmanager
def use_dense_form() -> Iterator[None]:
    """Patches HilbertNet to store every cell, and to use TensorFlow's convolution and pooling."""

    def assign_all_slots(keys: tf.Tensor, cell_count: int) -> tuple[tf.Tensor, tf.Tensor]:
        all_cell_indices = tf.zeros_like(keys[:, :1]) + tf.range(cell_count)
        occupied_mask = images.find_slots(keys, cell_count, all_cell_indices) >= 0
        return keys, tf.where(occupied_mask, all_cell_indices, -1)

    def to_image_and_mask(image: list[tf.Tensor], grid: images.Grid) -> list[tf.Tensor]:
        return [
            tf.reshape(x, (x.shape[0], grid.length, grid.resolution, -1))
            for x in (image[0], images.make_occupancy_mask(image[1]))
        ]

    def apply_attention(
        self: Any, image: list[tf.Tensor], training: bool = False
    ) -> list[tf.Tensor]:
        x, mask = to_image_and_mask(image, self.grid)
        y, query, key = (
            tf.nn.conv2d(x, kernel, 1, "SAME") * mask
            for kernel in (self.mixed, self.query, self.key)
        )
        weights = tf.nn.softmax(tf.einsum("bhic,bhjc->bcij", query, key))
        y += tf.einsum("bcij,bhjc->bhic", weights, y @ self.value) @ self.restore
        cells = image[1]
        y = tf.reshape(y, (*cells.shape, -1))
        return [self.apply_norm_activation(y, cells, training), cells]

    def apply_pooling(self: Any, image: list[tf.Tensor]) -> list[tf.Tensor]:
        x, mask = (
            tf.nn.max_pool2d(dense_image, (4, 2), (4, 2), "VALID")
            for dense_image in to_image_and_mask(image, self.grid)
        )
        cells = tf.where(tf.reshape(mask, (mask.shape[0], -1)) > 0, tf.range(self.pooled.size), -1)
        return [tf.reshape(x, (*cells.shape, -1)), cells]

    with (
        mock.patch.object(images, "assign_slots", assign_all_slots),
        mock.patch.object(layers.HilbertAttention, "call", apply_attention),
        mock.patch.object(layers.HilbertPooling, "call", apply_pooling),
    ):
        yield


def _build_u_net() -> keras.Model:
    def apply_block(x: Any, channel_count: int) -> Any:
        for _ in range(2):
            x = keras.layers.Conv3D(channel_count, 3, padding="same", activation="relu")(x)
        return x

    x = volume = keras.Input((64, 64, 64, 3))
    skips = []
    for channel_count in (16, 32, 64):
        skips.append(apply_block(x, channel_count))
        x = keras.layers.MaxPool3D()(skips[-1])
    x = apply_block(x, 128)
    for skip in reversed(skips):
        x = keras.layers.Conv3DTranspose(skip.shape[-1], 2, 2)(x)
        x = apply_block(keras.layers.Concatenate()([x, skip]), skip.shape[-1])
    return keras.Model(volume, x)


def _measure_graph(function: Callable[[Any], Any], inputs: Any) -> tuple[Callable[[], Any], str]:
    """Returns `function` traced and bound to `inputs`, and its FLOPs and peak memory as text."""
    graph = tf.function(function, autograph=False).get_concrete_function(inputs)
    counted_types = ("MatMul", "BatchMatMulV2", "Conv2D")
    nodes = graph.graph.get_operations()
    flops = sum(backend.count_operation_flops(node) for node in nodes if node.type in counted_types)
    for node in (node for node in nodes if node.type.startswith("Conv3D")):
        outputs = node.outputs[0] if node.type == "Conv3D" else node.inputs[2]
        flops += 2 * outputs.shape[:-1].num_elements() * node.inputs[1].shape.num_elements()
    device = "GPU:0" if tf.config.list_physical_devices("GPU") else "CPU:0"
    graph(inputs)
    tf.config.experimental.reset_memory_stats(device)
    baseline_bytes = tf.config.experimental.get_memory_info(device)["current"]
    graph(inputs)
    peak_bytes = tf.config.experimental.get_memory_info(device)["peak"] - baseline_bytes
    return partial(graph, inputs), f"{flops / 1e9:.2f} GFLOP, {peak_bytes / 1e6:.0f} MB"


def _compile_with_xla(function: Callable[[Any], Any], inputs: Any) -> Callable[[], Any]:
    graph = tf.function(function, autograph=False, jit_compile=True)
    return partial(graph.get_concrete_function(inputs), inputs)


def benchmark_inference(inputs: Inputs) -> Iterator[Measurement]:
    """Times each HilbertNet width against the faster form of a 3D U-Net (Table 2)."""
    points = tf.constant(inputs.sample_shape(0, 2048)[None])
    u_net = _build_u_net()
    u_net_call, volume = graphs.freeze_weights(u_net.call, u_net), tf.ones((1, 64, 64, 64, 3))
    graph_peer, peer_cost = _measure_graph(u_net_call, volume)
    xla_peer = _compile_with_xla(u_net_call, volume)
    timing, xla_timing = time_interleaved(graph_peer, xla_peer)
    yield Measurement("3D U-Net", timing.seconds, "the same, XLA", xla_timing.seconds)
    peer = graph_peer if timing.seconds < xla_timing.seconds else xla_peer
    for name, width in _WIDTH_MULTIPLIERS.items():
        model = hilbertnet.models.backbone(width=width)
        call = graphs.freeze_weights(model.call, model)
        graph, cost = _measure_graph(call, points)
        timing, xla_timing, peer_timing = time_interleaved(
            graph, _compile_with_xla(call, points), peer
        )
        workload = f"{name} on 2,048 points, resolution 64"
        peer_seconds, check = peer_timing.seconds, f"{cost}; theirs {peer_cost}"
        yield Measurement(workload, timing.seconds, "3D U-Net", peer_seconds, check)
        error = compute_relative_error(xla_timing.result, timing.result)
        check = f"outputs differ by {error:.0e}"
        yield Measurement(
            f"{workload}, XLA", xla_timing.seconds, "3D U-Net", peer_seconds, check, error < 1e-2
        )


def benchmark_layers(inputs: Inputs) -> Iterator[Measurement]:
    """Times Hilbert attention against convolutions and non-local attention (Table 3)."""
    points, resolution = tf.constant(inputs.sample_shape(0, 2048)[None]), 32
    image = layers.HilbertFlatten(resolution)([points, tf.random.normal((1, 2048, _CHANNEL_COUNT))])
    dense_image = images.to_dense(image, resolution)
    attention = layers.HilbertAttention(_CHANNEL_COUNT, resolution, attend=True)
    sparse_convolution = layers.HilbertAttention(_CHANNEL_COUNT, resolution, attend=False)

    def apply_non_local_attention(x: tf.Tensor) -> tf.Tensor:
        query, key, value = (
            x @ tf.ones((_CHANNEL_COUNT, _CHANNEL_COUNT // 8)) * scale for scale in (1, 2, 3)
        )
        return tf.nn.softmax(tf.matmul(query, key, transpose_b=True)) @ value

    peers = {
        "3D convolution": (
            keras.layers.Conv3D(_CHANNEL_COUNT, 4, padding="same"),
            tf.reshape(dense_image, (1, resolution, resolution, resolution, -1)),
        ),
        "2D convolution": (keras.layers.Conv2D(_CHANNEL_COUNT, 4, padding="same"), dense_image),
        "sparse 2D convolution": (sparse_convolution, image),
        "non-local attention": (
            apply_non_local_attention,
            tf.reshape(dense_image, (-1, _CHANNEL_COUNT)),
        ),
    }
    graph, cost = _measure_graph(attention, image)
    workload = f"Hilbert attention, {_CHANNEL_COUNT} channels, resolution {resolution}"
    for name, (peer, peer_inputs) in peers.items():
        peer_graph, peer_cost = _measure_graph(peer, peer_inputs)
        timing, peer_timing = time_interleaved(graph, peer_graph)
        check = f"{cost}; theirs {peer_cost}"
        yield Measurement(workload, timing.seconds, name, peer_timing.seconds, check)


def benchmark_training(inputs: Inputs) -> Iterator[Measurement]:
    """Times a training step of each HilbertNet width against its dense form."""
    clouds = np.stack([inputs.sample_shape(index % 2, 1024) for index in range(16)])
    batch = {"points": tf.constant(clouds), "labels": tf.range(16) % 2}
    for name, width in _WIDTH_MULTIPLIERS.items():
        config = settings.load_config_file("configs/hilbertnet_modelnet.py")
        config.classes = ("0", "1")
        config.model.hilbertnet.width = width
        config.train.dropout = 0.0
        model = Classification(config).build_model()
        sparse_step, dense_step = (
            make_training_step(Classification(config), model) for _ in range(2)
        )
        with use_dense_form():
            dense_step(batch)  # Traces the step while the layers are patched.
        timing, peer_timing = time_interleaved(
            partial(sparse_step, batch), partial(dense_step, batch)
        )
        error = compute_relative_error(timing.result, peer_timing.result)
        yield Measurement(
            f"{name} training step, batch 16, resolution 64",
            timing.seconds,
            "its dense form, XLA",
            peer_timing.seconds,
            f"{16 / timing.seconds:.0f} shapes per second; losses differ by {error:.0e}",
            error < 1e-2,
        )
