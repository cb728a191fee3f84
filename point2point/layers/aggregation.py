"""Multi-scale and bilateral feature aggregation: sections V-A and V-B."""

from typing import Any

from keras import ops

from ops.errors import InputError
from ops.tensor.backend import Tensor
from ops.tensor.indexing import group_points, repeat_groups
from point2point.layers.base import Block, Shape, serializable
from point2point.layers.convolution import RESIDUAL_OPTIONS, build_shortcut, build_unit

# (kernel size, dilation) pairs, with receptive fields of 3, 9 and 25 points.
_SCALES = ((3, 1), (5, 2), (7, 4))


@serializable
class MultiScaleFeatureAggregation(Block):
    """MFA: parallel convolutions of increasing size and dilation, with a residual connection.

    Maps `[B, N, C]` to `[B, N, filters]`. The receptive field is 25 points along the curve.

    Args:
        filters: the number of output channels. Defaults to C.

    Examples:
        >>> print(layers.MultiScaleFeatureAggregation(32)(np.ones((2, 100, 8))).shape)
        (2, 100, 32)
    """

    def build(self, input_shape: Any) -> None:
        filters = self.filters or input_shape[-1]
        branch_width = max(16, filters // 32 * 8)
        self.scales = [
            build_unit(self, f"scale_{size}", input_shape, branch_width, size, dilation)
            for size, dilation in _SCALES
        ]
        branches_shape = (*input_shape[:2], branch_width * len(_SCALES))
        self.aggregate = build_unit(self, "aggregate", branches_shape, filters, **RESIDUAL_OPTIONS)
        self.shortcut = build_shortcut(self, input_shape, filters)

    def call(self, x: Tensor, training: bool | None = False) -> Tensor:
        branches = ops.concatenate([branch(x) for branch in self.scales], axis=-1)
        return ops.relu(self.shortcut(x) + self.aggregate(branches))


class TwoScaleBlock(Block):
    """Base class of blocks that merge features at two resolutions.

    Maps `[coarse [B, ceil(N / stride), C'], fine [B, N, C]]` to `[B, N, filters]`.

    Args:
        filters: the number of output channels. Defaults to C.
        stride: the number of fine points per coarse point.

    Raises:
        InputError: from `compute_output_shape`, if the point counts do not match `stride`.
    """

    def __init__(self, filters: int | None = None, stride: int = 1, **kwargs: Any) -> None:
        super().__init__(filters, **kwargs)
        self.stride = stride

    def compute_output_shape(self, input_shape: Any) -> Shape:
        coarse_shape, fine_shape = input_shape
        coarse_count, fine_count = coarse_shape[1], fine_shape[1]
        if coarse_count and fine_count and coarse_count != -(-fine_count // self.stride):
            raise InputError(
                f"{type(self).__name__} expects [coarse, fine] with ceil(N / stride) and N points, "
                f"got {coarse_count} and {fine_count} with stride={self.stride}."
            )
        return super().compute_output_shape(fine_shape)


@serializable
class BilateralFeatureAggregation(TwoScaleBlock):
    """BFA: the guided aggregation of BiSeNet V2, in 1D.

    Maps `[semantic [B, ceil(N / stride), C'], detail [B, N, C]]` to `[B, N, filters]`. The semantic
    features gate the detail features at both resolutions, and the two results are summed.

    Args:
        filters: the number of output channels. Defaults to C.
        stride: the number of detail points per semantic point.

    Raises:
        InputError: when built, if the point counts do not match `stride`.

    Examples:
        >>> semantic, detail = np.ones((2, 25, 32)), np.ones((2, 100, 16))
        >>> print(layers.BilateralFeatureAggregation(stride=4)([semantic, detail]).shape)
        (2, 100, 16)
    """

    def build(self, input_shape: Any) -> None:
        semantic_shape, detail_shape = input_shape
        output_shape = self.compute_output_shape(input_shape)

        def build_branch(name: str, shape: Shape, **options: Any) -> Any:
            return build_unit(self, name, shape, output_shape[-1], 3, **options)

        self.fine_detail = build_branch(
            "fine_detail", detail_shape, activation=None, separable=True
        )
        self.coarse_detail = build_branch("coarse_detail", detail_shape, activation=None)
        self.fine_gate = build_branch("fine_gate", semantic_shape, activation="sigmoid")
        self.coarse_gate = build_branch(
            "coarse_gate", semantic_shape, activation="sigmoid", separable=True
        )
        self.aggregate = build_branch("aggregate", output_shape, **RESIDUAL_OPTIONS)

    def call(self, inputs: list[Tensor], training: bool | None = False) -> Tensor:
        semantic, detail = inputs
        pooled_detail = ops.mean(group_points(detail, self.stride), axis=2)
        fine = self.fine_detail(detail)
        fine *= repeat_groups(self.fine_gate(semantic), self.stride, detail)
        coarse = self.coarse_detail(pooled_detail) * self.coarse_gate(semantic)
        return self.aggregate(fine + repeat_groups(coarse, self.stride, detail))
