"""Infers one unit and up axis for all files of a dataset."""

import math
from collections.abc import Callable, Iterable
from pathlib import Path

from datasets.scenes.georeference import Georeference
from datasets.scenes.reader import SceneReader
from datasets.scenes.scene import AmbiguousConventionError, Scene
from ops.errors import InputError

_MAX_INSPECTED_POINTS = 1_000_000  # Per scene.


def _infer_reader(scene: Scene) -> SceneReader:
    """Returns the scene's reader, with the defaults that its points call for."""
    try:
        scene.inspect_chunks(_MAX_INSPECTED_POINTS)
    except AmbiguousConventionError:
        raise
    except InputError:  # Preparation reports an invalid file, if a split includes it.
        return scene.reader
    reader, actual, assumed = scene.reader, scene.convention, scene.assumed_convention
    if actual.unit != assumed.unit and not scene.georeference.unit:
        reader = reader._replace(unit=actual.unit)
    return reader if actual.up_axis == assumed.up_axis else reader._replace(up_axis=actual.up_axis)


def adopt_stated_unit(reader: SceneReader, paths: Iterable[Path]) -> SceneReader:
    """Makes the unit that all files state the default, since arrays read from them have it too.

    Args:
        reader: is returned unchanged if it has a unit other than 1, or an override of it.
        paths: the dataset's cloud files.

    Returns:
        A reader that converts those files as `reader` does.
    """
    if reader.unit != 1 or reader.overrides.unit:
        return reader
    common_unit = None
    for path in paths:
        try:
            unit = reader.convert_stated_unit(Georeference(path))
        except InputError:  # Preparation reports an invalid file, if a split includes it.
            continue
        common_unit = common_unit or unit
        if not unit or unit == 1 or not math.isclose(unit, common_unit or unit, rel_tol=1e-4):
            return reader
    return reader._replace(unit=common_unit or 1.0)


def resolve_conventions(
    reader: SceneReader, open_scenes: Callable[[SceneReader], Iterable[Scene]]
) -> SceneReader:
    """Replaces a reader's default unit and up axis if a sample of the files plainly has others.

    Args:
        reader: has the `reference` of a trained model.
        open_scenes: opens that sample with a given reader.

    Returns:
        A reader without `reference`, which therefore converts all files without a header alike.

    Raises:
        InputError: if a header is invalid, or the files are ambiguous or disagree.
    """
    errors = []
    for scene in open_scenes(reader):
        try:
            inferred_reader = _infer_reader(scene)
        except AmbiguousConventionError as error:  # Another scene may resolve the ambiguity.
            errors.append(error)
            continue
        if inferred_reader != reader:
            break
    else:
        if errors:
            raise errors[0]
        return reader._replace(reference=None)
    for other_scene in open_scenes(inferred_reader):
        if _infer_reader(other_scene) != inferred_reader:
            raise InputError(
                f"{scene.name} and {other_scene.name} appear to differ in their unit or up axis. "
                "Convert one, or set config.data.unit and config.data.up_axis for all files."
            )
    return inferred_reader._replace(reference=None)
