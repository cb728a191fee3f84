"""The file settings that evaluation and fine-tuning take from a trained model."""

import json

import numpy as np
import pytest

from datasets.scenes.reader import Overrides
from experiments.artifacts import input_settings
from experiments.artifacts.workdir import Workdir
from experiments.cli import settings
from experiments.tasks import data_sources
from experiments.training import command

COLUMNS = ("intensity", "x", "y", "z", "label")


def write_workdir(directory, task, **data_fields):
    """Writes a config as release 0.4.0 did: without the fields that were added since."""
    directory.mkdir()
    stored_values = {"format_version": 1, "task": task, "data": data_fields}
    (directory / "config.json").write_text(json.dumps(stored_values))
    return directory


def resolve_config(task, config_name, model, *flags):
    arguments = [f"--config=configs/{config_name}.py", f"--model={model}", *flags]
    return command.resolve_arguments(task, [f"--workdir={model.parent / 'new'}", *arguments])[0]


@pytest.mark.parametrize("mode", ["train", "eval"])
def test_model_settings_are_the_defaults_for_user_files(tmp_path, mode):
    fields = {"name": "folder", "root": str(tmp_path / "gone"), "columns": COLUMNS}
    model = write_workdir(tmp_path / "run", "segment", unit=0.3048, up_axis=1, **fields)
    data = resolve_config("segment", "scenes", model, f"--mode={mode}").data
    assert (data.columns, data.unit, data.up_axis) == (COLUMNS, 0.3048, 1)
    assert data.infer == ("unit", "up_axis")
    data = resolve_config("segment", "scenes", model, f"--mode={mode}", "--config.data.unit=1").data
    assert (data.unit, data.infer) == (1, ("up_axis",))
    data = resolve_config("segment", "s3dis", model, f"--mode={mode}").data
    assert (data.columns, data.unit, data.up_axis, data.infer) == ((), 1, 2, ())


@pytest.mark.parametrize(
    ("task", "config_name"), [("classify", "classes"), ("reconstruct", "modelnet")]
)
def test_shapes_are_rotated_to_the_up_axis_of_the_model(tmp_path, rng, task, config_name):
    model = write_workdir(tmp_path / "run", task, name="modelnet", columns=("_", "x", "y", "z"))
    for split in ("train", "val", "test"):
        (directory := tmp_path / "shapes/pole" / split).mkdir(parents=True)
        np.save(directory / "a.npy", rng.random((50, 4)) * (99, 1, 9, 1))
    flags = (f"--config.data.root={tmp_path}/shapes", f"--config.data.cache={tmp_path}/cache")
    config = resolve_config(task, config_name, model, "--config.data.up_axis=1", *flags)
    (record,) = data_sources.create_builder(config).load_splits()["test"]
    assert np.ptp(record["points"], axis=0).argmax() == settings.get_network_up_axis(config) == 2
    assert input_settings.create_reader(config, Overrides()).axis_shift == 1
    assert input_settings.create_reader(config, Overrides(up_axis=2)).axis_shift == 0


@pytest.mark.parametrize(("last_header", "expected"), [("x_ft y_ft z_ft", 0.3048), ("x y z", 1)])
def test_unit_that_all_training_files_state_becomes_the_default(
    tmp_path, rng, last_header, expected
):
    for index, header in enumerate(["x_ft y_ft z_ft", "x_ft y_ft z_ft", last_header]):
        rows = np.c_[rng.random((50, 3)), np.arange(50) % 2]
        np.savetxt(tmp_path / f"{index}.txt", rows, "%g", header=f"{header} label", comments="")
    config = settings.load_config_file("configs/scenes.py")
    config.data.root, config.data.cache = str(tmp_path), str(tmp_path / ".cache")
    data_sources.create_builder(config)
    reader = input_settings.create_reader(config, Overrides())
    np.testing.assert_allclose(reader.read_coordinates(np.ones((4, 3))), expected)


@pytest.mark.parametrize(
    ("header", "unit", "expected"),
    [
        ("x_ft y_ft z_ft", 1.0, 0.3048),
        ("x_ft y_ft z_ft", 0.3048, 1),
        ("x y z", 1.0, 1),
        ("", 1.0, 0),
    ],
)
def test_model_of_release_0_4_keeps_the_unit_of_its_files(tmp_path, header, unit, expected):
    if header:
        (tmp_path / "a.txt").write_text(f"{header}\n1.5 2.5 3.5\n")
    fields = {"name": "folder", "root": str(tmp_path / "a.txt"), "unit": unit}
    model = write_workdir(tmp_path / "run", "segment", **fields)
    for config in (Workdir(model).read_config(), resolve_config("segment", "scenes", model)):
        assert input_settings.create_reader(config).model_unit == expected
