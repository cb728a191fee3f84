"""Names the columns that a file or an array leaves unnamed, from a model's settings or values."""

import itertools
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy import spatial

from datasets import reading
from datasets.formats import float_records, npy, text
from datasets.formats.cloud import COLOUR, Cloud, Columns, normalise_field_name
from datasets.formats.columns import UNNAMED_PREFIX, find_axis_columns
from datasets.formats.text_tables import Table
from datasets.transforms import colours

LABEL_FIELDS = ("label", "labels", "class", "class_id", "category", "semantic", "classification")

_SAMPLE_SIZE = 16_384
_MAX_CERTAIN_LABEL_COUNT = 20  # A column with at most this many distinct integers may be labels.
_MIN_LABEL_AGREEMENT = 0.5  # The fraction of points whose nearest neighbour has the same value.
_MAX_NO_DATA_CODE = -999
_MAX_CHANNEL_RATIO = 3  # Of the brightest values of two colour channels.


def _list_column_counts(source: Path | np.ndarray, candidates: Sequence[int]) -> list[int]:
    """Returns the possible column counts of `source`, or none if it names its own fields."""
    if isinstance(source, np.ndarray):
        if source.dtype.names:
            return [len(source.dtype.names)] * (None in find_axis_columns(source.dtype.names))
        return list(source.shape[::-1]) if source.ndim == 2 else []
    file_format = reading.FORMATS.get(source.suffix.lower())
    if file_format not in (npy, float_records, text):
        return []
    with reading.translate_read_errors(source):
        if file_format is npy:
            return _list_column_counts(npy.load_array(source), candidates)
        if file_format is float_records:
            return [float_records.infer_stride(source, candidates)]
        table = Table(source)
    if table.header and None not in find_axis_columns(table.header.names):
        return []
    return [sum(table.layout.numeric_mask), len(table.layout.numeric_mask)]


def fit_default_columns(
    source: str | os.PathLike | np.ndarray, columns: Columns, label_field: str = ""
) -> Columns | None:
    """Selects the column names for one source from those of a model's training files.

    Args:
        source: a file, or an array in memory.
        columns: the names of the training files' columns.
        label_field: their label column, if its name is not in `LABEL_FIELDS`.

    Returns:
        `columns`, without the label if `source` has one column fewer. No names if `source` has its
        own, or has only coordinates. None if it has another number of columns.

    Raises:
        InputError: if the file is unreadable.
    """
    names = [normalise_field_name(name) for name in columns]
    label_names = [normalise_field_name(label_field)] if label_field else LABEL_FIELDS
    label_index = next((names.index(name) for name in label_names if name in names), len(names))
    layouts = (columns, (*columns[:label_index], *columns[label_index + 1 :]))
    source = source if isinstance(source, np.ndarray) else Path(source)
    column_counts = _list_column_counts(source, [len(layout) for layout in layouts])
    for column_count, layout in itertools.product(column_counts, layouts):
        if len(layout) == column_count:
            return layout
    return None if column_counts and column_counts[0] > 3 else ()


def is_label_like(points: np.ndarray, values: np.ndarray) -> bool:
    """Tests whether a column can hold class labels, rather than a measurement such as intensity.

    Args:
        points: `[N, 3]`.
        values: `[N]`.

    Returns:
        Whether the values are integers, and either few or constant over regions of the cloud.
    """
    stride = 1 + len(points) // _SAMPLE_SIZE
    sample = np.column_stack([points[::stride], values[::stride]])
    sample = sample[np.isfinite(sample).all(axis=1)]
    values = sample[:, 3]
    if (values % 1).any():
        return False
    if len(np.unique(values)) <= _MAX_CERTAIN_LABEL_COUNT:
        return True
    neighbour_indices = spatial.KDTree(sample[:, :3]).query(sample[:, :3], 2)[1][:, 1]
    return bool(np.mean(values == values[neighbour_indices]) >= _MIN_LABEL_AGREEMENT)


def _score_colour_triple(values: np.ndarray) -> float:
    """Returns the lowest correlation of three columns `[N, 3]`, or -inf if they are no colour."""
    data_mask = (values > _MAX_NO_DATA_CODE) & (values < 2**32)
    values = values[data_mask.all(axis=1)].astype(np.float64)
    if not len(values) or values.min() < 0 or not np.ptp(values, axis=0).all():
        return -np.inf
    white = colours.detect_colour_range(values)[1]
    bright_values = np.quantile(values, 0.99, axis=0, method="higher")
    is_one_range = bright_values.max() <= min(2 * white, _MAX_CHANNEL_RATIO * bright_values.min())
    correlation = float(np.corrcoef(values.T).min())
    # Other fractional measurements could share a range, but would not be correlated.
    has_colour_values = white == 1 or not (values % 1).any() or correlation > 0.5
    return correlation if is_one_range and has_colour_values else -np.inf


def infer_feature_columns(cloud: Cloud, features: Sequence[str]) -> dict[str, str]:
    """Finds the colour and the intensity that a model takes among a cloud's unnamed columns.

    Colour is three adjacent columns in one colour range. Intensity is the only other column, or the
    first of two if the second holds integers, such as ring indices.

    Args:
        cloud: a cloud, or its first chunk.
        features: the model's features.

    Returns:
        The new name of each attribute that was recognised.
    """
    attributes = cloud.attributes
    names = [name for name in attributes if name.startswith(UNNAMED_PREFIX)]
    new_names: dict[str, str] = {}
    if "colour" in features and COLOUR[0] not in attributes and len(names) >= 3:
        stride = 1 + len(cloud.points) // _SAMPLE_SIZE
        values = np.column_stack([attributes[name][::stride] for name in names[:4]])
        scores = [_score_colour_triple(values[:, i : i + 3]) for i in range(values.shape[1] - 2)]
        if max(scores) > -np.inf:
            new_names = dict(zip(names[int(np.argmax(scores)) :], COLOUR, strict=False))
            names = [name for name in names if name not in new_names]
    if "intensity" in features and "intensity" not in attributes and 1 <= len(names) <= 2:
        first_values, *other_columns = (attributes[name] for name in names)
        has_fractions = any((values > np.floor(values)).any() for values in other_columns)
        if not has_fractions and not is_label_like(cloud.points, first_values):
            new_names[names[0]] = "intensity"
    return new_names
