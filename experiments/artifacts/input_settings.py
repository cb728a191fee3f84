"""The settings with which a model reads files, and how other commands inherit them."""

from collections.abc import Collection
from pathlib import Path

from ml_collections import ConfigDict

from datasets import discovery
from datasets.scenes.conventions import Reference
from datasets.scenes.georeference import Georeference
from datasets.scenes.reader import Overrides, SceneReader
from experiments.cli import settings
from experiments.cli.task_table import TASKS
from ops.errors import InputError

_FILE_FIELDS = ("columns", "unit", "up_axis", "label_field", "sensor_height", "min_range")
_INFERRED_FIELDS = ("unit", "up_axis")
_GENERIC_SCENE_BUILDER = "folder"  # The others read published datasets, in their own conventions.


def _find_model_unit(config: ConfigDict) -> float:
    """Returns the length of a model unit in metres, or 0 if it is unknown.

    Release 0.4.0 ignored the unit in a file's header, so its models have the unit of their files.
    """
    data = config.data
    if (unit := config.model.get("unit", 1.0)) or data.name != _GENERIC_SCENE_BUILDER:
        return unit or 1.0
    root = Path(data.root).expanduser()
    try:
        paths = [root] if root.is_file() else discovery.FileListing(root).list_clouds()
        file_unit = Georeference(paths[0]).unit
    except IndexError, InputError:  # The training files are gone.
        return float(data.unit != 1)
    return file_unit / data.unit if file_unit else 1.0


def create_reader(config: ConfigDict, overrides: Overrides | None = None) -> SceneReader:
    """Creates the reader with which every command converts files for a model.

    Args:
        config: of any task.
        overrides: the user's flags. With None, files are not compared with the training data.

    Returns:
        The reader, whose defaults are the settings of `config.data`.
    """
    data, model = config.data, config.model
    min_range = None if overrides is None else overrides.min_range
    reference = None
    if overrides is not None and "height_profile" in config and not model.objects:
        reference = Reference(model.voxel, config.height_profile, data.sensor_height)
    return SceneReader(
        features=model.get("features", ()),
        columns=data.get("columns", ()),
        up_axis=data.get("up_axis", 2),
        unit=data.get("unit", 1.0),
        label_field=data.get("label_field", ""),
        network_up_axis=settings.get_network_up_axis(config),
        model_unit=_find_model_unit(config),
        min_range=data.get("min_range", 0.0) if min_range is None else min_range,
        reference=reference,
        overrides=overrides or Overrides(),
    )


def create_training_reader(config: ConfigDict) -> SceneReader:
    """Like `create_reader`, but compares files with the training data only for `data.infer`."""
    data = config.data
    if not (inferred_fields := data.get("infer")):
        return create_reader(config)
    if not set(inferred_fields) <= set(_INFERRED_FIELDS):
        raise InputError(f"config.data.infer may list unit and up_axis, got {inferred_fields}.")
    up_axis = None if "up_axis" in inferred_fields else data.up_axis
    unit = None if "unit" in inferred_fields else data.unit
    return create_reader(config, Overrides((), up_axis, unit))


def store_conventions(config: ConfigDict, reader: SceneReader) -> None:
    """Stores the unit and the up axis that a builder's `reader` has settled on in `config.data`."""
    data = config.data
    for name in _INFERRED_FIELDS:
        if (value := getattr(reader, name)) != data[name]:
            print(f"The files match config.data.{name}={value:g}, which is used.")
            data[name] = value
    data.infer = ()


def _copy_unset_fields(source: ConfigDict, config: ConfigDict, fixed: Collection[str]) -> None:
    """Copies the file settings that neither the config file nor a flag has set."""
    defaults = TASKS[config.task].make_defaults().data
    for name in _FILE_FIELDS:
        if name in defaults and name not in fixed and config.data[name] == defaults[name]:
            config.data[name] = source.data[name]


def copy_model_settings(
    config: ConfigDict, source: ConfigDict, flag_fields: Collection[str], is_same_run: bool
) -> None:
    """Makes a trained model's file settings the defaults for evaluating or training it further.

    Args:
        config: modified in place. Its flags are already applied.
        source: the stored config of the model.
        flag_fields: the dotted names of the fields that flags set.
        is_same_run: whether `config` resumes the run of `source`.
    """
    if source.task != config.task:
        return
    data = config.data
    fixed_fields = {field.removeprefix("data.") for field in flag_fields}
    if data.name in (source.data.name, _GENERIC_SCENE_BUILDER):
        _copy_unset_fields(source, config, fixed_fields)
    if is_same_run:  # A config file may have gained the last two since the run began.
        stored_fields = {"network_up", "sensor_height", "min_range"} - fixed_fields
        if config.task == "occupancy":
            stored_fields -= {"sensor_height"}
        settings.copy_fields(source, config, tuple(f"data.{name}" for name in stored_fields))
        return
    if "network_up" in data and "network_up" not in fixed_fields:
        data.network_up, up_axis = "", settings.get_network_up_axis(source)
        if up_axis != settings.get_network_up_axis(config):
            data.network_up = "xyz"[up_axis]
    if "height_profile" in config:
        config.height_profile = source.height_profile
        if "model.unit" not in flag_fields:
            config.model.unit = _find_model_unit(source)
        if data.name == _GENERIC_SCENE_BUILDER and data.root != source.data.root:
            data.infer = tuple(
                name
                for name in _INFERRED_FIELDS
                if name not in fixed_fields and data[name] == source.data[name]
            )
