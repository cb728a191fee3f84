import numpy as np
import pytest

from datasets.builders import drives
from datasets.scenes.splits import SplitPatterns
from datasets.transforms import scans
from ops.errors import InputError
from tests.support import save_scan, simulate_street_scan


def test_drives_windows_stay_within_one_sequence(tmp_path, capsys):
    root = tmp_path / "kitti"
    frames_by_drive = {"0002": [0, 1, 2, 3, 6, 7, 8], "0003": range(3), "0009": range(7)}
    for drive, frame_indices in frames_by_drive.items():
        directory = root / f"2011_09_26/2011_09_26_drive_{drive}_sync/velodyne_points/data"
        for frame_index in frame_indices:
            is_empty = (drive, frame_index) == ("0009", 3)
            scan = np.empty((0, 3)) if is_empty else simulate_street_scan(0.5 * frame_index)
            save_scan(directory / f"{frame_index:010d}.bin", scan)
    builder = drives.Drives(root, tmp_path, split_patterns=SplitPatterns(["0003"], ["0009"]))
    data = builder.load_splits()
    window_counts = {split: len(windows) for split, windows in data.items()}
    assert window_counts == {"train": 3, "validation": 1, "test": 2}
    assert "0000000003.bin is empty" in capsys.readouterr().err
    for window in (*data["train"], *data["test"]):
        (*_, current_scan), (next_scan,) = window["past"], window["future"]
        np.testing.assert_allclose(next_scan.motion[:2, 2], (-0.5, 0), atol=0.1)
        np.testing.assert_allclose(
            scans.align_scans([current_scan])[0], current_scan.points - (0.5, 0), atol=0.2
        )
    windows = builder.load_splits(history_length=3, future_length=2)["train"]
    lengths = [(len(window["past"]), len(window["future"])) for window in windows]
    assert lengths == [(2, 2), (3, 1), (2, 1)]  # Centred on frames 1, 2 and 7.
    with pytest.raises(InputError, match=r"0777, which matches no scan.*drive_0002_sync"):
        drives.Drives(root, tmp_path, split_patterns=SplitPatterns(test=["0777"]))


def test_drives_hold_out_whole_odometry_sequences(tmp_path):
    for drive in ("00", "01", "02", "03"):
        directory = tmp_path / f"sequences/{drive}/velodyne"
        for frame_index in range(3):
            save_scan(directory / f"{frame_index:06d}.bin", np.ones((1, 3)))
    sources_by_split = drives.Drives(tmp_path, tmp_path / ".cache").sources_by_split
    drive_sets = [{source.name[:12] for source in sources} for sources in sources_by_split.values()]
    assert sorted(map(len, drive_sets)) == [1, 1, 2]
    assert len(set.union(*drive_sets)) == 4
