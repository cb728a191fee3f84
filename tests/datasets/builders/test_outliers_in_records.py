import numpy as np

from datasets.builders import labelled_folder
from tests.outlier_cases import SCENE_OUTLIERS, make_box_room


def create_builder(directory, points):
    directory.mkdir()
    np.savetxt(directory / "room.labels", np.arange(len(points)) % 2, "%d")
    np.save(directory / "room.npy", points)
    return labelled_folder.LabelledFolder(directory, directory.parent / "cache", voxel=0)


def test_scene_builder_gives_the_same_voxel_and_records_with_outliers(tmp_path, rng):
    room = make_box_room(rng, 8000) + np.array([5e5, 5e6, 0])
    cases = ("zero majority", "extreme values", "distant spray", "spray below")
    points = np.concatenate([room, *(SCENE_OUTLIERS[case](room, rng) for case in cases)])
    expected, actual = create_builder(tmp_path / "a", room), create_builder(tmp_path / "b", points)
    assert actual.voxel == expected.voxel
    records = (builder.load_splits()["train"] for builder in (actual, expected))
    for actual_record, expected_record in zip(*records, strict=True):
        np.testing.assert_array_equal(actual_record["rows"], expected_record["rows"])


def test_bind_content_gives_an_unbound_copy_only_to_a_resumed_run(tmp_path, rng):
    builder = create_builder(tmp_path / "data", make_box_room(rng, 100))
    builder.load_splits()
    assert builder.bind_content("a1", is_new_run=False) is builder
    new_builder = builder.bind_content("a1")
    assert not new_builder.is_prepared()
    new_builder.load_splits()
    assert builder.bind_content("a1", is_new_run=False).data_path == new_builder.data_path
