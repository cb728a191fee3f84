"""A run's `data.json`: the content and the split of each source, independent of its location."""

import collections
import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from datasets.scenes import sketches
from datasets.scenes.splits import UNUSED
from experiments.artifacts.workdir import Workdir, write_json
from ops.errors import InputError

_MAX_LISTED_NAMES = 3


class Entry(NamedTuple):
    """One shape, scene or scan. `data.json` stores the fields by name.

    Attributes:
        name: the name of its `Source`.
        group: the group of its `Source`.
        digest: the hash of its files' content.
        labels: the labels that its paths give, if the task has labels.
        sketch: the result of `encode_file_sketch`, or "".
    """

    name: str
    group: str
    digest: str
    labels: str = ""
    sketch: str = ""

    @property
    def content(self) -> tuple[str, str]:
        """What stays equal when the source is moved, copied or renamed."""
        return self.digest, self.labels


class Manifest(NamedTuple):
    """The data of a run.

    Attributes:
        entries_by_split: the run's sources, in the order of preparation.
        pretraining_entries: further sources on which its initial weights were trained.
    """

    entries_by_split: Mapping[str, Sequence[Entry]]
    pretraining_entries: Sequence[Entry] = ()

    @property
    def entries(self) -> list[Entry]:
        """The entries of all splits."""
        return [entry for entries in self.entries_by_split.values() for entry in entries]

    @property
    def trained_entries(self) -> list[Entry]:
        """The entries that contributed gradients to the weights."""
        return [*self.entries_by_split.get("train", ()), *self.pretraining_entries]


def hash_contents(entries: Iterable[Entry]) -> str:
    """Hashes the contents of `entries`, in their order."""
    return hashlib.sha256(json.dumps([entry.content for entry in entries]).encode()).hexdigest()


def write_manifest(manifest: Manifest, workdir: Workdir) -> None:
    """Writes `manifest` to the workdir's `data.json`."""

    def encode_entries(entries: Sequence[Entry]) -> list[dict[str, str]]:
        return [entry._asdict() for entry in entries]

    fingerprint = hash_contents(sorted(manifest.entries, key=lambda entry: entry.content))
    splits = {name: encode_entries(entries) for name, entries in manifest.entries_by_split.items()}
    pretraining = encode_entries(manifest.pretraining_entries)
    write_json(
        workdir.manifest_file,
        {"fingerprint": fingerprint, "splits": splits, "pretraining": pretraining},
    )


def read_manifest(workdir: Workdir) -> Manifest:
    """Reads the workdir's `data.json`.

    Raises:
        InputError: if the file is not a manifest.
    """
    try:
        values = json.loads(workdir.manifest_file.read_bytes())
        return Manifest(
            {split: [Entry(**item) for item in items] for split, items in values["splits"].items()},
            [Entry(**item) for item in values["pretraining"]],
        )
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{workdir.manifest_file} is corrupt. Restore it, or train again with --restart."
        ) from error


def _subtract_contents(entries: Sequence[Entry], other_entries: Sequence[Entry]) -> list[str]:
    """Returns the names of the entries that remain after pairing those of equal content."""
    unpaired_counts = collections.Counter(entry.content for entry in other_entries)
    named_contents = {(entry.name, entry.content) for entry in other_entries}
    names = []
    for entry in sorted(entries, key=lambda item: (item.name, item.content) not in named_contents):
        unpaired_counts[entry.content] -= 1
        if unpaired_counts[entry.content] < 0:
            names.append(entry.name)
    return names


def compare_entries(
    stored_entries: Sequence[Entry], current_entries: Sequence[Entry]
) -> dict[str, list[str]]:
    """Compares two datasets by content.

    Returns:
        The sorted names that are "edited", "missing" or "added". Empty lists are omitted.
    """
    missing_names = set(_subtract_contents(stored_entries, current_entries))
    added_names = set(_subtract_contents(current_entries, stored_entries))
    names_by_change = {
        "edited": missing_names & added_names,
        "missing": missing_names - added_names,
        "added": added_names - missing_names,
    }
    return {change: sorted(names) for change, names in names_by_change.items() if names}


def describe_changes(names_by_change: Mapping[str, Sequence[str]]) -> str:
    """Formats the result of `compare_entries`, as in "1 edited (a.ply), 2 added (b.ply, c.ply)"."""
    return ", ".join(
        f"{len(names):,} {change} ({', '.join(names[:_MAX_LISTED_NAMES])}"
        f"{', ...' if len(names) > _MAX_LISTED_NAMES else ''})"
        for change, names in names_by_change.items()
    )


def find_stored_splits(manifest: Manifest, entries: Sequence[Entry]) -> dict[str, str]:
    """Finds the role that sources, or their near-duplicates, had for a trained model.

    Args:
        manifest: the model's data.
        entries: the sources to look up.

    Returns:
        "train", "validation" or "test" by name, for those of `entries` that the model has seen.
    """
    # Later items take precedence. An unused source is a copy, possibly of a training source.
    stored_items = [
        ("train" if split == UNUSED else split, entry)
        for split in (UNUSED, "test", "validation")
        for entry in manifest.entries_by_split.get(split, ())
    ]
    stored_items += [("train", entry) for entry in manifest.trained_entries]
    splits_by_digest = {entry.digest: split for split, entry in stored_items}
    splits_by_name = {entry.name: split for split, entry in stored_items}
    splits = {
        entry.name: splits_by_digest[entry.digest]
        for entry in entries
        if entry.digest in splits_by_digest
    }
    other_entries = [entry for entry in entries if entry.name not in splits]
    if len(splits) > len(other_entries):  # The same dataset, so an equal name means an edit.
        splits |= {
            entry.name: splits_by_name[entry.name]
            for entry in other_entries
            if entry.name in splits_by_name
        }
    compared_entries = [*(entry for _, entry in stored_items), *other_entries]
    pairs = sketches.find_duplicate_pairs(
        {
            index: sketches.Sketch.from_text(entry.sketch)
            for index, entry in enumerate(compared_entries)
            if entry.sketch
        }
    )
    for stored_index, index in sorted(pairs):
        if stored_index < len(stored_items) <= index:
            splits[compared_entries[index].name] = stored_items[stored_index][0]
    return splits
