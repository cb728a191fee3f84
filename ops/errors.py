"""The exception for invalid user input, and the input validation common to all ops."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike


class InputError(ValueError):
    """An invalid file, argument or setting. Commands print its message without a traceback."""


class DiskFullError(InputError):
    """A write failed because the disk is full or the quota is exceeded."""


@contextlib.contextmanager
def prefix_errors(source: object) -> Iterator[None]:
    """Context manager that prefixes the message of an `InputError` with its source.

    Args:
        source: the input being processed, usually a path.

    Raises:
        InputError: with the message `<source>: <original message>`, if the body raises one.
    """
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from error


@contextlib.contextmanager
def translate_disk_full(directory: Path, remedy: str = "Free disk space") -> Iterator[None]:
    """Context manager that converts each library's disk-full exception to an `InputError`.

    Args:
        directory: where the body writes.
        remedy: the instruction in the message, without a full stop.

    Raises:
        DiskFullError: if the body fails while the disk is full or the quota is exceeded.
    """
    try:
        yield
    except InputError, FloatingPointError:
        raise
    except Exception as error:
        is_reported = any(text in str(error) for text in ("No space left", "quota exceeded"))
        if not (is_reported or (directory.is_dir() and not shutil.disk_usage(directory).free)):
            raise
        raise DiskFullError(
            f"The disk is full at {directory}. {remedy}, then rerun the command."
        ) from error


def convert_points(
    points: ArrayLike, name: str = "points", ranks: tuple[int, ...] = (2,)
) -> np.ndarray:
    """Converts coordinates to a C-contiguous floating-point array, copying only if necessary.

    Args:
        points: `[N, D]` or `[B, N, D]`.
        name: the parameter name for the error message.
        ranks: the accepted numbers of axes, of 2 and 3.

    Returns:
        An array of the same shape: float32 if `points` is float32, otherwise float64.

    Raises:
        InputError: if the rank is not in `ranks`, or D is 0.
    """
    array = np.asarray(points)
    if array.ndim not in ranks or array.shape[-1] == 0:
        expected = " or ".join({2: "[N, D]", 3: "[B, N, D]"}[rank] for rank in ranks)
        raise InputError(f"`{name}` must have shape {expected}, got {list(array.shape)}.")
    return np.ascontiguousarray(array, np.float32 if array.dtype == np.float32 else np.float64)


def require_finite(points: np.ndarray, name: str = "points") -> None:
    """Checks that all coordinates are finite.

    Args:
        points: `[N, D]` or `[B, N, D]`.
        name: the parameter name for the error message.

    Raises:
        InputError: with the index of the first row that contains NaN or infinity.
    """
    if np.isfinite(points).all():
        return
    *batch_indices, row_index, _ = np.argwhere(~np.isfinite(points))[0]
    location = f"row {row_index}" + "".join(f" of cloud {index}" for index in batch_indices)
    raise InputError(f"`{name}` has NaN or infinity in {location}. Remove the non-finite rows.")
