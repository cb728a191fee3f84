"""Inferring the unit and the up axis by comparison with a model's training scenes."""

import numpy as np
import pytest
import trimesh

from datasets import reading
from datasets.builders import labelled_folder, s3dis
from datasets.scenes import height_profile
from datasets.scenes.conventions import Convention, Reference, require_scan_convention
from datasets.scenes.reader import Overrides, SceneReader
from datasets.scenes.scene import open_scene
from experiments.artifacts import input_settings
from experiments.artifacts.workdir import find_model
from ops.errors import InputError
from tests.support import simulate_street_scan

FOOT = 0.3048
Y_UP = [1, 2, 0]


def make_office(seed, size=(6, 4, 2.7), table_count=3):
    """Returns `[20000, 3]` points of a box with tables at a height of 0.74 m."""
    rng = np.random.default_rng(seed)
    meshes = [trimesh.creation.box(bounds=[(0, 0, 0), size])]
    for x, y in rng.uniform(0.2, np.subtract(size[:2], 1.6), (table_count, 2)):
        meshes.append(trimesh.creation.box(bounds=[(x, y, 0.73), (x + 1.4, y + 0.8, 0.74)]))
    return np.asarray(trimesh.sample.sample_surface(sum(meshes), 20_000, seed=seed)[0])


@pytest.fixture(scope="module")
def office_reader():
    profile = height_profile.compute_mean_profile(map(make_office, range(3)), 0.06)
    return SceneReader(reference=Reference(0.06, profile))


def create_preset_reader(name):
    return input_settings.create_reader(find_model(name).read_config(), Overrides())


def infer_convention(reader, source):
    scene = open_scene(reader, source)
    scene.inspect_chunks(max_point_count=1)
    return scene.convention


def test_profile_gives_the_area_fractions_of_a_box():
    points = make_office(0, (6, 4, 1.92), table_count=0)
    profile = height_profile.SurfaceSample(points).compute_profile(0.06)
    # Floor and ceiling have 24 of 86.4 square metres each. 1.92 m is 4 octaves above 2 voxels.
    np.testing.assert_allclose(profile[0, [0, 12]], 24 / 86.4, atol=0.04)
    assert profile[0, 1:11].sum() < 0.01 and profile.sum() == pytest.approx(1)


@pytest.mark.parametrize(
    ("unit", "up_axis"), [(FOOT, 2), (0.01, 2), (0.001, 2), (1, 1), (0.001, 1)]
)
def test_scene_is_converted_if_the_evidence_is_plain(office_reader, unit, up_axis):
    expected = make_office(7, (5, 4.5, 2.7)) + np.array([5e5, 5e6, 90])
    source = np.roll(expected, up_axis - 2, axis=1) / unit
    np.testing.assert_allclose(open_scene(office_reader, source).read_points(), expected)


@pytest.mark.parametrize(
    ("source", "overrides", "message"),
    [
        (
            make_office(7, (6, 4, 3.3)) / FOOT,
            Overrides(unit=1),
            r"--unit=0\.3048 than with --unit=1",
        ),
        (make_office(7)[:, Y_UP] * (1, -1, -1), Overrides(up_axis=2), r"point down.*--up"),
        (make_office(7) * (1, -1, -1), Overrides(up_axis=2), r"z appears to point down.*--up=z"),
        (make_office(7)[:, [2, 0, 1]], Overrides(up_axis=2), r"--up=x than with --up=z"),
        (make_office(7) * (9e-6, 9e-6, 1) + (8, 47, 0), Overrides(unit=1), r"latitude.*--unit"),
    ],
)
def test_scene_is_rejected_if_ambiguous_until_a_flag_is_passed(
    office_reader, source, overrides, message
):
    with pytest.raises(InputError, match=f"The array: .*{message}"):
        infer_convention(office_reader, source)
    assert infer_convention(office_reader._replace(overrides=overrides), source) == Convention()


def test_scan_of_an_inverted_sensor_is_rejected():
    with pytest.raises(InputError, match=r"ground lies along \+z"):
        require_scan_convention(simulate_street_scan() * (1, -1, -1), 1.723, True, True)


def test_scene_in_millimetres_is_rejected_without_a_profile():
    with pytest.raises(InputError, match=r"voxels apart.*--unit"):
        infer_convention(SceneReader(reference=Reference(0.06)), make_office(7) * 1000)


def test_scene_in_metres_is_converted_for_a_model_trained_in_feet(office_reader):
    assert infer_convention(office_reader._replace(unit=FOOT), make_office(7)) == Convention()


def test_flag_replaces_a_stated_unit_only_if_it_fits_better(office_reader, tmp_path):
    reader = office_reader._replace(overrides=Overrides(unit=FOOT))
    for unit in (1, FOOT):
        np.savetxt(tmp_path / "a.txt", make_office(7) / unit, "%.3f", header="x_m y_m z_m")
        assert infer_convention(reader, tmp_path / "a.txt").unit == unit


def test_ordinary_clouds_in_metres_are_accepted(office_reader, rng):
    office, scan = make_office(7), simulate_street_scan()
    clouds = [
        office,
        office[:12],
        office[office[:, 1] < 0.01],
        office[office[:, 2] < 1.2],
        office[office[:, 2] > 1.2],
        make_office(7, (8, 2.7, 5)),
        make_office(7, (20, 14, 8.9), table_count=30),
        rng.random((20_000, 3)) * (4, 3, 2.5),
        rng.random((20_000, 3)) * (40, 0.1, 25),
        np.ones((2000, 3)),
        scan,
        scan + np.outer(scan[:, 0], (0, 0, 0.3)),
    ]
    for reader in (
        office_reader,
        *map(create_preset_reader, ("segment-s3dis", "segment-semantickitti")),
    ):
        assert [infer_convention(reader, cloud) for cloud in clouds] == [Convention()] * len(clouds)


def test_builder_infers_one_unit_for_all_files(office_reader, tmp_path):
    def save_office(name, points):
        np.save(tmp_path / name, np.c_[points, points[:, 2] > 1])

    save_office("a", make_office(7, (6, 4, 3.3)) / FOOT)  # Ambiguous by itself.
    save_office("b", make_office(8) / FOOT)
    builder = labelled_folder.LabelledFolder(tmp_path, tmp_path / ".cache", office_reader)
    assert builder.reader == SceneReader(unit=FOOT)
    save_office("a", make_office(7))
    with pytest.raises(InputError, match=r"differ in their unit.*config\.data\.unit"):
        labelled_folder.LabelledFolder(tmp_path, tmp_path / ".cache", office_reader)


def test_presets_recognise_real_rooms_and_scans(real_data, tmp_path):
    builder = s3dis.S3DIS(real_data / "s3dis", tmp_path)
    (source,) = (source for source in builder.list_scenes() if source.name.endswith("office_36"))
    room = builder.read_chunks(source).read_points()
    scan = reading.read(real_data / "files/kitti_scans/0000000020.bin").points
    for name, points in {"segment-s3dis": room, "segment-semantickitti": scan}.items():
        reader = create_preset_reader(name)
        assert infer_convention(reader, points / FOOT) == Convention(FOOT)
        assert infer_convention(reader, points[:, Y_UP]) == Convention(up_axis=1)
        for file_name in ("room_scan1.pcd", "lamppost.pcd", "nuscenes_sweep.pcd.bin"):
            assert infer_convention(reader, real_data / "files" / file_name) == Convention()
        assert infer_convention(reader, real_data / "files/autzen_trim.laz") == Convention(FOOT)
