"""The shared MLP of the point branch, which is also the image's 1 x 1 convolution."""

from typing import Any

from keras import ops

from hilbertnet import images
from ops.tensor.backend import Tensor
from ops.tensor.batch_norm import BatchNormalised
from ops.tensor.convolution import project_points


class Unit(BatchNormalised):
    """Base class of HilbertNet's layers that end in batch norm and ReLU.

    Args:
        filters: the number of output channels.
    """

    def __init__(self, filters: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.filters = filters

    def add_dense_weights(self, channel_count: int, global_channel_count: int = 0) -> None:
        """Creates the weights of a dense layer without bias, and those of batch norm.

        Args:
            channel_count: the number of rows of `kernel`.
            global_channel_count: if not 0, the number of rows of a second matrix, `global_kernel`.
        """
        self.kernel = self.add_weight((channel_count, self.filters), name="kernel")
        if global_channel_count:
            self.global_kernel = self.add_weight((global_channel_count, self.filters), name="whole")
        self.add_statistics(self.filters)

    def apply_norm_activation(
        self, y: Tensor, cells: Tensor | None, training: bool | None
    ) -> Tensor:
        """Applies batch norm and ReLU.

        Args:
            y: `[B, N, filters]`.
            cells: an image's `[B, N]`, or None for points. Unused slots are excluded from the
                batch statistics, and are 0 in the result.
            training: whether batch norm runs in training mode.

        Returns:
            `[B, N, filters]`, in the layer's compute dtype.
        """
        valid_mask = None if cells is None else images.make_occupancy_mask(cells)
        y = ops.relu(ops.cast(self.apply_batch_norm(y, training, valid_mask), self.compute_dtype))
        return y if valid_mask is None else y * ops.cast(valid_mask, self.compute_dtype)


@images.serializable
class SharedUnit(Unit):
    """One layer of a shared MLP: a dense layer on each point, batch norm and ReLU.

    Maps `x [B, N, C]` to `[B, N, filters]`. Pass `cells [B, N]` if `x` holds an image's features.
    Pass global features `whole [B, K]` to concatenate them to every point's input.

    Args:
        filters: the number of output channels.
    """

    def compute_output_shape(self, x_shape: Any) -> Any:
        return (*x_shape[:2], self.filters)

    def build(self, x_shape: Any, whole_shape: Any = None) -> None:
        self.add_dense_weights(x_shape[-1], whole_shape[-1] if whole_shape else 0)

    def _apply_folded_kernel(self, x: Tensor, global_features: Tensor | None) -> Tensor:
        """With batch norm folded into the kernel, TensorFlow fuses the product, bias and ReLU."""
        if global_features is not None:
            kernel, global_kernel, bias = self.fold_batch_norm(self.kernel, self.global_kernel)
            bias = (ops.matmul(global_features, global_kernel) + bias)[:, None]
            return ops.relu(project_points(x, kernel) + bias)
        kernel, bias = self.fold_batch_norm(self.kernel)
        y = ops.add(ops.matmul(ops.reshape(x, (-1, x.shape[2])), kernel), bias)
        return ops.reshape(ops.relu(y), (*ops.shape(x)[:2], self.filters))

    def call(
        self,
        x: Tensor,
        cells: Tensor | None = None,
        whole: Tensor | None = None,
        training: bool | None = False,
    ) -> Tensor:
        if not training and cells is None:
            return self._apply_folded_kernel(x, whole)
        y = project_points(x, self.kernel)
        if whole is not None:
            y += ops.matmul(whole, self.global_kernel)[:, None]
        return self.apply_norm_activation(y, cells, training)
