"""Flattening voxels to an image (Eq. 5), and pooling the image (Eq. 11)."""

from typing import Any

import keras
from keras import ops

from hilbertnet import images
from hilbertnet.images import Grid
from ops.tensor.backend import Tensor
from ops.tensor.reductions import compute_column_means


def _make_image_spec(features: Tensor, cell_count: int, dtype: str) -> list[Tensor]:
    """Returns the symbolic image that merges `features [B, N, C]` into `cell_count` cells."""
    batch_size, point_count, channel_count = features.shape
    cells_shape = (batch_size, point_count and min(point_count, cell_count))
    return [
        keras.KerasTensor((*cells_shape, channel_count), dtype),
        keras.KerasTensor(cells_shape, "int32"),
    ]


@images.serializable
class HilbertFlatten(keras.Layer):
    """VHFM: averages features per voxel, and flattens each slice along the curve.

    Maps `[points [B, N, 3], features [B, N, C]]`, with coordinates in [-1, 1], to an image
    `[features [B, S, C], cells [B, S]]`. S is N, or R^3 if N is static and larger.

    Args:
        resolution: R, the number of voxels along each axis, a power of two up to 256.
        curve: "hilbert", or "reshape" for the paper's ablation.

    Raises:
        InputError: if `resolution` or `curve` is invalid.

    Examples:
        >>> points = np.random.uniform(-1, 1, (2, 100, 3))
        >>> image = layers.HilbertFlatten(resolution=16)([points, points])
        >>> print(images.to_dense(image, 16).shape)
        (2, 256, 16, 3)
    """

    def __init__(self, resolution: int = 64, curve: str = "hilbert", **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.grid = Grid.from_resolution(resolution, curve=curve)

    def compute_output_spec(self, inputs: list[Tensor]) -> list[Tensor]:
        return _make_image_spec(inputs[1], self.grid.size, "float32")

    def call(self, inputs: list[Tensor]) -> list[Tensor]:
        points, features = inputs
        curve_indices, z = (ops.cast(axis, "int32") for axis in self.grid.locate_points(points))
        slots, cells = images.assign_slots(self.grid.encode_cells(curve_indices, z), self.grid.size)
        # The extra channel of ones sums to each voxel's point count.
        summands = ops.concatenate([features, ops.ones_like(features[..., :1])], axis=2)
        sums = images.reduce_slots(ops.segment_sum, summands, slots, ops.shape(cells)[1])
        return [sums[..., :-1] / ops.maximum(sums[..., -1:], 1.0), cells]


@images.serializable
class HilbertPooling(keras.Layer):
    """Max-pools the occupied voxels of each 2 x 2 x 2 block.

    Maps an image `[features [B, S, C], cells [B, S]]` of resolution R to one of resolution R / 2.

    Args:
        resolution: R of the input.
        length: the input's length along the curve. Defaults to R^2.
        curve: the input's curve, "hilbert" or "reshape".
        plane: True selects the paper's ablation, 2 x 2 pooling of the image itself, which divides
            its length by 2 instead of 4.

    Attributes:
        pooled: the `Grid` of the output.

    Raises:
        InputError: if `resolution` or `curve` is invalid.

    Examples:
        >>> points = np.random.uniform(-1, 1, (2, 100, 3))
        >>> image = layers.HilbertFlatten(resolution=16)([points, points])
        >>> print(images.to_dense(layers.HilbertPooling(resolution=16)(image), 8).shape)
        (2, 64, 8, 3)
    """

    def __init__(
        self,
        resolution: int = 64,
        length: int | None = None,
        curve: str = "hilbert",
        plane: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.grid = Grid.from_resolution(resolution, length, curve)
        self.pool_2d = plane
        pooled_length = self.grid.length // (2 if plane else 4)
        self.pooled = Grid.from_resolution(resolution // 2, pooled_length, curve)

    def compute_output_spec(self, image: list[Tensor]) -> list[Tensor]:
        return _make_image_spec(image[0], self.pooled.size, self.compute_dtype)

    def call(self, image: list[Tensor]) -> list[Tensor]:
        features, cells = image
        curve_indices, z = self.grid.decode_cells(cells)
        if self.grid.curve == "reshape" and not self.pool_2d:
            x, y = (ops.right_shift(axis, 1) for axis in self.grid.decode_cells(curve_indices))
            curve_indices = self.pooled.compute_curve_indices(x, y)
        else:
            # Hilbert curves nest: four consecutive indices form one square of the coarser curve.
            curve_indices = ops.right_shift(curve_indices, 1 if self.pool_2d else 2)
        parent_cells = self.pooled.encode_cells(curve_indices, ops.right_shift(z, 1))
        slots, cells = images.assign_slots(parent_cells, self.pooled.size)
        maxima = images.reduce_slots(ops.segment_max, features, slots, ops.shape(cells)[1])
        return [ops.where(cells[..., None] >= 0, maxima, ops.zeros_like(maxima)), cells]


@images.serializable
class ImageAverage(keras.Layer):
    """Global average pooling (GAP) over the occupied cells.

    Maps an image `[features [B, S, C], cells [B, S]]` to `[B, C]`.
    """

    def compute_output_shape(self, image_shape: Any) -> Any:
        return image_shape[0][0], image_shape[0][2]

    def call(self, image: list[Tensor]) -> Tensor:
        features, cells = image
        occupied_fraction = compute_column_means(images.make_occupancy_mask(cells, features.dtype))
        return (compute_column_means(features) / occupied_fraction)[:, 0]
