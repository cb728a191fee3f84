"""The settings with which every command reads a file or an array: columns, unit and up axis.

The unit and the up axis come from the file's header, or else from `Overrides`, or else from the
reader's defaults.
"""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from datasets import reading
from datasets.discovery import LABEL_SUFFIXES
from datasets.formats.cloud import Cloud, Columns
from datasets.formats.columns import COLUMNS_REMEDY, find_axis_columns
from datasets.scenes import column_names
from datasets.scenes.conventions import Convention, Reference
from datasets.scenes.georeference import Georeference
from ops.errors import InputError

type PointSource = str | os.PathLike | Cloud | ArrayLike


class Chunk(NamedTuple):
    """Consecutive points of a scene.

    Attributes:
        points: float64 `[N, 3 + F]`, coordinates in the network's frame, then features, with
            colours in [0, 1]. A missing value is NaN.
        label_ids: int32 `[N]`, the label ids.
    """

    points: np.ndarray
    label_ids: np.ndarray


class Overrides(NamedTuple):
    """What the user states about the files, as the flags of `predict` do.

    Attributes:
        columns: the column names, which also replace a text header.
        up_axis: the index of the vertical axis, or None.
        unit: the length of the files' unit in model units, or None.
        min_range: the minimum range of scans, or None.
    """

    columns: Columns = ()
    up_axis: int | None = None
    unit: float | None = None
    min_range: float | None = None


class SceneReader(NamedTuple):
    """How files and arrays are converted to a model's axes, unit and feature columns.

    Attributes:
        features: each is "colour", "intensity", "normals", or the name of any other field.
        columns: the default column names of files without a header.
        up_axis: the default index of the files' vertical axis.
        unit: the default length of the files' unit, in model units.
        label_field: the field with the labels, if its name is not a standard one.
        network_up_axis: the index of the vertical axis in the result.
        model_unit: the length of a model unit in metres, or 0 if it is unknown.
        min_range: in a single LiDAR scan, points this near the sensor lose their coordinates.
        reference: the training scenes with which a cloud's unit and up axis are checked, or None.
        overrides: these replace the defaults, and are not checked.
    """

    features: Sequence[str] = ()
    columns: Columns = ()
    up_axis: int = 2
    unit: float = 1.0
    label_field: str = ""
    network_up_axis: int = 2
    model_unit: float = 1.0
    min_range: float = 0.0
    reference: Reference | None = None
    overrides: Overrides = Overrides()

    @property
    def file_up_axis(self) -> int:
        """The index of the vertical axis of a file that does not state it."""
        return self.up_axis if self.overrides.up_axis is None else self.overrides.up_axis

    @property
    def axis_shift(self) -> int:
        """The cyclic shift of such a file's axes that gives the network's: 0, 1 or 2."""
        return (self.network_up_axis - self.file_up_axis) % 3

    def convert_stated_unit(self, georeference: Georeference) -> float | None:
        """Converts the unit that a file's header states to model units.

        Args:
            georeference: of the file.

        Returns:
            The length of the file's unit, or None if the header does not determine it.

        Raises:
            InputError: if neither `model_unit` nor an override relates that unit to the model's.
        """
        if not (metres := georeference.unit):
            return None
        if self.model_unit:
            return metres / self.model_unit
        if metres == 1 or self.overrides.unit:
            return None
        raise InputError(
            f"{georeference.path} has a unit of {metres:.4g} m, but the model does not record its "
            f"own. Pass --unit={metres:.4g} if it was trained in metres, or else --unit=1."
        )

    def select_convention(self, georeference: Georeference) -> Convention:
        """Selects a file's unit and up axis without looking at its points.

        Args:
            georeference: of the file.

        Returns:
            The convention that the header, the overrides and the defaults give.

        Raises:
            InputError: as `convert_stated_unit` does.
        """
        unit = self.convert_stated_unit(georeference) or self.overrides.unit or self.unit
        is_z_up = georeference.has_crs and self.overrides.up_axis is None
        return Convention(unit, 2 if is_z_up else self.file_up_axis)

    def resolve_columns(
        self, source: str | os.PathLike | np.ndarray, require_match: bool = False
    ) -> Columns:
        """Selects the column names with which a source is read.

        Args:
            source: a file or an array.
            require_match: rejects a source that `columns` does not fit, even if they begin with
                x, y and z, as inferred names do.

        Returns:
            The names, or none if the source has its own or they are to be inferred.

        Raises:
            InputError: if the file is unreadable, or its coordinate columns are unknown.
        """
        if self.overrides.columns or not self.columns:
            return self.overrides.columns
        columns = column_names.fit_default_columns(source, self.columns, self.label_field)
        if columns is None and (require_match or find_axis_columns(self.columns) != [0, 1, 2]):
            raise InputError(
                f"{describe_source(source)} does not have the {len(self.columns)} columns "
                f"{','.join(self.columns)}. {COLUMNS_REMEDY}"
            )
        return columns or ()

    def read_clouds(self, source: PointSource) -> Iterator[Cloud]:
        """Reads a source with this reader's column names, without converting it.

        Args:
            source: a file, a `Cloud`, an array `[N, 3 or more]`, or a structured array.

        Returns:
            An iterator over consecutive chunks of the cloud.

        Raises:
            InputError: if the source is invalid, also during iteration.
        """
        if isinstance(source, Cloud):
            _validate_cloud(source)
            return iter([source._replace(points=np.asarray(source.points))])
        if isinstance(source, str | os.PathLike):
            return reading.read_chunks(source, self.resolve_columns(source))
        array = np.asarray(source)
        return iter([reading.convert_array(array, self.resolve_columns(array))])

    def read_coordinates(self, source: PointSource) -> np.ndarray:
        """Reads only the coordinates of a whole source, with the assumed convention.

        Args:
            source: as in `read_clouds`.

        Returns:
            `[N, 3]` in model units, with `network_up_axis` up. Copied only if they are converted.

        Raises:
            InputError: if the source is invalid.
        """
        georeference = Georeference(source)
        points = reading.concatenate_clouds(self.read_clouds(source)).points
        points = georeference.convert_to_cartesian(points)
        unit, up_axis, _ = self.select_convention(georeference)
        if axis_shift := self.network_up_axis - up_axis:
            points = np.roll(points, axis_shift, axis=1)
        return points if unit == 1 else points * np.float64(unit)


def describe_source(source: PointSource) -> str:
    """Names a source for the start of a message.

    Args:
        source: a file, a `Cloud` or an array.

    Returns:
        The path, or a phrase such as "The array".
    """
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    return "The cloud" if isinstance(source, Cloud) else "The array"


def _validate_cloud(cloud: Cloud) -> None:
    shape = np.shape(cloud.points)
    attribute_shapes = {np.shape(values) for values in cloud.attributes.values()}
    if len(shape) != 2 or shape[1] != 3 or not shape[0] or attribute_shapes - {shape[:1]}:
        raise InputError(
            "A Cloud needs points [N, 3] with N >= 1 and attributes [N], got "
            f"{list(shape)} and {sorted(map(list, attribute_shapes))}."
        )


def find_label_file(path: Path) -> tuple[Path, ...]:
    """Finds a cloud's label file in the same directory or, as in SemanticKITTI, in `../labels`.

    Args:
        path: the cloud file.

    Returns:
        A tuple of the first file with the same stem and the suffix `.labels`, `.label` or `.seg`,
        or an empty tuple.
    """
    directories = (path.parent, path.parent.parent / "labels")
    candidates = (
        directory / (path.stem + suffix) for directory in directories for suffix in LABEL_SUFFIXES
    )
    return tuple(candidate for candidate in candidates if candidate.is_file())[:1]
