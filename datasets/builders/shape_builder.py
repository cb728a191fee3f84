"""The base builder for datasets of single objects."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, override

import numpy as np
import tensorflow_datasets as tfds

from datasets import reading
from datasets.builders import preparation
from datasets.scenes.reader import SceneReader
from datasets.scenes.splits import Source
from datasets.transforms import shapes
from datasets.transforms.subsets import Record
from ops.errors import InputError


class _RotatedRecords(Sequence[Record]):
    """A view of records in which the axes of `points` are shifted cyclically."""

    def __init__(self, records: Sequence[Record], axis_shift: int) -> None:
        self.records, self.axis_shift = records, axis_shift

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, index: int) -> Record:  # type: ignore[override]
        record = self.records[range(len(self))[index]]  # TFDS raises no IndexError.
        return {**record, "points": np.roll(record["points"], self.axis_shift, axis=1)}


class ShapeBuilder(preparation.Builder, skip_registration=True):  # type: ignore[call-arg]
    """Stores each shape normalised to the unit ball, with its class.

    A record has `points`, float32 `[N, 3]`, and `label`, the index of its source's group.

    Args:
        root: the directory of the unpacked download.
        cache: the directory for prepared data.
        point_count: the number of points per example. N is twice that, or all the points of a
            smaller cloud.
        all_test: if `root` has no test split, use all its shapes for testing.
        reader: gives the column names, and the up axes of the files and of the loaded records.
        **settings: further values that affect the prepared records.

    Raises:
        InputError: if `root` does not hold the dataset.
    """

    REMOVES_OUTLIERS = True

    def __init__(
        self,
        root: str | Path = "",
        cache: str | Path = "",
        point_count: int = 2048,
        all_test: bool = False,
        reader: SceneReader = SceneReader(),  # noqa: B008
        **settings: Any,
    ) -> None:
        self.reader = reader
        if reader.columns:
            settings["columns"] = reader.columns
        self.stored_point_count = 2 * point_count
        self.all_test = all_test
        super().__init__(root, cache, points=point_count, **settings)

    @override
    def make_features(self) -> dict[str, Any]:
        class_names = sorted(
            {source.group for sources in self.sources_by_split.values() for source in sources}
        )
        return {
            "points": preparation.make_array_feature((None, 3), np.float32),
            "label": tfds.features.ClassLabel(names=class_names),
        }

    def read_cloud(self, source: Source) -> reading.Cloud:
        """Reads one shape.

        Args:
            source: an entry of `sources_by_split`.

        Returns:
            The cloud or mesh in the source's first file.

        Raises:
            InputError: if the file is invalid.
        """
        return reading.concatenate_clouds(self.reader.read_clouds(source.files[0]))

    @override
    def convert_source(self, source: Source) -> dict[str, Any]:
        cloud = self.read_cloud(source)
        try:
            points = shapes.sample_shape(
                cloud, self.stored_point_count, preparation.make_seeded_rng(source.name)
            )
        except InputError as error:
            raise InputError(f"{source.files[0]}: {error} Fix or remove the file.") from error
        return {"points": shapes.normalise_shape(points), "label": source.group}

    @override
    def load_splits(self) -> dict[str, Sequence[Record]]:
        records_by_split = super().load_splits()
        if not (axis_shift := self.reader.axis_shift):
            return records_by_split
        return {
            split: _RotatedRecords(records, axis_shift)
            for split, records in records_by_split.items()
        }
