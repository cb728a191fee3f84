"""The directories of prepared datasets, which must stay those that release 0.4.0 wrote."""

import hashlib
import os

from datasets.builders import drives, generated, labelled_folder
from datasets.scenes.reader import SceneReader


def write_source(path):
    """Writes a file, and returns the text that its path, size and time add to a fingerprint."""
    path.parent.mkdir(exist_ok=True)
    path.write_text("1 2 3 4\n")
    os.utime(path, (7, 7))
    return f"['{path}'], [(8, 7000000000)]"


def assert_directory(builder, dataset_name, hashed_text):
    fingerprint = hashlib.sha256(hashed_text.encode()).hexdigest()[:16]
    assert builder.data_path.parts[-3:] == (dataset_name, fingerprint, "1.0.0")


def test_fingerprint_of_generated_shapes_is_stable(tmp_path):
    builder = generated.GeneratedShapes("", tmp_path, 256, count=8)
    assert builder.data_path == tmp_path / "generated_shapes/37f5d436436c56ea/1.0.0"
    assert set(builder.info.features) == {"name", "points", "label"}


def test_fingerprint_of_scenes_is_stable(tmp_path):
    hashed_text = (
        '{"columns": [], "features": [], "label_field": "", "test_detail": 3, "unit": 1.0, '
        '"up_axis": 2, "voxel": 0.05}'
        f"('train', 'a.xyz', '', {write_source(tmp_path / 'data/a.xyz')})"
    )
    builder = labelled_folder.LabelledFolder(tmp_path / "data", tmp_path / "cache")
    assert_directory(builder, "labelled_folder", hashed_text)
    assert set(builder.info.features) == {"name", "rows", "ids", "counts"}


def test_fingerprint_of_scenes_changes_if_their_records_did(tmp_path):
    # Release 0.4.0 stored colours in the range of their file.
    hashed_text = (
        '{"columns": [], "features": ["colour"], "label_field": "", "model_unit": 1.0, '
        '"test_detail": 3, "unit": 1.0, "up_axis": 2, "voxel": 0.05}'
        f"('train', 'a.xyz', '', {write_source(tmp_path / 'data/a.xyz')})"
    )
    reader = SceneReader(("colour",))
    builder = labelled_folder.LabelledFolder(tmp_path / "data", tmp_path / "cache", reader)
    assert_directory(builder, "labelled_folder", hashed_text)


def test_fingerprint_of_drives_is_stable(tmp_path):
    hashed_text = '{"extent": 30.0, "sensor_height": 1.723}'
    for split, start_index in (("test", 6), ("train", 0), ("validation", 3)):
        group = rf"drive\n0.xyz\n{start_index}"
        for frame_index in range(start_index, start_index + 3):
            file_text = write_source(tmp_path / f"drive/{frame_index}.xyz")
            hashed_text += f"('{split}', '{frame_index}.xyz', '{group}', {file_text})"
    builder = drives.Drives(tmp_path / "drive", tmp_path / "cache", ground_removal=None)
    assert_directory(builder, "drives", hashed_text)
    assert set(builder.info.features) == {"name", "nearby", "standing", "motion"}
