import numpy as np
import pytest

from datasets.builders import kimo
from tests.support import save_scan


def test_kimo_composes_scenes_from_crops_and_splits_by_frame(tmp_path, rng):
    for frame_index in range(30):
        for name in ("Car_0", "Pedestrian_1", "Tram_2"):
            points = rng.uniform(0, 1, (40, 3)) * (4, 2, 1.5)
            save_scan(tmp_path / f"crops/{frame_index}_{name}.bin", points)
    builder = kimo.KIMO(tmp_path / "crops", tmp_path, point_count=100)
    frame_sets = [
        {source.group for source in sources} for sources in builder.sources_by_split.values()
    ]
    assert sum(map(len, frame_sets)) == len(set.union(*frame_sets)) == 30
    assert "own extent" in builder.describe_source()

    scenes = builder.load_splits()["train"]
    diagonals = [np.linalg.norm(np.ptp(points, axis=0)) for points in scenes.objects]
    frame_count = len(frame_sets[0])
    assert sorted(diagonals) == pytest.approx([1] * frame_count + [2] * frame_count, abs=1e-4)
    points = scenes[7]["points"] * scenes[7]["scale"]
    assert points.shape == (100, 3)
    assert 2 < np.ptp(points[:, :2]) <= 12 and np.ptp(points[:, 2]) < 1
    assert len(scenes) == 50_000
    # Each access composes the scene again.
    assert scenes[7]["scale"] == scenes[7]["scale"] != scenes[8]["scale"]


@pytest.mark.parametrize(
    ("yaw", "inside_offset", "outside_offset"),
    [
        (np.pi / 2, (1.9, 0.4, 0.9), (0, 0.6, 0)),  # The long side is parallel to x.
        (np.pi / 4, (1.3, 1.3, 0.9), (1.3, -1.3, 0)),  # Detects a yaw with the wrong sign.
    ],
)
def test_box_extraction_uses_camera_coordinates(tmp_path, yaw, inside_offset, outside_offset):
    label_path, calibration_path = tmp_path / "labels", tmp_path / "calibration"
    calibration_path.write_text(
        "R0_rect: 1 0 0 0 1 0 0 0 1\nTr_velo_to_cam: 0 -1 0 0 0 0 -1 0 1 0 0 0\n"
    )
    # 2 m high, 1 m wide and 4 m long, with its bottom 10 m ahead, 2 m to the left and 1 m down.
    label_path.write_text(f"Car 0 0 0 0 0 0 0 2 1 4 -2 1 10 {yaw}\nDontCare" + " -1" * 14)
    offsets = np.array([inside_offset, outside_offset, (0, 0, -1.1)])
    scan_path = save_scan(tmp_path / "0.bin", np.add(offsets, (10, 2, 0)))
    ((name, points, diagonal),) = kimo._extract_box_objects(scan_path, label_path, calibration_path)
    assert (name, diagonal) == ("car", pytest.approx(21**0.5))
    np.testing.assert_allclose(points, [inside_offset], atol=1e-5)


def test_box_extraction_finds_a_whole_car_in_a_real_frame(real_data):
    directory = real_data / "files/kitti_object/training"
    paths = [min((directory / name).iterdir()) for name in ("velodyne", "label_2", "calib")]
    _, points, diagonal = max(kimo._extract_box_objects(*paths), key=lambda entry: len(entry[1]))
    assert len(points) > 300
    assert 0.7 * diagonal < np.linalg.norm(np.ptp(points, axis=0)) < 1.3 * diagonal
