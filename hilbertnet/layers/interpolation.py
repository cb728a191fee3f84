"""Interpolating the image's features at the points: Eq. 6-10."""

import itertools
import math
from typing import Any

import keras
from keras import ops

from hilbertnet import images
from hilbertnet.images import Grid
from ops.tensor.backend import Tensor
from ops.tensor.convolution import project_points

_METHODS = ("hilbert", "bilinear", "trilinear")
_MAX_MATMUL_SLOTS = 128  # Up to this slot count, a dense matrix product is faster than a gather.


def _compute_linear_taps(position: Tensor) -> list[tuple[Tensor, Tensor]]:
    """Returns (index, weight) for the two cells whose centres bracket `position` on one axis."""
    lower = ops.floor(position - 0.5)
    fraction = position - 0.5 - lower
    lower = ops.cast(lower, "int32")
    return [(lower, 1 - fraction), (lower + 1, fraction)]


@images.serializable
class HilbertInterpolation(keras.Layer):
    """Interpolates an image's features at points.

    Maps `[features [B, S, C], cells [B, S], points [B, N, 3]]`, with coordinates in [-1, 1], to
    `[B, N, filters]`. The interpolation is bilinear along the curve and across slices, multiplied
    by the weight of Eq. 9: one plus the number of empty cells among the four.

    Args:
        filters: if set, a dense layer without bias projects the result to this many channels.
            Otherwise it has C.
        resolution: R of the image.
        length: the image's length along the curve. Defaults to R^2.
        curve: the image's curve, "hilbert" or "reshape".
        method: "hilbert", or for the ablation, the unweighted "bilinear" (along y and z, as on a
            reshaped image) or "trilinear" interpolation of Eq. 6.

    Raises:
        InputError: if `resolution`, `curve` or `method` is invalid.

    Examples:
        >>> points = np.random.uniform(-1, 1, (2, 100, 3))
        >>> image = layers.HilbertFlatten(resolution=16)([points, points])
        >>> print(layers.HilbertInterpolation(32, resolution=16)([*image, points]).shape)
        (2, 100, 32)
    """

    def __init__(
        self,
        filters: int | None = None,
        resolution: int = 64,
        length: int | None = None,
        curve: str = "hilbert",
        method: str = "hilbert",
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        self.filters = filters
        self.grid = Grid.from_resolution(resolution, length, curve)
        self.method = images.require_choice("gathering", method, _METHODS)

    def compute_output_shape(self, input_shape: Any) -> Any:
        return (*input_shape[2][:2], self.filters or input_shape[0][2])

    def build(self, input_shape: Any) -> None:
        if self.filters:
            initializer = keras.initializers.VarianceScaling(0.1)
            kernel_shape = (input_shape[0][2], self.filters)
            self.kernel = self.add_weight(kernel_shape, initializer, name="kernel")

    def _compute_taps(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the cells `[B, N, taps]` that each point reads, and their linear weights."""
        grid = self.grid
        if self.method == "hilbert":
            axis_taps = list(map(_compute_linear_taps, grid.locate_points(points)))
        else:
            in_voxels = ops.clip((points + 1) * (grid.resolution / 2), 0, grid.resolution - 1e-3)
            x, y, z = ops.unstack(in_voxels, 3, axis=2)
            if self.method == "bilinear":
                x_taps = [(ops.cast(x, "int32"), ops.ones_like(x))]
            else:
                x_taps = _compute_linear_taps(x)
            axis_taps = [x_taps, _compute_linear_taps(y), _compute_linear_taps(z)]
        # A corner has one (index, weight) pair per axis.
        corners = list(itertools.product(*axis_taps))
        *in_slice, z = (
            ops.stack([corner[axis][0] for corner in corners], axis=2)
            for axis in range(len(axis_taps))
        )
        curve_indices = (
            in_slice[0] if self.method == "hilbert" else grid.compute_curve_indices(*in_slice)
        )
        weights = [math.prod(weight for _, weight in corner) for corner in corners]
        return grid.encode_cells(curve_indices, z), ops.stack(weights, axis=2)

    def _project_features(self, x: Tensor) -> Tensor:
        return project_points(x, ops.cast(self.kernel, x.dtype)) if self.filters else x

    def call(self, inputs: list[Tensor]) -> Tensor:
        features, cells, points = inputs
        features = ops.cast(features, self.compute_dtype)
        query_cells, weights = self._compute_taps(ops.stop_gradient(points))
        slots = images.find_slots(cells, self.grid.size, query_cells)
        if self.method == "hilbert":
            weights *= ops.sum(ops.cast(slots < 0, "float32"), axis=2, keepdims=True) + 1
        weights = ops.cast(weights, self.compute_dtype)
        taps = [(slots[..., tap], weights[..., tap, None]) for tap in range(slots.shape[2])]

        if (slot_count := cells.shape[1]) and slot_count <= _MAX_MATMUL_SLOTS:
            all_slots = ops.arange(slot_count, dtype="int32")
            interpolation_matrix = sum(
                ops.cast(ops.equal(slot[..., None], all_slots), weight.dtype) * weight
                for slot, weight in taps
            )
            return ops.matmul(interpolation_matrix, self._project_features(features))
        interpolated = sum(images.gather_slots(features, slot) * weight for slot, weight in taps)
        return self._project_features(interpolated)
