import lazrs
import numpy as np
import pytest

from datasets import reading
from ops.errors import InputError


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.xyz", b"", "empty"),
        ("a.xyz", b"nan nan nan", "no points"),
        ("a.ply", b"1 2 3", "not a valid .ply"),
        ("a.bin", b"\0" * 18, "whole points"),
        ("a.las", b"LASF", "not a valid .las"),
        ("a.npy", b"1 2 3 4 5 6", "not a valid .npy"),
        ("a.doc", b"x", "unknown suffix"),
    ],
)
def test_read_names_the_file_and_the_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        reading.read(tmp_path / name)


def test_translate_read_errors_converts_a_rust_panic(tmp_path):
    (path := tmp_path / "a.laz").write_bytes(b"x")
    vlr = lazrs.LazVlr.new_for_compression(0, 0)
    with pytest.raises(InputError, match=r"a\.laz") as error, reading.translate_read_errors(path):
        # The chunk table declares more bytes than there are.
        lazrs.decompress_points_with_chunk_table(b"x", vlr.record_data(), bytearray(20), [(1, 99)])
    assert not isinstance(error.value.__cause__, Exception)


def test_translate_read_errors_passes_an_interrupt(tmp_path):
    (path := tmp_path / "a.laz").write_bytes(b"x")
    with pytest.raises(KeyboardInterrupt), reading.translate_read_errors(path):
        raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("name", "point_count"),
    [
        ("bathtub_0002.off", 700),
        ("bed_0001.off", 2095),
        ("bun_zipper_res3.ply", 1889),
        ("kitti_padded.pcd", 123_398),
        ("lamppost.pcd", 1771),
        ("room_scan1.pcd", 112_586),
        ("simple.las", 1065),
        ("autzen_trim.laz", 110_000),
        ("nuscenes_sweep.pcd.bin", 34_688),
        ("modelnet40_normal_airplane.txt", 10_000),
    ],
)
def test_read_finds_the_declared_points_of_real_files(real_data, name, point_count):
    points = reading.read(real_data / "files" / name).points
    assert points.shape == (point_count, 3) and np.isfinite(points).all()
