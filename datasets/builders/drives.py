"""KITTI raw (Geiger et al. 2013), KITTI odometry, and any directories of consecutive scans.

A drive is one recording. A sequence is a part of a drive that has no missing scan and lies in one
split.
"""

import fnmatch
import functools
import itertools
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, override

import numpy as np
import tqdm

from datasets import discovery
from datasets.builders import preparation
from datasets.scenes import relations, sequences, splits
from datasets.scenes.reader import SceneReader
from datasets.scenes.splits import Source, SourcesBySplit, SplitPatterns
from datasets.transforms import scans
from datasets.transforms.subsets import Record
from ops.errors import InputError

_DRIVE_PATTERN = re.compile(r"(.+?)(?::(-?\d*):(-?\d*))?")  # NAME or NAME:START:STOP
_HOLDOUT_FRACTION = 0.15
_MIN_SCAN_COUNT = 9  # One window for each split.
_READER_FIELDS = ("columns", "up_axis", "unit", "min_range")

_SourcesByDrive = dict[str, list[Source]]


class ScanWindows(Sequence[Record]):
    """Sliding windows over scans: one for each scan with a predecessor and a successor.

    A window has the keys `drive` (its name), `past` (`Scan`s up to and including the current one)
    and `future` (the following `Scan`s). Both lists are truncated at the ends of the sequence.

    Args:
        records: the prepared scans of one split.
        sequence_ranges: for each sequence, its drive's name and its indices in `records`.
        history_length: the maximum length of `past`.
        future_length: the maximum length of `future`.
    """

    def __init__(
        self,
        records: Sequence[Record],
        sequence_ranges: Sequence[tuple[str, range]],
        history_length: int,
        future_length: int,
    ) -> None:
        self.records = records
        self.history_length, self.future_length = history_length, future_length
        self._windows = [
            (drive, sequence, scan_index)
            for drive, sequence in sequence_ranges
            for scan_index in sequence[1:-1]
        ]

    def __len__(self) -> int:
        return len(self._windows)

    def _read_scans(self, start_index: int, stop_index: int) -> list[scans.Scan]:
        records = (self.records[index] for index in range(start_index, stop_index))
        return [scans.Scan(*(record[key] for key in scans.Scan._fields)) for record in records]

    def __getitem__(self, index: int) -> Record:  # type: ignore[override]
        drive, sequence, scan_index = self._windows[index]
        next_index = scan_index + 1
        start_index = max(sequence.start, next_index - self.history_length)
        stop_index = min(sequence.stop, next_index + self.future_length)
        return {
            "drive": drive,
            "past": self._read_scans(start_index, next_index),
            "future": self._read_scans(next_index, stop_index),
        }


class Drives(preparation.Builder):
    """Consecutive LiDAR scans after ground removal, projected to 2D, with the sensor's motion.

    Each record holds the fields of one `Scan`.

    Args:
        root: the directory of the scans.
        cache: the directory for prepared data.
        sensor_height: the sensor's height above the ground, in metres.
        extent: half the side of the square box around the sensor, in metres.
        split_patterns: substrings of drive names, each with an optional slice of its scans as in
            `0052:-25:`. Without patterns, `DEFAULT_SPLITS` applies if all its drives exist.
            Otherwise whole drives are held out, or the last scans of each if there are under 3.
        ground_removal: None opens the scans that release 0.4.0 prepared, which record no method.
        reader: converts the files to metres with z up, and sets the minimum range.

    Raises:
        InputError: if `root` has no numbered scans, their order is ambiguous, or a pattern matches
            no drive.
    """

    LAYOUT = (
        "<date>/<drive>/velodyne_points/data/*.bin, sequences/<NN>/velodyne/*.bin, "
        "or directories of numbered scans (at least 3 consecutive scans per split)"
    )
    DOWNLOAD = "KITTI's raw or odometry scans from cvlibs.net/datasets/kitti"
    ORDERED = True
    # Drives of KITTI's first day. The test split has one moving and one stationary vehicle.
    DEFAULT_SPLITS = SplitPatterns(("0005:-20:", "0013:-20:"), ("0001", "0052:-25:"))

    def __init__(
        self,
        root: str | Path = "",
        cache: str | Path = "",
        sensor_height: float = 1.723,
        extent: float = 30.0,
        split_patterns: SplitPatterns = SplitPatterns(),  # noqa: B008
        ground_removal: str | None = scans.GROUND_REMOVAL,
        reader: SceneReader = scans.DEFAULT_READER,
    ) -> None:
        self.reader = reader
        self.split_patterns = split_patterns
        self.ground_removal = ground_removal
        method = {name: getattr(reader, name) for name in _READER_FIELDS}
        method = {"ground_removal": ground_removal, **method} if ground_removal else {}
        super().__init__(root, cache, sensor_height=sensor_height, extent=extent, **method)

    def is_available(self) -> bool:
        """Checks whether `load_splits` can provide scans with this `ground_removal`.

        Returns:
            True if the method is the current one, or the scans are already prepared with it.
        """
        return self.ground_removal == scans.GROUND_REMOVAL or self.is_prepared()

    def _list_drives(self) -> _SourcesByDrive:
        """Lists each drive's scans in order. A source's group identifies its sequence."""
        paths = self.listing.list_clouds()
        unnumbered_paths = itertools.filterfalse(sequences.has_frame_number, paths)
        self.listing.skip_files(unnumbered_paths, "without a frame number")
        paths = list(filter(sequences.has_frame_number, paths))
        drives: _SourcesByDrive = {}
        for sequence in sequences.split_sequences(discovery.select_kitti_scans(paths) or paths):
            directory = sequences.find_drive_directory(sequence[0])
            synced_directory = Path(str(directory).removesuffix("_extract") + "_sync")
            if directory.name.endswith("_extract") and synced_directory.exists():
                # They could leak into another split.
                self.listing.skip_files(sequence, "duplicates of synced scans")
                continue
            drive = directory.absolute().name
            if self.root in directory.parents:
                drive = directory.relative_to(self.root).as_posix()
            scan_names = [path.relative_to(self.root).as_posix() for path in sequence]
            drives.setdefault(drive, []).extend(
                Source(scan_name, (path,), f"{drive}\n{scan_names[0]}")
                for scan_name, path in zip(scan_names, sequence, strict=True)
            )
        return drives

    def _remove_copies(self, drives: _SourcesByDrive) -> tuple[_SourcesByDrive, list[Source]]:
        """Separates the sequences that repeat another, if the splits are automatic."""
        if self.split_patterns != SplitPatterns():
            return drives, []
        sources = list(itertools.chain(*drives.values()))
        copies = relations.find_copied_sequences(
            [list(members) for _, members in itertools.groupby(sources, lambda item: item.group)],
            functools.partial(self._read_sketches, columns=self.reader.columns),
        )
        if not copies or len(sources) - len(copies) < _MIN_SCAN_COUNT:
            return drives, []
        print(f"Skipping {len(copies)} copies of other scans, such as {copies[0].name}.")
        copy_set = set(copies)
        originals = {
            drive: [source for source in members if source not in copy_set]
            for drive, members in drives.items()
        }
        return {drive: members for drive, members in originals.items() if members}, copies

    def _match_split_patterns(self, drives: _SourcesByDrive) -> SourcesBySplit:
        """Returns the test and validation scans that the user's or the default patterns select."""
        has_default_drives = all(
            _match_scans(drives, pattern)
            for pattern in (*self.DEFAULT_SPLITS.validation, *self.DEFAULT_SPLITS.test)
        )
        patterns = self.split_patterns
        if has_default_drives and not (patterns.validation or patterns.test):
            patterns = self.DEFAULT_SPLITS
        matches_by_split: SourcesBySplit = {"test": [], "validation": []}
        for split, sources in matches_by_split.items():
            for pattern in getattr(patterns, split):
                if not (matches := _match_scans(drives, pattern)):
                    raise InputError(
                        f"config.data.{split} has the pattern {pattern}, which matches no scan in "
                        f"{self.root}. Its drives include "
                        f"{', '.join(itertools.islice(drives, 8))}. "
                        "Fix the pattern, or leave the field empty."
                    )
                sources += matches
        return matches_by_split

    @override
    def list_sources(self) -> SourcesBySplit:
        drives, copies = self._remove_copies(self._list_drives())
        if not drives:
            return {}
        # Maps each scan that has no split yet to its drive.
        unassigned = {source: drive for drive, sources in drives.items() for source in sources}
        hold_out_drives = len(drives) >= len(splits.SPLITS)
        matches_by_split = self._match_split_patterns(drives)
        sources_by_split = {}
        if self.split_patterns.all_test:
            matches_by_split = {"test": matches_by_split["test"] or list(unassigned)}
        for split in sorted(matches_by_split, key=lambda split: not matches_by_split[split]):
            remaining_drives = {
                drive: list(sources)
                for drive, sources in itertools.groupby(unassigned, key=unassigned.__getitem__)
            }
            selected = matches_by_split[split] or _select_holdout(remaining_drives, hold_out_drives)
            sources_by_split[split] = [
                source for source in selected if unassigned.pop(source, None) is not None
            ]
        sources_by_split["train"] = [] if self.split_patterns.all_test else list(unassigned)
        scan_indices = {
            source: index for index, source in enumerate(itertools.chain(*drives.values()))
        }
        return {
            split: _assign_sequences(sources, scan_indices)
            for split, sources in sources_by_split.items()
        } | ({splits.UNUSED: copies} if copies else {})

    @override
    def make_features(self) -> dict[str, Any]:
        return {
            "nearby": preparation.make_array_feature((None, 2), np.float32),
            "standing": preparation.make_array_feature((3, None), np.bool_),
            "motion": preparation.make_array_feature((3, 3), np.float64),
        }

    @override
    def convert_sources(self, sources: Sequence[Source]) -> Iterator[tuple[Source, dict[str, Any]]]:
        # Serial, because each scan's registration is initialised with the previous motion.
        sensor_height, extent = self.settings["sensor_height"], self.settings["extent"]
        for _, sequence in itertools.groupby(sources, key=lambda source: source.group):
            preprocessor = scans.ScanPreprocessor(
                sensor_height,
                extent,
                use_next_pose=True,
                use_previous_pose=True,
                reader=self.reader,
            )
            for source in sequence:
                try:
                    scan = preprocessor(source.files[0])
                except InputError as error:
                    tqdm.tqdm.write(f"Skipped an invalid scan: {error}", file=sys.stderr)
                    self.info.metadata.setdefault("left_out", []).append(source.name)
                    preprocessor.skip_scan()
                    # A placeholder keeps the records aligned with the sources.
                    scan = scans.Scan.from_points(np.zeros((1, 2), np.float32), np.eye(3))
                yield source, scan._asdict()

    @override
    def load_splits(
        self, history_length: int = 2, future_length: int = 1
    ) -> dict[str, Sequence[Record]]:
        """Prepares the scans if needed, and opens them as sliding windows.

        Args:
            history_length: the maximum number of scans in `past`, including the current one.
            future_length: the maximum number of scans in `future`.

        Returns:
            The `ScanWindows` of each split. No window contains or spans an invalid scan.

        Raises:
            InputError: if `is_available` is false, or the disk is full.
        """
        if not self.is_available():
            raise InputError(
                f"{self.data_path} does not exist, and this release prepares scans only with "
                f"ground_removal={scans.GROUND_REMOVAL!r}, got {self.ground_removal!r}."
            )
        records_by_split = super().load_splits()
        return {
            split: ScanWindows(
                records, self._list_sequence_ranges(split), history_length, future_length
            )
            for split, records in records_by_split.items()
        }

    def _list_sequence_ranges(self, split: str) -> list[tuple[str, range]]:
        """Lists the drive and the record indices of each sequence of valid prepared scans."""
        skipped_names = set(self.info.metadata.get("left_out", ()))
        keys = (
            (source.group, source.name in skipped_names) for source in self.sources_by_split[split]
        )
        sequence_ranges, stop_index = [], 0
        for (group, is_skipped), members in itertools.groupby(keys):
            start_index, stop_index = stop_index, stop_index + len(list(members))
            if not is_skipped:
                sequence_ranges.append((group.partition("\n")[0], range(start_index, stop_index)))
        return sequence_ranges


def _match_scans(drives: _SourcesByDrive, pattern: str) -> list[Source]:
    """Returns the scans that a pattern `NAME` or `NAME:START:STOP` selects."""
    name, *bounds = _DRIVE_PATTERN.fullmatch(pattern).groups()  # type: ignore[union-attr]
    matches = [drive for drive in drives if fnmatch.fnmatch(f"/{drive}/", f"*[!0-9]{name}[!0-9]*")]
    # 09 also matches the date in 2011_09_26_drive_0001, so prefer a match of the last number.
    last_number_matches = [drive for drive in matches if re.findall(r"\d+", drive)[-1:] == [name]]
    scan_slice = slice(*(int(bound) if bound else None for bound in bounds))
    return [
        source for drive in last_number_matches or matches for source in drives[drive][scan_slice]
    ]


def _select_holdout(drives: _SourcesByDrive, hold_out_drives: bool) -> list[Source]:
    """Selects the scans of a split without patterns: whole drives, or the end of each drive."""
    if hold_out_drives and len(drives) > 1:
        candidates = [Source(drive, ()) for drive in drives]
        _, held_out = splits.split_by_hash(candidates, _HOLDOUT_FRACTION)
        return [source for drive in held_out for source in drives[drive.name]]
    return [
        source
        for sources in drives.values()
        for source in sources[-max(3, round(_HOLDOUT_FRACTION * len(sources))) :]
    ]


def _assign_sequences(sources: Sequence[Source], scan_indices: dict[Source, int]) -> list[Source]:
    """Sorts one split's scans, and starts a new group after each scan of another split."""
    sorted_sources = sorted(sources, key=scan_indices.__getitem__)
    return [
        source._replace(group=f"{source.group}\n{scan_indices[source] - index}")
        for index, source in enumerate(sorted_sources)
    ]
