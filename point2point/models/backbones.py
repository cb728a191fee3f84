"""The network of Figure 1: a 1D U-Net of four levels along the Hilbert curve."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import keras

from ops.errors import InputError
from ops.tensor.backend import Tensor
from point2point import layers

# Channels at each level, chosen to give the parameter counts of section VII-D.
_WIDTHS = {"S": (16, 32, 48, 96), "M": (32, 64, 96, 192), "L": (32, 64, 128, 224)}
_MFA_BLOCK_COUNT = 7


@dataclasses.dataclass(frozen=True)
class Options:
    """The architecture options that every Point2Point model takes as keyword arguments.

    Attributes:
        size: "S", "M" or "L".
        offsets: whether each level also embeds the offsets to its neighbours along the curve.
        second_curve: whether every other block runs along the curve of a rotated copy.
        removed_mfa: the number of MFA blocks to remove, from 0 to 7, counted from the input.
        bfa: False removes the BFA blocks.
        attention: False removes channel attention.

    Raises:
        InputError: if `size` is unknown or `removed_mfa` is out of range.
    """

    size: str = "L"
    offsets: bool = False
    second_curve: bool = False
    removed_mfa: int = 0
    bfa: bool = True
    attention: bool = True

    def __post_init__(self) -> None:
        if self.size not in _WIDTHS:
            raise InputError(
                f"The model's `size` must be one of {list(_WIDTHS)}, got {self.size!r}."
            )
        if not 0 <= self.removed_mfa <= _MFA_BLOCK_COUNT:
            raise InputError(
                f"`removed_mfa` must be in [0, {_MFA_BLOCK_COUNT}], got {self.removed_mfa}."
            )

    @property
    def widths(self) -> tuple[int, ...]:
        """The number of channels at each level, finest first."""
        return _WIDTHS[self.size]

    def make_block_options(self, block_index: int) -> dict[str, Any]:
        """Selects the ablations of one Attentive Rechecking block.

        Args:
            block_index: the block's position in the network, from 0 at the input.

        Returns:
            Its `mfa` and `attention` arguments.
        """
        return {"mfa": block_index >= self.removed_mfa, "attention": self.attention}

    def make_inputs(self, channel_count: int) -> list[Tensor]:
        """Creates the symbolic inputs of a network.

        Args:
            channel_count: C of the points `[B, N, C]`. The ranks are int32 `[B, N]`.

        Returns:
            `[points]`, or with `second_curve`, `[points, ranks]`.
        """
        points = keras.Input((None, channel_count), dtype="float32", name="points")
        ranks = keras.Input((None,), dtype="int32", name="ranks")
        return [points, ranks] if self.second_curve else [points]


class Level(NamedTuple):
    """The outputs of one level of the contracting path, which has M points.

    Attributes:
        features: `[B, M, C]`.
        positions: `[B, M, D]`, the centroid of the input points pooled into each point.
        permutations: the second curve's `[order, inverse]`, each `[B, M]`, or an empty list.
    """

    features: Tensor
    positions: Tensor
    permutations: list[Tensor]


def embed_offsets(positions: Tensor, filters: int, name: str) -> Tensor:
    """Embeds the offsets from each point to its neighbours along the curve.

    Args:
        positions: symbolic `[B, N, D]`.
        filters: the number of output channels.
        name: the prefix of the new layers' names.

    Returns:
        `[B, N, filters]`.
    """
    offsets = layers.NeighbourOffsets(name=f"{name}_offsets")(positions)
    return layers.ConvolutionUnit(filters, name=f"{name}_geometry")(offsets)


def build_contracting_path(
    inputs: list[Tensor], options: Options, strides: Sequence[int], dimensions: int
) -> list[Level]:
    """Builds the encoder half of the U-Net.

    Args:
        inputs: symbolic `[points [B, N, C]]`, or `[points, ranks [B, N]]` for the second curve.
        options: the architecture options.
        strides: the three pooling factors between consecutive levels.
        dimensions: the number of leading channels that are coordinates.

    Returns:
        The four levels, finest first.
    """
    x, *ranks = inputs
    positions = x[..., :dimensions]
    levels = []
    for index, width in enumerate(options.widths):
        name = f"down_{index}"
        if index:
            stride = strides[index - 1]
            x = layers.Pool(stride, "max", name=f"{name}_pool")(x)
            positions = layers.Pool(stride, name=f"{name}_centroids", dtype="float32")(positions)
            x = keras.layers.Concatenate(name=f"{name}_located")([x, positions])
        x = layers.ConvolutionUnit(width, 1 if index else 3, name=f"{name}_entry")(x)
        if options.offsets:
            x += embed_offsets(positions, width, name)
        block_options = options.make_block_options(index)
        x = layers.AttentiveRechecking(**block_options, name=f"{name}_recheck")(x)

        permutations = []
        if ranks:
            total_stride = math.prod(strides[:index])
            permutations = layers.CurveOrder(total_stride, name=f"{name}_order")(ranks[0])
            x = layers.Reorder(name=f"{name}_to_second")([x, *permutations])
            if options.offsets:
                reorder = layers.Reorder(name=f"{name}_positions", dtype="float32")
                x += embed_offsets(reorder([positions, *permutations]), width, f"{name}_second")
        x = layers.ResidualUnit(name=f"{name}_residual")(x)
        if ranks:
            x = layers.Reorder(name=f"{name}_to_first")([x, *permutations[::-1]])
        levels.append(Level(x, positions, permutations))
    return levels


def build_aggregated_block(
    options: Options, level_index: int, stride: int
) -> layers.AggregatedBlock:
    """Creates one block of the decoder half of the U-Net.

    Args:
        options: the architecture options.
        level_index: the level of the block's output, from 0 at the finest.
        stride: the upsampling factor from the next coarser level.

    Returns:
        The block, not yet called.
    """
    block_options = options.make_block_options(_MFA_BLOCK_COUNT - 1 - level_index)
    return layers.AggregatedBlock(
        stride=stride, bfa=options.bfa, **block_options, name=f"up_{level_index}"
    )


def backbone(
    size: str = "L",
    channels: int = 3,
    dimensions: int = 3,
    strides: Sequence[int] = (4, 4, 4),
    **option_values: Any,
) -> keras.Model:
    """Builds Point2Point-S, -M or -L.

    Args:
        size: "S", "M" or "L", for the paper's 0.253M, 0.894M or 1.257M parameters.
        channels: the number of input channels per point, coordinates first.
        dimensions: the number of those that are coordinates.
        strides: the three pooling factors between consecutive levels.
        **option_values: the other fields of `Options`. With `second_curve` the model takes
            `[points, ranks]`; `layers.HilbertSorted` computes both from raw points.

    Returns:
        A model from sorted points `[B, N, channels]` to features `[B, N, F]`, for any N. F is 16
        for size "S", and otherwise 32.

    Raises:
        InputError: if `size` is unknown or `removed_mfa` is out of range.

    Examples:
        >>> network = layers.HilbertSorted(models.backbone("S"))
        >>> keras.Sequential([keras.Input((None, 3)), network, keras.layers.Dense(5)]).output_shape
        (None, None, 5)
    """
    options = Options(size, **option_values)
    inputs = options.make_inputs(channels)
    *skip_levels, (x, _, _) = build_contracting_path(inputs, options, strides, dimensions)
    for index, skip_level in reversed(list(enumerate(skip_levels))):
        block = build_aggregated_block(options, index, strides[index])
        x = block([x, skip_level.features, *skip_level.permutations])
    return keras.Model(
        inputs if options.second_curve else inputs[0], x, name=f"point2point_{size.lower()}"
    )
