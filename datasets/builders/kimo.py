"""KIMO-n (Pang et al. 2021): scenes of KITTI's objects (Geiger et al. 2012) on an n x n grid."""

import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, override

import numpy as np

from datasets import reading
from datasets.builders import preparation
from datasets.scenes import splits
from datasets.scenes.splits import Source, SourcesBySplit
from datasets.transforms import shapes
from datasets.transforms.subsets import Record
from ops import rotations
from ops.errors import InputError

_CLASS_SCALES = {"car": 1.0, "van": 1.0, "truck": 1.0, "pedestrian": 0.5, "cyclist": 0.5}
_CROP_NAME_PATTERN = re.compile(rf"(\d+)_({'|'.join(_CLASS_SCALES)})_\d+\.bin")
_CELL_SIZE = 2.0
_OCCUPIED_FRACTION_RANGE = (0.12, 0.88)  # 3 to 22 of 25 cells.
_SCENE_COUNTS = {"train": 50_000, "validation": 1_000, "test": 10_000}
_MIN_OBJECT_POINTS = 16


def _extract_box_objects(
    scan_path: Path, label_path: Path, calibration_path: Path
) -> Iterator[tuple[str, np.ndarray, float]]:
    """Yields each object's class, its points relative to the box centre, and the box diagonal."""
    points = reading.read(scan_path).points.astype(np.float64)
    with reading.translate_read_errors(calibration_path):
        calibration = dict(
            line.split(":") for line in calibration_path.read_text().splitlines() if ":" in line
        )
        rectification, extrinsics = (
            np.array(calibration[key].split(), float) for key in ("R0_rect", "Tr_velo_to_cam")
        )
        lidar_to_camera = rectification.reshape(3, 3) @ extrinsics.reshape(3, 4)
    camera_points = points @ lidar_to_camera[:, :3].T + lidar_to_camera[:, 3]
    with reading.translate_read_errors(label_path):
        boxes = [
            (fields[0], np.array(fields[8:15], float).reshape(7))
            for fields in map(str.split, label_path.read_text().lower().splitlines())
            if fields and fields[0] in _CLASS_SCALES
        ]
    for class_name, (height, width, length, x, y, z, yaw) in boxes:
        # In camera coordinates y points down, and a box's location is the centre of its bottom.
        offsets = camera_points - (x, y - height / 2, z)
        box_points = offsets @ rotations.make_rotation_matrix(-yaw, up_axis=1)
        inside_mask = (2 * np.abs(box_points) <= (length, height, width)).all(axis=1)
        lidar_offsets = offsets[inside_mask] @ np.linalg.inv(lidar_to_camera[:, :3]).T
        yield class_name, lidar_offsets, math.hypot(height, width, length)


def _make_frame_source(label_path: Path) -> Source:
    """Pairs a frame's label file with its scan and its calibration."""
    directory, frame_name = label_path.parents[1], label_path.stem
    scan_path = directory / "velodyne" / f"{frame_name}.bin"
    paths = (scan_path, label_path, directory / "calib" / label_path.name)
    if missing_paths := [path for path in paths if not path.exists()]:
        raise InputError(f"{missing_paths[0]} is missing. Unpack the download again.")
    return Source(frame_name, paths, frame_name)


class GridScenes(Sequence[Record]):
    """Random scenes of objects on a grid, each composed on access with its index as the seed.

    A record has `points`, float32 `[point_count, 3]` in the unit ball, and `scale`, the factor
    that restores the scene's size.

    Args:
        objects: the prepared objects of one split.
        split: the split's name, which sets the number of scenes and is part of the seed.
        grid_size: the number of cells along each side.
        point_count: the number of points per scene.
    """

    def __init__(
        self, objects: Sequence[Record], split: str, grid_size: int, point_count: int
    ) -> None:
        self.objects = [record["points"] for record in objects]
        self.split = split
        self.grid_size = grid_size
        self.point_count = point_count

    def __len__(self) -> int:
        return _SCENE_COUNTS[self.split]

    def _sample_occupied_cells(self, rng: np.random.Generator) -> np.ndarray:
        """Draws cells `[K, 2]`, each with probability 0.5, until K is in the permitted range."""
        min_count, max_count = (
            max(1, round(fraction * self.grid_size**2)) for fraction in _OCCUPIED_FRACTION_RANGE
        )
        while True:
            cells = np.argwhere(rng.random((self.grid_size,) * 2) < 0.5)
            if min_count <= len(cells) <= max_count:
                return cells

    def __getitem__(self, index: int) -> Record:  # type: ignore[override]
        rng = preparation.make_seeded_rng(f"{self.split} {range(len(self))[index]}")
        cells = self._sample_occupied_cells(rng)
        points_per_object = -(-self.point_count // len(cells))
        instances = []
        for centre in _CELL_SIZE * (cells - (self.grid_size - 1) / 2):
            object_points = rng.permutation(self.objects[rng.integers(len(self.objects))])
            instances.append(np.resize(object_points, (points_per_object, 3)) + np.r_[centre, 0])
        points = np.concatenate(instances)[: self.point_count]
        return {"points": shapes.normalise_shape(points), "scale": shapes.compute_frame(points)[1]}


class KIMO(preparation.Builder):
    """Stores KITTI's objects, split by frame. `load_splits` composes `GridScenes` from them.

    An object is scaled by 2 / its box diagonal, and a pedestrian or cyclist by half of that. A crop
    has no annotated box, so the bounding box of its points is used.

    Args:
        root: the directory of the unpacked download, or of the crops.
        cache: the directory for prepared data.
        point_count: the number of points per scene.
        grid_size: the number of cells along each side of the grid, the n of KIMO-n.

    Raises:
        InputError: if `root` has neither frames nor crops, or a frame lacks one of its files.
    """

    LAYOUT = "training/{velodyne,label_2,calib}/, or crops named <frame>_<class>_<index>.bin"
    DOWNLOAD = "KITTI's 3D object detection data from cvlibs.net/datasets/kitti"
    ORDERED = True

    def __init__(
        self,
        root: str | Path = "",
        cache: str | Path = "",
        point_count: int = 2048,
        grid_size: int = 5,
    ) -> None:
        self.point_count = point_count
        self.grid_size = grid_size
        super().__init__(root, cache)

    @override
    def list_sources(self) -> SourcesBySplit:
        label_paths = [path for path in self.listing.paths if path.match("label_2/[0-9]*.txt")]
        sources = [_make_frame_source(path) for path in label_paths]
        self.uses_crops = not sources
        for path in self.listing.paths if self.uses_crops else ():
            if match := _CROP_NAME_PATTERN.fullmatch(path.name.lower()):
                sources.append(Source(path.stem, (path,), str(int(match[1]))))
        frames = [Source(name, ()) for name in {source.group for source in sources}]
        remaining, test = splits.split_by_hash(frames, 1 / 6)
        train, validation = splits.split_by_hash(remaining, 0.05)
        split_by_frame = {
            frame.name: split
            for split, members in zip(splits.SPLITS, (train, validation, test), strict=True)
            for frame in members
        }
        return {
            split: [source for source in sources if split_by_frame[source.group] == split]
            for split in splits.SPLITS
        }

    @override
    def describe_source(self) -> str:
        note = " (crops without boxes, each scaled by its own extent)" if self.uses_crops else ""
        return f"KIMO-{self.grid_size} from {self.root}{note}"

    @override
    def make_features(self) -> dict[str, Any]:
        return {"points": preparation.make_array_feature((None, 3), np.float32)}

    def _read_objects(self, source: Source) -> Iterator[tuple[str, np.ndarray, float]]:
        if not self.uses_crops:
            yield from _extract_box_objects(*source.files)
        elif source.files[0].stat().st_size:  # A box without points gives an empty crop file.
            points = reading.read(source.files[0]).points
            centre, extent = (points.min(axis=0) + points.max(axis=0)) / 2, np.ptp(points, axis=0)
            yield source.name.lower().split("_")[1], points - centre, math.hypot(*extent)

    @override
    def convert_sources(self, sources: Sequence[Source]) -> Iterator[tuple[Source, dict[str, Any]]]:
        for source in sources:
            for class_name, points, diagonal in self._read_objects(source):
                if len(points) >= _MIN_OBJECT_POINTS and diagonal > 0:
                    scale = 2 * _CLASS_SCALES[class_name] / diagonal
                    yield source, {"points": np.float32(points * scale)}

    @override
    def load_splits(self) -> dict[str, Sequence[Record]]:
        objects_by_split = super().load_splits()
        return {
            split: GridScenes(objects, split, self.grid_size, self.point_count)
            for split, objects in objects_by_split.items()
            if len(objects)
        }
