"""Checks that models and workdirs of release 0.4.0 still give that release's results.

Everything in `tests/release_0_4_0/` was computed by the code of that release. Never regenerate it
with newer code.
"""

import hashlib
import json
import shutil
import subprocess

import numpy as np
import pytest

from experiments.artifacts import loading
from experiments.artifacts.workdir import Workdir
from experiments.export import saved_model
from experiments.tasks import initialisation
from experiments.training import command, runs
from tests.support import ROOT, compute_relative_error

RELEASE_COMMIT = "7b8befe"
RELEASE_DIRECTORY = ROOT / "tests/release_0_4_0"
EXPECTED_BY_PRESET = json.loads((RELEASE_DIRECTORY / "presets.json").read_text())


def make_input(shape, scale):
    # Unlike `default_rng`, `RandomState` has the same stream in every NumPy version.
    return np.random.RandomState(0).uniform(0, scale, shape).astype("float32")


def sample_output(output):
    """Returns 12 evenly spaced values of a model's output."""
    values = np.ravel(output)
    return values[np.linspace(0, len(values) - 1, 12).astype(int)]


def hash_variables(network):
    """Hashes the shapes and trained values of the variables, in the order of a checkpoint."""
    digest = hashlib.sha256()
    for variable in network.variables:
        digest.update(str(tuple(variable.shape)).encode())
        if variable.dtype == "float32":  # The others are dropout seeds, which are not exported.
            digest.update(variable.numpy().tobytes())
    return digest.hexdigest()[:16]


def read_checkpoint_weights(path):
    """Returns the network's weights in a checkpoint as one vector."""
    with np.load(path) as archive:
        arrays = [archive[name] for name in archive if name.startswith("model_")]
    return np.concatenate([array.ravel() for array in arrays if array.dtype == np.float32])


@pytest.fixture(params=EXPECTED_BY_PRESET)
def released_preset(request, tmp_path):
    """A preset's files from the git history, because the shipped ones may be retrained."""
    if not shutil.which("git"):
        pytest.skip("needs git")
    directory = tmp_path / request.param
    directory.mkdir()
    for name in ("config.json", "model.keras"):
        revision = f"{RELEASE_COMMIT}:experiments/presets/{request.param}/{name}"
        process = subprocess.run(["git", "show", revision], cwd=ROOT, capture_output=True)
        if process.returncode:
            pytest.skip(f"needs the git history back to commit {RELEASE_COMMIT}")
        (directory / name).write_bytes(process.stdout)
    return Workdir(directory)


def test_preset_file_gives_the_released_outputs(released_preset):
    expected = EXPECTED_BY_PRESET[released_preset.path.name]
    _, model = loading.load_model(released_preset.path, released_preset.read_config().task)
    output = model(make_input(expected["input_shape"], expected["input_scale"]))
    np.testing.assert_allclose(sample_output(output), expected["output"], rtol=2e-3)


def test_network_from_stored_config_keeps_its_variable_order(released_preset):
    # `.keras` files match weights by attribute path, but checkpoints match them by index.
    task = initialisation.create_task(released_preset.read_config())
    model = initialisation.initialize_model(task, released_preset)
    expected = EXPECTED_BY_PRESET[released_preset.path.name]
    assert hash_variables(model.network) == expected["variable_hash"]


def test_workdir_resumes_to_the_released_weights(tmp_path, capsys, monkeypatch):
    # A HilbertNet classifier on generated shapes, as it was after step 3 of 6.
    directory = shutil.copytree(RELEASE_DIRECTORY / "workdir", tmp_path / "workdir")
    initial_weights = read_checkpoint_weights(directory / "checkpoints/step-000000003.npz")
    arguments = [f"--workdir={directory}", f"--config.data.cache={tmp_path / 'cache'}"]
    config, workdir, source, _ = command.resolve_arguments("classify", arguments)
    monkeypatch.setattr(saved_model, "export_model", lambda *_: None)  # Slow, and tested elsewhere.
    runs.train_and_evaluate(config, workdir, source)

    assert "Resuming from step 3" in capsys.readouterr().out
    actual_weights = read_checkpoint_weights(directory / "checkpoints/step-000000006.npz")
    expected_weights = np.load(RELEASE_DIRECTORY / "final_weights.npy")
    # Compares the updates, which are much smaller than the weights.
    updates = (actual_weights - initial_weights, expected_weights - initial_weights)
    assert compute_relative_error(*updates) < 1e-3
