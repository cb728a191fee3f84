"""The flags of the training commands."""

from absl import flags


def define_training_flags() -> flags.FlagValues:
    """Returns a new, unparsed set of `--config`, `--workdir`, `--mode`, `--model`, `--restart`."""
    flag_values = flags.FlagValues()
    flags.DEFINE_string(
        "config",
        None,
        "Path of a config file. Override its fields as in --config.train.steps=100.",
        flag_values=flag_values,
    )
    flags.DEFINE_string(
        "workdir",
        None,
        "Directory for checkpoints, logs and exports. Default: runs/<config name>.",
        flag_values=flag_values,
    )
    flags.DEFINE_enum(
        "mode",
        "train",
        ["train", "eval"],
        "train (the default) trains or resumes; eval only evaluates on the test split.",
        flag_values=flag_values,
    )
    flags.DEFINE_string(
        "model",
        None,
        "Preset name or finished workdir, to evaluate or to fine-tune.",
        flag_values=flag_values,
    )
    flags.DEFINE_boolean(
        "restart",
        False,
        "Trains from step 0. Moves the workdir's run to its subdirectory previous-<number>.",
        flag_values=flag_values,
    )
    return flag_values


def split_overrides(arguments: list[str]) -> tuple[dict[str, str], list[str]]:
    """Separates `--config.FIELD=VALUE` and `--config.FIELD VALUE` from the other arguments.

    Args:
        arguments: the command line, without the program name.

    Returns:
        The unparsed values by dotted field name, where a missing value is "true", and the other
        arguments in their order.
    """
    overrides, other_arguments = {}, []
    pending = list(arguments)
    while pending:
        argument = pending.pop(0)
        if not argument.startswith("--config."):
            other_arguments.append(argument)
            continue
        field, separator, text = argument.removeprefix("--config.").partition("=")
        if not separator:
            text = pending.pop(0) if pending and not pending[0].startswith("--") else "true"
        overrides[field] = text
    return overrides, other_arguments
