"""Pairs the chunks of a cloud with their label ids, from one of its fields or from a label file."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from datasets import reading
from datasets.formats.cloud import Cloud, normalise_field_name
from datasets.formats.columns import UNNAMED_PREFIX
from datasets.formats.text_tables import Table
from datasets.scenes.column_names import LABEL_FIELDS, is_label_like
from datasets.transforms.classes import UNLABELLED
from ops.errors import InputError

LabelledClouds = Iterator[tuple[Cloud, np.ndarray]]

_COLUMNS_REMEDY = "name the columns in config.data.columns, as in x,y,z,intensity,label"


def _find_label_field(cloud: Cloud, path: Path, label_field: str) -> str:
    for name in [normalise_field_name(label_field)] if label_field else LABEL_FIELDS:
        if name in cloud.attributes:
            return name
    last_name = next(reversed(list(cloud.attributes)), "")
    if not label_field and last_name.startswith(UNNAMED_PREFIX):
        if is_label_like(cloud.points, cloud.attributes[last_name]):
            return last_name
        raise InputError(
            f"{path} has no labels: its last column varies as a measurement such as intensity "
            f"does. Write the labels to {path.stem}.labels, or {_COLUMNS_REMEDY}."
        )
    raise InputError(
        f"{path} has no {f'field {label_field}' if label_field else 'labels'}. Its fields are "
        f"{', '.join(['x, y, z', *cloud.attributes])}. Set config.data.label_field to the field "
        f"with the labels, write them to {path.stem}.labels, or {_COLUMNS_REMEDY}."
    )


def _convert_label_ids(labels: np.ndarray, cloud: Cloud, path: Path) -> np.ndarray:
    # The LAS specification treats withheld points as deleted.
    valid_mask = (labels >= 0) & (cloud.attributes.get("withheld", 0) == 0)
    labels = np.where(valid_mask, labels, np.int32(UNLABELLED))
    if (invalid_mask := (labels % 1 != 0) | (labels >= 2**31)).any():
        raise InputError(
            f"{path} has the label {labels[invalid_mask][0]}, which is not an integer below 2^31. "
            f"Set config.data.label_field to the field with the class labels, or {_COLUMNS_REMEDY}."
        )
    return labels.astype(np.int32)


def extract_labels(clouds: Iterable[Cloud], path: Path, label_field: str = "") -> LabelledClouds:
    """Takes the labels from a field of the cloud.

    Args:
        clouds: the chunks of one file.
        path: that file.
        label_field: the field's name. The default is a standard name such as `label`, or else an
            unnamed last column whose values resemble labels.

    Yields:
        Each chunk, without the field if it is unnamed, and its int32 label ids `[N]`. Negative and
        NaN labels, and those of withheld points, are `UNLABELLED`.

    Raises:
        InputError: if the labels are missing or not integers.
    """
    name = ""
    for cloud in clouds:
        name = name or _find_label_field(cloud, path, label_field)
        attributes = dict(cloud.attributes)
        labels = attributes.pop(name) if name.startswith(UNNAMED_PREFIX) else attributes[name]
        yield cloud._replace(attributes=attributes), _convert_label_ids(labels, cloud, path)


def _iter_label_chunks(path: Path) -> Iterator[np.ndarray]:
    with reading.translate_read_errors(path):
        if path.suffix.lower() == ".label":
            yield np.fromfile(path, "<u4") & 0xFFFF  # The high 16 bits are the instance id.
        else:
            yield from (values[:, -1] for values in Table(path, min_column_count=1).iter_blocks())


def join_labels(clouds: Iterable[Cloud], cloud_path: Path, label_path: Path) -> LabelledClouds:
    """Takes the labels from a separate file, which has other chunk boundaries.

    Args:
        clouds: the chunks of one file.
        cloud_path: that file.
        label_path: a SemanticKITTI `.label` file, or text with one label per line.

    Yields:
        Each chunk and its label ids, as `extract_labels` does.

    Raises:
        InputError: if the labels are not integers, or not one per point.
    """
    label_chunks, pending_labels = _iter_label_chunks(label_path), np.empty(0)
    message_end = f"labels than {cloud_path.name} has points. Provide one label per point."
    for cloud in clouds:
        while len(pending_labels) < len(cloud.points):
            if (label_chunk := next(label_chunks, None)) is None:
                raise InputError(f"{label_path} has fewer {message_end}")
            pending_labels = np.r_[pending_labels, label_chunk]
        labels, pending_labels = np.split(pending_labels, [len(cloud.points)])
        yield cloud, _convert_label_ids(labels, cloud, label_path)
    if len(pending_labels) or next(label_chunks, None) is not None:
        raise InputError(f"{label_path} has more {message_end}")
