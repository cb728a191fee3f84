"""LiteRT export: the SavedModel's function at the training size, in built-in ops only."""

import contextlib
import io
import os
import pkgutil
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from ml_collections import ConfigDict

from datasets import writing
from datasets.scenes import tiling
from datasets.scenes.reader import Overrides
from datasets.scenes.scene import open_scene
from datasets.transforms import scans
from experiments.artifacts import input_settings, loading
from experiments.artifacts.workdir import find_model
from experiments.cli.task_table import TASKS
from experiments.inference import forecasting, graphs
from experiments.metrics.timing import time_interleaved
from ops import distances, sampling, threads, voxels

_EXAMPLE_SCAN_COUNT = 3


def convert_model(
    model: keras.Model,
    output_name: str,
    example: graphs.Arrays,
    int8: bool = False,
    function: Callable[[Any], tf.Tensor] | None = None,
) -> bytes:
    """Converts a model to LiteRT, with static input shapes.

    Args:
        model: its current weights are embedded.
        output_name: the name of the signature's only output.
        example: a batch that gives the names, shapes and dtypes of the inputs.
        int8: quantises the weights to 8 bits.
        function: maps a dict of input tensors to the output. The default calls `model` with its
            values as positional arguments.

    Returns:
        The contents of a .tflite file.
    """
    function = graphs.freeze_weights(function or (lambda inputs: model(*inputs.values())), model)
    specs = [tf.TensorSpec(value.shape, value.dtype, name) for name, value in example.items()]
    module = tf.Module()
    module.serve = tf.function(
        lambda *inputs: {output_name: function(dict(zip(example, inputs, strict=True)))},
        autograph=False,
    )
    concrete_function = module.serve.get_concrete_function(*specs)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([concrete_function], module)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
    converter.optimizations = [tf.lite.Optimize.DEFAULT] if int8 else []
    with contextlib.redirect_stdout(io.StringIO()):
        return converter.convert()


def load_runner(flatbuffer: bytes) -> graphs.Forward:
    """Returns a function that runs the result of `convert_model` on a batch. Not thread-safe."""
    interpreter = Interpreter(model_content=flatbuffer, num_threads=threads.THREAD_COUNT)
    runner = interpreter.get_signature_runner()
    return lambda inputs: next(iter(runner(**inputs).values()))


def build_int8_forward(network: keras.Model) -> graphs.Forward:
    """Like `graphs.build_forward`, through LiteRT with 8-bit weights.

    The first call converts `network`, and all later batches must have the same shapes.
    """
    lock = threading.Lock()
    runner: graphs.Forward | None = None

    def run_batch(batch: graphs.Arrays) -> np.ndarray:
        nonlocal runner
        inputs = {name: batch[name] for name in graphs.INPUT_NAMES if name in batch}
        with lock:  # An interpreter is not thread-safe.
            if runner is None:
                flatbuffer = convert_model(
                    network, "output", inputs, True, lambda x: network(graphs.select_inputs(x))
                )
                runner = load_runner(flatbuffer)
            return runner(inputs)

    return run_batch


def _make_segmentation_example(config: ConfigDict, input_paths: Sequence[Path]) -> graphs.Arrays:
    """Returns the first file's object, or the central tile of its scene."""
    model_config, data_config = config.model, config.data
    reader = input_settings.create_reader(config, Overrides())
    points = open_scene(reader, input_paths[0]).read_points()
    points = points[np.isfinite(points[:, :3]).all(axis=1)]
    points[:, :3] -= np.median(points[:, :3], axis=0)
    if not model_config.objects:
        points = points[voxels.thin(points, model_config.voxel)[0]]
        centre_index = np.abs(points[:, :2]).sum(1).argmin()
        tile = tiling.select_tile_with_context(points, centre_index[None], data_config.points)
        points = points[tile]
    sample_indices = sampling.make_even_indices(len(points), data_config.points)
    return {"points": points[None, sample_indices].astype("f4")}


def _make_occupancy_example(config: ConfigDict, input_paths: Sequence[Path]) -> graphs.Arrays:
    """Returns the views of the first scans, in metres, under the SavedModel's input names."""
    views = forecasting.ForecastViews(config)
    reader = input_settings.create_reader(config)
    preprocessor = scans.ScanPreprocessor(
        config.data.sensor_height, views.extent, views.is_multi_scan, reader=reader
    )
    scan_history = list(map(preprocessor, input_paths[:_EXAMPLE_SCAN_COUNT]))
    if not views.is_multi_scan:
        latest_scans = scans.select_latest([scan.points for scan in scan_history], views.scan_count)
        return {"points": scans.stack_views(latest_scans, views.extent, views.point_count)[None]}
    stacked_views = views.make_example(scan_history)["views"][None] * np.float32(views.extent)
    aligned, unaligned, motion_compensated = np.split(stacked_views, [views.scan_count, -1], axis=1)
    return {"points": aligned, "unmoved": unaligned, "foreseen": motion_compensated[:, 0]}


def _compare_probabilities(actual: np.ndarray, expected: np.ndarray) -> str:
    agreement = np.mean(actual.argmax(axis=1) == expected.argmax(axis=1))
    mean_error = np.abs(actual - expected).mean()
    return f"{agreement:.2%} of the labels match, mean probability error {mean_error:.0e}"


def _compare_clouds(actual: np.ndarray, expected: np.ndarray) -> str:
    return f"Chamfer distance {distances.chamfer(actual, expected):.4f} m"


class LiteRTSpec(NamedTuple):
    """How one task is exported and checked.

    Attributes:
        make_example: builds a batch of one example from the config and the input files.
        output_name: the name of the signature's output.
        compare_outputs: describes the difference of LiteRT's output from TensorFlow's.
    """

    make_example: Callable[[ConfigDict, Sequence[Path]], graphs.Arrays]
    output_name: str
    compare_outputs: Callable[[np.ndarray, np.ndarray], str]


SEGMENTATION = LiteRTSpec(_make_segmentation_example, "probabilities", _compare_probabilities)
OCCUPANCY = LiteRTSpec(_make_occupancy_example, "points", _compare_clouds)


def deploy_model(
    model_name: str | os.PathLike, input_paths: Sequence[Path], output_path: Path, int8: bool
) -> None:
    """Writes a .tflite file, and prints its size, its latency and its error against TensorFlow.

    Args:
        model_name: a preset or workdir whose task has a `LiteRTSpec`.
        input_paths: the files from which the example is built.
        output_path: the file to write.
        int8: quantises the weights to 8 bits.

    Raises:
        InputError: if the model or an input file cannot be read.
    """
    task = find_model(os.fspath(model_name)).read_config().task
    config, model = loading.load_model(model_name, task)
    spec: LiteRTSpec = pkgutil.resolve_name(TASKS[task].litert_spec)
    example = spec.make_example(config, input_paths)
    flatbuffer = convert_model(model, spec.output_name, example, int8)
    runner = load_runner(flatbuffer)
    dynamic_signature = [
        tf.TensorSpec((None,) * (value.ndim - 1) + value.shape[-1:]) for value in example.values()
    ]
    reference_graph = tf.function(
        graphs.freeze_weights(lambda *inputs: model(*inputs), model), dynamic_signature, False
    )
    converted, reference = time_interleaved(
        lambda: runner(example), lambda: reference_graph(*example.values())
    )
    output_path.parent.mkdir(parents=True, exist_ok=True)
    with writing.write_atomically(output_path) as temporary_path:
        temporary_path.write_bytes(flatbuffer)
    input_shapes = ", ".join(f"{name} {list(value.shape)}" for name, value in example.items())
    output_shape = f"{spec.output_name} {list(converted.result.shape)}"
    print(f"{output_path}: {len(flatbuffer) / 1e6:.2f} MB, {input_shapes} -> {output_shape}")
    print(
        f"LiteRT {converted.seconds * 1e3:.1f} ms, "
        f"the SavedModel's graph {reference.seconds * 1e3:.1f} ms"
    )
    print(f"Check: {spec.compare_outputs(converted.result[0], reference.result[0])}")
