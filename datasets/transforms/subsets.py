"""Lazy subsets of a dataset's records."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ops import sampling

Record = Mapping[str, Any]


class RecordSubset[Item](Sequence[Item]):
    """A view of some records, each of which is read on access.

    Args:
        records: the underlying sequence.
        indices: `[K]`, the indices in `records` of the view's items.
    """

    def __init__(self, records: Sequence[Item], indices: np.ndarray) -> None:
        self.records, self.indices = records, indices

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: int) -> Item:  # type: ignore[override]
        return self.records[int(self.indices[index])]


def subsample_evenly[Item](records: Sequence[Item], max_count: int) -> Sequence[Item]:
    """Selects evenly spaced records, without reading them.

    Args:
        records: the sequence to subsample.
        max_count: the maximum number of records. 0 selects all.

    Returns:
        A `RecordSubset`, in the original order.
    """
    record_count = min(max_count or len(records), len(records))
    return RecordSubset(records, sampling.make_even_indices(len(records), record_count))
