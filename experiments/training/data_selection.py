"""Selects a command's data and splits, given the data that the weights have already seen.

Nothing here imports TensorFlow, so a command refuses unsuitable data before that import.
"""

import contextlib
import io
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ml_collections import ConfigDict

from datasets.builders.preparation import Builder
from datasets.scenes import splits
from datasets.scenes.splits import UNUSED, Source, SourcesBySplit, SplitPatterns
from experiments import console
from experiments.artifacts import manifests
from experiments.artifacts.manifests import Entry, Manifest
from experiments.artifacts.workdir import PRESETS, Workdir
from experiments.cli import settings
from experiments.cli.task_table import TASKS
from experiments.tasks.data_sources import create_builder, get_split_patterns
from experiments.training import resumption
from ops.errors import InputError

# The fields besides `model.voxel` that determine which tiles of a single scene are held out.
_TILING_FIELDS = ("data.voxel_jitter",)


class TrainingData(NamedTuple):
    """The builder of a run's splits, and their description for `data.json`."""

    builder: Builder
    manifest: Manifest


@contextlib.contextmanager
def _suppress_output() -> Iterator[None]:
    """Hides the notes of a builder that lists a directory for the second time."""
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        yield


def _list_sources(builder: Builder) -> list[Source]:
    return list(itertools.chain(*builder.sources_by_split.values()))


def _describe_sources(builder: Builder, config: ConfigDict, with_sketches: bool) -> Manifest:
    sources = _list_sources(builder)
    digests = builder.hash_sources(sources)
    sketches = builder.compute_sketches(sources) if with_sketches else {}

    def make_entry(source: Source) -> Entry:
        labels = builder.get_path_labels(source) if "classes" in config else ""
        name = source.name
        return Entry(name, source.group, digests[name], labels, sketches.get(name, ""))

    return Manifest(
        {split: list(map(make_entry, items)) for split, items in builder.sources_by_split.items()}
    )


def _create_with_fallback(config: ConfigDict, patterns: SplitPatterns) -> Builder:
    """Creates a builder with a run's stored patterns, or without if other files lack the names."""
    if patterns.validation or patterns.test:
        with contextlib.suppress(InputError):
            return create_builder(config, patterns)
    return create_builder(config, patterns._replace(validation=(), test=()))


def _load_manifest(run: Workdir, config: ConfigDict, with_sketches: bool) -> Manifest | None:
    """Reads a model's manifest. For a workdir of release 0.4.0, repeats that release's split."""
    if run.manifest_file.exists():
        return manifests.read_manifest(run)
    if run.path.parent == PRESETS:
        return None
    run_config = run.read_config()
    run_config.data.cache = config.data.cache
    stored_root = run_config.data.root
    patterns = get_split_patterns(run_config)._replace(group_related=False)
    for root in (stored_root, config.data.root)[: 1 + run.checkpoint_directory.exists()]:
        run_config.data.root = root
        try:
            with _suppress_output():
                builder = create_builder(run_config, patterns)
        except InputError:
            continue
        if root != stored_root:
            console.print_note(
                f"Note: {run.path} has no data.json, and its data is no longer in {stored_root}. "
                f"Assuming that it moved to {root}. To test other data, put it in a subdirectory "
                "named test."
            )
        return _describe_sources(builder, run_config, with_sketches)
    return None


def _compare_data(
    config: ConfigDict, run: Workdir, manifest: Manifest
) -> tuple[Builder | None, dict[str, list[str]]]:
    """Returns a builder of the run's splits if all their sources are present, and the changes."""
    patterns = get_split_patterns(run.read_config())._replace(group_related=False)
    builder = _create_with_fallback(config, patterns)
    entries = _describe_sources(builder, config, with_sketches=False).entries
    changes = manifests.compare_entries(manifest.entries, entries)
    if changes.keys() - {"added"}:
        return None, changes
    pairs = list(zip(entries, _list_sources(builder), strict=True))
    files_by_content = {entry.content: source.files for entry, source in pairs}
    files_by_name = {(entry.name, entry.content): source.files for entry, source in pairs}

    def locate_source(entry: Entry) -> Source:
        files = files_by_name.get((entry.name, entry.content), files_by_content[entry.content])
        return Source(entry.name, files, entry.group)

    sources_by_split = {
        split: list(map(locate_source, items)) for split, items in manifest.entries_by_split.items()
    }
    return builder.replace_splits(sources_by_split), changes


def _has_new_patterns(config: ConfigDict, run: Workdir, split_names: Sequence[str]) -> bool:
    """Whether `config` names other sources for one of these splits than the run did."""
    run_data = run.read_config().data
    return any(
        config.data.get(split) not in (None, (), run_data.get(split)) for split in split_names
    )


def _load_source_manifest(config: ConfigDict, source: Workdir) -> Manifest | None:
    """Loads the manifest of `--model`. New patterns state that unverifiable data is other data."""
    if _has_new_patterns(config, source, ["test"]):
        config = ConfigDict(config.to_dict())
        config.data.root = source.read_config().data.root
    return _load_manifest(source, config, with_sketches=True)


def _reassign_sources(builder: Builder, target_splits: Mapping[str, str]) -> Builder:
    """Moves the sources that `target_splits` names."""
    sources_by_split: SourcesBySplit = {split: [] for split in builder.sources_by_split}
    for split, sources in builder.sources_by_split.items():
        targets = [target_splits.get(source.name, split) for source in sources]
        segments = itertools.groupby(zip(targets, sources, strict=True), lambda pair: pair[0])
        for index, (target, pairs) in enumerate(segments):
            # A new group ends a sequence of scans, so that no window spans a removed scan.
            suffix = f"\n{index}" if builder.ORDERED and index else ""
            sources_by_split.setdefault(target, []).extend(
                source._replace(group=source.group + suffix) for _, source in pairs
            )
    return builder.replace_splits(sources_by_split)


def _bind_content(builder: Builder, manifest: Manifest, is_new_run: bool = True) -> Builder:
    if not any(source.files for source in _list_sources(builder)):
        return builder
    return builder.bind_content(manifests.hash_contents(manifest.entries), is_new_run)


def _select_resumed_data(config: ConfigDict, workdir: Workdir) -> TrainingData:
    manifest = _load_manifest(workdir, config, not workdir.manifest_file.exists())
    if manifest is None:
        create_builder(config)  # Reports a missing dataset.
        raise InputError(f"{workdir.path} has no record of its data. {resumption.RESTART_HINT}")
    builder, changes = _compare_data(config, workdir, manifest)
    if changes or not builder:
        raise InputError(
            f"{config.data.root} is not the data that {workdir.path} was trained on: "
            f"{manifests.describe_changes(changes)}. Set config.data.root to that data. "
            f"{resumption.RESTART_HINT}"
        )
    return TrainingData(builder, manifest)


def _find_relations(builder: Builder, sources: Sequence[Source]) -> splits.Relations:
    """Uses the sources' groups if they are sequences, and otherwise compares their geometry."""
    if not (builder.ORDERED and any(source.group for source in sources)):
        return builder.find_relations(sources)
    return splits.Relations(
        groups={source.name: source.group for source in sources},
        frame_indices={source.name: index for index, source in enumerate(sources)},
    )


def _split_for_fine_tuning(
    config: ConfigDict, source: Workdir, stored_manifest: Manifest
) -> Builder:
    """Keeps the splits of the sources that `source` has seen, and tests on none it trained on."""
    has_new_patterns = _has_new_patterns(config, source, ["validation", "test"])
    builder, changes = _compare_data(config, source, stored_manifest)
    if builder and not changes and not has_new_patterns:
        if stored_manifest.entries_by_split.get("test"):
            return builder
        settings.copy_fields(source.read_config(), config, _TILING_FIELDS)
        return create_builder(config).replace_splits(builder.sources_by_split)
    builder = create_builder(config)
    entries = _describe_sources(builder, config, with_sketches=True).entries
    stored_splits = manifests.find_stored_splits(stored_manifest, entries)
    current_splits = {
        item.name: split for split, items in builder.sources_by_split.items() for item in items
    }
    targets = {
        name: split
        for name, split in stored_splits.items()
        if current_splits[name] != UNUSED and (split == "train" or not has_new_patterns)
    }
    for split in ("test", "validation"):
        new_splits = current_splits | targets
        if not targets or split in new_splits.values():
            continue
        candidates = [
            item
            for item in _list_sources(builder)
            if new_splits[item.name] == "train" and stored_splits.get(item.name) != "train"
        ]
        selected = splits.select_holdout(candidates, _find_relations(builder, candidates))
        if split == "validation":  # It only selects a checkpoint, so trained sources will do.
            selected = selected or builder.sources_by_split[split]
        elif has_new_patterns or not (selected := selected or candidates):
            raise InputError(
                f"{source.path} was trained on every test file of {config.data.root}. Add its test "
                "files or new ones, and name no others in config.data.test."
            )
        targets |= {item.name: split for item in selected}
    if "train" not in (current_splits | targets).values():  # Only its held-out sources are left.
        return builder
    return _reassign_sources(builder, targets)


def select_training_data(
    config: ConfigDict, workdir: Workdir, source: Workdir | None = None, restart: bool = False
) -> TrainingData:
    """Selects the stored splits of a run that resumes, or else new splits.

    Args:
        config: see `configs/base.py`. The fields that depend on the data are filled in.
        workdir: the run's directory.
        source: a trained model to fine-tune.
        restart: whether to ignore the run that `workdir` holds.

    Returns:
        The data, which is not prepared yet.

    Raises:
        InputError: if the data is missing, `workdir` holds a run with other data or fixed fields,
            or `source` was trained on all possible test data.
    """
    if is_resumed := workdir.has_weights() and not restart:
        if source and not _has_test_sources(workdir):
            settings.copy_fields(workdir.read_config(), config, _TILING_FIELDS)
        resumption.require_same_run(config, workdir, source)
        builder, manifest = _select_resumed_data(config, workdir)
    else:
        stored_manifest = _load_source_manifest(config, source) if source else None
        if source and stored_manifest:
            builder = _split_for_fine_tuning(config, source, stored_manifest)
        else:
            builder = create_builder(config)
        manifest = _describe_sources(builder, config, with_sketches=True)
        digests = {entry.digest for entry in manifest.trained_entries}
        pretraining_entries = [
            entry
            for entry in (stored_manifest.trained_entries if stored_manifest else ())
            if entry.digest not in digests
        ]
        manifest = manifest._replace(pretraining_entries=pretraining_entries)
    return TrainingData(_bind_content(builder, manifest, not is_resumed), manifest)


def _has_test_sources(run: Workdir) -> bool:
    """False if the run's test split is tiles of its training scenes."""
    return not run.manifest_file.exists() or bool(
        manifests.read_manifest(run).entries_by_split.get("test")
    )


def _select_stored_test_data(builder: Builder, stored_manifest: Manifest) -> Builder:
    """Prepares only the test split, unless all splits are prepared or it is made of tiles."""
    if builder.is_prepared() or not builder.sources_by_split.get("test"):
        return _bind_content(builder, stored_manifest, is_new_run=False)
    other_sources = [
        source
        for split, sources in builder.sources_by_split.items()
        if split != "test"
        for source in sources
    ]
    return builder.replace_splits({"test": builder.sources_by_split["test"], UNUSED: other_sources})


def select_test_data(config: ConfigDict, source: Workdir) -> Builder:
    """Selects the model's stored test split, or else the files that it was not trained on.

    Args:
        config: see `configs/base.py`. The fields that depend on the data are filled in.
        source: the preset or workdir to evaluate.

    Returns:
        The builder, whose data is not prepared yet.

    Raises:
        InputError: if the data is missing, or the model was trained on all the test files.
    """
    settings.copy_fields(source.read_config(), config, _TILING_FIELDS)
    has_new_patterns = _has_new_patterns(config, source, ["test"])
    stored_manifest = _load_source_manifest(config, source)
    is_listed = False
    if stored_manifest and not has_new_patterns:
        builder, changes = _compare_data(config, source, stored_manifest)
        if builder and (not changes or stored_manifest.entries_by_split.get("test")):
            excluded_text = f", without {manifests.describe_changes(changes)}" if changes else ""
            print(f"Testing on the stored test split of {source.path}{excluded_text}.")
            return _select_stored_test_data(builder, stored_manifest)
        is_listed = True
    all_test = TASKS[config.task].tests_all_unseen_files
    patterns = get_split_patterns(config)._replace(all_test=all_test)
    with _suppress_output() if is_listed else contextlib.nullcontext():
        builder = (create_builder if has_new_patterns else _create_with_fallback)(config, patterns)
    if all_test:
        print("The model is from other data, so all files are tested unless a test split is named.")
    if not stored_manifest:
        return builder
    entries = _describe_sources(builder, config, with_sketches=True).entries_by_split["test"]
    stored_splits = manifests.find_stored_splits(stored_manifest, entries)
    # Validation sources only selected the checkpoint, so they are tested if nothing else is left.
    for excluded_splits in (("train", "validation"), ("train",)):
        names = sorted(name for name, split in stored_splits.items() if split in excluded_splits)
        if len(names) < len(entries) or not names:
            if names:
                print(f"Skipping {manifests.describe_changes({'used in training': names})}.")
            builder = _reassign_sources(builder, dict.fromkeys(names, UNUSED))
            return _bind_content(builder, _describe_sources(builder, config, with_sketches=False))
    raise InputError(
        f"{source.path} was trained on every test file of {config.data.root}, such as {names[0]}. "
        "Set config.data.root or config.data.test to other files."
    )
