"""Conv1D with batch norm, the unit from which every block is built."""

from typing import Any

import keras
from keras import ops

from ops.tensor import convolution
from ops.tensor.backend import Tensor, is_gradient_tape_active
from ops.tensor.batch_norm import BatchNormalised
from point2point.layers.base import Block, Shape, build_sublayer, serializable

# Options of the last unit of a residual branch. With a small initial scale, a deep network trains
# like a shallow one at first.
RESIDUAL_OPTIONS = {"activation": None, "initial_scale": 0.1}


@serializable
class ConvolutionUnit(Block, BatchNormalised):
    """Conv1D or SeparableConv1D with "same" padding, then batch norm and an activation.

    Maps `[B, N, C]` to `[B, N, filters]`. At inference, batch norm is folded into the kernel.

    Args:
        filters: the number of output channels. Defaults to C.
        kernel_size: the number of taps, odd.
        dilation_rate: the spacing of the taps.
        separable: whether the kernel is factorised into a depthwise and a pointwise kernel.
        activation: the name of a Keras activation, or None.
        initial_scale: the initial value of batch norm's gamma.

    Raises:
        ValueError: if `kernel_size` is even.

    Examples:
        >>> unit = layers.ConvolutionUnit(16, kernel_size=3)
        >>> print(unit(np.ones((2, 100, 3))).shape)
        (2, 100, 16)
    """

    def __init__(
        self,
        filters: int | None = None,
        kernel_size: int = 1,
        dilation_rate: int = 1,
        separable: bool = False,
        activation: str | None = "relu",
        initial_scale: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(filters, **kwargs)
        if kernel_size % 2 == 0:
            raise ValueError(f"`kernel_size` must be odd, got {kernel_size}.")
        self.kernel_size = kernel_size
        self.dilation_rate = dilation_rate
        self.separable = separable
        self.activation = keras.activations.get(activation)
        self.initial_scale = initial_scale

    def build(self, input_shape: Shape) -> None:
        output_shape = self.compute_output_shape(input_shape)
        tap_count = 1 if self.separable else self.kernel_size
        self.kernel = self.add_weight((tap_count, input_shape[-1], output_shape[-1]), name="kernel")
        if self.separable:
            self.depthwise = self.add_weight(
                (self.kernel_size, input_shape[-1], 1), name="depthwise"
            )
        self.add_statistics(self.kernel.shape[-1], self.initial_scale)

    def call(self, x: Tensor, training: bool | None = False) -> Tensor:
        kernel = ops.copy(self.kernel)  # Custom gradients take tensors, not variables.
        if self.separable:
            # At these widths one full convolution is faster than a depthwise and a pointwise one.
            kernel *= self.depthwise
        if training and self.trainable:
            y = convolution.convolve_in_training(x, kernel, self.dilation_rate)
            return self.activation(ops.cast(self.apply_batch_norm(y, training), x.dtype))
        kernel, bias = self.fold_batch_norm(kernel)
        if self.dilation_rate > 1 and is_gradient_tape_active():
            # Without oneDNN, TensorFlow has no CPU gradient for a dilated convolution.
            y = convolution.convolve_in_training(x, kernel, self.dilation_rate)
            return self.activation(y + bias)
        return convolution.convolve_1d(
            x, kernel, self.dilation_rate, lambda y: self.activation(ops.add(y, bias))
        )


def build_unit(
    parent: keras.Layer, name: str, input_shape: Shape, *args: Any, **options: Any
) -> Any:
    """Creates and builds a `ConvolutionUnit` with the dtype policy of its parent block.

    Args:
        parent: the block that holds the unit.
        name: the unit's name.
        input_shape: `[B, N, C]`.
        *args: positional arguments of `ConvolutionUnit`.
        **options: keyword arguments of `ConvolutionUnit`.

    Returns:
        The built unit.
    """
    layer = ConvolutionUnit(*args, **options, name=name, dtype=parent.dtype_policy)
    return build_sublayer(layer, input_shape)


def build_shortcut(parent: keras.Layer, input_shape: Shape, filters: int | None) -> Any:
    """Creates and builds the shortcut of a residual connection.

    Args:
        parent: the block that holds the shortcut.
        input_shape: `[B, N, C]`.
        filters: the number of output channels.

    Returns:
        The identity if `filters` equals C, and otherwise a linear projection with batch norm.
    """
    if input_shape[-1] == filters:
        identity = keras.layers.Identity(name="shortcut", dtype=parent.dtype_policy)
        return build_sublayer(identity, input_shape)
    return build_unit(parent, "shortcut", input_shape, filters, activation=None)


@serializable
class ResidualUnit(Block):
    """The ResUnit of Figure 1: ReLU(x + BN(Conv1D(x))), with a kernel of size 3.

    Maps `[B, N, C]` to `[B, N, filters]`.

    Args:
        filters: the number of output channels. Defaults to C.

    Examples:
        >>> print(layers.ResidualUnit(16)(np.ones((2, 100, 8))).shape)
        (2, 100, 16)
    """

    def build(self, input_shape: Shape) -> None:
        filters = self.compute_output_shape(input_shape)[-1]
        self.convolution = build_unit(
            self, "convolution", input_shape, filters, 3, **RESIDUAL_OPTIONS
        )
        self.shortcut = build_shortcut(self, input_shape, filters)

    def call(self, x: Tensor, training: bool | None = False) -> Tensor:
        return ops.relu(self.shortcut(x) + self.convolution(x))
