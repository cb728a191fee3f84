"""Assigns a dataset's sources to the train, validation and test splits."""

import collections
import fnmatch
import hashlib
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from types import MappingProxyType
from typing import NamedTuple

from ops.errors import InputError

SPLITS = ("train", "validation", "test")
UNUSED = "unused"  # The key of the sources that are in no split, and are not prepared.
SPLIT_DIRECTORIES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_HOLDOUT_FRACTION = 0.12


class Source(NamedTuple):
    """The input files of one shape, scene or scan. All fields enter the dataset's fingerprint.

    Attributes:
        name: unique within the dataset, usually a relative path.
        files: the paths to read.
        group: its class, category or sequence.
    """

    name: str
    files: tuple[Path, ...]
    group: str = ""


SourcesBySplit = dict[str, list[Source]]


class SplitPatterns(NamedTuple):
    """Name patterns that select the held-out sources. A split with none is chosen automatically.

    Attributes:
        validation: the patterns of the validation split.
        test: the patterns of the test split.
        all_test: for a model trained on other data: test on all sources, unless a test split is
            specified.
        group_related: false ignores `Relations`, which gives the splits of release 0.4.0.
    """

    validation: Sequence[str] = ()
    test: Sequence[str] = ()
    all_test: bool = False
    group_related: bool = True


class Relations(NamedTuple):
    """Which sources belong together. Each mapping is by source name, and omits unrelated sources.

    Attributes:
        clusters: a common name for near-duplicates, which always share a split.
        groups: a common name for the scans of one drive, and for their near-duplicates.
        frame_indices: each scan's index in its drive.
        redundant_names: the sources whose points are also in a source that is not listed here.
    """

    clusters: Mapping[str, str] = MappingProxyType({})
    groups: Mapping[str, str] = MappingProxyType({})
    frame_indices: Mapping[str, int] = MappingProxyType({})
    redundant_names: frozenset[str] = frozenset()


def infer_split_from_path(relative_path: str) -> str | None:
    """Infers a file's split from directory names such as `train` or `val`, ignoring case.

    Args:
        relative_path: a POSIX path relative to the dataset's root.

    Returns:
        The split of the outermost directory in `SPLIT_DIRECTORIES`, or None.
    """
    directories = (name.lower() for name in PurePosixPath(relative_path).parts[:-1])
    return next(
        (SPLIT_DIRECTORIES[name] for name in directories if name in SPLIT_DIRECTORIES), None
    )


def _match_sources(sources: Sequence[Source], pattern: str) -> list[Source]:
    """Returns the sources whose name, stem, path component or ancestor matches a glob pattern."""

    def is_match(source: Source) -> bool:
        path = PurePosixPath(source.name.lower())
        names = (str(path), *path.parts, path.stem, *map(str, path.parents[:-1]))
        return any(fnmatch.fnmatchcase(name, pattern.lower()) for name in names)

    return list(filter(is_match, sources))


def _select_split(
    sources: Sequence[Source], split: str, patterns: SplitPatterns, default_patterns: SplitPatterns
) -> list[Source]:
    """Returns the sources that patterns or directory names assign to `split`."""
    for pattern in getattr(patterns, split):
        if not _match_sources(sources, pattern):
            example_names = ", ".join(source.name for source in sources[:4])
            raise InputError(
                f"config.data.{split} has the pattern {pattern}, which matches no scene. The "
                f"scenes include {example_names}. Fix the pattern, or leave the field empty."
            )
    active_patterns = getattr(patterns, split) or getattr(default_patterns, split)
    matches = list(
        itertools.chain(*(_match_sources(sources, pattern) for pattern in active_patterns))
    )
    return matches or [source for source in sources if infer_split_from_path(source.name) == split]


def select_holdout(
    sources: Sequence[Source], relations: Relations, fraction: float = _HOLDOUT_FRACTION
) -> list[Source]:
    """Selects whole groups by a hash of their names, or the last scans if there is one drive.

    Args:
        sources: the candidates.
        relations: their groups. Without any, the selection is that of `split_by_hash`.
        fraction: the maximum fraction to select, unless every group is larger.

    Returns:
        The selected sources in their given order. Empty if all sources are near-duplicates.
    """
    clusters = {source: relations.clusters.get(source.name, source.name) for source in sources}
    clusters_by_group = collections.defaultdict(set)
    for source, cluster in clusters.items():
        clusters_by_group[relations.groups.get(source.name, cluster)].add(cluster)
    if (cluster_count := len(set(clusters.values()))) < 2:
        return []
    max_count = max(1, round(fraction * cluster_count))
    selected_clusters: set[str] = set()
    if len(clusters_by_group) > 1:
        groups = [clusters_by_group[name] for name in sorted(clusters_by_group, key=hash_name)]
        for group in groups:
            if len(selected_clusters) + len(group) <= max_count:
                selected_clusters |= group
        selected_clusters = selected_clusters or min(groups, key=len)
    else:
        scans = sorted(sources, key=lambda source: -relations.frame_indices.get(source.name, -1))
        selected_clusters.update(list(dict.fromkeys(map(clusters.__getitem__, scans)))[:max_count])
    return [source for source in sources if clusters[source] in selected_clusters]


def separate_duplicates(sources_by_split: SourcesBySplit, relations: Relations) -> SourcesBySplit:
    """Moves the near-duplicates of held-out sources into their split. Test takes precedence.

    Args:
        sources_by_split: the splits that the user specified.
        relations: the near-duplicates.

    Returns:
        The same keys, with no cluster in two splits.

    Raises:
        InputError: if every training source duplicates a held-out one.
    """
    holdouts = {
        relations.clusters[source.name]: (split, source.name)
        for split in ("validation", "test")
        for source in sources_by_split[split]
        if source.name in relations.clusters
    }
    result: SourcesBySplit = {split: [] for split in sources_by_split}
    moves = []
    for split, sources in sources_by_split.items():
        for source in sources:
            target, original = holdouts.get(relations.clusters.get(source.name, ""), (split, ""))
            result[target].append(source)
            if target != split:
                moves.append(f"{source.name}, a near-duplicate of {original} in the {target} split")
    if sources_by_split["train"] and not result["train"]:
        raise InputError(
            f"Every training file duplicates a held-out file, such as {moves[0]}. "
            "Add distinct files for training, or hold out fewer."
        )
    if moves:
        print(f"Holding out {len(moves)} more files, such as {moves[0]}.")
    return result


def split_sources(
    sources: Sequence[Source],
    patterns: SplitPatterns,
    default_patterns: SplitPatterns,
    relations: Relations = Relations(),  # noqa: B008
) -> SourcesBySplit:
    """Splits by `patterns`, or else by `default_patterns`, directory names, or `select_holdout`.

    Args:
        sources: all scenes.
        patterns: the user's case-insensitive glob patterns.
        default_patterns: the dataset's standard split. These need not match anything.
        relations: the sources that belong together, if they have no `group`.

    Returns:
        The disjoint sources of all three splits. An automatic split stays empty if it would take
        the last training scene. That scene's redundant copies are then `UNUSED`.

    Raises:
        InputError: if one of `patterns` matches no source, or as in `separate_duplicates`.
    """
    test_sources = _select_split(sources, "test", patterns, default_patterns)
    if patterns.all_test:
        return {"train": [], "validation": [], "test": list(dict.fromkeys(test_sources or sources))}
    validation_sources = _select_split(sources, "validation", patterns, default_patterns)
    unassigned = dict.fromkeys(sources, True)
    held_out = {
        split: [source for source in selected if unassigned.pop(source, False)]
        for split, selected in (("test", test_sources), ("validation", validation_sources))
    }
    sources_by_split = separate_duplicates({"train": list(unassigned), **held_out}, relations)
    if source_groups := {source.name: source.group for source in sources if source.group}:
        relations = Relations(source_groups)

    def move_training_sources(split: str, selected: list[Source]) -> None:
        sources_by_split[split], selected_set = selected, set(selected)
        sources_by_split["train"] = [
            source for source in sources_by_split["train"] if source not in selected_set
        ]

    # Test comes first, so that in a single drive the validation scans separate it from training.
    for split in held_out:
        if not sources_by_split[split]:
            move_training_sources(split, select_holdout(sources_by_split["train"], relations))
    copies = [
        source for source in sources_by_split["train"] if source.name in relations.redundant_names
    ]
    if copies and not all(sources_by_split.values()):  # A copy would contain the held-out tiles.
        print(f"Skipping {len(copies)} copies of a training scene, such as {copies[0].name}.")
        move_training_sources(UNUSED, copies)
    return sources_by_split


def hash_name(name: str) -> bytes:
    """Hashes a name, to rank sources in an arbitrary but stable order.

    Args:
        name: the name of a source or a group.

    Returns:
        Its SHA-256.
    """
    return hashlib.sha256(name.encode()).digest()


def split_by_hash(sources: Sequence[Source], fraction: float) -> tuple[list[Source], list[Source]]:
    """Holds out the sources with the lowest SHA-256 hashes of their names.

    Args:
        sources: in any order.
        fraction: the fraction to hold out. At least one source is held out.

    Returns:
        The remaining sources and the held-out sources, both in hash order.
    """
    ranked = sorted(sources, key=lambda source: hash_name(source.name))
    holdout_count = max(1, round(fraction * len(ranked)))
    return ranked[holdout_count:], ranked[:holdout_count]
