"""1D convolution and its gradients, in the forms that run fastest."""

from collections.abc import Callable
from typing import Any

from keras import ops

from ops.tensor.backend import Tensor, convolve_rows


def convolve_1d(
    x: Tensor, kernel: Tensor, dilation: int, epilogue: Callable[[Tensor], Tensor] = lambda y: y
) -> Tensor:
    """Computes a 1D convolution with stride 1 and "same" padding.

    Args:
        x: `[B, N, C]`.
        kernel: `[kernel_size, C, F]`.
        dilation: the spacing of the kernel's taps.
        epilogue: an elementwise function, such as a bias and an activation. It is applied before
            the final reshape, so that the backend can fuse it with the convolution.

    Returns:
        `[B, N, F]`.
    """
    batch_size, point_count, channel_count = ops.shape(x)
    kernel_size, _, filter_count = kernel.shape
    if kernel_size == 1:
        y = epilogue(ops.matmul(ops.reshape(x, (-1, channel_count)), kernel[0]))
        return ops.reshape(y, (batch_size, point_count, filter_count))
    return ops.squeeze(epilogue(convolve_rows(ops.expand_dims(x, 1), kernel[None], dilation)), 1)


def compute_kernel_gradient(x: Tensor, upstream_windows: Tensor, tap_count: int) -> Tensor:
    """Computes the gradient of a convolution's kernel as one matrix product.

    Args:
        x: the convolution's input, `[B, N, C]`.
        upstream_windows: `[B * N, tap_count * F]`: for each input point and tap, the gradient of
            the output point that reads the input through that tap.
        tap_count: the number of taps in the kernel.

    Returns:
        `[tap_count, C, F]`.
    """
    channel_count = x.shape[2]
    gradient = ops.matmul(ops.transpose(ops.reshape(x, (-1, channel_count))), upstream_windows)
    return ops.transpose(ops.reshape(gradient, (channel_count, tap_count, -1)), (1, 0, 2))


def convolve_in_training(x: Tensor, kernel: Tensor, dilation: int) -> Tensor:
    """Computes `convolve_1d`, with gradients written as the forward ops that XLA runs fastest.

    Args:
        x: `[B, N, C]`.
        kernel: a tensor (not a variable) `[kernel_size, C, F]`, with an odd `kernel_size`.
        dilation: the spacing of the kernel's taps.

    Returns:
        `[B, N, F]`.
    """
    kernel_size, _, filter_count = kernel.shape
    if kernel_size == 1:
        return convolve_1d(x, kernel, dilation)

    @ops.custom_gradient
    def apply_convolution(x: Tensor, kernel: Tensor) -> tuple[Tensor, Any]:
        def compute_gradients(upstream: Tensor) -> tuple[Tensor, Tensor]:
            adjoint_kernel = ops.transpose(ops.flip(kernel, 0), (0, 2, 1))
            padding = kernel_size // 2 * dilation
            point_count = ops.shape(x)[1]
            padded = ops.pad(upstream, [(0, 0), (padding, padding), (0, 0)])
            taps = [
                padded[:, tap * dilation : tap * dilation + point_count]
                for tap in reversed(range(kernel_size))
            ]
            windows = ops.reshape(ops.concatenate(taps, axis=-1), (-1, kernel_size * filter_count))
            kernel_gradient = compute_kernel_gradient(x, windows, kernel_size)
            return convolve_1d(upstream, adjoint_kernel, dilation), kernel_gradient

        return convolve_1d(x, kernel, dilation), compute_gradients

    return apply_convolution(x, kernel)


def project_points(x: Tensor, kernel: Tensor) -> Tensor:
    """Multiplies each point's features by a matrix, in one 2D matrix product.

    Args:
        x: `[B, N, ...]`, whose trailing axes hold C values per point.
        kernel: `[C, F]`.

    Returns:
        `[B, N, F]`.
    """
    batch_size, point_count, *_ = ops.shape(x)
    y = ops.matmul(ops.reshape(x, (-1, kernel.shape[0])), kernel)
    return ops.reshape(y, (batch_size, point_count, kernel.shape[1]))
