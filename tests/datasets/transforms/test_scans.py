"""Reading LiDAR scans for occupancy."""

import numpy as np
import pytest

from datasets import reading
from datasets.scenes.reader import Overrides
from datasets.transforms import scans
from ops.errors import InputError
from tests.support import save_scan, simulate_street_scan

SCAN = simulate_street_scan()


def extract_obstacles(source, sensor_height=1.723, **reader_fields):
    reader = scans.DEFAULT_READER._replace(**reader_fields)
    return scans.ScanPreprocessor(sensor_height, 30.0, reader=reader)(source).points


def test_preprocessor_drops_returns_from_the_vehicle(rng):
    with_vehicle = np.r_[rng.uniform((-0.6, -1.1, -0.9), (0.6, 1.8, 0), (8000, 3)), SCAN]
    expected = extract_obstacles(SCAN)
    np.testing.assert_array_equal(extract_obstacles(with_vehicle), expected)
    assert len(extract_obstacles(with_vehicle, min_range=0)) > len(expected) + 7000


def test_preprocessor_keeps_near_obstacles_of_a_low_sensor():
    pole = np.linspace((1, 0, -0.1), (1, 0, 0.3), 50)
    obstacles = extract_obstacles(np.r_[pole, SCAN / 4], sensor_height=1.723 / 4)
    assert (obstacles == (1, 0)).all(axis=1).sum() == 50


def test_preprocessor_reads_every_source_alike(tmp_path):
    path, expected = save_scan(tmp_path / "0.bin", SCAN), extract_obstacles(SCAN)
    for source in (path, reading.read(path), np.rec.fromarrays(SCAN.T[::-1], names="z,y,x")):
        np.testing.assert_array_equal(extract_obstacles(source), expected)
    np.testing.assert_array_equal(extract_obstacles(SCAN[:, ::-1], columns=tuple("zyx")), expected)


@pytest.mark.parametrize(
    ("points", "overrides", "message"),
    [
        (SCAN / np.float64(0.3048), Overrides(unit=0.3048), r"--unit=0\.3048"),
        (SCAN * np.float64(1000), Overrides(unit=0.001), r"--unit=0\.001"),
        (SCAN[:, [1, 2, 0]], Overrides(up_axis=1), "along -y .*--up"),
    ],
)
def test_preprocessor_rejects_another_convention_until_it_is_named(points, overrides, message):
    with pytest.raises(InputError, match=message):
        extract_obstacles(points)
    actual = extract_obstacles(points, overrides=overrides)
    np.testing.assert_allclose(actual, extract_obstacles(SCAN), atol=1e-4)
