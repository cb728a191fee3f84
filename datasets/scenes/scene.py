"""Converts a scene of any size to a model's points, with settings that hold for the whole file."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from datasets import reading
from datasets.formats.cloud import Cloud
from datasets.scenes import (
    clusters,
    column_names,
    conventions,
    height_profile,
    label_columns,
    sensor,
)
from datasets.scenes.conventions import Convention
from datasets.scenes.georeference import Georeference
from datasets.scenes.reader import Chunk, PointSource, SceneReader, describe_source
from datasets.transforms import colours
from datasets.transforms.features import list_feature_fields, list_present_features, locate_features
from ops.errors import InputError

_MAX_COORDINATE_SUM = 1e12  # A larger |x| + |y| + |z|, like NaN, marks a missing return.


class AmbiguousConventionError(InputError):
    """A scene's points contradict its assumed unit or up axis, without identifying another."""


class Scene(Iterable[Chunk]):
    """One file or array, which each iteration reads and converts chunk by chunk.

    The first iteration converts with provisional settings, and samples all points. If the sample
    then gives other settings, `is_stale` is true, and the next iteration uses those. So only a file
    with an unexpected unit or up axis, or with untypical first colours, is read twice.

    Args:
        reader: the model's settings.
        name: how messages refer to the scene.
        read_pairs: starts reading the clouds and their label ids.
        georeference: what the file's header states.

    Attributes:
        convention: the unit and the up axis with which the points are read.
        assumed_convention: those that the header, the overrides and the defaults give.
        present_features: the reader's features that the chunks read so far have.
        sample: `[K, 3 + F]`, a uniform sample of the points read so far, before conversion.
        is_stale: whether the last complete iteration used other settings than the next one will.

    Raises:
        InputError: during iteration, if the points or labels are invalid, or the unit or up axis
            is ambiguous.
    """

    def __init__(
        self,
        reader: SceneReader,
        name: str,
        read_pairs: Callable[[], label_columns.LabelledClouds],
        georeference: Georeference,
    ) -> None:
        self.reader, self.name = reader, name
        self._read_pairs = read_pairs
        self.georeference = georeference
        self._colour_columns = locate_features(reader.features).get("colour")
        self._colour_range = colours.DEFAULT_RANGE
        self._is_resolved = self.is_stale = False
        self.convention = self.assumed_convention = Convention()
        self.present_features: list[str] = []
        self.sample = np.empty((0, 3 + len(list_feature_fields(reader.features))))
        self._sample_keys, self._point_count = np.empty(0), 0

    def _infer_convention(self) -> Convention:
        reader, assumed = self.reader, self.assumed_convention
        if not reader.reference or len(self.sample) < height_profile.MIN_POINT_COUNT:
            return assumed
        points = clusters.select_main_cluster(self.sample[:, :3])
        if len(points) < height_profile.MIN_POINT_COUNT:
            return assumed
        point_count = self._point_count * len(points) // len(self.sample)
        evidence = conventions.Evidence(points, point_count, reader.reference)
        overrides = reader.overrides
        if stated_unit := reader.convert_stated_unit(self.georeference):
            assumed = evidence.check_stated_unit(assumed, overrides.unit, reader.unit)
        infer_unit = not (stated_unit or overrides.unit)
        infer_up_axis = overrides.up_axis is None and not self.georeference.has_crs
        try:
            return evidence.infer_convention(assumed, infer_unit, infer_up_axis)
        except InputError as error:
            raise AmbiguousConventionError(f"{self.name}: {error}") from error

    def _resolve_settings(self) -> None:
        self.convention = self._infer_convention()
        self._colour_range, self._is_resolved = self._detect_colour_range(), True

    def _extend_sample(self, points: np.ndarray, rng: np.random.Generator) -> None:
        """Keeps the points with the smallest random keys, without drawing a key for each point."""
        sample_size = min(len(points), height_profile.SAMPLE_SIZE)
        sample = points[rng.choice(len(points), sample_size, replace=False)]
        with np.errstate(over="ignore"):
            magnitudes = np.abs(sample[:, :3]).sum(axis=1)
        sample = sample[(magnitudes > 0) & (magnitudes < _MAX_COORDINATE_SUM)]
        sampled_fraction = sample_size / max(len(points), 1)
        self._point_count += round(len(sample) / (sampled_fraction or 1))
        keys = np.r_[self._sample_keys, rng.uniform(0, sampled_fraction, len(sample))]
        order = np.argsort(keys)[: height_profile.SAMPLE_SIZE]
        self.sample, self._sample_keys = np.r_[self.sample, sample][order], keys[order]

    def _detect_colour_range(self) -> tuple[int, int]:
        if not self._colour_columns:
            return colours.DEFAULT_RANGE
        return colours.detect_colour_range(self.sample[:, self._colour_columns])

    def _stack_columns(self, cloud: Cloud) -> np.ndarray:
        """Returns float64 `[N, 3 + F]`: Cartesian coordinates, and the file's feature values."""
        fields = list_feature_fields(self.reader.features)
        points = np.empty((len(cloud.points), 3 + len(fields)))
        points[:, :3] = self.georeference.convert_to_cartesian(cloud.points)
        for column, field in enumerate(fields, 3):
            points[:, column] = cloud.attributes.get(field, np.nan)
        return points

    def _apply_settings(self, points: np.ndarray) -> np.ndarray:
        """Converts the result of `_stack_columns` in place, and returns it."""
        reader, (unit, up_axis, _) = self.reader, self.convention
        if unit != 1:
            with np.errstate(over="ignore"):
                points[:, :3] *= unit
        if axis_shift := reader.network_up_axis - up_axis:
            vector_columns = (slice(3), locate_features(reader.features).get("normals"))
            for columns in filter(None, vector_columns):
                points[:, columns] = np.roll(points[:, columns], axis_shift, axis=1)
        if self._colour_columns:
            colours.convert_colours(points[:, self._colour_columns], self._colour_range)
        if reader.min_range and (sensor_height := sensor.estimate_sensor_height(points)):
            points[sensor.is_near_sensor(points, reader.min_range, sensor_height), :3] = np.nan
        return points

    def convert_points(self, points: np.ndarray) -> np.ndarray:
        """Converts other positions in the file's frame, such as samples of its mesh.

        Args:
            points: `[M, 3]`.

        Returns:
            float64 `[M, 3]`, converted as the last iteration converted the scene.
        """
        return self._apply_settings(self._stack_columns(Cloud(points)))[:, :3]

    def __iter__(self) -> Iterator[Chunk]:
        features, rng = self.reader.features, np.random.default_rng(0)
        new_names: dict[str, str] | None = None
        if not self._is_resolved:
            self._sample_keys, self._point_count = np.empty(0), 0
            self.sample = self.sample[:0]
        for cloud, label_ids in self._read_pairs():
            is_first_chunk = new_names is None
            if new_names is None:
                new_names = column_names.infer_feature_columns(cloud, features)
            attributes = {new_names.get(name, name): v for name, v in cloud.attributes.items()}
            cloud = cloud._replace(attributes=attributes)
            points = self._stack_columns(cloud)
            if not self._is_resolved:
                missing_features = [name for name in features if name not in self.present_features]
                self.present_features += list_present_features(cloud, missing_features)
                self._extend_sample(points, rng)
                if is_first_chunk:
                    self.assumed_convention = self.reader.select_convention(self.georeference)
                    self.convention = self.assumed_convention
                    self._colour_range = self._detect_colour_range()
            yield Chunk(self._apply_settings(points), label_ids)
        used_settings = self.convention, self._colour_range
        if not self._is_resolved:
            self._resolve_settings()
        self.is_stale = used_settings != (self.convention, self._colour_range)

    def inspect_chunks(self, max_point_count: int) -> None:
        """Determines the attributes from the first chunks.

        Args:
            max_point_count: reading stops at the end of the chunk that reaches this many points.
        """
        for _ in self:
            if self._point_count >= max_point_count:
                return self._resolve_settings()

    @contextlib.contextmanager
    def load_chunks[Result](
        self, open_chunks: Callable[[Scene], contextlib.AbstractContextManager[Result]]
    ) -> Iterator[Result]:
        """Enters a context manager that reads the whole scene, and again if the scene `is_stale`.

        Args:
            open_chunks: creates that context manager, such as `blocks.Blocks`, from this scene.

        Yields:
            Its value, for points that were converted with the final settings.
        """
        while True:
            with open_chunks(self) as result:
                if not self.is_stale:
                    yield result
                    return

    def read_points(self) -> np.ndarray:
        """Reads the whole scene into memory.

        Returns:
            `[N, 3 + F]`, as in `Chunk`.
        """
        with self.load_chunks(lambda chunks: contextlib.nullcontext(list(chunks))) as chunks:
            return np.concatenate([chunk.points for chunk in chunks])


def open_scene(reader: SceneReader, source: PointSource, cloud: Cloud | None = None) -> Scene:
    """Opens a cloud without labels.

    Args:
        reader: the model's settings.
        source: a file, a `Cloud`, an array `[N, 3 or more]`, or a structured array.
        cloud: the content of `source`, if the caller has already read it.

    Returns:
        The scene, in which every label id is 0.

    Raises:
        InputError: if the file's header is invalid.
    """

    def read_pairs() -> label_columns.LabelledClouds:
        clouds = reader.read_clouds(source if cloud is None else cloud)
        return ((chunk, np.zeros(len(chunk.points), np.int32)) for chunk in clouds)

    return Scene(reader, describe_source(source), read_pairs, Georeference(source))


def open_labelled_scene(reader: SceneReader, paths: Sequence[Path]) -> Scene:
    """Opens a cloud with its labels.

    Args:
        reader: the model's settings.
        paths: the cloud file, optionally followed by a label file.

    Returns:
        The scene, with the label ids of `label_columns.extract_labels`.

    Raises:
        InputError: if the file's header is invalid.
    """
    path, *label_paths = paths

    def read_pairs() -> label_columns.LabelledClouds:
        clouds = reading.read_chunks(path, reader.resolve_columns(path, require_match=True))
        if label_paths:
            return label_columns.join_labels(clouds, path, label_paths[0])
        return label_columns.extract_labels(clouds, path, reader.label_field)

    return Scene(reader, str(path), read_pairs, Georeference(path))
