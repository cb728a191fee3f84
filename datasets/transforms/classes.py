"""Class specifications, which map label ids to a name: "7", "7:roof" or "3+4+5:plants"."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ops.errors import InputError

UNLABELLED = -1
MAX_CLASSES = 256
_SPECIFICATION_PATTERN = re.compile(r"\s*(\d+(?:\s*\+\s*\d+)*)\s*(?:[:=](.+))?")


class Class(NamedTuple):
    """One class of a dataset or model.

    Attributes:
        ids: its label ids in the files. Predictions use the first.
        name: its display name, by which classes are matched between datasets.
    """

    ids: tuple[int, ...]
    name: str


def parse_classes(specifications: Iterable[str]) -> list[Class]:
    """Parses class specifications.

    Args:
        specifications: each is `ID`, `ID:NAME` or `ID+ID:NAME`. The default name is the first id.

    Returns:
        The classes, in the same order.

    Raises:
        InputError: if a specification is malformed, or repeats a name or an id.
    """
    classes: list[Class] = []
    for specification in map(str, specifications):
        if not (match := _SPECIFICATION_PATTERN.fullmatch(specification)):
            raise InputError(
                f"A class must have the form ID:NAME, as in 2:ground, got {specification!r}."
            )
        label_ids = tuple(map(int, match[1].split("+")))
        name = (match[2] or str(label_ids[0])).strip()
        if any(name == other.name or set(label_ids) & set(other.ids) for other in classes):
            raise InputError(
                f"The class {specification!r} repeats the name or an id of an earlier class. "
                "To merge ids into one class, write 3+4:NAME."
            )
        classes.append(Class(label_ids, name))
    return classes


def format_numbered_classes(names: Iterable[str], start_id: int = 0) -> tuple[str, ...]:
    """Formats class specifications with consecutive ids.

    Args:
        names: the class names.
        start_id: the id of the first class.

    Returns:
        One `ID:NAME` per name.
    """
    return tuple(f"{label_id}:{name}" for label_id, name in enumerate(names, start_id))


def match_classes(classes: Sequence[Class], target_classes: Sequence[Class]) -> list[int]:
    """Matches two lists of classes by name, ignoring case.

    Args:
        classes: the classes to look up.
        target_classes: the classes to search.

    Returns:
        For each of `classes`, its index in `target_classes`, or `UNLABELLED`.
    """
    index_by_name = {target.name.casefold(): index for index, target in enumerate(target_classes)}
    return [index_by_name.get(entry.name.casefold(), UNLABELLED) for entry in classes]


def map_ids_to_indices(label_ids: np.ndarray, classes: Sequence[Class]) -> np.ndarray:
    """Maps label ids to class indices.

    Args:
        label_ids: integers of any shape.
        classes: at least one class.

    Returns:
        int32 of the same shape: the index in `classes`, or `UNLABELLED` for an id that none has.
    """
    pairs = sorted(
        (label_id, index) for index, entry in enumerate(classes) for label_id in entry.ids
    )
    valid_ids, class_indices = np.array(pairs, np.int32).T
    positions = np.minimum(np.searchsorted(valid_ids, label_ids), len(valid_ids) - 1)
    return np.where(
        valid_ids[positions] == label_ids, class_indices[positions], np.int32(UNLABELLED)
    )
