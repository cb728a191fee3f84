"""Channel attention, Attentive Rechecking and the Aggregated block: sections V-C and V-D."""

from typing import Any

import keras

from ops.tensor.backend import Tensor
from ops.tensor.indexing import permute_points, repeat_groups
from ops.tensor.reductions import compute_column_means
from point2point.layers.aggregation import (
    BilateralFeatureAggregation,
    MultiScaleFeatureAggregation,
    TwoScaleBlock,
)
from point2point.layers.base import Block, Shape, build_sublayer, serializable
from point2point.layers.convolution import ResidualUnit, build_shortcut, build_unit


@serializable
class ChannelAttention(keras.Layer):
    """CA: squeeze-and-excitation, which scales each channel by a gate on the cloud's mean features.

    Maps `[B, N, C]` to `[B, N, C]`.

    Args:
        reduction: the gate's hidden layer has `max(4, C // reduction)` units.

    Examples:
        >>> print(layers.ChannelAttention(reduction=4)(np.ones((2, 100, 32))).shape)
        (2, 100, 32)
    """

    def __init__(self, reduction: int = 8, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.reduction = reduction

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def build(self, input_shape: Any) -> None:
        channel_count = input_shape[-1]
        hidden_width = max(4, channel_count // self.reduction)
        policy = self.dtype_policy
        squeeze = keras.layers.Dense(hidden_width, "relu", name="squeeze", dtype=policy)
        excite = keras.layers.Dense(channel_count, "sigmoid", name="excite", dtype=policy)
        self.squeeze = build_sublayer(squeeze, (None, channel_count))
        self.excite = build_sublayer(excite, (None, hidden_width))

    def call(self, x: Tensor) -> Tensor:
        return x * self.excite(self.squeeze(compute_column_means(x)[:, 0]))[:, None]


@serializable
class AttentiveRechecking(Block):
    """AR: the sum of a residual unit and an MFA branch scaled by channel attention.

    Maps `[B, N, C]` to `[B, N, filters]`.

    Args:
        filters: the number of output channels. Defaults to C.
        mfa: False replaces MFA by a shortcut, for the ablation of section VIII.
        attention: False removes channel attention, for the same ablation.

    Examples:
        >>> print(layers.AttentiveRechecking(32)(np.ones((2, 100, 8))).shape)
        (2, 100, 32)
    """

    def __init__(
        self, filters: int | None = None, mfa: bool = True, attention: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(filters, **kwargs)
        self.mfa = mfa
        self.attention = attention

    def build(self, input_shape: Shape) -> None:
        # The attribute names are weight paths in `.keras` files: `plain` is the residual unit,
        # `checked` the MFA branch, and `weigh` the channel attention.
        output_shape = self.compute_output_shape(input_shape)
        filters = output_shape[-1]
        policy = self.dtype_policy
        residual_unit = ResidualUnit(filters, name="residual", dtype=policy)
        self.plain = build_sublayer(residual_unit, input_shape)
        if self.mfa:
            mfa = MultiScaleFeatureAggregation(filters, name="mfa", dtype=policy)
            self.checked = build_sublayer(mfa, input_shape)
        else:
            self.checked = build_shortcut(self, input_shape, filters)
        if self.attention:
            channel_attention = ChannelAttention(name="attention", dtype=policy)
            self.weigh = build_sublayer(channel_attention, output_shape)

    def call(self, x: Tensor, training: bool | None = False) -> Tensor:
        mfa_branch = self.checked(x)
        return self.plain(x) + (self.weigh(mfa_branch) if self.attention else mfa_branch)


@serializable
class AggregatedBlock(TwoScaleBlock):
    """Merges features of two resolutions by BFA, then applies Attentive Rechecking.

    Maps `[heavy [B, ceil(N / stride), C'], light [B, N, C]]` to `[B, N, filters]`. The heavy
    features come from deeper in the network. Given `[heavy, light, order, inverse]`, with the two
    outputs of `CurveOrder`, Attentive Rechecking runs along that second curve.

    Args:
        filters: the number of output channels. Defaults to C.
        stride: the number of light points per heavy point.
        mfa: as in `AttentiveRechecking`.
        bfa: False removes BFA, so that the two inputs are only projected and added.
        attention: as in `AttentiveRechecking`.

    Raises:
        InputError: when built, if the point counts do not match `stride`.

    Examples:
        >>> heavy, light = np.ones((2, 25, 32)), np.ones((2, 100, 16))
        >>> print(layers.AggregatedBlock(stride=4)([heavy, light]).shape)
        (2, 100, 16)
    """

    def __init__(
        self,
        filters: int | None = None,
        stride: int = 1,
        mfa: bool = True,
        bfa: bool = True,
        attention: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(filters, stride, **kwargs)
        self.mfa = mfa
        self.bfa = bfa
        self.attention = attention

    def compute_output_shape(self, input_shape: Any) -> Shape:
        return super().compute_output_shape(input_shape[:2])

    def build(self, input_shape: Any) -> None:
        heavy_shape, light_shape = input_shape[:2]
        output_shape = self.compute_output_shape(input_shape)
        filters = output_shape[-1]
        policy = self.dtype_policy
        self.project = build_unit(self, "project", heavy_shape, filters)
        self.shortcut = build_shortcut(self, light_shape, filters)
        if self.bfa:
            bfa = BilateralFeatureAggregation(filters, self.stride, name="bfa", dtype=policy)
            self.bilateral = build_sublayer(bfa, [(*heavy_shape[:2], filters), light_shape])
        recheck = AttentiveRechecking(None, self.mfa, self.attention, name="recheck", dtype=policy)
        self.recheck = build_sublayer(recheck, output_shape)

    def call(self, inputs: list[Tensor], training: bool | None = False) -> Tensor:
        heavy, light, *permutations = inputs
        heavy = self.project(heavy)
        merged = repeat_groups(heavy, self.stride, light) + self.shortcut(light)
        if self.bfa:
            merged += self.bilateral([heavy, light])
        if not permutations:
            return self.recheck(merged)
        order, inverse = permutations
        return permute_points(self.recheck(permute_points(merged, order, inverse)), inverse, order)
