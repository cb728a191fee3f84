"""Lists the files under an input directory, and accounts for each one that is not used."""

import collections
import os
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from datasets import reading
from datasets.scenes import sequences
from ops.errors import InputError

LABEL_SUFFIXES = (".labels", ".label", ".seg")
_KITTI_SCAN_DIRECTORIES = frozenset(("velodyne", "velodyne_points"))
INPUT_SUFFIXES = frozenset((*reading.FORMATS, *LABEL_SUFFIXES))

_DOCUMENTATION, _METADATA = "documentation", "poses, calibration or other metadata"
_TEXT_SUFFIXES = (".txt", ".csv", ".tsv")
# Per reason: the stems that are never clouds, and the words that a cloud's stem may also contain.
_AUXILIARY_NAME_PATTERNS = {
    _DOCUMENTATION: (
        re.compile(r"read_?me|licen[cs]e"),
        re.compile(r"read.?me|licen[cs]e|copying|copyright|notice|notes|change(log|s)|citation"),
    ),
    _METADATA: (
        re.compile(r"timestamps(_start|_end)?|times|pose|poses(_.*)?|calib(ration)?|instances"),
        re.compile(
            r"timestamp|calib|dataformat|metadata|classes|names|filelist|2category|alignment"
        ),
    ),
}
# These hold metadata only in a directory that also has KITTI's scans.
_KITTI_METADATA_DIRECTORY_PATTERN = re.compile(
    r"calib(ration)?|label_\d+|planes|(data_)?poses|ImageSets|voxels|predictions"
)
_POINT_ROW_PATTERN = re.compile(
    rb'(?m)^(?:[\w"-]*[ \t,;|"]+)?(?:[-+]?\.?\d[\d.eE+-]*(?:[ \t,;|"]+|\r?$)){3}'
)
_INSPECTED_BYTE_COUNT = 4096

type _Parts = tuple[str, ...]


class FileListing:
    """The files under a directory, and the reason why each of the others is skipped.

    Symbolic links are followed. A file or directory that several paths reach is listed once, under
    a path without a link if it has one. A hidden directory is skipped without being searched.

    Args:
        root: the directory. Any other path gives an empty listing.
        suffixes: the lower-case suffixes of the files to list.
        keep_broken_links: lists a broken link that has one of `suffixes`, so that reading it fails.

    Attributes:
        paths: the sorted files that are not skipped so far. Each starts with `root`.
    """

    def __init__(
        self,
        root: Path,
        suffixes: Collection[str] = INPUT_SUFFIXES,
        keep_broken_links: bool = False,
    ) -> None:
        self.root = root
        self._suffixes = suffixes
        self._keep_broken_links = keep_broken_links
        self._skipped_counts: collections.Counter[str] = collections.Counter()
        self._examples: dict[str, str] = {}
        self._used_paths: set[Path] = set()
        # Real paths. A file's key has the suffix by which it is read, which a link can change.
        self._visited_directories: set[str] = set()
        self._files: dict[tuple[str, str], _Parts] = {}
        self._pending_links: collections.deque[tuple[_Parts, str]] = collections.deque()
        real_root = os.path.realpath(root)
        if root.is_dir():
            self._scan_directory((), real_root)
        while self._pending_links:
            self._follow_link(*self._pending_links.popleft(), real_root)
        self.paths = [root / "/".join(parts) for parts in sorted(self._files.values())]
        self._files.clear()

    def _skip_entry(self, parts: _Parts, reason: str) -> None:
        self._skipped_counts[reason] += 1
        self._examples.setdefault(reason, "/".join(parts) or ".")

    def _scan_directory(self, parts: _Parts, real_path: str) -> None:
        if real_path in self._visited_directories:
            return self._skip_entry(parts, "directory already listed under another path")
        self._visited_directories.add(real_path)
        try:
            entries = sorted(os.scandir(real_path), key=lambda entry: entry.name)
        except OSError:
            return self._skip_entry(parts, "unreadable directory")
        for entry in entries:
            entry_parts = (*parts, entry.name)
            if entry.name.startswith((".", "__MACOSX")):
                is_directory = entry.is_dir(follow_symlinks=False)
                self._skip_entry(entry_parts, "hidden directory" if is_directory else "hidden")
            elif entry.is_symlink():
                self._pending_links.append((entry_parts, entry.path))
            elif entry.is_dir():
                self._scan_directory(entry_parts, entry.path)
            else:
                self._add_file(entry_parts, entry.path, entry.is_file())

    def _follow_link(self, parts: _Parts, link_path: str, real_root: str) -> None:
        target = Path(os.path.realpath(link_path))
        if target.is_dir():
            # An ancestor would also bring in all the files beside the directory.
            if any(Path(path).is_relative_to(target) for path in (link_path, real_root)):
                self._skip_entry(parts, "link to a parent directory")
            else:
                self._scan_directory(parts, str(target))
        elif target.exists():
            self._add_file(parts, str(target), target.is_file())
        elif self._keep_broken_links and Path(link_path).suffix.lower() in self._suffixes:
            self._add_file(parts, link_path, is_regular=True)
        else:
            self._skip_entry(parts, "broken link")

    def _add_file(self, parts: _Parts, real_path: str, is_regular: bool) -> None:
        stem, suffix = os.path.splitext(parts[-1].lower())  # noqa: PTH122 - Faster than a Path.
        if suffix not in self._suffixes:
            is_documentation = _AUXILIARY_NAME_PATTERNS[_DOCUMENTATION][0].fullmatch(stem)
            self._skip_entry(parts, _DOCUMENTATION if is_documentation else "unknown suffix")
        elif not is_regular:
            self._skip_entry(parts, "not a regular file")
        elif self._files.setdefault((real_path, suffix), parts) != parts:
            self._skip_entry(parts, "already listed under another path")

    def _get_relative_parts(self, path: Path) -> _Parts:
        return path.parts[len(self.root.parts) :]

    def skip_files(self, paths: Iterable[Path], reason: str) -> None:
        """Removes files from `paths`, and counts them in the summary.

        Args:
            paths: the files. Those that are not listed, or are marked as used, are ignored.
            reason: the phrase that follows their count, such as "without labels".
        """
        if skipped_paths := set(paths) - self._used_paths:
            for path in filter(skipped_paths.__contains__, self.paths):
                self._skip_entry(self._get_relative_parts(path), reason)
            self.paths = [path for path in self.paths if path not in skipped_paths]

    def list_clouds(self) -> list[Path]:
        """Skips documentation and metadata, such as KITTI's poses, calibration and timestamps.

        Returns:
            The remaining `paths`, without label files.
        """
        directories = [self._get_relative_parts(path)[:-1] for path in self.paths]
        metadata_directories = _find_kitti_metadata_directories(set(directories))
        paths_by_reason = collections.defaultdict(list)
        for path, directory in zip(self.paths, directories, strict=True):
            if directory in metadata_directories:
                paths_by_reason[_METADATA].append(path)
            elif reason := _classify_auxiliary_file(path):
                paths_by_reason[reason].append(path)
        for reason, paths in paths_by_reason.items():
            self.skip_files(paths, reason)
        return [path for path in self.paths if not is_label_file(path)]

    def mark_used(self, paths: Iterable[Path]) -> None:
        """Keeps files that are read out of the summary.

        Args:
            paths: the files, which need not be listed.
        """
        self._used_paths.update(paths)

    def summarize_skipped(self) -> str:
        """Skips all files that are not marked as used, and describes everything that was skipped.

        Returns:
            One line with the count and an example per reason, or "" if nothing was skipped.
        """
        if not self._used_paths.issuperset(self.paths):
            self.skip_files(self.list_clouds(), "outside the dataset's layout or splits")
            self.skip_files(self.paths, "sidecar labels")
        descriptions = [
            f"{file_count:,} {reason} ({_escape_name(self._examples[reason])}"
            f"{', ...' if file_count > 1 else ''})"
            for reason, file_count in self._skipped_counts.most_common()
        ]
        root_name = _escape_name(str(self.root))
        return f"Skipped in {root_name}: {'; '.join(descriptions)}." if descriptions else ""


def is_label_file(path: Path) -> bool:
    """Checks whether a file holds the labels of a cloud that is stored beside it.

    Args:
        path: the file, which is not opened.

    Returns:
        True if its suffix is in `LABEL_SUFFIXES`.
    """
    return path.suffix.lower() in LABEL_SUFFIXES


def select_kitti_scans(paths: Iterable[Path]) -> list[Path]:
    """Selects the files that lie in one of KITTI's scan directories.

    Args:
        paths: cloud files.

    Returns:
        Those in a directory `velodyne` or `velodyne_points/data`.
    """
    return [path for path in paths if sequences.find_drive_directory(path) != path.parent]


def reject_unpaired_labels(label_paths: Sequence[Path]) -> None:
    """Stops on label files whose cloud is missing, which would silently shrink the dataset.

    Args:
        label_paths: the label files without a cloud.

    Raises:
        InputError: if there is one.
    """
    if label_paths:
        other_count = len(label_paths) - 1
        raise InputError(
            f"{label_paths[0]} has labels, but there is no scan named {label_paths[0].stem}"
            + (f", and {other_count:,} more label files have no scan" if other_count else "")
            + ". Add or rename the scan, or remove the label file."
        )


def _escape_name(name: str) -> str:
    """Keeps line breaks and undecodable bytes out of the summary."""
    return name if name.isprintable() else repr(name)


def _find_kitti_metadata_directories(directories: set[_Parts]) -> set[_Parts]:
    """Returns those of `directories` that are or lie in one of KITTI's metadata directories."""
    scan_ancestors = {
        parts[:depth]
        for parts in directories
        if not _KITTI_SCAN_DIRECTORIES.isdisjoint(parts)
        for depth in range(len(parts))
    }
    return {
        parts
        for parts in directories
        for depth, name in enumerate(parts)
        if name == "oxts"
        or (
            _KITTI_METADATA_DIRECTORY_PATTERN.fullmatch(name)
            and parts[:depth] in scan_ancestors
            and parts[: depth + 1] not in scan_ancestors
        )
    }


def _has_point_rows(path: Path) -> bool:
    """Returns whether the start of a text file has a line of an optional id and three numbers."""
    try:
        with path.open("rb") as file:
            text = file.read(_INSPECTED_BYTE_COUNT)
    except OSError:
        return True  # The reader reports the cause.
    return bool(_POINT_ROW_PATTERN.search(text.replace(b"\0", b"")))  # UTF-16 has zero bytes.


def _classify_auxiliary_file(path: Path) -> str:
    """Returns the reason to skip a file that is documentation or metadata, or "" for a cloud."""
    suffix = path.suffix.lower()
    if suffix in (*_TEXT_SUFFIXES, ".npy"):
        stem = path.stem.lower()
        for reason, (stem_pattern, word_pattern) in _AUXILIARY_NAME_PATTERNS.items():
            if stem_pattern.fullmatch(stem) or (
                suffix in _TEXT_SUFFIXES and word_pattern.search(stem) and not _has_point_rows(path)
            ):
                return reason
    return ""
