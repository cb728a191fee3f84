"""Sketches: summaries of a few hundred bytes that identify a cloud in any file format.

Two clouds are near-duplicates if either test holds. Neither depends on the order of the points.

- They have nearly the same number of points and the same descriptor, which is invariant to
  translation, rotation and scale, and tolerates rounded coordinates.
- One is a subset of the other, as estimated from the smallest hashes of their coordinates
  (bottom-k MinHash). This finds downsampled and cropped copies.
"""

import base64
import collections
import itertools
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from datasets.formats.cloud import Columns
from datasets.scenes.reader import SceneReader
from ops import outliers, sampling
from ops.errors import InputError

_MAX_POINTS = 4_000_000  # Only the start of a larger file is read.
_BAND_COUNT = 10
_HEADER_SIZE = 7
_DESCRIPTOR_SIZE = 3 * _BAND_COUNT + 3
_OUTLIER_RATIO = 4  # Relative to the 90th percentile of the distances from the median.
# Independent samples of one surface differ by about 1 / sqrt(N), ten times the tolerance.
_TOLERANCE_RANGE = (5e-4, 3e-3)
_MESH_TOLERANCE = 1e-4
_MAX_STRAY_POINTS = 7  # The largest difference between the point counts of two copies.
_HASH_COUNT = 64
_CELLS_PER_UNIT = 1000
_MIN_SHARED_HASHES = 5
_MIN_CONTAINMENT = 0.95
_MAX_CLOUDS_PER_HASH = 32  # A point in more clouds, such as (0, 0, 0), identifies none.


class Sketch(NamedTuple):
    """The summary of one cloud or mesh.

    Attributes:
        point_count: the number of valid points, or of a mesh's distinct vertices.
        tolerance: the largest difference from the descriptor of a near-duplicate.
        radius: the root mean square distance from `centre`.
        range_ratio: the median distance from the origin, divided by its 99th percentile.
        centre: `[3]`, the mean without outliers.
        descriptor: float32 `[33]`.
        hashes: uint32 `[64 or fewer]`, ascending. Empty if they cannot identify the cloud.
    """

    point_count: int
    tolerance: float
    radius: float
    range_ratio: float
    centre: np.ndarray
    descriptor: np.ndarray
    hashes: np.ndarray

    def to_text(self) -> str:
        """Serialises the sketch.

        Returns:
            Base64 text.
        """
        header = np.array([*self[:4], *self.centre], "<f8")
        arrays = (header, self.descriptor.astype("<f4"), self.hashes.astype("<u4"))
        return base64.b64encode(b"".join(array.tobytes() for array in arrays)).decode()

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Deserialises a sketch.

        Args:
            text: the result of `to_text`.

        Returns:
            The sketch.
        """
        data = base64.b64decode(text)
        header = np.frombuffer(data, "<f8", _HEADER_SIZE)
        descriptor = np.frombuffer(data, "<f4", _DESCRIPTOR_SIZE, header.nbytes)
        hashes = np.frombuffer(data, "<u4", offset=header.nbytes + descriptor.nbytes)
        point_count, tolerance, radius, range_ratio = header[:4].tolist()
        return cls(int(point_count), tolerance, radius, range_ratio, header[4:], descriptor, hashes)


def _compute_squared_norms(points: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", points, points)


def _compute_band_means(values: np.ndarray) -> np.ndarray:
    """Returns the means of `_BAND_COUNT` equal ranges of the sorted values."""
    sums = np.r_[0, np.cumsum(np.sort(values), dtype=np.float64)]
    bounds = np.linspace(0, len(values), _BAND_COUNT + 1).astype(int)
    return np.diff(sums[bounds]) / np.maximum(np.diff(bounds), 1)


def _compute_descriptor(points: np.ndarray) -> np.ndarray:
    """Returns rotation invariants of `[N, 3]` points with mean 0 and mean squared norm 1."""
    squared_norms = _compute_squared_norms(points)
    covariance = points.T @ points / len(points)
    skewness = squared_norms @ points / len(points)
    invariants = (
        np.sqrt(squared_norms),
        np.sqrt(_compute_squared_norms(points @ covariance)),
        points @ (skewness / max(1, np.linalg.norm(skewness))),
    )
    return np.concatenate([*map(_compute_band_means, invariants), np.linalg.eigvalsh(covariance)])


def _select_hashes(points: np.ndarray) -> np.ndarray:
    """Returns the smallest hashes of the grid cells of `[N, 3]` points."""
    hashes = np.zeros(len(points), np.uint64)
    for coordinates in points.T:
        cells = np.rint(coordinates * _CELLS_PER_UNIT).astype(np.int64)
        hashes = (hashes ^ cells.view(np.uint64)) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(1)
        hashes ^= hashes >> np.uint64(31)
    candidate_count = min(len(hashes), 4 * _HASH_COUNT)
    candidates = np.partition(hashes.astype(np.uint32), candidate_count - 1)[:candidate_count]
    distinct_hashes = np.unique(candidates)
    # In a cloud that fills its cells, equal cells do not imply equal points.
    return distinct_hashes[: _HASH_COUNT if len(distinct_hashes) > 0.9 * candidate_count else 0]


@np.errstate(all="ignore")
def compute_sketch(points: np.ndarray, is_mesh: bool = False) -> Sketch | None:
    """Summarises a cloud.

    Args:
        points: `[N, 3]`. Rows that `outliers.mask_valid_points` rejects are ignored.
        is_mesh: whether the points are vertices, which some formats repeat for each face.

    Returns:
        The sketch, or None if the points have no extent.
    """
    points = np.asarray(points, np.float64)
    if not (valid_mask := outliers.mask_valid_points(points[None])[0]).all():
        points = points[valid_mask]
    if not len(points):
        return None
    if is_mesh:
        points = np.unique(points, axis=0)
    sample = points[sampling.make_even_indices(len(points), min(len(points), 10_000))]
    median = np.median(sample, axis=0)
    max_squared_norm = _OUTLIER_RATIO**2 * np.quantile(_compute_squared_norms(sample - median), 0.9)
    offsets = points - median
    offsets = offsets.compress(_compute_squared_norms(offsets) <= max_squared_norm, axis=0)
    mean_offset = np.ones(len(offsets)) @ offsets / len(offsets)
    offsets -= mean_offset
    radius = math.sqrt(_compute_squared_norms(offsets).mean())
    if not 0 < radius < math.inf:
        return None
    median_range, max_range = np.quantile(np.sqrt(_compute_squared_norms(sample)), [0.5, 0.99])
    tolerance = float(np.clip(0.1 / math.sqrt(len(points)), *_TOLERANCE_RANGE))
    return Sketch(
        len(points),
        _MESH_TOLERANCE if is_mesh else tolerance,
        radius,
        float(median_range / max_range),
        median + mean_offset,
        _compute_descriptor(offsets / radius).astype(np.float32),
        # Different CAD models share many vertices.
        np.empty(0, np.uint32) if is_mesh else _select_hashes(points),
    )


def encode_file_sketch(path: Path, columns: Columns = ()) -> str:
    """Summarises the first 4,000,000 points of a file.

    Args:
        path: a cloud or a mesh.
        columns: the default column names, as in `SceneReader`.

    Returns:
        The result of `Sketch.to_text`, or "" if the file is invalid or has no extent.
    """
    chunks, point_count, is_mesh = [], 0, False
    try:
        for cloud in SceneReader(columns=columns).read_clouds(path):
            chunks.append(cloud.points[: _MAX_POINTS - point_count])
            point_count, is_mesh = point_count + len(chunks[-1]), cloud.faces is not None
            if point_count == _MAX_POINTS:
                break
    except InputError:
        return ""  # Preparation reports the error.
    sketch = compute_sketch(np.concatenate(chunks), is_mesh)
    return sketch.to_text() if sketch else ""


def _iter_congruent_pairs[Key](sketches: Mapping[Key, Sketch]) -> Iterator[tuple[Key, Key]]:
    from scipy.spatial import KDTree

    if len(keys := list(sketches)) < 2:
        return
    point_counts = np.array([sketch.point_count for sketch in sketches.values()])
    descriptors = np.array([sketch.descriptor for sketch in sketches.values()])
    tolerances = np.array([sketch.tolerance for sketch in sketches.values()])
    radius = tolerances.max()
    tree = KDTree(np.c_[point_counts * radius / (_MAX_STRAY_POINTS + 0.5), descriptors])
    indices, other_indices = tree.query_pairs(radius, p=math.inf, output_type="ndarray").T
    pair_tolerances = np.maximum(tolerances[indices], tolerances[other_indices])
    match_mask = np.ones(len(indices), bool)
    for values in descriptors.T:  # A stationary sensor can give millions of pairs.
        match_mask &= np.abs(values[indices] - values[other_indices]) <= pair_tolerances
    for i, j in zip(indices[match_mask], other_indices[match_mask], strict=True):
        yield keys[i], keys[j]


def _iter_contained_pairs[Key](sketches: Mapping[Key, Sketch]) -> Iterator[tuple[Key, Key]]:
    keys_by_hash = collections.defaultdict(list)
    for key, sketch in sketches.items():
        for cell_hash in sketch.hashes.tolist():
            keys_by_hash[cell_hash].append(key)
    shared_counts = collections.Counter(
        pair
        for keys in keys_by_hash.values()
        if 1 < len(keys) <= _MAX_CLOUDS_PER_HASH
        for pair in itertools.combinations(keys, 2)
    )
    for pair, shared_count in shared_counts.items():
        if shared_count >= _MIN_SHARED_HASHES:
            # Up to the smaller maximum, both sketches list every cell of their clouds.
            max_hash = min(sketches[key].hashes[-1] for key in pair)
            sample_size = min(np.count_nonzero(sketches[key].hashes <= max_hash) for key in pair)
            if shared_count >= _MIN_CONTAINMENT * sample_size:
                yield pair


def find_duplicate_pairs[Key](sketches: Mapping[Key, Sketch]) -> set[tuple[Key, Key]]:
    """Finds near-duplicates, without comparing every pair of clouds.

    Args:
        sketches: the clouds to compare.

    Returns:
        The keys of each pair of near-duplicates, in the order of `sketches`.
    """
    return {*_iter_congruent_pairs(sketches), *_iter_contained_pairs(sketches)}
