"""The table of tasks. A new task is one module in `experiments.tasks` and one entry here.

Entries name their code as `module:attribute` for `pkgutil.resolve_name`, so that a command can
validate its arguments before TensorFlow is imported.
"""

from collections.abc import Callable
from typing import NamedTuple

from ml_collections import ConfigDict

from configs import base

# Prefixes of the config fields that `--model` copies from the trained model's stored config.
MODEL_FIELD_PREFIXES = ("model.", "data.points", "data.extent")
# The subset that a segmentation or classification network's weights depend on. The other fields
# affect only its input, so fine-tuning may override them.
_LABEL_ARCHITECTURE_FIELDS = tuple(
    f"model.{name}"
    for name in (
        *("network", "size", "offsets", "second_curve", "removed_mfa", "bfa", "attention"),
        *("local_shape", "octaves", "objects", "features", "head"),
        *("neighbours.widths", "neighbours.depths"),
        *(f"hilbertnet.{name}" for name in base.classify().model.hilbertnet if name != "stride"),
    )
)


class TaskEntry(NamedTuple):
    """One task's code, and the properties that the commands need without importing it.

    Attributes:
        make_defaults: returns every config field with its default.
        task_class: its subclass of `experiments.tasks.base.Task`.
        builder_factory: creates the dataset builder, without importing TensorFlow.
        file_predictor: runs `predict` on files.
        predict_options: the flags of `predict` that apply, beside `--columns`, `--up` and
            `--overwrite`.
        litert_spec: its `experiments.export.litert.LiteRTSpec`, or "" if it has no LiteRT export.
        architecture_fields: prefixes of the fields, among `MODEL_FIELD_PREFIXES`, that must not be
            overridden when trained weights are loaded.
        tests_all_unseen_files: whether `--mode=eval` tests on every file of a directory that the
            model was not trained on, unless a test split is named.
    """

    make_defaults: Callable[[], ConfigDict]
    task_class: str
    builder_factory: str
    file_predictor: str
    predict_options: tuple[str, ...] = ()
    litert_spec: str = ""
    architecture_fields: tuple[str, ...] = MODEL_FIELD_PREFIXES
    tests_all_unseen_files: bool = True


TASKS = {
    "reconstruct": TaskEntry(
        base.reconstruct,
        "experiments.tasks.reconstruction:Reconstruction",
        "experiments.tasks.data_sources:create_shape_builder",
        "experiments.inference.shape_files:reconstruct_shape_files",
        ("format", "encode", "decode"),
        tests_all_unseen_files=False,
    ),
    "occupancy": TaskEntry(
        base.occupancy,
        "experiments.tasks.occupancy:Occupancy",
        "experiments.tasks.data_sources:create_drive_builder",
        "experiments.inference.scan_files:forecast_scan_files",
        ("format", "unit", "sensor_height", "min_range", "ahead", "animation"),
        "experiments.export.litert:OCCUPANCY",
    ),
    "segment": TaskEntry(
        base.segment,
        "experiments.tasks.segmentation:Segmentation",
        "experiments.tasks.data_sources:create_scene_builder",
        "experiments.inference.scene_files:label_scene_files",
        ("format", "unit", "min_range", "votes", "category", "preview"),
        "experiments.export.litert:SEGMENTATION",
        architecture_fields=_LABEL_ARCHITECTURE_FIELDS,
    ),
    "classify": TaskEntry(
        base.classify,
        "experiments.tasks.classification:Classification",
        "experiments.tasks.data_sources:create_class_builder",
        "experiments.inference.shape_files:classify_shape_files",
        architecture_fields=_LABEL_ARCHITECTURE_FIELDS,
    ),
}
