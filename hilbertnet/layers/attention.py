"""Hilbert attention (Eq. 12-13), by submanifold convolutions on the occupied cells."""

import itertools
from typing import Any

import keras
import numpy as np
from keras import ops

from hilbertnet import images
from hilbertnet.images import Grid
from hilbertnet.layers.units import Unit
from ops.tensor.backend import Tensor, apply_optimization_barrier
from ops.tensor.convolution import compute_kernel_gradient, project_points

_KERNEL_OFFSETS = (-1, 0, 1, 2)  # The taps of a kernel of size 4 under "same" padding.
_TAP_OFFSETS = np.array(list(itertools.product(_KERNEL_OFFSETS, _KERNEL_OFFSETS)), "int32")
_CENTRE_INDEX = _KERNEL_OFFSETS.index(0)
_CHANNELS_PER_MAP = 8


def _gather_windows(features: Tensor, slots: Tensor) -> Tensor:
    # If XLA fused the gather with the next reshape, it would index each element, not each row.
    return apply_optimization_barrier(images.gather_slots(features, slots))


def _convolve_sparse(
    x: Tensor, kernel: Tensor, input_slots: Tensor, output_slots: Tensor
) -> Tensor:
    """Convolves `x [B, S, C]` with `kernel [taps, C, F]`.

    For each slot and tap, `input_slots [B, S, taps]` holds the slot that it reads, and
    `output_slots` the slot that reads it, which turns the gradient into a gather too.
    """
    tap_count, channel_count, filter_count = kernel.shape

    @ops.custom_gradient
    def apply_convolution(
        x: Tensor, kernel: Tensor, input_slots: Tensor, output_slots: Tensor
    ) -> tuple[Tensor, Any]:
        def compute_gradients(upstream: Tensor) -> tuple[Tensor | None, ...]:
            windows = _gather_windows(upstream, output_slots)
            adjoint_kernel = ops.reshape(ops.transpose(kernel, (0, 2, 1)), (-1, channel_count))
            flat_windows = ops.reshape(windows, (-1, tap_count * filter_count))
            kernel_gradient = compute_kernel_gradient(x, flat_windows, tap_count)
            return project_points(windows, adjoint_kernel), kernel_gradient, None, None

        y = project_points(_gather_windows(x, input_slots), ops.reshape(kernel, (-1, filter_count)))
        return y, compute_gradients

    return apply_convolution(x, kernel, input_slots, output_slots)


@images.serializable
class HilbertAttention(Unit):
    """Hilbert attention (HA): ReLU(BN(gamma + HA)), on the occupied cells only.

    Maps an image `[features [B, S, C], cells [B, S]]` to `[features [B, S, filters], cells]`.

    The key (intra-slice) is a 4 x 1 convolution along the curve, the query (inter-slice) a 1 x 4
    convolution across slices, and gamma (mixed) a 4 x 4 convolution. For every eight output
    channels, Softmax(query^T key) is one R x R attention map that mixes the slices of gamma.

    Args:
        filters: the number of output channels.
        resolution: R of the image.
        length: the image's length along the curve. Defaults to R^2.
        attend: False keeps only the 4 x 4 convolution, for the paper's ablation.

    Raises:
        InputError: if `resolution` is not a power of two up to 256.

    Examples:
        >>> points = np.random.uniform(-1, 1, (2, 100, 3))
        >>> image = layers.HilbertFlatten(resolution=16)([points, points])
        >>> features, cells = layers.HilbertAttention(32, resolution=16)(image)
        >>> print(features.shape)
        (2, 100, 32)
    """

    def __init__(
        self,
        filters: int,
        resolution: int = 64,
        length: int | None = None,
        attend: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(filters, **kwargs)
        self.grid = Grid.from_resolution(resolution, length)
        self.map_count = -(-filters // _CHANNELS_PER_MAP) if attend else 0

    def compute_output_spec(self, image: list[Tensor], training: bool | None = False) -> Any:
        features = keras.KerasTensor((*image[0].shape[:2], self.filters), self.compute_dtype)
        return [features, keras.KerasTensor(image[1].shape, "int32")]

    def build(self, image_shape: Any) -> None:
        kernel_size = len(_KERNEL_OFFSETS)
        channel_count = image_shape[0][2]
        mixed_shape = (kernel_size, kernel_size, channel_count, self.filters)
        self.mixed = self.add_weight(mixed_shape, name="mixed")
        if self.map_count:
            initializer = keras.initializers.VarianceScaling(1 / self.grid.resolution)
            tap_shape = (channel_count, self.map_count)
            self.key = self.add_weight((kernel_size, 1, *tap_shape), initializer, name="key")
            self.query = self.add_weight((1, kernel_size, *tap_shape), initializer, name="query")
            self.value = self.add_weight((self.filters, self.map_count), name="value")
            self.restore = self.add_weight((self.map_count, self.filters), name="restore")
        self.add_statistics(self.filters)

    def _concatenate_kernels(self) -> Tensor:
        """Returns the three convolutions as one kernel `[16, C, F]`, since their taps overlap."""
        kernels = [ops.copy(self.mixed)]
        if self.map_count:
            padding = (_CENTRE_INDEX, len(_KERNEL_OFFSETS) - 1 - _CENTRE_INDEX)
            kernels.append(ops.pad(self.query, [padding, (0, 0), (0, 0), (0, 0)]))
            kernels.append(ops.pad(self.key, [(0, 0), padding, (0, 0), (0, 0)]))
        kernel = ops.concatenate(kernels, axis=3)
        return ops.reshape(kernel, (len(_TAP_OFFSETS), *kernel.shape[2:]))

    def _compute_attention(self, projections: Tensor, cells: Tensor) -> Tensor:
        """Maps the queries, keys and values `[B, S, 3 * map_count]` to `[B, S, map_count]`.

        Only the image rows (positions along the curve) with an occupied cell are made dense.
        """
        resolution = self.grid.resolution
        curve_indices, z = self.grid.decode_cells(cells)
        row_slots, row_keys = images.assign_slots(curve_indices, self.grid.length)
        batch_size, row_count = ops.shape(row_keys)
        slots = ops.where(cells >= 0, row_slots * resolution + z, -1)
        dense = images.reduce_slots(ops.segment_sum, projections, slots, row_count * resolution)
        dense = ops.reshape(dense, (batch_size, row_count, resolution, 3, self.map_count))
        query, key, value = ops.unstack(ops.transpose(dense, (3, 0, 4, 1, 2)), 3)
        weights = ops.softmax(ops.matmul(ops.swapaxes(query, 2, 3), key))
        attended = ops.transpose(ops.matmul(value, ops.swapaxes(weights, 2, 3)), (0, 2, 3, 1))
        attended = ops.reshape(attended, (batch_size, row_count * resolution, self.map_count))
        return images.gather_slots(attended, slots)

    def call(self, image: list[Tensor], training: bool | None = False) -> list[Tensor]:
        features, cells = image
        curve_indices, z = (indices[..., None] for indices in self.grid.decode_cells(cells))

        def find_neighbour_slots(offsets: np.ndarray) -> Tensor:
            query_cells = self.grid.encode_cells(curve_indices + offsets[:, 0], z + offsets[:, 1])
            query_cells = ops.where(curve_indices >= 0, query_cells, -1)
            return images.find_slots(cells, self.grid.size, query_cells)

        y = _convolve_sparse(
            features,
            self._concatenate_kernels(),
            find_neighbour_slots(_TAP_OFFSETS),
            find_neighbour_slots(-_TAP_OFFSETS),
        )
        if self.map_count:
            y, queries_and_keys = ops.split(y, [self.filters], axis=2)
            projections = ops.concatenate([queries_and_keys, project_points(y, self.value)], axis=2)
            y += project_points(self._compute_attention(projections, cells), self.restore)
        return [self.apply_norm_activation(y, cells, training), cells]
