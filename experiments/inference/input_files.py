"""Expands the path arguments of `predict` and `deploy` to input files."""

import os
from collections.abc import Iterable
from pathlib import Path

from datasets import discovery
from experiments.inference.results import ResultStore
from ops.errors import InputError

_RESULT_REASON = "earlier results"


def _list_directory(
    directory: Path, output_directory: Path, store: ResultStore, list_codes: bool
) -> list[Path]:
    """Returns the inputs under `directory`, and prints a summary of its other files."""
    suffixes = (".npz",) if list_codes else discovery.INPUT_SUFFIXES
    listing = discovery.FileListing(directory, suffixes, keep_broken_links=True)
    real_directory, real_output = directory.resolve(), output_directory.resolve()
    if not real_directory.is_relative_to(real_output):
        # Whatever is there may be a result of release 0.4.0, which kept no record.
        parents = {path.parent for path in listing.paths}
        output_parents = {path for path in parents if path.resolve().is_relative_to(real_output)}
        output_paths = (path for path in listing.paths if path.parent in output_parents)
        listing.skip_files(output_paths, "in the output directory")
    paths = listing.list_clouds()
    # Latent codes are results by design.
    result_paths = [] if list_codes else [path for path in paths if store.is_result(path)]
    # A directory of nothing but results is the input of a second model, unless it is the output.
    if len(result_paths) < len(paths) or real_directory == real_output:
        listing.skip_files(result_paths, _RESULT_REASON)
        paths = [path for path in listing.paths if not discovery.is_label_file(path)]
    listing.mark_used(paths)
    if summary := listing.summarize_skipped():
        print(summary)
    if not paths and not result_paths:
        raise InputError(f"{directory} has no file in a supported format. Pass another directory.")
    return paths


def list_input_paths(
    paths: Iterable[str | os.PathLike],
    output_directory: Path,
    store: ResultStore,
    list_codes: bool = False,
) -> tuple[list[Path], set[Path]]:
    """Expands directories recursively, and removes duplicates and the results of earlier runs.

    Args:
        paths: files and directories.
        output_directory: is skipped if it lies inside one of the directories.
        store: recognises earlier results.
        list_codes: lists .npz latent codes instead of point cloud files.

    Returns:
        The input files in the order of `paths`, and those of them that `paths` names itself.

    Raises:
        InputError: if a directory has no supported file, or there is no input at all.
    """
    paths_by_location: dict[str, Path] = {}
    named_paths = set()
    for argument in (Path(name).expanduser() for name in paths):
        if argument.is_dir():
            files = _list_directory(argument, output_directory, store, list_codes)
        else:
            files = [argument]
            named_paths.add(argument)
        for path in files:
            paths_by_location.setdefault(os.path.abspath(path), path)  # noqa: PTH100
    input_paths = list(paths_by_location.values())
    # On a rerun, a shell pattern such as site/* also names the results of the other arguments.
    input_names = {path.name for path in input_paths if not store.is_result(path)}
    real_output = output_directory.resolve()
    result_paths = {
        path
        for path in named_paths
        if store.find_source_name(path) in input_names
        and path.resolve().is_relative_to(real_output)
    }
    if result_paths:
        print(f"Skipped {len(result_paths):,} {_RESULT_REASON} among the arguments.")
        input_paths = [path for path in input_paths if path not in result_paths]
    if not input_paths:
        raise InputError("Pass at least one input file or directory. See --help.")
    return input_paths, named_paths - result_paths
