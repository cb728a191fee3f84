"""Utilities of every command: flag parsing, terminal output, errors and TensorFlow's import."""

import contextlib
import difflib
import gc
import logging
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NoReturn

import tqdm
from absl import flags

from ops.errors import InputError
from ops.tensor import backend

# Keras and TensorFlow import these if they are installed. The commands do not need that.
_OPTIONAL_MODULES = ("jax", "matplotlib.pyplot", "scipy.signal")


def suggest_name(name: str, valid_names: Iterable[str]) -> str:
    """Returns " Did you mean X?" for the closest of `valid_names`, or "" if none is close."""
    matches = difflib.get_close_matches(name, list(valid_names), n=1)
    return f" Did you mean {matches[0]}?" if matches else ""


def parse_flags(flag_values: flags.FlagValues, arguments: list[str], usage: str) -> list[str]:
    """Parses a command line. For `--help`, prints the usage and the flags, and exits.

    Args:
        flag_values: the flag definitions, which receive the parsed values.
        arguments: the command line, without the program name.
        usage: the text that `--help` prints above the flags.

    Returns:
        The positional arguments.

    Raises:
        InputError: if a flag is unknown or has an invalid value.
    """
    if {"--help", "-h", "--helpfull"} & set(arguments):
        lines = [f"  --{name:<13} {flag_values[name].help}" for name in flag_values]
        print(usage.strip(), "\nFlags:", *lines, sep="\n")
        sys.exit(0)
    try:
        return flag_values(["", *arguments])[1:]
    except flags.UnrecognizedFlagError as error:
        hint = suggest_name(f"--{error.flagname}", (f"--{name}" for name in flag_values))
        raise InputError(f"Unknown flag --{error.flagname}.{hint or ' See --help.'}") from error
    except flags.Error as error:
        raise InputError(f"{error}. See --help.") from error


def print_table(table: Mapping[str, Mapping[str, float | None]]) -> None:
    """Prints `{row label: {column name: value}}` aligned, with "absent" for a missing value."""
    columns = dict.fromkeys(name for row in table.values() for name in row)
    label_width = max(map(len, table), default=0)
    column_widths = [max(len(name), 7) + 2 for name in columns]
    lines = {"": list(columns)} | {
        label: ["absent" if row.get(name) is None else f"{row[name]:.4f}" for name in columns]
        for label, row in table.items()
    }
    for label, cells in lines.items():
        padded_cells = map(str.rjust, cells, column_widths, strict=True)
        print(f"  {label:<{label_width}}", *padded_cells, sep="")


def create_progress_bar(title: str, total: int | None = None, unit: str = " points") -> tqdm.tqdm:
    """Creates a progress bar that appears and refreshes after 0.2 s, or 10 s without a terminal.

    Args:
        title: the text before the bar.
        total: the number of units, if it is known.
        unit: the suffix of the counts.

    Returns:
        The bar, which erases itself when it is closed.
    """
    interval_seconds = 0.2 if sys.stderr.isatty() else 10
    timing = {"delay": interval_seconds, "mininterval": interval_seconds}
    return tqdm.tqdm(desc=title, total=total, unit=unit, unit_scale=True, leave=False, **timing)


def print_note(message: object) -> None:
    """Prints `message` to stderr without corrupting an active progress bar."""
    tqdm.tqdm.write(str(message), file=sys.stderr)


def report_fatal_error(message: object, status: int = 1) -> NoReturn:
    """Prints `message` to stderr as an error, and exits with `status`."""
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(status)


@contextlib.contextmanager
def report_user_errors() -> Iterator[None]:
    """Exits with a one-line message, not a traceback, for errors whose cause the user can fix.

    Raises:
        SystemExit: with status 1 for `InputError`, `FloatingPointError` and `OSError`, and with
            status 130 for Ctrl-C.
    """
    try:
        yield
    except (InputError, FloatingPointError) as error:
        report_fatal_error(error)
    except OSError as error:
        report_fatal_error(
            f"{error.filename or 'File access failed'}: {error.strerror or error}. "
            "Fix the cause, and rerun the command."
        )
    except KeyboardInterrupt:
        sys.exit(130)


def _is_command() -> bool:
    """Whether the main module is one of the commands, as opposed to a user's program."""
    main_spec = getattr(sys.modules["__main__"], "__spec__", None)
    return bool(main_spec and main_spec.parent == "experiments")


@contextlib.contextmanager
def reduce_import_time() -> Iterator[None]:
    """Hides `_OPTIONAL_MODULES` from the block's imports, and pauses garbage collection.

    The objects that exist afterwards are frozen, so that no later collection traverses them.
    """
    # A None in `sys.modules` makes the import raise ImportError.
    blocked_modules: dict[str, Any] = dict.fromkeys(
        name for name in _OPTIONAL_MODULES if name not in sys.modules
    )
    sys.modules.update(blocked_modules)
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        for name in blocked_modules:
            del sys.modules[name]


def suppress_library_warnings() -> None:
    """Suppresses the warnings of TensorFlow and TFDS, unless `TF_CPP_MIN_LOG_LEVEL=0`."""
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL") != "0":
        for name in ("tensorflow", "absl"):
            logging.getLogger(name).setLevel(logging.ERROR)


def start_tensorflow() -> None:
    """Imports TensorFlow and Keras with the commands' settings, and without their log messages.

    Call this before anything else imports TensorFlow. It selects Keras's TensorFlow backend, and
    the XLA fusions and CPU allocator that run these networks fastest. With
    `TF_CPP_MIN_LOG_LEVEL=0` it only applies those settings, and the messages stay visible.
    """
    os.environ["KERAS_BACKEND"] = "tensorflow"
    backend.disable_library_fusions()
    # The BFC allocator reuses freed memory. Mapping new pages takes up to a quarter of each step.
    os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")
    if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "0":
        return
    # The native libraries write to file descriptor 2 while loading, before the log level applies.
    sys.stderr.flush()
    stderr_descriptor = os.dup(2)
    try:
        with Path(os.devnull).open("w") as null_file:
            os.dup2(null_file.fileno(), 2)
        # A user's program may need the Keras features that depend on the optional modules.
        with reduce_import_time() if _is_command() else contextlib.nullcontext():
            import keras  # noqa: F401
            import tensorflow  # noqa: F401
    finally:
        os.dup2(stderr_descriptor, 2)
        os.close(stderr_descriptor)
    suppress_library_warnings()
