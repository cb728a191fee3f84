"""The demo config at a reduced size, through the command line."""

import json
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

from datasets import reading, writing
from datasets.builders import generated
from datasets.transforms import shapes
from experiments.cli import settings
from experiments.predict import predict
from experiments.tasks.reconstruction import Reconstruction
from experiments.training import command
from experiments.training.step import make_step
from ops import distances
from point2point import layers
from tests.support import read_doc_examples, run_python


@pytest.fixture(scope="module")
def training_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    fields = {
        "data.points": 128,
        "data.generated": 32,
        "data.cache": directory / "cache",
        "model.second_curve": True,
        "model.runs": 8,
        "model.code_size": 96,
        "model.patches": 2,
        "model.context": 1,
        "model.removed_mfa": 7,
        "model.bfa": False,
        "model.attention": False,
        "train.xla": False,  # Compiling takes longer than training. The last test covers XLA.
        "train.steps": 150,
        "train.validate_every": 50,
    }
    flags = [f"--config.{name}={value}" for name, value in fields.items()]
    process = run_python(
        "-m", "experiments.reconstruct", "--config=configs/demo.py", *flags, cwd=directory
    )
    assert process.returncode == 0, process.stderr[-3000:]
    return directory / "runs/demo", process


@pytest.fixture(scope="module")
def workdir(training_run):
    return training_run[0]


def test_command_trains_and_prints_its_output_paths(training_run):
    workdir, process = training_run
    metrics = json.loads((workdir / "metrics.json").read_text())
    assert metrics["test"]["emd"] < 0.2
    assert (workdir / "reconstructions.png").is_file()
    for expected_text in (
        "generated shapes",
        "reconstructions.png",
        "saved_model",
        "tensorboard --logdir",
        "32 farthest points",
    ):
        assert expected_text in process.stdout
    assert not any(word in process.stderr.lower() for word in ("warning", "onednn", "cuda"))


def test_readme_example_runs_the_saved_model(workdir, monkeypatch):
    monkeypatch.chdir(workdir.parents[1])
    exec(*read_doc_examples("README.md"), namespace := {})
    assert namespace["reconstruction"].shape == (1, 128, 3)


def test_tensorboard_log_has_all_plugins_and_scalars(workdir):
    events = EventAccumulator(str(workdir)).Reload()
    assert set(events.ActivePlugins()) == {"scalars", "images", "text", "mesh"}
    expected_tags = {
        "train/loss",
        "train/sinkhorn_marginal_error",
        "throughput/examples_per_second",
        "validation/emd",
    }
    assert expected_tags <= set(events.PluginTagToContent("scalars"))


def test_eval_mode_reproduces_the_metrics_without_overwriting_them(workdir, monkeypatch):
    original_text = (workdir / "metrics.json").read_text()
    monkeypatch.setenv("TF_XLA_FLAGS", "")  # Undoes the command's change after the test.
    monkeypatch.setattr(sys, "argv", ["reconstruct", "--mode=eval", f"--workdir={workdir}"])
    command.run_task("reconstruct", "")  # A failure raises SystemExit.
    actual = json.loads((workdir / "eval/metrics.json").read_text())
    assert actual["test"] == pytest.approx(json.loads(original_text)["test"])
    assert (workdir / "metrics.json").read_text() == original_text


def test_saved_model_needs_only_tensorflow(workdir, tmp_path, rng):
    batches = {
        str(point_count): (rng.normal(size=(2, point_count, 3)) * [9, 3, 1] + 100).astype("f4")
        for point_count in (1, 1000, 4097)
    }
    np.savez(tmp_path / "inputs.npz", **batches)
    script = f"""
import sys
sys.modules.update(dict.fromkeys(["numba", "ops", "point2point", "keras", "jax"]))
import numpy as np, tensorflow as tf
model, outputs = tf.saved_model.load({str(workdir / "saved_model")!r}), {{}}
for name, points in np.load("inputs.npz").items():
    outputs[name] = expected = model.serve(points)["points"]
    np.testing.assert_allclose(model.serve(points[:1, ::-1])["points"], expected[:1], atol=1e-3)
    np.testing.assert_allclose(model.decode(**model.encode(points))["points"], expected, atol=1e-3)
    default_signature = model.signatures["serving_default"]
    np.testing.assert_array_equal(default_signature(points=points)["points"], expected)
np.savez("outputs.npz", **outputs)
"""
    process = run_python("-c", script, cwd=tmp_path, PYTHONPATH="")
    assert process.returncode == 0, process.stderr[-3000:]
    model = keras.saving.load_model(workdir / "model.keras")
    with np.load(tmp_path / "outputs.npz") as outputs:
        for name, points in batches.items():
            np.testing.assert_allclose(outputs[name], model(points), atol=1e-3)
            np.testing.assert_allclose(outputs[name].mean(1), points.mean(1), atol=8)


def test_predict_keeps_the_input_coordinates_also_through_latent_codes(workdir, tmp_path, rng):
    mesh = generated.generate_mesh("table", rng)
    points = shapes.sample_shape(mesh, 900, rng) * 10 + (5e5, 5e6, 0)
    writing.write(tmp_path / "table.ply", points)
    predict(workdir, tmp_path / "table.ply", tmp_path / "out")
    predict(workdir, tmp_path / "table.ply", tmp_path / "codes", encode=True)
    predict(workdir, tmp_path / "codes", tmp_path / "out", decode=True, format="npy")
    reconstruction = reading.read(tmp_path / "out/table.ply").points
    assert reconstruction.shape == (128, 3)
    assert distances.chamfer(reconstruction, points, "larger") < 1.5
    np.testing.assert_array_equal(np.load(tmp_path / "out/table.npy"), reconstruction)


def build_shallow_network():
    """Has the custom gradients: convolution, batch norm, permutation and max pooling."""
    points, ranks = keras.Input((None, 3)), keras.Input((None,), dtype="int32")
    x = layers.ConvolutionUnit(16, 3)(layers.ConvolutionUnit(16)(points))
    x = layers.Pool(2, "max")(layers.Reorder()([x, *layers.CurveOrder(1)(ranks)]))
    return keras.Model([points, ranks], keras.layers.Dense(3)(x))


def test_training_step_compiles_with_xla_and_lowers_the_loss(rng):
    config = settings.load_config_file("configs/demo.py")
    config.data.points = 64
    config.model.second_curve = True
    config.train.update(batch_size=1, xla=True)
    task = Reconstruction(config)
    example = task.make_example({"points": rng.normal(size=(64, 3)).astype("f4")}, rng, False)
    batch = {name: tf.constant(value[None]) for name, value in example.items()}
    keras.utils.set_random_seed(0)
    network, optimizer = build_shallow_network(), keras.optimizers.Adam()
    optimizer.build(network.trainable_variables)
    run_step = make_step(task, network, optimizer, tf.distribute.get_strategy())
    losses = [float(run_step(batch, tf.constant(1e-2))["loss"]) for _ in range(40)]
    assert losses[-1] < 0.2 * losses[0]
