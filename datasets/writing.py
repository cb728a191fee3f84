"""Writes point cloud files. A file appears complete or not at all."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from datasets import reading
from datasets.formats import e57, las, las_conversion, npy, ply
from datasets.formats.cloud import (
    Attributes,
    Cloud,
    Columns,
    rename_new_fields,
    require_field_length,
)
from datasets.formats.failures import describe_failure, is_failure
from ops.errors import InputError, translate_disk_full


@contextlib.contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Replaces a file or a directory only once the new one is complete.

    Args:
        path: the final path.

    Yields:
        A temporary path next to `path`, at which the body creates the file or directory.

    Raises:
        InputError: the disk is full.
    """
    partial_path = path.with_name(f".partial-{path.name}")
    old_path = path.with_name(f".old-{path.name}")
    try:
        shutil.rmtree(partial_path, ignore_errors=True)
        with translate_disk_full(path.parent):
            yield partial_path
            if partial_path.is_file():
                with partial_path.open("r+b") as file:
                    os.fsync(file.fileno())
        if partial_path.is_dir() and path.exists():
            shutil.rmtree(old_path, ignore_errors=True)
            path.rename(old_path)
        partial_path.replace(path)
    except OSError as error:
        if error.errno and not error.filename:  # A failed write has no file name.
            error.filename = str(path)
        raise
    finally:
        for temporary_path in (partial_path, old_path):
            shutil.rmtree(temporary_path, ignore_errors=True)
            temporary_path.unlink(missing_ok=True)


@contextlib.contextmanager
def _write_file(path: Path, source: Path | None = None) -> Iterator[Path]:
    """Like `write_atomically`, but every failure becomes an `InputError` that names the files."""
    try:
        with write_atomically(path) as partial_path:
            yield partial_path
    except InputError:
        raise
    except BaseException as error:
        if not is_failure(error):
            raise
        cause = getattr(error, "strerror", None) or describe_failure(error)
        origin = f" from {source}" if source else ""
        raise InputError(f"{path} cannot be written{origin}: {cause}.") from error


def _has_writer(path: Path, function_name: str) -> bool:
    return hasattr(reading.FORMATS.get(path.suffix.lower()), function_name)


def choose_output_suffix(source: Path, attributes: bool) -> str:
    """Chooses the format of a result.

    Args:
        source: the input file.
        attributes: whether the result has per-point fields, such as labels.

    Returns:
        The suffix of `source` if that format can hold the result. Otherwise .laz for E57, and
        .ply for the rest.
    """
    if _has_writer(source, "append_fields" if attributes else "write_points"):
        return source.suffix
    return ".laz" if source.suffix.lower() == ".e57" else ".ply"


def write_array(path: Path, array: np.ndarray) -> None:
    """Writes an array as a .npy file.

    Args:
        path: the file.
        array: of any shape.

    Raises:
        InputError: the file cannot be written.
    """
    with _write_file(path) as partial_path:
        npy.write_points(partial_path, array)


def write(path: str | os.PathLike, points: np.ndarray) -> None:
    """Writes points in the format that the suffix names.

    Args:
        path: the file. Mesh formats and E57 are not writable.
        points: `[N, 3]`.

    Raises:
        InputError: the format is not writable, or the file cannot be written.
    """
    path = Path(path)
    if not _has_writer(path, "write_points"):
        raise InputError(f"{path}: a cloud cannot be written as {path.suffix}. Use .ply.")
    with _write_file(path) as partial_path:
        reading.FORMATS[path.suffix.lower()].write_points(partial_path, points)


def _iter_extended_chunks(source: Path, fields: Attributes, columns: Columns) -> Iterator[Cloud]:
    start = 0
    for cloud in reading.read_chunks(source, columns):
        end = start + len(cloud.points)
        new_fields = {name: values[start:end] for name, values in fields.items()}
        require_field_length(new_fields, end - start)
        new_fields = rename_new_fields(cloud.attributes, new_fields)
        yield cloud._replace(attributes={**cloud.attributes, **new_fields})
        start = end
    require_field_length(fields, start)


def extend(source: Path, target: Path, added: Attributes, columns: Columns = ()) -> None:
    """Copies a file with additional per-point fields.

    Args:
        source: the input file.
        target: the copy, in the format of `source` or as PLY; for E57, as LAS, LAZ or PLY.
        added: `[N]` values by name, in the order of the points of `source`. A name that `source`
            already uses gets the prefix `predicted_`.
        columns: as in `reading.read_chunks`.

    Raises:
        InputError: the formats are incompatible, `source` is invalid or does not have N points,
            or `target` cannot be written.
    """
    source_format = reading.FORMATS.get(source.suffix.lower())
    target_format = reading.FORMATS.get(target.suffix.lower())
    with _write_file(target, source) as partial_path:
        if (
            target_format
            and target_format is source_format
            and _has_writer(source, "append_fields")
        ):
            target_format.append_fields(source, partial_path, added, columns)
        elif target_format is ply:
            chunks = _iter_extended_chunks(source, added, columns)
            ply.write_cloud(partial_path, reading.concatenate_clouds(chunks))
        elif source_format is e57 and target_format is las:
            las_conversion.write_clouds(
                partial_path,
                lambda: _iter_extended_chunks(source, added, columns),
                reading.read_crs(source),
            )
        else:
            raise InputError(f"{source} cannot be written as {target.suffix}. Use .ply.")
