"""Records the files that `predict` wrote, so that a later run replaces those and no others.

Each directory with results has a hidden record, with one JSON line per written file. A file is
written in a staging directory, then recorded, and only then renamed. A killed run therefore leaves
no result without an entry. An entry without its file is harmless, because it matches nothing.
"""

import contextlib
import fcntl
import hashlib
import json
import os
import secrets
import shutil
import stat
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ops.errors import InputError, translate_disk_full

RECORD_NAME = ".point2point-results.jsonl"
_STAGING_PREFIX = ".point2point-staging-"
_MAX_ENTRIES_PER_FILE = 2  # On average. A longer record is compacted.


class _Entry(NamedTuple):
    name: str
    size: int
    mtime_ns: int
    digest: str
    source_name: str


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


@contextlib.contextmanager
def _lock_directory(directory: Path, blocking: bool = True) -> Iterator[bool]:
    """Yields whether it took the directory's lock, which ends when its process is killed."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if blocking else fcntl.LOCK_NB))
            is_locked = True
        except OSError:  # Another process has it, or this is a network file system without locks.
            is_locked = False
        yield is_locked
    finally:
        os.close(descriptor)


class _Record:
    """The entries of one directory."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.path = directory / RECORD_NAME
        self.entries_by_name: dict[str, list[_Entry]] = {}
        self._inode, self._offset = 0, 0
        self.read_new_entries()

    def read_new_entries(self) -> None:
        """Reads what any process has appended since the last call."""
        with contextlib.suppress(OSError), self.path.open("rb") as file:
            if (inode := os.fstat(file.fileno()).st_ino) != self._inode:
                self.entries_by_name, self._inode, self._offset = {}, inode, 0
            file.seek(self._offset)
            complete_lines, line_break, _ = file.read().rpartition(b"\n")
            self._offset += len(complete_lines) + len(line_break)
            for line in filter(None, complete_lines.decode(errors="replace").split("\n")):
                try:
                    entry = _Entry(*json.loads(line))
                    self.entries_by_name.setdefault(entry.name, []).append(entry)
                except ValueError, TypeError:
                    continue  # A kill or a full disk truncated the line.

    def find_entry(self, path: Path) -> _Entry | None:
        """Returns the entry that a file of this directory still matches, if there is one."""
        if not (entries := self.entries_by_name.get(path.name)):
            return None
        try:
            status = path.lstat()
            entries = [entry for entry in reversed(entries) if entry.size == status.st_size]
            if not entries or not stat.S_ISREG(status.st_mode):
                return None
            if matches := [entry for entry in entries if entry.mtime_ns == status.st_mtime_ns]:
                return matches[0]
            digest = _hash_file(path)  # A copied or restored file has another time.
        except OSError:
            return None
        return next((entry for entry in entries if entry.digest == digest), None)

    @staticmethod
    def _format_entries(entries: Iterable[_Entry]) -> str:
        # The first line break ends a truncated line.
        return "\n" + "".join(f"{json.dumps(entry)}\n" for entry in entries)

    def append_entries(self, entries: Iterable[_Entry]) -> None:
        with self.path.open("a") as file:
            file.write(self._format_entries(entries))

    def compact_entries(self, staging_directory: Path) -> None:
        """Drops the entries that match no file, if they are most of the record. Needs the lock."""
        self.read_new_entries()
        entry_count = sum(map(len, self.entries_by_name.values()))
        if entry_count > _MAX_ENTRIES_PER_FILE * len(self.entries_by_name):
            entries = (self.find_entry(self.directory / name) for name in self.entries_by_name)
            temporary_path = staging_directory / RECORD_NAME
            temporary_path.write_text(self._format_entries(filter(None, entries)))
            temporary_path.replace(self.path)


def _get_file_id(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def reject_input_overwrite(input_paths: Iterable[Path], output_paths: Iterable[Path]) -> None:
    """Raises `InputError` if an output path is the same file as an input, also through a link."""
    paths_by_id = {file_id: path for path in output_paths if (file_id := _get_file_id(path))}
    for file_id in map(_get_file_id, input_paths) if paths_by_id else ():
        if file_id in paths_by_id:
            raise InputError(
                f"The output {paths_by_id[file_id]} would replace an input. "
                "Choose another --output."
            )


class ResultStore:
    """Recognises the results of earlier runs, and writes new ones. Threads may share it.

    Args:
        overwrite: also replaces files that are not unchanged results.
    """

    def __init__(self, overwrite: bool = False) -> None:
        self.overwrite = overwrite
        self._records: dict[str, _Record] = {}
        self._cleaned_directories: set[Path] = set()
        self._thread_lock = threading.Lock()

    def _get_record(self, path: Path) -> _Record:
        directory_name = os.path.dirname(path)  # noqa: PTH120 - Faster than hashing `path.parent`.
        if directory_name not in self._records:
            self._records[directory_name] = _Record(path.parent)
        return self._records[directory_name]

    def find_source_name(self, path: Path) -> str | None:
        """Returns the name of an unchanged result's input, or None for any other file."""
        entry = self._get_record(path).find_entry(path)
        return entry.source_name if entry else None

    def is_result(self, path: Path) -> bool:
        """Returns whether `predict` wrote a file, and it has not changed since."""
        return self.find_source_name(path) is not None

    def reject_foreign_files(self, output_paths: Iterable[Path]) -> None:
        """Raises `InputError` if writing would replace anything but an unchanged result."""
        if self.overwrite:
            return
        foreign_paths = [
            path
            for path in output_paths
            if not self.is_result(path)
            and path.exists(follow_symlinks=False)
            and not path.is_dir(follow_symlinks=False)  # Writing fails, and replaces nothing.
        ]
        if foreign_paths:
            path, other_count = foreign_paths[0], len(foreign_paths) - 1
            is_recorded = path.name in self._get_record(path).entries_by_name
            cause = "has changed since predict wrote it" if is_recorded else "is no recorded result"
            raise InputError(
                f"{path} exists and {cause}"
                + (f", and {other_count:,} more would be replaced" if other_count else "")
                + ". Choose another --output, or pass --overwrite."
            )

    def _clean_directory(self, directory: Path, staging_directory: Path) -> None:
        """Removes the staging directories of killed runs, and obsolete entries."""
        self._cleaned_directories.add(directory)
        for path in directory.glob(f"{_STAGING_PREFIX}*"):
            with contextlib.suppress(OSError), _lock_directory(path, blocking=False) as is_unused:
                if is_unused:
                    shutil.rmtree(path)
        self._get_record(directory / RECORD_NAME).compact_entries(staging_directory)

    @contextlib.contextmanager
    def stage_files(self, directory: Path, source_name: str = "") -> Iterator[Path]:
        """Publishes the files that the body writes, unless it raises an exception.

        Args:
            directory: receives the files. It is created if necessary.
            source_name: the file name of the input from which they are computed.

        Yields:
            An empty directory, in which the body writes files under their final names.

        Raises:
            InputError: if a file would replace anything but an unchanged result, or the disk is
                full.
        """
        with translate_disk_full(directory), contextlib.ExitStack() as stack:
            directory.mkdir(parents=True, exist_ok=True)
            with self._thread_lock, _lock_directory(directory):
                staging_directory = directory / f"{_STAGING_PREFIX}{secrets.token_hex(8)}"
                staging_directory.mkdir()
                stack.enter_context(_lock_directory(staging_directory))
                stack.callback(shutil.rmtree, staging_directory, ignore_errors=True)
                if directory not in self._cleaned_directories:
                    self._clean_directory(directory, staging_directory)
            try:
                yield staging_directory
            except InputError as error:
                error.args = (str(error).replace(str(staging_directory), str(directory)),)
                raise
            self._publish_files(staging_directory, source_name)

    def _publish_files(self, staging_directory: Path, source_name: str) -> None:
        directory, entries = staging_directory.parent, []
        for path in sorted(staging_directory.iterdir()):
            status = path.stat()
            entries.append(
                _Entry(path.name, status.st_size, status.st_mtime_ns, _hash_file(path), source_name)
            )
        output_paths = [directory / entry.name for entry in entries]
        if blocked_path := next(filter(Path.is_dir, output_paths), None):
            raise InputError(f"{blocked_path} is a directory. Rename it, or change --output.")
        with self._thread_lock, _lock_directory(directory):
            record = self._get_record(directory / RECORD_NAME)
            record.read_new_entries()
            self.reject_foreign_files(output_paths)  # One may have appeared since the run began.
            record.append_entries(entries)
            for path in output_paths:
                (staging_directory / path.name).replace(path)
