import laspy
import numpy as np
import pye57
import pytest
from pye57 import libe57

from datasets import reading
from datasets.formats import e57
from ops.errors import InputError

HALF_SQRT_2 = 0.5**0.5
SCANS = [
    {
        "cartesianX": [1, 0, 2],
        "cartesianY": [0, 0, 0],
        "cartesianZ": [0.5, 0, 0.25],
        "cartesianInvalidState": [0, 2, 0],
        "intensity": [0.25, 0, 1],
        "colorRed": [10, 0, 255],
        "colorGreen": [120, 0, 0],
        "colorBlue": [250, 0, 0],
        # A rotation by 90 degrees about z, with the components in an unusual order.
        "pose/rotation": {"z": HALF_SQRT_2, "x": 0, "y": 0, "w": HALF_SQRT_2},
        "pose/translation": {"y": 5000000.01, "x": 500000, "z": 10},
        "colorLimits": {"colorRedMaximum": 255},
    },
    {
        "sphericalRange": [2, 3],
        "sphericalAzimuth": [np.pi / 2, 0],
        "sphericalElevation": [0, np.pi / 2],
        "colorRed": [65535, 7],
        "colorGreen": [257, 7],
        "colorBlue": [0, 7],
        "isColorInvalid": [0, 1],
        "pose/translation": {"x": 500010, "y": 5000000, "z": 0},
        "colorLimits": {"colorRedMaximum": 65535},
    },
]
EXPECTED_POINTS = np.array(
    [
        [500000, 5000001.01, 10.5],
        [np.nan] * 3,
        [500000, 5000002.01, 10.25],
        [500010, 5000002, 0],
        [500010, 5000000, 3],
    ]
)


def write_scan(image_file, scan):
    node = libe57.StructureNode(image_file)
    node.set("pose", libe57.StructureNode(image_file))
    prototype = libe57.StructureNode(image_file)
    arrays = {}
    for name, values in scan.items():
        if isinstance(values, dict):
            structure = libe57.StructureNode(image_file)
            for key, value in values.items():
                structure.set(key, libe57.FloatNode(image_file, float(value)))
            (node["pose"] if "/" in name else node).set(name.split("/")[-1], structure)
        else:
            arrays[name] = np.array(values, float)
            is_integer = name.startswith(("color", "is")) or name.endswith("State")
            integer_node = libe57.IntegerNode(image_file, 0, 0, 65535)
            prototype.set(name, integer_node if is_integer else libe57.FloatNode(image_file, 0.0))
    points = libe57.CompressedVectorNode(image_file, prototype, libe57.VectorNode(image_file, True))
    node.set("points", points)
    image_file.root()["data3D"].append(node)
    buffers = libe57.VectorSourceDestBuffer()
    for name, array in arrays.items():
        buffers.append(libe57.SourceDestBuffer(image_file, name, array, len(array), True, True))
    writer = points.writer(buffers)
    writer.write(len(array))
    writer.close()


def save_scans(path):
    with pye57.E57(str(path), "w") as file:
        for scan in SCANS:
            write_scan(file.image_file, scan)
    return path


@pytest.fixture
def e57_path(tmp_path):
    return save_scans(tmp_path / "a.e57")


@pytest.mark.parametrize("chunk_point_count", [2, 100])
def test_e57_applies_poses_and_flags(e57_path, monkeypatch, chunk_point_count):
    monkeypatch.setattr(e57, "_CHUNK_POINT_COUNT", chunk_point_count)
    cloud = reading.read(e57_path)
    np.testing.assert_allclose(cloud.points, EXPECTED_POINTS, rtol=0, atol=1e-8)
    np.testing.assert_array_equal(cloud.attributes["intensity"], [0.25, 0, 1, np.nan, np.nan])
    np.testing.assert_array_equal(cloud.attributes["red"], [2570, 0, 65535, 65535, np.nan])
    assert cloud.attributes["scan_index"].tolist() == [0, 0, 0, 1, 1]
    assert (reading.read_units(e57_path), reading.read_crs(e57_path)) == ((1, 1), None)


def test_e57_labels_go_to_laz_without_the_invalid_points(e57_path, label_file):
    target = label_file(e57_path)
    actual = laspy.read(target)
    assert target.suffix == ".laz" and actual.header.are_points_compressed
    np.testing.assert_allclose(actual.xyz, EXPECTED_POINTS[[0, 2, 3, 4]], rtol=0, atol=1e-8)
    assert actual["label"].tolist() == [-1, 1, 2, 3]
    assert actual.green.tolist() == [120 * 257, 0, 257, 0]
    assert actual.intensity.tolist() == [16384, 65535, 0, 0]
    assert actual["original_intensity"][:2].tolist() == [0.25, 1]
    assert actual.point_source_id.tolist() == [0, 0, 1, 1]


def test_e57_labels_as_ply_keep_every_row(e57_path, label_file):
    cloud = reading.read(label_file(e57_path, ".ply"))
    assert np.isnan(cloud.points[1]).all() and cloud.attributes["label"][-1] == 3


def test_e57_refuses_a_truncated_file_and_keeps_it(e57_path):
    e57_path.write_bytes(e57_path.read_bytes()[:-1024])
    with pytest.raises(InputError, match=r"a\.e57 is not a valid"):
        reading.read(e57_path)
    assert e57_path.exists()


def test_pdal_reads_the_labels_of_an_e57_file(e57_path, label_file, pdal):
    fields = pdal.read_fields(label_file(e57_path))
    assert fields["label"].tolist() == [-1, 1, 2, 3] and fields["y"][0] == 5000001.01
