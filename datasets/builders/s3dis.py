"""S3DIS (Armeni et al. 2016): rooms, with one text file for each object."""

import re
from pathlib import Path
from typing import override

import numpy as np

from datasets import reading
from datasets.builders import scene_builder
from datasets.formats import columns
from datasets.formats.text_tables import Table
from datasets.scenes import splits
from datasets.scenes.georeference import Georeference
from datasets.scenes.label_columns import LabelledClouds
from datasets.scenes.scene import Scene
from datasets.scenes.splits import Source
from datasets.transforms import classes
from ops.errors import InputError

_CLASS_NAMES = (
    *("ceiling", "floor", "wall", "beam", "column", "window", "door"),
    *("table", "chair", "sofa", "bookcase", "board", "clutter"),
)
_LABEL_IDS = {name: index for index, name in enumerate(_CLASS_NAMES)}
_LABEL_IDS["stairs"] = _LABEL_IDS["clutter"]
_OBJECT_FILE_PATTERN = re.compile(r"([a-z]+)_\d+\.txt")  # Excludes copies, as "wall_3 (1).txt".
_COLUMNS = ("x", "y", "z", "r", "g", "b")


def _repair_line(line: str) -> str:
    """The release has one control byte instead of a space, and another inside a number."""
    with_spaces = re.sub(r"[\x00-\x08\x0e-\x1f]", " ", line)
    if len(with_spaces.split()) <= len(_COLUMNS):
        return with_spaces
    return re.sub(r"[\x00-\x1f]", "", line)


class S3DIS(scene_builder.SceneBuilder):
    """Indoor rooms with colour, in 13 classes. Takes the arguments of `SceneBuilder`.

    Area 5 is the default test split.
    """

    LAYOUT = "Area_<N>/<room>/Annotations/<class>_<i>.txt"
    DOWNLOAD = "Stanford3dDataset_v1.2 from the S3DIS page (for other files use configs/scenes.py)"
    CLASSES = classes.format_numbered_classes(_CLASS_NAMES)
    DEFAULT_SPLITS = splits.SplitPatterns(test=("Area_5",))

    @override
    def list_scenes(self) -> list[Source]:
        paths_by_room: dict[Path, list[Path]] = {}
        cloud_paths = self.listing.list_clouds()
        for path in cloud_paths:
            if path.parent.name == "Annotations" and _OBJECT_FILE_PATTERN.fullmatch(
                path.name.lower()
            ):
                paths_by_room.setdefault(path.parents[1], []).append(path)
        room_paths = [path for path in cloud_paths if path.stem == path.absolute().parent.name]
        unlabelled_paths = (path for path in room_paths if path.parent not in paths_by_room)
        self.listing.skip_files(unlabelled_paths, "scans without labels")
        self.listing.skip_files(room_paths, "unlabelled copies of annotated rooms")
        return [
            Source("/".join(directory.absolute().parts[-2:]), tuple(paths))
            for directory, paths in paths_by_room.items()
        ]

    @override
    def get_path_labels(self, source: Source) -> str:
        return " ".join(path.name.lower().partition("_")[0] for path in source.files)

    @override
    def read_chunks(self, source: Source) -> Scene:
        room = str(source.files[0].parent)
        return Scene(self.reader, room, lambda: self._read_objects(source), Georeference(None))

    def _read_objects(self, source: Source) -> LabelledClouds:
        for path in source.files:
            class_name = path.name.lower().partition("_")[0]
            if class_name not in _LABEL_IDS:
                raise InputError(
                    f"{path}: {class_name!r} is not an S3DIS class. Rename or remove the file."
                )
            with reading.translate_read_errors(path):
                for cloud in columns.build_clouds(
                    path, Table(path, repair_line=_repair_line).iter_blocks(), _COLUMNS
                ):
                    label_ids = np.full(len(cloud.points), _LABEL_IDS[class_name], np.int32)
                    yield cloud, label_ids
