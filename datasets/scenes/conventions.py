"""Infers the length unit and up axis of a cloud whose file does not state them.

The assumed convention stands unless another one fits the model's training data much better, so a
cloud that merely differs from that data, such as a crop or a single wall, is never rejected.
"""

import enum
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from datasets.scenes import height_profile, sensor
from ops.errors import InputError

FOOT = 0.3048
_LARGE_UNITS = (100.0, 1000.0)  # Metres, for a model that was trained in cm or mm.
_UNITS = (1.0, FOOT, 0.0254, 0.01, 0.001, *_LARGE_UNITS)
_CONVERTED_UP_AXES = ((2, 1), (1, 1))  # A height profile that fits another axis gives an error.
_SIGNED_UP_AXES = (*_CONVERTED_UP_AXES, (0, 1), (1, -1), (2, -1))
_GROSS_UNIT_RATIO = 10

# Distances between profiles are squared Hellinger distances, in [0, 1]. Rooms and street scans are
# within 0.04 of the mean of their kind, and at 0.15 to 0.5 in feet.
_MATCH_DISTANCE = 0.02  # No other convention is tried.
_PLAIN_DISTANCE = 0.045
_CLOSE_DISTANCE = 0.07
_SIMILAR_DISTANCE = 0.15
_MAX_SUPPORTED_DISTANCE = 0.2  # With strong support at the landmark.
_UNRELATED_DISTANCE = 0.45
# How many times nearer than the assumed convention another one must be.
_CLOSE_RATIO, _SIMILAR_RATIO, _MIN_RATIO = 5.5, 2.5, 2
_MIN_GROUND_FRACTION = 0.2  # Of the training data's ground area.

# A landmark is a height with much horizontal surface, below the top: that of tables in rooms.
_MIN_LANDMARK_AREA, _MIN_AREA_ABOVE_LANDMARK = 0.02, 0.15
_LANDMARK_CONTRAST = 3
# A cloud's horizontal area at the landmark, relative to the training data's.
_WEAK_SUPPORT, _STRONG_SUPPORT, _ROTATION_SUPPORT = 0.15, 0.4, 0.5

# Point spacings, in voxels.
_MIN_SPACING_IN_FEET, _MIN_SPACING_IN_SMALL_UNIT, _MAX_SPACING = 0.4, 2, 40
_MAX_DEGREE_ASPECT_RATIO = 0.005  # Of the horizontal extent in degrees to the height in metres.
_SENSOR_HEIGHT_TOLERANCE = 1.3  # A factor.


class Convention(NamedTuple):
    """How a cloud's coordinates are interpreted.

    Attributes:
        unit: the length of its unit, in model units.
        up_axis: the index of its vertical axis.
        sign: -1 if that axis points down, as y does in a camera's frame.
    """

    unit: float = 1.0
    up_axis: int = 2
    sign: int = 1


class Reference(NamedTuple):
    """What a model's training scenes look like, in model units.

    Attributes:
        voxel_size: the model's voxel size.
        profile: their flattened height profile, or empty if it is unknown.
        sensor_height: if they are single scans, the sensor's height above the ground. Otherwise 0.
    """

    voxel_size: float
    profile: Sequence[float] = ()
    sensor_height: float = 0.0


class _Fit(NamedTuple):
    convention: Convention
    distance: float
    ground_fraction: float  # This and `support` are relative to the training data.
    support: float  # The horizontal area at the landmark, or NaN if there is no landmark.


class _Confidence(enum.IntEnum):
    """In a convention other than the assumed one."""

    REJECTED = 0
    LIKELY = 1
    PLAIN = 2


def _find_landmark(profile: np.ndarray) -> slice | None:
    octave, horizontal = height_profile.BINS_PER_OCTAVE, profile[0]
    for index in range(octave + 1, height_profile.BIN_COUNT - octave):
        background = max(horizontal[index - octave], horizontal[index + octave])
        if (
            horizontal[index] >= max(_MIN_LANDMARK_AREA, _LANDMARK_CONTRAST * background)
            and profile[:, index + octave :].sum() >= _MIN_AREA_ABOVE_LANDMARK
        ):
            return slice(index - 1, index + 2)
    return None


def _is_near(value: float, expected: float) -> bool:
    return expected / _SENSOR_HEIGHT_TOLERANCE < value < expected * _SENSOR_HEIGHT_TOLERANCE


def _make_ambiguity_error(candidate: Convention, assumed: Convention) -> InputError:
    if candidate.sign < 0:
        axis = "xyz"[candidate.up_axis]
        return InputError(
            f"{axis} appears to point down. Negate y and z and pass --up={axis}, or pass the true "
            "--up (config.data.up_axis in training)."
        )
    candidate_flags, assumed_flags, fields = [], [], []
    if candidate.unit != assumed.unit:
        candidate_flags.append(f"--unit={candidate.unit:g}")
        assumed_flags.append(f"--unit={assumed.unit:g}")
        fields.append("config.data.unit")
    if candidate.up_axis != assumed.up_axis:
        candidate_flags.append(f"--up={'xyz'[candidate.up_axis]}")
        assumed_flags.append(f"--up={'xyz'[assumed.up_axis]}")
        fields.append("config.data.up_axis")
    return InputError(
        f"Its heights match the model's training data better with {' '.join(candidate_flags)} "
        f"than with {' '.join(assumed_flags)}. Pass the true value ({' and '.join(fields)} in "
        "training)."
    )


class Evidence:
    """Compares one cloud with a model's training data under different conventions.

    Args:
        points: `[N, 3]`, a uniform sample of the cloud's finite points in random order, with
            N >= `height_profile.MIN_POINT_COUNT`.
        point_count: the number of points in the whole cloud.
        reference: describes the training data.
    """

    def __init__(self, points: np.ndarray, point_count: int, reference: Reference) -> None:
        self._points = points
        self._reference = reference
        self._point_count = point_count
        self._profile = np.reshape(reference.profile, (-1, height_profile.BIN_COUNT))
        self._landmark = _find_landmark(self._profile) if reference.profile else None

    @functools.cached_property
    def _surface(self) -> height_profile.SurfaceSample:
        return height_profile.SurfaceSample(self._points)

    def _compute_fit(self, convention: Convention) -> _Fit:
        unit, up_axis, sign = convention
        actual = self._surface.compute_profile(self._reference.voxel_size / unit, up_axis, sign)
        expected, support = self._profile, math.nan
        if self._landmark:
            support = float(actual[0, self._landmark].sum() / expected[0, self._landmark].sum())
        distance = float(1 - np.sqrt(actual * expected).sum())
        ground_fraction = float(actual[0, 0] / (expected[0, 0] or math.nan))
        return _Fit(convention, distance, ground_fraction, support)

    def _compute_relative_spacing(self, unit: float) -> float:
        spacing = self._surface.spacing * math.sqrt(len(self._points) / self._point_count)
        return spacing * unit / self._reference.voxel_size

    def _has_sensor_height(self, convention: Convention) -> bool:
        if not self._reference.sensor_height:
            return False
        height = sensor.estimate_sensor_height(convention.sign * self._points, convention.up_axis)
        return _is_near(height * convention.unit, self._reference.sensor_height)

    def _compare_fits(self, fit: _Fit, assumed: _Fit) -> _Confidence:
        unit, assumed_unit = fit.convention.unit, assumed.convention.unit
        is_rotated = fit.convention[1:] != assumed.convention[1:]
        is_better = _SIMILAR_RATIO * fit.distance <= assumed.distance
        is_similar = is_better and fit.distance <= _SIMILAR_DISTANCE
        if is_similar and self._has_sensor_height(fit.convention):
            return _Confidence.PLAIN
        is_close = fit.distance <= min(_CLOSE_DISTANCE, assumed.distance / _CLOSE_RATIO)
        is_unrelated = assumed.distance >= _UNRELATED_DISTANCE
        is_plain = is_close and fit.distance <= _PLAIN_DISTANCE
        has_ground = assumed.ground_fraction >= _MIN_GROUND_FRACTION
        spacing = self._compute_relative_spacing(assumed_unit)
        is_gross_change = _GROSS_UNIT_RATIO * unit < assumed_unit
        rival_support = fit.support / (1 if is_close and not is_rotated else _SIMILAR_RATIO)
        if unit > assumed_unit:  # A low crop resembles a whole scene in a larger unit.
            is_doubtful = is_close
        elif not is_gross_change and assumed.support >= max(_WEAK_SUPPORT, rival_support):
            is_doubtful = False
        elif not is_rotated and fit.support >= _STRONG_SUPPORT:
            is_doubtful = fit.distance <= min(_MAX_SUPPORTED_DISTANCE, assumed.distance)
        elif is_gross_change:
            is_doubtful = is_unrelated and is_similar and spacing > _MIN_SPACING_IN_SMALL_UNIT
        elif is_rotated and self._landmark:  # A whole room has a wall as its assumed floor.
            is_nearer = fit.distance <= min(_PLAIN_DISTANCE, assumed.distance / _MIN_RATIO)
            min_support = _WEAK_SUPPORT if is_plain else _ROTATION_SUPPORT
            is_doubtful = has_ground and is_nearer and fit.support >= min_support
        elif is_rotated:  # A facade resembles a road, so the assumed ground must be missing.
            is_doubtful = is_unrelated and is_similar and not has_ground
        else:  # A street of tall buildings resembles one of low buildings in feet, but is denser.
            is_doubtful = is_close and (bool(self._landmark) or spacing > _MIN_SPACING_IN_FEET)
            is_plain = False
        if not is_doubtful:
            return _Confidence.REJECTED
        is_plain = is_plain and not fit.support < _STRONG_SUPPORT
        is_convertible = not is_rotated or fit.convention[1:] in _CONVERTED_UP_AXES
        return _Confidence.PLAIN if is_plain and is_convertible else _Confidence.LIKELY

    def _evaluate_candidate(self, fit: _Fit, assumed: _Fit) -> _Confidence:
        """A change of both unit and axis must also beat the change of the unit alone."""
        confidence = self._compare_fits(fit, assumed)
        rescaled = assumed.convention._replace(unit=fit.convention.unit)
        if confidence and rescaled not in (fit.convention, assumed.convention):
            return min(confidence, self._compare_fits(fit, self._compute_fit(rescaled)))
        return confidence

    def _require_plausible_scale(self, unit: float) -> None:
        lower, upper = np.quantile(self._points, [0.1, 0.9], axis=0)
        width, depth, height = upper - lower
        is_in_degree_range = np.abs([lower[:2], upper[:2]]).max() <= 360
        if is_in_degree_range and 0 < min(width, depth) <= max(width, depth) < min(
            _MAX_DEGREE_ASPECT_RATIO * height, self._reference.voxel_size / unit
        ):
            raise InputError(
                "x and y appear to be longitude and latitude, but there is no CRS. Project them to "
                "metres, or pass --unit (config.data.unit in training) if they are lengths."
            )
        if (spacing := self._compute_relative_spacing(unit)) > _MAX_SPACING:
            raise InputError(
                f"Its points are {spacing:.0f} of the model's voxels apart. Pass its length unit "
                "as --unit (config.data.unit in training), such as 0.001 for millimetres."
            )

    def check_stated_unit(
        self, stated: Convention, user_unit: float | None, default_unit: float
    ) -> Convention:
        """Checks a header's unit, which can be wrong, or be unrelated to the model's.

        Args:
            stated: the convention with the header's unit.
            user_unit: the unit that the user gave, or None.
            default_unit: that of the training files, which may have stated none.

        Returns:
            `stated`, with `user_unit` if that fits better, or with another unit that plainly fits.
        """
        if not self._reference.profile:
            return stated
        stated_fit = self._compute_fit(stated)
        if user_unit:
            user_fit = self._compute_fit(stated._replace(unit=user_unit))
            is_better = _MIN_RATIO * user_fit.distance < stated_fit.distance
            return user_fit.convention if is_better else stated
        for unit in (default_unit, *(stated.unit * factor for factor in _LARGE_UNITS)):
            fit = self._compute_fit(stated._replace(unit=unit))
            if unit != stated.unit and self._compare_fits(fit, stated_fit) == _Confidence.PLAIN:
                return fit.convention
        return stated

    def infer_convention(
        self, assumed: Convention, infer_unit: bool = True, infer_up_axis: bool = True
    ) -> Convention:
        """Infers the cloud's convention.

        Args:
            assumed: the convention without contrary evidence.
            infer_unit: false if the unit of `assumed` is certain.
            infer_up_axis: false if its up axis is certain.

        Returns:
            Another convention if the evidence for it is plain, and otherwise `assumed`.

        Raises:
            InputError: if the evidence contradicts `assumed` without identifying the convention.
        """
        if not (infer_unit or infer_up_axis) or self._has_sensor_height(assumed):
            return assumed
        confidences: dict[_Fit, _Confidence] = {}
        assumed_fit = self._compute_fit(assumed) if self._reference.profile else None
        if assumed_fit and assumed_fit.distance > _MATCH_DISTANCE:
            units = [assumed.unit, *_UNITS * infer_unit]
            axes = [assumed[1:], *_SIGNED_UP_AXES * infer_up_axis]
            candidates = {Convention(unit, *axis) for unit in units for axis in axes} - {assumed}
            for fit in map(self._compute_fit, sorted(candidates)):
                confidences[fit] = self._evaluate_candidate(fit, assumed_fit)
        if not any(confidences.values()):
            if infer_unit:
                self._require_plausible_scale(assumed.unit)
            return assumed
        best = min(confidences, key=lambda fit: (-confidences[fit], fit.distance)).convention
        if list(confidences.values()).count(_Confidence.PLAIN) == 1 and best.sign > 0:
            return best
        raise _make_ambiguity_error(best, assumed)


def require_scan_convention(
    points: np.ndarray, sensor_height: float, check_unit: bool, check_up_axis: bool
) -> None:
    """Checks that the ground of a LiDAR scan is not where another unit or up axis would put it.

    Args:
        points: `[N, 3 or more]`, assumed to be in metres with z up and the sensor at the origin.
        sensor_height: the expected height of the sensor above the ground, in metres.
        check_unit: false if the unit is certain.
        check_up_axis: false if the up axis is certain.

    Raises:
        InputError: if the scan appears to have another unit or up axis.
    """
    height = sensor.estimate_sensor_height(points)
    for unit in _UNITS[1:] * check_unit:
        if _is_near(height * unit, sensor_height):
            raise InputError(
                f"The ground is {height:.4g} units below the sensor, not {sensor_height:g}. Pass "
                f"--unit={unit:g}, or else --sensor_height={height:.2g} (config.data.unit and "
                "config.data.sensor_height in training)."
            )
    if height or not check_up_axis:
        return
    for up_axis, sign in _SIGNED_UP_AXES[1:]:
        if sensor.estimate_sensor_height(sign * points, up_axis):
            raise InputError(
                f"The ground lies along {'+-'[sign > 0]}{'xyz'[up_axis]} from the sensor, but "
                "should lie along -z. Pass the up axis as --up (config.data.up_axis in training), "
                "after negating it if it points down."
            )
