"""Loading configs, and reading and overriding their fields by dotted name."""

import runpy
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

import configs
from experiments.cli.task_table import TASKS
from experiments.console import suggest_name
from ops.errors import InputError

_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
_IMPLICIT_CONVERSIONS = ((int, float), (list, tuple))  # (type of the value, type of the field)
# The value that a field had before it existed, if that is not its default. A config stored without
# the field is read with this value.
LEGACY_VALUES = {
    "data.ground_removal": "patchwork++",
    "train.decay_scope": "all",
    "model.unit": 0.0,
}


def flatten_config(
    config: Mapping[str, Any] | ConfigDict, prefix: str = ""
) -> Iterator[tuple[str, Any]]:
    """Iterates over the leaves of a nested config.

    Args:
        config: a config, or nested dicts.
        prefix: prepended to every name.

    Yields:
        Each field's dotted name, such as `train.steps`, and its value.
    """
    for name, value in config.items():
        if isinstance(value, Mapping | ConfigDict):
            yield from flatten_config(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def select_option[Option](options: Mapping[str, Option], config: ConfigDict, field: str) -> Option:
    """Looks up the option that a config field names.

    Args:
        options: the options, by name.
        config: the config to read.
        field: a dotted name, such as `train.optimizer`.

    Returns:
        The entry of `options` whose key is the field's value.

    Raises:
        InputError: if the field does not exist, or its value is not a key of `options`.
    """
    name = _get_field(config, field)
    if name not in options:
        raise InputError(f"config.{field} must be one of {', '.join(options)}, got {name!r}.")
    return options[name]


def _get_field(config: ConfigDict, field: str) -> Any:
    fields = dict(flatten_config(config))
    if field not in fields:
        hint = suggest_name(f"config.{field}", (f"config.{name}" for name in fields))
        raise InputError(f"Unknown field config.{field}.{hint or ' See configs/base.py.'}")
    return fields[field]


def _set_field(config: ConfigDict, field: str, value: Any) -> None:
    field_type = type(_get_field(config, field))
    if (type(value), field_type) in _IMPLICIT_CONVERSIONS:
        value = field_type(value)
    if type(value) is not field_type:
        raise InputError(f"config.{field} must be of type {field_type.__name__}, got {value!r}.")
    config.update_from_flattened_dict({field: value})


def build_config(values: Mapping[str, Any] | ConfigDict) -> ConfigDict:
    """Merges values into their task's defaults, so that an older stored config gains new fields.

    Args:
        values: nested fields, which must include `task`.

    Returns:
        A locked config with every field of that task.

    Raises:
        InputError: if the task or a field is unknown, or a value has the wrong type.
    """
    if (task := values.get("task")) not in TASKS:
        raise InputError(
            f"config.task must be one of {', '.join(TASKS)}, got {task!r}. "
            "Derive the config from configs/base.py."
        )
    config = TASKS[task].make_defaults().lock()
    for field, value in flatten_config(values):
        _set_field(config, field, value)
    return config


def copy_fields(source: ConfigDict, target: ConfigDict, prefixes: tuple[str, ...]) -> None:
    """Copies the fields whose dotted names start with one of `prefixes`, if both configs have them.

    Args:
        source: the config to read.
        target: modified in place.
        prefixes: such as `model.` or `data.points`.
    """
    target_fields = dict(flatten_config(target))
    for field, value in flatten_config(source):
        if field.startswith(prefixes) and field in target_fields:
            _set_field(target, field, value)


def load_config_file(name: str) -> ConfigDict:
    """Executes a config file and calls its `get_config`.

    Args:
        name: the file's path. `configs/NAME.py` falls back to the packaged file of that name.

    Returns:
        The config, completed by `build_config`.

    Raises:
        InputError: if the file does not exist, raises an exception, or returns an invalid config.
    """
    path = Path(name).expanduser()
    package_directory = Path(configs.__file__).parent
    if not path.is_file() and path.parent == Path("configs"):
        path = package_directory / path.name
    if not path.is_file():
        valid_names = sorted(
            f"configs/{file.name}"
            for file in package_directory.glob("[!_]*.py")
            if file.stem != "base"
        )
        raise InputError(
            f"The config file {name} does not exist. Packaged configs: {', '.join(valid_names)}."
        )
    try:
        return build_config(runpy.run_path(str(path))["get_config"]())
    except Exception as error:  # The file is user code, so it can raise anything.
        raise InputError(f"Calling get_config() of {name} failed: {error}") from error


def override_field(config: ConfigDict, field: str, text: str) -> None:
    """Parses a command-line value as the field's type, and sets the field.

    Args:
        config: modified in place.
        field: a dotted name, such as `train.steps`.
        text: the value. A tuple's items are separated by commas, and have the type of the items
            of the field's default, or else are strings.

    Raises:
        InputError: if the field is unknown, or `text` does not parse as its type.
    """
    field_type = type(_get_field(config, field))
    try:
        if field_type is tuple:
            default_items = _get_field(TASKS[config.task].make_defaults(), field)
            item_text = text.strip("()[] ") if default_items else text
            items = filter(None, map(str.strip, item_text.split(",")))
            value: Any = tuple(map(type(default_items[0]) if default_items else str, items))
        else:
            value = _BOOLEANS[text.lower()] if field_type is bool else field_type(text)
    except KeyError, ValueError:
        if field_type is tuple:
            raise InputError(
                f"config.{field} must be numbers like its default {default_items}, got {text!r}."
            ) from None
        value = text  # `_set_field` reports the type mismatch.
    _set_field(config, field, value)


def get_network_up_axis(config: ConfigDict) -> int:
    """Returns the index of the network's up axis. Only object models keep that of their files."""
    if "network_up" not in config.data or not config.model.get("objects", True):
        return 2
    axes = {"": config.data.up_axis, "x": 0, "y": 1, "z": 2}
    return select_option(axes, config, "data.network_up")


def has_rank_input(config: ConfigDict) -> bool:
    """Returns whether the network also takes each point's rank along the second Hilbert curve."""
    model = config.model
    return model.second_curve and (
        model.get("network", "point2point") == "point2point" or model.get("local_shape", False)
    )
