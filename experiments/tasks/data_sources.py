"""Creates the dataset builder that a config names.

Nothing here imports TensorFlow, so a command reports missing data before that import.
The task table lists the `create_*_builder` factories.
"""

import pkgutil
from collections.abc import Callable

from ml_collections import ConfigDict

from datasets.builders import (
    drives,
    generated,
    kimo,
    labelled_folder,
    modelnet,
    s3dis,
    scene_builder,
    semantic3d,
    semantickitti,
    shapenet_core,
    shapenet_part,
)
from datasets.builders.preparation import Builder
from datasets.scenes.splits import SplitPatterns
from datasets.transforms import scans
from experiments import console
from experiments.artifacts import input_settings
from experiments.cli import settings
from experiments.cli.task_table import TASKS
from ops.errors import InputError

_CLASS_BUILDERS = {"generated": generated.GeneratedShapes, "modelnet": modelnet.ModelNet}
_SHAPE_BUILDERS: dict[str, Callable[..., Builder]] = {
    **_CLASS_BUILDERS,
    "kimo": kimo.KIMO,
    "shapenetcore": shapenet_core.ShapeNetCore,
    "shapenetpart": shapenet_part.ShapeNetPart,
}
_SCENE_BUILDERS: dict[str, type[scene_builder.SceneBuilder] | type[shapenet_part.ShapeNetPart]] = {
    "s3dis": s3dis.S3DIS,
    "semantic3d": semantic3d.Semantic3D,
    "semantickitti": semantickitti.SemanticKITTI,
    "shapenetpart": shapenet_part.ShapeNetPart,
    "folder": labelled_folder.LabelledFolder,
}


def create_shape_builder(config: ConfigDict, patterns: SplitPatterns) -> Builder:
    """Creates the builder of unlabelled shapes, which ignores `patterns.all_test`."""
    data = config.data
    builder_class = settings.select_option(_SHAPE_BUILDERS, config, "data.name")
    options = {
        "generated": {"count": max(data.generated, 1)},
        "kimo": {"grid_size": data.grid},
        "modelnet": {"group_related": patterns.group_related},
    }
    reader = {} if data.name == "kimo" else {"reader": input_settings.create_reader(config)}
    return builder_class(data.root, data.cache, data.points, **reader, **options.get(data.name, {}))


def create_class_builder(config: ConfigDict, patterns: SplitPatterns) -> Builder:
    """Creates the builder of shapes with one class label each."""
    data = config.data
    builder_class = settings.select_option(_CLASS_BUILDERS, config, "data.name")
    options = {"group_related": patterns.group_related} if data.name == "modelnet" else {}
    reader = input_settings.create_reader(config)
    return builder_class(data.root, data.cache, data.points, patterns.all_test, reader, **options)


def create_scene_builder(config: ConfigDict, patterns: SplitPatterns) -> Builder:
    """Creates the builder of per-point labels, and resolves `model.features` and `model.voxel`."""
    data, model = config.data, config.model
    builder_class = settings.select_option(_SCENE_BUILDERS, config, "data.name")
    reader = input_settings.create_training_reader(config)
    if issubclass(builder_class, shapenet_part.ShapeNetPart):
        if model.features or not model.objects:
            raise InputError(
                "ShapeNetPart needs config.model.objects=true and empty model.features."
            )
        return builder_class(data.root, data.cache, data.points, reader=reader)
    builder = builder_class(
        data.root,
        data.cache,
        reader,
        model.voxel,
        patterns,
        data.label_field,
        train_voxel_divisor=2 if data.voxel_jitter else 1,
    )
    model.features, model.voxel = tuple(builder.reader.features), builder.voxel
    input_settings.store_conventions(config, builder.reader)
    return builder


def create_drive_builder(config: ConfigDict, patterns: SplitPatterns) -> Builder:
    """Creates the builder of scan sequences. Replaces a `data.ground_removal` that has no scans."""
    data = config.data
    legacy_method = str(settings.LEGACY_VALUES["data.ground_removal"])
    stored_methods = {scans.GROUND_REMOVAL: scans.GROUND_REMOVAL, legacy_method: None}
    method = settings.select_option(stored_methods, config, "data.ground_removal")
    reader = input_settings.create_reader(config)
    builder = drives.Drives(
        data.root, data.cache, data.sensor_height, data.extent, patterns, method, reader
    )
    if builder.is_available():
        return builder
    console.print_note(
        f"Note: {builder.data_path.parents[1]} has no copy of these scans prepared with the ground "
        f"removal {data.ground_removal}. Using {scans.GROUND_REMOVAL}."
    )
    data.ground_removal = scans.GROUND_REMOVAL
    return create_drive_builder(config, patterns)


def get_split_patterns(config: ConfigDict) -> SplitPatterns:
    """Returns `data.validation` and `data.test`, which are empty for a task without them."""
    return SplitPatterns(config.data.get("validation", ()), config.data.get("test", ()))


def create_builder(config: ConfigDict, patterns: SplitPatterns | None = None) -> Builder:
    """Lists the files of `config.data`, and fills in the config fields that depend on them.

    Args:
        config: see `configs/base.py`.
        patterns: how to split the files. The default is `get_split_patterns(config)`.

    Returns:
        The builder. Its data is not prepared yet.

    Raises:
        InputError: if `config.data.root` does not contain the dataset.
    """
    factory = pkgutil.resolve_name(TASKS[config.task].builder_factory)
    return factory(config, patterns or get_split_patterns(config))
