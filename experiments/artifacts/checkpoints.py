"""Checkpoints: one `.npz` file per saved step, written atomically and without pickle."""

import dataclasses
import json
import zipfile
from collections.abc import Mapping
from pathlib import Path

import keras
import numpy as np
import tqdm

from datasets.writing import write_atomically
from experiments.artifacts.workdir import History
from ops.errors import InputError

_MAX_RECENT_CHECKPOINTS = 2
_PROBE_PREFIX = "probe_"
_CORRUPT_FILE_ERRORS = (
    zipfile.BadZipFile,
    EOFError,
    KeyError,
    ValueError,
    OSError,
    NotImplementedError,
)


@dataclasses.dataclass
class TrainingState:
    """The state of a run apart from its variables. Checkpoints store the fields by name.

    Attributes:
        step: the number of completed steps.
        seconds: the time spent in the training loop, summed over restarts.
        best_step: the step of the best scheduled validation, or 0 before the first one.
        best_score: the selection score at `best_step`. Lower is better.
        history: the settings that produced the variables. Release 0.4.0 stored none.
    """

    step: int = 0
    seconds: float = 0.0
    best_step: int = 0
    best_score: float = 0.0
    history: History = dataclasses.field(default_factory=dict)


class CheckpointManager:
    """Saves and restores checkpoints. Retains the two latest and the one that validated best.

    Args:
        directory: holds the checkpoint files. The first `save` creates it.
        model: its variables are stored by index, in the order of their creation.
        optimizer: a built optimizer, or None to restore the model alone.

    Attributes:
        restored_probe: the probe in the checkpoint that was restored last, or {} if it has none.
    """

    def __init__(
        self, directory: Path, model: keras.Model, optimizer: keras.optimizers.Optimizer | None
    ) -> None:
        self.directory = directory
        groups = {"model": model.variables, "optimizer": optimizer.variables if optimizer else []}
        self._variables_by_key: dict[str, keras.Variable] = {
            f"{group}_{index}": variable
            for group, variables in groups.items()
            for index, variable in enumerate(variables)
        }
        self.restored_probe: dict[str, np.ndarray] = {}
        self._last_error: Exception | None = None

    def get_path(self, step: int) -> Path:
        """Returns the path of the checkpoint of `step`, which need not exist."""
        return self.directory / f"step-{step:09d}.npz"

    def _list_paths(self) -> list[Path]:
        return sorted(self.directory.glob("step-*.npz"))

    def save(self, state: TrainingState, probe: Mapping[str, np.ndarray]) -> None:
        """Writes the variables, `state` and `probe`, and deletes the checkpoints not retained."""
        self.directory.mkdir(exist_ok=True)
        arrays = {key: variable.numpy() for key, variable in self._variables_by_key.items()}
        arrays |= {_PROBE_PREFIX + name: array for name, array in probe.items()}
        with write_atomically(self.get_path(state.step)) as temporary_path:
            np.savez(temporary_path, state=json.dumps(dataclasses.asdict(state)), **arrays)
        # Files of later steps failed to load on resuming, and must not displace valid ones.
        paths = [path for path in self._list_paths() if path <= self.get_path(state.step)]
        for path in paths[:-_MAX_RECENT_CHECKPOINTS]:
            if path != self.get_path(state.best_step):
                path.unlink()

    def restore(self, path: Path) -> TrainingState | None:
        """Restores the variables from one checkpoint.

        Args:
            path: the checkpoint file.

        Returns:
            Its state, or None if the file is corrupt or missing. No variable changes in that case.

        Raises:
            InputError: if the file holds the variables of another network.
        """
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
                values = json.loads(str(archive["state"]))
                names = (field.name for field in dataclasses.fields(TrainingState))
                state = TrainingState(**{name: values[name] for name in names if name in values})
                arrays = dict(archive)
        except _CORRUPT_FILE_ERRORS as error:
            self._last_error = error
            tqdm.tqdm.write(f"Skipping {path}, which failed to load ({type(error).__name__}).")
            return None
        self._require_same_variables(arrays, path)
        for key, variable in self._variables_by_key.items():
            variable.assign(arrays[key])
        self.restored_probe = {
            key.removeprefix(_PROBE_PREFIX): array
            for key, array in arrays.items()
            if key.startswith(_PROBE_PREFIX)
        }
        return state

    def _require_same_variables(self, arrays: Mapping[str, np.ndarray], path: Path) -> None:
        shapes = {key: tuple(variable.shape) for key, variable in self._variables_by_key.items()}
        for key in [*shapes, *(key for key in arrays if key.startswith("model_"))]:
            stored_shape = arrays[key].shape if key in arrays else None
            if stored_shape != shapes.get(key):
                name = self._variables_by_key[key].path if key in shapes else key
                raise InputError(
                    f"{path} is from another network: the variable {name} had the shape "
                    f"{stored_shape}, and now has {shapes.get(key)}. Undo the change to the "
                    "network's code, or pass --restart to train from step 0."
                )

    def restore_latest(self) -> TrainingState:
        """Restores the variables from the latest checkpoint that loads.

        Returns:
            Its state, or the state at step 0 if there is no checkpoint file.

        Raises:
            InputError: if there are checkpoint files and none of them loads, or as in `restore`.
        """
        paths = self._list_paths()
        for path in reversed(paths):
            if state := self.restore(path):
                return state
        if paths:
            raise InputError(
                f"All {len(paths)} checkpoint files in {self.directory} failed to load "
                f"(last error: {type(self._last_error).__name__}). "
                "Pass --restart to train from step 0."
            )
        return TrainingState()
