"""Converting files and arrays to a model's points."""

import laspy
import numpy as np
import pyproj
import pytest

from datasets import reading
from datasets.formats import las
from datasets.formats.cloud import Cloud
from datasets.scenes.reader import Overrides, SceneReader
from datasets.scenes.scene import open_labelled_scene, open_scene
from ops.errors import InputError
from tests.support import make_room, save_scan, simulate_street_scan

COLOUR_READER = SceneReader(("colour",))
CORNERS = np.array([[0, 0, 0], [30, 0, 0], [0, 40, 0], [0, 0, 10.0]])
US_FOOT = 1200 / 3937


def read_points(source, reader=SceneReader()):  # noqa: B008
    return open_scene(reader, source).read_points()


def write_las(path, points, crs=None, scale=1e-3, **fields):
    header = laspy.LasHeader(point_format=7, version="1.4")
    header.offsets, header.scales = points.min(axis=0), np.array([scale, scale, 1e-3])
    if crs:
        header.add_crs(pyproj.CRS(crs))
    data = laspy.LasData(header)
    data.xyz = points
    for name, values in fields.items():
        data[name] = values
    data.write(path)
    return path


@pytest.mark.parametrize(
    ("crs", "metres"),
    [
        ("EPSG:32610", (1, 1, 1)),
        ("EPSG:2992", (0.3048, 0.3048, 0.3048)),
        ("EPSG:2227+5703", (US_FOOT, US_FOOT, 1)),
        ("EPSG:32610+6360", (1, 1, US_FOOT)),
    ],
)
def test_scene_converts_the_units_of_a_crs_before_any_other_setting(tmp_path, crs, metres):
    path = write_las(tmp_path / "a.las", CORNERS / metres + (5e5, 4e6, 0), crs)
    for reader in (SceneReader(unit=0.01, up_axis=1), SceneReader(overrides=Overrides(unit=0.5))):
        points = read_points(path, reader)
        np.testing.assert_allclose(points - points[0], CORNERS, atol=1e-3)


@pytest.mark.parametrize(("crs", "scale"), [("EPSG:4326", 1e-9), ("EPSG:3857", 1e-3)])
def test_scene_recovers_ground_distances_from_degrees_and_web_mercator(tmp_path, crs, scale):
    start = np.full(4, 10.0), np.full(4, 60.0)
    degrees = pyproj.Geod(ellps="WGS84").fwd(*start, [0, 90, 0, 0], [0, 30, 40, 0])[:2]
    x, y = pyproj.Transformer.from_crs(4326, crs, always_xy=True).transform(*degrees)
    points = read_points(write_las(tmp_path / "a.las", np.c_[x, y, CORNERS[:, 2]], crs, scale))
    np.testing.assert_allclose(points - points[0], CORNERS, atol=0.15)


def test_scene_rejects_a_geocentric_crs(tmp_path):
    with pytest.raises(InputError, match=r"a\.las has the geocentric CRS"):
        read_points(write_las(tmp_path / "a.las", CORNERS + 4e6, "EPSG:4978"))


def test_scene_converts_a_stated_unit_to_the_unit_of_the_model(tmp_path):
    path = write_las(tmp_path / "a.las", CORNERS, "EPSG:2992")
    np.testing.assert_allclose(read_points(path, SceneReader(model_unit=0.3048)), CORNERS)
    with pytest.raises(InputError, match=r"Pass --unit=0\.3048 if it was trained in metres"):
        read_points(path, SceneReader(model_unit=0))
    reader = SceneReader(model_unit=0, overrides=Overrides(unit=2))
    np.testing.assert_allclose(read_points(path, reader), 2 * CORNERS)


def test_scene_rotates_coordinates_and_normals_to_z_up():
    points = read_points([[1, 2, 3, 0, 1, 0.0]], SceneReader(("normals",), up_axis=1, unit=2))
    assert points.tolist() == [[6, 2, 4, 0, 0, 1]]


@pytest.mark.parametrize(
    "encode",
    [
        lambda colours: colours,
        lambda colours: colours / 255,
        lambda colours: colours * 4,
        lambda colours: np.rint(colours / 255 * 1023),
        lambda colours: np.rint(colours / 255 * 4095),
        lambda colours: colours * 256,
        lambda colours: colours * 257,
    ],
)
def test_scene_converts_unnamed_colours_of_any_range_to_the_unit_range(encode):
    room = make_room(0)
    points = read_points(np.c_[room[:, :3], encode(room[:, 3:6])], COLOUR_READER)
    np.testing.assert_array_equal(points[:, 3:], room[:, 3:6] / 255)


@pytest.mark.parametrize(
    ("white", "outlier", "expected"),
    [(1, 1.004, 1), (255, 260, 1), (255, 65535, np.nan), (255, -9999, np.nan)],
)
def test_scene_keeps_the_colour_range_despite_outliers(white, outlier, expected):
    room = make_room(0)
    red, green, blue = room[:, 3:6].T / 255 * white
    red[:30] = outlier
    cloud = Cloud(room[:, :3], None, {"red": red, "green": green, "blue": blue})
    points = read_points(cloud, COLOUR_READER)
    np.testing.assert_allclose(points[:, 3], np.r_[[expected] * 30, room[30:, 3] / 255])


@pytest.mark.parametrize("factor", [1, 256])
def test_scene_uses_one_colour_range_for_dark_and_bright_chunks(tmp_path, monkeypatch, factor):
    monkeypatch.setattr(las, "CHUNK_POINT_COUNT", 500)
    grey = np.repeat([1, 200, 250], 500) * factor + np.arange(1500) % factor
    path = write_las(tmp_path / "a.las", make_room(0)[:, :3], red=grey, green=grey, blue=grey)
    actual = read_points(path, COLOUR_READER)[:, 3]
    np.testing.assert_allclose(actual, np.repeat([1, 200, 250], 500) / 255)


def test_scene_is_the_same_for_a_path_an_array_records_and_a_cloud(tmp_path, rng):
    scan = np.c_[simulate_street_scan()[::12], rng.random(4 * 720)].astype("f4")
    scan.tofile(path := tmp_path / "scan.bin")
    np.savetxt(tmp_path / "scan.txt", scan)
    records = np.rec.fromarrays(scan.T[::-1], names="intensity,z,y,x")
    with_rings = np.c_[scan, np.arange(len(scan)) // 720]
    for source in (path, tmp_path / "scan.txt", scan, records, with_rings, reading.read(path)):
        np.testing.assert_array_equal(read_points(source, SceneReader(("intensity",))), scan)


def test_scene_does_not_take_labels_for_intensity():
    points = read_points(make_room(0)[:, [0, 1, 2, 6]], SceneReader(("intensity",)))
    assert np.isnan(points[:, 3]).all()


def test_scene_rejects_a_cloud_with_inconsistent_shapes():
    with pytest.raises(InputError, match=r"got \[4, 3\] and \[\[2\]\]"):
        read_points(Cloud(CORNERS, None, {"intensity": np.ones(2)}))


def test_reader_applies_default_columns_to_files_without_a_header(tmp_path, rng):
    reader = SceneReader(("intensity",), ("intensity", "x", "y", "z", "label"))
    expected = (rng.random((600, 4)) * (40, 9, 2, 1) + (-90, 20, -3, 0)).astype("f4")
    labelled = np.c_[np.roll(expected, 1, axis=1), np.ones(600, "f4")]
    for values in (labelled, labelled[:, :4]):
        np.savetxt(tmp_path / "a.txt", values)
        np.save(tmp_path / "a.npy", values)
        values.tofile(tmp_path / "a.bin")
        for source in (values, *tmp_path.glob("a.*")):
            np.testing.assert_array_equal(read_points(source, reader), expected)
    np.savetxt(path := tmp_path / "b.txt", expected, header="x y z intensity", comments="")
    np.testing.assert_array_equal(read_points(path, reader), expected)
    overriding_reader = reader._replace(overrides=Overrides(("z", "y", "x", "_")))
    np.testing.assert_array_equal(read_points(path, overriding_reader)[:, 0], expected[:, 2])
    np.testing.assert_array_equal(read_points(expected[:, :3], reader)[:, :3], expected[:, :3])
    with pytest.raises(InputError, match=r"does not have the 5 columns .*--columns"):
        read_points(np.c_[labelled, labelled], reader)


@pytest.mark.parametrize(
    ("name", "make_columns"),
    [
        ("a.txt", lambda rng: rng.integers(256, size=(1500, 1))),
        ("a.txt", lambda rng: rng.integers(-2048, 2048, size=(1500, 1))),
        ("a.txt", lambda rng: rng.random((1500, 1))),
        ("a.txt", lambda rng: rng.integers(65536, size=(1500, 3))),
        ("a.pts", lambda rng: rng.integers(4, size=(1500, 1))),
        ("a.pts", lambda rng: rng.integers(256, size=(1500, 4))),
    ],
)
def test_labelled_scene_rejects_measurements_as_labels(tmp_path, rng, name, make_columns):
    np.savetxt(tmp_path / name, np.c_[make_room(0)[:, :3], make_columns(rng)], "%g")
    with pytest.raises(InputError, match=rf"{name} has no labels.*config\.data\.columns"):
        list(open_labelled_scene(SceneReader(), [tmp_path / name]))


def test_labelled_scene_accepts_many_labels_that_form_regions(tmp_path):
    points = make_room(0, 6000)[:, :3]
    expected = (np.floor(2 * points[:, :2]) @ (1, 9)).astype(int)
    np.save(tmp_path / "a.npy", np.c_[points, expected])
    (chunk,) = open_labelled_scene(SceneReader(), [tmp_path / "a.npy"])
    assert len(set(expected)) > 60 and chunk.label_ids.tolist() == expected.tolist()


def test_labelled_scene_ignores_withheld_points(tmp_path):
    path = write_las(
        tmp_path / "a.las", CORNERS, classification=[2, 6, 6, 9], withheld=[0, 1, 0, 1]
    )
    (chunk,) = open_labelled_scene(SceneReader(), [path])
    assert chunk.label_ids.tolist() == [2, -1, 6, -1]


def test_scene_drops_the_vehicle_only_from_a_single_scan(tmp_path, rng):
    reader = SceneReader(min_range=2.0)
    vehicle = rng.uniform((-0.6, -1.1, -0.9), (0.6, 1.8, 0), (8000, 3))
    path = save_scan(tmp_path / "a.bin", np.r_[vehicle, simulate_street_scan()])
    missing_indices = np.flatnonzero(np.isnan(read_points(path, reader)[:, 0]))
    assert missing_indices.tolist() == list(range(8000))
    road = rng.uniform((-20, -20, -1.75), (20, 20, -1.7), (30_000, 3))
    assert np.isfinite(read_points(np.r_[vehicle, road], reader)).all()
