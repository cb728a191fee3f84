"""The order of `ops.hilbert.argsort` in `keras.ops`, for export and for use inside models.

Codes are split into int32 words, because JAX disables 64-bit integers by default.
"""

from keras import ops

from ops.hilbert import curve
from ops.tensor.backend import Tensor

_MAX_WORD_BITS = 30


def extract_low_bits(values: Tensor, bit_count: int) -> Tensor:
    """Computes `values & (2**bit_count - 1)` with a shift, since LiteRT has no built-in AND.

    Args:
        values: integers of any shape.
        bit_count: the number of low bits to keep.

    Returns:
        Integers with the shape and dtype of `values`.
    """
    return values - ops.right_shift(values, bit_count) * 2**bit_count


def compute_codes(points: Tensor, bits: int | None = None) -> list[Tensor]:
    """Quantises each cloud within its bounding cube, and computes the Hilbert codes.

    Args:
        points: float32 `[..., N, D]`.
        bits: quantisation bits per axis, as in `ops.hilbert.argsort`.

    Returns:
        The codes as int32 words `[..., N]`, in the format of `encode_cells`.

    Raises:
        InputError: if D or `bits` is out of range.
    """
    dimensions = points.shape[-1]
    bits = curve.resolve_bits(bits, dimensions)
    halved_points = ops.stop_gradient(points) * 0.5
    offsets = halved_points - ops.min(halved_points, axis=-2, keepdims=True)
    extent = ops.maximum(ops.max(offsets, axis=(-2, -1), keepdims=True), curve.MIN_EXTENT)
    cells = ops.clip(ops.cast(offsets * (2.0**bits / extent), "int32"), 0, 2**bits - 1)
    return encode_cells(cells, bits)


def encode_cells(cells: Tensor, bits: int) -> list[Tensor]:
    """Computes the Hilbert codes of grid cells.

    Args:
        cells: int32 coordinates `[..., D]` in [0, 2^bits).
        bits: bits per axis. The coordinates are padded with low zero bits to a multiple of the
            state table's levels per step.

    Returns:
        The codes as int32 words `[...]` of at most 30 bits, the most significant first.

    Raises:
        InputError: if D is out of range.
    """
    dimensions = cells.shape[-1]
    table = curve.build_table(dimensions)
    levels_per_step = table.levels_per_step
    step_count, digit_bits = -(-bits // levels_per_step), levels_per_step * dimensions
    steps_per_word = _MAX_WORD_BITS // digit_bits
    cells = cells * 2 ** (step_count * levels_per_step - bits)
    transitions = ops.convert_to_tensor(table.encode.astype("int32"))
    axis_strides = ops.convert_to_tensor(
        [2 ** (axis * levels_per_step) for axis in range(dimensions)], "int32"
    )
    state, words = 0, list[Tensor]()
    for step in range(step_count):
        shift = (step_count - 1 - step) * levels_per_step
        fields = extract_low_bits(ops.right_shift(cells, shift), levels_per_step)
        entry = ops.take(transitions, state + ops.sum(fields * axis_strides, axis=-1), axis=0)
        digit = extract_low_bits(entry, digit_bits)
        state = entry - digit
        words.append(words.pop() * 2**digit_bits + digit if step % steps_per_word else digit)
    return words


def _count_levels_per_word(dimensions: int) -> int:
    levels_per_step = curve.build_table(dimensions).levels_per_step
    return _MAX_WORD_BITS // (levels_per_step * dimensions) * levels_per_step


def argsort(points: Tensor, bits: int | None = None) -> Tensor:
    """Computes the indices that sort each cloud along the Hilbert curve. Not differentiable.

    Args:
        points: `[..., N, D]`, finite. It is cast to float32.
        bits: quantisation bits per axis, as in `ops.hilbert.argsort`.

    Returns:
        int32 indices `[..., N]`.

    Raises:
        InputError: if D or `bits` is out of range.
    """
    points = ops.stop_gradient(ops.cast(points, "float32"))
    dimensions = points.shape[-1]
    coarse_bits = min(curve.resolve_bits(bits, dimensions), _count_levels_per_word(dimensions))
    coarse_codes = compute_codes(points, coarse_bits)[0]
    coarse_order = ops.argsort(coarse_codes, axis=-1)
    sorted_codes = ops.take_along_axis(coarse_codes, coarse_order, axis=-1)

    def sort_by_all_keys() -> Tensor:
        coordinates = ops.where(ops.equal(points, 0), 0.0, points)  # XLA sorts -0.0 before 0.0.
        keys = compute_codes(points, bits) + ops.unstack(coordinates, dimensions, axis=-1)
        order = ops.argsort(keys.pop(), axis=-1)
        while keys:
            key_order = ops.argsort(ops.take_along_axis(keys.pop(), order, axis=-1), axis=-1)
            order = ops.take_along_axis(order, key_order, axis=-1)
        return order

    # Evenly sampled clouds have no ties in the first word, and so need only one sort.
    has_ties = ops.any(ops.equal(sorted_codes[..., 1:], sorted_codes[..., :-1]))
    return ops.cond(has_ties, sort_by_all_keys, lambda: coarse_order)
