"""Crops and augments the training examples of segmentation and classification."""

from collections.abc import Callable, Sequence

import numpy as np
from ml_collections import ConfigDict

from datasets.scenes import tiling
from datasets.transforms import augmentation, classes, mixing
from datasets.transforms.mixing import LabelledPoints
from datasets.transforms.subsets import Record
from experiments.cli import settings
from ops import outliers, rotations, voxels
from ops.errors import InputError

# How often a model with `align` trains without it, for scenes that have no walls.
_UNALIGNED_PROBABILITY = 0.1
_PASTE_SOURCE_COUNT = 4  # Records that each may contribute one object to a crop.
_MAX_OBJECT_FRACTION = 1 / 12  # Of a crop's points.


def sample_dropout_rate(config: ConfigDict, rng: np.random.Generator) -> float:
    """Draws the paper's beta: the fraction of its points that a training example loses."""
    return int(rng.integers(round(10 * config.data.thinning) + 1)) / 10


def augment_geometry(
    config: ConfigDict, points: np.ndarray, rng: np.random.Generator, up_axis: int, length: float
) -> np.ndarray:
    """Stretches, mirrors, rotates and jitters `[N, 3 + F]`. `length` is the unit of the jitter."""
    data = config.data
    scales = rng.uniform(1 - data.stretch, 1 + data.stretch, 3)
    scales[(up_axis + 1) % 3] *= -1 if data.mirror and rng.random() < 0.5 else 1
    angle = rng.uniform(0, 2 * np.pi) if data.rotate else 0.0
    if data.quarter_turns and rng.random() < data.quarter_turns:
        angle += np.pi / 2 * rng.integers(1, 4)
    wall_rotation = np.eye(3)
    if config.model.get("align") and rng.random() > _UNALIGNED_PROBABILITY:
        wall_rotation = tiling.estimate_wall_rotation(points, length)
        angle = np.pi / 2 * round(angle / (np.pi / 2)) + rng.normal(0, 0.02)
    matrix = wall_rotation @ np.diag(scales) @ rotations.make_rotation_matrix(angle, up_axis)
    points = augmentation.apply_linear_transform(points, config.model.get("features", ()), matrix)
    if data.jitter:
        std = data.jitter * length * rng.random()
        points[:, :3] += std * rng.standard_normal((len(points), 3), np.float32)
    return points


def augment_whole_shape(
    config: ConfigDict, points: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Applies point dropout and `augment_geometry` to a shape `[N, 3]` in the unit ball."""
    # Half of the examples keep every point, as the test shapes do.
    dropout_rate = sample_dropout_rate(config, rng) * rng.integers(2)
    points = rng.permutation(points)[: max(1, round((1 - dropout_rate) * len(points)))]
    return augment_geometry(config, points, rng, settings.get_network_up_axis(config), 1.0)


class CropSampler:
    """Draws augmented segmentation examples of `config.data.points` sorted points.

    Args:
        config: a segmentation config, with `classes` resolved.
        records: the training split, which `data.mix` and `data.paste` draw from.
        map_labels: converts a record's label ids to class indices.

    Raises:
        InputError: if `config.data.paste` names an unknown class.
    """

    def __init__(
        self,
        config: ConfigDict,
        records: Sequence[Record],
        map_labels: Callable[[np.ndarray], np.ndarray],
    ) -> None:
        self.config, self.records, self.map_labels = config, records, map_labels
        names = [entry.name for entry in classes.parse_classes(config.classes)]
        if unknown_names := [name for name in config.data.paste if name not in names]:
            raise InputError(
                f"config.data.paste must name classes among {', '.join(names)}, "
                f"got {unknown_names[0]!r}."
            )
        self.paste_classes = np.array([names.index(name) for name in config.data.paste], int)

    def _read_cloud(self, record: Record, rng: np.random.Generator) -> LabelledPoints:
        dropout_rate = sample_dropout_rate(self.config, rng)
        points, label_ids, _ = augmentation.apply_point_dropout(record, dropout_rate, rng)
        return LabelledPoints(points, self.map_labels(label_ids))

    def _draw_record(self, rng: np.random.Generator) -> Record:
        return self.records[int(rng.integers(len(self.records)))]

    def _downsample_cloud(self, cloud: LabelledPoints, rng: np.random.Generator) -> LabelledPoints:
        points, voxel_size = cloud.points, self.config.model.voxel
        if voxel_jitter := self.config.data.voxel_jitter:
            voxel_size *= (1 + voxel_jitter) ** rng.uniform(-1, 1)
            points = points[:, :3] + voxel_size * rng.random(3, np.float32)
        return cloud.select_points(voxels.thin(points, voxel_size)[0])

    def _augment_cloud(
        self, cloud: LabelledPoints, rng: np.random.Generator, up_axis: int, length: float
    ) -> LabelledPoints:
        points = augment_geometry(self.config, cloud.points, rng, up_axis, length)
        return LabelledPoints(points, cloud.labels)

    def _sample_objects(self, point_count: int, rng: np.random.Generator) -> list[LabelledPoints]:
        objects, voxel_size = [], self.config.model.voxel
        for _ in range(_PASTE_SOURCE_COUNT if len(self.paste_classes) else 0):
            record = self._draw_record(rng)
            scene = LabelledPoints(record["rows"], self.map_labels(record["ids"]))
            if instance := mixing.extract_object(scene, self.paste_classes, voxel_size, rng):
                instance = self._downsample_cloud(instance, rng)
                distances = np.square(instance.points[:, :2]).sum(axis=1)
                nearest = np.argsort(distances)[: int(_MAX_OBJECT_FRACTION * point_count)]
                matrix = rotations.make_rotation_matrix(np.pi / 2 * rng.integers(4))
                points = augmentation.apply_linear_transform(
                    instance.points[nearest], self.config.model.features, matrix
                )
                objects.append(LabelledPoints(points, instance.labels[nearest]))
        return objects

    def _crop_scene(
        self, record: Record, point_count: int, rng: np.random.Generator
    ) -> LabelledPoints:
        voxel_size = self.config.model.voxel
        scene = self._downsample_cloud(self._read_cloud(record, rng), rng)
        objects = self._sample_objects(point_count, rng)
        centre = augmentation.sample_crop_centre(scene.labels, self.config.data.balance, rng)
        point_count -= sum(len(instance.labels) for instance in objects)
        crop = scene.select_points(
            tiling.select_tile_with_context(scene.points, centre, point_count)
        )
        crop = mixing.paste_objects(crop, objects, voxel_size, rng)
        return self._augment_cloud(crop, rng, 2, voxel_size)

    def sample_example(self, record: Record, rng: np.random.Generator) -> LabelledPoints:
        """Returns one example of `record`. A smaller scene or shape has its points repeated."""
        data, model = self.config.data, self.config.model
        if model.objects:
            cloud = self._read_cloud(record, rng)
            cloud = cloud.select_points(np.flatnonzero(outliers.find_shape_inliers(cloud.points)))
            radius = np.ptp(cloud.points[:, :3], axis=0).max() / 2
            cloud = cloud.select_points(rng.permutation(len(cloud.labels))[: data.points])
            cloud = self._augment_cloud(
                cloud, rng, settings.get_network_up_axis(self.config), radius
            )
        elif data.mix and data.points > 1 and rng.random() < data.mix:
            records = (record, self._draw_record(rng))
            crops = [self._crop_scene(source, data.points // 2, rng) for source in records]
            cloud = mixing.overlay_crops(crops)
        else:
            cloud = self._crop_scene(record, data.points, rng)
        augmentation.augment_features(
            cloud.points, model.features, data.drop_features, data.recolour, rng
        )
        return cloud.select_points(tiling.pad_sorted_indices(cloud.points, data.points))
