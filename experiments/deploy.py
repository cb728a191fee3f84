"""Exports a model as a SavedModel, or an occupancy or segmentation model as a LiteRT file.

python -m experiments.deploy --model=classify-modelnet40 --output=saved_model
python -m experiments.deploy --model=occupancy-kitti --output=occupancy.tflite scans/
python -m experiments.deploy --model=segment-s3dis --output=rooms.tflite --int8 room.ply

LiteRT is checked against TensorFlow on the input files. It needs: pip install '.[litert]'.
"""

import sys
from pathlib import Path

from absl import flags

from experiments import console
from experiments.artifacts.workdir import Workdir, find_model
from experiments.cli import validation
from experiments.inference import input_files, results
from ops.errors import InputError

_LITERT_IDENTIFIER = b"TFL3"  # Bytes 4 to 7 of every LiteRT model.


def _validate_litert_output(output_path: Path, overwrite: bool) -> None:
    """Raises `InputError` if the export would replace anything but an earlier LiteRT model."""
    if output_path.is_dir():
        raise InputError(f"{output_path} is a directory. Choose another --output.")
    if output_path.exists() and not overwrite:
        with output_path.open("rb") as file:
            if (header := file.read(8)) and header[4:] != _LITERT_IDENTIFIER:
                raise InputError(
                    f"{output_path} exists and is not a LiteRT model. "
                    "Choose another --output, or pass --overwrite."
                )


def _deploy_saved_model(workdir: Workdir, output_directory: Path) -> None:
    console.start_tensorflow()
    from experiments.export import saved_model
    from experiments.tasks import initialisation

    task = initialisation.create_task(workdir.read_config())
    model = initialisation.initialize_model(task, workdir)
    output_directory.absolute().parent.mkdir(parents=True, exist_ok=True)
    saved_model.export_saved_model(model, task.build_endpoints(model), output_directory.absolute())
    print(f"SavedModel: {output_directory}")


def main() -> None:
    """Runs the command. The suffix of --output selects the format."""
    flag_values = flags.FlagValues()
    flags.DEFINE_string("model", None, "A preset or a finished workdir.", flag_values)
    flags.DEFINE_string(
        "output", None, "A new directory for a SavedModel, or a .tflite file.", flag_values
    )
    flags.DEFINE_bool("int8", False, "LiteRT: quantises the weights to 8 bits.", flag_values)
    flags.DEFINE_bool(
        "overwrite", False, "LiteRT: also replaces a file that is no model.", flag_values
    )
    paths = console.parse_flags(flag_values, sys.argv[1:], __doc__)
    if not (flag_values.model and flag_values.output):
        raise InputError("Pass --model and --output. See --help.")
    output_path = Path(flag_values.output).expanduser()
    workdir = find_model(flag_values.model)
    if output_path.suffix.lower() != ".tflite":
        if output_path.exists() and not (output_path.is_dir() and not any(output_path.iterdir())):
            raise InputError(f"{output_path} exists. Pass a new or empty directory as --output.")
        return _deploy_saved_model(workdir, output_path)
    validation.require_litert(workdir.read_config().task)
    if not paths:
        raise InputError("Pass a file or a directory of scans on which to check the LiteRT model.")
    input_paths, _ = input_files.list_input_paths(paths, output_path, results.ResultStore())
    results.reject_input_overwrite(input_paths, [output_path])
    _validate_litert_output(output_path, flag_values.overwrite)
    console.start_tensorflow()
    from experiments.export import litert

    litert.deploy_model(flag_values.model, input_paths, output_path, flag_values.int8)


if __name__ == "__main__":
    with console.report_user_errors():
        main()
