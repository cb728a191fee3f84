"""Headerless float32 records: the .bin files of KITTI and nuScenes."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from datasets.formats.cloud import Cloud, Columns
from datasets.formats.columns import COLUMNS_REMEDY, build_clouds
from ops.errors import InputError

_KITTI_COLUMNS = ("x", "y", "z", "intensity")
_NUSCENES_COLUMNS = (*_KITTI_COLUMNS, "ring")
_MAX_RING_COUNT = 256
_STRIDES = range(3, 17)
_SAMPLE_RUN_COUNT = 8
_SAMPLE_RUN_LENGTH = 1024
# With alternating beams, as in a Velodyne's firing order, twice the true stride scores higher.
# Half the true stride of 8 distinct columns scores at most log(4) / log(8) = 0.67.
_MIN_RELATIVE_SCORE = 0.68


def _get_default_stride(path: Path) -> int:
    return len(_NUSCENES_COLUMNS if path.name.lower().endswith(".pcd.bin") else _KITTI_COLUMNS)


def _score_strides(values: np.ndarray) -> dict[int, float]:
    """Scores how well an index modulo each stride predicts the value at that index.

    With the right stride each column has its own distribution, and with a wrong one each is a
    mixture of all. The score is the G statistic minus a penalty per degree of freedom, so it is
    negative without evidence.
    """
    starts = np.linspace(0, max(len(values) - _SAMPLE_RUN_LENGTH, 0), _SAMPLE_RUN_COUNT, dtype=int)
    indices = np.unique(starts[:, None] + np.arange(min(len(values), _SAMPLE_RUN_LENGTH)))
    indices = indices[np.isfinite(values[indices])]
    sample = values[indices]
    if not len(sample):
        return dict.fromkeys(_STRIDES, 0.0)
    bin_count = int(np.clip(len(sample) // 32, 3, 12))
    edges = np.sort(sample)[np.arange(1, bin_count) * len(sample) // bin_count]
    is_integer = sample == np.floor(sample)
    categories = 2 * np.searchsorted(edges, sample) + is_integer
    categories = np.unique(categories, return_inverse=True)[1]
    category_count = int(categories.max()) + 1
    scores = {}
    for stride in _STRIDES:
        cells = indices % stride * category_count + categories
        counts = np.bincount(cells, minlength=stride * category_count).reshape(stride, -1)
        expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / len(sample)
        mask = counts > 0
        statistic = 2 * float(np.sum(counts[mask] * np.log(counts[mask] / expected[mask])))
        scores[stride] = statistic - 2 * (stride - 1) * (category_count - 1) - 10
    return scores


def _list_plausible_strides(values: np.ndarray) -> list[int]:
    """Returns the strides that score about as well as the best, or all without evidence."""
    scores = _score_strides(values)
    threshold = _MIN_RELATIVE_SCORE * max(scores.values())
    return [stride for stride in _STRIDES if threshold <= 0 or scores[stride] >= threshold]


def infer_stride(path: Path, candidates: Sequence[int]) -> int:
    """Infers the number of values per point.

    Args:
        path: the file.
        candidates: the expected numbers, the likeliest first.

    Returns:
        The first of `candidates` that fits the file's size and values, or else the best fit.
    """
    values = np.fromfile(path, "<f4")
    plausible_strides = _list_plausible_strides(values)
    fitting_strides = (
        stride
        for stride in (*candidates, *plausible_strides)
        if not len(values) % stride and (stride in plausible_strides or stride not in _STRIDES)
    )
    return next(fitting_strides, candidates[0])


def _infer_columns(path: Path, values: np.ndarray) -> Columns:
    plausible_strides = _list_plausible_strides(values)
    stride = _get_default_stride(path)
    rings = values[4::5]
    has_rings = not len(values) % 5 and np.isin(rings, np.arange(_MAX_RING_COUNT)).all()
    if len(plausible_strides) == len(_STRIDES):
        stride = 5 if has_rings and rings.any() else stride
    elif stride not in plausible_strides:
        stride = plausible_strides[0]
    if stride > len(_NUSCENES_COLUMNS):
        raise InputError(
            f"{path} appears to have {stride} float32 values per point. {COLUMNS_REMEDY}"
        )
    return (_NUSCENES_COLUMNS if has_rings else (*_KITTI_COLUMNS, ""))[:stride]


def read_chunks(path: Path, columns: Columns) -> Iterator[Cloud]:
    """Reads a whole file.

    Args:
        path: the file.
        columns: the names of each point's values. If empty, their number is inferred from the
            values: x, y and z, then intensity, then the ring index.

    Yields:
        One cloud of float32 points.

    Raises:
        ValueError: the file does not hold float32 values, or not whole records of known columns.
    """
    values = np.fromfile(path, "<f4")
    size = path.stat().st_size
    magnitudes = np.abs(values[:4096])
    # Other bytes, read as floats, are often far too small to be a measurement.
    has_tiny_values = np.sum((magnitudes > 0) & (magnitudes < 1e-25)) > 0.02 * len(magnitudes)
    is_text = size > 64 and values[:4096].tobytes().isascii() and magnitudes.all()
    if has_tiny_values or is_text:
        raise ValueError("it does not hold float32 values")
    columns = columns or _infer_columns(path, values)
    if size % (4 * len(columns)):
        raise InputError(
            f"{path} has {size} bytes, which are not whole points of {len(columns)} float32 "
            f"values. If it is truncated, copy it again. Or: {COLUMNS_REMEDY}"
        )
    return build_clouds(path, [values.reshape(-1, len(columns))], columns)


def write_points(path: Path, points: np.ndarray) -> None:
    """Writes KITTI records, or nuScenes records for .pcd.bin, with zeros after the coordinates.

    Args:
        path: the file.
        points: `[N, 3]`.
    """
    records = np.pad(points, [(0, 0), (0, _get_default_stride(path) - 3)])
    path.write_bytes(records.astype("<f4").tobytes())
