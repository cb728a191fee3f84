"""Resuming, checkpoint selection and replication, on a network that is cheap to build."""

import os
import signal
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from experiments.cli.task_table import TASKS
from experiments.tasks.reconstruction import Reconstruction
from ops.errors import InputError
from tests.experiments.training.tiny_task import (
    TINY_TASK_ENTRY,
    TinyTask,
    read_checkpoint,
    train_tiny_task,
)
from tests.support import start_function, wait_for_process


def test_training_is_identical_after_a_restart_a_signal_and_a_corrupt_checkpoint(
    tmp_path, capsys, monkeypatch
):
    expected = train_tiny_task(tmp_path / "reference", xla=True)
    workdir = tmp_path / "interrupted"
    train_tiny_task(workdir, steps=5, xla=True)

    def send_sigterm(self, evaluation):
        os.kill(os.getpid(), signal.SIGTERM)
        return evaluation.metrics["squared_error"]

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="143"):
        patch.setattr(TinyTask, "compute_selection_score", send_sigterm)
        train_tiny_task(workdir, xla=True)
    output = capsys.readouterr().out
    assert "Resuming from step 5" in output and "Saved step 8" in output

    latest_path = workdir / "checkpoints/step-000000008.npz"
    latest_path.write_bytes(latest_path.read_bytes()[:999])
    assert train_tiny_task(workdir, xla=True)["test"] == expected["test"]
    assert "Resuming from step 6" in capsys.readouterr().out
    np.testing.assert_array_equal(
        read_checkpoint(workdir, 10), read_checkpoint(tmp_path / "reference", 10)
    )


def test_training_refuses_to_restart_if_every_checkpoint_is_corrupt(tmp_path):
    workdir = tmp_path / "run"
    train_tiny_task(workdir, steps=4)
    for path in workdir.glob("checkpoints/*"):
        os.truncate(path, 999)
    with pytest.raises(InputError, match=r"All 2 checkpoint files .*\(last error: BadZipFile\)"):
        train_tiny_task(workdir)


def test_training_stops_at_a_nan_loss_and_keeps_the_last_finite_checkpoint(tmp_path, monkeypatch):
    call_count = tf.Variable(0.0)
    compute_losses = TinyTask.compute_losses

    def compute_nan_from_step_6(self, batch, outputs):
        loss = compute_losses(self, batch, outputs)["loss"]
        return {"loss": loss + tf.sqrt(5.5 - call_count.assign_add(1))}

    monkeypatch.setattr(TinyTask, "compute_losses", compute_nan_from_step_6)
    workdir = tmp_path / "run"
    with pytest.raises(FloatingPointError, match="step 6"):
        train_tiny_task(workdir)
    assert max(path.name for path in (workdir / "checkpoints").iterdir()) == "step-000000004.npz"
    assert np.isfinite(read_checkpoint(workdir, 4)).all()


def test_training_exports_the_weights_with_the_best_validation_score(tmp_path, monkeypatch):
    scores = iter([1.0, 2.0, 3.0])
    monkeypatch.setattr(TinyTask, "compute_selection_score", lambda self, evaluation: next(scores))
    workdir = tmp_path / "run"
    assert train_tiny_task(workdir)["exported_step"] == 4
    kernel = keras.saving.load_model(workdir / "model.keras").get_weights()[0].ravel()
    np.testing.assert_array_equal(kernel, read_checkpoint(workdir, 4)[: len(kernel)])


def train_on_two_replicas_and_one(root):
    """Needs a new process, because logical devices must be set before TensorFlow initialises."""
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    TASKS["reconstruct"] = TINY_TASK_ENTRY
    # The Sinkhorn loss is compiled by XLA even where the replicated step cannot be.
    TinyTask.compute_losses = Reconstruction.compute_losses
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    with pytest.raises(InputError, match="multiple of 2"):
        train_tiny_task(Path(root, "two"), strategy, batch_size=1)
    train_tiny_task(Path(root, "two"), strategy, steps=2, xla=True)
    train_tiny_task(Path(root, "one"), steps=2, xla=True)


def test_training_on_two_replicas_matches_one(tmp_path):
    # Skips LLVM's optimisation passes, which take far longer than the two steps.
    process = start_function(
        train_on_two_replicas_and_one, tmp_path, XLA_FLAGS="--xla_backend_optimization_level=0"
    )
    result = wait_for_process(process)
    assert result.returncode == 0, result.stderr[-3000:]
    np.testing.assert_allclose(
        read_checkpoint(tmp_path / "two", 2), read_checkpoint(tmp_path / "one", 2), atol=2e-4
    )
