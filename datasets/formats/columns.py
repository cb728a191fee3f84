"""Assigns meanings to the columns of a table or an array, by their names or their values."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from datasets.formats.cloud import (
    COLOUR,
    NORMAL,
    Cloud,
    Columns,
    assign_attribute_names,
    normalise_field_name,
)
from ops.errors import InputError

UNNAMED_PREFIX = "column_"
COLUMNS_REMEDY = (
    "Name the columns with --columns (config.data.columns in training), "
    "as in x,y,z,intensity,r,g,b; _ skips one."
)
METRES_PER_UNIT = {
    **dict.fromkeys(("m", "metre", "metres", "meter", "meters"), 1.0),
    **dict.fromkeys(("ft", "foot", "feet"), 0.3048),
    **dict.fromkeys(("usft", "ftus"), 1200 / 3937),
    **dict.fromkeys(("in", "inch", "inches"), 0.0254),
    "km": 1000.0,
    "cm": 0.01,
    "mm": 0.001,
}

_PREFIX = r"(?:(?:points?|pos|position|coords?|coordinates?|vertex|location|utm)[_.:]?)?"
_SUFFIX = rf"(?:[_.]?(?:coord|coordinate|pos))?(?:[_./]+(?:{'|'.join(METRES_PER_UNIT)})\.?)?"
# For each axis, in order of precedence. The last pattern is ParaView's.
_AXIS_PATTERNS = [
    [
        re.compile(pattern)
        for pattern in (
            axis,
            f"{_PREFIX}(?:{axis}|{synonyms}){_SUFFIX}",
            f"(?:points|points_m_xyz|coordinates)[:_]{index}",
        )
    ]
    for index, (axis, synonyms) in enumerate(
        {"x": "easting|east|e", "y": "northing|north|n", "z": "elevation|elev"}.items()
    )
]
_AXIS_PATTERNS[2].append(re.compile(f"(?:height|altitude|alt|h|up){_SUFFIX}"))
_GEOGRAPHIC_NAME = re.compile(r"(lat|latitude|lon|long|lng|longitude)(_\w+)?")
_MIN_EVIDENCE_ROW_COUNT = 8
_MAX_TRANSPOSED_ROW_COUNT = 16
_MIN_TRANSPOSED_COLUMN_COUNT = 12


def find_axis_columns(names: Sequence[str]) -> list[int | None]:
    """Finds the coordinate columns by name.

    Args:
        names: column names, such as `X`, `x_m`, `pos.x`, `Easting` or `Points:0`.

    Returns:
        The indices of x, y and z, with None for an axis that no name matches.
    """
    names = [normalise_field_name(name) for name in names]
    matches = (
        (
            index
            for pattern in patterns
            for index, name in enumerate(names)
            if pattern.fullmatch(name)
        )
        for patterns in _AXIS_PATTERNS
    )
    return [next(indices, None) for indices in matches]


def _differ_only_in_axis(names: Sequence[str]) -> bool:
    """Returns whether three names are like `px`, `py` and `pz`, or `field.x`, `field.y`..."""
    differences = [letters for letters in itertools.zip_longest(*names) if len(set(letters)) > 1]
    return differences == [("x", "y", "z")] and tuple(names) != NORMAL


def _resolve_axis_columns(source: object, names: Sequence[str]) -> list[int]:
    indices = {
        axis: index for axis, index in enumerate(find_axis_columns(names)) if index is not None
    }
    if len(indices) == 3:
        return list(indices.values())
    if any(map(_GEOGRAPHIC_NAME.fullmatch, names)):
        raise InputError(
            f"{source} has latitude and longitude as coordinates. Project them to metres first."
        )
    # Initials in the standard order, as in E, N, U, do not imply that an axis is missing.
    is_axis_missing = any(
        index != axis or names[index] != "enh"[axis] for axis, index in indices.items()
    )
    has_other_columns = list(names[3:]) not in ([], ["label", "confidence"])
    if (
        len(names) < 3
        or is_axis_missing
        or (has_other_columns and not _differ_only_in_axis(names[:3]))
    ):
        raise InputError(
            f"{source} has the columns {names[:20]}, so its coordinates are ambiguous. "
            f"Name them x, y and z in the header. Or: {COLUMNS_REMEDY}"
        )
    return [0, 1, 2]


def _is_integral(values: np.ndarray) -> bool:
    return not np.any(values > np.floor(values))


def _mask_data(values: np.ndarray) -> np.ndarray:
    """Marks the values that are not NaN, -9999 or below, or huge."""
    return (values > -9999) & (values < np.float32(1e30))


def is_colour(values: np.ndarray) -> bool:
    """Tests for 8-bit colour.

    Args:
        values: of any shape.

    Returns:
        Whether all values except no-data codes are integers in [0, 255].
    """
    with np.errstate(invalid="ignore"):
        return not _mask_data(values[values.astype(np.uint8) != values]).any()


def classify_triple(values: np.ndarray) -> tuple[str, ...]:
    """Classifies three columns by their values.

    Args:
        values: `[N, C]`, of which the first three columns are tested.

    Returns:
        `NORMAL`, `COLOUR`, or () if they are neither or C is below 3.
    """
    if values.shape[1] < 3:
        return ()
    values = values[_mask_data(values[:, :3]).all(axis=1), :3].astype(np.float64)
    lengths = np.linalg.norm(values, axis=1)
    if lengths.any() and np.all((np.abs(lengths - 1) < 0.05) | (lengths == 0)):
        return NORMAL
    return COLOUR if is_colour(values) else ()


def _match_triples(values: np.ndarray) -> list[str]:
    """Names the leading columns of `values` that are colour or normals."""
    names: list[str] = []
    while (triple := classify_triple(values[:, len(names) :])) and triple[0] not in names:
        names += triple
    return names


def find_uncorrelated_column(values: np.ndarray) -> int | None:
    """Finds the column that is not colour, since adjacent channels are strongly correlated.

    Args:
        values: `[N, 4]`, three colour channels and one scalar before or after them.

    Returns:
        The scalar's index, 0 or 3, or None if the correlations are inconclusive.
    """
    values = values[np.isfinite(values).all(axis=1)]
    if len(values) < _MIN_EVIDENCE_ROW_COUNT or not np.ptp(values, axis=0).all():
        return None
    first_distance, _, last_distance = 1 - np.diagonal(np.corrcoef(values.T), 1)
    if first_distance < min(0.5, last_distance / 2):
        return 3
    return 0 if last_distance < min(0.5, first_distance / 2) else None


def _find_scalar_column(values: np.ndarray) -> int | None:
    """Of four 8-bit columns, returns whether column 0 or 3 is not a colour channel, or None."""
    values = values[np.isfinite(values).all(axis=1)].astype(np.float64)
    if not len(values) or np.array_equal(values[:, 0], values[:, 3]):
        return 3
    # Labels have a smaller range or fewer distinct values than colour channels.
    for statistic in (values.max(axis=0), np.array([len(np.unique(v)) for v in values.T])):
        for index in (3, 0):
            if 2 * statistic[index] < np.delete(statistic, index).min():
                return index
    return find_uncorrelated_column(values)


def _infer_attribute_names(source: object, values: np.ndarray) -> list[str]:
    """Names colour and normals that follow the coordinates, directly or after one scalar."""
    names = _match_triples(values)
    shifted_names = _match_triples(values[:, 1:])
    if shifted_names[:3] == list(COLOUR) and not (values[:, 1:4] > 15).any(axis=0).all():
        shifted_names = []  # Return numbers, flags or classes.
    if len(shifted_names) > len(names):
        names = ["", *shifted_names]
    elif names == shifted_names == list(COLOUR):
        scalar_index = _find_scalar_column(values[:, :4])
        if scalar_index is None:
            raise InputError(
                f"{source} is ambiguous: the columns after x, y and z can be r,g,b,intensity or "
                f"intensity,r,g,b. {COLUMNS_REMEDY}"
            )
        names = names if scalar_index else ["", *names]
    return names + [""] * (values.shape[1] - len(names))


def _is_grid(values: np.ndarray) -> bool:
    """Returns whether both columns of `values [N, 2]` repeat, but no pair of them does."""
    has_repeats = all(2 * len(np.unique(column)) <= len(values) for column in values.T)
    return has_repeats and len(np.unique(values, axis=0)) == len(values)


def _has_id_column(source: object, values: np.ndarray) -> bool:
    """Returns whether the first column numbers the points, as in surveyors' and pandas' files."""
    first_column = values[:, 0]
    if values.shape[1] < 4 or not np.isfinite(first_column).all() or not _is_integral(first_column):
        return False
    if first_column.min() == first_column.max() or classify_triple(values[:, 3:]) == NORMAL:
        return False
    steps = np.diff(first_column.astype(np.float64))
    is_increasing = bool(steps.min() > 0)
    is_counter = is_increasing and float(np.median(steps)) == 1
    has_fractions = [not _is_integral(column) for column in values.T[1:4]]
    if all(has_fractions) and is_increasing:
        return True
    if values.shape[1] == 6 and is_colour(values[:, 3:]):
        return False
    has_many_rows = len(values) >= _MIN_EVIDENCE_ROW_COUNT
    if all(has_fractions):
        is_ambiguous = not _is_grid(values[:, :2])
    elif all(has_fractions[:2]):  # The integers in the fourth column are z or labels.
        is_ambiguous = is_counter or (has_many_rows and len(np.unique(first_column)) == len(values))
    else:
        is_ambiguous = is_counter and has_many_rows
    if is_ambiguous:
        raise InputError(
            f"{source} is ambiguous: its first column holds only integers, and can be x or an ID. "
            f"{COLUMNS_REMEDY}"
        )
    return False


def infer_column_names(source: object, values: np.ndarray) -> list[str]:
    """Infers the meaning of unnamed columns from their values.

    Args:
        source: the file or array, for error messages.
        values: `[N, C]` with C >= 3.

    Returns:
        C names: an optional `id`, then x, y and z, then colour and normals where three columns
        can be nothing else. Every other column has the name "".

    Raises:
        InputError: the values fit more than one layout.
    """
    row_count, column_count = values.shape
    if 3 <= row_count <= _MAX_TRANSPOSED_ROW_COUNT and column_count >= max(
        row_count + 1, _MIN_TRANSPOSED_COLUMN_COUNT
    ):
        raise InputError(
            f"{source} is ambiguous: its {row_count} rows of {column_count} values may be "
            f"transposed. Store one point per row. Or: {COLUMNS_REMEDY}"
        )
    names = ["id", *"xyz"] if _has_id_column(source, values) else [*"xyz"]
    return names + _infer_attribute_names(source, values[:, len(names) :])


def build_clouds(
    path: Path | str, blocks: Iterable[np.ndarray], header: Columns | None
) -> Iterator[Cloud]:
    """Converts blocks of rows to clouds.

    Args:
        path: the file or array, for error messages.
        blocks: `[N, C]` arrays with the same C.
        header: C column names, of which "_" skips a column and "" leaves it unnamed. If empty,
            the names are inferred from the first block.

    Yields:
        One cloud per block. An unnamed column is the attribute `column_<position from 1>`.

    Raises:
        InputError: the names do not fit the columns, or the columns are ambiguous.
    """
    names = list(header or ())
    axes: list[int] = []
    for values in blocks:
        names = names or infer_column_names(path, values)
        if len(names) != values.shape[1]:
            raise InputError(
                f"{path} has {values.shape[1]} numeric columns, not the {len(names)} of "
                f"{','.join(names)}. {COLUMNS_REMEDY}"
            )
        if not axes:
            axes = _resolve_axis_columns(path, [normalise_field_name(name) for name in names])
            indices = [i for i, name in enumerate(names) if i not in axes and name.strip() != "_"]
            attribute_names = assign_attribute_names(
                names[index].strip() or f"{UNNAMED_PREFIX}{index + 1}" for index in indices
            )
        attributes = {
            name: values[:, index] for name, index in zip(attribute_names, indices, strict=True)
        }
        if not header and not all(is_colour(attributes[c]) for c in COLOUR if c in attributes):
            raise InputError(
                f"{path} has columns that are 8-bit colour only in its first rows. {COLUMNS_REMEDY}"
            )
        yield Cloud(np.stack([values[:, axis] for axis in axes], axis=1), None, attributes)
