"""Procedurally generated furniture and solids, for the demo and for tests. Not real data."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, override

import numpy as np

from datasets import discovery, reading
from datasets.builders import preparation, shape_builder
from datasets.scenes import splits
from datasets.scenes.splits import Source, SourcesBySplit

if TYPE_CHECKING:  # Imported lazily: it would delay every command by 0.4 s.
    import trimesh


def _make_box(extents: tuple[float, ...], centre: tuple[float, ...]) -> trimesh.Trimesh:
    import trimesh

    return trimesh.creation.box(extents).apply_translation(centre)


def _make_table(width: float, depth: float, height: float) -> list[trimesh.Trimesh]:
    legs = [
        _make_box((0.05, 0.05, height), (x * width, y * depth, -height / 2))
        for x in (-0.45, 0.45)
        for y in (-0.45, 0.45)
    ]
    return [_make_box((width, depth, 0.03), (0, 0, 0)), *legs]


def _make_chair(width: float, depth: float, height: float) -> list[trimesh.Trimesh]:
    back = _make_box((0.7 * width, 0.03, 0.7), (0, 0.35 * depth, 0.35))
    return [*_make_table(0.7 * width, 0.7 * depth, 0.7 * height), back]


def _make_lamp(width: float, depth: float, height: float) -> list[trimesh.Trimesh]:
    import trimesh

    shade = trimesh.creation.cone(0.4 * width, 0.4, sections=16).apply_translation((0, 0, height))
    foot = trimesh.creation.cylinder(0.25 * depth, 0.03, sections=16)
    return [shade, _make_box((0.05, 0.05, height), (0, 0, height / 2)), foot]


def _make_ring(width: float, depth: float, height: float) -> list[trimesh.Trimesh]:
    import trimesh

    return [trimesh.creation.torus(0.5, 0.12 * height, 24, 8).apply_scale((width, depth, 1))]


_MESH_FACTORIES = {
    "table": _make_table,
    "chair": _make_chair,
    "lamp": _make_lamp,
    "ring": _make_ring,
}


def generate_mesh(category: str, rng: np.random.Generator) -> reading.Cloud:
    """Generates a mesh with random proportions, z up.

    Args:
        category: "table", "chair", "lamp" or "ring".
        rng: draws the width, depth and height.

    Returns:
        The mesh, with vertices `[V, 3]` and faces `[F, 3]`.
    """
    import trimesh

    mesh = trimesh.util.concatenate(_MESH_FACTORIES[category](*rng.uniform(0.6, 1.2, 3)))
    return reading.Cloud(np.asarray(mesh.vertices), np.asarray(mesh.faces))


class GeneratedShapes(shape_builder.ShapeBuilder):
    """Tables, chairs, lamps and rings with random proportions, z up.

    Takes the arguments of `ShapeBuilder`. The setting `count` (default 256) is the number of
    training shapes. Validation and test each have a sixteenth of that, rounded up.
    """

    @override
    def describe_source(self) -> str:
        return "generated shapes, not real data"

    @override
    def create_listing(self) -> discovery.FileListing:
        return discovery.FileListing(Path(os.devnull))  # No file under `root` is an input.

    @override
    def list_sources(self) -> SourcesBySplit:
        train_count = self.settings.get("count", 256)
        holdout_count = -(-train_count // 16)
        shape_counts = (train_count, holdout_count, holdout_count)
        categories = list(_MESH_FACTORIES)
        return {
            split: [
                Source(f"{split}_{index}", (), categories[index % len(categories)])
                for index in range(shape_count)
            ]
            for split, shape_count in zip(splits.SPLITS, shape_counts, strict=True)
        }

    @override
    def read_cloud(self, source: Source) -> reading.Cloud:
        return generate_mesh(source.group, preparation.make_seeded_rng(source.name))
