"""Groups scan files into sequences of consecutive frames, by the numbers in their names."""

import re
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from datasets.scenes import frame_numbers
from datasets.scenes.frame_numbers import NumberField
from ops.errors import InputError

_SENSOR_PREFIX_PATTERN = re.compile(r"(?i)(?<![a-z])(os|lidar|laser|sensor|velo|vlp|cam)[a-z]*$")
_RECORDING_PREFIX_PATTERN = re.compile(r"(?i)(?<![a-z])(seq(uence)?|drive|run|scene|session)[-_]?$")
_MAX_SENSOR_COUNT = 10
_MIN_COUNTER_WIDTH = 3  # A number this wide is probably no sensor id.


class _Scan(NamedTuple):
    path: Path
    texts: tuple[str, ...]
    numbers: list[str]


def has_frame_number(path: Path) -> bool:
    """Checks whether a file's name can give its position in a sequence.

    Args:
        path: a scan file.

    Returns:
        True if its stem has a digit.
    """
    return any(map(str.isdecimal, path.stem))


def find_drive_directory(path: Path) -> Path:
    """Finds the directory whose name identifies a scan's drive.

    Args:
        path: a scan file.

    Returns:
        The parent of KITTI's `velodyne_points/data` or `velodyne`, or else the file's directory.
    """
    directory = path.parent
    if directory.parts[-2:] == ("velodyne_points", "data"):
        return directory.parents[1]
    return directory.parent if directory.name == "velodyne" else directory


def _group_scans(scans: Sequence[_Scan], keys: Iterable[Hashable]) -> list[list[_Scan]]:
    groups: dict[Hashable, list[_Scan]] = {}
    for scan, key in zip(scans, keys, strict=True):
        groups.setdefault(key, []).append(scan)
    return list(groups.values())


def _make_order_error(scans: Sequence[_Scan], cause: str) -> InputError:
    names = ", ".join(scan.path.name for scan in scans[:3]) + ", ..." * (len(scans) > 3)
    return InputError(
        f"The order of the scans {names} in {scans[0].path.parent} is unknown: {cause}. Rename "
        "them to one counter or timestamp each, such as 000001.bin, with one directory per "
        "sequence. Or pass them to `predict` one by one, in their order."
    )


def _is_named_id(field: NumberField, fields: Sequence[NumberField]) -> bool:
    """Returns whether the text before a varying number names a sensor or a recording."""
    other_fields = [other for other in fields if other is not field]
    if _SENSOR_PREFIX_PATTERN.search(field.prefix) and field.width < _MIN_COUNTER_WIDTH:
        return field.distinct_count < _MAX_SENSOR_COUNT and any(
            other.distinct_count > 1 or other.width >= _MIN_COUNTER_WIDTH for other in other_fields
        )
    return (
        bool(_RECORDING_PREFIX_PATTERN.search(field.prefix))
        and field.distinct_count < len(field.values)
        and any(other.distinct_count > 1 for other in other_fields)
    )


def _can_count_frames(field: NumberField) -> bool:
    return (
        field.is_time
        or field.width >= _MIN_COUNTER_WIDTH
        or field.distinct_count > _MAX_SENSOR_COUNT
    )


def _sort_indices(field: NumberField) -> tuple[int, ...]:
    return tuple(sorted(range(len(field.values)), key=field.values.__getitem__))


def _choose_frame_field(fields: Sequence[NumberField]) -> NumberField | None:
    """Returns the varying number that orders the frames, or None if that is ambiguous."""
    if unique_fields := [field for field in fields if field.distinct_count == len(field.values)]:
        candidates = (
            [field for field in unique_fields if field.is_time]
            or [field for field in unique_fields if field.is_counter]
            or unique_fields
        )
        return candidates[-1] if len(set(map(_sort_indices, candidates))) == 1 else None
    candidates = list(filter(_can_count_frames, fields)) or list(fields)
    *other_fields, last_field = candidates
    is_padded = any(digits.startswith("00") for digits in last_field.digits)
    if all(
        last_field.distinct_count >= other.distinct_count
        or (is_padded and (other.is_time or last_field.width > other.width))
        for other in other_fields
    ):
        return last_field
    *_, runner_up, best_field = sorted(candidates, key=lambda field: field.distinct_count)
    return best_field if best_field.distinct_count > 2 * runner_up.distinct_count else None


def _find_series_field(
    frame_field: NumberField, other_fields: Sequence[NumberField]
) -> NumberField | None:
    """Returns a number that separates sensors or recordings, if there is one."""
    scan_count = len(frame_field.values)
    if frame_field.distinct_count == scan_count:
        # A coarse time, a counter that restarts, or a point count does not separate anything.
        other_fields = [
            field
            for field in other_fields
            if 2 * field.distinct_count <= scan_count + 1
            and not field.is_time
            and not (_can_count_frames(field) and _is_increasing(field, _sort_indices(frame_field)))
        ]
    return min(other_fields, key=lambda field: field.distinct_count, default=None)


def _is_increasing(field: NumberField, order: Sequence[int]) -> bool:
    """Returns whether a number increases from most frames to the next."""
    steps = frame_numbers.compute_steps([field.values[index] for index in order])
    return 3 * sum(step > 0 for step in steps) > 2 * len(steps)


def _iter_series_sequences(scans: Sequence[_Scan]) -> Iterator[list[Path]]:
    """Yields the sequences of scans whose names differ only in their numbers."""
    if len(scans) == 1:
        yield [scans[0].path]
        return
    all_fields = frame_numbers.parse_fields(scans[0].texts, [scan.numbers for scan in scans])
    fields = [field for field in all_fields if field.distinct_count > 1]
    if not fields:
        raise _make_order_error(scans, "they have the same number")
    series_field = next((field for field in fields if _is_named_id(field, all_fields)), None)
    if not series_field:
        if not (frame_field := _choose_frame_field(fields)):
            raise _make_order_error(scans, "several numbers could be the frame")
        other_fields = [field for field in fields if field is not frame_field]
        series_field = _find_series_field(frame_field, other_fields)
        if not series_field:
            yield from _split_at_gaps(scans, frame_field, other_fields)
            return
    for series in _group_scans(scans, series_field.values):
        yield from _iter_series_sequences(series)


def _split_at_gaps(
    scans: Sequence[_Scan], frame_field: NumberField, other_fields: Sequence[NumberField]
) -> list[list[Path]]:
    """Sorts one series, and splits it where its counter or its timestamp misses a frame."""
    groups = _group_scans(scans, frame_field.values)
    if duplicates := next((group for group in groups if len(group) > 1), None):
        raise _make_order_error(duplicates, "they have the same number")
    order = _sort_indices(frame_field)
    gap_masks = [
        frame_numbers.detect_gaps([field.values[index] for index in order])
        for field in (frame_field, *other_fields)
        if field is frame_field
        or ((field.is_time or field.is_counter) and _is_increasing(field, order))
    ]
    sequences = [[scans[order[0]].path]]
    for index, *has_gaps in zip(order[1:], *gap_masks, strict=True):
        if any(has_gaps):
            sequences.append([])
        sequences[-1].append(scans[index].path)
    return sequences


def _iter_directory_sequences(scans: Sequence[_Scan]) -> Iterator[list[Path]]:
    """Yields the sequences of the scans in one directory that have one suffix."""
    groups = _group_scans(scans, (scan.texts for scan in scans))
    has_varying_text = 2 * sum(len(group) == 1 for group in groups) > len(scans) > 1
    first_numbers = {tuple(scan.numbers[:1]) for scan in scans}
    is_one_frame = len(first_numbers) == 1 and bool(scans[0].numbers)  # Of several sensors.
    if has_varying_text and not is_one_frame:
        # Such as 0001_car and 0002_van, or a counter followed by a hash.
        has_leading_counter = all(
            scan.numbers and scan.texts[0] == scans[0].texts[0] and not scan.texts[1][:1].isalpha()
            for scan in scans
        )
        if not has_leading_counter or len(scans) < 3:
            raise _make_order_error(scans, "their names share no counter or timestamp")
        groups = [[scan._replace(numbers=scan.numbers[:1]) for scan in scans]]
    for group in groups:
        yield from _iter_series_sequences(group)


def split_sequences(paths: Iterable[Path], named_paths: Collection[Path] = ()) -> list[list[Path]]:
    """Splits scan files into sequences without a missing frame.

    The files of a sequence have the same directory and suffix, and their names differ only in a
    counter, a timestamp or both. Any other text or number, such as a sensor's id, separates
    sequences. So does a step that exceeds 1.5 times the nominal one.

    Args:
        paths: scan files.
        named_paths: those of `paths` that the user listed one by one. If their names give no
            order, they are consecutive in the order of `paths`.

    Returns:
        The sequences, each sorted by frame.

    Raises:
        InputError: if the names of other files give no order, or more than one.
    """
    scans = [_Scan(path, *frame_numbers.split_stem(path.stem)) for path in paths]
    keys = (
        (path.absolute().parent, path.suffix.lower(), not numbers and path in named_paths)
        for path, _, numbers in scans
    )
    sequences = []
    for group in _group_scans(scans, keys):
        try:
            sequences += list(_iter_directory_sequences(group))
        except InputError:
            if not all(scan.path in named_paths for scan in group):
                raise
            sequences.append([scan.path for scan in group])
    return sequences
