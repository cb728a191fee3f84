"""Subprocess helpers, synthetic data and a training driver that test modules share."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

from experiments.training import command, runs

ROOT = Path(__file__).parents[1]


def start_python(*arguments, cwd=ROOT, **variables):
    """Starts Python with the environment `variables`, and without this process's TF settings."""
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    for name in ("TF_CPP_MIN_LOG_LEVEL", "XLA_FLAGS"):
        environment.pop(name, None)
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=environment | variables,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )


def start_function(function, *arguments, **options):
    """Calls a module-level function in a new process, which starts up like the test process.

    The function receives `arguments` as strings. `options` are those of `start_python`.
    """
    code = f"import sys, tests.conftest, {function.__module__} as module\n"
    code += f"module.{function.__name__}(*sys.argv[1:])"
    return start_python("-c", code, *arguments, **options)


def wait_for_process(process):
    """Returns the exit status and output of `process`, and kills it after a timeout."""
    with process:
        try:
            stdout, stderr = process.communicate(timeout=400)
        finally:
            process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def run_python(*arguments, **options):
    """Runs `start_python` to completion."""
    return wait_for_process(start_python(*arguments, **options))


def read_doc_examples(page):
    """Returns the Python code blocks of a Markdown file, whose path is relative to `ROOT`."""
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.S)


def compute_with_gradients(function, x, y):
    """Returns `function(x, y)` for one unbatched pair, and the gradients of its first output."""
    x, y = (tf.constant(np.asarray(cloud, np.float32)[None]) for cloud in (x, y))
    with tf.GradientTape() as tape:
        tape.watch([x, y])
        outputs = function(x, y)
        value = tf.nest.flatten(outputs)[0]
    x_gradient, y_gradient = tape.gradient(value, [x, y])
    outputs = tf.nest.map_structure(lambda tensor: tensor.numpy()[0], outputs)
    return outputs, x_gradient.numpy()[0], y_gradient.numpy()[0]


def compute_relative_error(actual, expected):
    """Returns the Euclidean norm of the error, relative to that of `expected`."""
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def simulate_street_scan(sensor_x=0.0, beam_count=48):
    """Ray-casts a LiDAR scan `[N, 3]` of flat ground and vertical cylinders.

    The sensor is `sensor_x` metres along the road, and the points are in its frame.
    """
    rng = np.random.default_rng(0)
    centres = rng.uniform((-40, 4), (50, 30), (60, 2)) * np.c_[np.ones(60), [-1, 1] * 30]
    centres -= (sensor_x, 0)
    radii = rng.uniform(0.3, 2, 60)
    azimuths = np.linspace(0, 2 * np.pi, 720, False)
    slopes = np.linspace(-0.45, 0.04, beam_count)[:, None]
    rays = np.c_[np.cos(azimuths), np.sin(azimuths)]
    projections = rays @ centres.T
    discriminants = radii**2 - (centres**2).sum(axis=1) + projections**2
    is_hit = (discriminants > 0) & (projections > 0)
    obstacle_ranges = np.where(is_hit, projections - np.sqrt(np.abs(discriminants)), 70).min(axis=1)
    ranges = np.minimum(obstacle_ranges, 1.723 / np.maximum(-slopes, 1e-9))
    ranges += rng.normal(0, 0.01, ranges.shape)
    return np.dstack([ranges[..., None] * rays, ranges * slopes]).reshape(-1, 3).astype("f4")


def save_scan(path, points):
    """Writes `points [N, 3]` as a KITTI `.bin` file with zero intensity, and returns `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    np.pad(points, [(0, 0), (0, 1)]).astype("<f4").tofile(path)
    return path


def make_room(seed, point_count=1500):
    """Returns `[N, 7]` of x, y, z, RGB and a label: a floor (4), a wall (12) and a ball (14)."""
    rng = np.random.default_rng(seed)
    class_size = point_count // 3
    floor, wall = (rng.uniform(0, 1, (class_size, 3)) * extent for extent in ((4, 4, 0), (4, 0, 2)))
    ball = rng.normal(size=(class_size, 3))
    ball = 0.5 * ball / np.linalg.norm(ball, axis=1, keepdims=True) + (*rng.uniform(1, 3, 2), 1)
    colours = np.repeat([(90, 60, 30), (220, 220, 220), (200, 30, 30)], class_size, axis=0)
    colours += rng.integers(-20, 20, colours.shape)
    points = np.r_[floor, wall + np.array([0, 0, 0.1]), ball].round(3)
    return np.c_[points, colours, np.repeat([4, 12, 14], class_size)]


def format_overrides(**fields):
    """Converts `train__steps=2` to the flag `--config.train.steps=2`."""
    return [f"--config.{field.replace('__', '.')}={value}" for field, value in fields.items()]


def run_training(task, config_name, directory, *flags, **fields):
    """Runs a training command in this process, and returns its workdir `directory` and metrics.

    `fields` are those of `format_overrides`. By default, XLA is off, and the prepared data is
    cached beside `directory`.
    """
    fields = {"data__cache": directory.parent / "cache", "train__xla": False, **fields}
    arguments = [f"--config=configs/{config_name}.py", f"--workdir={directory}", *flags]
    config, workdir, source, mode = command.resolve_arguments(
        task, arguments + format_overrides(**fields)
    )
    if mode == "eval":
        return directory, runs.evaluate_model(config, source, workdir)
    return directory, runs.train_and_evaluate(config, workdir, source, restart=mode == "restart")
