"""Plans the output paths of `predict`, and continues after a failed file."""

import collections
import dataclasses
import os
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import tqdm

from datasets import writing
from datasets.formats.cloud import Columns
from datasets.formats.failures import describe_failure, is_failure
from datasets.scenes.reader import Overrides
from experiments import console
from experiments.inference import results
from ops import threads
from ops.errors import DiskFullError, InputError

_AXES = ("x", "y", "z")
_FORMATS = ("same", "ply", "npy")
_MAX_PARALLEL_FILE_BYTES = 10_000_000
# In a row. One large result can fill a disk on which the following ones still fit.
_MAX_DISK_FULL_FAILURES = 3


@dataclasses.dataclass(frozen=True)
class Options:
    """The flags of `python -m experiments.predict`.

    Attributes:
        format: of the output: "same" (PLY if the input's format cannot hold it), "ply" or "npy".
        columns: the column names of files without a header, such as `("x", "y", "z", "r")`.
        up: the up axis of the files: "x", "y" or "z". The default is that of the training data.
        unit: the length unit of files that state none, in metres.
        votes: segmentation: the number of test-time augmentation passes.
        category: part segmentation: the object category. The default is the most probable one.
        preview: segmentation: also writes a PNG of each file.
        sensor_height: occupancy: metres above the ground.
        min_range: metres. Nearer points of a LiDAR scan are the vehicle, and are dropped.
        ahead: occupancy: the forecast horizon, in scans.
        animation: occupancy: also writes a GIF of predicted and observed grids.
        encode: reconstruction: writes latent codes, as .npz files.
        decode: reconstruction: reads such latent codes.
        overwrite: also replaces files that are not unchanged results. Inputs are never replaced.

    Raises:
        InputError: if a value is out of range, or both `encode` and `decode` are set.
    """

    format: str = "same"
    columns: Columns = ()
    up: str | None = None
    unit: float | None = None
    votes: int | None = None
    category: str = ""
    preview: bool = False
    sensor_height: float | None = None
    min_range: float | None = None
    ahead: int = 1
    animation: bool = False
    encode: bool = False
    decode: bool = False
    overwrite: bool = False

    def __post_init__(self) -> None:
        for name, choices in {"format": _FORMATS, "up": (*_AXES, None)}.items():
            if (value := getattr(self, name)) not in choices:
                raise InputError(
                    f"--{name} must be one of {', '.join(filter(None, choices))}, got {value!r}."
                )
        for name in ("unit", "votes", "sensor_height", "ahead"):
            if (value := getattr(self, name)) is not None and not 0 < value < float("inf"):
                raise InputError(f"--{name} must be finite and above 0, got {value}.")
        if not 0 <= (self.min_range or 0) < float("inf"):
            raise InputError(f"--min_range must be finite and at least 0, got {self.min_range}.")
        if self.encode and self.decode:
            raise InputError("Pass --encode or --decode, not both.")

    def make_overrides(self) -> Overrides:
        """Returns the options that describe the input files."""
        up_axis = None if self.up is None else _AXES.index(self.up)
        return Overrides(self.columns, up_axis, self.unit, self.min_range)

    def choose_suffix(self, input_path: Path, has_attributes: bool = False) -> str:
        """Returns the suffix of an output cloud, which may need to store per-point attributes."""
        if self.format == "same":
            return writing.choose_output_suffix(input_path, has_attributes)
        return f".{self.format}"


class Job(NamedTuple):
    """One input file and the paths of its outputs."""

    input_path: Path
    output_path: Path
    output_stem: str

    def make_sidecar_path(self, suffix: str) -> Path:
        """Returns the path of an additional output, such as a preview."""
        return self.output_path.with_name(self.output_stem + suffix)


class Batch(NamedTuple):
    """The inputs and the destination of one run.

    Attributes:
        input_paths: the files to process.
        output_directory: the root of the outputs.
        store: publishes the outputs.
        named_paths: those of `input_paths` that were not found by searching a directory.
    """

    input_paths: Sequence[Path]
    output_directory: Path
    store: results.ResultStore
    named_paths: Collection[Path] = ()

    def validate_outputs(self, output_paths: Sequence[Path]) -> None:
        """Raises `InputError` if an output would replace an input, or a file that is no result."""
        if self.output_directory.exists() and not self.output_directory.is_dir():
            raise InputError(
                f"--output must be a directory, but {self.output_directory} is a file."
            )
        results.reject_input_overwrite(self.input_paths, output_paths)
        self.store.reject_foreign_files(output_paths)

    def plan_jobs(
        self, choose_suffix: Callable[[Path], str], sidecar_suffixes: Sequence[str] = ()
    ) -> list[Job]:
        """Names each output after its input. On a collision, keeps its directories and suffix.

        Args:
            choose_suffix: maps an input path to the suffix of its output.
            sidecar_suffixes: those of each job's additional outputs.

        Returns:
            One job per input.

        Raises:
            InputError: as `validate_outputs` does.
        """
        input_paths = self.input_paths
        suffixes = list(map(choose_suffix, input_paths))
        directories = self._choose_directories(suffixes)
        stem_keys = list(zip(directories, (path.stem.lower() for path in input_paths), strict=True))
        stem_counts = collections.Counter(stem_keys)
        jobs, output_paths = [], []
        used_names: dict[Path, set[str]] = collections.defaultdict(set)
        for path, suffix, stem_key in zip(input_paths, suffixes, stem_keys, strict=True):
            directory = stem_key[0]
            stem = path.name if stem_counts[stem_key] > 1 else path.stem
            names = [path.name if suffix == path.suffix else stem + suffix]
            names += [stem + sidecar_suffix for sidecar_suffix in sidecar_suffixes]
            # Such as names that differ only in case.
            while not used_names[directory].isdisjoint(map(str.lower, names)):
                stem, names = f"_{stem}", [f"_{name}" for name in names]
            used_names[directory].update(map(str.lower, names))
            jobs.append(Job(path, directory / names[0], stem))
            output_paths += [directory / name for name in names]
        self.validate_outputs(output_paths)
        return jobs

    def _choose_directories(self, suffixes: Sequence[str]) -> list[Path]:
        """Returns each output's directory, which mirrors its input's if names would collide."""
        parents = [os.path.dirname(os.path.abspath(path)) for path in self.input_paths]  # noqa: PTH100, PTH120
        names = [
            (path.stem + suffix).lower()
            for path, suffix in zip(self.input_paths, suffixes, strict=True)
        ]
        if len(set(zip(parents, names, strict=True))) == len(set(names)):
            return [self.output_directory] * len(parents)
        common_root = os.path.commonpath(set(parents))
        mirrored_directories = {
            parent: self.output_directory / Path(parent).relative_to(common_root)
            for parent in set(parents)
        }
        return [mirrored_directories[parent] for parent in parents]

    def run_jobs(
        self, jobs: Sequence[Job], process_job: Callable[[Job], object], parallel: bool = False
    ) -> dict[Path, str]:
        """Runs every job, and publishes the outputs of those that succeed.

        Args:
            jobs: from `plan_jobs`, in the order in which to run them.
            process_job: reads one input and writes its outputs. The job that it receives has paths
                in a staging directory.
            parallel: as in `process_files`.

        Returns:
            The error message of each input that failed.
        """
        jobs_by_input = {job.input_path: job for job in jobs}

        def run_job(input_path: Path) -> None:
            job = jobs_by_input[input_path]
            with self.store.stage_files(job.output_path.parent, input_path.name) as directory:
                process_job(job._replace(output_path=directory / job.output_path.name))

        return process_files(list(jobs_by_input), run_job, parallel)


def _describe_file_failure(input_path: Path, error: BaseException) -> str:
    """Returns one line that names the input and the cause."""
    if isinstance(error, InputError):
        return str(error) if str(input_path) in str(error) else f"{input_path}: {error}"
    if isinstance(error, FloatingPointError):
        cause = "the model's output is not finite. Check the file's values and the model's training"
    elif isinstance(error, MemoryError) or type(error).__name__ == "ResourceExhaustedError":
        cause = "out of memory. Split or downsample the file"
    elif isinstance(error, OSError) and error.strerror:
        cause = f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    else:
        cause = f"{type(error).__name__}: {describe_failure(error)}"
    return f"{input_path} failed: {cause}."


def process_files(
    input_paths: Sequence[Path], process_file: Callable[[Path], object], parallel: bool = False
) -> dict[Path, str]:
    """Calls a function on every file. Any failure is printed, and affects only its own file.

    Only an interrupt, or a disk that is full for several files in a row, ends the loop early.

    Args:
        input_paths: the files.
        process_file: handles one file.
        parallel: processes small files on several threads. Large files run serially, to bound
            memory use.

    Returns:
        The error message of each input that failed or was not processed.
    """

    def try_file(input_path: Path) -> tuple[str, bool]:
        """Returns the error message or "", and whether the disk was full."""
        try:
            process_file(input_path)
        except BaseException as error:
            if not is_failure(error):
                raise
            return _describe_file_failure(input_path, error), isinstance(error, DiskFullError)
        return "", False

    def is_large(input_path: Path) -> bool:
        return input_path.is_file() and input_path.stat().st_size > _MAX_PARALLEL_FILE_BYTES

    failures: dict[Path, str] = {}
    disk_full_count = 0
    chunk_size = 8 * threads.THREAD_COUNT if parallel else 1
    with tqdm.tqdm(
        total=len(input_paths), unit="file", leave=False, disable=len(input_paths) == 1 or None
    ) as progress_bar:
        for start_index in range(0, len(input_paths), chunk_size):
            if disk_full_count >= _MAX_DISK_FULL_FAILURES:
                remaining_paths = input_paths[start_index:]
                console.print_note(
                    f"Error: Stopped with {len(remaining_paths):,} of {len(input_paths):,} files "
                    "left, because the disk is full."
                )
                return failures | {
                    path: f"{path} was not processed: the disk is full." for path in remaining_paths
                }
            chunk = input_paths[start_index : start_index + chunk_size]
            map_files = threads.map_parallel if parallel and not any(map(is_large, chunk)) else map
            for path, (message, is_full) in zip(chunk, map_files(try_file, chunk), strict=True):
                disk_full_count = disk_full_count + 1 if is_full else 0
                if message:
                    console.print_note(f"Error: {message}")
                    failures[path] = message
                progress_bar.update()
    return failures
