"""Out-of-core partitioning of a scene of any size into blocks that fit in memory.

A large scene is voxel-downsampled one batch at a time into temporary files, whose points are then
distributed to the leaves of a k-d tree over x and y. The tree is built from a hash-selected sample
of the voxels, so it does not depend on the order of the points. Each leaf is then split into its
clusters, so that distant points change neither the origin nor the tiles of the others.
"""

import itertools
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from scipy import spatial

from datasets.scenes import clusters
from datasets.scenes.reader import Chunk
from ops import outliers, voxels
from ops.errors import translate_disk_full

BATCH_POINTS = 2_000_000  # The maximum in memory at once. Only a larger scene uses the disk.
BLOCK_VOXELS = 500_000  # The approximate maximum per block.
_SAMPLES_PER_BLOCK = 2_000  # The maximum number of sampled voxels per leaf of the k-d tree.
_MAX_COORDINATE_SUM = 1e12  # A larger |x| + |y| + |z|, like NaN, marks a missing return.
_MAX_ORIGIN_GAP = 4  # In voxels. A `0 0 0` row with no point this near is a missing return.
_MAX_ORIGIN_GAP_RATIO = 2  # Extends that gap in a sparse cloud, relative to its point spacing.


class Block(NamedTuple):
    """One cluster of one spatial block of a scene, including its margin.

    Attributes:
        points: float32 `[K, 3 + F]`, with coordinates relative to `origin`.
        label_ids: `[K]`, the label ids.
        point_counts: `[K]`, the number of input points that each point represents.
        indices: `[K]`, each point's index among the scene's representatives, as in
            `Blocks.iter_representative_indices`. -1 in the margin.
        origin: `[3]`, a position near the block's centre, at which its voxel grid starts.
        is_main: whether it is the main cluster of its spatial block.
    """

    points: np.ndarray
    label_ids: np.ndarray
    point_counts: np.ndarray
    indices: np.ndarray
    origin: np.ndarray
    is_main: bool


def _concatenate_chunks(chunks: list[Chunk]) -> Chunk:
    return Chunk(*map(np.concatenate, zip(*chunks, strict=True)))


def _iter_batches(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """Splits and merges chunks into batches of at most `BATCH_POINTS` points."""
    pending: list[Chunk] = []
    for points, label_ids in chunks:
        for start_index in range(0, len(points), BATCH_POINTS):
            span = slice(start_index, start_index + BATCH_POINTS)
            chunk = Chunk(points[span], label_ids[span])
            if sum(len(member.points) for member in (*pending, chunk)) > BATCH_POINTS:
                yield _concatenate_chunks(pending)
                pending = []
            pending.append(chunk)
    yield pending[0] if len(pending) == 1 else _concatenate_chunks(pending)


def _is_origin_isolated(points: np.ndarray, magnitudes: np.ndarray, max_gap: float) -> bool:
    """Tests nonzero `points [N, 3]`, whose L1 norms are `magnitudes [N]`, for a gap at 0."""
    neighbour_count = outliers.MIN_CLUSTER_POINTS
    if len(points) < neighbour_count or (gap := magnitudes.min()) <= max_gap:
        return False
    neighbours = points[np.argpartition(magnitudes, neighbour_count - 1)[:neighbour_count]]
    spacing = np.median(spatial.KDTree(neighbours).query(neighbours, 2, p=1)[0][:, 1])
    return bool(gap > _MAX_ORIGIN_GAP_RATIO * spacing)


def _mask_valid_points(points: np.ndarray, max_origin_gap: float) -> np.ndarray:
    """Marks the points that are not missing returns."""
    with np.errstate(over="ignore"):
        magnitudes = np.abs(points[:, 0]) + np.abs(points[:, 1]) + np.abs(points[:, 2])
    valid_mask = magnitudes < _MAX_COORDINATE_SUM
    if magnitudes.all():
        return valid_mask
    nonzero_mask = valid_mask & (magnitudes > 0)
    if _is_origin_isolated(points[nonzero_mask, :3], magnitudes[nonzero_mask], max_origin_gap):
        return nonzero_mask
    return valid_mask & outliers.mask_valid_points(points[None, :, :3])[0]


def _select_points(chunk: Chunk, mask: np.ndarray) -> Chunk:
    return chunk if mask.all() else Chunk(chunk.points[mask], chunk.label_ids[mask])


def _compute_median(points: np.ndarray) -> np.ndarray:
    """Returns the per-axis median, which is translation-equivariant and robust to outliers."""
    middle_index = len(points) // 2
    return np.array(
        [np.partition(points[:, axis], middle_index)[middle_index] for axis in range(3)]
    )


def _subtract_origin(points: np.ndarray, origin: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):  # A feature beyond float32's range becomes infinite: no data.
        return (points - np.pad(origin, (0, points.shape[1] - 3))).astype(np.float32)


class _TreeNode(NamedTuple):
    """An inner node of the k-d tree. A leaf is None."""

    axis: int
    threshold: float
    margin_width: float
    lower: _TreeNode | None
    upper: _TreeNode | None


def _build_tree(sample: np.ndarray, margin: float) -> _TreeNode | None:
    """Splits voxel positions `[M, 2]` recursively at the median of the longer axis."""
    if len(sample) <= _SAMPLES_PER_BLOCK:
        return None
    axis = int(np.ptp(sample, axis=0).argmax())
    sample = sample[np.argsort(sample[:, axis], kind="stable")]
    middle_index = len(sample) // 2
    margin_count = int(margin * _SAMPLES_PER_BLOCK)
    low, threshold, high = sample[
        [middle_index - margin_count, middle_index, middle_index + margin_count], axis
    ]
    # A margin defined by a voxel count adds the same fraction of work at any scene density.
    margin_width = (high - low) / 2 * np.sqrt(len(sample) / _SAMPLES_PER_BLOCK)
    lower = _build_tree(sample[:middle_index], margin)
    upper = _build_tree(sample[middle_index:], margin)
    return _TreeNode(axis, threshold, margin_width, lower, upper)


def _partition_records(
    records: np.ndarray, node: _TreeNode | None, name: str
) -> Iterator[tuple[str, np.ndarray]]:
    """Yields each leaf's file name and records. The copies in a margin get the index -1."""
    if node is None or not len(records):
        yield name, records
        return
    offsets = records["point"][:, node.axis] - node.threshold
    children = (("0", node.lower, offsets < 0), ("1", node.upper, offsets >= 0))
    for digit, child, interior_mask in children:
        keep_mask = interior_mask | (np.abs(offsets) < node.margin_width)
        child_records = records[keep_mask]
        child_records["index"][~interior_mask[keep_mask]] = -1
        yield from _partition_records(child_records, child, name + digit)


class Blocks:
    """A context manager that reads a whole scene on entry, and then iterates over its `Block`s.

    A scene of at most `BATCH_POINTS` points has one block per cluster, in which each point
    represents itself. A larger scene can be iterated only once. Points without valid coordinates
    are dropped, and those that `clusters.find_clusters` leaves out are in no block.

    Args:
        chunks: the scene's points and label ids.
        voxel_size: the model's voxel size, which sets the distances between clusters.
        margin: the approximate overlap of a block with each neighbour, as a fraction of its size.
        scratch_directory: the parent of the temporary directory. The default is the system's.
        is_object: whether the points are one object of any scale. Up to `BATCH_POINTS` points, that
            is one block, centred on its inliers.
        voxel_divisor: a large scene keeps one representative per label id, batch, and voxel of
            the size `voxel_size / voxel_divisor`.

    Attributes:
        size: the number of representatives. Each is in the interior of at most one block.

    Raises:
        InputError: on entry, if the disk is full.
    """

    def __init__(
        self,
        chunks: Iterable[Chunk],
        voxel_size: float,
        margin: float = 0,
        scratch_directory: Path | None = None,
        is_object: bool = False,
        voxel_divisor: int = 1,
    ) -> None:
        self._is_object = is_object
        self._chunks = chunks
        self._model_voxel_size = voxel_size
        self._voxel_size = voxel_size / voxel_divisor
        self._max_origin_gap = _MAX_ORIGIN_GAP * voxel_size
        self._margin = margin
        self._scratch_directory = scratch_directory
        self._temporary: tempfile.TemporaryDirectory | None = None
        self.size = 0

    def __enter__(self) -> Self:
        batches = _iter_batches(self._chunks)
        lookahead = [next(batches), *itertools.islice(batches, 1)]
        if len(lookahead) == 1:
            points = lookahead[0].points
            origin_gap = np.inf if self._is_object else self._max_origin_gap
            self._valid_mask = _mask_valid_points(points, origin_gap)
            self._single_batch = _select_points(lookahead[0], self._valid_mask)
            self.size = len(self._single_batch.points)
            return self
        self._temporary = tempfile.TemporaryDirectory(
            prefix=".blocks-", dir=self._scratch_directory
        )
        self._directory = Path(self._temporary.name)
        # Popping releases each of the two batches once it is written.
        all_batches = itertools.chain((lookahead.pop(0) for _ in range(2)), batches)
        try:
            with translate_disk_full(self._directory.parent):
                self._write_blocks(self._spool_batches(all_batches))
        except BaseException:
            self._temporary.cleanup()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        if self._temporary:
            self._temporary.cleanup()

    def _append_array(self, name: str, array: np.ndarray) -> None:
        with (self._directory / name).open("ab") as file:
            file.write(array.data)  # `tofile` ignores a full disk when it flushes the last bytes.

    def _spool_batches(self, batches: Iterable[Chunk]) -> np.ndarray:
        """Writes the downsampled batches, and returns x and y of a sample of the voxels."""
        sampled_cells = []
        for batch_index, batch in enumerate(batches):
            valid_mask = _mask_valid_points(batch.points, self._max_origin_gap)
            points, label_ids = _select_points(batch, valid_mask)
            sample_indices, representatives = voxels.thin(points, self._voxel_size, label_ids)
            fields = [("point", "f8", points.shape[1:]), ("label_id", "i4"), ("point_count", "i4")]
            self._record_dtype = np.dtype([*fields, ("index", "i8")])
            scene_indices = self.size + np.arange(len(sample_indices))
            point_counts = np.bincount(representatives)
            records = np.rec.fromarrays(
                [points[sample_indices], label_ids[sample_indices], point_counts, scene_indices],
                self._record_dtype,
            )
            self._append_array(f"downsampled-{batch_index}", records)
            representative_indices = np.full(len(valid_mask), -1)
            representative_indices[valid_mask] = scene_indices[representatives]
            self._append_array(f"representatives-{batch_index:09d}", representative_indices)
            self.size += len(sample_indices)
            coordinates = records["point"][:, :3]
            cells = np.floor(coordinates / self._voxel_size + voxels.SHIFT).astype(np.int64)
            hashes = (cells @ [73_856_093, 19_349_663, 83_492_791]) * 0x2545F4914F6CDD1D >> 40
            sampled_cells.append(cells[hashes % -(-BLOCK_VOXELS // _SAMPLES_PER_BLOCK) == 0])
        unique_cells = np.unique(np.concatenate(sampled_cells), axis=0)
        if len(unique_cells) > _SAMPLES_PER_BLOCK:  # Isolated points must not move the splits.
            sample_spacing = np.sqrt(BLOCK_VOXELS / _SAMPLES_PER_BLOCK)
            cluster_indices = clusters.find_clusters(unique_cells, sample_spacing)
            unique_cells = unique_cells[np.sort(np.concatenate(cluster_indices))]
        return (unique_cells[:, :2] - voxels.SHIFT) * self._voxel_size

    def _write_blocks(self, sample: np.ndarray) -> None:
        """Moves the spooled records into one file per leaf of the k-d tree."""
        tree = _build_tree(sample, self._margin)
        for path in sorted(self._directory.glob("downsampled-*")):
            for name, records in _partition_records(
                np.fromfile(path, self._record_dtype), tree, "block-"
            ):
                if len(records):
                    self._append_array(name, records)
            path.unlink()

    def _iter_single_batch(self) -> Iterator[Block]:
        all_points, label_ids = self._single_batch
        if self._is_object:
            cluster_indices = [np.arange(self.size)]
        else:
            cluster_indices = clusters.find_clusters(all_points, self._model_voxel_size)
        for rank, indices in enumerate(cluster_indices):
            points = all_points if len(indices) == self.size else all_points[indices]
            inliers = points[outliers.find_shape_inliers(points)] if self._is_object else points
            origin = _compute_median(inliers)
            points = _subtract_origin(points, origin)
            point_counts = np.ones(len(indices), np.int32)
            yield Block(points, label_ids[indices], point_counts, indices, origin, rank == 0)

    def _iter_leaf(self, leaf_records: np.ndarray) -> Iterator[Block]:
        cluster_indices = clusters.find_clusters(leaf_records["point"], self._model_voxel_size)
        for rank, indices in enumerate(cluster_indices):
            records = leaf_records if len(indices) == len(leaf_records) else leaf_records[indices]
            sample_indices, _ = voxels.thin(records["point"], self._voxel_size)
            median = _compute_median(records["point"][sample_indices])
            origin = np.round(median / self._voxel_size) * self._voxel_size
            points = _subtract_origin(records["point"], origin)
            label_ids, point_counts = records["label_id"], records["point_count"]
            yield Block(points, label_ids, point_counts, records["index"], origin, rank == 0)

    def __iter__(self) -> Iterator[Block]:
        if not self._temporary and self.size:
            yield from self._iter_single_batch()
        for path in sorted(self._directory.glob("block-*")) if self._temporary else ():
            records = np.fromfile(path, self._record_dtype)
            path.unlink()
            yield from self._iter_leaf(records)

    def iter_representative_indices(self) -> Iterator[np.ndarray]:
        """Maps the input points to their representatives, in input order.

        Yields:
            Per batch of input points, int64 `[N]`: the index of each point's representative, in
            `[0, size)`, or -1 if its coordinates are invalid.
        """
        if not self._temporary:
            yield np.where(self._valid_mask, np.cumsum(self._valid_mask) - 1, -1)
        for path in sorted(self._directory.glob("representatives-*")) if self._temporary else ():
            yield np.fromfile(path, np.int64)
