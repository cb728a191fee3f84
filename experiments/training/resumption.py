"""Which settings of a run may change when it resumes, and the history of those that did."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from datasets.scenes import file_cache
from experiments.artifacts.workdir import History, Workdir
from experiments.cli import settings
from ops.errors import InputError

RESTART_HINT = "To train from step 0, pass --restart or another --workdir."
# The initial weights, the network and the examples depend on these, so a run cannot change them.
FIXED_FIELD_PREFIXES = ("task", "model.", "data.", "classes", "seed")
BUDGET_FIELDS = ("train.steps", "train.epochs", "train.minutes")
# No result of a finished run would differ with other values of these. The ground removal changes
# by itself, when the scans that release 0.4.0 prepared are gone.
_OPERATIONAL_FIELDS = (
    *("data.root", "data.cache", "data.ground_removal", "height_profile"),
    *("train.xla", "train.log_every", "train.checkpoint_every"),
)
_INITIAL_MODEL_KEY = "--model"

Changes = Mapping[str, tuple[Any, Any]]  # The previous and the new value, by dotted field name.


def _encode_fields(config: ConfigDict) -> dict[str, Any]:
    """Returns the fields as they are read from JSON, which has lists instead of tuples."""
    return json.loads(json.dumps(dict(settings.flatten_config(config))))


def _identify_model(source: Workdir) -> dict[str, str]:
    digest = file_cache.hash_file(source.model_file) if source.model_file.is_file() else ""
    return {"name": source.path.resolve().name, "digest": digest}


def start_history(config: ConfigDict, source: Workdir | None) -> History:
    """Returns the history of a run that starts with `config` and the weights of `source`."""
    values = {_INITIAL_MODEL_KEY: source and _identify_model(source), **_encode_fields(config)}
    return {field: [{"step": 0, "value": value}] for field, value in values.items()}


def extend_history(
    history: History, stored_config: ConfigDict, config: ConfigDict, step: int
) -> tuple[History, Changes]:
    """Records the fields that change at a step.

    Args:
        history: the settings up to `step`. It is not modified.
        stored_config: gives the values since step 0 of the fields that `history` lacks.
        config: the settings from `step` on.
        step: the number of completed steps.

    Returns:
        The new history, and the fields that changed.
    """
    stored_fields, new_history, changes = _encode_fields(stored_config), dict(history), {}
    for field, value in _encode_fields(config).items():
        records = history.get(field) or [{"step": 0, "value": stored_fields[field]}]
        if records[-1]["value"] != value:
            changes[field] = records[-1]["value"], value
            records = [*records, {"step": step, "value": value}]
        new_history[field] = records
    return new_history, changes


def _adopt_inferred_fields(stored_config: ConfigDict, config: ConfigDict) -> None:
    """Replaces the fields that ask to be inferred from the data with the run's values."""
    is_inferred = {
        "classes": True,
        "model.voxel": not config.model.get("voxel"),
        "model.features": "auto" in config.model.get("features", ()),
        "model.means": True,
        "model.spreads": True,
    }
    settings.copy_fields(stored_config, config, tuple(filter(is_inferred.get, is_inferred)))


def require_same_run(config: ConfigDict, workdir: Workdir, source: Workdir | None) -> None:
    """Checks that a command continues the run in a workdir, apart from the content of its data.

    Args:
        config: its inferred fields are set to the run's.
        workdir: holds weights.
        source: the model that the command fine-tunes.

    Raises:
        InputError: if a fixed field or the initial model differs.
    """
    stored_config = workdir.read_config()
    if stored_config.task == config.task:
        _adopt_inferred_fields(stored_config, config)
    require_fixed_fields(config, workdir)
    records = workdir.read_history().get(_INITIAL_MODEL_KEY)
    if source and records and source.path.resolve() != workdir.path.resolve():
        # The source may since have been renamed or trained further, but not both.
        stored_model = records[0]["value"] or {}
        if not any(
            value and value == stored_model.get(key)
            for key, value in _identify_model(source).items()
        ):
            raise InputError(
                f"{workdir.path} started from {stored_model.get('name', 'random weights')}, not "
                f"from {source.path}. To resume it, omit --model. {RESTART_HINT}"
            )


def require_fixed_fields(config: ConfigDict, workdir: Workdir) -> None:
    """Checks the fields that a run cannot change.

    Raises:
        InputError: if one differs from the stored config.
    """
    remedy = f"To resume it, pass --workdir={workdir.path} without --config. {RESTART_HINT}"
    workdir.require_same_fields(config, FIXED_FIELD_PREFIXES, remedy)


def select_effective_changes(changes: Changes) -> list[str]:
    """Returns the fields of `changes` that affect a run's results."""
    return [field for field in changes if field not in _OPERATIONAL_FIELDS]


def require_no_changes(changes: Changes, directory: Path, step: int, is_finished: bool) -> None:
    """Checks that a run with no step left was not given settings that it cannot use.

    Args:
        changes: the settings that differ from those of the run.
        directory: the workdir.
        step: the number of completed steps.
        is_finished: whether the model is also exported and tested.

    Raises:
        InputError: if a field of `changes` would have affected the results.
    """
    if not (fields := select_effective_changes(changes)):
        return
    differences = ", ".join(
        f"config.{field}={changes[field][1]} (it used {changes[field][0]})" for field in fields
    )
    if all(field.startswith("eval.") for field in fields):
        remedy = "To test it again, pass --mode=eval."
    else:
        remedy = f"To train further, set config.train.steps above {step}. {RESTART_HINT}"
    status = "is finished at" if is_finished else "has no steps left after"
    raise InputError(
        f"{directory} {status} step {step} and is unchanged, so it cannot use "
        f"{differences}. {remedy}"
    )
