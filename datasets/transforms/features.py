"""The layout of point features in an array `[N, 3 + F]`, whose first columns are x, y and z."""

import itertools
from collections.abc import Iterable, Sequence

from datasets.formats.cloud import COLOUR, NORMAL, Cloud, normalise_field_name

STANDARD_FEATURES = {"colour": COLOUR, "intensity": ("intensity",), "normals": NORMAL}


def list_feature_fields(features: Iterable[str]) -> list[str]:
    """Expands feature names to the names of their fields in a `Cloud`.

    Args:
        features: keys of `STANDARD_FEATURES`, or the names of other fields.

    Returns:
        The F field names, in column order.
    """
    return [
        field
        for name in features
        for field in STANDARD_FEATURES.get(name, (normalise_field_name(name),))
    ]


def locate_features(features: Sequence[str]) -> dict[str, slice]:
    """Computes the columns of each feature.

    Args:
        features: the feature names, in column order.

    Returns:
        Each feature's slice of the columns. The first starts at 3.
    """
    widths = (len(list_feature_fields([name])) for name in features)
    bounds = itertools.accumulate(widths, initial=3)
    return dict(zip(features, itertools.starmap(slice, itertools.pairwise(bounds)), strict=True))


def locate_custom_features(features: Sequence[str]) -> dict[str, int]:
    """Computes the columns of the non-standard features, whose scale the training data determines.

    Args:
        features: the feature names, in column order.

    Returns:
        The column index of each feature that is not in `STANDARD_FEATURES`.
    """
    return {
        name: columns.start
        for name, columns in locate_features(features).items()
        if name not in STANDARD_FEATURES
    }


def list_present_features(cloud: Cloud, features: Iterable[str]) -> list[str]:
    """Filters feature names to those that a cloud has.

    A standard feature that is all zeros counts as absent: files often fill unused fields with 0.

    Args:
        cloud: a cloud, or one chunk of it.
        features: the feature names to check.

    Returns:
        The names whose fields the cloud all has, in the same order.
    """

    def has_feature(name: str) -> bool:
        lookups = [cloud.attributes.get(field) for field in list_feature_fields([name])]
        columns = [column for column in lookups if column is not None]
        has_values = name not in STANDARD_FEATURES or any(column.any() for column in columns)
        return len(columns) == len(lookups) and has_values

    return [name for name in features if has_feature(name)]
