"""The data that resuming, evaluating and fine-tuning select. Nothing is trained."""

import json
import os
import shutil

import numpy as np
import pytest

from datasets import writing
from datasets.scenes.splits import SplitPatterns
from experiments.artifacts import manifests
from experiments.tasks import data_sources
from experiments.training import command, data_selection, resumption
from ops.errors import InputError
from tests.support import format_overrides, make_room, save_scan


def save_rooms(directory, seeds):
    directory.mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(seeds):
        rows = make_room(seed, 300)[:, [0, 1, 2, 6]]
        np.savetxt(
            directory / f"room_{index}.csv", rows, "%g", ",", header="x,y,z,label", comments=""
        )
    return directory


def list_names(builder, split):
    return sorted(source.files[0].name for source in builder.sources_by_split.get(split, ()))


class Project:
    """Runs the data selection of commands, and stores runs with a placeholder checkpoint."""

    def __init__(self, directory, task="segment", config_name="scenes"):
        self.directory, self.task, self.config_name = directory, task, config_name
        self.root, self.run = directory / "data", directory / "run"

    def resolve_arguments(self, *flags, **fields):
        fields = {"data__root": self.root, "data__cache": self.directory / "cache", **fields}
        if self.task == "segment":
            fields |= {"model__voxel": 0.1}
        flags = [f"--config=configs/{self.config_name}.py", f"--workdir={self.run}", *flags]
        return command.resolve_arguments(self.task, flags + format_overrides(**fields))

    def select_training_data(self, *flags, **fields):
        config, workdir, source, mode = self.resolve_arguments(*flags, **fields)
        return data_selection.select_training_data(config, workdir, source, mode == "restart")[0]

    def store_run(self, *flags, is_release_0_4=False, **fields):
        config, workdir, source, _ = self.resolve_arguments(*flags, **fields)
        builder, manifest = data_selection.select_training_data(config, workdir, source)
        workdir.checkpoint_directory.mkdir(parents=True)
        (workdir.checkpoint_directory / "step-000000001.npz").touch()
        workdir.write_settings(config, resumption.start_history(config, source))
        if not is_release_0_4:
            manifests.write_manifest(manifest, workdir)
            return builder
        workdir.history_file.unlink()
        patterns = SplitPatterns(test=config.data.test, group_related=False)
        return data_sources.create_builder(config, patterns)

    def select_test_data(self, *flags, **fields):
        config, _, source, _ = self.resolve_arguments("--mode=eval", *flags, **fields)
        return data_selection.select_test_data(config, source)


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    save_rooms(project.root, range(8))
    return project


def test_resuming_finds_moved_and_renamed_files(project, tmp_path):
    original = project.store_run()
    (tmp_path / "moved/site").mkdir(parents=True)
    for index in range(8):
        shutil.copy(project.root / f"room_{index}.csv", tmp_path / f"moved/site/{7 - index}.csv")
    expected = {
        split: [source.files[0].read_bytes() for source in sources]
        for split, sources in original.sources_by_split.items()
    }
    shutil.rmtree(project.root)
    moved = project.select_training_data(data__root=tmp_path / "moved")
    for split, sources in moved.sources_by_split.items():
        assert [source.files[0].read_bytes() for source in sources] == expected[split]
    restarted = tmp_path / "restarted"
    project.store_run(f"--workdir={restarted}", data__root=tmp_path / "moved")
    runs = (project.run, restarted)
    assert len({json.loads((run / "data.json").read_text())["fingerprint"] for run in runs}) == 1


def test_resuming_refuses_edited_missing_and_added_files(project):
    project.store_run()
    save_rooms(project.root, [99])
    (project.root / "room_1.csv").unlink()
    shutil.copy(project.root / "room_2.csv", project.root / "copy.csv")
    changes = r"1 edited \(room_0.csv\), 1 missing \(room_1.csv\), 1 added \(copy.csv\)"
    with pytest.raises(InputError, match=rf"{changes}.*--restart"):
        project.select_training_data()


def test_restart_prepares_an_edit_that_keeps_the_size_and_modification_time(project):
    original = project.store_run()
    path = project.root / "room_0.csv"
    status = path.stat()
    path.write_text(path.read_text().replace(",14\n", ",15\n"))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(InputError, match="1 edited"):
        project.select_training_data()
    assert project.select_training_data("--restart").data_path != original.data_path


@pytest.mark.parametrize("field", ["seed", "data__points", "model__octaves"])
def test_resuming_refuses_another_fixed_field_and_names_the_remedies(project, field):
    project.store_run()
    with pytest.raises(InputError, match=r", not 7\..* without --config.*--restart"):
        project.select_training_data(**{field: 7})


def test_resuming_refuses_another_initial_model(project, tmp_path):
    for name in ("a", "b"):
        project.store_run(f"--workdir={tmp_path / name}")
    project.store_run(f"--model={tmp_path / 'a'}")
    project.select_training_data(f"--model={tmp_path / 'a'}")
    with pytest.raises(InputError, match="started from a, not from"):
        project.select_training_data(f"--model={tmp_path / 'b'}")


def test_resuming_refuses_a_shape_that_moved_to_another_class(tmp_path):
    project = Project(tmp_path, "classify", "classes")
    save_rooms(project.root / "a", range(4))
    save_rooms(project.root / "b", range(4, 7))
    project.store_run()
    (project.root / "a/room_3.csv").rename(project.root / "b/room_3.csv")
    with pytest.raises(InputError, match=r"1 missing \(a/room_3.csv\), 1 added \(b/room_3.csv\)"):
        project.select_training_data()


@pytest.mark.parametrize("is_release_0_4", [False, True])
def test_evaluation_uses_the_stored_split_after_a_move_without_data_test(
    project, tmp_path, is_release_0_4
):
    project.store_run(data__test="room_2,room_5", is_release_0_4=is_release_0_4)
    other_root = save_rooms(tmp_path / "other", range(20, 27))
    assert len(list_names(project.select_test_data(data__root=other_root), "test")) == 7
    builder = project.select_test_data(data__root=project.root.rename(tmp_path / "moved"))
    assert list_names(builder, "test") == ["room_2.csv", "room_5.csv"]


def test_evaluation_skips_copies_of_training_scenes(project, tmp_path):
    project.store_run(data__test="room_0", data__validation="room_1")
    mixed_root = save_rooms(tmp_path / "mixed", [50, 0, 3])
    writing.write(mixed_root / "converted.ply", make_room(4, 300)[::-1, :3])
    np.savetxt(mixed_root / "converted.labels", make_room(4, 300)[::-1, 6], "%d")
    builder = project.select_test_data(data__root=mixed_root)
    assert list_names(builder, "test") == ["room_0.csv", "room_1.csv"]
    with pytest.raises(InputError, match=r"trained on every test file.*room_3.csv"):
        project.select_test_data(data__test="room_3")


def test_evaluation_of_a_single_scene_uses_its_held_out_tiles(tmp_path):
    project = Project(tmp_path)
    save_rooms(project.root, [0])
    expected = project.store_run().load_splits()["test"]
    builder = project.select_test_data(data__root=project.root.rename(tmp_path / "moved"))
    (record,) = builder.load_splits()["test"]
    np.testing.assert_array_equal(record["rows"], expected[0]["rows"])


def test_evaluation_ends_a_sequence_at_a_training_scan(tmp_path):
    project = Project(tmp_path, "occupancy", "kitti")
    for index in range(12):
        save_scan(project.root / f"{index}.bin", make_room(index)[:, :3])
    project.store_run()
    for index in range(7):
        save_scan(
            tmp_path / f"other/{index}.bin", make_room(0 if index == 3 else 50 + index)[:, :3]
        )
    sources = project.select_test_data(data__root=tmp_path / "other").sources_by_split["test"]
    assert [source.group == sources[0].group for source in sources] == [True] * 3 + [False] * 3


def test_fine_tuning_never_tests_on_the_training_scenes_of_any_ancestor(project, tmp_path):
    original = project.store_run(data__test="room_2,room_5")
    flags = (f"--model={project.run}", f"--workdir={tmp_path / 'tuned'}")
    assert project.select_training_data(*flags).sources_by_split == original.sources_by_split
    save_rooms(project.root, range(30))
    test_names = set(list_names(project.select_training_data(*flags), "test"))
    assert test_names > {"room_2.csv", "room_5.csv"}
    assert not test_names & set(list_names(original, "train"))

    project.store_run(*flags, data__root=save_rooms(tmp_path / "other", range(40, 44)))
    builder = project.select_test_data(flags[1])
    assert list_names(builder, "unused") == list_names(original, "train")


def test_release_0_4_workdir_resumes_on_its_own_split_and_refuses_other_data(project, tmp_path):
    for index in range(8):
        shutil.copy(project.root / f"room_{index}.csv", project.root / f"copy_{index}.csv")
    expected = project.store_run(is_release_0_4=True).sources_by_split
    assert project.select_training_data().sources_by_split == expected
    assert project.select_training_data("--restart").sources_by_split != expected
    with pytest.raises(InputError, match="is not the data"):
        project.select_training_data(data__root=save_rooms(tmp_path / "other", range(20, 24)))
