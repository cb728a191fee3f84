"""Caches values that are computed from files' contents, so that each file is read once."""

import hashlib
import itertools
import json
from collections.abc import Callable, Iterable
from pathlib import Path

import filelock
import tqdm

from datasets.writing import write_atomically
from ops import threads


def hash_file(path: Path) -> str:
    """Hashes a file's bytes.

    Args:
        path: the file.

    Returns:
        The first 128 bits of its SHA-256, in hexadecimal.
    """
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def _read_file_version(path: Path) -> list[int]:
    """Unlike the modification time, the status change time survives no edit."""
    status = path.stat()
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def map_files(
    function: Callable[[Path], str], paths: Iterable[Path], cache_file: Path, title: str
) -> dict[Path, str]:
    """Applies a function in parallel to the files that changed since their result was cached.

    Args:
        function: depends only on a file's content.
        paths: the files.
        cache_file: the JSON file of this function's results. Processes may share it.
        title: the label of the progress bar.

    Returns:
        The result for each of `paths`.

    Raises:
        OSError: if a file is unreadable, or `cache_file` is not writable.
    """
    keys = {path: str(path.absolute()) for path in paths}
    if not keys:
        return {}
    cache_file.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(f"{cache_file}.lock"):
        try:
            entries = json.loads(cache_file.read_bytes())
        except FileNotFoundError, ValueError:
            entries = {}
        versions = {path: _read_file_version(path) for path in keys}
        stale_paths = [
            path for path, key in keys.items() if entries.get(key, [None])[0] != versions[path]
        ]
        bar = tqdm.tqdm(desc=title, total=len(stale_paths), leave=False, disable=None, delay=1)
        try:
            for batch in itertools.batched(stale_paths, 4 * threads.THREAD_COUNT, strict=False):
                for path, result in zip(batch, threads.map_parallel(function, batch), strict=True):
                    entries[keys[path]] = [versions[path], result]
                bar.update(len(batch))
        finally:  # An interrupted command keeps its progress.
            bar.close()
            if stale_paths:
                with write_atomically(cache_file) as temporary_path:
                    temporary_path.write_text(json.dumps(entries))
    return {path: entries[key][1] for path, key in keys.items()}
