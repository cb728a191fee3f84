"""The occupancy preset, on a stream of scans and on files."""

import keras
import numpy as np
import pytest
import yaml
from PIL import Image

from datasets import reading
from experiments.artifacts.workdir import find_model
from experiments.inference import scan_files
from experiments.inference.stream import OccupancyStream
from experiments.metrics import occupancy_scores
from experiments.predict import predict
from ops import distances
from ops.errors import InputError
from tests.support import save_scan, simulate_street_scan


@pytest.fixture(scope="module")
def stream():
    return OccupancyStream()


def test_stream_continues_after_invalid_scans(stream):
    stream.reset()
    scan = simulate_street_scan()
    invalid_scans = {
        "empty": [],
        "only ground": scan[scan[:, 2] < -1.69],
        "truncated": scan[-9000:],
    }
    for message, invalid_scan in invalid_scans.items():
        assert len(stream.push(scan).points) > 100
        with pytest.raises(InputError, match=message):
            stream.push(invalid_scan)
    assert stream.push(scan, ahead=2).grid.shape == (120, 120)


def test_stream_matches_the_keras_model(stream):
    stream.reset()
    expected = [stream.push(simulate_street_scan(position)).points for position in range(3)][-1]
    views = 30 * stream.views.make_example(list(stream.scan_history))["views"][None]
    model = keras.saving.load_model(find_model("occupancy-kitti").model_file)
    actual = model(views[:, :3], views[:, 3:5], views[:, 5]).numpy()[0]
    assert np.median(distances.compute_nearest_distances(expected, actual)[0]) < 1e-2


def test_stream_outperforms_repeating_a_real_scan(stream, real_data):
    scan_paths = sorted(real_data.glob("files/kitti_scans/*.bin"))
    *scan_history, next_scan = (reading.read(path).points for path in scan_paths)
    stream.reset()
    predicted_points = [stream.push(scan).points for scan in scan_history][-1]
    repeated_points = stream.scan_history[-1].points
    stream.push(next_scan)
    model_scores, baseline_scores = (
        occupancy_scores.compute_scores(points, stream.scan_history[-1].points, 30, 2048, 0.5)
        for points in (predicted_points, repeated_points)
    )
    assert model_scores["chamfer"] < 0.75 * baseline_scores["chamfer"]
    assert model_scores["iou"] > baseline_scores["iou"]


def test_predict_writes_clouds_ros_maps_and_an_animation(stream, tmp_path, monkeypatch):
    monkeypatch.setattr(scan_files, "OccupancyStream", lambda *_, **__: stream)  # Already traced.
    for index in range(8, 14):
        point_count = 0 if index == 11 else None
        save_scan(tmp_path / f"drive/a: {index}.bin", simulate_street_scan(index)[:point_count])
    failures = predict(
        "occupancy-kitti", tmp_path / "drive", tmp_path, format="npy", animation=True
    )
    assert [path.name for path in failures] == ["a: 11.bin"]
    assert len(list(tmp_path.glob("*.npy"))) == 5
    points = np.load(tmp_path / "a: 8.npy")
    ros_map = yaml.safe_load((tmp_path / "a: 8.yaml").read_text())
    pixels = np.asarray(Image.open(tmp_path / ros_map["image"]))
    cells = ((points - ros_map["origin"][:2]) // ros_map["resolution"]).astype(int).clip(0, 119)
    assert (pixels[-1 - cells[:, 1], cells[:, 0]] == 0).all()
    assert set(np.unique(pixels)) == {0, 254}
    assert np.count_nonzero(pixels == 0) == len(np.unique(cells, axis=0))
    with Image.open(tmp_path / "animation.gif") as animation:
        assert animation.n_frames == 3
