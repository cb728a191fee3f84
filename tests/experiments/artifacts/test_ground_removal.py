"""Workdirs and prepared scans of release 0.4.0, which record no ground removal."""

import json
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf

from datasets.builders import drives
from datasets.transforms import scans
from experiments.artifacts import ground_removal
from experiments.artifacts.workdir import Workdir
from experiments.inference.stream import OccupancyStream
from experiments.tasks import data_sources
from experiments.tasks.occupancy import Occupancy
from experiments.training import command
from ops.errors import InputError
from point2point import models
from tests.support import run_training, save_scan, simulate_street_scan


def save_drive(directory):
    for frame_index in range(12):
        save_scan(directory / f"{frame_index}.bin", simulate_street_scan(0.5 * frame_index))
    return directory


def prepare_as_release_0_4(root, cache, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(scans, "GROUND_REMOVAL", None)
        builder = drives.Drives(root, cache, ground_removal=None)
        builder.load_splits()
    assert builder.settings == {"sensor_height": 1.723, "extent": 30.0}  # All that 0.4.0 hashed.
    return builder.data_path


def remove_ground_removal(workdir):
    """Rewrites a workdir as release 0.4.0 stored it."""
    config = json.loads((workdir / "config.json").read_text())
    del config["data"]["ground_removal"]
    (workdir / "config.json").write_text(json.dumps(config))
    for name in ("data.json", "history.json"):
        (workdir / name).unlink()
    for path in workdir.glob("checkpoints/*.npz"):
        with np.load(path) as archive:
            arrays = dict(archive)
        state = json.loads(str(arrays.pop("state")))
        del state["history"]
        np.savez(path, state=json.dumps({**state, "best_score": -1.0}), **arrays)


def read_state(workdir, step):
    with np.load(workdir / f"checkpoints/step-{step:09d}.npz") as archive:
        return json.loads(str(archive["state"]))


class TinyOccupancy(Occupancy):
    def build_model(self):
        points = keras.Input((None, 2))
        return models.Forecaster(keras.Model(points, points + 0.01 * keras.layers.Dense(2)(points)))

    def build_endpoints(self, model):
        """Replaces the real endpoints, which are slow to trace and not under test."""
        return {"serve": (lambda x: {"x": x}, [tf.TensorSpec((), name="x")])}


def test_drives_cache_each_ground_removal_separately(tmp_path, monkeypatch):
    root, cache = save_drive(tmp_path / "drive"), tmp_path / "cache"
    with pytest.raises(InputError, match="prepares scans only with"):
        drives.Drives(root, cache, ground_removal=None).load_splits()
    stored_path = prepare_as_release_0_4(root, cache, monkeypatch)
    assert len(drives.Drives(root, cache, ground_removal=None).load_splits()["train"]) == 4
    assert not drives.Drives(root, cache).is_prepared()
    flags = [f"--config.data.root={root}", f"--config.data.cache={cache}"]
    flags += ["--config=configs/kitti.py", "--config.data.ground_removal=patchwork++"]
    config = command.resolve_arguments("occupancy", flags)[0]
    assert data_sources.create_builder(config).data_path == stored_path


def test_workdir_resumes_with_its_stored_ground_removal_or_reports_the_change(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr("experiments.tasks.occupancy.Occupancy", TinyOccupancy)
    root, workdir = save_drive(tmp_path / "drive"), tmp_path / "run"

    def train_until(step):
        fields = {"data__points": 32, "loss__name": "chamfer", "train__validate_every": 2}
        run_training("occupancy", "kitti", workdir, data__root=root, train__steps=step, **fields)
        return capsys.readouterr()

    assert "Note" not in train_until(2).err
    remove_ground_removal(workdir)
    stored_path = prepare_as_release_0_4(root, tmp_path / "cache", monkeypatch)
    OccupancyStream(workdir)
    assert "trained with the ground removal patchwork++" in capsys.readouterr().err

    stored_config = (workdir / "config.json").read_bytes()
    assert "already finished at step 2" in train_until(2).out
    assert (workdir / "config.json").read_bytes() == stored_config

    output = train_until(3)
    assert "Resuming from step 2" in output.out and "Note" not in output.err
    assert ground_removal.get_method(Workdir(workdir).read_config()) == "patchwork++"
    assert read_state(workdir, 3)["best_score"] == -1

    shutil.rmtree(stored_path)
    output = train_until(4)
    assert "Resuming from step 3" in output.out
    assert "step 3, config.data.ground_removal=concentric-zones instead of patch" in output.out
    assert ground_removal.get_method(Workdir(workdir).read_config()) == scans.GROUND_REMOVAL
    assert read_state(workdir, 4)["best_score"] > 0
