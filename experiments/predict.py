"""Runs a preset or a trained workdir on files or directories.

python -m experiments.predict --model=segment-s3dis --output=labelled room.laz
python -m experiments.predict --model=occupancy-kitti --output=next --animation scans/
python -m experiments.predict --model=classify-modelnet40 --output=classes shapes/
python -m experiments.predict --model=reconstruct-modelnet40 --output=rebuilt chair.obj
"""

import os
import pkgutil
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from absl import flags

from experiments import console
from experiments.artifacts.workdir import find_model
from experiments.cli.task_table import TASKS
from experiments.inference import input_files, jobs, results
from ops.errors import InputError

_FLAGS: dict[str, tuple[Any, str]] = {
    "model": (flags.DEFINE_string, "A preset or a finished workdir."),
    "output": (flags.DEFINE_string, "The output directory."),
    "format": (flags.DEFINE_string, "same (PLY if that cannot hold the result), ply or npy."),
    "columns": (flags.DEFINE_list, "Column names of headerless files, such as x,y,z,r,g,b."),
    "up": (flags.DEFINE_string, "The up axis: x, y or z. Default: that of the training data."),
    "unit": (flags.DEFINE_float, "The files' length unit in metres, such as 0.001 or 0.3048."),
    "votes": (flags.DEFINE_integer, "Segmentation: test-time augmentation passes. 1 is fastest."),
    "category": (flags.DEFINE_string, "Part segmentation: the object category, if known."),
    "preview": (flags.DEFINE_bool, "Segmentation: also writes a PNG of each file."),
    "sensor_height": (flags.DEFINE_float, "Occupancy: the sensor's height above ground in metres."),
    "min_range": (flags.DEFINE_float, "LiDAR scans: drops points within this many metres."),
    "ahead": (flags.DEFINE_integer, "Occupancy: the forecast horizon in scans. Default: 1."),
    "animation": (flags.DEFINE_bool, "Occupancy: also writes a GIF of predicted and true grids."),
    "encode": (flags.DEFINE_bool, "Reconstruction: writes latent codes as .npz files."),
    "decode": (flags.DEFINE_bool, "Reconstruction: reads the latent codes of --encode."),
    "overwrite": (flags.DEFINE_bool, "Also replaces files that predict did not write."),
}


def predict(
    model: str | os.PathLike,
    files: str | os.PathLike | Iterable[str | os.PathLike],
    output: str | os.PathLike,
    **options: Any,
) -> dict[Path, str]:
    """Runs a trained model on files and writes the results, as the command does.

    Args:
        model: a preset or a finished workdir.
        files: one or more files or directories. Directories are searched recursively.
        output: the output directory, which is created if necessary.
        **options: the command's other flags. See `experiments.inference.jobs.Options`.

    Returns:
        The error message of each file that failed. The other files' results are written.

    Raises:
        InputError: if `model` is not found, an option is invalid or does not apply to its task,
            there is no input file, or an output would replace an input. Without `overwrite`, also
            if it would replace any file but an unchanged result of an earlier run.
    """
    parsed_options = jobs.Options(**options)
    output_directory = Path(output).expanduser()
    task = find_model(os.fspath(model)).read_config().task
    for name in options.keys() - {"columns", "up", "overwrite", *TASKS[task].predict_options}:
        if options[name] != getattr(jobs.Options, name):
            raise InputError(f"--{name} does not apply to {model}, whose task is {task}.")
    paths = [files] if isinstance(files, str | os.PathLike) else files
    store = results.ResultStore(parsed_options.overwrite)
    input_paths, named_paths = input_files.list_input_paths(
        paths, output_directory, store, parsed_options.decode
    )
    batch = jobs.Batch(input_paths, output_directory, store, named_paths)
    console.start_tensorflow()
    predict_files = pkgutil.resolve_name(TASKS[task].file_predictor)
    failures = predict_files(model, batch, parsed_options)
    success_count = len(input_paths) - len(failures)
    print(
        f"Done: {success_count:,} of {len(input_paths):,} files. Results are in {output_directory}"
    )
    return failures


def main() -> None:
    """Runs the command. The exit status is 1 if any file failed."""
    flag_values = flags.FlagValues()
    for name, (define_flag, help_text) in _FLAGS.items():
        define_flag(name, None, help_text, flag_values=flag_values)
    files = console.parse_flags(flag_values, sys.argv[1:], __doc__)
    options: dict[str, Any] = {
        name: flag_values[name].value for name in _FLAGS if flag_values[name].present
    }
    if not {"model", "output"} <= options.keys():
        raise InputError("Pass --model=PRESET_OR_WORKDIR, --output=DIR and the files. See --help.")
    sys.exit(1 if predict(files=files, **options) else 0)


if __name__ == "__main__":
    with console.report_user_errors():
        main()
