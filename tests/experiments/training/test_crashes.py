"""Recovery from SIGKILL and from a full disk."""

import errno
import itertools
import os
import signal
import subprocess
import sys
import traceback
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from datasets.builders import generated
from datasets.builders.preparation import Builder
from datasets.transforms import shapes
from experiments import console
from experiments.artifacts.checkpoints import CheckpointManager
from experiments.cli.task_table import TASKS
from experiments.export import saved_model
from tests.experiments.training.tiny_task import TINY_TASK_ENTRY, read_checkpoint, train_tiny_task
from tests.support import ROOT, start_function, wait_for_process

TRAIN_FIELDS = {"steps": 20, "checkpoint_every": 1, "validate_every": 12}
RUN_COUNT = 4
# Each run is killed once in each of these functions, which write files, and is then finished.
# (owner, function name, index of the call, approximate number of profiler events in one call)
KILL_POINTS = [
    (Builder, "download_and_prepare", 0, 1_750_000),
    (CheckpointManager, "save", 4, 8_200),
    (CheckpointManager, "save", 7, 8_200),
    (keras.Model, "save", 0, 47_000),
    (saved_model, "export_saved_model", 0, 400_000),
]


def schedule_kill(owner, name, call_index, event_index):
    """Makes the process send itself SIGKILL inside one call of the function `owner.name`.

    The kill comes at the profiler event `event_index` of that call, or else when it returns.
    Events are function calls and returns, so unlike a delay they do not depend on the CPU's load.
    """
    function = getattr(owner, name)
    call_indices, event_indices = itertools.count(), itertools.count()

    def count_event(*_):
        if next(event_indices) == event_index:
            os.kill(os.getpid(), signal.SIGKILL)

    def run_and_kill(*args, **kwargs):
        if next(call_indices) != call_index:
            return function(*args, **kwargs)
        sys.setprofile(count_event)
        function(*args, **kwargs)
        os.kill(os.getpid(), signal.SIGKILL)

    setattr(owner, name, run_and_kill)


def train_in_child(workdir, kill_point=None):
    """Trains in a forked process, which inherits the imports. See `schedule_kill`."""
    if not (child_id := os.fork()):
        try:
            if kill_point:
                schedule_kill(*kill_point)
            train_tiny_task(workdir, **TRAIN_FIELDS)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child_id, 0)[1])
    assert status == (-signal.SIGKILL if kill_point else 0), (status, kill_point)


def train_with_kills(root):
    """Needs a new process, because TensorFlow cannot be forked once it has initialised."""
    TASKS["reconstruct"] = TINY_TASK_ENTRY
    sys.stdout.reconfigure(line_buffering=True)  # The children exit without flushing.
    rng = np.random.default_rng(0)
    # Loads trimesh and the Numba kernels once for all children.
    points = shapes.sample_shape(generated.generate_mesh("ring", rng), 99, rng)
    shapes.prepare_shape(shapes.normalise_shape(points), 9)
    train_in_child(Path(root, "reference", "run"))
    for run_index in range(RUN_COUNT):
        workdir = Path(root, f"killed-{run_index}", "run")  # Each has its own data cache.
        for *call, event_count in KILL_POINTS:
            # Stratified, so that the runs together cover each function from start to end.
            fraction = (run_index + rng.random()) / RUN_COUNT
            train_in_child(workdir, (*call, int(fraction * event_count)))
        train_in_child(workdir)


def test_training_is_identical_after_twenty_kills(tmp_path):
    result = wait_for_process(start_function(train_with_kills, tmp_path))
    assert result.returncode == 0, result.stderr[-3000:]
    assert "Resuming from step" in result.stdout
    assert "failed to load" not in result.stdout  # No checkpoint was ever partly written.

    def run_saved_model(workdir):
        model = tf.saved_model.load(str(workdir / "saved_model"))
        return model.serve(np.ones((1, 5, 3), "f4"))["points"]

    reference = tmp_path / "reference/run"
    expected_points = run_saved_model(reference)
    workdirs = list(tmp_path.glob("killed-*/run"))
    assert len(workdirs) == RUN_COUNT
    for workdir in workdirs:
        np.testing.assert_array_equal(read_checkpoint(workdir, 20), read_checkpoint(reference, 20))
        np.testing.assert_array_equal(run_saved_model(workdir), expected_points)


def test_full_disk_is_reported_and_loses_one_checkpoint_interval(tmp_path, monkeypatch, capsys):
    savez = np.savez

    def truncate_step_6(path, **arrays):
        savez(path, **arrays)
        if path.name.endswith("6.npz"):
            os.truncate(path, 100)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(SystemExit), console.report_user_errors():
        patch.setattr(np, "savez", truncate_step_6)
        train_tiny_task(tmp_path / "run")
    message = capsys.readouterr().err.splitlines()[-1]
    assert "disk is full" in message and str(tmp_path / "run/checkpoints") in message
    train_tiny_task(tmp_path / "run")
    assert "Resuming from step 4" in capsys.readouterr().out


def test_full_tmpfs_during_data_preparation_is_reported_in_one_line(tmp_path):
    mount_script = 'mount -t tmpfs -o size=16k small "$0" && "$@"'
    mount_prefix = ["unshare", "-rm", "sh", "-c", mount_script, tmp_path]
    if subprocess.run(["env", *mount_prefix, "true"], capture_output=True).returncode:
        pytest.skip("this system does not let an unprivileged user mount a tmpfs")
    flags = ["--config=configs/demo.py", "--config.data.generated=6", f"--workdir={tmp_path}/run"]
    command = [sys.executable, "-m", "experiments.reconstruct", f"--config.data.cache={tmp_path}"]
    result = subprocess.run(
        [*mount_prefix, *command, *flags], cwd=ROOT, capture_output=True, text=True
    )
    assert result.returncode == 1 and result.stderr.count("\n") == 1
    assert f"disk is full at {tmp_path}" in result.stderr and "data.cache" in result.stderr
