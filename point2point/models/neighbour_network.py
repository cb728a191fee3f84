"""The neighbour network: a U-Net on kNN graphs found along the curve. It is ours, not a paper's."""

from collections.abc import Sequence

import keras
import numpy as np

from ops.errors import InputError
from ops.neighbours import GROUP_SIZE
from ops.tensor.backend import Tensor
from point2point import layers

_GEOMETRY_WIDTH = 64  # Of the hidden layer that embeds a neighbourhood's geometry.


def build_neighbour_backbone(
    channels: int,
    widths: Sequence[int] = (32, 64, 128, 192),
    depths: Sequence[int] = (1, 2, 2, 2),
    neighbour_count: int = 16,
    drop_rate: float = 0.1,
    per_point: bool = True,
) -> keras.Model:
    """Builds the neighbour network, which takes sorted points `[B, N, channels]` for any N.

    The first three channels are coordinates in units of the point spacing, such as voxels. Only
    their differences are used, so repeat among the features any coordinate that should count.

    Args:
        channels: 3 coordinates and at least one feature.
        widths: the channels of each level. Each level has a quarter of the points of the last.
        depths: the encoder's blocks at each level. The decoder has one per level.
        neighbour_count: the neighbours of each point, itself included.
        drop_rate: stochastic depth of the last encoder block. It rises linearly from 0.
        per_point: false leaves out the decoder.

    Returns:
        A model that returns `[B, N, 2 * widths[0]]`, or without `per_point` the coarsest level's
        `[B, M, widths[-1]]`.

    Raises:
        InputError: if there is no feature, or `widths` and `depths` differ in length.
    """
    if channels < 4:
        raise InputError(f"`channels` must be 3 coordinates and >= 1 feature, got {channels}.")
    if not widths or len(widths) != len(depths) or min(widths) < 1 or min(depths) < 0:
        raise InputError(
            f"`widths` (>= 1) and `depths` (>= 0) must have one value per level, got "
            f"{tuple(widths)} and {tuple(depths)}."
        )
    points = keras.Input((None, channels), dtype="float32", name="points")
    graphs = layers.NeighbourPyramid(len(widths), neighbour_count, name="pyramid")(points[..., :3])
    drop_rates = iter(np.linspace(0, drop_rate, sum(depths)).tolist())
    x, skips = points[..., 3:], list[Tensor]()
    for level, (width, depth, graph) in enumerate(zip(widths, depths, graphs, strict=True)):
        name = f"down_{level}"
        x = layers.Projection(width, name=f"{name}_entry")(x)
        if level:
            x = layers.Pool(GROUP_SIZE, "max", name=f"{name}_pool")(x)
        geometry = layers.NeighbourGeometry(name=f"{name}_geometry")(graph)
        geometry = layers.Projection(_GEOMETRY_WIDTH, "relu", name=f"{name}_hidden")(geometry)
        x += layers.Projection(width, name=f"{name}_embedding")(geometry)
        for index in range(depth):
            x = layers.NeighbourBlock(next(drop_rates), name=f"{name}_block_{index}")([x, *graph])
        skips.append(x)
    if per_point:
        for level in reversed(range(len(widths) - 1)):
            name = f"up_{level}"
            coarse = layers.Projection(widths[level], name=f"{name}_coarse")(x)
            fine = layers.Projection(widths[level], name=f"{name}_skip")(skips[level])
            x = layers.Unpool(GROUP_SIZE, name=f"{name}_unpool")([coarse, fine])
            x = layers.NeighbourBlock(name=f"{name}_block")([x, *graphs[level]])
        x = layers.Projection(2 * widths[0], "relu", name="exit")(x)
    return keras.Model(points, x, name="neighbours")
