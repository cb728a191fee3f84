"""Finds the files that must share a split: near-duplicates, and the scans of one drive."""

import collections
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import PurePosixPath

import numpy as np

from datasets.scenes.sketches import Sketch, find_duplicate_pairs
from datasets.scenes.splits import Relations, Source

_NUMBER_PATTERN = re.compile(r"\d+")
# A bare counter or timestamp, or a word for a sensor's output.
_FRAME_NAME_PATTERN = re.compile(
    r"^[\W_\d]*\d{4}[\W_\d]*$|scan.?\d{3}|frame|sweep|velodyne|drive", re.I
)
_MIN_TIMESTAMP = 10**8
_MAX_RANGE_RATIO = 0.4  # A LiDAR scan has about 0.2, and a room at the origin 0.6.
_MIN_TURN_COUNT = 3
_MIN_TURN_COSINE = 0.8

_Pair = tuple[str, str]


def _label_components(pairs: Iterable[_Pair]) -> dict[str, str]:
    """Maps each name in `pairs` to the smallest name of its connected component."""
    parents: dict[str, str] = {}

    def find_root(name: str) -> str:
        while (parent := parents.setdefault(name, name)) != name:
            parents[name] = parents[parent]  # Shortens the path.
            name = parent
        return name

    for pair in pairs:
        smaller_root, larger_root = sorted(map(find_root, pair))
        parents[larger_root] = smaller_root
    return {name: find_root(name) for name in list(parents)}


def _iter_format_pairs(names: Iterable[str]) -> Iterator[_Pair]:
    """Pairs files that differ only in their suffix, or in directories named after the suffix."""
    first_names: dict[tuple, str] = {}
    for name in names:
        path = PurePosixPath(name.lower())
        directories = tuple(part.replace(path.suffix[1:], "") for part in path.parts[:-1])
        for key in ((path.parent, path.stem), (*filter(None, directories), path.stem)):
            if (first_name := first_names.setdefault(key, name)) != name:
                yield first_name, name


def _is_counter_reset(previous_numbers: Sequence[int], numbers: Sequence[int]) -> bool:
    """Whether a new recording starts, as from drive1_0099 to drive2_0000."""
    changes = [pair for pair in zip(previous_numbers, numbers, strict=True) if pair[0] != pair[1]]
    return len(changes) > 1 and changes[0][1] < _MIN_TIMESTAMP and changes[-1][1] <= 1


def _iter_series(names: Iterable[str]) -> Iterator[list[str]]:
    """Yields the files of one directory whose names differ only in numbers, in numeric order."""
    frames_by_template = collections.defaultdict(list)
    for name in names:
        path = PurePosixPath(name)
        numbers = list(map(int, _NUMBER_PATTERN.findall(path.name)))
        frames_by_template[path.parent, *_NUMBER_PATTERN.split(path.name)].append((numbers, name))
    for frames in frames_by_template.values():
        frames.sort()
        series = [frames[0][1]]
        for (previous_numbers, _), (numbers, name) in itertools.pairwise(frames):
            if _is_counter_reset(previous_numbers, numbers):
                yield series
                series = []
            series.append(name)
        yield series


def _is_drive(names: Sequence[str], sketches: Sequence[Sketch]) -> bool:
    """Whether a series is one recording, not independent scenes or the tiles of a survey."""
    steps = np.diff([sketch.centre for sketch in sketches], axis=0)
    step_lengths = np.linalg.norm(steps, axis=1)
    if np.median(step_lengths) > np.median([sketch.radius for sketch in sketches]):
        return False  # Successive clouds do not overlap.
    is_sensor_centred = np.median([sketch.range_ratio for sketch in sketches]) < _MAX_RANGE_RATIO
    if is_sensor_centred or _FRAME_NAME_PATTERN.search(PurePosixPath(names[0]).stem):
        return True
    # Registered scans follow a smooth trajectory. Similar shape is no evidence: rooms have it too.
    directions = steps / np.maximum(step_lengths, 1e-12)[:, None]
    cosines = (directions[1:] * directions[:-1]).sum(axis=1)
    return len(cosines) >= _MIN_TURN_COUNT and bool(np.median(cosines) > _MIN_TURN_COSINE)


def _select_redundant_names(pairs: Iterable[_Pair], sketches: Mapping[str, Sketch]) -> set[str]:
    """Returns the names that duplicate a retained file, which has at least as many points."""
    ranked_pairs = sorted(
        sorted((-sketches[name].point_count, name) for name in pair) for pair in pairs
    )
    redundant_names: set[str] = set()
    for (_, larger_name), (_, smaller_name) in ranked_pairs:
        if larger_name not in redundant_names:
            redundant_names.add(smaller_name)
    return redundant_names


def find_relations(encoded_sketches: Mapping[str, str], detect_drives: bool) -> Relations:
    """Finds the near-duplicates and the drives among a dataset's files.

    Args:
        encoded_sketches: for each file's relative POSIX path, the result of `encode_file_sketch`.
        detect_drives: whether numbered files can be consecutive scans.

    Returns:
        The relations, which do not depend on the order of the files.
    """
    sketches = {name: Sketch.from_text(text) for name, text in encoded_sketches.items() if text}
    drives = [
        series
        for series in (_iter_series(sketches) if detect_drives else ())
        if len(series) > 1 and _is_drive(series, [sketches[name] for name in series])
    ]
    drive_names = {name: drive[0] for drive in drives for name in drive}
    # The scans of a stationary sensor are alike, but they are not copies.
    copy_pairs = [
        (a, b)
        for a, b in find_duplicate_pairs(sketches)
        if drive_names.get(a, a) != drive_names.get(b, b)
        or encoded_sketches[a] == encoded_sketches[b]
    ]
    duplicate_pairs = [*copy_pairs, *_iter_format_pairs(sorted(encoded_sketches))]
    return Relations(
        _label_components(duplicate_pairs),
        _label_components([*duplicate_pairs, *drive_names.items()]),
        {name: index for drive in drives for index, name in enumerate(drive)},
        frozenset(_select_redundant_names(copy_pairs, sketches)),
    )


def find_copied_sequences(
    sequences: Sequence[Sequence[Source]],
    compute_sketches: Callable[[Sequence[Source]], Mapping[str, str]],
) -> list[Source]:
    """Finds the sequences of scans that repeat an earlier one, in any file format.

    Args:
        sequences: each in frame order.
        compute_sketches: gives `encode_file_sketch` by source name. It receives only the first,
            middle and last scan of the sequences that have the length of another.

    Returns:
        The scans of the copies.
    """
    length_counts = collections.Counter(map(len, sequences))
    samples = {
        (index, position): sequence[position * (len(sequence) - 1) // 2]
        for index, sequence in enumerate(sequences)
        for position in range(3)
        if length_counts[len(sequence)] > 1
    }
    texts = compute_sketches(list(samples.values()))
    sketches = {
        key: Sketch.from_text(texts[scan.name]) for key, scan in samples.items() if texts[scan.name]
    }
    match_counts = collections.Counter(
        (index, copy_index)
        for (index, position), (copy_index, copy_position) in find_duplicate_pairs(sketches)
        if position == copy_position and len(sequences[index]) == len(sequences[copy_index])
    )
    copy_indices = {pair[1] for pair, match_count in match_counts.items() if match_count == 3}
    return [scan for index in sorted(copy_indices) for scan in sequences[index]]
