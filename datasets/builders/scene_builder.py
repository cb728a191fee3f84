"""The base builder for datasets of labelled scenes."""

import collections
import functools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, override

import numpy as np

from datasets.builders import preparation
from datasets.scenes import blocks, clusters, dataset_conventions, splits, tiling
from datasets.scenes.georeference import Georeference
from datasets.scenes.reader import Chunk, SceneReader
from datasets.scenes.scene import Scene, open_labelled_scene
from datasets.scenes.splits import Source, SourcesBySplit
from datasets.transforms import classes, features, subsets
from datasets.transforms.subsets import Record
from ops import voxels
from ops.errors import InputError

_MAX_RECORD_POINTS = 200_000  # Each training example reads one whole record.
_MIN_SHARED_TILES = 10  # Per block, if the training scenes also supply other splits.
_TEST_VOXEL_DIVISOR = 3  # Test scenes keep finer voxels, so that each vote can downsample anew.
_MAX_INSPECTED_SCENES = 8  # For detecting the features, the unit and the up axis.
# Formats with a CRS or withheld points, and PTS, whose intensity release 0.4.0 took for labels.
_REINTERPRETED_SUFFIXES = (".las", ".laz", ".e57", ".pts")
_MIN_RELATIVE_VOXEL_SIZE = 2**-14  # The smallest candidate, as a fraction of the scene's extent.


class SceneBuilder(preparation.Builder, skip_registration=True):  # type: ignore[call-arg]
    """Stores voxel-downsampled scenes in tiles, with one point per voxel and label.

    A record is one tile. It has `rows`, float32 `[N, 3 + F]` coordinates and features, with colours
    in [0, 1]; `ids`, int32 `[N]` label ids; and `counts`, int32 `[N]`, the number of original
    points that each represents. A subclass implements `list_scenes`.

    Args:
        root: the directory of the scenes.
        cache: the directory for prepared data.
        reader: how to read the files. The feature "auto" selects the standard features that a
            sample of the training files all have. With a `reference`, that sample may also replace
            its default unit and up axis.
        voxel: the voxel size. 0 selects one that keeps about half of a training file's points.
        split_patterns: the scenes of the validation and test splits.
        label_field: the field with the labels, if its name is not a standard one.
        train_voxel_divisor: stores training scenes at this fraction of `voxel`, so that each
            example can be downsampled on another grid.

    Attributes:
        CLASSES: the dataset's classes as `ID:NAME`, or empty if the files determine them.
        DEFAULT_SPLITS: the patterns for a split that `split_patterns` leaves empty.
        reader: the argument, with "auto" and its `reference` resolved.
        voxel: the argument, with 0 resolved.

    Raises:
        InputError: if `root` does not hold the dataset, or a pattern matches no scene.
    """

    ORDERED = True
    REMOVES_OUTLIERS = True
    CLASSES: ClassVar[tuple[str, ...]] = ()
    DEFAULT_SPLITS: ClassVar[splits.SplitPatterns] = splits.SplitPatterns()

    def __init__(
        self,
        root: str | Path = "",
        cache: str | Path = "",
        reader: SceneReader = SceneReader(),  # noqa: B008
        voxel: float = 0.05,
        split_patterns: splits.SplitPatterns = splits.SplitPatterns(),  # noqa: B008
        label_field: str = "",
        train_voxel_divisor: int = 1,
    ) -> None:
        self.reader = reader._replace(label_field=label_field or reader.label_field)
        self.voxel = voxel
        self.split_patterns = split_patterns
        self.train_voxel_divisor = train_voxel_divisor
        super().__init__(root, cache)

    @property
    def derived_splits(self) -> list[str]:
        """The splits without scenes, which take tiles of the training scenes."""
        empty_splits = [split for split, sources in self.sources_by_split.items() if not sources]
        return empty_splits if self.sources_by_split.get("train") else []

    def list_scenes(self) -> list[Source]:
        """Lists the scenes under `root`.

        Returns:
            One source per scene. A split chosen by hash never separates the scenes of one group.
        """
        raise NotImplementedError

    def read_chunks(self, source: Source) -> Scene:
        """Reads one scene lazily.

        Args:
            source: an entry of `list_scenes`.

        Returns:
            The scene's points and label ids, in chunks.

        Raises:
            InputError: during iteration, if a file or its labels are invalid.
        """
        return open_labelled_scene(self.reader, source.files)

    @override
    def list_sources(self) -> SourcesBySplit:
        if not (scenes := self.list_scenes()):
            return {}
        patterns = self.split_patterns
        relations = self.find_relations(
            scenes if patterns.group_related and not patterns.all_test else []
        )
        sources_by_split = splits.split_sources(scenes, patterns, self.DEFAULT_SPLITS, relations)
        train_scenes = sources_by_split["train"]
        inspected_scenes = subsets.subsample_evenly(train_scenes or scenes, _MAX_INSPECTED_SCENES)
        if "auto" in self.reader.features:
            self.reader = self.reader._replace(features=self._detect_features(inspected_scenes))
        if self.reader.reference:
            sample = subsets.subsample_evenly(scenes, _MAX_INSPECTED_SCENES)
            open_scenes = functools.partial(self._open_scenes, sources=sample)
            self.reader = dataset_conventions.resolve_conventions(self.reader, open_scenes)
        cloud_paths = (source.files[0] for source in scenes)
        self.reader = dataset_conventions.adopt_stated_unit(self.reader, cloud_paths)
        self.voxel = self.voxel or _estimate_voxel_size(self.read_chunks(inspected_scenes[0]))
        self.settings = {
            **self._describe_reader(scenes, inspected_scenes),
            "voxel": self.voxel,
            "test_detail": _TEST_VOXEL_DIVISOR,
        }
        if self.train_voxel_divisor > 1:
            self.settings["train_detail"] = self.train_voxel_divisor
        return sources_by_split

    def _open_scenes(self, reader: SceneReader, sources: Iterable[Source]) -> list[Scene]:
        """Applies `read_chunks` with another reader than this builder's."""
        original_reader, self.reader = self.reader, reader
        try:
            return list(map(self.read_chunks, sources))
        finally:
            self.reader = original_reader

    def _detect_features(self, sources: Iterable[Source]) -> tuple[str, ...]:
        """Returns the standard features that the first chunk of every source has."""
        names = tuple(features.STANDARD_FEATURES)
        scenes = self._open_scenes(self.reader._replace(features=names, reference=None), sources)
        for scene in scenes:
            scene.inspect_chunks(max_point_count=1)
        return tuple(name for name in names if all(name in s.present_features for s in scenes))

    def _describe_reader(
        self, sources: Iterable[Source], inspected_sources: Iterable[Source]
    ) -> dict[str, Any]:
        """Returns the reader's part of the fingerprint, which is 0.4.0's if the records are too."""
        reader = self.reader
        settings = {
            "features": reader.features,
            "columns": reader.columns,
            "up_axis": (2 - reader.axis_shift) % 3,
            "unit": reader.unit,
            "label_field": reader.label_field,
        }
        if reader.min_range:
            settings["min_range"] = reader.min_range
        if (
            "colour" in reader.features
            or ("intensity" in reader.features and not self.CLASSES)  # It may be an unnamed column.
            or any(source.files[0].suffix.lower() in _REINTERPRETED_SUFFIXES for source in sources)
            or any(Georeference(source.files[0]).unit for source in inspected_sources)
        ):
            settings["model_unit"] = reader.model_unit
        return settings

    @override
    def list_expected_splits(self) -> list[str]:
        return [*super().list_expected_splits(), *self.derived_splits]

    @override
    def make_features(self) -> dict[str, Any]:
        column_count = 3 + len(features.list_feature_fields(self.reader.features))
        return {
            "rows": preparation.make_array_feature((None, column_count), "f4"),
            "ids": preparation.make_array_feature((None,), "i4"),
            "counts": preparation.make_array_feature((None,), "i4"),
        }

    def _iter_records(self, source: Source, split: str) -> Iterator[dict[str, np.ndarray]]:
        min_tile_count = _MIN_SHARED_TILES if split == "train" and self.derived_splits else 1
        voxel_divisor = {"train": self.train_voxel_divisor, "test": _TEST_VOXEL_DIVISOR}.get(
            split, 1
        )
        voxel_size = self.voxel / voxel_divisor
        open_blocks = functools.partial(
            blocks.Blocks,
            voxel_size=self.voxel,
            scratch_directory=self.data_path.parent,
            voxel_divisor=voxel_divisor,
        )
        with self.read_chunks(source).load_chunks(open_blocks) as scene:
            for points, label_ids, point_counts, *_, is_main in scene:
                # Records are drawn equally often, so a few stray returns must not form one.
                if split != "test" and not is_main and _is_noise(points, label_ids, self.voxel):
                    continue
                sample_indices, representative_indices = voxels.thin(points, voxel_size, label_ids)
                point_counts = np.bincount(representative_indices, point_counts).astype(np.int32)
                points, label_ids = points[sample_indices], label_ids[sample_indices]
                tile_count = -(-len(points) // (_MAX_RECORD_POINTS * voxel_divisor))
                for tile in tiling.partition_tiles(points, max(min_tile_count, tile_count)):
                    yield {
                        "rows": points[tile],
                        "ids": label_ids[tile],
                        "counts": point_counts[tile],
                    }

    @override
    def convert_sources(self, sources: Sequence[Source]) -> Iterator[tuple[Source, dict[str, Any]]]:
        split = next(name for name, members in self.sources_by_split.items() if members is sources)
        counts_by_label: collections.Counter[str] = collections.Counter()
        for source in sources:
            for record in self._iter_records(source, split):
                label_ids, label_indices = np.unique(record["ids"], return_inverse=True)
                point_counts = np.bincount(label_indices, record["counts"]).astype(np.int64)
                counts_by_label.update(
                    dict(zip(map(str, label_ids), point_counts.tolist(), strict=True))
                )
                if len(counts_by_label) > classes.MAX_CLASSES:
                    raise InputError(
                        f"{source.files[-1]} raises the number of distinct labels above the limit "
                        f"of {classes.MAX_CLASSES} classes. Set config.data.label_field to the "
                        "field with the class labels."
                    )
                yield source, record
        self.info.metadata[split] = dict(counts_by_label)

    def list_label_ids(self, split: str) -> list[int]:
        """Lists the label ids of a split. Call it after `load_splits`.

        Args:
            split: the split's name. One of `derived_splits` reports the training scenes' ids.

        Returns:
            The sorted ids, without `UNLABELLED`.
        """
        stored_split = "train" if split in self.derived_splits else split
        counts_by_label = self.info.metadata.get(stored_split, ())
        return sorted(set(map(int, counts_by_label)) - {classes.UNLABELLED})

    @override
    def load_splits(self) -> dict[str, Sequence[Record]]:
        """Prepares the scenes if needed, and opens their tiles.

        Returns:
            The records of each split. Each of `derived_splits` takes every tenth training record.

        Raises:
            InputError: if a file or its labels are invalid, or the disk is full.
        """
        records_by_split = super().load_splits()
        if self.derived_splits:
            print(
                f"Too few scenes for {' and '.join(self.derived_splits)}: "
                "holding out tiles of the training scenes."
            )
            train_records = records_by_split["train"]
            all_indices = np.arange(len(train_records))
            indices_by_split = {
                split: all_indices[2 + 5 * split_index :: _MIN_SHARED_TILES]
                for split_index, split in enumerate(self.derived_splits)
            }
            held_out_indices = np.concatenate(list(indices_by_split.values()))
            indices_by_split["train"] = np.setdiff1d(all_indices, held_out_indices)
            records_by_split |= {
                split: subsets.RecordSubset(train_records, indices)
                for split, indices in indices_by_split.items()
            }
        return records_by_split


def _is_noise(points: np.ndarray, label_ids: np.ndarray, voxel_size: float) -> bool:
    return label_ids.max() == classes.UNLABELLED or clusters.is_scattered(points, voxel_size)


def _estimate_voxel_size(chunks: Iterable[Chunk]) -> float:
    """Returns the largest one-digit size that keeps half of the first chunk's distinct points."""
    chunk_points = (clusters.select_main_cluster(chunk.points[:, :3]) for chunk in chunks)
    points = next((points for points in chunk_points if len(points)), np.empty((0, 3)))
    if not len(points) or not (extent := np.ptp(np.quantile(points, [0.01, 0.99], 0), 0).max()):
        return 1.0
    candidates = extent * np.geomspace(_MIN_RELATIVE_VOXEL_SIZE, 0.02, 32)
    sizes = sorted({float(f"{size:.1g}") for size in candidates})
    voxel_counts = [len(voxels.thin(points, size)[0]) for size in sizes]
    return max(
        size
        for size, voxel_count in zip(sizes, voxel_counts, strict=True)
        if 2 * voxel_count >= voxel_counts[0]
    )
