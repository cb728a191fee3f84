"""The shipped weights, which are also stored files of format 1, on real data."""

import csv
import json

import numpy as np
import pytest

from datasets import reading
from experiments.artifacts.workdir import PRESETS, Workdir
from experiments.inference.scene_files import SceneLabeller
from experiments.predict import predict
from ops import distances, rotations, sampling
from tests.support import make_room


@pytest.mark.parametrize("directory", sorted(PRESETS.iterdir()), ids=lambda path: path.name)
def test_preset_is_small_and_has_a_config_metrics_and_a_licence(directory):
    assert sum(path.stat().st_size for path in directory.iterdir()) < 6e6
    assert directory.name.startswith(Workdir(directory).read_config().task)
    assert json.loads((directory / "metrics.json").read_text())["baselines"]
    assert "non-commercial" in " ".join((directory / "README.md").read_text().split())


def test_s3dis_preset_labels_the_floor_and_wall_of_a_rotated_room():
    room = make_room(0, 30_000)
    points, labels = room[:, :3] @ rotations.make_rotation_matrix(0.5), room[:, 6]
    ids = SceneLabeller("segment-s3dis", votes=1)(points).ids
    assert np.mean(ids[labels == 4] == 1) > 0.9
    assert np.mean(ids[labels == 12] == 2) > 0.5


def test_semantickitti_preset_labels_the_road_under_the_sensor(real_data):
    path, road_id = real_data / "files/kitti_scans/0000000020.bin", 40
    x, y, z = reading.read(path).points.T
    ids = SceneLabeller("segment-semantickitti")(path).ids
    lane_mask = (np.abs(y) < 1) & (np.abs(x) < 8) & (z < -1.5)
    assert np.mean(ids[lane_mask] == road_id) > 0.7
    assert not (ids[z > 0] == road_id).any()


def test_modelnet_presets_classify_and_reconstruct_a_real_mesh(real_data, tmp_path):
    mesh_path = real_data / "files/bed_0001.off"
    predict("classify-modelnet40", [mesh_path, mesh_path.with_name("bathtub_0002.off")], tmp_path)
    predictions = csv.DictReader((tmp_path / "predictions.csv").read_text().splitlines())
    assert [prediction["label"] for prediction in predictions] == ["bed", "bathtub"]
    predict("reconstruct-modelnet40", mesh_path, tmp_path)
    surface_points = sampling.surface_points(*reading.read(mesh_path)[:2], 20_000)
    reconstruction = reading.read(tmp_path / "bed_0001.ply").points
    distance = distances.chamfer(reconstruction, surface_points, "larger")
    assert distance < 0.03 * np.ptp(surface_points, axis=0).max()


def test_latent_code_is_decoded_only_by_the_model_that_encoded_it(tmp_path, rng):
    old_preset, new_preset = "reconstruct-modelnet40-v1", "reconstruct-modelnet40"
    code_directory = tmp_path / "codes"
    plate = rng.uniform(size=(999, 3)) * (4, 2, 0)
    np.save(tmp_path / "plate.npy", plate)
    predict(old_preset, tmp_path / "plate.npy", code_directory, encode=True)
    with np.load(code_directory / "plate.npz") as archive:
        arrays = {name: archive[name] for name in ("code", "centre", "scale")}
    np.savez(code_directory / "no_hash.npz", **arrays)
    failures = predict(new_preset, code_directory, tmp_path / "new", decode=True)
    assert len(failures) == 2 and all("another model" in message for message in failures.values())
    assert not predict(old_preset, code_directory, tmp_path / "old", decode=True)
    assert distances.chamfer(reading.read(tmp_path / "old/no_hash.ply").points, plate) < 0.2
