"""The flattened voxel grid of Eq. 5, stored sparsely.

The image has `length = R^2` positions along the curve and R slices along z. It is stored as
`[features [B, S, C], cells [B, S]]`. Each of the S slots holds an occupied cell's features and its
index, `curve_index * R + z`. An unused slot holds zeros and the index -1. Slots are not sorted: a
lookup table maps a cell to its slot.
"""

from typing import Any, NamedTuple

import keras
from keras import ops

from ops.errors import InputError
from ops.hilbert import tensor as hilbert
from ops.tensor.backend import Tensor

_CURVES = ("hilbert", "reshape")
_CURVE_BITS = 10  # The order of the curve that locates points. All coarser orders nest in it.
_MAX_RESOLUTION = 256

serializable = keras.saving.register_keras_serializable("hilbertnet")


def require_choice(name: str, value: str, choices: tuple[str, ...]) -> str:
    """Validates an argument that selects one of several choices.

    Args:
        name: the argument's name, for the error message.
        value: its value.
        choices: the valid values.

    Returns:
        `value`.

    Raises:
        InputError: if `value` is not in `choices`.
    """
    if value not in choices:
        raise InputError(f"HilbertNet's `{name}` must be one of {list(choices)}, got {value!r}.")
    return value


class Grid(NamedTuple):
    """The geometry of an image.

    Attributes:
        resolution: R, the number of voxels along each axis, and of slices.
        length: the number of positions along the curve.
        curve: "hilbert", or "reshape" for row-major order.
    """

    resolution: int
    length: int
    curve: str

    @classmethod
    def from_resolution(
        cls, resolution: int, length: int | None = None, curve: str = "hilbert"
    ) -> Grid:
        """Creates a validated grid.

        Args:
            resolution: R, a power of two up to 256.
            length: defaults to R^2.
            curve: "hilbert" or "reshape".

        Returns:
            The grid.

        Raises:
            InputError: if `resolution` or `curve` is invalid.
        """
        if not 1 <= resolution <= _MAX_RESOLUTION or resolution & resolution - 1:
            raise InputError(
                f"`resolution` must be a power of two up to {_MAX_RESOLUTION}, got {resolution}."
            )
        return cls(resolution, length or resolution**2, require_choice("curve", curve, _CURVES))

    @property
    def size(self) -> int:
        """The number of cells."""
        return self.length * self.resolution

    @property
    def axis_bits(self) -> int:
        """log2(R)."""
        return self.resolution.bit_length() - 1

    def locate_points(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Computes the continuous image coordinates of points.

        Args:
            points: `[B, N, 3]` in [-1, 1].

        Returns:
            The positions along the curve and along z, each float32 `[B, N]`, in cells.
        """
        quantised = ops.cast((points + 1) * 2.0 ** (_CURVE_BITS - 1), "int32")
        quantised = ops.clip(quantised, 0, 2**_CURVE_BITS - 1)
        in_voxels = (ops.cast(quantised, "float32") + 0.5) * (self.resolution / 2**_CURVE_BITS)
        x, y, z = ops.unstack(in_voxels, 3, 2)
        if self.curve == "reshape":
            return ops.floor(x) * self.resolution + y, z
        code = ops.cast(hilbert.encode_cells(quantised[..., :2], _CURVE_BITS)[0], "float32")
        return (code + 0.5) * (self.length / 4**_CURVE_BITS), z

    def compute_curve_indices(self, x: Tensor, y: Tensor) -> Tensor:
        """Computes the indices along the curve of voxels in a slice.

        Args:
            x: int32 voxel coordinates, of any shape.
            y: likewise.

        Returns:
            int32 indices of that shape, -1 outside the grid.
        """
        max_coordinate = self.resolution - 1
        curve_indices = x * self.resolution + y
        if self.curve == "hilbert":
            extra_bits = _CURVE_BITS - self.axis_bits
            quantised = ops.clip(ops.stack([x, y], axis=-1), 0, max_coordinate) * 2**extra_bits
            codes = hilbert.encode_cells(quantised, _CURVE_BITS)[0]
            curve_indices = ops.right_shift(codes, 2 * extra_bits)
        is_inside = (ops.minimum(x, y) >= 0) & (ops.maximum(x, y) <= max_coordinate)
        return ops.where(is_inside, curve_indices, -1)

    def encode_cells(self, curve_indices: Tensor, z: Tensor) -> Tensor:
        """Computes cell indices, `curve_indices * R + z`.

        Args:
            curve_indices: int32 indices along the curve, of any shape.
            z: int32 slice indices, of that shape.

        Returns:
            int32 cell indices of that shape, -1 outside the image.
        """
        is_inside = (
            (ops.minimum(curve_indices, z) >= 0)
            & (curve_indices < self.length)
            & (z < self.resolution)
        )
        return ops.where(is_inside, curve_indices * self.resolution + z, -1)

    def decode_cells(self, cells: Tensor) -> tuple[Tensor, Tensor]:
        """Inverts `encode_cells`.

        Args:
            cells: int32 cell indices, of any shape.

        Returns:
            The curve indices and the slice indices. The curve index of cell -1 is -1.
        """
        bits = self.axis_bits
        return ops.right_shift(cells, bits), hilbert.extract_low_bits(cells, bits)


def _add_cloud_offsets(keys: Tensor, key_count: Any) -> Tensor:
    """Maps keys `[B, ...]` below `key_count` to batch-wide indices from 1, and -1 to 0."""
    offsets = ops.arange(ops.shape(keys)[0], dtype="int32") * key_count + 1
    return ops.where(keys >= 0, keys + ops.reshape(offsets, (-1, *[1] * (keys.ndim - 1))), 0)


def _make_index_range(keys: Tensor, index_count: Any) -> Tensor:
    """Returns `arange(index_count)` for each cloud of `keys [B, N]`."""
    return ops.zeros_like(keys[:, :1]) + ops.arange(index_count, dtype="int32")


def _make_slot_indices(keys: Tensor) -> Tensor:
    return ops.zeros_like(keys) + ops.arange(ops.shape(keys)[1], dtype="int32")


def _take_rows(table: Tensor, indices: Tensor) -> Tensor:
    return ops.take(table, ops.maximum(indices, 0), axis=0)


def find_slots(keys: Tensor, key_count: int, query_keys: Tensor) -> Tensor:
    """Looks up the slot that holds each query key.

    Args:
        keys: int32 `[B, S]`, each slot's key in `[0, key_count)`, or -1.
        key_count: the number of possible keys.
        query_keys: int32 `[B, ...]`, in the same range, or -1.

    Returns:
        int32 `[B, ...]`: the last slot with each key, or -1 if there is none or the query is -1.
    """
    flat_keys = ops.reshape(_add_cloud_offsets(keys, key_count), (-1,))
    table_size = ops.shape(keys)[0] * key_count + 1
    table = ops.segment_max(ops.reshape(_make_slot_indices(keys), (-1,)), flat_keys, table_size)
    slots = _take_rows(table, _add_cloud_offsets(query_keys, key_count))
    return ops.where(query_keys >= 0, ops.maximum(slots, -1), -1)


def assign_slots(keys: Tensor, key_count: int) -> tuple[Tensor, Tensor]:
    """Assigns one slot to each distinct key.

    There are S = N slots, or S = `key_count` if N is static and at least that.

    Args:
        keys: int32 `[B, N]` in `[0, key_count)`, or -1.
        key_count: the number of possible keys.

    Returns:
        Each key's slot `[B, N]`, and each slot's key `[B, S]`, with -1 for none.
    """
    if keys.shape[1] is not None and key_count <= keys.shape[1]:
        all_keys = _make_index_range(keys, key_count)
        return keys, ops.where(find_slots(keys, key_count, all_keys) >= 0, all_keys, -1)
    slots = find_slots(keys, key_count, keys)
    return slots, ops.where(ops.equal(slots, _make_slot_indices(keys)), keys, -1)


def gather_slots(features: Tensor, slots: Tensor) -> Tensor:
    """Gathers the features of slots.

    Args:
        features: `[B, S, C]`.
        slots: int32 `[B, ...]` in `[0, S)`, or -1.

    Returns:
        `[B, ..., C]`, with zeros for slot -1.
    """
    padded_features = ops.pad(ops.reshape(features, (-1, features.shape[2])), [(1, 0), (0, 0)])
    return _take_rows(padded_features, _add_cloud_offsets(slots, ops.shape(features)[1]))


def reduce_slots(segment_reduction: Any, values: Tensor, slots: Tensor, slot_count: Any) -> Tensor:
    """Reduces the values that are assigned to each slot.

    Args:
        segment_reduction: `ops.segment_sum` or `ops.segment_max`.
        values: `[B, N, C]`.
        slots: int32 `[B, N]` in `[0, slot_count)`, or -1 to discard a value.
        slot_count: an integer or an int32 scalar.

    Returns:
        `[B, slot_count, C]`. An empty slot holds the reduction's identity.
    """
    batch_size = ops.shape(slots)[0]
    channel_count = values.shape[2]
    segment_ids = ops.reshape(_add_cloud_offsets(slots, slot_count), (-1,))
    flat_values = ops.reshape(values, (-1, channel_count))
    reduced = segment_reduction(flat_values, segment_ids, batch_size * slot_count + 1)[1:]
    return ops.reshape(reduced, (batch_size, slot_count, channel_count))


def make_occupancy_mask(cells: Tensor, dtype: str = "float32") -> Tensor:
    """Marks the slots that hold a cell.

    Args:
        cells: int32 `[B, S]`.
        dtype: the dtype of the result.

    Returns:
        `[B, S, 1]`: 1 for an occupied slot, and 0 for an unused one.
    """
    return ops.cast(cells[..., None] >= 0, dtype)


def to_dense(image: list[Tensor], resolution: int, length: int | None = None) -> Tensor:
    """Converts a sparse image to the paper's dense image.

    Args:
        image: `[features [B, S, C], cells [B, S]]`.
        resolution: R.
        length: the number of positions along the curve. Defaults to R^2.

    Returns:
        `[B, length, R, C]`, with zeros in empty cells.

    Raises:
        InputError: if `resolution` is not a power of two up to 256.
    """
    features, cells = image
    grid = Grid.from_resolution(resolution, length)
    slots = find_slots(cells, grid.size, _make_index_range(cells, grid.size))
    dense_shape = (-1, grid.length, resolution, features.shape[2])
    return ops.reshape(gather_slots(features, slots), dense_shape)
