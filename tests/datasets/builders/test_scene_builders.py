import numpy as np
import pytest

from datasets.builders import labelled_folder, s3dis, semantic3d, semantickitti
from datasets.scenes.reader import SceneReader
from datasets.scenes.splits import SplitPatterns
from datasets.transforms import classes
from ops.errors import InputError
from tests.support import make_room, save_scan


def count_points_by_label(records):
    label_ids, point_counts = (
        np.concatenate([record[key] for record in records]) for key in ("ids", "counts")
    )
    return {int(label_id): point_counts[label_ids == label_id].sum() for label_id in set(label_ids)}


def list_class_indices(record, builder):
    dataset_classes = classes.parse_classes(builder.CLASSES)
    return classes.map_ids_to_indices(record["ids"], dataset_classes).tolist()


def test_s3dis_tolerates_the_defects_of_the_release(tmp_path):
    root = tmp_path / "data"
    for room in ("Area_1/office_1", "Area_2/office_1", "Area_5/hallway_6"):
        directory = root / room / "Annotations"
        directory.mkdir(parents=True)
        (directory / "ceiling_1.txt").write_text(
            "0 0 3 9 9 9\n1 0 3 185\x00187 182\n2 0 3 1\x1003.0 1 1\n"
        )
        (directory / "stairs_2.txt").write_text("0 1 0 1 2 3\n")
        for name in ("wall_3.txt", "wall_3 (1).txt", ".DS_Store", "Icon\r"):
            (directory / name).write_text("0 2 1 1 2 3\n")
    (record,) = s3dis.S3DIS(root, tmp_path, SceneReader(("colour",))).load_splits()["test"]
    assert record["name"] == b"Area_5/hallway_6"
    assert count_points_by_label([record]) == {0: 3, 2: 1, 12: 1}
    assert np.rint(record["rows"][1:3, 3:] * 255).tolist() == [[185, 187, 182], [103, 1, 1]]
    builder = s3dis.S3DIS(root, tmp_path, split_patterns=SplitPatterns(test=["area_[2]"]))
    assert [source.name for source in builder.sources_by_split["test"]] == ["Area_2/office_1"]
    with pytest.raises(InputError, match="Area_9, which matches no scene"):
        s3dis.S3DIS(root, tmp_path, split_patterns=SplitPatterns(test=["Area_9"]))


def test_semantic3d_pairs_files_by_station_and_skips_unlabelled_scans(tmp_path):
    stems = {"a_station1_xyz_intensity_rgb": "a_station1_xyz_intensity_rgb", "b_rgb": "b", "c": "c"}
    for scan_stem, label_stem in stems.items():
        (tmp_path / f"{scan_stem}.txt").write_text(
            "0 0 0 -900 1 2 3\n1 0 0 20 4 5 6\n2 0 0 7 7 8 9\n"
        )
        (tmp_path / f"{label_stem}.labels").write_text("0\n8\n1\n")
    (tmp_path / "official_test.txt").write_text("0 0 0 1 1 2 3\n")
    builder = semantic3d.Semantic3D(
        tmp_path, tmp_path / "cache", SceneReader(("intensity", "colour"))
    )
    ((record,), (_,), (_,)) = builder.load_splits().values()
    assert np.rint(record["rows"][0, 3:] * (1, 255, 255, 255)).tolist() == [-900, 1, 2, 3]
    assert list_class_indices(record, builder) == [-1, 7, 0]


def test_semantickitti_masks_instance_ids_and_merges_moving_classes(tmp_path):
    for sequence in ("00", "06", "08", "11"):
        directory = tmp_path / "sequences" / sequence
        save_scan(directory / "velodyne/000000.bin", np.eye(4, 3))
        if sequence != "11":
            (directory / "labels").mkdir()
            np.array([7 << 16 | 252, 60, 99, 13], "<u4").tofile(directory / "labels/000000.label")
    builder = semantickitti.SemanticKITTI(tmp_path, tmp_path / "cache")
    data = builder.load_splits()
    assert [records[0]["name"][:2] for records in data.values()] == [b"00", b"06", b"08"]
    assert list_class_indices(data["test"][0], builder) == [0, 8, -1, 4]


def test_labelled_folder_partitions_a_single_file_across_all_splits(tmp_path):
    np.savetxt(tmp_path / "hall.txt", make_room(0), "%g")
    builder = labelled_folder.LabelledFolder(
        tmp_path, tmp_path / ".cache", SceneReader(("auto",)), voxel=0
    )
    data = builder.load_splits()
    assert builder.reader.features == ("colour",) and 0.03 < builder.voxel < 0.3
    assert [len(data[split]) for split in ("train", "validation", "test")] == [8, 1, 1]
    all_records = [record for records in data.values() for record in records]
    assert count_points_by_label(all_records) == {4: 500, 12: 500, 14: 500}


@pytest.mark.parametrize(
    ("cloud_text", "label_text", "message"),
    [
        ("1 2 3\n4 5 6\n", None, "has no labels"),
        ("1 2 3 0.5\n4 5 6 1\n", None, "has no labels: its last column"),
        ("1 2 3\n4 5 6\n", "1\n", "fewer labels"),
        ("1 2 3\n4 5 6\n", "1\n1\n2\n", "more labels"),
    ],
)
def test_labelled_folder_reports_invalid_labels(tmp_path, cloud_text, label_text, message):
    (tmp_path / "a.xyz").write_text(cloud_text)
    if label_text:
        (tmp_path / "a.labels").write_text(label_text)
    with pytest.raises(InputError, match=rf"a\.\w+ .*{message}"):
        labelled_folder.LabelledFolder(tmp_path, tmp_path / ".cache").load_splits()
