"""The entry point of the training commands. Validates arguments before importing TensorFlow."""

import sys
from pathlib import Path

from ml_collections import ConfigDict

from experiments import console
from experiments.artifacts import compilation_cache, input_settings
from experiments.artifacts.workdir import Workdir, find_model
from experiments.cli import settings, validation
from experiments.cli.task_table import MODEL_FIELD_PREFIXES, TASKS
from experiments.cli.training_flags import define_training_flags, split_overrides
from ops.errors import InputError


def resolve_arguments(
    task: str, arguments: list[str], usage: str = ""
) -> tuple[ConfigDict, Workdir, Workdir | None, str]:
    """Parses a training command line, and resolves its config.

    In increasing precedence, fields come from the task's defaults, the config file (or the stored
    config), the trained model's `MODEL_FIELD_PREFIXES`, and the `--config.FIELD` overrides.

    Args:
        task: the command's key in `TASKS`.
        arguments: the command line, without the program name.
        usage: the text that `--help` prints.

    Returns:
        The config, the workdir, the trained model to evaluate or fine-tune (or None), and the
        mode: "train", "restart" or "eval".

    Raises:
        InputError: if a flag or field is invalid, or the config or model is for another task.
    """
    flags = define_training_flags()
    overrides, other_arguments = split_overrides(arguments)
    if positional_arguments := console.parse_flags(flags, other_arguments, usage):
        raise InputError(
            f"Unexpected argument {positional_arguments[0]}. "
            "Write flags as --name=value; see --help."
        )
    if not (flags.config or flags.model or flags.workdir):
        raise InputError("Pass --config=FILE, for example --config=configs/demo.py.")
    if flags.restart and flags.mode == "eval":
        raise InputError("--restart trains from step 0, so it cannot be used with --mode=eval.")
    mode = "restart" if flags.restart else flags.mode
    source = find_model(flags.model) if flags.model else None
    run_name = (
        Path(flags.config).stem if flags.config else f"{Path(flags.model or '').name}-{flags.mode}"
    )
    workdir = Workdir(Path(flags.workdir or Path("runs", run_name)).expanduser())
    if flags.mode == "eval" and not source:
        source = workdir
    if mode != "eval":
        workdir.require_no_foreign_files()

    if flags.config:
        config = settings.load_config_file(flags.config)
    else:
        config = (source or workdir).read_config()
    if source:
        source_config = source.read_config()
        if source_config.task != task:
            raise InputError(
                f"{source.path} is a model for {source_config.task}. "
                f"Use experiments.{source_config.task}."
            )
    if config.task != task:
        raise InputError(f"This config is for {config.task}. Use experiments.{config.task}.")
    if source:
        model_fields = {
            field: value
            for field, value in settings.flatten_config(source_config)
            if field.startswith(MODEL_FIELD_PREFIXES)
        }
        config.update_from_flattened_dict(model_fields)
    legacy_fields = tuple(settings.LEGACY_VALUES)
    if source is workdir or (mode == "train" and workdir.has_weights()):
        settings.copy_fields(workdir.read_config(), config, legacy_fields)
    elif mode != "eval" and (source or flags.restart) and not flags.config:
        fields = tuple(name for name in legacy_fields if not name.startswith(MODEL_FIELD_PREFIXES))
        settings.copy_fields(TASKS[task].make_defaults(), config, fields)
    for field, text in overrides.items():
        settings.override_field(config, field, text)
    if is_resumed := mode == "train" and workdir.has_weights():
        source_config = workdir.read_config()
    if is_resumed or source:
        input_settings.copy_model_settings(config, source_config, overrides, is_resumed)
    validation.validate_config(config)
    return config, workdir, source, mode


def run_task(task: str, usage: str) -> None:
    """Trains or evaluates as `sys.argv` specifies, and exits with one line on a user error.

    Args:
        task: the command's key in `TASKS`.
        usage: the text that `--help` prints.
    """
    with console.report_user_errors():
        config, workdir, source, mode = resolve_arguments(task, sys.argv[1:], usage)
        compilation_cache.enable_compilation_cache()
        console.suppress_library_warnings()
        from experiments.training import data_selection

        evaluated_model, restart = source if mode == "eval" else None, mode == "restart"
        if evaluated_model:
            builder = data_selection.select_test_data(config, evaluated_model)
        else:
            data = data_selection.select_training_data(config, workdir, source, restart)
        console.start_tensorflow()
        from experiments.training import runs

        with runs.translate_errors(workdir):
            if evaluated_model:
                runs.evaluate_model(config, evaluated_model, workdir, builder)
            else:
                runs.train_and_evaluate(config, workdir, source, data=data, restart=restart)
