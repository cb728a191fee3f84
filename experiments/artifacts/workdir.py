"""The directory of a run. A preset is a workdir with only its config, model and metrics."""

import contextlib
import itertools
import json
import os
import shutil
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
from ml_collections import ConfigDict

from datasets.writing import write_atomically
from experiments.cli import settings
from ops.errors import InputError

FORMAT_VERSION = 1
PRESETS = Path(__file__).parents[1] / "presets"
_MUTABLE_FIELDS = ("data.root", "data.cache", "data.ground_removal")  # May differ on resuming.
_MAX_LISTED_FIELDS = 3
_IMAGE_NAMES = ("reconstructions.png", "grids.png", "scenes.png", "confusion.png")
# Everything that a run writes besides its config. Results come first, so that an interrupted move
# leaves an unfinished run.
_RUN_FILE_PATTERNS = (
    *(f"{parent}{name}" for parent in ("", "eval/") for name in ("metrics.json", *_IMAGE_NAMES)),
    *("saved_model", "model.keras", "events.out.tfevents.*", "checkpoints/step-*.npz"),
    *("data.json", "history.json"),
)

# For each dotted field name, its values as `{"step": the first step, "value": ...}`.
History = dict[str, list[dict[str, Any]]]


def write_json(path: Path, value: Any) -> None:
    """Writes `value` to `path` atomically, as indented JSON."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(value, indent=2) + "\n")


class Workdir:
    """The paths of a run's files, its stored config and its lock.

    Args:
        path: the directory, which need not exist.
    """

    def __init__(self, path: str | os.PathLike) -> None:
        self.path = Path(path)
        self.config_file = self.path / "config.json"
        self.checkpoint_directory = self.path / "checkpoints"
        self.saved_model_directory = self.path / "saved_model"
        self.model_file = self.path / "model.keras"
        self.metrics_file = self.path / "metrics.json"
        self.manifest_file = self.path / "data.json"
        self.history_file = self.path / "history.json"

    def has_weights(self) -> bool:
        """Returns whether the directory holds a checkpoint or an exported model."""
        return self.model_file.exists() or any(self.checkpoint_directory.glob("step-*.npz"))

    def read_final_metrics(self) -> dict[str, Any]:
        """Returns the contents of `metrics.json`, or {} if it or `model.keras` is not intact."""
        try:
            with zipfile.ZipFile(self.model_file) as archive:
                is_intact = archive.testzip() is None
            metrics = json.loads(self.metrics_file.read_bytes())
        except OSError, ValueError, zipfile.BadZipFile:
            return {}
        return metrics if is_intact and "steps" in metrics else {}

    def read_history(self) -> History:
        """Returns the contents of `history.json`, or {} if it is missing or corrupt."""
        try:
            return json.loads(self.history_file.read_bytes())
        except FileNotFoundError, ValueError:
            return {}

    def write_settings(self, config: ConfigDict, history: History) -> None:
        """Writes `config.json` and `history.json`."""
        write_json(self.config_file, {"format_version": FORMAT_VERSION, **config.to_dict()})
        write_json(self.history_file, history)

    def read_config(self) -> ConfigDict:
        """Reads `config.json`.

        Returns:
            The stored config, completed with the fields that later releases added.

        Raises:
            InputError: if the file is missing, is not a run's config, or has a newer format.
        """
        if not self.config_file.is_file():
            raise InputError(f"{self.path} has no config.json. Train first, with --config=FILE.")
        try:
            stored_values = json.loads(self.config_file.read_bytes())
            version = int(stored_values.pop("format_version"))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(
                f"{self.config_file} is not a Point2Point config. Choose another --workdir."
            ) from error
        if version > FORMAT_VERSION:
            raise InputError(
                f"{self.path} has format version {version}, but this release reads versions up to "
                f"{FORMAT_VERSION}. Upgrade Point2Point."
            )
        config = settings.build_config(stored_values)
        missing_fields = dict(settings.flatten_config(config)).keys() - dict(
            settings.flatten_config(stored_values)
        )
        for field in missing_fields & settings.LEGACY_VALUES.keys():
            config.update_from_flattened_dict({field: settings.LEGACY_VALUES[field]})
        return config

    @contextlib.contextmanager
    def open_model_file(self) -> Iterator[Path]:
        """Translates the errors of a block that reads `model.keras`.

        Yields:
            The path of `model.keras`.

        Raises:
            InputError: if the block raises any exception.
        """
        try:
            yield self.model_file
        except Exception as error:  # Keras propagates the exceptions of zipfile and h5py.
            raise InputError(
                f"{self.model_file} failed to load ({type(error).__name__}). "
                "Rerun its training command to export it again."
            ) from error

    def require_same_fields(
        self, config: ConfigDict, prefixes: tuple[str, ...], remedy: str
    ) -> None:
        """Checks that `config` matches the stored config.

        Args:
            config: the config to check.
            prefixes: select the fields to compare by dotted name, the most significant first.
                The data's location and ground removal are never compared.
            remedy: the end of the error message.

        Raises:
            InputError: if any of these fields differs.
        """
        stored_fields = dict(settings.flatten_config(self.read_config()))
        fields = dict(settings.flatten_config(config))
        differences = {
            field: f"config.{field}={stored_fields.get(field)}, not {fields[field]}"
            for prefix in prefixes
            for field in sorted(fields, key=lambda field: field != "model.network")
            if field.startswith(prefix)
            and field not in _MUTABLE_FIELDS
            and stored_fields.get(field) != fields[field]
        }
        if differences:
            listed = list(differences.values())[: 1 if "task" in differences else None]
            if (omitted_count := len(listed) - _MAX_LISTED_FIELDS) > 0:
                listed[_MAX_LISTED_FIELDS:] = [f"and {omitted_count} more"]
            raise InputError(f"{self.path} was created with {'; '.join(listed)}. {remedy}")

    def _list_run_paths(self) -> list[Path]:
        return [path for pattern in _RUN_FILE_PATTERNS for path in sorted(self.path.glob(pattern))]

    def require_no_foreign_files(self) -> None:
        """Checks that a new run would replace only the files of a run or an evaluation.

        Raises:
            InputError: if another program wrote a file with one of a run's names.
        """
        if self.config_file.exists():
            self.read_config()
            return
        is_evaluation = (
            self.metrics_file.is_file() and b'"baselines"' in self.metrics_file.read_bytes()
        )
        for path in self._list_run_paths():
            is_result = is_evaluation and (path.suffix == ".png" or path == self.metrics_file)
            if not (is_result or path.name.startswith("events.") or path.parent.name == "eval"):
                raise InputError(
                    f"{path} would be replaced, but {self.path} has no config.json, so it is not a "
                    "run's file. Move it, or choose another --workdir."
                )

    def archive_run(self) -> Workdir:
        """Moves the run's files, and no others, to a new subdirectory `previous-<number>`.

        Returns:
            That subdirectory, which is a complete workdir.
        """
        candidates = (self.path / f"previous-{number}" for number in itertools.count(1))
        archive = Workdir(next(path for path in candidates if not path.exists()))
        archive.path.mkdir()
        shutil.copy2(self.config_file, archive.config_file)
        for path in self._list_run_paths():
            target = archive.path / path.relative_to(self.path)
            target.parent.mkdir(exist_ok=True)
            shutil.move(path, target)
        return archive

    @contextlib.contextmanager
    def lock_for_training(self) -> Iterator[None]:
        """Creates the directory, and locks it for the duration of the block.

        Raises:
            InputError: if another process holds the lock.
        """
        self.path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.path / ".lock")
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout as error:
            raise InputError(
                f"Another run has locked {self.path}. Wait for it, or choose another --workdir."
            ) from error
        try:
            yield
        finally:
            lock.release()


def find_model(name: str) -> Workdir:
    """Resolves the value of `--model`.

    Args:
        name: the path of a workdir, or a preset name. A workdir takes precedence.

    Returns:
        That workdir, or the preset's directory.

    Raises:
        InputError: if `name` is neither.
    """
    presets = {path.parent.name: path.parent for path in sorted(PRESETS.glob("*/config.json"))}
    workdir = Workdir(Path(name).expanduser())
    if workdir.config_file.is_file():
        return workdir
    if name in presets:
        return Workdir(presets[name])
    preset_hint = f" or one of the presets {', '.join(presets)}" if presets else ""
    raise InputError(f"--model={name} must be a workdir{preset_hint}.")
