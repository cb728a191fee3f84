"""Arrays in memory, .npy and .bin files, and the inference of their columns."""

import numpy as np
import pytest

from datasets import reading
from datasets.formats import columns
from datasets.formats.cloud import assign_attribute_names
from ops.errors import InputError

COLOUR = ["red", "green", "blue"]


@pytest.fixture
def fields(rng):
    brightness = rng.integers(30, 220, (1200, 1))
    normals = rng.normal(size=(1200, 3))
    return {
        "xyz": rng.uniform(-20, 20, (1200, 3)),
        "rgb": brightness + rng.integers(-20, 20, (1200, 3)),
        "noise": rng.integers(0, 256, (1200, 4)),
        "normal": normals / np.linalg.norm(normals, axis=1, keepdims=True),
        "byte": rng.integers(0, 256, 1200),
        "fraction": rng.random(1200),
        "label": rng.integers(0, 13, 1200),
        "id": np.arange(1200) * 2 + 1000,
        "ring": np.arange(1200) % 32,
        "zero": np.zeros(1200),
    }


def stack_fields(fields, layout):
    return np.column_stack([fields[name] for name in layout.split()])


@pytest.mark.parametrize(
    ("layout", "expected_names"),
    [
        ("xyz fraction", ["column_4"]),
        ("xyz rgb label", [*COLOUR, "column_7"]),
        ("xyz rgb byte", [*COLOUR, "column_7"]),
        ("xyz byte rgb", ["column_4", *COLOUR]),
        ("xyz fraction rgb label", ["column_4", *COLOUR, "column_8"]),
        ("xyz fraction label label label", ["column_4", "column_5", "column_6", "column_7"]),
        ("xyz normal rgb", ["nx", "ny", "nz", *COLOUR]),
        ("id xyz rgb", ["id", *COLOUR]),
    ],
)
def test_convert_array_infers_columns(fields, layout, expected_names):
    cloud = reading.convert_array(stack_fields(fields, layout))
    assert list(cloud.attributes) == expected_names
    np.testing.assert_array_equal(cloud.points, fields["xyz"])


@pytest.mark.parametrize("layout", ["xyz noise", "label xyz"])
def test_convert_array_refuses_ambiguous_columns(fields, layout):
    with pytest.raises(InputError, match=r"scan 7 is ambiguous.*--columns"):
        reading.convert_array(stack_fields(fields, layout), name="scan 7")


def test_convert_array_reads_integers_that_cannot_be_ids_as_x(rng):
    indices = np.arange(200)
    heights, intensities = rng.random((2, 200))
    grid = np.c_[indices % 20, indices // 20 * 0.5, heights, intensities]
    labelled_walls = np.c_[indices // 100 * 4, rng.random(200), heights, indices % 5]
    sorted_millimetres = np.c_[indices * 37, rng.integers(0, 9000, (200, 3))]
    for array in (grid, labelled_walls, sorted_millimetres):
        np.testing.assert_array_equal(reading.convert_array(array).points, array[:, :3])
    with pytest.raises(InputError, match="x or an ID"):
        reading.convert_array(np.c_[indices, sorted_millimetres[:, 1:]])


@pytest.mark.parametrize("shape", [(9,), (5, 2), (0, 3), (2, 4, 3), (3, 20)])
def test_convert_array_refuses_other_shapes(shape):
    with pytest.raises(InputError, match="The array"):
        reading.convert_array(np.zeros(shape))


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["reflectivity", "Intensity"], ["reflectivity", "intensity"]),
        (["reflectance", "reflectivity"], ["intensity", "reflectivity"]),
        (["scalar_Label", "label", "R", "Rf"], ["scalar_label", "label", "red", "rf"]),
        (["a", "A", "a_2"], ["a", "a_3", "a_2"]),
    ],
)
def test_assign_attribute_names_never_merges_fields(names, expected):
    assert assign_attribute_names(names) == expected


def test_npy_reads_and_labels_structured_arrays(tmp_path, label_file):
    dtype = [("note", "U4"), ("Z", ">f4"), ("Y", "f8"), ("X", "f8"), ("label", "u1")]
    np.save(tmp_path / "a.npy", np.array([("wall", 3, 2, 1, 9), ("door", 6, 5, 4, 8)], dtype))
    assert reading.read(tmp_path / "a.npy").points.tolist() == [[1, 2, 3], [4, 5, 6]]
    actual = np.load(label_file(tmp_path / "a.npy"))
    assert actual.dtype.names[-3:] == ("label", "predicted_label", "confidence")
    assert actual[1].tolist() == ("door", 6, 5, 4, 8, 0, 0.5)


def test_npy_reads_and_labels_transposed_arrays(tmp_path, label_file, fields):
    np.save(tmp_path / "a.npy", fields["xyz"].T)
    np.testing.assert_array_equal(reading.read(tmp_path / "a.npy").points, fields["xyz"])
    assert np.load(label_file(tmp_path / "a.npy"))[3].tolist() == list(range(-1, 1199))


def test_npy_refuses_pickles(tmp_path):
    np.save(tmp_path / "a.npy", np.array([[{}, {}, {}]]))
    with pytest.raises(InputError, match="Python objects"):
        reading.read(tmp_path / "a.npy")


@pytest.mark.parametrize("point_count", [60, 1200])  # Every stride divides both sizes.
@pytest.mark.parametrize(
    ("layout", "expected_names"),
    [
        ("xyz fraction", ["intensity"]),
        ("xyz byte ring", ["intensity", "ring"]),
        ("xyz fraction zero", ["intensity", "ring"]),
        ("xyz fraction fraction", ["intensity", "column_5"]),
    ],
)
def test_bin_infers_the_stride(write_file, fields, layout, expected_names, point_count):
    records = stack_fields(fields, layout)[:point_count].astype("<f4")
    cloud = reading.read(write_file("a.bin", records.tobytes()))
    assert list(cloud.attributes) == expected_names
    np.testing.assert_array_equal(cloud.points, records[:, :3])


def test_bin_reads_a_scan_in_firing_order(write_file, rng):
    elevations = np.radians(np.c_[np.arange(-15, 0, 2), np.arange(1, 16, 2)].ravel())  # VLP-16
    slopes, azimuths = map(np.ravel, np.meshgrid(np.tan(elevations), np.linspace(0, 6.28, 1800)))
    directions = np.c_[np.cos(azimuths), np.sin(azimuths), slopes]
    wall_distances = np.where(directions > 0, (30, 10, 20), (30, 10, 1.7))
    points = directions / np.abs(directions / wall_distances).max(axis=1, keepdims=True)
    records = np.c_[points + rng.normal(0, 0.02, points.shape), rng.random(len(points))]
    path = write_file("a.bin", records.astype("<f4").tobytes())
    np.testing.assert_allclose(reading.read(path).points, records[:, :3], 1e-6)


def test_bin_reads_bare_coordinates(write_file, fields):
    points = (fields["xyz"] * (1, 1, 0.1)).astype("<f4")
    np.testing.assert_array_equal(reading.read(write_file("a.bin", points.tobytes()))[0], points)


@pytest.mark.parametrize("layout", ["xyz rgb", "xyz normal", "xyz fraction rgb", "xyz byte noise"])
def test_bin_requires_columns_for_other_strides(write_file, fields, layout):
    records = stack_fields(fields, layout).astype("<f4")
    path = write_file("a.bin", records.tobytes())
    with pytest.raises(InputError, match=f"{records.shape[1]} float32 values.*--columns"):
        reading.read(path)
    assert len(reading.read(path, [*"xyz", *"_" * (records.shape[1] - 3)]).points) == 1200


def test_infer_column_names_finds_colour_beside_no_data_rows(rng):
    values = np.c_[rng.random((50, 3)), rng.integers(0, 256, (50, 3))]
    values = np.r_[values, np.full((99, 6), -9999), np.full((1, 6), 3.4e38)]
    assert columns.infer_column_names("The array", values)[3:] == COLOUR
