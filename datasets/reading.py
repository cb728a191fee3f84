"""Reads point cloud and mesh files of every supported format."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from datasets.formats import e57, float_records, las, las_crs, npy, obj, off, pcd, ply, stl, text
from datasets.formats.cloud import Cloud, Columns
from datasets.formats.failures import describe_failure, is_failure
from ops.errors import InputError

if TYPE_CHECKING:
    import pyproj

FORMATS: dict[str, ModuleType] = {
    **dict.fromkeys((".xyz", ".pts", ".asc", ".csv", ".tsv", ".txt"), text),
    **dict.fromkeys((".las", ".laz"), las),
    ".bin": float_records,
    ".e57": e57,
    ".npy": npy,
    ".obj": obj,
    ".off": off,
    ".pcd": pcd,
    ".ply": ply,
    ".stl": stl,
}
_CRS_READERS: dict[object, Callable[[Path], pyproj.CRS | None]] = {
    las: las_crs.read_crs,
    e57: e57.read_crs,
}
_UNIT_READERS: dict[object, Callable[[Path], tuple[float, float] | None]] = {
    las: las_crs.read_units,
    e57: e57.read_units,
    text: text.read_units,
}


@contextlib.contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Converts every failure while reading a file to an `InputError` that names the file.

    Args:
        path: the file that the body reads.

    Raises:
        InputError: the file is missing or empty, or the body failed.
    """
    try:
        if not path.stat().st_size:
            raise InputError(f"{path} is empty. Copy or export it again.")
        yield
    except InputError:
        raise
    except OSError as error:
        cause = error.strerror or describe_failure(error)
        raise InputError(f"{path} cannot be opened: {cause}. Check the path.") from error
    except MemoryError as error:
        raise InputError(
            f"{path} does not fit into memory. Convert it to LAZ or text, which are read in chunks."
        ) from error
    except BaseException as error:
        if not is_failure(error):
            raise
        raise InputError(
            f"{path} is not a valid {path.suffix.lower()} file: {describe_failure(error)}. "
            "Copy or export it again."
        ) from error


def read_chunks(path: str | os.PathLike, columns: Columns = ()) -> Iterator[Cloud]:
    """Reads a file in the format that its suffix names.

    Args:
        path: the file.
        columns: the column names of a .bin, .npy or text file, with "_" to skip a column. They
            override a text header. Formats that declare their fields ignore them.

    Yields:
        The points in file order: LAS, LAZ, E57 and text in chunks, other formats as one cloud.

    Raises:
        InputError: the file is unreadable, invalid or ambiguous, or has no finite point.
    """
    path = Path(path)
    if path.suffix.lower() not in FORMATS:
        raise InputError(f"{path} has an unknown suffix. Use one of {' '.join(sorted(FORMATS))}.")
    has_finite_point = False
    with translate_read_errors(path):
        for cloud in _iter_chunks_quietly(path, columns):
            has_finite_point = has_finite_point or any(
                np.isfinite(points).all(axis=1).any() for points in (cloud.points[:1], cloud.points)
            )
            yield cloud
    if not has_finite_point:
        raise InputError(f"{path} holds no points. Copy or export it again.")


def _iter_chunks_quietly(path: Path, columns: Columns) -> Iterator[Cloud]:
    """Yields the chunks, without NumPy's warnings about NaN and overflow in corrupt values."""
    with np.errstate(all="ignore"):
        chunks = FORMATS[path.suffix.lower()].read_chunks(path, columns)
    yield from iter(np.errstate(all="ignore")(lambda: next(chunks, None)), None)


def concatenate_clouds(chunks: Iterable[Cloud]) -> Cloud:
    """Joins the chunks of one file.

    Args:
        chunks: one cloud, or several without faces and with the same attribute names.

    Returns:
        A cloud with all points in order.
    """
    clouds = list(chunks)
    if len(clouds) == 1:
        return clouds[0]
    attributes = {
        name: np.concatenate([cloud.attributes[name] for cloud in clouds])
        for name in clouds[0].attributes
    }
    return Cloud(np.concatenate([cloud.points for cloud in clouds]), None, attributes)


def read(path: str | os.PathLike, columns: Columns = ()) -> Cloud:
    """Reads a whole file in the format that its suffix names.

    Args:
        path: the file.
        columns: as in `read_chunks`.

    Returns:
        The points `[N, 3]`, the faces of a mesh, and the per-point attributes.

    Raises:
        InputError: the file is unreadable, invalid or ambiguous, or has no finite point.
    """
    return concatenate_clouds(read_chunks(path, columns))


def convert_array(array: ArrayLike, columns: Columns = (), name: str = "The array") -> Cloud:
    """Converts an array in memory to a cloud, exactly as a .npy file is read.

    Args:
        array: numbers `[N, C]` with C >= 3, or a structured array `[N]` with x, y and z.
        columns: the C column names, with "_" to skip a column. If empty, colour and normals are
            inferred from the values, and any other column is the attribute `column_<position>`.
        name: how error messages refer to the array.

    Returns:
        The cloud. Its attributes may be views of `array`.

    Raises:
        InputError: the array has another shape or type, or its columns are ambiguous.
    """
    return npy.convert_array(np.asarray(array), columns, name)


def read_crs(path: str | os.PathLike) -> pyproj.CRS | None:
    """Reads a file's coordinate reference system (CRS) from its header alone.

    Args:
        path: a file of any format. Only LAS, LAZ and E57 store a CRS.

    Returns:
        The CRS, which is compound if the file has a vertical CRS or unit, or None.

    Raises:
        InputError: the header is unreadable or invalid.
    """
    path = Path(path)
    if reader := _CRS_READERS.get(FORMATS.get(path.suffix.lower())):
        with translate_read_errors(path):
            return reader(path)
    return None


def read_units(path: str | os.PathLike) -> tuple[float, float] | None:
    """Reads a file's length units from its header alone.

    Args:
        path: a file of any format. LAS and LAZ state units in their CRS, E57 is in metres, and a
            text header may have them, as in `X (ft)`.

    Returns:
        Metres per horizontal unit and per vertical unit. None if the header does not state them,
        or if the CRS is geographic.

    Raises:
        InputError: the header is unreadable or invalid.
    """
    path = Path(path)
    if reader := _UNIT_READERS.get(FORMATS.get(path.suffix.lower())):
        with translate_read_errors(path):
            return reader(path)
    return None
