from pathlib import Path

import numpy as np
import pytest

from datasets import reading, writing
from datasets.formats import las
from ops.errors import InputError

POINTS = np.array([[500000.0, 5000000.0 + 0.01 * index, 3.0] for index in range(3)])
SUFFIXES = [".ply", ".pcd", ".las", ".LAZ", ".npy", ".xyz", ".csv", ".pts"]


def make_fields(point_count):
    return {
        "label": np.arange(point_count, dtype="i4") - 1,
        "confidence": np.full(point_count, 0.5, "f4"),
    }


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_extend_keeps_georeferenced_points_exact(tmp_path, suffix):
    source, target = tmp_path / f"a{suffix}", tmp_path / f"b{suffix}"
    writing.write(source, POINTS)
    writing.extend(source, target, make_fields(3))
    cloud = reading.read(target)
    np.testing.assert_allclose(cloud.points, POINTS, rtol=0, atol=1e-9)
    labels, confidences = list(cloud.attributes.values())[-2:]
    assert (labels.tolist(), confidences.tolist()) == ([-1, 0, 1], [0.5] * 3)


def test_extend_labels_every_real_file(real_data, tmp_path):
    paths = [
        path
        for path in (real_data / "files").rglob("*")
        if path.suffix in reading.FORMATS and "kitti_object" not in path.parts
    ]
    assert len(paths) > 12
    for source in paths:
        expected = reading.read(source)
        target = tmp_path / f"out{writing.choose_output_suffix(source, True)}"
        writing.extend(source, target, make_fields(len(expected.points)))
        actual = reading.read(target)
        np.testing.assert_array_equal(actual.points, expected.points, source.name)
        for name, values in expected.attributes.items():
            np.testing.assert_array_equal(actual.attributes[name], values, source.name)


@pytest.mark.parametrize("point_count", [2, 4])
@pytest.mark.parametrize("suffix", [*SUFFIXES, ".bin"])
def test_extend_refuses_fields_of_another_length(tmp_path, suffix, point_count):
    writing.write(source := tmp_path / f"a{suffix}", POINTS)
    target = tmp_path / f"b{writing.choose_output_suffix(source, True)}"
    with pytest.raises(InputError, match=rf"{target.name} cannot be written from .*: label has"):
        writing.extend(source, target, make_fields(point_count))
    assert list(tmp_path.iterdir()) == [source]


def test_write_converts_a_rust_panic(tmp_path, monkeypatch):
    def raise_panic(path, points):
        raise type("PanicException", (BaseException,), {})("index out of bounds")

    monkeypatch.setattr(las, "write_points", raise_panic)
    with pytest.raises(InputError, match=r"a\.laz cannot be written: index out of bounds"):
        writing.write(tmp_path / "a.laz", POINTS)


def test_write_names_a_target_that_is_a_directory(tmp_path):
    (tmp_path / "a.ply").mkdir()
    with pytest.raises(InputError, match=r"a\.ply cannot be written: Is a directory"):
        writing.write(tmp_path / "a.ply", POINTS)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize("suffix", [".bin", ".npy", ".ply", ".pcd", ".las", ".txt"])
def test_write_points_reports_a_full_disk_for_a_small_file(tmp_path, suffix):
    (path := tmp_path / f"cloud{suffix}").symlink_to("/dev/full")
    with pytest.raises(OSError, match="No space"):
        reading.FORMATS[suffix].write_points(path, np.ones((3, 3)))
