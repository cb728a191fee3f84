"""Multi-worker training, with real worker processes on the loopback interface."""

import contextlib
import itertools
import json
import os
import signal
import socket

import numpy as np

from experiments.cli.task_table import TASKS
from experiments.training import command
from experiments.training.distribution import WorkerGroup
from experiments.training.loop import Trainer
from tests.experiments.training.tiny_task import TINY_TASK_ENTRY, read_checkpoint
from tests.support import format_overrides, run_training, start_function, wait_for_process

FIELDS = {
    "data__generated": 20,
    "data__points": 16,
    "train__batch_size": 8,
    "train__xla": False,
    "train__steps": 30,
    "train__checkpoint_every": 2,
    "train__validate_every": 12,
}


def run_worker(*flags):
    """Runs the command, and saves this worker's final weights to the file `$WEIGHTS_PATH`."""
    TASKS["reconstruct"] = TINY_TASK_ENTRY
    train_network = Trainer.train_network

    def train_and_save_weights(self):
        state = train_network(self)
        weights = np.concatenate([weight.ravel() for weight in self.network.get_weights()])
        np.save(os.environ["WEIGHTS_PATH"], weights)
        return state

    Trainer.train_network = train_and_save_weights
    command.run_task("reconstruct", "")  # Reads `flags` from `sys.argv`.


def run_worker_until_killed(*flags):
    """Runs a worker that gets SIGKILL after its tenth all-gather. There is one in each step."""
    gather_values = WorkerGroup.gather_values
    call_numbers = itertools.count(1)

    def gather_and_kill(self, *values):
        gathered_values = gather_values(self, *values)
        if next(call_numbers) == 10:
            os.kill(os.getpid(), signal.SIGKILL)
        return gathered_values

    WorkerGroup.gather_values = gather_and_kill
    run_worker(*flags)


def run_cluster(root, *worker_functions):
    """Runs one process for each function, the chief first, and returns their results."""
    flags = format_overrides(**FIELDS, data__cache=root / "cache")
    flags += ["--config=configs/demo.py", f"--workdir={root / 'cluster'}"]
    with contextlib.ExitStack() as stack:  # Holds the sockets open so that the ports differ.
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in worker_functions
        ]
        cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in sockets]}
    with contextlib.ExitStack() as stack:
        processes = []
        for index, function in enumerate(worker_functions):
            tf_config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
            weights_path = str(root / f"weights-{index}.npy")
            process = start_function(
                function, *flags, TF_CONFIG=tf_config, WEIGHTS_PATH=weights_path
            )
            stack.callback(process.kill)
            processes.append(process)
        return [wait_for_process(process) for process in processes]


def test_two_workers_resume_after_a_kill_and_match_one_worker(tmp_path):
    chief, worker = run_cluster(tmp_path, run_worker, run_worker_until_killed)
    assert worker.returncode == -signal.SIGKILL, worker.stderr[-3000:]
    assert chief.returncode and "worker was lost" in chief.stderr, chief.stderr[-3000:]

    chief, worker = run_cluster(tmp_path, run_worker, run_worker)
    assert chief.returncode == worker.returncode == 0, chief.stderr[-2000:] + worker.stderr[-2000:]
    assert "Resuming from step" in chief.stdout and "Test, 2 examples" in chief.stdout
    assert "Test" not in worker.stdout and (tmp_path / "cluster/saved_model").is_dir()
    chief_weights, worker_weights = (np.load(tmp_path / f"weights-{index}.npy") for index in (0, 1))
    np.testing.assert_array_equal(chief_weights, worker_weights)

    workdir, _ = run_training("reconstruct", "demo", tmp_path / "single", **FIELDS)
    np.testing.assert_allclose(chief_weights, read_checkpoint(workdir, 30, "model"), atol=2e-5)
