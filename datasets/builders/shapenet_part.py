"""ShapeNetPart (Yi et al. 2016)."""

import itertools
import json
from typing import Any, override

import numpy as np

from datasets import discovery
from datasets.builders import preparation, shape_builder
from datasets.formats.text_tables import Table
from datasets.scenes import splits
from datasets.scenes.splits import Source, SourcesBySplit
from datasets.transforms import classes, shapes
from ops import outliers, sampling
from ops.errors import InputError

# Maps a synset to its category's name and part count. Part ids run from 0 to 49 in this order.
_CATEGORIES = {
    "02691156": ("airplane", 4),
    "02773838": ("bag", 2),
    "02954340": ("cap", 2),
    "02958343": ("car", 4),
    "03001627": ("chair", 4),
    "03261776": ("earphone", 3),
    "03467517": ("guitar", 3),
    "03624134": ("knife", 2),
    "03636649": ("lamp", 4),
    "03642806": ("laptop", 2),
    "03790512": ("motorbike", 6),
    "03797390": ("mug", 2),
    "03948459": ("pistol", 3),
    "04099429": ("rocket", 3),
    "04225987": ("skateboard", 3),
    "04379243": ("table", 3),
}
_PART_ID_STOPS = itertools.accumulate(part_count for _, part_count in _CATEGORIES.values())
_PART_IDS = {
    name: range(stop - part_count, stop)
    for (name, part_count), stop in zip(_CATEGORIES.values(), _PART_ID_STOPS, strict=True)
}


class ShapeNetPart(shape_builder.ShapeBuilder):
    """Shapes of 16 categories with per-point part labels, from either official release.

    Takes the arguments of `ShapeBuilder`. A record also has `parts`, uint8 `[N]`, with ids from 0
    to 49. N is `max(2 * point_count, 4096)`, or all the points of a smaller cloud.
    """

    LAYOUT = (
        "train_test_split/shuffled_{train,val,test}_file_list.json and "
        "<synset>/points/<id>.pts or <synset>/<id>.txt"
    )
    DOWNLOAD = (
        "shapenetcore_partanno_segmentation_benchmark_v0.zip (or its _normal release) "
        "from shapenet.org"
    )
    CLASSES = classes.format_numbered_classes(
        f"{name}/{index + 1}"
        for name, part_count in _CATEGORIES.values()
        for index in range(part_count)
    )

    @override
    def create_listing(self) -> discovery.FileListing:
        return discovery.FileListing(self.root, {*discovery.INPUT_SUFFIXES, ".json"})

    @override
    def list_sources(self) -> SourcesBySplit:
        sources_by_split = {}
        for split, short_name in zip(splits.SPLITS, ("train", "val", "test"), strict=True):
            path = self.root / "train_test_split" / f"shuffled_{short_name}_file_list.json"
            if not path.exists():
                continue
            self.listing.mark_used([path])
            try:
                entries = dict.fromkeys(
                    tuple(entry.split("/")[-2:]) for entry in json.loads(path.read_bytes())
                )
                sources_by_split[split] = [
                    self._make_source(synset, shape_id) for synset, shape_id in entries
                ]
            except (ValueError, KeyError, AttributeError, TypeError) as error:
                cause = (
                    error
                    if isinstance(error, InputError)
                    else "expected a JSON list of shape_data/<synset>/<id>."
                )
                raise InputError(f"{path}: {cause} Unpack the download again.") from error
        return sources_by_split

    def _make_source(self, synset: str, shape_id: str) -> Source:
        directory = self.root / synset
        combined_path = directory / f"{shape_id}.txt"
        separate_paths = (
            directory / "points" / f"{shape_id}.pts",
            directory / "points_label" / f"{shape_id}.seg",
        )
        paths = (combined_path,) if combined_path.exists() else separate_paths
        for path in paths:
            if not path.exists():
                raise InputError(f"{synset}/{shape_id} is listed, but {path} is missing.")
        return Source(f"{synset}/{shape_id}", paths, _CATEGORIES[synset][0])

    @override
    def make_features(self) -> dict[str, Any]:
        return {
            **super().make_features(),
            "parts": preparation.make_array_feature((None,), np.uint8),
        }

    @override
    def convert_source(self, source: Source) -> dict[str, Any]:
        valid_ids = _PART_IDS[source.group]
        if len(source.files) == 1:
            values = Table(source.files[0]).values
            points, part_ids = values[:, :3], values[:, -1]
        else:
            points = self.read_cloud(source).points
            part_ids = (
                Table(source.files[1], min_column_count=1).values[:, -1] - 1 + valid_ids.start
            )
        if (
            len(part_ids) != len(points)
            or not np.isin(part_ids, valid_ids).all()
            or not np.isfinite(points).all()
        ):
            raise InputError(
                f"{source.files[-1]}: expected {len(points)} finite points, each labelled with one "
                f"of the {len(valid_ids)} parts of the category {source.group}. "
                "Unpack the download again."
            )
        inlier_mask = outliers.find_shape_inliers(points)
        points, part_ids = points[inlier_mask], part_ids[inlier_mask]
        sample_indices = sampling.farthest_points(
            points, min(len(points), max(self.stored_point_count, 4096))
        )
        return {
            "points": shapes.normalise_shape(points[sample_indices]),
            "label": source.group,
            "parts": part_ids[sample_indices].astype(np.uint8),
        }
